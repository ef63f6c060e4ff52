"""The report: how long compiles and executions take, who is out of line, and what to fix."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from xlalens.analysis.figures import ProcessFigures
from xlalens.analysis.findings import find
from xlalens.analysis.findings.finding import Finding, Pod
from xlalens.analysis.headline import Headline, headline
from xlalens.analysis.pace import paces
from xlalens.analysis.results import Result, nothing_found
from xlalens.analysis.samples import MetricSummary, from_lines, samples_of, summarise
from xlalens.analysis.steady import Found, can_skip, figures_from_lines, remainder
from xlalens.analysis.timeline import timelines
from xlalens.collect.log import Log
from xlalens.collect.segments import Segment
from xlalens.framing.loggers import split_prefix
from xlalens.parsing.signatures import matcher_with
from xlalens.records.common import Problem, XlalensError, file_line, natural
from xlalens.records.events import TROUBLE
from xlalens.records.metrics import DEFAULT_WINDOW, HEADLINE, HOW_TO_WRITE_METRICS, STEP_TIME
from xlalens.records.wording import listed, workers_named

DEFAULT_PERCENTILES = (50.0, 90.0, 95.0, 99.0)

HOW_TO_LOG_JAX = "For JAX, set JAX_LOG_COMPILES=1."


@dataclass(frozen=True)
class Options:
    percentiles: Sequence[float] = DEFAULT_PERCENTILES
    metrics: Sequence[str] = ()
    skip_steps: int = 0
    window: int = DEFAULT_WINDOW

    def __post_init__(self) -> None:
        if not self.percentiles or not all(0 <= percent <= 100 for percent in self.percentiles):
            raise XlalensError("Percentiles are numbers from 0 to 100, as in 50,99.9.")
        if self.skip_steps < 0 or self.window < 1:
            raise XlalensError("The steps to skip can't be negative, and the window must be at least 1.")


@dataclass(frozen=True)
class WorkerReport:
    id: str
    host: str | None
    steps: int | None
    metrics: dict[str, MetricSummary]
    counters: dict[str, int]


@dataclass(frozen=True)
class SegmentReport:
    worker: str
    number: int
    file: str
    line: int
    reports: int
    steps: int | None
    metrics: dict[str, MetricSummary]


@dataclass(frozen=True)
class Report(Result):
    summary: Headline
    #: The steps that the metrics and counters leave out.
    skipped_steps: int
    metrics: dict[str, MetricSummary]
    counters: dict[str, int]
    processes: list[ProcessFigures]
    segments: list[SegmentReport]
    workers: list[WorkerReport]
    findings: list[Finding]
    #: What the log doesn't settle.
    notes: list[str]
    #: The metrics that the text shows.
    shown: list[str] = field(repr=False)
    #: What charts are drawn from.
    pod: Pod = field(repr=False, compare=False)


def pod_of(log: Log, window: int, problems: list[Problem]) -> Pod:
    samples = [{name: samples_of(each, name, window, problems) for name in each.metrics} for each in log.segments]
    return Pod(log, timelines(log.segments, samples), list(paces(log)))


def build_report(log: Log, options: Options) -> Report:
    if not log.segments and not any(origin.shows_progress or origin.shows_graphs for origin in log.origins):
        raise nothing_found(
            log, "No metric report, compile message or step line", f"{HOW_TO_WRITE_METRICS} {HOW_TO_LOG_JAX}"
        )
    problems = list(log.problems)
    notes = _notes(log)
    pod = pod_of(log, options.window, problems)
    skipped = options.skip_steps if can_skip(pod, options.skip_steps, problems) else 0
    remainders, lines = [remainder(each, skipped) for each in pod.timelines], list(from_lines(log, skipped))
    if (latest := max((each.skipped for each in remainders), default=0)) > skipped:
        notes.append(f"There is no report at step {skipped:,}, so up to {latest:,} steps were skipped.")
    found = _count_servers_once(log.segments, [own for each in remainders for own in each.samples])
    owned = [*zip((segment.worker for segment in log.segments), found, strict=True), *lines]
    known = sorted({name for _, own in owned for name in own})
    if options.metrics:
        owned = [(worker, {name: each for name, each in own.items() if _asked(name, options)}) for worker, own in owned]
    by_worker: defaultdict[str, list[Found]] = defaultdict(list)
    for worker, own in sorted(owned, key=lambda pair: natural(pair[0])):
        by_worker[worker].append(own)
    metrics = _summaries([own for _, own in owned], options)
    if options.metrics and not metrics:
        raise XlalensError(f"No metric matches {listed(options.metrics)}. The log has: {', '.join(known) or 'none'}.")
    processes = [*(each.figures() for each in remainders), *figures_from_lines(pod, lines, skipped)]
    steps = (
        pd.DataFrame(map(vars, processes), columns=["worker", "steps"])
        .dropna()
        .groupby("worker")["steps"]
        .sum()
        .astype(int)
        .to_dict()
    )
    counters = pd.DataFrame(
        [each.counters for each in remainders], [each.timeline.worker for each in remainders], dtype="Int64"
    )
    worker_counters = {worker: _known(row) for worker, row in counters.groupby(level=0).sum(min_count=1).iterrows()}
    return Report(
        problems=problems,
        summary=headline(pod),
        skipped_steps=skipped,
        metrics=metrics,
        counters=_known(counters.sum()),
        processes=processes,
        segments=[_segment(segment, own, options) for segment, (_, own) in zip(log.segments, owned, strict=False)],
        workers=[
            WorkerReport(
                worker,
                log.hosts.get(worker),
                steps.get(worker),
                _summaries(own, options),
                worker_counters.get(worker, {}),
            )
            for worker, own in by_worker.items()
        ],
        findings=find(pod),
        notes=notes,
        pod=pod,
        shown=list(metrics)
        if options.metrics
        else [name for name in (*HEADLINE, STEP_TIME) if name in metrics] or list(metrics),
    )


def _asked(name: str, options: Options) -> bool:
    return any(fnmatchcase(name, glob) for glob in options.metrics)


def _summaries(found: Sequence[Found], options: Options) -> dict[str, MetricSummary]:
    names = sorted({name for own in found for name in own})
    return {name: summarise([own[name] for own in found if name in own], options.percentiles) for name in names}


def _segment(segment: Segment, found: Found, options: Options) -> SegmentReport:
    steps = None if segment.steps is None else int(segment.steps[-1])
    headline_only = {name: each for name, each in found.items() if name in HEADLINE or options.metrics}
    place = segment.file, file_line(int(segment.lines[0]))
    return SegmentReport(
        segment.worker, segment.number, *place, len(segment.lines), steps, _summaries([headline_only], options)
    )


def _count_servers_once(segments: list[Segment], found: list[Found]) -> list[Found]:
    """An XRT server outlives restarts and serves all of a host's processes, so only its highest reading counts."""
    best: dict[tuple[str, str], tuple[int, int]] = {}
    for at, segment in enumerate(segments):
        for name, metric in segment.metrics.items():
            if metric.server:
                best[segment.worker, name] = max(best.get((segment.worker, name), (0, 0)), (metric.count, at))
    return [
        {name: each for name, each in own.items() if best.get((segment.worker, name), (0, at))[1] == at}
        for at, (segment, own) in enumerate(zip(segments, found, strict=True))
    ]


