"""A process's life, as the headline and the findings see it: its segments joined across `clear_all()`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xlalens.analysis.samples import Samples
from xlalens.collect.segments import Segment
from xlalens.framing.stream import Ints
from xlalens.records.common import Evidence
from xlalens.records.metrics import COMPILE, EXECUTE

#: The first steps always compile: the optimizer's state appears in the second or third.
FIRST_STEPS = 5


@dataclass(frozen=True, eq=False)
class Timeline:
    segments: list[Segment]
    samples: list[dict[str, Samples]]

    @property
    def worker(self) -> str:
        return self.segments[0].worker

    def counts(self, family: Sequence[str]) -> Ints:
        """How many samples these metrics had at each report."""
        return self._joined([s.tracks[name].counts for name in family if name in s.tracks] for s in self.segments)

    def totals(self, family: Sequence[str]) -> Ints:
        return self._joined([s.tracks[name].totals for name in family if name in s.tracks] for s in self.segments)

    def counter(self, name: str) -> Ints:
        return self._joined([s.counts[name]] if name in s.counts else [] for s in self.segments)

    def count(self, family: Sequence[str]) -> int:
        return sum(each.count for each in self.parts(family))

    def total(self, family: Sequence[str]) -> int:
        return sum(each.total for each in self.parts(family))

    def parts(self, family: Sequence[str]) -> list[Samples]:
        return [found[name] for found in self.samples for name in family if name in found]

    @cached_property
    def counters(self) -> dict[str, int]:
        values: dict[str, int] = {}
        for segment in self.segments:
            for name, counter in segment.counters.items():
                values[name] = values.get(name, 0) + counter.value
        return values

    @cached_property
    def steps(self) -> int | None:
        known = [int(segment.steps[-1]) for segment in self.segments if segment.steps is not None]
        return sum(known) if known else None

    @property
    def eager(self) -> bool:
        return self.count(["EagerOpExecuteTime"]) > self.count(EXECUTE) // 2

    @cached_property
    def progress(self) -> Ints:
        """Steps at each report, or executions where the log has no steps."""
        if self.steps is None:
            return self.counts(EXECUTE)
        return self._joined([] if segment.steps is None else [segment.steps] for segment in self.segments)

    @property
    def progress_unit(self) -> str:
        return "execution" if self.steps is None else "step"

    @cached_property
    def per_step(self) -> bool:
        """Whether reports come often enough to tell one step from the next."""
        gaps: Ints = np.diff(np.unique(self.progress))
        return len(gaps) >= FIRST_STEPS and float(np.median(gaps)) <= 2

    @cached_property
    def after_start(self) -> int:
        """The first report that is past the first steps, or else the last."""
        return min(int(self.progress.searchsorted(FIRST_STEPS)), len(self.progress) - 1)

    @cached_property
    def last_compile(self) -> int:
        """The first report that holds every compile."""
        compiles = self.counts(COMPILE)
        return int(compiles.searchsorted(compiles[-1]))

    def report_at(self, index: int, text: str) -> Evidence:
        for segment in self.segments:
            if index < len(segment.lines):
                break
            index -= len(segment.lines)
        return segment.report_at(index, text)

    def blocks(self, names: Iterable[str]) -> list[Evidence]:
        """The last block of each of these names."""
        found = {name: s for name in names for s in self.segments if name in s.metrics or name in s.counters}
        return [segment.block(name) for name, segment in found.items()]

    def _joined(self, columns: Iterable[list[Ints]]) -> Ints:
        parts, before = [], 0
        for segment, own in zip(self.segments, columns, strict=True):
            parts.append(sum(own, np.full(len(segment.lines), before, np.int64)))
            before = int(parts[-1][-1])
        return np.concatenate(parts)


def timelines(segments: Sequence[Segment], samples: Sequence[dict[str, Samples]]) -> list[Timeline]:
    joined: list[Timeline] = []
    for segment, found in zip(segments, samples, strict=True):
        if joined and _goes_on(joined[-1].segments[-1], segment):
            joined[-1].segments.append(segment)
            joined[-1].samples.append(found)
        else:
            joined.append(Timeline([segment], [found]))
    return joined


def _goes_on(before: Segment, segment: Segment) -> bool:
    if (before.worker, before.file, before.number + 1) != (segment.worker, segment.file, segment.number):
        return False
    # Nobody restarts a job after each step, but many clear its metrics then.
    brief = all(each.steps is not None and each.steps[-1] <= 2 and len(each.lines) == 1 for each in (before, segment))
    return segment.cleared or (brief and segment.sharers == 1)
