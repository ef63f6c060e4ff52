"""The figures that open a report. They are per process: a pod's processes run side by side."""

from dataclasses import dataclass

import pandas as pd

from xlalens.analysis.findings.compiles import WarmUp, warm_up
from xlalens.analysis.timeline import Timeline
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


def spread(values: "pd.Series[float]") -> Spread | None:
    """Over a series that is indexed by worker."""
    known = values.dropna()
    if known.empty:
        return None
    return Spread(int(known.min()), int(known.quantile(0.5, "lower")), int(known.max()), str(known.idxmax()))


def headline(timelines: list[Timeline]) -> Headline:
    rows = [
        (
            each.steps,
            *((each.count(COMPILE), each.total(COMPILE)) if each.parts(COMPILE) else (None, None)),
            *((each.count(EXECUTE), each.total(EXECUTE)) if each.parts(EXECUTE) else (None, None)),
        )
        for each in timelines
    ]
    table = pd.DataFrame(rows, index=[each.worker for each in timelines], columns=range(5), dtype="Int64")
    steps, compiles, compile_time, executions, execute_time = (spread(table[column]) for column in table)
    states = {each: warm_up(each) for each in timelines}
    state: WarmUp = "ongoing" if "ongoing" in states.values() else "ended" if "ended" in states.values() else "unknown"
    ends = [int(each.progress[each.last_compile]) for each in timelines if states[each] == "ended" and each.steps]
    step = max(ends) if state == "ended" and ends else None
    return Headline(len(timelines), steps, compiles, compile_time, executions, execute_time, state, step)
