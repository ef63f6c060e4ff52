"""How fast a job stepped, from its step lines."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from xlalens.collect.log import Log
from xlalens.collect.origin import Origin
from xlalens.framing.stream import Ints
from xlalens.records.common import Evidence

Floats = NDArray[np.float64]

_DAY = 86_400
#: The first steps compile, or return at once because the device runs behind the host.
_START_UP = 3
#: A clock that ticks in seconds times a step only over a stretch of this many.
_CLOCK_TICKS = 10


@dataclass(frozen=True, eq=False)
class Pace:
    """One device's step lines."""

    origin: Origin
    device: int

    @property
    def rows(self) -> NDArray[np.void]:
        return _training(self)[0]

    @property
    def worker(self) -> str:
        return self.origin.worker or ""

    @cached_property
    def timed(self) -> bool:
        return bool(np.isfinite(self.rows["seconds"]).any())

    @property
    def strides(self) -> Ints:
        """The steps since the row before, or 0 where a new epoch or a restart began."""
        rows = self.rows
        strides = np.diff(rows["step"], prepend=rows["step"][0])
        return np.where((np.diff(rows["epoch"], prepend=-2) == 0) & (strides > 0), strides, 0)

    @property
    def progress(self) -> Ints:
        """Each row's step, counted on across epochs and restarts."""
        strides, repeated = self.strides, np.diff(self.rows["step"], prepend=-1) == 0
        return np.asarray((strides + ((strides == 0) & ~repeated)).cumsum() + self.rows["step"][0] - 1)

    @cached_property
    def steps(self) -> int:
        """From the first line to the last, in each epoch."""
        return int(self.progress[-1] - self.rows["step"][0] + 1)

    @property
    def steady(self) -> tuple[Ints, Floats, Floats]:
        """Past start-up: each interval's last row, its seconds a step, and its steps."""
        return _steady(self)

    @cached_property
    def typical(self) -> float | None:
        """Seconds a step in the steady state."""
        _, seconds, steps = self.steady
        if not len(seconds):
            return None
        if self.timed:
            return float(np.median(seconds))
        usual = seconds * steps <= 3 * np.median(seconds * steps) + 2
        elapsed = float((seconds * steps)[usual].sum())
        return elapsed / float(steps[usual].sum()) if elapsed >= _CLOCK_TICKS else None

    @property
    def rates(self) -> tuple[Ints, Floats]:
        """The rows past start-up that give a throughput, and that throughput."""
        kept = self.steady[0] if self.timed else np.arange(min(2, len(self.rows) - 1), len(self.rows))
        kept = kept[np.isfinite(self.rows["rate"][kept])]
        return kept, self.rows["rate"][kept].astype(float)

    def evidence(self, row: int, text: str) -> Evidence:
        return Evidence(self.origin.file, int(self.rows["line"][row]), f"step {self.rows['step'][row]}: {text}")


# Rules look at one device at a time, so only one device's arrays are kept.
@lru_cache(1)
def _training(pace: Pace) -> tuple[NDArray[np.void], NDArray[np.bool_]]:
    """The rows that aren't evaluation's, and for each, whether evaluation came between it and the one before."""
    rows = pace.origin.steps
    own = rows["device"] == pace.device
    rows = rows if own.all() else rows.compress(own)
    evaluating = (rows["rate"] == 0) & ~rows["tokens"]
    return rows.compress(~evaluating) if evaluating.any() else rows, np.roll(evaluating, 1)[~evaluating]


@lru_cache(1)
def _steady(pace: Pace) -> tuple[Ints, Floats, Floats]:
    rows, strides, order = pace.rows, pace.strides, np.arange(len(pace.rows))
    began = np.maximum.accumulate(np.where(strides == 0, order, 0))
    if pace.timed:
        seconds, steps = rows["seconds"], np.ones(len(rows))
        kept = np.isfinite(seconds) & (order - began >= _START_UP)
        if kept.any():
            kept &= seconds >= np.median(seconds[kept]) / 100
    else:
        steps = np.maximum(strides, 1).astype(float)
        elapsed = np.diff(rows["clock"], prepend=0) % _DAY
        seconds = elapsed / steps
        # Lines that arrive out of order look like a day's wait.
        kept = (rows["clock"] >= 0) & (order - began >= 2) & ~_training(pace)[1] & (elapsed < _DAY - 600)
    return order[kept], seconds[kept], steps[kept]


def paces(log: Log) -> Iterator[Pace]:
    for origin in log.origins:
        found = (Pace(origin, device) for device in np.unique(origin.steps["device"]).tolist())
        yield from (pace for pace in found if len(pace.rows))
