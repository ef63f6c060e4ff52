"""What the compiler says of a program's memory. Sizes are bytes on one device."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple

_SIZE = re.compile(r"(\d{1,18}(?:\.\d{0,9})?) ?(?:([KMGT])(i?B)?|B)?", re.IGNORECASE)


def parse_size(text: str) -> int | None:
    """`16GiB`. XLA and TPU data sheets write G and GB for 1024^3 too."""
    found = _SIZE.fullmatch(text.strip())
    if not found:
        return None
    power = "KMGT".index(found[2].upper()) + 1 if found[2] else 0
    return round(Decimal(found[1]) * (1 << 10 * power))


class Split(NamedTuple):
    arguments: int
    outputs: int
    #: The part of the outputs that takes the place of arguments.
    aliased: int


class Alive(NamedTuple):
    """A value that the compiler lists at the peak."""

    instruction: str
    #: Its place in that instruction's result.
    path: tuple[int, ...]
    bytes: int


@dataclass(frozen=True)
class ProgramMemory:
    """As much as one file, or one of torch_xla's blocks, gives."""

    order: int
    #: The total of each memory space, where 0 is the device's main memory.
    spaces: Mapping[int, int] = field(default_factory=dict)
    #: An older total, which adds up all spaces.
    overall: int | None = None
    split: Split | None = None
    #: What the allocations add up to in each space, and the constants among those of the main one.
    allocated: Mapping[int, int] = field(default_factory=dict)
    constants: int = 0
    is_rounded: bool = False
    alive: tuple[Alive, ...] = ()
    #: For torch_xla's block, the hash of the graph that had just been compiled.
    graph: str | None = None


@dataclass(frozen=True, slots=True)
class Shortage:
    """What XLA says that a program needed, when it didn't fit."""

    capacity: int | None
    arguments: int | None
    temporaries: int | None
    dominant: Literal["arguments", "temporaries"]
