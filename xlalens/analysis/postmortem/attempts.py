"""Splits a log into attempts, and says whose each event is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from xlalens.collect.log import Log
from xlalens.collect.origin import Origin
from xlalens.collect.workers import ONLY_WORKER
from xlalens.framing.launchers import LOCAL_RANK, RANK
from xlalens.records.common import Evidence
from xlalens.records.events import TROUBLE, Event

Rows = NDArray[np.void]
Position = tuple[int, int]

_END = 1 << 62


@dataclass(frozen=True, eq=False)
class Incident:
    """An event, and the worker that it is about."""

    origin: Origin
    event: Event
    worker: str | None
    #: Whether the worker is only inferred from the lines nearby.
    guessed: bool = False

    @property
    def name(self) -> str:
        return self.event.signature.name

    @property
    def role(self) -> str:
        return self.event.signature.role

    def follows(self, other: Incident) -> bool:
        return self.origin.file == other.origin.file and self.event.line > other.event.line

    def evidence(self) -> list[Evidence]:
        """The message first."""
        lines = ((0, self.event.text), *self.event.context)
        return [Evidence(self.origin.file, self.event.line + distance, text) for distance, text in lines]


@dataclass
class Attempt:
    incidents: list[Incident] = field(default_factory=list)
    progress: dict[Origin, Rows] = field(default_factory=dict)
    #: The streams whose last line lies in this attempt.
    ended: list[Origin] = field(default_factory=list)
    workers: set[str] = field(default_factory=set)

    def rows_of(self, worker: str | None, file: str | None = None) -> Rows | None:
        """A worker's progress lines of the best kind, from its stream that got furthest."""
        own = [rows for origin, rows in self._by_worker.get(worker, ()) if file in (None, origin.file)]
        return max(own, key=lambda rows: (rows["quality"][-1], position(rows[-1])), default=None)

    @cached_property
    def _by_worker(self) -> dict[str | None, list[tuple[Origin, Rows]]]:
        index: dict[str | None, list[tuple[Origin, Rows]]] = {}
        for origin, rows in self.progress.items():
            index.setdefault(worker_of(origin), []).append((origin, rows))
        return index

    def last_step(self, worker: str | None) -> int | None:
        rows = self.rows_of(worker)
        return None if rows is None else int(rows["step"][-1])


def position(row: np.void) -> Position:
    return int(row["epoch"]), int(row["step"])


def worker_of(origin: Origin) -> str | None:
    return None if origin.worker == ONLY_WORKER else origin.worker


def split_attempts(log: Log) -> list[Attempt]:
    files: defaultdict[str, list[Origin]] = defaultdict(list)
    for origin in log.origins:
        files[origin.file].append(origin)
    cuts = {file: _cuts(origins) for file, origins in files.items()}
    count = 1 + max(map(len, cuts.values()), default=0)
    attempts = [Attempt() for _ in range(count)]
    for file, origins in files.items():
        # A file that shows fewer restarts than the others is taken to end with them.
        edges = [0, *(cuts[file] or _silent_restarts(origins, count - 1)), _END]
        for attempt, start, stop in zip(attempts[count - len(edges) + 1 :], edges, edges[1:], strict=False):
            _fill(attempt, origins, start, stop)
    return attempts


def _best(rows: Rows) -> Rows:
    return np.asarray(rows[rows["quality"] == rows["quality"].max(initial=0)])


def _fill(attempt: Attempt, origins: list[Origin], start: int, stop: int) -> None:
    incidents = []
    for origin in origins:
        rows = _best(origin.progress[(origin.progress["line"] >= start) & (origin.progress["line"] < stop)])
        if len(rows):
            attempt.progress[origin] = rows
        own = [_attributed(origin, event) for event in origin.events if start <= event.line < stop]
        incidents += own
        ends_here = origin.ending is not None and start <= origin.ending.line < stop
        attempt.ended += [origin] * ends_here
        if (worker := worker_of(origin)) and (len(rows) or own or ends_here):
            attempt.workers.add(worker)
        for launch in origin.launches:
            attempt.workers |= {str(at) for at in range(len(launch.hosts)) if start <= launch.line < stop}
    incidents = list(_with_neighbours(sorted(incidents, key=lambda each: each.event.line)))
    attempt.incidents += incidents
    attempt.workers |= {each.worker for each in incidents if each.worker}


