"""Weighs an attempt's candidates, and names the cause."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from xlalens.analysis.postmortem.attempts import Attempt, Incident, position, worker_of
from xlalens.analysis.postmortem.triage import Triage, as_signal
from xlalens.framing.clock import moment
from xlalens.parsing.signatures import named as signature_named
from xlalens.records.common import Evidence, worker_ids
from xlalens.records.events import Allocation, Confidence, Kind
from xlalens.records.wording import capital, listed, workers_named

_LEVELS: tuple[Confidence, ...] = ("low", "medium", "high")
#: How much each says of why the run ended. A signature that knows the very cause ranks above all of these.
_RANKS = {
    "error-line": 1,
    "bare-exit": 1,
    "native-stack": 2,
    "module-dump": 2,
    "cut-traceback": 2,
    "ssh-exit": 3,
    "sigterm": 3,
    "interrupted": 3,
}
_GENERAL, _SPECIFIC = 4, 5
_FETCH = "Fetch that worker's own log, libtpu's /tmp/tpu_logs/tpu_driver.* and `dmesg -T` from its host."


@dataclass(frozen=True)
class Cause:
    kind: Kind
    workers: list[str]
    confidence: Confidence
    message: str
    advice: str
    evidence: list[Evidence]
    time: str | None = None
    #: The last step that the workers logged.
    step: int | None = None
    #: Why the confidence is what it is.
    reasons: list[str] = field(default_factory=list)
    allocations: tuple[Allocation, ...] = ()


def find_cause(attempt: Attempt, sorted_: Triage, hosts: Mapping[str, str | None]) -> Cause | None:
    if sorted_.candidates:
        return _from_candidates(attempt, sorted_, hosts)
    return _from_fallout(attempt, sorted_, hosts) if sorted_.fallout else None


def _rank(incident: Incident) -> int:
    signature = incident.event.signature
    # In a log with labels, a traceback that has none is the launcher's own.
    if incident.origin.worker is None and incident.worker is None and signature.kind == "exception":
        return 2
    if signature.name in _RANKS:
        return _RANKS[signature.name]
    general = signature.kind in ("exception", "killed") or signature.name in ("abort", "fatal-line")
    return _GENERAL if general or signature.certainty == "low" else _SPECIFIC


def _lowest(*levels: Confidence) -> Confidence:
    return min(levels, key=_LEVELS.index)


def _earliest(group: list[Incident]) -> tuple[float, ...]:
    times = [(*(when.day or (0, 0)), when.seconds) for each in group if (when := moment(each.event.time))]
    return (*min(times, default=(13, 0, 0)), min(each.event.line for each in group))


def _groups(candidates: list[Incident]) -> list[list[Incident]]:
    """Each worker's most telling candidate, grouped with the same of other workers, the likeliest cause first."""
    best: dict[object, Incident] = {}
    for each in candidates:
        # Unlabelled tracebacks may each be another worker's.
        key = each.worker if each.worker and not each.guessed else (each.worker, _identity(each))
        known = best.get(key)
        # A process dies of its last exception. Of anything else, the first is what began it.
        later_exception = (
            known
            and each.event.is_traceback
            and _rank(each) == _rank(known)
            and (each.name == "exception" or not known.event.is_traceback)
        )
        if not known or _rank(each) > _rank(known) or later_exception:
            best[key] = each
    groups: defaultdict[object, list[Incident]] = defaultdict(list)
    for each in best.values():
        groups[_identity(each)].append(each)
    return sorted(groups.values(), key=lambda group: (-_rank(group[0]), len(group), _earliest(group)))


def _identity(incident: Incident) -> object:
    kind = incident.event.signature.kind
    return re.sub(r"^.*?: |(['\"]).*\1", "", incident.event.gist) if kind in ("exception", "unknown") else kind


