"""The percentiles of each segment, each worker and the pod, in one pass that holds one segment's bounds at a time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from xlalens.analysis.report.line_samples import Found
from xlalens.analysis.report.pooling import MetricSummary, Pool, summary_of
from xlalens.model.segments import Segment

Metrics = dict[str, MetricSummary]
#: Samples, and their segment unless they have lines of their own.
Share = tuple[Segment | None, Found]


@dataclass(frozen=True)
class Summaries:
    pod: Metrics = field(default_factory=dict)
    workers: dict[str, Metrics] = field(default_factory=dict)
    segments: dict[Segment, Metrics] = field(default_factory=dict)


def summaries_of(
    by_worker: Mapping[str, Sequence[Share]],
    names: Sequence[str],
    of_segments: Collection[str],
    percents: Sequence[float],
) -> Summaries:
    """Of the metrics with these names. Segments get only those in `of_segments`."""
    found = Summaries(
        workers={worker: {} for worker in by_worker},
        segments={segment: {} for shares in by_worker.values() for segment, _ in shares if segment},
    )
    for name in names:
        whole = None
        for worker, shares in by_worker.items():
            parts = [(segment, own[name]) for segment, own in shares if name in own]
            if not parts:
                continue
            whole = whole or Pool(parts[0][1].unit)
            pool = Pool(parts[0][1].unit)
            for segment, samples in parts:
                bounds = samples.bounds()
                whole.add(samples, bounds)
                pool.add(samples, bounds)
                if segment and name in of_segments:
                    found.segments[segment][name] = summary_of(samples, bounds, percents)
            found.workers[worker][name] = pool.summary(percents)
        if whole:
            found.pod[name] = whole.summary(percents)
    return found
