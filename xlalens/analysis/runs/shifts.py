"""Where step time or compile time moved between the runs of one job, and stayed there."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low
from typing import Literal

from xlalens.analysis.runs.summary import RunSummary
from xlalens.model.time import SECOND

Figure = Literal["step_time", "compile_time"]

#: A date anywhere, or a number at the end. That of `llama-7b` is part of its name.
_SERIAL = re.compile(r"20\d\d-?[01]\d-?[0-3]\d(?:[-_T]?\d\d(?:[-_:]?\d\d){0,2})?|\d+$")
#: The least ratio and difference that count.
_LEAST: dict[Figure, tuple[float, int]] = {"step_time": (1.1, 0), "compile_time": (1.5, SECOND)}
#: The runs on either side that are compared.
_FEWEST, _MOST = 2, 3


@dataclass(frozen=True)
class Shift:
    job: str
    figure: Figure
    #: The first run after it.
    run: str
    before: int
    after: int


def shifts_of(runs: Sequence[RunSummary]) -> Iterator[Shift]:
    """Runs are of one job if they have as many slots, and the same name but for a date or a closing number."""
    jobs: defaultdict[tuple[str, int | None], list[RunSummary]] = defaultdict(list)
    for run in runs:
        jobs[_SERIAL.sub("*", run.name), run.slots].append(run)
    for (job, _), own in jobs.items():
        if all(run.span for run in own):
            own.sort(key=lambda run: run.span or ())
        for figure in _LEAST:
            yield from _in_series(job, figure, [run for run in own if getattr(run, figure)])


def _in_series(job: str, figure: Figure, runs: list[RunSummary]) -> Iterator[Shift]:
    values: list[int] = [getattr(run, figure) for run in runs]
    ratio, difference = _LEAST[figure]
    start = 0
    for at, run in enumerate(runs):
        before, after = values[max(start, at - _MOST) : at], values[at : at + _MOST]
        if min(len(before), len(after)) < _FEWEST:
            continue
        lower, higher = sorted((before, after), key=min)
        if min(higher) >= max(max(lower) * ratio, max(lower) + difference):
            yield Shift(job, figure, run.name, median_low(before), median_low(after))
            start = at