def _from_candidates(attempt: Attempt, sorted_: Triage, hosts: Mapping[str, str | None]) -> Cause:
    group, *rivals = _groups(sorted_.candidates)
    first = min(group, key=lambda each: _earliest([each]))
    signature, workers = first.event.signature, worker_ids(each.worker for each in group)
    limits: list[tuple[Confidence, str]] = []
    dumped = any(
        each.name == "module-dump" and each.worker == first.worker and first.follows(each)
        for each in sorted_.candidates
    )
    if dumped and signature.kind == "exception":
        signature = replace(signature_named("module-dump"), certainty="medium")
    if signature.accuses:
        accused = [name for each in (*sorted_.candidates, *sorted_.fallout) for name in each.event.accused]
        # Where only one worker reports what all would hear of, it is likely to be its own trouble.
        workers = worker_ids(_as_worker(name, attempt, hosts) for name in accused) or workers * (
            len(workers) == 1 < len(attempt.workers)
        )
        if not accused and signature.name != "time-limit":
            limits.append(("low", "The message doesn't name the worker at fault."))
    if signature.certainty != "high":
        limits.append((signature.certainty, "This message doesn't settle the cause by itself."))
    limits += _doubts(
        attempt, sorted_, group, [rival for rival in rivals if _rank(rival[0]) >= min(_GENERAL, _rank(first))]
    )
    everyone = len(workers) > 1 and set(workers) >= attempt.workers
    subject = f"All {len(workers):,} workers" if everyone else capital(workers_named(workers)) if workers else "The job"
    summary = signature.summary or f"matched the signature {signature.name}"
    if len(workers) > 1:
        summary = re.sub(r"\bits\b", "their", re.sub(r"^has\b", "have", re.sub(r"^was\b", "were", summary)))
    reasons = [reason for _, reason in limits] or [_support(sorted_, workers, everyone)]
    related = [
        each for each in sorted_.candidates if each.worker == first.worker and _identity(each) == _identity(first)
    ]
    exits = [each for each in sorted_.exits if each.worker == first.worker and each.event.line != first.event.line]
    return Cause(
        kind=signature.kind,
        workers=workers,
        confidence=_lowest("high", *(level for level, _ in limits)),
        message=f"{subject} {summary}: {first.event.text[:300]}",
        advice=signature.advice,
        evidence=[*first.evidence(), *(each.evidence()[0] for each in exits[:1])],
        time=first.event.time,
        step=_step_at(attempt, first, workers),
        reasons=reasons,
        allocations=next((each.event.allocations for each in related if each.event.allocations), ()),
    )


def _doubts(
    attempt: Attempt, sorted_: Triage, group: list[Incident], rivals: list[list[Incident]]
) -> Iterable[tuple[Confidence, str]]:
    first, workers = group[0], {each.worker for each in group}
    if any(each.guessed for each in group):
        crowded = (
            len(
                {
                    _identity(each)
                    for each in (*sorted_.candidates, *sorted_.fallout)
                    if each.worker in workers and each.event.is_traceback
                }
            )
            > 1
        )
        sure = not crowded and all(
            each.event.is_traceback or not sorted_.fallout or _exit_agrees(each, sorted_) for each in group
        )
        yield (
            "medium" if sure else "low",
            "The lines have no labels, so the worker is the one whose exit is reported next.",
        )
    elsewhere = [rival for rival in rivals if any(each.worker not in workers or each.worker is None for each in rival)]
    if elsewhere:
        rival = elsewhere[0]
        outranked = _rank(first) > _rank(rival[0]) or len(rival) >= 3 * len(group)
        who = workers_named(worker_ids(each.worker for each in rival)) if rival[0].worker else "another process"
        yield "medium" if outranked else "low", f"There is another error, on {who}: {rival[0].event.text[:120]}"
    quiet = _quiet(attempt, sorted_)
    if (
        quiet
        and len(quiet) < len(workers)
        and first.event.signature.kind in ("exception", "crash", "unknown", "killed")
    ):
        yield "low", f"{capital(workers_named(quiet))} printed no error, so this may be fallout of a failure there."
    elif quiet and 2 * len(quiet) <= len(attempt.workers) and sorted_.fallout and _rank(first) < _GENERAL:
        yield "low", f"{capital(workers_named(quiet))} printed no error while others did, and may be the cause."
    ending = first.origin.ending
    goes_on = ending is not None and first.origin in attempt.ended and first.event.line < ending.numbers[0]
    if not (sorted_.fallout or sorted_.exits) and first.event.signature.kind in ("exception", "unknown"):
        if goes_on or any(
            worker_of(each) == first.worker and each.file != first.origin.file for each in attempt.progress
        ):
            yield "low", "The worker's output goes on, so it may have caught this error."
        elif not first.event.is_traceback:
            yield "medium", "The message has no traceback, and no exit is reported."


def _exit_agrees(incident: Incident, sorted_: Triage) -> bool:
    return any(
        each.worker == incident.worker and as_signal(each).name == incident.name != "abort" for each in sorted_.exits
    )


def _support(sorted_: Triage, workers: list[str], everyone: bool) -> str:
    if everyone:
        return "Every worker has the same error, so it lies in the code, the data or the setup, not in one host."
    peers = {each.worker for each in sorted_.fallout if each.worker} - set(workers)
    return (
        "No step follows it, and the other workers' errors are all fallout."
        if peers
        else "Nothing else in the log competes with it."
    )


def _step_at(attempt: Attempt, incident: Incident, workers: list[str]) -> int | None:
    rows = attempt.rows_of(
        workers[0] if incident.worker not in workers and workers else worker_of(incident.origin) or incident.worker
    )
    rows = attempt.progress.get(incident.origin) if rows is None and not workers else rows
    if rows is None:
        return None
    at = int(rows["line"].searchsorted(incident.event.line, "right")) if incident.event.signature.kind == "nan" else 0
    return int(rows["step"][at - 1])