def _known(counters: "pd.Series[Any]") -> dict[str, int]:
    return {str(name): int(value) for name, value in counters.dropna().sort_index().items()}


def _tells_of_failure(line: str) -> bool:
    matched = matcher_with(()).match(split_prefix(line.encode())[1].decode(errors="replace"))
    return bool(matched and matched[0].role in TROUBLE)


def _notes(log: Log) -> list[str]:
    notes = []
    ends = ((each.file, each.ending) for each in log.origins if each.ending)
    if failed := next(((file, end) for file, end in ends if _tells_of_failure(end.text)), None):
        notes.append(
            f"The log ends in an error, at {failed[0]}:{file_line(failed[1].line)}. `xlalens postmortem` explains it."
        )
    if shared := [segment for segment in log.segments if segment.sharers > 1]:
        notes.append(
            f"At least {max(each.sharers for each in shared)} processes report in turn as "
            f"{workers_named(each.worker for each in shared)}. Each whose values tell it apart is a segment. One that "
            "stopped early may be missing, so the true totals are unknown and may be higher. A file per process "
            "would settle them."
        )
    if not log.segments and not any(origin.jax for origin in log.origins):
        notes.append(f"The log has no compile or execute times. {HOW_TO_WRITE_METRICS} {HOW_TO_LOG_JAX}")
    elif log.segments and (silent := log.hosts.keys() - {segment.worker for segment in log.segments}):
        notes.append(f"The log has no metric report from {workers_named(silent)}.")
    return notes
