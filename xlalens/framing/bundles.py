"""Short streams end to end. A search costs much the same for one line as for hundreds, so one serves them all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from xlalens.framing.stream import Stream
from xlalens.model.arrays import Ints

#: Bytes. A longer stream is worth a search of its own.
_BUNDLE = 256 << 10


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


def bundled(streams: Iterable[Stream], size: int = _BUNDLE) -> Iterator[Bundle]:
    """Bundles of at most so many bytes, or of one stream."""
    held: list[Stream] = []
    room = size
    for stream in streams:
        # A line without its newline may be cut short, which it couldn't show in the middle of a bundle.
        if held and (len(stream.text) > room or not held[-1].text.endswith(b"\n")):
            yield Bundle(held)
            held, room = [], size
        held.append(stream)
        room -= len(stream.text)
    if held:
        yield Bundle(held)
