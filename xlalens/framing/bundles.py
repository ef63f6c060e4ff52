"""Short streams end to end. A search costs much the same for one line as for hundreds, so one serves them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from xlalens.framing.stream import Stream
from xlalens.model.arrays import Ints

#: So many bytes still fit the processor's cache.
_MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class Bundle:
    streams: Sequence[Stream]

    @cached_property
    def whole(self) -> Stream:
        return Stream.joining(self.streams)

    @cached_property
    def edges(self) -> Ints:
        """The index in the whole of each stream's first line, and last of all the number of lines."""
        return np.cumsum([0, *map(len, self.streams)])

    def shares(self, lines: Ints) -> list[slice]:
        """For each stream, which of these rising indexes in the whole are of its lines."""
        return [slice(*ends) for ends in pairwise(lines.searchsorted(self.edges).tolist())]

    def split(self, lines: Ints) -> list[list[int]]:
        """Rising indexes in the whole, as each stream's own."""
        own = (lines - self.edges[self.edges.searchsorted(lines, "right") - 1]).tolist()
        return [own[share] for share in self.shares(lines)]


def bundled(streams: Iterable[Stream]) -> Iterator[Bundle]:
    """A long stream is a bundle by itself."""
    held: list[Stream] = []
    room = _MOST_BYTES
    for stream in streams:
        # A line without its newline may be cut short, which it couldn't show in the middle of a bundle.
        if held and (len(stream.text) > room or not held[-1].text.endswith(b"\n")):
            yield Bundle(held)
            held, room = [], _MOST_BYTES
        held.append(stream)
        room -= len(stream.text)
    if held:
        yield Bundle(held)
