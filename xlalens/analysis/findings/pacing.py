"""Findings from step lines alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from xlalens.analysis.findings.finding import Finding, Pod, Rule
from xlalens.analysis.pace import Pace
from xlalens.records.common import natural
from xlalens.records.wording import digits, duration, plural

_FEWEST_INTERVALS = 4
_SLOWDOWN = 1.25


def each_pace(check: Callable[[Pace], Finding | None]) -> Rule:
    def rule(pod: Pod) -> Iterator[Finding]:
        found = [(pace.worker, finding) for pace in pod.paces if (finding := check(pace))]
        if found:
            worst = max(
                (finding for _, finding in found), key=lambda each: (each.severity == "warning", each.cost or 0)
            )
            yield replace(worst, workers=sorted({worker for worker, _ in found}, key=natural))

    return rule


def _stalled(pace: Pace) -> np.typing.NDArray[np.bool_]:
    _, seconds, steps = pace.steady
    usual = float(np.median(seconds))
    # A clock in whole seconds needs a wider margin than a timer.
    return np.asarray((seconds > 3 * usual) & ((seconds - usual) * steps >= (2 if pace.timed else 10)))


def stall(pace: Pace) -> Finding | None:
    rows, seconds, steps = pace.steady
    if len(rows) < _FEWEST_INTERVALS or not (stalled := _stalled(pace)).any():
        return None
    usual = pace.typical or float(np.median(seconds))
    lost = (seconds - usual) * steps * stalled
    worst = int(lost.argmax())
    took = f"{plural(steps[worst], 'step')} took {duration(seconds[worst] * steps[worst] * 1e9)}"
    message = (
        f"The job stalled {plural(stalled.sum(), 'time')}. At worst, {took} instead of "
        f"{duration(usual * steps[worst] * 1e9)}, up to step {pace.rows['step'][rows[worst]]:,}."
    )
    advice = "See what the log says just before: a checkpoint, evaluation, a compile or a wait for input."
    small = lost.sum() < 0.05 * (seconds * steps).sum() and lost[worst] < 300
    return Finding(
        "stall",
        "info" if small else "warning",
        message,
        advice,
        [pace.evidence(rows[worst], took)],
        int(lost.sum() * 1e9),
    )


def slowdown(pace: Pace) -> Finding | None:
    rows, seconds, steps = pace.steady
    clocked = pace.typical is not None and (pace.timed or (seconds * steps).sum() >= 60)
    if clocked:
        stalled = _stalled(pace)
        kept = ~stalled | (np.convolve(stalled, np.ones(3), "same") > 1 if len(rows) > 2 else False)
        rows, seconds, steps = rows[kept], seconds[kept], steps[kept]
    else:
        rows, rates = pace.rates
        seconds, steps = 1 / np.maximum(rates, 1e-9), np.ones(len(rows))
    if len(rows) < 2 * _FEWEST_INTERVALS:
        return None
    quarter = len(rows) // 4
    average = np.mean if clocked and not pace.timed else np.median
    early, late = float(average(seconds[:quarter])), float(average(seconds[-quarter:]))
    # Most of the late steps have to be slower than most of the early ones, or it is only scatter.
    if (
        late < _SLOWDOWN * early
        or not early
        or np.quantile(seconds[-quarter:], 0.25) < np.quantile(seconds[:quarter], 0.9)
    ):
        return None
    lost = float(((seconds - early) * steps).sum()) if clocked else None
    if (lost is not None and lost < 1) or (lost is None and len(rows) < 20):
        return None
    before, after = (
        duration(each * 1e9) + " a step" if clocked else f"a rate of {digits(1 / each)}" for each in (early, late)
    )
    message = f"The job slowed down, from {before} in its first quarter to {after} in its last."
    advice = "Look for something that grows: a list of tensors, the graph, host memory, or a lagging input pipeline."
    evidence = [pace.evidence(rows[0], before), pace.evidence(rows[-1], after)]
    return Finding("slowdown", "warning", message, advice, evidence, None if lost is None else int(lost * 1e9))
