"""Everything that one label wrote to one file, gathered as its chunks are merged."""

from array import array
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlalens.collect.processes import ProcessSorter
from xlalens.framing.launchers import Label
from xlalens.parsing.steps import STEP_LINE, StepLines
from xlalens.parsing.stretches import Stretch
from xlalens.records.common import Launch
from xlalens.records.graphs import CacheMiss, GraphText, GraphUse, JaxArguments, JaxCompile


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
    #: Settled once every file is read. It stays None for a launcher's own lines.
    worker: str | None = None
    reports: ProcessSorter = field(default_factory=ProcessSorter)
    launches: list[Launch] = field(default_factory=list)
    texts: dict[str, GraphText] = field(default_factory=dict)
    uses: dict[tuple[str, str, str | None, str | None], Uses] = field(default_factory=dict)
    jax: list[JaxCompile | JaxArguments | CacheMiss] = field(default_factory=list)
    _steps: list[NDArray[np.void]] = field(default_factory=list)

    def add(self, record: Any) -> None:
        if isinstance(record, GraphUse):
            identity = record.kind, record.key, record.where, record.trigger
            if identity not in self.uses:
                self.uses[identity] = Uses(*identity)
            self.uses[identity].lines.append(record.line)
        elif isinstance(record, Stretch):
            self.reports.add(record)
        elif isinstance(record, StepLines):
            self._steps.append(record.rows)
        elif isinstance(record, GraphText):
            self.texts.setdefault(record.key, record)
        elif isinstance(record, Launch):
            self.launches.append(record)
        else:
            self.jax.append(record)

    @cached_property
    def steps(self) -> NDArray[np.void]:
        parts, self._steps = self._steps, []
        return np.concatenate([np.empty(0, STEP_LINE), *parts])

    @property
    def shows_progress(self) -> bool:
        return bool(len(self.steps) or self.jax)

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
