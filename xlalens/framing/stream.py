"""One worker's lines, each of which still knows its place in the file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: An array of int64. numpy's stubs mistype arithmetic on the exact type.
Ints = NDArray[Any]
_PIECE = 1 << 18
#: Translates each digit to 0.
ZEROED = bytes.maketrans(b"123456789", b"0" * 9)


def line_starts(text: bytes) -> Ints:
    """The offset of each line, and last of all the length of the text."""
    after = offsets_of_byte(text, ord("\n")) + 1
    unfinished = [len(text)] if text and not text.endswith(b"\n") else []
    return np.concatenate([[0], after, np.array(unfinished, np.int64)])


def offsets_of_byte(text: bytes, byte: int) -> Ints:
    # In pieces that stay in the processor's cache.
    data = np.frombuffer(text, np.uint8)
    return np.concatenate(
        [np.flatnonzero(data[at : at + _PIECE] == byte) + at for at in range(0, len(data) or 1, _PIECE)]
    )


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
        return cls(text, np.arange(1, len(starts))).knowing(starts)

    def knowing(self, starts: Ints) -> Stream:
        """Saves finding the lines again."""
        self.__dict__["starts"] = starts
        return self

    @cached_property
    def starts(self) -> Ints:
        return line_starts(self.text)

    def __getstate__(self) -> dict[str, Any]:
        return {"text": self.text, "numbers": self.numbers, "stamps": self.stamps}

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def joining(cls, parts: Sequence[Stream]) -> Stream:
        if len(parts) == 1:
            return parts[0]
        stamps = None
        if any(part.stamps is not None for part in parts):
            stamps = np.concatenate(
                [np.empty(len(part), object) if part.stamps is None else part.stamps for part in parts]
            )
        # Only a line that was too long for one chunk ends a part without a newline.
        texts = [part.text if part.text.endswith(b"\n") else part.text + b"\n" for part in parts[:-1]]
        texts.append(parts[-1].text)
        joined = cls(b"".join(texts), np.concatenate([part.numbers for part in parts]), stamps)
        if not all(part.text and "starts" in part.__dict__ for part in parts):
            return joined
        places = list(accumulate(map(len, texts), initial=0))
        starts = [part.starts[:-1] + place for part, place in zip(parts, places, strict=False)]
        return joined.knowing(np.concatenate([*starts, places[-1:]]))

    def __add__(self, other: Stream) -> Stream:
        return Stream.joining([part for part in (self, other) if part.text] or [self])

    def index(self, offset: int) -> int:
        """Which of the stream's lines holds this offset."""
        return int(self.starts.searchsorted(offset, "right")) - 1

    def indexes(self, offsets: Sequence[int] | Ints) -> Ints:
        return self.starts.searchsorted(offsets, "right") - 1

    def number(self, offset: int) -> int:
        return int(self.numbers[min(self.index(offset), len(self) - 1)])

    def line(self, index: int, most: int = 1 << 62) -> bytes:
        start, stop = self.starts[index : index + 2].tolist()
        return self.text[start : min(stop, start + most)].rstrip(b"\n")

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
