"""How far a worker had come, from any line that numbers a step, and where its output ends."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from xlalens.framing.cells import cells, forms
from xlalens.framing.clock import time_of
from xlalens.framing.stream import Ints, Stream, offsets_of_byte
from xlalens.parsing.scanning import LineRows, Scanned, offsets_of
from xlalens.records.events import LAST_LINES, Ending

#: `quality` ranks the kinds of line: a worker's step is read from the best kind that it printed.
PROGRESS = np.dtype([("line", "i8"), ("epoch", "i8"), ("step", "i8"), ("quality", "i1")])

_WORDS = (b"[xla:", b"iteration ", b"Iteration ", b"%|")
_NUMBER = rb"(?P<step>0{1,12})(?![0.]0|[a-zA-Z0])"
#: torch_xla's own line, where the epoch or the device comes before the word.
_FIELD = ((3, re.compile(rb"(?:Epoch=(?P<epoch>0{1,9})|/0+) Step=" + _NUMBER)),)
_BEFORE_FIELD, _FIELD_WIDTH = 16, 24
#: Over a form that starts a little before the word. A bar may only be a download's, so it ranks lowest.
_KINDS = (
    (3, re.compile(rb"(?:\[xla:0+\]\(|ted step: )" + _NUMBER)),
    (2, re.compile(rb"(?:(?<![\w-])|al_)(?<!--)(?:[Ss]tep|[Ii]teration)['\"]?[ :=\[]{1,3} *" + _NUMBER)),
    (1, re.compile(rb"%\|[^|]*\| *" + _NUMBER + rb"/")),
)
_BEFORE, _WIDTH, _BAR_WIDTH = 4, 32, 200
_LONGEST_TEXT = 500


class Progress(LineRows):
    """Rows of `PROGRESS`."""

    def around(self, lines: Ints) -> Progress:
        """Of each quality, the rows at either end, where steps go back, and beside each of these sorted lines."""
        kept = np.zeros(len(self.rows), bool)
        for quality in range(1, 4):
            own = np.flatnonzero(self.rows["quality"] == quality)
            if len(own):
                beside = np.append(self.rows["line"][own].searchsorted(lines), [0, len(own)])
                back = np.flatnonzero((np.diff(self.rows["step"][own]) < 0) | (np.diff(self.rows["epoch"][own]) < 0))
                beside = np.append(beside, back)
                kept[own[np.clip(beside[:, None] + np.arange(-2, 3), 0, len(own) - 1)]] = True
        return Progress(self.rows[kept])


def _step_words(text: bytes) -> Ints:
    """Where `step` or `Step` starts. It may be in every line, which is too often to make a Python object for each."""
    data, found = np.frombuffer(text, np.uint8), offsets_of_byte(text, ord("p")) - 3
    found = found[found.searchsorted(0) :]
    found = found[data[found + 2] == ord("e")]
    return np.asarray(found[(data[found + 1] == ord("t")) & (data[found] | 32 == ord("s"))])


def scan_progress(stream: Stream, *, opened: bool, closed: bool) -> Scanned:
    others = np.array(offsets_of(stream.text, _WORDS), np.int64)
    offsets = np.sort(np.concatenate([_step_words(stream.text), others]), kind="stable")
    if not len(offsets):
        return Scanned(records=[])
    indexes = stream.indexes(offsets)
    rows = np.zeros(len(offsets), PROGRESS)
    rows["line"] = stream.numbers[indexes]

    def read(chosen: Ints, kinds: Sequence[tuple[int, re.Pattern[bytes]]], before: int, widths: Ints | int) -> None:
        starts = np.maximum(offsets[chosen] - before, stream.starts[indexes[chosen]])
        stops = np.minimum(offsets[chosen] + widths, stream.starts[indexes[chosen] + 1])
        for form, alike, digits in forms(cells(stream.text, starts, stops)) if len(chosen) else ():
            for quality, kind in kinds:
                if found := kind.search(form):
                    rows["quality"][chosen[alike]] = quality
                    for name in filter(found.group, kind.groupindex):
                        rows[name][chosen[alike]] = digits(*found.span(name))
                    break

    initials = np.frombuffer(stream.text, np.uint8)[offsets]
    read(np.flatnonzero(initials == ord("S")), _FIELD, _BEFORE_FIELD, _FIELD_WIDTH)
    rest = np.flatnonzero(rows["quality"] == 0)
    read(rest, _KINDS, _BEFORE, np.where(initials[rest] == ord("%"), _BAR_WIDTH, _WIDTH))
    return Scanned(records=[Progress(rows[rows["quality"] > 0])])


def scan_ending(stream: Stream, *, opened: bool, closed: bool) -> Scanned:
    written: list[int] = []
    for index in range(len(stream) - 1, -1, -1):
        if stream.text[stream.starts[index] : stream.starts[index + 1]].strip():
            written.append(index)
            if len(written) == LAST_LINES:
                break
    if not written:
        return Scanned(records=[])
    text = stream.line(written[0], 4 * _LONGEST_TEXT).decode(errors="replace").strip()[:_LONGEST_TEXT]
    return Scanned(records=[Ending(text, time_of(stream, written[0]), tuple(stream.numbers[written[::-1]].tolist()))])
