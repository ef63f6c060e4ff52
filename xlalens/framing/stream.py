"""One worker's lines, each of which still knows its place in the log."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from xlalens.model.arrays import Ints, Rows, joined_rows
from xlalens.model.time import INHERITED, TIME, Time, time_at

_PIECE = 1 << 18


def line_starts(text: bytes) -> Ints:
    """The offset of each line, and last of all the length of the text."""
    newlines = offsets_of_byte(text, ord("\n"))
    is_unfinished = bool(text) and not text.endswith(b"\n")
    starts = np.empty(len(newlines) + 1 + is_unfinished, np.int64)
    starts[0], starts[-1] = 0, len(text)
    np.add(newlines, 1, out=starts[1 : len(newlines) + 1])
    return starts


def offsets_of_byte(text: bytes, byte: int) -> Ints:
    data = np.frombuffer(text, np.uint8)
    if len(data) <= _PIECE:
        return np.flatnonzero(data == byte)
    # In pieces that stay in the processor's cache.
    return np.concatenate([np.flatnonzero(data[at : at + _PIECE] == byte) + at for at in range(0, len(data), _PIECE)])


@dataclass(frozen=True)
class Stream:
    """Whole lines without their launcher's prefix. Only a file's last line can lack its newline."""

    text: bytes
    #: Each line's order in its log, or in the chunk until chunks are merged.
    orders: Ints
    #: Each line's time as it is written, or None if no line has one.
    times: Rows | None = None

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
        return {"text": self.text, "orders": self.orders, "times": self.times}

    def __len__(self) -> int:
        return len(self.orders)

    @classmethod
    def joining(cls, parts: Sequence[Stream]) -> Stream:
        if len(parts) == 1:
            return parts[0]
        times = None
        if any(part.times is not None for part in parts):
            times = joined_rows([np.zeros(len(part), TIME) if part.times is None else part.times for part in parts])
        # Only a line that was too long for one chunk ends a part without a newline.
        texts = [part.text if part.text.endswith(b"\n") else part.text + b"\n" for part in parts[:-1]]
        texts.append(parts[-1].text)
        joined = cls(b"".join(texts), np.concatenate([part.orders for part in parts]), times)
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

    def time(self, index: int) -> Time | None:
        return None if self.times is None else time_at(self.times, index)

    def inheriting(self) -> Stream:
        """The same, where a line without a time has that of the last line before it that has one."""
        if self.times is None or self.times["known"].all():
            return self
        own = self.times["known"] > 0
        times = self.times.take(np.maximum.accumulate(np.where(own, np.arange(len(own)), 0)))
        times["known"] |= INHERITED * (~own & (times["known"] > 0))
        return Stream(self.text, self.orders, times).knowing(self.starts)

    def line(self, index: int, most: int = 1 << 62) -> bytes:
        start, stop = self.starts.item(index), self.starts.item(index + 1)
        return self.text[start : min(stop, start + most)].rstrip(b"\n")

    def lines(self, first: int = 0, stop: int | None = None) -> Stream:
        """A run of lines, copied so that it doesn't keep the chunk alive."""
        stop = len(self) if stop is None else min(stop, len(self))
        if first >= stop:
            return EMPTY
        if first == 0 and stop == len(self) and self.orders.base is None:
            return self
        times = None if self.times is None else self.times[first:stop].copy()
        text = self.text[self.starts.item(first) : self.starts.item(stop)]
        return Stream(text, self.orders[first:stop].copy(), times)

    def view(self, first: int, stop: int) -> Stream:
        """A run of lines that is quicker to take and to search than `lines`, but keeps these alive."""
        if first == 0 and stop == len(self):
            return self
        starts = self.starts[first : stop + 1]
        times = None if self.times is None else self.times[first:stop]
        return Stream(self.text[starts[0] : starts[-1]], self.orders[first:stop], times).knowing(starts - starts[0])

    def rewritten(self, text: bytes, origins: Sequence[int] | Ints) -> Stream:
        """Other text, whose lines take their orders and times from the lines at these indexes."""
        chosen = np.asarray(origins, np.int64)
        return Stream(text, self.orders[chosen], None if self.times is None else self.times.take(chosen))

    def shifted(self, lines: int) -> Stream:
        return Stream(self.text, self.orders + lines, self.times) if lines else self


EMPTY = Stream.of(b"")
