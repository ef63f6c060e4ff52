"""Reads step lines into arrays, by the terminals of grammars/steps.lark."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from xlalens.framing.cells import Digits, cells, forms
from xlalens.framing.stream import Stream
from xlalens.grammar import pattern
from xlalens.parsing.scanning import LineRows, Scanned, offsets_of

#: What a line doesn't give is NaN, or -1 for an integer. `clock` is the second of the day.
STEP_LINE = np.dtype(
    [
        ("line", "i8"),
        ("step", "i8"),
        ("epoch", "i4"),
        ("device", "i4"),
        ("clock", "i4"),
        ("seconds", "f8"),
        ("rate", "f4"),
        ("loss", "f4"),
        ("tokens", "?"),
    ]
)

_RATES = r"(?: <LOSS>(?P<loss><REAL>))?(?: <RATE>(?P<rate><REAL>))?"
_RATES += r"(?: (?!<TIME>)<OTHER_FIELD>)*(?: <TIME>(?P<clock><CLOCK>))?"
#: The words that give each kind of line away, and its pattern.
KINDS = (
    (
        b"| Training Device=",
        rf"<TRAINING>(?P<device><DEVICE>)(?: <EPOCH>(?P<epoch><INT>))? <STEP>(?P<step><INT>)(?= ){_RATES}",
    ),
    (b"[xla:", rf"\[(?P<device><XLA_DEVICE>)\]\((?P<step><INT>)\){_RATES}"),
    (
        b"completed step:",
        r"<COMPLETED> (?P<step><INT>), <SECONDS> (?P<seconds><REAL>)(?![\d.])(?!\Z)"
        r"(?:, (?:<TOKENS> (?P<rate><REAL>)|<LOSS_FIELD> (?P<loss><REAL>)|<NAMED_FIELD>))*",
    ),
)


class StepLines(LineRows):
    """Rows of `STEP_LINE`."""


def scan_steps(stream: Stream, *, opened: bool, closed: bool) -> Scanned:
    starts = np.array(offsets_of(stream.text, [word for word, _ in KINDS]), np.int64)
    if not len(starts):
        return Scanned(records=[])
    indexes = stream.indexes(starts)
    rows = np.zeros(len(starts), STEP_LINE)
    rows[...] = (0, -1, -1, -1, -1, np.nan, np.nan, np.nan, False)
    rows["line"] = stream.numbers[indexes]
    table = cells(stream.text, starts, stream.starts[indexes + 1])
    for form, chosen, digits in forms(table):
        found = next(filter(None, (pattern("steps", template).match(form) for _, template in KINDS)), None)
        if found:
            rows["tokens"][chosen] = "seconds" in found.re.groupindex
            for name in found.re.groupindex:
                if found[name]:
                    rows[name][chosen] = _value(name, found[name], found.start(name), digits)
    return Scanned(records=[StepLines(rows[rows["step"] >= 0])])


def _value(name: str, form: bytes, start: int, digits: Digits) -> Any:
    numbers = [
        digits(start + run.start(), start + min(run.end(), run.start() + 15)) for run in re.finditer(rb"0+", form)
    ]
    if name == "clock":
        return numbers[0] * 3600 + numbers[1] * 60 + numbers[2]
    if name == "device":
        # `xla:0/3` is local device 0 and ordinal 3, and the ordinal is what tells processes apart.
        return numbers[-1] % (1 << 31) if numbers else -1
    if name in ("step", "epoch"):
        return numbers[0]
    if not numbers:
        # A loss that is not a number is kept as infinite, since NaN means that there was none.
        return np.inf if name == "loss" else np.nan
    decimals = re.search(rb"\.(0+)", form)
    value = numbers[0] + (numbers[1] / 10.0 ** min(len(decimals[1]), 15) if decimals else 0.0)
    if b"e" in form:
        value = value * 10.0 ** np.minimum(-numbers[-1] if b"e-" in form else numbers[-1], 20)
    return -value if form.startswith(b"-") else value
