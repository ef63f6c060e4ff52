"""Records that every format shares."""

import re
from collections.abc import Iterable
from dataclasses import dataclass


class XlalensError(Exception):
    """A wrong call, or no usable input. The message says what to do."""


#: Where a file's lines are not in the order in which they were written, as in a Cloud Logging export, what the stages
#: call a line's number is its place in time, shifted by this many bits, plus its line in the file.
LINE_BITS = 32


def file_line(number: int) -> int:
    return number & ((1 << LINE_BITS) - 1)


@dataclass(frozen=True, order=True, slots=True)
class Problem:
    """Something that could not be read or trusted. `line` is None when it concerns a whole file."""

    file: str
    line: int | None
    message: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "line", self.line and file_line(self.line))


@dataclass(frozen=True, slots=True)
class Evidence:
    """The place in a log that a statement rests on."""

    file: str
    line: int
    text: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "line", file_line(self.line))


@dataclass(frozen=True, slots=True)
class Damage:
    """A problem as a parser sees it: before the file's name and the chunk's place in it are known."""

    line: int
    message: str


@dataclass(frozen=True, slots=True)
class Host:
    """One entry of xla_dist's list of client workers."""

    ip: str
    name: str | None


@dataclass(frozen=True, slots=True)
class Launch:
    """One of the two lines with which xla_dist opens an attempt."""

    line: int
    command: tuple[str, ...] = ()
    hosts: tuple[Host, ...] = ()


def natural(name: str) -> list[tuple[int, str]]:
    """A sort key that puts worker 2 before worker 10."""
    return [(len(part), part) if part.isdigit() else (1 << 30, part) for part in re.findall(r"\d+|\D+", name)]


def worker_ids(workers: Iterable[str | None]) -> list[str]:
    """Each once and in order. Lines that belong to no worker add none."""
    return sorted({worker for worker in workers if worker}, key=natural)
