"""Reads one short field from each of many lines at once, with numpy.

Fields are grouped by their form: their text with every digit as 0. A log has few forms, so each can be checked against
a grammar's terminal and taken apart in Python, while the digits of all its fields are converted together.
"""

from collections.abc import Callable, Iterator

import numpy as np

from xlalens.framing.stream import ZEROED, Ints

#: Gives the number at a span of a form: one for a single text, or an array for many.
Digits = Callable[[int, int], Ints]

_MIXERS = np.random.default_rng(0).integers(1 << 62, size=32, dtype=np.uint64) * 2 + 1
_WIDEST = 8 * len(_MIXERS)


def words(text: bytes, offsets: Ints) -> Ints:
    """The eight bytes at each offset, as one integer to compare with `word`. They are zero near the end."""
    if len(text) < 8:
        return np.zeros(len(offsets), np.uint64)
    view = np.ndarray(len(text) - 7, "<u8", text, strides=(1,))
    return np.where(offsets < len(view), view[np.minimum(offsets, len(view) - 1)], 0)


def word(text: bytes) -> np.uint64:
    return np.uint64(int.from_bytes(text[:8], "little"))


def cells(text: bytes, starts: Ints, stops: Ints) -> Ints:
    """A row of bytes for each span, padded with NULs."""
    lengths = np.clip(stops - starts, 0, _WIDEST)
    width = -(-int(lengths.max(initial=1) or 1) // 8) * 8
    inside = int(starts.searchsorted(len(text) - width, "right"))
    table = np.zeros((len(starts), width), np.uint8)
    if inside:
        table.view(f"V{width}")[:inside, 0] = np.ndarray(len(text) - width + 1, f"V{width}", text, strides=(1,))[
            starts[:inside]
        ]
    for row, start in enumerate(starts[inside:].tolist(), inside):
        table[row, : len(text) - start] = np.frombuffer(text[start:], np.uint8)
    table *= np.tri(width + 1, width, -1, np.uint8)[lengths]
    return table


def distinct(table: Ints) -> tuple[list[bytes], Ints]:
    """The distinct rows, and each row's index among them."""
    wide = table.view(np.uint64)
    _, firsts, indexes = np.unique(wide @ _MIXERS[: wide.shape[1]], return_index=True, return_inverse=True)
    if not np.array_equal(wide[firsts][indexes], wide):
        # Two rows had the same hash.
        _, firsts, indexes = np.unique(wide, axis=0, return_index=True, return_inverse=True)
    return [table[row].tobytes().rstrip(b"\0") for row in firsts], indexes.ravel()


def forms(table: Ints) -> Iterator[tuple[bytes, Ints, Digits]]:
    """Each form, the rows that have it, and the reader of their digits."""
    zeroed = np.frombuffer(table.tobytes().translate(ZEROED), np.uint8).reshape(table.shape)
    found, indexes = distinct(zeroed)
    order = np.argsort(indexes, kind="stable")
    for form, rows in zip(found, np.split(order, np.flatnonzero(np.diff(indexes[order])) + 1), strict=False):
        yield form, rows, _reader(table[rows])


def _reader(table: Ints) -> Digits:
    def digits(start: int, stop: int) -> Ints:
        return (table[:, start:stop] & 15) @ 10 ** np.arange(stop - start - 1, -1, -1)

    return digits
