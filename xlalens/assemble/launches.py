"""Sorts logs into the launches that wrote them, where each launch has files of its own."""

import os
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from xlalens.assemble.draft import Draft
from xlalens.assemble.paths import attempt_number, path_label, slot_of, without_suffixes
from xlalens.model.common import natural
from xlalens.model.places import Log
from xlalens.model.time import DATE

Drafts = list[Draft]


def by_launch(drafts: Sequence[Draft]) -> list[Drafts]:
    """The streams of each launch's logs, earliest first. Most runs have one set of logs for all their attempts."""
    logs: defaultdict[Log, Drafts] = defaultdict(list)
    for draft in drafts:
        logs[draft.log].append(draft)
    stepping = {log: own for log, own in logs.items() if any(draft.training for draft in own)}
    numbers = _by_name(logs) or _by_time(stepping) or _by_steps(stepping)
    if not numbers:
        return [list(drafts)]
    launches: defaultdict[int, Drafts] = defaultdict(list)
    for log, own in logs.items():
        launches[numbers[log] if log in numbers else _nearest(log, numbers)] += own
    return [launches[number] for number in sorted(launches)]


def _by_name(logs: dict[Log, Drafts]) -> dict[Log, int]:
    numbers = {log: number for log in logs if (number := attempt_number(log.name)) is not None}
    return numbers if len(set(numbers.values())) > 1 else {}


def _by_time(logs: dict[Log, Drafts]) -> dict[Log, int]:
    """Workers run side by side, so logs whose times share nothing are of different launches."""
    if len(logs) < 2:
        return {}
    spans = {}
    for log, own in logs.items():
        times = [time.ns for draft in own for _, time in draft.stamps() if time.known & DATE]
        if not times:
            return {}
        spans[log] = min(times), max(times)
    numbers: dict[Log, int] = {}
    number, end = -1, None
    for log in sorted(spans, key=lambda log: spans[log]):
        if end is None or spans[log][0] > end:
            number, end = number + 1, spans[log][1]
        numbers[log], end = number, max(end, spans[log][1])
    names: defaultdict[int, set[str | None]] = defaultdict(set)
    for log, own in logs.items():
        names[numbers[log]] |= {slot_of(draft.label) or path_label(log.name) for draft in own if draft.training}
    # Other workers altogether are rather in another zone, or have a wrong clock.
    comes_back = all(names[before] & names[after] for before, after in pairwise(range(number + 1)))
    return numbers if number > 0 and comes_back else {}


def _by_steps(logs: dict[Log, Drafts]) -> dict[Log, int]:
    """Folders that hold the same files, and whose steps each start further on."""
    folders: defaultdict[str, list[Log]] = defaultdict(list)
    for log in logs:
        folders[os.path.dirname(log.name)].append(log)
    ordered = [folders[name] for name in sorted(folders, key=natural)]
    contents = {frozenset(os.path.basename(log.name) for log in own) for own in ordered}
    if len(ordered) < 2 or len(contents) > 1 or len({path_label(name) for name in folders}) > 1:
        return {}
    firsts = [
        min(int(series.outline["step"][0]) for log in own for draft in logs[log] for series in draft.training)
        for own in ordered
    ]
    if any(later <= earlier for earlier, later in pairwise(firsts)):
        return {}
    return {log: number for number, own in enumerate(ordered) for log in own}


def _nearest(log: Log, numbers: dict[Log, int]) -> int:
    """A log without steps goes with the latest of those whose paths are most like its own."""
    name = without_suffixes(log.name)
    return max((len(os.path.commonprefix([name, other.name])), number) for other, number in numbers.items())[1]
