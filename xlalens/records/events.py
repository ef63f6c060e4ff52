"""Records of what went wrong in a log."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal[
    "device-oom", "host-oom", "exception", "compile-error", "crash", "killed", "hang", "lost", "preemption", "hardware",
    "device-busy", "version-mismatch", "launch", "nan", "diverged", "unknown",
]  # fmt: skip
#: The last four tell the story around a failure: a launcher's report of an exit, a worker's being started, the start of
#: an attempt, and a job's last words.
Role = Literal["cause", "hint", "fallout", "noise", "exit", "roster", "attempt", "end"]
TROUBLE = ("cause", "hint", "fallout", "exit")
Confidence = Literal["high", "medium", "low"]

#: How many of a worker's last lines count as its end.
LAST_LINES = 40

_VARYING = re.compile(r"0x[0-9a-fA-F]+|\b[0-9a-f]{8,}\b|\d+")


def gist(text: str) -> str:
    """Text without the numbers and addresses that differ from worker to worker."""
    return _VARYING.sub("#", text[:300])


@dataclass(frozen=True, slots=True)
class Signature:
    """One kind of message. docs/postmortem.md describes the fields."""

    name: str
    role: Role
    pattern: str
    kind: Kind = "unknown"
    summary: str = ""
    advice: str = ""
    words: tuple[str, ...] = ()
    certainty: Confidence = "high"
    #: Whether the worker that prints it is only the messenger.
    accuses: bool = False
    sample: str = ""
    near_miss: str = ""
    source: str = ""


@dataclass(frozen=True, slots=True)
class Allocation:
    """One of the largest allocations in XLA's out-of-memory report."""

    size: str
    shape: str | None = None
    padding: str | None = None
    operator: str | None = None


@dataclass(frozen=True, slots=True)
class Event:
    """A message, with the lines that belong to it."""

    line: int
    signature: Signature
    text: str
    time: str | None = None
    #: Lines that support it, each after its distance from `line`.
    context: tuple[tuple[int, str], ...] = ()
    #: The worker, local rank and exit status that the message speaks of.
    worker: str | None = None
    local_rank: str | None = None
    status: str | None = None
    #: The tasks or hosts that it blames.
    accused: tuple[str, ...] = ()
    #: The functions of its stack, innermost first.
    stack: tuple[str, ...] = ()
    is_traceback: bool = False
    allocations: tuple[Allocation, ...] = ()

    @property
    def gist(self) -> str:
        return gist(self.text)


@dataclass(frozen=True, slots=True)
class Ending:
    """A stream's last line that isn't blank, and the numbers of the lines that lead up to it."""

    text: str
    time: str | None
    numbers: tuple[int, ...]

    @property
    def line(self) -> int:
        return self.numbers[-1]

    def shifted(self, lines: int) -> Ending:
        return replace(self, numbers=tuple(number + lines for number in self.numbers))

    def then(self, later: Ending) -> Ending:
        return replace(later, numbers=(self.numbers + later.numbers)[-LAST_LINES:])
