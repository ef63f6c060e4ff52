"""Sorts an attempt's incidents into what may have broken the run, what followed, and what was survived."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace

from xlalens.analysis.postmortem.attempts import Attempt, Incident, position, worker_of
from xlalens.parsing.signatures import named
from xlalens.records.events import TROUBLE, Signature

#: An exit status as shells, Python, srun and mpirun write it, and the signature that says the same.
_STATUSES = {
    "sigkill": ("-9", "137", "SIGKILL", "Killed"),
    "sigterm": ("-15", "143", "SIGTERM", "Terminated"),
    "fault": (
        "-11",
        "139",
        "-7",
        "135",
        "-4",
        "132",
        "-8",
        "136",
        "SIGSEGV",
        "SIGBUS",
        "SIGILL",
        "SIGFPE",
        "Segmentation fault",
        "Bus error",
    ),
    "abort": ("-6", "134", "SIGABRT", "Aborted"),
    "interrupted": ("-2", "130", "SIGINT"),
}
_SSH_LOST = Signature(
    "ssh-exit",
    "hint",
    "",
    "lost",
    "lost its ssh connection",
    "Status 255 is ssh's own. Check that host's state.",
    certainty="medium",
)
_BARE_EXIT = Signature(
    "bare-exit",
    "hint",
    "",
    "unknown",
    "exited with an error and no message",
    "Fetch that worker's own log and stderr.",
    certainty="medium",
)
#: Nothing goes on after these.
_FINAL = ("fault", "abort", "fatal-line", "sigkill", "ssh-dropped")
#: What a process does on its way down, once something else has brought it down.
_DYING = ("exception", "crash", "unknown", "killed", "preemption")
_LAST_WORDS = 3


@dataclass
class Triage:
    candidates: list[Incident] = field(default_factory=list)
    fallout: list[Incident] = field(default_factory=list)
    survived: list[Incident] = field(default_factory=list)
    exits: list[Incident] = field(default_factory=list)
    finished: list[Incident] = field(default_factory=list)


def triage(attempt: Attempt) -> Triage:
    sorted_ = Triage()
    by_worker: defaultdict[str | None, list[Incident]] = defaultdict(list)
    launched = any(each.role == "exit" and each.worker for each in attempt.incidents)
    for each in attempt.incidents:
        # Where a launcher has reported on its workers, its own exit adds nothing.
        if launched and each.name == "record-exit":
            continue
        if each.role == "end":
            sorted_.finished.append(each)
        elif each.role == "exit" and each.event.status != "0":
            sorted_.exits.append(each)
        if each.role in (*TROUBLE, "end") and each.event.status != "0":
            by_worker[each.worker].append(each)
    for incidents in by_worker.values():
        _sort_worker(attempt, incidents, sorted_)
    _demote_launchers_signals(sorted_)
    _drop_stray_errors(attempt, sorted_)
    return sorted_


def _sort_worker(attempt: Attempt, incidents: list[Incident], into: Triage) -> None:
    exits = [as_signal(each) for each in incidents if each.role == "exit"]
    errors = [each for each in incidents if each.role in ("cause", "hint", "fallout")]
    ends = [each for each in incidents if each.role == "end"]
    # Launchers reorder stdout and stderr, so a worker that exited with an error died of its last one.
    failed = any(each.name in (_BARE_EXIT.name, "abort") for each in exits)
    last = next((each for each in reversed(errors) if each.name != "error-line"), None)
    nan_at_end = any(each.event.signature.kind == "nan" and not _went_on(attempt, each) for each in errors)
    live: list[Incident] = []
    for each in errors:
        over = _went_on(attempt, each) or any(end.follows(each) or end.origin.file != each.origin.file for end in ends)
        if each.event.signature.kind == "nan":
            over = not nan_at_end
        elif each.role == "fallout" and ends and not exits:
            # Peers that finish at different times close sockets on each other.
            over = True
        (into.survived if over and not (failed and each is last) and each.name not in _FINAL else live).append(each)
    first: Incident | None = None
    for each in live:
        if each.role == "fallout" or (first and _follows_from(each, first)):
            into.fallout += [each] if each.role == "fallout" else []
        else:
            into.candidates.append(each)
        if (
            not first
            and (each.role == "fallout" or each.event.signature.kind in ("preemption", "killed"))
            and not each.name.startswith("launcher")
        ):
            first = each
    told = [each for each in live if each.name != "error-line" and not each.name.startswith("launcher")]
    for each in exits:
        # An exit adds nothing to the worker's own last words, unless a signal cut them short.
        if not told or (each.name in ("sigkill", "fault") and not any(other.role == "fallout" for other in told)):
            into.candidates.append(each)


def _follows_from(incident: Incident, first: Incident) -> bool:
    if not incident.follows(first) or incident.event.signature.kind not in _DYING:
        return False
    # Without labels, the next traceback may be another worker's.
    return not (
        incident.event.is_traceback and (incident.worker is None or incident.guessed) and first.role == "fallout"
    )


def as_signal(exit: Incident) -> Incident:
    status = exit.event.status or ""
    status = f"-{status}" if exit.name == "mpirun-exit" else status
    name = next((name for name, statuses in _STATUSES.items() if status in statuses), None)
    signature = (
        named(name)
        if name
        else _SSH_LOST
        if status == "255" and exit.name in ("gcloud-exit", "ssh-failed")
        else _BARE_EXIT
    )
    return replace(exit, event=replace(exit.event, signature=signature))


def _went_on(attempt: Attempt, incident: Incident) -> bool:
    """Whether the worker made progress after it."""
    own = worker_of(incident.origin)
    rows = attempt.rows_of(own if own or incident.origin in attempt.progress else incident.worker, incident.origin.file)
    if rows is None or (incident.worker is None and incident.name.startswith("launcher")):
        return False
    at = int(rows["line"].searchsorted(incident.event.line, "right"))
    if at == len(rows):
        return False
    if incident.event.signature.kind == "nan":
        return True
    # One more line of the same step may be another process's under the same label, or a bar drawn again.
    return position(rows[-1]) != position(rows[at - 1]) if at else len(rows) > 1


def _demote_launchers_signals(sorted_: Triage) -> None:
    """Once one worker has failed, the launcher ends the rest, and they abort when they miss it."""
    vague = ("sigterm", "error-line", "preemption-notice", "cut-traceback")
    others = [
        each
        for each in (*sorted_.candidates, *sorted_.fallout)
        if each.name not in vague and (each.worker or each.origin.worker or each.role == "fallout")
    ]
    peers_failed = [each for each in others if not each.name.startswith("launcher") and each.name != _BARE_EXIT.name]
    strong = any(
        each in sorted_.candidates and each.name != _BARE_EXIT.name for each in others[:50] if each.role != "fallout"
    )
    unlabelled_fallout = any(each.guessed for each in sorted_.fallout)
    for each in list(sorted_.candidates):
        if each.event.signature.kind == "preemption" and each.role == "hint":
            sent = strong or any(each.follows(other) for other in peers_failed[:50])
        else:
            sent = unlabelled_fallout and each.event.status is not None and each.name in ("abort", _BARE_EXIT.name)
        if sent:
            sorted_.candidates.remove(each)
            stopped = replace(
                each.event.signature,
                name="launcher-stop",
                role="fallout",
                kind="unknown",
                summary="stopped after another failed",
            )
            sorted_.fallout.append(replace(each, event=replace(each.event, signature=stopped)))


def _drop_stray_errors(attempt: Attempt, sorted_: Triage) -> None:
    """A line at error level is only a candidate among a worker's last words, in a run that shows other signs."""
    troubled = bool(sorted_.fallout or sorted_.exits)

    def counts(each: Incident) -> bool:
        ending, rows = each.origin.ending, attempt.progress.get(each.origin)
        last_words = ending is not None and each.event.line >= ending.numbers[-_LAST_WORDS:][0]
        stepped = rows is not None and rows["line"][0] < each.event.line
        return (
            (last_words or (stepped and troubled))
            and (troubled or stepped or not attempt.progress)
            and not sorted_.finished
        )

    sorted_.candidates = [each for each in sorted_.candidates if each.name != "error-line" or counts(each)]
