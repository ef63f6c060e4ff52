"""The figures that open a report. They are per process: a pod's processes run side by side."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from xlalens.analysis.findings.compiles import WarmUp, warm_up
from xlalens.analysis.findings.finding import Pod
from xlalens.analysis.pace import Pace
from xlalens.analysis.recompiles.sites import FLAT_SHARE, USUAL_GRAPHS
from xlalens.analysis.timeline import Timeline
from xlalens.collect.origin import Origin
from xlalens.records.metrics import COMPILE, EXECUTE


@dataclass(frozen=True, slots=True)
class Spread:
    least: int
    median: int
    most: int
    #: The worker that has the most.
    worker: str


@dataclass(frozen=True, slots=True)
class Headline:
    processes: int
    steps: Spread | None
    compiles: Spread | None
    compile_time: Spread | None
    executions: Spread | None
    execute_time: Spread | None
    warm_up: WarmUp
    #: The step by which every process had done its last compile.
    warm_up_step: int | None
    #: From step lines, in the steady state.
    step_time: Spread | None
    throughput: float | None
    throughput_unit: str | None


def spread(values: "pd.Series[float]") -> Spread | None:
    """Over a series that is indexed by worker."""
    known = values.dropna()
    if known.empty:
        return None
    return Spread(int(known.min()), int(known.quantile(0.5, "lower")), int(known.max()), str(known.idxmax()))


def headline(pod: Pod) -> Headline:
    figures = [_from_reports(each) for each in pod.timelines]
    reporting = {each.worker for each in pod.timelines}
    longest = {pace.origin: pace for pace in sorted(pod.paces, key=lambda pace: pace.steps)}
    figures += (
        _from_lines(origin, longest.get(origin))
        for origin in pod.log.origins
        if origin.worker not in reporting and origin.shows_progress
    )
    columns = ["steps", "compiles", "compile_time", "executions", "execute_time", "warm_up_step"]
    table = pd.DataFrame(figures, columns=["worker", "warm_up", *columns]).set_index("worker")
    *spreads, ended = (spread(table[column]) for column in columns)
    steps, compiles, compile_time, executions, execute_time = spreads
    states = set(table["warm_up"])
    state: WarmUp = "ongoing" if "ongoing" in states else "ended" if "ended" in states else "unknown"
    typical = pd.Series([pace.typical for pace in pod.paces], [pace.worker for pace in pod.paces], float)
    rates = pd.Series([np.median(own) for _, own in (pace.rates for pace in pod.paces) if len(own)], dtype=float)
    tokens = any(pace.rows["tokens"][0] for pace in pod.paces)
    return Headline(
        len(table),
        steps,
        compiles,
        compile_time,
        executions,
        execute_time,
        warm_up=state,
        warm_up_step=ended.most if ended and state == "ended" else None,
        step_time=spread((typical * 1e9).round()),
        throughput=None if rates.empty else round(float(rates.median()), 2),
        throughput_unit=None if rates.empty else f"{'tokens' if tokens else 'examples'}/s per device",
    )


def _from_reports(process: Timeline) -> dict[str, object]:
    figures: dict[str, object] = {"worker": process.worker, "steps": process.steps, "warm_up": warm_up(process)}
    if process.parts(COMPILE):
        figures |= {"compiles": process.count(COMPILE), "compile_time": process.total(COMPILE)}
    if process.parts(EXECUTE):
        figures |= {"executions": process.count(EXECUTE), "execute_time": process.total(EXECUTE)}
    if figures["warm_up"] == "ended" and process.steps:
        figures["warm_up_step"] = int(process.progress[process.last_compile])
    return figures


def _from_lines(origin: Origin, pace: Pace | None) -> dict[str, object]:
    figures: dict[str, object] = {"worker": origin.worker, "steps": pace and pace.steps, "warm_up": "unknown"}
    if origin.compiles:
        figures |= {"compiles": len(origin.compiles), "compile_time": sum(each.nanoseconds for each in origin.compiles)}
    if origin.compiles and pace:
        lines = pace.rows["line"]
        after = int(lines.searchsorted(origin.compiles[-1].line))
        late = len(set(lines.searchsorted([each.line for each in origin.compiles]).tolist()))
        if late > USUAL_GRAPHS + 1 and after > (1 - FLAT_SHARE) * len(lines):
            figures["warm_up"] = "ongoing"
        elif after < len(lines) - 1:
            figures |= {"warm_up": "ended", "warm_up_step": int(pace.rows["step"][after])}
    return figures
