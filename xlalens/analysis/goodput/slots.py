"""The accounts of one slot, attempt after attempt."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np

from xlalens.analysis.goodput.account import Account, Window, account_of
from xlalens.analysis.wall import clock_covers
from xlalens.model.common import Problem, natural
from xlalens.model.run import Process, Run, redone_steps
from xlalens.model.steps import Progress
from xlalens.model.time import SECOND, has_own_time
from xlalens.model.wording import duration

#: Workers in lockstep print a step within this of each other.
_SKEW = 10 * SECOND


class Slots:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._outputs = {progress: output for output in run.outputs for progress in output.progress}
        #: The process that stands for each slot in each attempt.
        self._processes: dict[tuple[str, int], Process] = {}
        for process in sorted(run.processes, key=lambda each: (bool(each.progress), each.steps or 0)):
            self._processes[run.slot_of(process.worker), process.attempt] = process
        self.names = sorted({slot for slot, _ in self._processes}, key=natural)
        self.windows = _windows(run, self.processes(self.lowest))

    @property
    def lowest(self) -> str | None:
        """Of those that log their steps in the most attempts."""

        def attempts(slot: str) -> int:
            return sum(bool(each and each.progress) for each in self.processes(slot))

        return max(self.names, key=attempts, default=None)

    def processes(self, slot: str | None) -> list[Process | None]:
        return [self._processes.get((slot or "", attempt.number)) for attempt in self.run.attempts]

    def redone(self, slot: str | None) -> dict[int, int]:
        """The steps of each attempt that a later one of the same run ran again."""
        found: dict[int, int] = {}
        for attempts in self.run.separate_runs():
            own = [each for attempt in attempts if (each := self._processes.get((slot or "", attempt.number)))]
            found |= {each.attempt: count or 0 for each, count in zip(own, redone_steps(own), strict=True)}
        return found

    def accounts(self, slot: str | None) -> list[Account]:
        redone, processes = self.redone(slot), self.processes(slot)
        accounts = []
        for attempt, process, window in zip(self.run.attempts, processes, self.windows, strict=True):
            output = self._outputs[process.progress[0]] if process and process.progress else None
            account = account_of(process, output, window, redone.get(attempt.number, 0))
            if (
                window
                and not (process and (process.steps or process.progress))
                and any(each and each.progress for each in processes)
            ):
                # Its steps would have been logged, so it never came to the first.
                account.cells["startup"] = account.cells.pop("unknown")
            accounts.append(account)
        return accounts

    def clock_problems(self, accounts: list[Account]) -> Iterator[Problem]:
        for account in accounts:
            if account.clock_fell and account.process:
                fall, row = account.clock_fell
                place = account.process.progress[0].log.place(account.rows["order"][row])
                yield Problem(
                    *place, f"the clock goes back by {duration(fall)}, so that much of the run is not counted"
                )
        for earlier, later in pairwise(self.run.attempts):
            if earlier.start and later.start and later.start.ns < earlier.start.ns and later.evidence:
                message = (
                    f"attempt {later.number} starts before attempt {earlier.number} by the clock, and is not timed"
                )
                yield Problem(later.evidence.file, later.evidence.line, message)
        yield from self._skew()

    def _skew(self) -> Iterator[Problem]:
        by_attempt: defaultdict[int, list[Progress]] = defaultdict(list)
        for (_, attempt), process in self._processes.items():
            by_attempt[attempt] += process.progress[:1]
        for _, leads in sorted(by_attempt.items()):
            firsts = [each for each in leads if has_own_time(each.outline["time"][:1]).all()]
            firsts = [each for each in firsts if each.outline["step"][0] == firsts[0].outline["step"][0]]
            times = np.array([each.outline["time"]["ns"][0] for each in firsts])
            if len(times) > 1 and np.ptp(times) > _SKEW:
                odd = firsts[int(np.abs(times - np.median(times)).argmax())]
                message = (
                    f"the workers' clocks differ by {duration(int(np.ptp(times)))} at the same step, so the wall time, "
                    "start-up and downtime may be off by as much"
                )
                yield Problem(*odd.log.place(odd.outline["order"][0]), message)
                return


def _windows(run: Run, processes: list[Process | None]) -> list[Window | None]:
    """End to end, unless an attempt has no clock. None starts before the one before it."""
    spans = [
        (each.start.ns, each.end.ns) if each.start and each.end and clock_covers(each, process) else None
        for each, process in zip(run.attempts, processes, strict=True)
    ]
    if None in spans:
        return [Window(span[0], span[1], span[1]) if span and span[0] < span[1] else None for span in spans]
    starts = list(accumulate((span[0] for span in spans if span), max))
    ends = [span[1] for span in spans if span]
    stops = [*starts[1:], max(starts[-1], ends[-1])]
    if stops[-1] == starts[0]:
        return [None] * len(spans)
    return [
        Window(start, min(max(start, end), stop), stop) for start, end, stop in zip(starts, ends, stops, strict=True)
    ]
