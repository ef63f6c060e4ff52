"""The followed fields of one process's reports, a column at a time, as a long run's don't all fit in memory."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlalens.collect.series import Part, Series
from xlalens.model.arrays import Ints
from xlalens.model.metrics import HEADLINE, Unit
from xlalens.model.segments import Track
from xlalens.model.spool import Column, kept
from xlalens.parsing.stretches import ORDER, STEP


class Columns(NamedTuple):
    """`Segment` describes them. `headers` are the numbers of the reports' step lines."""

    sources: NDArray[np.int16]
    orders: Ints
    headers: Ints
    tracks: dict[str, Track]
    counts: dict[str, Column]


def columns_of(members: Sequence[Series]) -> Columns:
    """Of the series that a process left, one in each file."""
    if len(members) == len(members[0].parts) == 1:
        return _of_part(members[0].parts[0])
    parts = [part for series in members for part in series.parts]
    spool = parts[0].table.spool
    sizes = [sum(len(part.table) for part in series.parts) for series in members]
    units: dict[str, Unit] = {}
    for part in parts:
        for name, unit in zip(part.layout.metrics, part.layout.units, strict=True):
            units.setdefault(name, unit)
    sequence: slice | Ints = slice(None)
    if len(members) > 1:
        samples = (_metric(parts, name, 0) for name in units if name in HEADLINE)
        sequence = np.argsort(sum(samples, np.zeros(sum(sizes), np.int64)), kind="stable")
    tracks = {}
    for name, unit in units.items():
        counts, totals = _filled(_metric(parts, name, 0)[sequence], _metric(parts, name, 1)[sequence])
        tracks[name] = Track(unit, kept(spool, counts), kept(spool, totals))
    counters = {}
    for name in dict.fromkeys(name for part in parts for name in part.layout.counters):
        values = np.concatenate([_across_clears(_counter(series.parts, name)) for series in members])
        counters[name] = kept(spool, np.maximum.accumulate(values[sequence]))
    sources = np.arange(len(members), dtype=np.int16).repeat(sizes)
    orders, headers = (np.concatenate([part.table.column(at) for part in parts]) for at in (ORDER, STEP))
    return Columns(sources[sequence], orders[sequence], headers[sequence], tracks, counters)


def _of_part(part: Part) -> Columns:
    """Within one part nothing falls or is missing."""
    layout, column = part.layout, part.table.column
    tracks = {}
    for name, unit in zip(layout.metrics, layout.units, strict=True):
        at = layout.count_columns[name]
        tracks[name] = Track(unit, partial(column, at), partial(column, at + 1))
    counters: dict[str, Column] = {name: partial(column, at) for name, at in layout.value_columns.items()}
    return Columns(np.zeros(len(part.table), np.int16), column(ORDER), column(STEP), tracks, counters)


def _metric(parts: Sequence[Part], name: str, offset: int) -> Ints:
    """Its counts, or one further on its totals."""
    return _joined(parts, [part.layout.count_columns.get(name) for part in parts], offset)


def _counter(parts: Sequence[Part], name: str) -> Ints:
    return _joined(parts, [part.layout.value_columns.get(name) for part in parts], 0)


def _joined(parts: Sequence[Part], columns: list[int | None], offset: int) -> Ints:
    """One column of each part, or zeros where it has none."""
    return np.concatenate(
        [
            np.zeros(len(part.table), np.int64) if at is None else part.table.column(at + offset)
            for part, at in zip(parts, columns, strict=True)
        ]
    )


def _across_clears(values: Ints) -> Ints:
    """A counter as if it had never been cleared. A report that leaves it out keeps the value before."""
    values = values[np.maximum.accumulate(np.where(values > 0, np.arange(len(values)), 0))]
    lost = np.where(values[1:] < values[:-1], values[:-1], 0)
    return np.asarray(values + np.append(0, lost.cumsum()))


def _filled(counts: Ints, totals: Ints) -> tuple[Ints, Ints]:
    """A report that leaves a metric out, or is behind another file's, keeps the reading before."""
    latest = np.maximum.accumulate(np.where(counts == np.maximum.accumulate(counts), np.arange(len(counts)), 0))
    return counts[latest], totals[latest]
