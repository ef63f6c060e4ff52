"""The answer to `xlalens postmortem`."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Literal

from xlalens.analysis.postmortem.attempts import Attempt, Incident, split_attempts, worker_of
from xlalens.analysis.postmortem.triage import Triage, triage
from xlalens.analysis.postmortem.verdict import Cause, find_cause
from xlalens.analysis.results import Result, nothing_found
from xlalens.collect.log import Log
from xlalens.collect.origin import Origin
from xlalens.collect.workers import ONLY_WORKER
from xlalens.framing.clock import moment
from xlalens.records.common import Evidence, natural, worker_ids

Outcome = Literal["failed", "no-failure"]
State = Literal["cause", "error", "fallout", "finished", "stopped", "silent"]

_MID_RUN_LINES = 5


@dataclass(frozen=True)
class ErrorGroup:
    """One error as any number of workers printed it."""

    message: str
    workers: list[str]
    count: int
    evidence: list[Evidence]
    time: str | None
    stack: tuple[str, ...] = ()


@dataclass(frozen=True)
class WorkerState:
    id: str
    host: str | None
    last_step: int | None
    last_line: Evidence | None
    last_time: str | None
    #: `stopped` is a worker whose output ends without an error, and `silent` one that printed nothing.
    state: State


@dataclass(frozen=True)
class Moment:
    time: str | None
    what: str
    workers: list[str]
    evidence: Evidence


@dataclass(frozen=True)
class AttemptSummary:
    outcome: Outcome
    cause: Cause | None


@dataclass(frozen=True)
class Postmortem(Result):
    outcome: Outcome
    ending: Literal["mid-run", "completed", "unknown"]
    cause: Cause | None
    last_step: int | None
    last_line: Evidence | None
    fallout: list[ErrorGroup]
    #: Every error that wasn't survived or fallout, with the rarest first; and those that were survived.
    errors: list[ErrorGroup]
    survived: list[ErrorGroup]
    timeline: list[Moment]
    workers: list[WorkerState]
    attempts: list[AttemptSummary]
    #: The command that shows the log around the cause.
    next_command: str | None


def postmortem(log: Log, prefix: str | None = None) -> Postmortem:
    """`prefix` is the one that the log was read with, for the command to run next."""
    if not any(origin.ending for origin in log.origins):
        raise nothing_found(log, "No line of text", "Give the job's output, with its stderr.")
    summaries: list[AttemptSummary] = []
    for attempt in split_attempts(log):
        sorted_ = triage(attempt)
        cause = find_cause(attempt, sorted_, log.hosts)
        if cause and cause.kind == "device-busy" and any(each.cause for each in summaries):
            cause = replace(cause, advice=f"This is often the echo of the earlier attempt's failure. {cause.advice}")
        summaries.append(AttemptSummary("failed" if cause else "no-failure", cause))
    workers = _workers(log, attempt, sorted_, cause)
    last = max(
        attempt.ended,
        key=lambda origin: (origin.tells_something, origin in attempt.progress or bool(cause), _last_line(origin).line),
        default=None,
    )
    last_line = _last_line(last) if last else None
    ending = _ending(attempt, sorted_, cause)
    if ending == "completed" and not cause:
        last_line = sorted_.finished[-1].evidence()[0]
    fallout = _grouped(
        sorted_.fallout,
        lambda each: (each.event.signature.summary or each.name, each.event.stack if each.name == "stack-dump" else ()),
    )
    return Postmortem(
        problems=list(log.problems),
        outcome=summaries[-1].outcome,
        ending=ending,
        cause=cause,
        last_step=max((each.last_step for each in workers if each.last_step is not None), default=None),
        last_line=last_line,
        fallout=sorted(fallout, key=lambda group: -len(group.workers)),
        errors=sorted(_grouped(sorted_.candidates, _same_error, quote=True), key=lambda group: len(group.workers)),
        survived=_grouped((each for each in sorted_.survived if each.name != "error-line"), _same_error, quote=True),
        timeline=_timeline(attempt, sorted_, cause, fallout),
        workers=workers,
        attempts=summaries,
        next_command=_next_command(log, prefix, cause, last_line),
    )


def _last_line(origin: Origin) -> Evidence:
    assert origin.ending
    return Evidence(origin.file, origin.ending.line, origin.ending.text)


def _same_error(incident: Incident) -> object:
    return incident.event.gist, incident.event.stack[:3]


def _grouped(incidents: Iterable[Incident], key: Callable[[Incident], object], quote: bool = False) -> list[ErrorGroup]:
    groups: defaultdict[object, list[Incident]] = defaultdict(list)
    for each in incidents:
        groups[key(each)].append(each)
    return [_group(group, quote) for group in groups.values()]


def _group(group: list[Incident], quote: bool) -> ErrorGroup:
    first = group[0].event
    workers = worker_ids(each.worker for each in group)
    message = first.text[:300] if quote else first.signature.summary or first.signature.name
    # Events that repeat without end are counted but not all kept.
    streams = {(each.origin, each.name) for each in group}
    unkept = (
        0
        if quote
        else sum(
            origin.tally[name] - sum(event.signature.name == name for event in origin.events)
            for origin, name in streams
        )
    )
    return ErrorGroup(message, workers, len(group) + unkept, group[0].evidence()[:1], first.time, first.stack)


def _ending(attempt: Attempt, sorted_: Triage, cause: Cause | None) -> Literal["mid-run", "completed", "unknown"]:
    def went_on(end: Incident) -> bool:
        rows = attempt.progress.get(end.origin)
        return rows is not None and rows["quality"][-1] > 1 and rows["line"][-1] > end.event.line

    if any(not went_on(each) for each in sorted_.finished):
        return "completed"
    stepping = (
        origin.ending and rows["line"][-1] >= origin.ending.numbers[-_MID_RUN_LINES:][0]
        for origin, rows in attempt.progress.items()
    )
    return "mid-run" if cause or any(stepping) else "unknown"


def _workers(log: Log, attempt: Attempt, sorted_: Triage, cause: Cause | None) -> list[WorkerState]:
    states: dict[str | None, State] = {worker_of(origin): "stopped" for origin in attempt.ended if origin.worker}
    states |= {each.worker: "finished" for each in sorted_.finished}
    states |= {
        each.worker: "fallout" for each in (*sorted_.fallout, *sorted_.exits) if each.worker or each.origin.worker
    }
    states |= {each.worker: "error" for each in sorted_.candidates}
    if cause:
        states.update((worker, "cause") for worker in cause.workers or (None,))
    ends = {
        worker_of(origin): origin
        for origin in sorted(attempt.ended, key=lambda each: _last_line(each).line)
        if origin.worker
    }
    ids: list[str | None] = [*sorted(attempt.workers, key=natural)] or [None]
    return [
        WorkerState(
            id=worker or ONLY_WORKER,
            host=log.hosts.get(worker or ""),
            last_step=attempt.last_step(worker),
            last_line=_last_line(ends[worker]) if worker in ends else None,
            last_time=ending.time if worker in ends and (ending := ends[worker].ending) else None,
            state=states.get(worker, "silent"),
        )
        for worker in ids
    ]


def _timeline(attempt: Attempt, sorted_: Triage, cause: Cause | None, fallout: list[ErrorGroup]) -> list[Moment]:
    if not cause:
        return []
    moments = [Moment(group.time, group.message, group.workers, group.evidence[0]) for group in fallout]
    if sorted_.candidates:
        moments.append(Moment(cause.time, f"the cause ({cause.kind})", cause.workers, cause.evidence[0]))
    elif len(cause.evidence) > 1:
        time = next(
            (each.ending.time for each in attempt.ended if each.ending and worker_of(each) == cause.workers[0]), None
        )
        moments.append(Moment(time, "the suspect's last line", cause.workers[:1], cause.evidence[0]))
    moments += (
        Moment(group.time, group.message, group.workers, group.evidence[0])
        for group in _grouped(sorted_.exits, lambda each: None)
    )
    times = [moment(each.time) for each in moments]
    if all(when and when.day for when in times):
        return [
            each
            for _, each in sorted(zip(times, moments, strict=True), key=lambda pair: (pair[0], pair[1].evidence.line))
        ]
    return sorted(moments, key=lambda each: (each.evidence.file, each.evidence.line))


def _next_command(log: Log, prefix: str | None, cause: Cause | None, last_line: Evidence | None) -> str | None:
    place = cause.evidence[0] if cause else last_line
    if not place or place.file == "-":
        return None
    labelled = {origin.worker for origin in log.origins if origin.file == place.file and origin.label.worker}
    worker = next((worker for worker in (cause.workers if cause else ()) if worker in labelled), None)
    return shlex.join(
        [
            "xlalens",
            "lines",
            f"{place.file}:{place.line}",
            *(["--worker", worker] if worker else []),
            *(["--prefix", prefix] if prefix else []),
        ]
    )
