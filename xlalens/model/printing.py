"""What torch_xla's printer loses of a value."""

from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from xlalens.model.arrays import Ints
from xlalens.model.metrics import Unit

#: The fields of a printed duration, in nanoseconds.
FIELD_UNITS = {"ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}
_HALF_MILLISECOND = 500_000


def margins(values: ArrayLike, unit: Unit) -> tuple[Ints, Ints]:
    """The least and the most that each decoded value can have been before it was printed."""
    exact = np.asarray(values, np.int64)
    if unit == "bytes":
        # Two decimals of the largest unit that fits.
        steps = np.log2(np.maximum(exact, 1)).astype(np.int64) // 10
        slack = np.where(steps > 0, 1024**steps // 200 + 1, 0)
        return exact - slack, exact + slack
    low = exact.copy()
    if unit == "ns" and not (exact % _HALF_MILLISECOND).all():
        # A rest of exactly one half rounds to even, so 1.5 s and 2.5 s print alike.
        for size, next_size in pairwise([*FIELD_UNITS.values(), 1 << 62]):
            low -= size * ((exact % (2 * size) == size // 2) & (exact % next_size > 2 * size))
    return low, exact


def margin(value: int, unit: Unit) -> tuple[int, int]:
    """`margins` of one value."""
    if unit == "count" or (unit == "ns" and value % _HALF_MILLISECOND):
        return value, value
    low, high = margins([value], unit)
    return low.item(), high.item()
