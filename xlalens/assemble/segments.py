"""Segments: finished series, with their last reports parsed in full and each process counted once."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlalens.collect.series import Fit, Reading, Series, fit, percentiles_fit
from xlalens.model.arrays import Ints
from xlalens.model.common import Problem
from xlalens.model.metrics import HEADLINE, SYNCS, Counter, Metric
from xlalens.model.places import Log
from xlalens.model.segments import Segment, Track
from xlalens.parsing.metrics import parse_report
from xlalens.parsing.stretches import NO_STEP, ORDER, STEP, Layout, Stretch


def same_process(one: Series, other: Series) -> Fit:
    """Whether two files' series can be one process's, as a metrics file and the job's output often are."""
    if _samples_in(one.last) > _samples_in(other.last):
        one, other = other, one
    # The earlier series' end has to fit between the two reports of the other that surround it.
    end = replace(one.last, step=NO_STEP)
    before, after = _around(other, _samples_in(end))
    fits = [fit(end, after), *([fit(before, end)] if before else [])]
    if Fit.NO in fits or not end.metrics.keys() & after.metrics.keys():
        return Fit.NO
    return max(fits) if Fit.SURE in fits or percentiles_fit(one.last_text, other.last_text) else Fit.NO


def _samples_in(reading: Reading) -> int:
    return sum(count for name, (count, _) in reading.metrics.items() if name in HEADLINE)


def _around(series: Series, samples: int) -> tuple[Reading | None, Reading]:
    before = None
    for layout, rows in series.parts:
        part = Stretch(layout, rows, ())
        counts = layout.counts(rows)[:, [name in HEADLINE for name in layout.metrics]].sum(axis=1)
        at = int(counts.searchsorted(samples))
        before = Reading.of(part, at - 1) if at else before
        if at < len(rows):
            return before, Reading.of(part, at)
    return None, series.last


class _Columns(NamedTuple):
    """The followed fields of each report. `Segment` describes them, and `headers` are the numbers of step lines."""

    sources: NDArray[np.int32]
    orders: Ints
    headers: Ints
    tracks: dict[str, Track]
    counts: dict[str, Ints]


def build_segment(
    members: list[tuple[Log, Series]], worker: str, attempt: int, number: int, problems: list[Problem]
) -> Segment:
    """One segment from the series that a process left in one or more files."""
    if len(members) > 1:
        members = sorted(members, key=lambda member: _samples_in(member[1].last))
    first = members[0][1]
    is_steady = len(members) == len(first.parts) == 1
    sources, orders, headers, tracks, counts = _of_stretch(*first.parts[0]) if is_steady else _of_many(members)
    metrics, counters, files = _latest(members, problems)
    for name, track in tracks.items():
        if name not in metrics or metrics[name].count < track.counts[-1]:
            files[name], line = members[sources[-1]][0].place(int(orders[-1]))
            metrics[name] = Metric(name, line, track.unit, int(track.counts[-1]), int(track.totals[-1]), {})
    return Segment(
        logs=tuple(log for log, _ in members),
        sources=sources,
        orders=orders,
        syncs=_syncs(headers, counts.get(SYNCS), first.cleared),
        tracks=tracks,
        counts=counts,
        metrics=metrics,
        counters=counters,
        files=files,
        cleared=any(series.cleared for _, series in members),
        sharers=max(series.sharers for _, series in members),
        worker=worker,
        attempt=attempt,
        number=number,
    )


def _of_stretch(layout: Layout, rows: Ints) -> _Columns:
    """Within one stretch nothing falls or is missing."""
    tracks = map(Track, layout.units, layout.counts(rows).T, layout.totals(rows).T)
    return _Columns(
        np.zeros(len(rows), np.int32),
        rows[:, ORDER],
        rows[:, STEP],
        dict(zip(layout.metrics, tracks, strict=True)),
        dict(zip(layout.counters, layout.values(rows).T, strict=True)),
    )


