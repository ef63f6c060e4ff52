"""The runs over time."""

import numpy as np

from xlalens.analysis.runs.result import Runs
from xlalens.analysis.runs.summary import RunSummary
from xlalens.model.charts import Chart, History


def history_charts(result: Runs) -> list[Chart]:
    """Without full dates, the runs stand in the order of their names."""
    is_dated = any(run.span for run in result.runs)
    charts: list[Chart] = []
    for title, figure in (("Wall time", "wall"), ("Step time", "step_time")):
        points = [
            (_how_it_went(run), np.datetime64(run.span[0].local, "ns") if run.span else number, getattr(run, figure))
            for number, run in enumerate(result.runs, 1)
            if getattr(run, figure) and bool(run.span) == is_dated
        ]
        if points:
            charts.append(History(f"{title} of each run", "start" if is_dated else "run", title.lower(), points))
    return charts


def _how_it_went(run: RunSummary) -> str:
    if run.cause:
        return "failed"
    return "restarted after a failure" if run.failures else "no failure"
