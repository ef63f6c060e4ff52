"""Everything that one label wrote to one file, gathered as its chunks are merged."""

from array import array
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlalens.collect.processes import ProcessSorter
from xlalens.collect.spool import SpooledRows
from xlalens.framing.launchers import Label
from xlalens.parsing.progress import PROGRESS, Progress
from xlalens.parsing.steps import StepLines
from xlalens.parsing.stretches import Stretch
from xlalens.records.common import Launch
from xlalens.records.events import Ending, Event
from xlalens.records.graphs import CacheMiss, GraphText, GraphUse, JaxArguments, JaxCompile

_KEPT_EVENTS = 16
_MOST_KINDS = 2048


@dataclass(frozen=True, slots=True)
class Uses:
    """The sightings of one graph from one place in the user's code."""

    kind: str
    key: str
    where: str | None
    trigger: str | None
    lines: "array[int]" = field(default_factory=lambda: array("q"))


@dataclass(eq=False)
class Origin:
    file: str
    label: Label
    step_lines: SpooledRows
    #: Settled once every file is read. It stays None for a launcher's own lines.
    worker: str | None = None
    #: The worker number in the file's path.
    place: str | None = None
    #: What turns this file's local ranks into ids: the first global rank, or else the host's name.
    rank_offset: int = 0
    rank_prefix: str = ""
    reports: ProcessSorter = field(default_factory=ProcessSorter)
    launches: list[Launch] = field(default_factory=list)
    texts: dict[str, GraphText] = field(default_factory=dict)
    uses: dict[tuple[str, str, str | None, str | None], Uses] = field(default_factory=dict)
    jax: list[JaxCompile | JaxArguments | CacheMiss] = field(default_factory=list)
    ending: Ending | None = None
    #: How often each signature matched, including the events that weren't kept.
    tally: Counter[str] = field(default_factory=Counter)
    _events: dict[tuple[str, str], tuple[list[Event], deque[Event]]] = field(default_factory=dict)
    _progress: list[NDArray[np.void]] = field(default_factory=list)

    def add(self, record: Any) -> None:
        if isinstance(record, GraphUse):
            identity = record.kind, record.key, record.where, record.trigger
            if identity not in self.uses:
                self.uses[identity] = Uses(*identity)
            self.uses[identity].lines.append(record.line)
        elif isinstance(record, Stretch):
            self.reports.add(record)
        elif isinstance(record, StepLines):
            self.step_lines.extend(record.rows)
        elif isinstance(record, Progress):
            self._progress.append(record.rows)
        elif isinstance(record, Event):
            self._add_event(record)
        elif isinstance(record, Ending):
            self.ending = self.ending.then(record) if self.ending else record
        elif isinstance(record, GraphText):
            self.texts.setdefault(record.key, record)
        elif isinstance(record, Launch):
            self.launches.append(record)
        else:
            self.jax.append(record)

    def rank(self, local: str) -> str:
        return f"{self.rank_prefix}{int(local) + self.rank_offset}"

    def _add_event(self, event: Event) -> None:
        """Keeps the first and last few of a kind: a pipe can't be read twice, and a log can repeat endlessly."""
        name = event.signature.name
        self.tally[name] += 1
        key = name, f"{event.worker} {event.gist}"
        if key not in self._events and len(self._events) >= _MOST_KINDS:
            key = name, ""
        first, last = self._events.setdefault(key, ([], deque(maxlen=_KEPT_EVENTS)))
        (first if len(first) < _KEPT_EVENTS else last).append(event)

    @cached_property
    def events(self) -> list[Event]:
        return sorted(
            (event for first, last in self._events.values() for event in (*first, *last)), key=lambda event: event.line
        )

    @cached_property
    def progress(self) -> NDArray[np.void]:
        return np.concatenate([np.empty(0, PROGRESS), *self._progress])

    @property
    def steps(self) -> NDArray[np.void]:
        return self.step_lines.read()

    @property
    def shows_progress(self) -> bool:
        return bool(self.step_lines.spans or self.jax)

    @property
    def tells_something(self) -> bool:
        return bool(self.shows_progress or self.uses or self.events or len(self.progress))

    @property
    def shows_graphs(self) -> bool:
        return any(uses.kind != "module" for uses in self.uses.values())

    @cached_property
    def compiles(self) -> list[JaxCompile]:
        """A job that adds a log handler of its own prints each of JAX's messages twice."""
        found = [record for record in self.jax if isinstance(record, JaxCompile)]
        timings = [(each.function, each.nanoseconds) for each in found]
        return [
            each
            for at, each in enumerate(found)
            if not at or timings[at] != timings[at - 1] or each.nanoseconds % 1000 == 0
        ]
