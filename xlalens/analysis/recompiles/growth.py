"""Judges from metric reports alone whether a process keeps compiling."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from xlalens.analysis.counts import Counts
from xlalens.analysis.recompiles.sites import FLAT_SHARE
from xlalens.model.arrays import Ints
from xlalens.model.common import Evidence
from xlalens.model.metrics import COMPILE, EXECUTE
from xlalens.model.wording import plural

WarmUp = Literal["ended", "ongoing", "unknown"]

#: Logging, evaluation, saving and a short last batch each bring graphs of their own, once.
_EXPECTED_LATE = 4
#: Under Trainer one such occasion brings up to so many, with up to so many reports between two of them.
_ONE_OCCASION, _LULL = 10, 3


@dataclass(frozen=True)
class Growth:
    is_lasting: bool
    message: str
    evidence: list[Evidence]
    cost: int


def _bursts(process: Counts) -> list[Ints]:
    """The reports after the first steps at which the count grew, split where it paused."""
    start = process.after_start
    grew = np.flatnonzero(np.diff(process.counts(COMPILE)[start:])) + start + 1
    return np.split(grew, np.flatnonzero(np.diff(grew) > _LULL) + 1) if len(grew) else []


def _is_one_off(process: Counts, burst: Ints) -> bool:
    compiles = process.counts(COMPILE)
    goes_on_from_start = burst[0] - process.after_start <= _LULL
    return process.per_step and not goes_on_from_start and compiles[burst[-1]] - compiles[burst[0] - 1] <= _ONE_OCCASION


def _keeps_compiling(process: Counts) -> bool:
    progress, compiles = process.progress, process.counts(COMPILE)
    late = growths = 0
    for burst in _bursts(process):
        is_one_off = _is_one_off(process, burst)
        late += 1 if is_one_off else int(compiles[burst[-1]] - compiles[burst[0] - 1])
        growths += 1 if is_one_off else len(burst)
    often = late >= 0.1 * (progress[-1] - progress[process.after_start])
    if growths == 1:
        # One burst is a new phase, such as evaluation, unless it fills the only interval there is to judge by.
        return bool(compiles[-1] > compiles[-2] and not process.per_step and (late >= 20 or (late >= 10 and often)))
    return bool(late > _EXPECTED_LATE and growths > 1 and (often or growths > _EXPECTED_LATE + 1 or late >= 20))


def end_of_warm_up(process: Counts) -> int:
    """The first report that holds every compile, but for those of the first evaluation or the like."""
    compiles, last = process.counts(COMPILE), len(process.progress) - 1
    if process.per_step and not _keeps_compiling(process):
        lasting = [int(burst[-1]) for burst in _bursts(process) if not _is_one_off(process, burst)]
        last = max(lasting, default=process.after_start)
    return int(compiles.searchsorted(compiles[last]))


def warm_up(process: Counts) -> WarmUp:
    """Whether the compile count stopped growing."""
    progress = process.progress
    if not process.counts(COMPILE)[-1] or progress[process.after_start] == progress[-1]:
        return "unknown"
    flat_from = progress[end_of_warm_up(process)]
    if _keeps_compiling(process) and flat_from > (1 - FLAT_SHARE) * progress[-1]:
        return "ongoing"
    return "ended" if flat_from < progress[-1] else "unknown"


def growth_of(process: Counts) -> Growth | None:
    """None for an ordinary warm-up."""
    if process.eager:
        return None
    progress, start, unit = process.progress, process.after_start, process.progress_unit
    if not _keeps_compiling(process):
        # Reports too far apart to show growth may still show a count that no warm-up explains.
        return None if warm_up(process) == "ended" else _many_compiles(process)
    compiles, totals, last = process.counts(COMPILE), process.totals(COMPILE), end_of_warm_up(process)
    growth = f"from {compiles[start]:,} at {unit} {progress[start]:,} to {compiles[-1]:,} at {unit} {progress[last]:,}"
    evidence = [
        process.report_at(at, f"{plural(compiles[at], 'compile')} by {unit} {progress[at]}") for at in (start, last)
    ]
    cost = int(totals[-1] - totals[start])
    if warm_up(process) != "ongoing":
        message = f"The compile count grew {growth}, then stayed flat up to {unit} {progress[-1]:,}."
        return Growth(False, message, evidence, cost)
    if 4 * (progress[-1] - progress[last]) > progress[-1]:
        message = f"The compile count grew {growth} of {progress[-1]:,}."
        message += " The rest of the run is too short to show that it has stopped."
    else:
        message = f"The compile count keeps growing {growth} of {progress[-1]:,}."
    return Growth(True, f"{message} The cost counts from {unit} {progress[start]:,}.", evidence, cost)


def _many_compiles(process: Counts) -> Growth | None:
    compiles, steps = process.count(COMPILE), int(process.progress[-1])
    # `torch.compile` clears MarkStep, so the count has to be high for the executions too.
    if steps <= 10 or compiles < process.count(EXECUTE) / 8:
        return None
    if compiles <= steps / 2 and not (compiles >= 10 and compiles >= steps / 4):
        return None
    message = (
        f"{plural(compiles, 'compile')} in {plural(steps, process.progress_unit)} is more than a warm-up takes. "
        "The log has too few reports to show whether the count still grows."
    )
    return Growth(True, message, process.blocks(COMPILE), process.total(COMPILE) * (compiles - 2) // compiles)
