"""Decodes the durations, sizes and numbers of metric reports."""

import re
from itertools import pairwise
from typing import Any

import numpy as np

from xlalens.framing.stream import Ints
from xlalens.records.metrics import Unit

_FIELD_UNITS = {"ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9, "d": 86400 * 10**9}
_LARGEST_FIELD = {"ms": 999, "s": 59, "m": 59, "h": 59, "d": 10**5}
_FIELD = re.compile(r"(\d+)(ms|[smhd])")
_SIZE_STEPS = "BKMGTP"


def unit_of(text: str) -> Unit:
    return "ns" if text.endswith("us") else "bytes" if text.endswith("B") else "count"


def decode(text: str) -> int:
    """The value of the grammar's AMOUNT, in nanoseconds, bytes or ones. An idle server's `nanB` is 0."""
    if not text[0].isdigit():
        return 0
    if text[-1] == "s":
        return _duration(text)
    if text[-1] == "B":
        return round(float(text.rstrip(_SIZE_STEPS)) * (1 << 10 * max(_SIZE_STEPS.find(text[-2]), 0)))
    return round(float(text))


def _duration(text: str) -> int:
    # The printer rounds each field to the nearest whole number, but goes on with the remainder below the floor.
    # So a field is one too high whenever what follows it is more than half of its unit.
    micro = len(text[:-6].rstrip("0123456789"))
    rest = int(text[micro:-6] + text[-5:-2])
    for digits, suffix in reversed(_FIELD.findall(text, 0, micro)):
        unit = _FIELD_UNITS[suffix]
        rest += max(min(int(digits) - (2 * rest > unit), _LARGEST_FIELD[suffix]), 0) * unit
    return rest


def margins(values: Any, unit: Unit) -> tuple[Ints, Ints]:
    """The least and the most that each decoded value can have been before it was printed."""
    exact = np.asarray(values, np.int64)
    if unit == "bytes":
        # Two decimals of the largest unit that fits.
        steps = np.log2(np.maximum(exact, 1)).astype(np.int64) // 10
        slack = np.where(steps > 0, 1024**steps // 200 + 1, 0)
        return exact - slack, exact + slack
    low = exact.copy()
    if unit == "ns":
        # A rest of exactly one half rounds to even, so 1.5 s and 2.5 s print alike.
        for size, next_size in pairwise([*_FIELD_UNITS.values(), 1 << 62]):
            low -= size * ((exact % (2 * size) == size // 2) & (exact % next_size > 2 * size))
    return low, exact
