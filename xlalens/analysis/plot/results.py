"""The charts of a postmortem, of recompiles and of a comparison."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from xlalens.analysis.postmortem.incidents import Incident, worker_of
from xlalens.analysis.postmortem.result import Postmortem
from xlalens.analysis.recompiles.result import Recompiles
from xlalens.model.charts import Bars, Chart, Curves, Lanes
from xlalens.model.run import Run
from xlalens.model.time import SECOND, Time
from xlalens.model.wording import size

if TYPE_CHECKING:
    from xlalens.analysis.compare.result import Comparison
    from xlalens.analysis.hlo.memory import HloMemory

_MOST_LANES = 16
_MOST_BARS = 12
_MOST_POINTS = 2000

Role = Literal["cause", "error", "fallout", "last line"]


class _Point(NamedTuple):
    worker: str | None
    order: int
    time: Time | None
    role: Role


def _point(incident: Incident, role: Role) -> _Point:
    return _Point(incident.worker, incident.event.order, incident.event.time, role)


def failure_charts(result: Postmortem) -> list[Chart]:
    """A lane for each worker. In a large pod, those that did the same share one."""
    if not result.cause:
        return []
    case, scene, culprits = result.case, result.case.scene, set(result.cause.workers)
    points = [
        _point(each.incident, "cause" if each.worker in culprits or not culprits else "error") for each in case.standing
    ]
    points += (_point(each.incident, "fallout") for each in case.fallout if each.worker or not scene.workers)
    blamed = {each.worker for each in points if each.role == "cause"}
    spoke = {each.worker for each in points}
    for output in scene.ended:
        worker = worker_of(output)
        if worker and output.ending and (worker not in spoke or worker in culprits - blamed):
            role: Role = "cause" if worker in culprits else "last line"
            points.append(_Point(worker, output.ending.order, output.ending.time, role))
    times = [each.time.ns for each in points if each.time and each.time.own]
    if points and len(times) == len(points):
        places = (np.array(times) - min(times)) / SECOND
        axis = "seconds from the first mark, by each worker's own clock"
    else:
        places = np.array([each.order for each in points], float)
        one_log = len({output.log for output in scene.ended}) < 2
        axis = "line of the log" if one_log else "line of each worker's own file"
    lanes = _lanes(result)
    names = list(dict.fromkeys([*lanes.values(), *(lanes.get(worker, "unlabelled") for worker, *_ in points)]))
    drawn = {
        (names.index(lanes.get(worker, "unlabelled")), float(place), kind)
        for (worker, _, _, kind), place in zip(points, places, strict=True)
    }
    return [Lanes("The failure, worker by worker", axis, names, sorted(drawn))] if drawn else []


def _lanes(result: Postmortem) -> dict[str | None, str]:
    by_state: defaultdict[str, list[str]] = defaultdict(list)
    for worker in result.workers:
        by_state[worker.state].append(worker.id)
    lanes: dict[str | None, str] = {}
    for worker in result.workers:
        alike = by_state[worker.state]
        if len(result.workers) <= _MOST_LANES or len(alike) <= 3:
            lanes[worker.id] = worker.id
        else:
            lanes[worker.id] = f"{len(alike):,} {'others' if worker.state == 'fallout' else worker.state}"
    return lanes if len(lanes) > 1 or (result.cause and result.cause.workers) else {None: "the job"}


def recompile_charts(run: Run, result: Recompiles) -> list[Chart]:
    bars = [(site.short_place, float(site.graphs)) for site in result.sites[:_MOST_BARS]]
    charts: list[Chart] = [Bars("Graphs by call site", "distinct graphs", bars)] if len(bars) > 1 else []
    runs = [
        [uses for uses in output.uses if uses.kind == kind] for output in run.outputs for kind in ("dump", "execute")
    ]
    if len(longest := max(runs, key=len, default=[])) > 1:
        executions = np.sort(np.concatenate([uses.orders for uses in longest]))
        firsts = list({uses.key: uses.orders[0] for uses in reversed(longest)}.values())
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


def memory_charts(result: HloMemory) -> list[Chart]:
    """Of the largest program that has a schedule."""
    module = next((each for each in result.modules if each.profile is not None), None)
    if not module or module.profile is None:
        return []
    # Each point is the most of its stretch, so that the peak stays.
    starts = np.arange(0, len(module.profile), -(-len(module.profile) // _MOST_POINTS))
    lines = [("estimated", starts, np.maximum.reduceat(module.profile, starts))]
    if result.capacity and result.capacity < 4 * module.profile.max():
        lines.append(("capacity", starts[[0, -1]], np.full(2, result.capacity)))
    peak = f"peak: {size(module.peak or 0)}", float(module.profile.argmax())
    return [Curves(f"Memory along {module.name}", "instruction", "memory", "bytes", lines, mark=peak, stepped=True)]
