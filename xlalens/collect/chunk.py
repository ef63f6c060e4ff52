"""Reads one chunk. It is a pure function, so it can run in any process."""

from dataclasses import dataclass

import numpy as np

from xlalens.collect.formats import Piece, Wanted, formats_for
from xlalens.framing.launchers import Launcher
from xlalens.framing.separate import separate
from xlalens.model.arrays import Ints
from xlalens.model.places import Label
from xlalens.parsing.bulk import without_bulk
from xlalens.parsing.scanning import Scanned
from xlalens.sources.chunks import Chunk
from xlalens.sources.paths import reason


@dataclass(frozen=True)
class Task:
    chunk: Chunk
    launchers: tuple[Launcher, ...]
    wanted: Wanted

    def __str__(self) -> str:
        return self.chunk.name


@dataclass(frozen=True)
class Partial:
    """What a chunk held, by label and format. Orders count from the chunk's start."""

    streams: dict[Label, dict[str, Scanned]]
    #: Its newlines, and whether a line follows the last.
    lines: int
    unfinished: bool = False
    error: str | None = None
    #: For a container: the file's line that holds each line, and the orders at which a notebook's cells start.
    file_lines: Ints | None = None
    cells: tuple[int, ...] = ()


def read_chunk(task: Task) -> Partial:
    wrapping = task.chunk.wrapping
    try:
        streams, lines, unfinished = separate(task.chunk.pieces(), task.launchers, wrapping)
    except OSError as error:
        return Partial({}, 0, error=reason(error))
    found: dict[Label, dict[str, Scanned]] = {label: {} for label in streams}
    others = {label: rest for label, stream in streams.items() if (rest := without_bulk(stream)).text}
    anchors = [np.empty(0, np.int64)]
    for name, form in formats_for(task.wanted).items():
        seen = streams if form.sees_bulk else others
        piece = Piece(list(seen.values()), opened=False, closed=False, anchors=np.sort(np.concatenate(anchors)))
        for label, scanned in zip(seen, form.scan(task.wanted, piece), strict=True):
            found[label][name] = scanned
            if form.anchors:
                anchors += _anchors(scanned)
    if not wrapping:
        return Partial(found, lines, unfinished)
    cells = tuple(order for order, opens in enumerate(wrapping.opens_cell, 1) if opens)
    return Partial(found, lines, file_lines=np.array(wrapping.lines, np.int64), cells=cells)


def _anchors(scanned: Scanned) -> list[Ints]:
    """The raw ends may hold records too."""
    orders = [order for record in scanned.records or () for order in getattr(record, "anchors", [record.order])]
    own = np.array(orders, np.int64)
    ends = (scanned.head.orders, scanned.tail.orders) if scanned.unsettled is None else (scanned.unsettled,)
    return [each for each in (own, *ends) if len(each)]
