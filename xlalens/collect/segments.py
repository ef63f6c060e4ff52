"""Segments: finished series, with their last reports parsed in full and each process counted once."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlalens.collect.series import Fit, Reading, Series, fit, percentiles_fit
from xlalens.framing.stream import Ints
from xlalens.parsing.metrics import parse_report
from xlalens.parsing.stretches import LINE, NO_STEP, STEP, Stretch
from xlalens.records.common import Evidence, Problem
from xlalens.records.metrics import HEADLINE, STEPS, Counter, Metric, Unit


@dataclass(frozen=True, slots=True)
class Track:
    """A followed metric's count and total at each report."""

    unit: Unit
    counts: Ints
    totals: Ints


@dataclass(frozen=True, eq=False)
class Segment:
    """One process's unbroken series of reports."""

    #: Each report's file, as an index into `files`, and its line.
    files: tuple[str, ...]
    sources: Ints
    lines: Ints
    #: The steps done by each report, or None where the log doesn't say.
    steps: Ints | None
    tracks: dict[str, Track]
    #: The followed counters at each report, added up across clears.
    counts: dict[str, Ints]
    #: The latest of every metric and counter, and the file that each is from.
    metrics: dict[str, Metric]
    counters: dict[str, Counter]
    places: dict[str, str]
    cleared: bool = False
    sharers: int = 1
    worker: str = ""
    #: Counts a worker's segments from 1.
    number: int = 0

    @property
    def file(self) -> str:
        return self.files[int(self.sources[0])]

    def report_at(self, index: int, text: str) -> Evidence:
        return Evidence(self.files[self.sources[index]], int(self.lines[index]), text)

    def block(self, name: str) -> Evidence:
        if name in self.metrics:
            metric = self.metrics[name]
            return Evidence(self.places[name], metric.line, f"Metric: {name}, TotalSamples: {metric.count}")
        counter = self.counters[name]
        return Evidence(self.places[name], counter.line, f"Counter: {name}, Value: {counter.value}")


def same_process(one: Series, other: Series) -> Fit:
    """Whether two files' series can be one process's, as a metrics file and the job's output often are."""
    if _order(one.last) > _order(other.last):
        one, other = other, one
    # The earlier series' end has to fit between the two reports of the other that surround it.
    end = replace(one.last, step=NO_STEP)
    before, after = _around(other, _order(end))
    fits = [fit(end, after), *([fit(before, end)] if before else [])]
    if Fit.NO in fits or not end.metrics.keys() & after.metrics.keys():
        return Fit.NO
    return max(fits) if Fit.SURE in fits or percentiles_fit(one.last_text, other.last_text) else Fit.NO


def _order(reading: Reading) -> int:
    return sum(count for name, (count, _) in reading.metrics.items() if name in HEADLINE)


def _around(series: Series, order: int) -> tuple[Reading | None, Reading]:
    before = None
    for layout, rows in series.parts:
        part = Stretch(layout, rows, ())
        orders = layout.counts(rows)[:, [name in HEADLINE for name in layout.metrics]].sum(axis=1)
        at = int(orders.searchsorted(order))
        before = Reading.of(part, at - 1) if at else before
        if at < len(rows):
            return before, Reading.of(part, at)
    return None, series.last


