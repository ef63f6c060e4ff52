"""One worker's lines, each of which still knows its place in the file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: An array of int64. numpy's stubs mistype arithmetic on the exact type.
Ints = NDArray[Any]
#: Translates each digit to 0.
ZEROED = bytes.maketrans(b"123456789", b"0" * 9)


def line_starts(text: bytes) -> Ints:
    """The offset of each line, and last of all the length of the text."""
    after = np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1
    unfinished = [len(text)] if text and not text.endswith(b"\n") else []
    return np.concatenate([[0], after, np.array(unfinished, np.int64)])


@dataclass(frozen=True)
class Stream:
    """Whole lines without their launcher's prefix. Only a file's last line can lack its newline."""

    text: bytes
    #: Each line's number in the file, or in the chunk until chunks are merged.
    numbers: Ints
    #: The time that the launcher put before each line, as bytes, or None.
    stamps: NDArray[np.object_] | None = None

    @classmethod
    def of(cls, text: bytes) -> Stream:
        starts = line_starts(text)
        stream = cls(text, np.arange(1, len(starts)))
        stream.__dict__["starts"] = starts
        return stream

    @cached_property
    def starts(self) -> Ints:
        return line_starts(self.text)

    def __getstate__(self) -> dict[str, Any]:
        return {"text": self.text, "numbers": self.numbers, "stamps": self.stamps}

    def __len__(self) -> int:
        return len(self.numbers)

    def __add__(self, other: Stream) -> Stream:
        if not (self.text and other.text):
            return self if self.text else other
        stamps = None
        if self.stamps is not None or other.stamps is not None:
            stamps = np.concatenate(
                [s.stamps if s.stamps is not None else np.full(len(s), None, object) for s in (self, other)]
            )
        joint = b"" if self.text.endswith(b"\n") else b"\n"
        return Stream(self.text + joint + other.text, np.concatenate([self.numbers, other.numbers]), stamps)

    def index(self, offset: int) -> int:
        """Which of the stream's lines holds this offset."""
        return int(self.starts.searchsorted(offset, "right")) - 1

    def indexes(self, offsets: Sequence[int] | Ints) -> Ints:
        return self.starts.searchsorted(offsets, "right") - 1

    def number(self, offset: int) -> int:
        return int(self.numbers[min(self.index(offset), len(self) - 1)])

    def line(self, index: int) -> bytes:
        return self.text[self.starts[index] : self.starts[index + 1]].rstrip(b"\n")

    def lines(self, first: int = 0, stop: int | None = None) -> Stream:
        """A run of lines, copied so that it doesn't keep the chunk alive."""
        stop = len(self) if stop is None else min(stop, len(self))
        if first == 0 and stop == len(self):
            return self
        first = min(first, stop)
        stamps = None if self.stamps is None else self.stamps[first:stop].copy()
        return Stream(self.text[self.starts[first] : self.starts[stop]], self.numbers[first:stop].copy(), stamps)

    def rewritten(self, text: bytes, origins: Sequence[int] | Ints) -> Stream:
        """Other text, whose lines take their numbers and times from the lines at these indexes."""
        chosen = np.asarray(origins, np.int64)
        return Stream(text, self.numbers[chosen], None if self.stamps is None else self.stamps[chosen])

    def shifted(self, lines: int) -> Stream:
        return Stream(self.text, self.numbers + lines, self.stamps) if lines else self


EMPTY = Stream.of(b"")
