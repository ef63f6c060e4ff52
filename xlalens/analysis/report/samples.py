"""A metric's count, total and percentiles, for one segment and for many together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from xlalens.analysis.report.bounds import Envelope, from_report, from_series
from xlalens.model.arrays import rises
from xlalens.model.common import Problem
from xlalens.model.metrics import Unit
from xlalens.model.segments import Segment


@dataclass(frozen=True, slots=True)
class Percentile:
    """An estimate, with `low <= true <= high` among the `samples` that it covers."""

    value: int
    low: int
    high: int
    covers: Literal["all", "recent"]
    samples: int


@dataclass(frozen=True, slots=True)
class MetricSummary:
    unit: Unit
    count: int
    total: int
    percentiles: dict[str, Percentile]
    #: The same over each process's last samples, where that is a part of what `percentiles` covers.
    recent: dict[str, Percentile] | None = None

    def sharpest(self) -> dict[str, Percentile]:
        """The percentiles of all samples, unless the recent ones are known much better."""
        every, recent = (
            sum(is_sharp(each.low, each.high) for each in found.values())
            for found in (self.percentiles, self.recent or {})
        )
        return self.recent if self.recent and recent > 1.2 * every else self.percentiles


@dataclass(frozen=True, slots=True)
class Samples:
    """What a log says of one metric in one segment."""

    unit: Unit
    count: int
    total: int
    #: None when the log speaks only of the recent samples.
    every: Envelope | None
    recent: Envelope | None

    @classmethod
    def exact(cls, values: ArrayLike) -> Samples:
        samples = np.asarray(values, np.int64)
        envelope = Envelope.exact(samples)
        return cls("ns", len(samples), int(samples.sum()), envelope, envelope)

    def percentile(self, percent: float) -> tuple[int, int, int] | None:
        """The estimate and its bounds, from whichever envelope pins it better."""
        found = [each.percentiles([percent])[0] for each in (self.every, self.recent) if each and each.count]
        return next((each for each in found if is_sharp(each[1], each[2])), found[-1] if found else None)


def is_sharp(low: int, high: int) -> bool:
    """Whether bounds are close enough for their estimate to mean something."""
    return high <= 4 * low


@lru_cache(64)
def percent_key(percent: float) -> str:
    return f"{percent:g}"


def samples_of(segment: Segment, name: str, window: int, problems: list[Problem]) -> Samples:
    metric, track = segment.metrics[name], segment.tracks.get(name)
    if not metric.count:
        return Samples(metric.unit, 0, 0, None, None)
    older = max(metric.count - window, 0)
    in_series = track is not None and len(track.counts) > 1 and np.count_nonzero(rises(track.counts)) > 1
    pinned = from_report(metric, window) if metric.percentiles else None
    recent = every = pinned
    if in_series or not pinned:
        counts = np.concatenate([[0], track.counts if track else [metric.count]])
        totals = np.concatenate([[0], track.totals if track else [metric.total]])
        every = from_series(counts, totals, metric.unit)
        recent = from_series(counts, totals, metric.unit, after=older) if older else every
        if pinned and (pinned := pinned.narrowed(recent)):
            recent = pinned
            if older:
                pinned = Envelope.pooled([from_series(counts, totals, metric.unit, up_to=older), recent])
                # The two can't disagree, except by the rounding of a folded curve.
                every = pinned.narrowed(every) or every
            else:
                every = recent
    elif older:
        every = None
    if metric.percentiles and not pinned and not metric.server:
        message = (
            f"the percentiles of {name} contradict its totals, so only the totals were used. "
            "If the job set XLA_METRICS_SAMPLES, give that as --window"
        )
        problems.append(Problem(segment.files[name], metric.line, message))
    return Samples(metric.unit, metric.count, metric.total, every, recent)


def samples_after(segment: Segment, name: str, report: int) -> Samples:
    """The samples that came after one of the segment's reports."""
    track = segment.tracks[name]
    counts, totals = track.counts[report:], track.totals[report:]
    envelope = from_series(counts, totals, track.unit)
    return Samples(track.unit, int(counts[-1] - counts[0]), int(totals[-1] - totals[0]), envelope, envelope)


def summarise(parts: Sequence[Samples], percents: Sequence[float]) -> MetricSummary:
    """Pools the bounds of all samples. Percentiles are never averaged."""
    unit, count, total = parts[0].unit, sum(part.count for part in parts), sum(part.total for part in parts)
    used = [part for part in parts if part.count]
    if not used or not percents:
        return MetricSummary(unit, count, total, {})
    every = [part.every for part in used if part.every]
    recent = [part.recent for part in used if part.recent]
    if len(every) < len(used):
        return MetricSummary(unit, count, total, _percentiles(recent, percents, "recent"))
    partial = sum(each.count for each in recent) < count
    last = _percentiles(recent, percents, "recent") if partial else None
    return MetricSummary(unit, count, total, _percentiles(every, percents, "all"), last)


def _percentiles(
    envelopes: list[Envelope], percents: Sequence[float], covers: Literal["all", "recent"]
) -> dict[str, Percentile]:
    pooled = Envelope.pooled(envelopes)
    found = zip(percents, pooled.percentiles(percents), strict=True)
    return {percent_key(percent): Percentile(*bounds, covers, pooled.count) for percent, bounds in found}
