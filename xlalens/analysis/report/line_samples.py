"""The samples that have lines of their own, rather than a metric report: compiles and steps."""

import numpy as np

from xlalens.analysis.pace import Pace
from xlalens.analysis.report.bounds import from_sums
from xlalens.analysis.report.pod import Pod
from xlalens.analysis.report.samples import Samples
from xlalens.model.marks import Mark
from xlalens.model.metrics import COMPILE
from xlalens.model.run import Process
from xlalens.model.time import SECOND

Found = dict[str, Samples]


def compile_samples(pod: Pod, skip_steps: int) -> list[tuple[Process, Found]]:
    found: list[tuple[Process, Found]] = []
    for process in pod.run.processes:
        if any(mark.duration is not None for mark in process.compiles):
            times = [mark.duration for mark in compiles_after(process, skip_steps) if mark.duration is not None]
            found.append((process, {COMPILE[0]: Samples.exact(times)}))
    return found


def compiles_after(process: Process, skip_steps: int) -> list[Mark]:
    if not skip_steps or not process.progress:
        return process.compiles
    progress = process.progress[0]
    rows = progress.rows()
    skipped = rows[rows["done"] <= skip_steps]
    if not len(skipped):
        return process.compiles
    order, time = int(skipped["order"][-1]), int(skipped["time"]["ns"][-1])
    if process.log_of("compile") is progress.log:
        return [mark for mark in process.compiles if mark.order > order]
    return [mark for mark in process.compiles if not mark.time or mark.time.ns > time]


def step_samples(pace: Pace, skip_steps: int) -> Samples | None:
    intervals, rows, typical = pace.intervals, pace.rows, pace.typical
    kept = rows["done"][intervals.rows] - intervals.steps >= skip_steps
    if not intervals.per_step and not (pace.progress.kind.sums_up_epoch or pace.progress.kind.smoothed):
        kept &= ~rows["paused"][intervals.rows]
    if not kept.any() or pace.steady.came_in_bursts:
        return None
    intervals = intervals.where(kept)
    if intervals.per_step:
        return Samples.exact(np.rint(intervals.seconds_a_step * SECOND))
    sums, tick = np.rint(intervals.seconds * SECOND).astype(np.int64), round(intervals.tick * SECOND)
    least, most = np.maximum(sums - tick, 0), sums + tick
    # Within what a coarse clock allows, the usual pace is the best guess.
    usual = np.rint((typical or 0) * SECOND * intervals.steps).astype(np.int64)
    guesses = np.where((usual > 0) & (least <= usual) & (usual <= most), usual, sums)
    envelope = from_sums(intervals.steps, least, guesses // intervals.steps, most)
    return Samples.within(envelope, int(sums.sum()))