def _attributed(origin: Origin, event: Event) -> Incident:
    own = worker_of(origin)
    # A launcher that runs within a worker numbers its own processes, not the workers.
    inner = origin.label.launcher not in ("", LOCAL_RANK, RANK) or event.signature.name not in (
        "gcloud-exit",
        "srun-exit",
        "mpirun-exit",
    )
    if own and (inner or not event.worker):
        return Incident(origin, event, own)
    if event.local_rank and event.local_rank.isdecimal() and (origin.rank_prefix or not event.worker):
        return Incident(origin, event, origin.rank(event.local_rank))
    return Incident(origin, event, event.worker or own)


def _with_neighbours(incidents: list[Incident]) -> Iterator[Incident]:
    """Gives an unlabelled error the worker that the line before it or a launcher's next line names."""
    following: Incident | None = None
    guesses: dict[Incident, str | None] = {}
    for each in reversed(incidents):
        if each.role == "exit":
            following = each
        elif following and not each.worker and each.role in TROUBLE and not each.name.startswith("launcher"):
            guesses[each] = following.worker
    before: Incident | None = None
    for each in incidents:
        announced = before and before.origin is each.origin and each.event.is_traceback and _announces(before, each)
        if before and announced and before.name != "ignored-exception":
            yield replace(each, worker=each.worker or before.worker)
        elif not announced:
            yield replace(each, worker=guesses[each], guessed=True) if guesses.get(each) else each
        before = each


def _announces(before: Incident, traceback: Incident) -> bool:
    if before.event.text.startswith("Exception in device="):
        return before.event.text.split(": ", 1)[-1][:80] in traceback.event.text
    return before.name == "ignored-exception" or (before.name == "spawn-exit" and not before.event.status)


def _cuts(origins: list[Origin]) -> list[int]:
    """The lines at which a file's later attempts start."""
    events = sorted((event for origin in origins for event in origin.events), key=lambda event: event.line)
    commands = sorted(launch.line for origin in origins for launch in origin.launches if not launch.hosts)
    if commands[1:]:
        return commands[1:]
    trouble = np.array(
        [event.line for event in events if event.signature.role in TROUBLE and event.signature.name != "error-line"],
        np.int64,
    )
    started = [event.line for event in events if event.signature.role == "attempt"]
    # gcloud connects to each worker once a command.
    seen: set[str | None] = set()
    for event in events:
        if (
            event.signature.role == "roster"
            and event.worker in seen
            and (trouble < event.line).any()
            and "255" not in _statuses(events, event)
        ):
            started.append(event.line)
            seen.clear()
        seen |= {event.worker} if event.signature.role == "roster" else set()
    if started:
        return sorted(dict(zip(trouble.searchsorted(started[::-1]).tolist(), started[::-1], strict=True)).values())
    restarts = [*(found for origin in origins for found in _regressions(origin)), *_replacements(origins)]
    # Workers restart one after another, and the trouble that they share makes those one restart.
    return sorted(
        {
            int(trouble[at - 1]) + 1
            for before, after in restarts
            if (at := trouble.searchsorted(after)) and trouble[at - 1] >= before
        }
    )


def _statuses(events: list[Event], roster: Event) -> list[str]:
    """How the worker had ended. After ssh's own failure, gcloud tries that one worker again."""
    return [
        event.status for event in events if event.worker == roster.worker and event.line < roster.line and event.status
    ][-1:]


def _regressions(origin: Origin) -> list[tuple[int, int]]:
    """The pairs of lines between which a stream's steps went back."""
    rows = _best(origin.progress)
    rows = rows[rows["quality"] > 1]
    epochs, steps = np.diff(rows["epoch"]), np.diff(rows["step"])
    back = np.flatnonzero((epochs < 0) | ((epochs == 0) & (steps < 0)))
    return [(int(rows["line"][at]), int(rows["line"][at + 1])) for at in back]


def _replacements(origins: list[Origin]) -> Iterator[tuple[int, int]]:
    """Kubernetes restarts a job as pods whose names differ only in their last part."""
    spans = sorted(
        (int(each.progress["line"][0]), each.ending.line, each.label.worker.rpartition("-")[0])
        for each in origins
        if len(each.progress) and each.ending and each.label.launcher == "kubectl"
    )
    ended, first, known = 0, 0, set[str]()
    for start, end, name in spans:
        # `kubectl logs` prints one pod after another, so only a name that comes back is a restart.
        if start > ended and name in known and any(char.isdigit() for char in name):
            yield first, start
            first, known = start, set()
        ended = max(ended, end)
        known.add(name)


def _silent_restarts(origins: list[Origin], count: int) -> list[int]:
    """A worker that was killed prints nothing before it starts again."""
    lines = sorted({after for origin in origins for _, after in _regressions(origin)})
    return lines if len(lines) == count else []
