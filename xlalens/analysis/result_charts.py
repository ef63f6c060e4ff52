"""The charts of a postmortem, of recompiles and of a comparison."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Literal

import numpy as np

from xlalens.analysis.postmortem.attempts import Incident, split_attempts, worker_of
from xlalens.analysis.postmortem.result import Postmortem
from xlalens.analysis.postmortem.triage import triage
from xlalens.analysis.recompiles.result import Recompiles
from xlalens.collect.log import Log
from xlalens.framing.clock import moment
from xlalens.records.charts import Bars, Chart, Curves, Lanes
from xlalens.records.common import LINE_BITS

if TYPE_CHECKING:
    from xlalens.analysis.compare import Comparison

_MOST_LANES = 16
_MOST_BARS = 12

Role = Literal["cause", "error", "fallout", "last line"]


def failure_charts(log: Log, result: Postmortem) -> list[Chart]:
    """A lane for each worker. In a large pod, those that did the same share one."""
    if not result.cause:
        return []
    attempt = split_attempts(log)[-1]
    sorted_, culprits = triage(attempt), set(result.cause.workers)

    def role(each: Incident) -> Role:
        return "cause" if each.worker in culprits or not culprits else "error"

    marks: list[tuple[str | None, int, str | None, Role]] = [
        (each.worker, each.event.line, each.event.time, role(each)) for each in sorted_.candidates
    ]
    marks += (
        (each.worker, each.event.line, each.event.time, "fallout")
        for each in sorted_.fallout
        if each.worker or not attempt.workers
    )
    blamed = {worker for worker, _, _, kind in marks if kind == "cause"}
    spoke = {worker for worker, *_ in marks}
    for origin in attempt.ended:
        worker = worker_of(origin)
        if worker and origin.ending and (worker not in spoke or worker in culprits - blamed):
            marks.append(
                (worker, origin.ending.line, origin.ending.time, "cause" if worker in culprits else "last line")
            )
    times = [moment(time) for _, _, time, _ in marks]
    if marks and all(times):
        seconds = np.array([when.seconds for when in times if when])
        # Times on either side of midnight are close, not a day apart.
        seconds = (seconds - seconds[0] + 43_200) % 86_400
        places, axis = seconds - seconds.min(), "seconds from the first mark, by each worker's own clock"
    else:
        places = np.array([line >> LINE_BITS or line for _, line, _, _ in marks], float)
        axis = (
            "line of the log"
            if len({origin.file for origin in attempt.ended}) < 2
            else "line of each worker's own file"
        )
    lanes = _lanes(result)
    names = list(dict.fromkeys([*lanes.values(), *(lanes.get(worker, "unlabelled") for worker, *_ in marks)]))
    points = {
        (names.index(lanes.get(worker, "unlabelled")), float(place), kind)
        for (worker, _, _, kind), place in zip(marks, places, strict=True)
    }
    return [Lanes("The failure, worker by worker", axis, names, sorted(points))] if points else []


def _lanes(result: Postmortem) -> dict[str | None, str]:
    by_state: defaultdict[str, list[str]] = defaultdict(list)
    for worker in result.workers:
        by_state[worker.state].append(worker.id)
    lanes: dict[str | None, str] = {}
    for worker in result.workers:
        alike = by_state[worker.state]
        folded = len(result.workers) > _MOST_LANES and len(alike) > 3
        lanes[worker.id] = (
            f"{len(alike):,} others"
            if folded and worker.state == "fallout"
            else f"{len(alike):,} {worker.state}"
            if folded
            else worker.id
        )
    return lanes if len(lanes) > 1 or (result.cause and result.cause.workers) else {None: "the job"}


def recompile_charts(log: Log, result: Recompiles) -> list[Chart]:
    bars = [(site.short_place, float(site.graphs)) for site in result.sites[:_MOST_BARS]]
    charts: list[Chart] = [Bars("Graphs by call site", "distinct graphs", bars)] if len(bars) > 1 else []
    runs = [
        [uses for uses in origin.uses.values() if uses.kind == kind]
        for origin in log.origins
        for kind in ("dump", "execute")
    ]
    if len(longest := max(runs, key=len, default=[])) > 1:
        executions = np.sort(np.concatenate([uses.lines for uses in longest]))
        firsts = list({uses.key: uses.lines[0] for uses in reversed(longest)}.values())
        x = np.append(np.sort(executions.searchsorted(firsts)) + 1, len(executions))
        y = np.minimum(np.arange(1, len(x) + 1), len(firsts))
        charts.append(Curves("Distinct graphs", "execution", "graphs so far", "count", [("", x, y)], stepped=True))
    return charts


def comparison_charts(result: Comparison) -> list[Chart]:
    changed = [each for each in result.differences if each.direction != "same" and each.impact]
    bars = [(each.name, each.impact / 1e6) for each in changed[:_MOST_BARS]]
    return (
        [Bars("What each change comes to", f"milliseconds more per {result.per} (the figures overlap)", bars)]
        if bars
        else []
    )