def _quiet(attempt: Attempt, sorted_: Triage) -> list[str]:
    """The workers that had nothing to say of the failure."""
    spoke = [each for each in (*sorted_.candidates, *sorted_.fallout) if not each.name.startswith("launcher")]
    exited = {each.worker for each in sorted_.exits if each.name == "gcloud-exit"}
    return (
        worker_ids(attempt.workers - {each.worker for each in (*spoke, *sorted_.finished)} - exited)
        if any(each.worker for each in spoke)
        else []
    )


def _as_worker(name: str, attempt: Attempt, hosts: Mapping[str, str | None]) -> str:
    """The worker that a message means by a task's number or a host's name, or else that name itself."""
    parts = {name, *re.split("[:/]", name), name.partition(".")[0] if name[:1].isalpha() else name}
    return next(
        (worker for worker in worker_ids(attempt.workers) if worker in parts or hosts.get(worker) in parts), name
    )


def _behind(attempt: Attempt) -> list[str]:
    reached = {
        worker: position(rows[-1]) for worker in attempt.workers if (rows := attempt.rows_of(worker)) is not None
    }
    if len(reached) < 2:
        return []
    usual = sorted(reached.values())[len(reached) // 2]
    # Where most workers log their steps, one that logged none never got going.
    unheard = attempt.workers - reached.keys() if 2 * len(reached) > len(attempt.workers) else set()
    return worker_ids({worker for worker, at in reached.items() if at < usual} | unheard)


def _odd_stacks(fallout: list[Incident]) -> list[str]:
    stacks = {each.worker: each.event.stack for each in fallout if each.name == "stack-dump" and each.worker}
    counts = Counter(stacks.values())
    return worker_ids(worker for worker, stack in stacks.items() if 2 * counts[stack] < len(stacks))


def _from_fallout(attempt: Attempt, sorted_: Triage, hosts: Mapping[str, str | None]) -> Cause:
    """Whoever reports a failure is seldom at fault, so look for the worker that the others were waiting for."""
    fallout = sorted_.fallout
    accusers = [each for each in fallout if each.event.accused]
    named = worker_ids(_as_worker(name, attempt, hosts) for each in accusers[:1] for name in each.event.accused)
    raised = {each.worker for each in fallout if each.event.is_traceback and each.worker}
    signs = {
        "printed no error while the others did": _quiet(attempt, sorted_)
        or (worker_ids(attempt.workers - raised) if raised else []),
        "fell behind the others' steps": _behind(attempt),
        "is named in the others' errors": named,
        "has a stack unlike the others'": _odd_stacks(fallout),
    }
    # A sign that half of the pod shows tells nothing.
    most = max(len(attempt.workers) // 2, 1) if attempt.workers else len(named)
    signs = {sign: workers for sign, workers in signs.items() if len(workers) <= most}
    if any(worker in attempt.workers for workers in signs.values() for worker in workers):
        signs = {sign: [worker for worker in workers if worker in attempt.workers] for sign, workers in signs.items()}
    votes = Counter(worker for workers in signs.values() for worker in workers)
    top = max(votes.values(), default=0)
    suspects = worker_ids(worker for worker, count in votes.items() if count == top)
    kinds = [each.event.signature.kind for each in fallout if each.event.signature.kind != "unknown"]
    kind: Kind = (
        "hang"
        if kinds[:1] == ["hang"] or "Barrier timed out" in fallout[0].event.text
        else kinds[0]
        if kinds
        else "unknown"
    )
    telling = (accusers or [each for each in fallout if not each.name.startswith("launcher")] or fallout)[0]
    reasons = ["The log holds only fallout, not the cause itself."]
    if suspects:
        shown = listed(sign for sign, workers in signs.items() if suspects[0] in workers)
        reasons.append(f"{capital(workers_named(suspects[:1]))} {shown}.")
        if set(suspects) & set(named) and top == 1:
            reasons.append("That is the number or name in the message, which need not be the launcher's.")
    reasons += [
        f"An error that seemed survived came shortly before: {each.event.text[:120]}"
        for each in sorted_.survived[-1:]
        if each.role == "cause" and each.worker in suspects
    ]
    last_lines = [
        Evidence(origin.file, origin.ending.line, origin.ending.text)
        for origin in attempt.ended
        if origin.ending and suspects and worker_of(origin) == suspects[0]
    ]
    what = {"hang": "stopped making progress", "lost": "went away"}.get(kind, "failed")
    return Cause(
        kind=kind,
        workers=suspects,
        confidence="medium" if top > 1 and len(suspects) == 1 else "low",
        message=f"{capital(workers_named(suspects))} probably {what}."
        if suspects
        else f"Something {what}, and the log doesn't show what.",
        advice=_FETCH if suspects else _FETCH.replace("that worker's", "each worker's"),
        evidence=[*last_lines[:1], telling.evidence()[0]],
        time=telling.event.time,
        step=attempt.last_step(suspects[0] if suspects and attempt.workers else None),
        reasons=reasons,
    )
