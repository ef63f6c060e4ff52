"""Separates a chunk's lines by the worker that wrote them."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import count

import numpy as np

from xlalens.framing.launchers import CUSTOM, STAMP, UNLABELLED, Label, Launcher, read_label
from xlalens.framing.stream import ZEROED, Stream
from xlalens.framing.terminal import clean, split_redraws

#: Markdown's quote marks, which come before everything else in a quoted paste.
_QUOTE = r"(?:> ?){0,3}"
#: An escape or a set, which stay, or the opening of a group that captures.
_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\])|\((?:\?P<\w+>|(?!\?))")


def separate(
    data: bytes, known: tuple[Launcher, ...], numbers: Sequence[int] | None = None
) -> tuple[dict[Label, Stream], int]:
    """One stream per label, in order of first appearance, and the number of newlines in the chunk."""
    whole = Stream.of(clean(data))
    newlines = len(whole) - (not whole.text.endswith(b"\n") and bool(whole.text))
    if numbers is not None:
        whole = Stream(whole.text, np.array(numbers, np.int64))
    streams = _by_label(whole, known) if _may_have_labels(whole, known) else {UNLABELLED: whole}
    return {label: split_redraws(stream) for label, stream in streams.items() if stream.text}, newlines


@cache
def _prefix(known: tuple[Launcher, ...]) -> str:
    """Two groups: the time, if any, and the labels."""
    plain = {each.name: _GROUP.sub(lambda found: found[1] or "(?:", each.prefix) for each in known}
    custom = plain.pop(CUSTOM, None)
    nested = f"(?:{'|'.join(plain.values())})"
    labels = f"{custom}{nested}{{0,3}}|{nested}{{1,4}}" if custom else f"{nested}{{1,4}}"
    return f"{_QUOTE}(?:({STAMP}) )?({labels})"


def _may_have_labels(whole: Stream, known: tuple[Launcher, ...]) -> bool:
    openings = np.zeros(256, bool)
    openings[list(b">" + b"".join(launcher.openings for launcher in known))] = True
    starts = whole.starts[:-1]
    candidates = starts[openings[np.frombuffer(whole.text, np.uint8)[starts]]]
    match = re.compile(_prefix(known).encode(), re.MULTILINE).match
    return any(match(whole.text, start) for start in candidates.tolist())


def _by_label(whole: Stream, known: tuple[Launcher, ...]) -> dict[Label, Stream]:
    # Every line matches, so the pieces go: nothing, time, prefix, text, nothing, ...
    split = re.compile(f"(?:{_prefix(known)})?(.*\n|.+)".encode(), re.MULTILINE).split
    pieces = split(whole.text)
    if len(pieces) // 4 != len(whole):
        # A user's prefix ran on past the end of a line.
        pieces = [piece for index in range(len(whole)) for piece in split(whole.lines(index, index + 1).text)[:4]]
    stamps, prefixes, texts = (np.array(pieces[start::4], object) for start in (1, 2, 3))
    ids: defaultdict[bytes | None, int] = defaultdict(count().__next__)
    by_prefix = np.fromiter(map(ids.__getitem__, prefixes), np.int32, len(prefixes))
    _, examples = np.unique(by_prefix, return_index=True)
    labels: defaultdict[Label, int] = defaultdict(count().__next__)
    read = [_label(stamps[at], prefixes[at], known) for at in examples]
    by_label = np.array([labels[label] for label, _ in read], np.int32)[by_prefix]
    if any(time for _, time in read):
        stamps = np.array([time for _, time in read], object)[by_prefix]
    order = np.argsort(by_label, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(by_label[order])) + 1)
    return {
        label: Stream(b"".join(texts[group].tolist()), whole.numbers[group], stamps[group])
        for label, group in zip(labels, groups, strict=True)
    }


def _label(stamp: bytes | None, prefix: bytes | None, known: tuple[Launcher, ...]) -> tuple[Label, bytes | None]:
    if not prefix:
        return UNLABELLED, None
    return _read_label((stamp or b"").translate(ZEROED) if known[0].name != CUSTOM else stamp, prefix, known)


@lru_cache(1 << 14)
def _read_label(stamp: bytes | None, prefix: bytes, known: tuple[Launcher, ...]) -> tuple[Label, bytes | None]:
    return read_label(stamp + b" " + prefix if stamp else prefix, known)