def _of_many(members: list[tuple[Log, Series]]) -> _Columns:
    parts = [(source, *part) for source, (_, series) in enumerate(members) for part in series.parts]
    sources = np.concatenate([np.full(len(rows), source, np.int32) for source, _, rows in parts])
    orders, headers = (np.concatenate([rows[:, column] for _, _, rows in parts]) for column in (ORDER, STEP))
    tracks: dict[str, Track] = {}
    counts: dict[str, Ints] = {}
    done = 0
    for _, layout, rows in parts:
        here = slice(done, done := done + len(rows))
        for column, (name, unit) in enumerate(zip(layout.metrics, layout.units, strict=True)):
            if name not in tracks:
                tracks[name] = Track(unit, np.zeros_like(orders), np.zeros_like(orders))
            tracks[name].counts[here] = layout.counts(rows)[:, column]
            tracks[name].totals[here] = layout.totals(rows)[:, column]
        for column, name in enumerate(layout.counters):
            if name not in counts:
                counts[name] = np.zeros_like(orders)
            counts[name][here] = layout.values(rows)[:, column]
    for source in range(len(members)):
        for values in counts.values():
            values[sources == source] = _across_clears(values[sources == source])
    sequence = np.arange(len(orders))
    if len(members) > 1:
        sequence = np.argsort(
            sum(track.counts for name, track in tracks.items() if name in HEADLINE) + 0 * orders, kind="stable"
        )
    tracks = {name: _filled(track, sequence) for name, track in tracks.items()}
    counts = {name: np.maximum.accumulate(values[sequence]) for name, values in counts.items()}
    return _Columns(sources[sequence], orders[sequence], headers[sequence], tracks, counts)


def _across_clears(values: Ints) -> Ints:
    """A counter as if it had never been cleared. A report that leaves it out keeps the value before."""
    values = values[np.maximum.accumulate(np.where(values > 0, np.arange(len(values)), 0))]
    lost = np.where(values[1:] < values[:-1], values[:-1], 0)
    return np.asarray(values + np.append(0, lost.cumsum()))


def _filled(track: Track, sequence: Ints) -> Track:
    counts, totals = track.counts[sequence], track.totals[sequence]
    latest = np.maximum.accumulate(np.where(counts == np.maximum.accumulate(counts), np.arange(len(counts)), 0))
    return Track(track.unit, counts[latest], totals[latest])


def _syncs(headers: Ints, marks: Ints | None, cleared: bool) -> Ints | None:
    # The step line goes on counting when `torch.compile` clears MarkStep, but also after `clear_all()`.
    if headers[-1] == NO_STEP and (len(headers) == 1 or headers.max() == NO_STEP):
        return marks
    numbered: Ints = np.maximum.accumulate(headers + 1)
    if cleared:
        numbered -= headers[headers != NO_STEP][0]
    return np.maximum(numbered, 0 if marks is None else marks)


def _latest(
    members: list[tuple[Log, Series]], problems: list[Problem]
) -> tuple[dict[str, Metric], dict[str, Counter], dict[str, str]]:
    metrics: dict[str, Metric] = {}
    counters: dict[str, Counter] = {}
    files: dict[str, str] = {}
    for log, series in reversed(members):
        own = {name: Counter(name, series.last.order, value) for name, value in series.banked.items()}
        for age, text in reversed(list(enumerate(series.newest_first()))):
            report, damage = parse_report(text)
            if not age:
                problems += (Problem(*log.place(each.order), each.message) for each in damage)
            for name, metric in report.metrics.items():
                if name not in metrics or _weight(metric) >= _weight(metrics[name]):
                    files[name], line = log.place(metric.line)
                    metrics[name] = metric if line == metric.line else replace(metric, line=line)
            for name, counter in report.counters.items():
                value = counter.value + series.banked.get(name, 0)
                if counter.line >= series.counted_from and (name not in own or value >= own[name].value):
                    own[name] = counter if value == counter.value else Counter(name, counter.line, value)
        for name, counter in own.items():
            if name not in counters or counter.value > counters[name].value:
                files[name], line = log.place(counter.line)
                counters[name] = counter if line == counter.line else Counter(name, line, counter.value)
    return metrics, counters, files


def _weight(metric: Metric) -> tuple[int, int]:
    return metric.count, len(metric.percentiles)