def build_segment(members: list[tuple[str, Series]], problems: list[Problem]) -> Segment:
    """One segment from the series that a process left in one or more files."""
    members = sorted(members, key=lambda member: _order(member[1].last))
    parts = [(source, *part) for source, (_, series) in enumerate(members) for part in series.parts]
    sources = np.concatenate([np.full(len(rows), source, np.int32) for source, _, rows in parts])
    lines, headers = (np.concatenate([rows[:, column] for _, _, rows in parts]) for column in (LINE, STEP))
    tracks: dict[str, Track] = {}
    counts: dict[str, Ints] = {}
    done = 0
    for _, layout, rows in parts:
        here = slice(done, done := done + len(rows))
        for column, (name, unit) in enumerate(zip(layout.metrics, layout.units, strict=True)):
            if name not in tracks:
                tracks[name] = Track(unit, np.zeros_like(lines), np.zeros_like(lines))
            tracks[name].counts[here] = layout.counts(rows)[:, column]
            tracks[name].totals[here] = layout.totals(rows)[:, column]
        for column, name in enumerate(layout.counters):
            if name not in counts:
                counts[name] = np.zeros_like(lines)
            counts[name][here] = layout.values(rows)[:, column]
    for source in range(len(members)):
        for values in counts.values():
            values[sources == source] = _across_clears(values[sources == source])
    order = np.arange(len(lines))
    if len(members) > 1:
        order = np.argsort(
            sum(track.counts for name, track in tracks.items() if name in HEADLINE) + 0 * lines, kind="stable"
        )
    tracks = {name: _filled(track, order) for name, track in tracks.items()}
    counts = {name: np.maximum.accumulate(values[order]) for name, values in counts.items()}
    metrics, counters, places = _latest(members, problems)
    for name, track in tracks.items():
        if name not in metrics or metrics[name].count < track.counts[-1]:
            metrics[name] = Metric(
                name, int(lines[order[-1]]), track.unit, int(track.counts[-1]), int(track.totals[-1]), {}
            )
            places[name] = members[-1][0]
    return Segment(
        files=tuple(file for file, _ in members),
        sources=sources[order],
        lines=lines[order],
        steps=_steps(headers[order], counts.get(STEPS), members[0][1].cleared),
        tracks=tracks,
        counts=counts,
        metrics=metrics,
        counters=counters,
        places=places,
        cleared=any(series.cleared for _, series in members),
        sharers=max(series.sharers for _, series in members),
    )


def _across_clears(values: Ints) -> Ints:
    """A counter as if it had never been cleared. A report that leaves it out keeps the value before."""
    values = values[np.maximum.accumulate(np.where(values > 0, np.arange(len(values)), 0))]
    lost = np.where(values[1:] < values[:-1], values[:-1], 0)
    return np.asarray(values + np.append(0, lost.cumsum()))


def _filled(track: Track, order: Ints) -> Track:
    counts, totals = track.counts[order], track.totals[order]
    latest = np.maximum.accumulate(np.where(counts == np.maximum.accumulate(counts), np.arange(len(counts)), 0))
    return Track(track.unit, counts[latest], totals[latest])


def _steps(headers: Ints, marks: Ints | None, cleared: bool) -> Ints | None:
    # The step line goes on counting when `torch.compile` clears MarkStep, but also after `clear_all()`.
    if (headers == NO_STEP).all():
        return marks
    numbered: Ints = np.maximum.accumulate(headers + 1)
    if cleared:
        numbered -= headers[headers != NO_STEP][0]
    return np.maximum(numbered, 0 if marks is None else marks)


def _latest(
    members: list[tuple[str, Series]], problems: list[Problem]
) -> tuple[dict[str, Metric], dict[str, Counter], dict[str, str]]:
    metrics: dict[str, Metric] = {}
    counters: dict[str, Counter] = {}
    places: dict[str, str] = {}
    for file, series in reversed(members):
        own = {name: Counter(name, series.last.line, value) for name, value in series.banked.items()}
        for age, text in reversed(list(enumerate(series.newest_first()))):
            report, damage = parse_report(text)
            if not age:
                problems += (Problem(file, each.line, each.message) for each in damage)
            for name, metric in report.metrics.items():
                if name not in metrics or _weight(metric) >= _weight(metrics[name]):
                    metrics[name], places[name] = metric, file
            for name, counter in report.counters.items():
                value = counter.value + series.banked[name]
                if counter.line >= series.counted_from and (name not in own or value >= own[name].value):
                    own[name] = replace(counter, value=value)
        for name, counter in own.items():
            if name not in counters or counter.value > counters[name].value:
                counters[name], places[name] = counter, file
    return metrics, counters, places


def _weight(metric: Metric) -> tuple[int, int]:
    return metric.count, len(metric.percentiles)
