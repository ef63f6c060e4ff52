"""Finds where metric reports start, and reads the followed fields of each without Lark.

The patterns are put together from the terminals of grammars/metrics.lark.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np

from xlalens.framing.stream import EMPTY, Stream
from xlalens.grammar import pattern
from xlalens.parsing.amounts import decode, unit_of
from xlalens.parsing.metric_lines import select, tidy
from xlalens.parsing.metrics import unreadable
from xlalens.parsing.scanning import Scanned
from xlalens.parsing.stretches import LINE, NO_STEP, STEP, Layout, Stretch
from xlalens.records.common import Damage
from xlalens.records.metrics import CACHE_HITS, FALLBACK_PREFIX, STEPS, TRACKED

_METRIC = r"<METRIC>(?: (<NAME>)$(?:\n  <SAMPLES> (<INT>)\n  <TOTAL> (<AMOUNT>)(?:\n|(?<!\d)\Z))?)?"
_COUNTER = rf"<COUNTER> (?={STEPS}\b|{CACHE_HITS}\b|{FALLBACK_PREFIX})(<NAME>)(?:\n  <VALUE> (<INT>)\n)?"
_STEP = r"<STEP_OPEN>(<INT>)\]"
#: A longer head or tail is worth reducing to its metric lines.
_LONG = 32 << 10

#: An offset, a name, a count and a total. A counter has no total; the step line has no name either.
Landmark = tuple[int, bytes, bytes, bytes | None]
_STEPS, _CACHE_HITS = STEPS.encode(), CACHE_HITS.encode()


@dataclass(frozen=True)
class MetricScanner:
    """Yields stretches, and the damage among them."""

    #: Patterns for the metrics to follow beyond the usual ones.
    globs: tuple[str, ...] = ()

    def __call__(self, stream: Stream, *, opened: bool, closed: bool) -> Scanned:
        stream, marks, damage = _landmarks(stream, opened, closed)
        starts = report_starts(marks, opened)
        if not starts and not opened:
            return Scanned(head=_reduced(stream))
        edges = stream.indexes([marks[start][0] for start in starts]).tolist()
        if closed:
            starts.append(len(marks))
            edges.append(len(stream))
        first, stop = 0 if opened else edges[0], edges[-1] if edges else 0
        records: list[Stretch | Damage] = [
            Damage(int(stream.numbers[index]), message) for index, message in damage if first <= index < stop
        ]
        records += self._stretches(stream, [marks[start:stop] for start, stop in pairwise(starts)], edges)
        return Scanned(_reduced(stream.lines(0, first)), records, EMPTY if closed else _reduced(stream.lines(stop)))

    def _stretches(self, stream: Stream, reports: list[list[Landmark]], edges: list[int]) -> Iterator[Stretch]:
        done, name = 0, itemgetter(1)
        for _, group in groupby(reports, lambda report: list(map(name, report))):
            alike = list(group)
            layout, rows = self._rows(alike)
            rows[:, LINE] = stream.numbers[edges[done : done + len(alike)]]
            cuts = [0, *(np.flatnonzero(~layout.steady(rows)) + 1).tolist(), len(alike)]
            for first, stop in pairwise(cuts):
                kept = range(done + max(first, stop - 2), done + stop)
                texts = tuple(_reduced(stream.lines(edges[at], edges[at + 1])) for at in kept)
                yield Stretch(layout, rows[first:stop], texts)
            done += len(alike)

    def _rows(self, reports: list[list[Landmark]]) -> tuple[Layout, np.typing.NDArray[np.int64]]:
        sample = reports[0]
        names = {at: name.decode() for at, (_, name, _, total) in enumerate(sample) if total}
        metrics = [at for at, name in names.items() if self._follows(name)]
        counters = [at for at, (_, name, _, total) in enumerate(sample) if name and not total]
        layout = Layout(
            metrics=tuple(names[at] for at in metrics),
            units=tuple(unit_of((sample[at][3] or b"").decode()) for at in metrics),
            counters=tuple(sample[at][1].decode() for at in counters),
            names=tuple(names.values()),
        )
        rows = np.full((len(reports), 2 + 2 * len(metrics) + len(counters)), NO_STEP, np.int64)
        if not sample[0][1]:
            rows[:, STEP] = [int(report[0][2]) for report in reports]
        for column, at in enumerate(metrics):
            printed = [report[at][3] or b"0" for report in reports]
            decoded = {text: min(decode(text.decode()), 1 << 62) for text in set(printed)}
            layout.counts(rows)[:, column] = [int(report[at][2]) for report in reports]
            layout.totals(rows)[:, column] = [decoded[text] for text in printed]
        for column, at in enumerate(counters):
            layout.values(rows)[:, column] = [int(report[at][2]) for report in reports]
        return layout, rows

    def _follows(self, name: str) -> bool:
        # An XRT server's metrics say nothing of the process that printed them.
        return name in TRACKED or (not name.startswith("Xrt") and any(fnmatchcase(name, glob) for glob in self.globs))


def split_reports(stream: Stream) -> list[Stream]:
    """The lines of each report in a whole text."""
    stream, marks, _ = _landmarks(stream, opened=True, closed=True)
    edges = stream.indexes([marks[start][0] for start in report_starts(marks, opened=True)]).tolist()
    return [stream.lines(first, stop) for first, stop in pairwise([0, *edges[1:], len(stream)])]


def report_starts(marks: list[Landmark], opened: bool) -> list[int]:
    """Which landmarks open a report. Unless `opened`, none counts before the first that does so for certain."""
    starts = [0] if opened and marks else []
    seen: set[bytes] = set()
    ending = False
    for at, (_, name, _, total) in enumerate(marks):
        # MarkStep is among a report's last counters. Only `aten::` counters and an XRT server's metrics follow it.
        if not name or (ending and (name == _CACHE_HITS or (total and not name.startswith(b"Xrt")))):
            if at or not opened:
                starts.append(at)
            seen, ending = set(), False
        elif name in seen and starts and (total or not name.startswith(b"aten::")):
            starts.append(_newcomers(marks, starts[-1], at))
            seen, ending = {mark[1] for mark in marks[starts[-1] : at]}, False
        seen.add(name)
        if name == _STEPS:
            ending = True
    return starts


def _newcomers(marks: list[Landmark], start: int, repeat: int) -> int:
    """Where the next report starts, given a name seen again: names that are new to it can sort before that one."""
    first = repeat
    while first > start and marks[first - 1][3] and marks[first - 1][1] < marks[first][1]:
        first -= 1
    if first > start + 1 and marks[first - 1][1] == _CACHE_HITS and marks[first][1] == b"CompileTime":
        first -= not any(mark[3] for mark in marks[start:first] if mark[1] < b"CompileTime")
    return first if first > start else repeat


def _landmarks(stream: Stream, opened: bool, closed: bool) -> tuple[Stream, list[Landmark], list[tuple[int, str]]]:
    """The stream, tidied if it had to be, its landmarks, and the index of each damaged line with a message."""
    marks, broken = _search(stream.text, opened, closed)
    if not broken:
        return stream, marks, []
    if not (opened and closed):
        # Only whole blocks can be mended, so the ends stay as they are.
        stream = select(stream)
        inner = [found.start() for found in re.finditer(rb"^Metric: ", stream.text, re.MULTILINE)]
        first = 0 if opened else stream.index(inner[0]) if inner else len(stream)
        stop = len(stream) if closed else stream.index(inner[-1]) if inner else first
        stream = stream.lines(0, first) + tidy(stream.lines(first, stop)) + stream.lines(stop)
    else:
        stream = tidy(stream)
    marks, _ = _search(stream.text, opened, closed)
    return stream, marks, list(_damage(stream))


def _search(text: bytes, opened: bool, closed: bool) -> tuple[list[Landmark], bool]:
    """The landmarks that are whole, and whether any isn't. Unless `closed`, the last block may be unfinished."""
    start = 0 if opened else max(text.find(b"Metric:"), 0)
    stop = len(text) if closed else max(text.rfind(b"Metric:"), text.rfind(b"\nCounter:") + 1, start)
    metrics = [(found.start(), *found.groups()) for found in pattern("metrics", _METRIC).finditer(text, start, stop)]
    counters = [
        (found.start(), *found.groups(), None) for found in pattern("metrics", _COUNTER).finditer(text, start, stop)
    ]
    steps = [(found.start(), b"", found[1], None) for found in pattern("metrics", _STEP).finditer(text, 0, stop)]
    marks: list[Landmark] = [mark for mark in sorted(metrics + counters + steps) if mark[2]]  # type: ignore[misc]
    broken = len(marks) < len(metrics + counters + steps) or text.count(b"TotalSamples:", start, stop) != len(metrics)
    return marks, broken


def _damage(tidied: Stream) -> Iterator[tuple[int, str]]:
    for found in pattern("metrics", _METRIC).finditer(tidied.text):
        name = (found[1] or b"").decode()
        # A line such as `Metric: accuracy` is the user's own.
        if not found[2] and (name in TRACKED or tidied.text.startswith(b"\n  ", found.end())):
            yield tidied.index(found.start()), unreadable(name)
    for found in pattern("metrics", r"^(?!<METRIC>).*\n  <SAMPLES>").finditer(tidied.text):
        yield tidied.index(found.end() - 1), "a metric's block has lost its name, and was left out"


def _reduced(stream: Stream) -> Stream:
    return select(stream) if len(stream.text) > _LONG or b"Counter: " not in stream.text else stream
