"""Decodes the durations, sizes and numbers of metric reports."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from xlalens.model.forms import by_form
from xlalens.model.metrics import Unit
from xlalens.model.printing import FIELD_UNITS

_OVERFLOWS = {"ms": 1000, "s": 60, "m": 60}
_FIELD = re.compile(r"(\d+)(ms|[smhd])")
_SIZE_STEPS = "BKMGTP"


def unit_of(text: str) -> Unit:
    return "ns" if text.endswith("us") else "bytes" if text.endswith("B") else "count"


@lru_cache(1024)
def decode(text: str) -> int:
    """The value of the grammar's AMOUNT, in nanoseconds, bytes or ones."""
    return int(decode_form(text, lambda start, stop: int(text[start:stop])))


def decode_form(form: str, digits: Callable[[int, int], Any]) -> Any:
    """`decode` for one amount or an array of them that differ only in their digits. An idle server's `nanB` is 0."""
    point = form.find(".")
    if point < 0:
        return 0
    if form[-1] != "s":
        step = 1 << 10 * max(_SIZE_STEPS.find(form[-2]), 0)
        return digits(0, point) * step + (digits(point + 1, point + 3) * step + 50) // 100
    # The printer rounds each field to the nearest whole number, but goes on with the remainder below the floor.
    # So a field is one too high whenever what follows it is more than half of its unit, or it has overflowed.
    micro, fields = _fields(form)
    rest = digits(micro, point) * 1000 + digits(point + 1, point + 4)
    for start, stop, unit, overflow in fields:
        printed = digits(start, stop)
        too_high = ((2 * rest > unit) & (printed > 0)) | (printed == overflow)
        rest = rest + (printed - too_high) * unit
    return rest


@by_form
def _fields(duration: str) -> tuple[int, list[tuple[int, int, int, int]]]:
    """Where the microseconds start. Then for each other field, smallest first: its span, unit and overflowed value."""
    micro = len(duration.partition(".")[0].rstrip("0123456789"))
    found = reversed([*_FIELD.finditer(duration, 0, micro)])
    return micro, [(*field.span(1), FIELD_UNITS[field[2]], _OVERFLOWS.get(field[2], -1)) for field in found]
