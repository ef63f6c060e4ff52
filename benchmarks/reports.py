"""`report` on simulated per-step metric reports, against torch_xla's own parser."""

import random
from functools import cache

from benchmarks.harness import MB, best_time, size_of, speeds, xlalens
from tests.printer import PERCENTS, duration

WORKERS = 64
_EARLY = ("DeviceLockWait", "IrValueTensorToXlaData", "LazyTracing", "TensorToData", "UnwrapXlaData", "WrapXlaData")
_LATE = ("CompileTime", "ExecuteTime", "TransferFromDeviceTime", "TransferToDeviceTime")
_COUNTERS = ("CachedCompile", "CreateXlaTensor", "DestroyXlaTensor", *(f"xla::operator_{n:02}" for n in range(36)))


def reports(seed):
    """One worker's reports, shaped like a recorded one. Every total but the compile's changes at each step."""
    chance = random.Random(seed)
    totals = dict.fromkeys(_EARLY + _LATE, 0) | {"CompileTime": chance.randrange(10**9, 2 * 10**9)}
    ends = [_block_end(chance) for _ in range(50)]
    compiled = "; ".join(f"{p * 100:g}%={duration(totals['CompileTime'])}" for p in PERCENTS)

    def block(name, step):
        if name == "CompileTime":
            return f"Metric: {name}\n  TotalSamples: 1\n  Accumulator: {duration(totals[name])}\n  Percentiles: {compiled}\n"
        totals[name] += chance.randrange(10**6, 10**7)
        return f"Metric: {name}\n  TotalSamples: {step}\n  Accumulator: {duration(totals[name])}\n{chance.choice(ends)}"

    for step in range(1, 10**9):
        counters = (f"Counter: {name}\n  Value: {step * (n + 1)}\n" for n, name in enumerate(_COUNTERS))
        early, late = ([block(name, step) for name in names] for names in (_EARLY, _LATE))
        yield "".join(
            [f"[MetricsData; step={step - 1}]\n", *early, *counters, *late, f"Counter: MarkStep\n  Value: {step}\n\n"]
        )


def _block_end(chance):
    points = "; ".join(f"{p * 100:g}%={duration(int(10**6 + p * 9 * 10**6) + chance.randrange(999))}" for p in PERCENTS)
    return f"  ValueRate: {duration(chance.randrange(10**9))} / second\n  Rate: {chance.uniform(1, 200):g} / second\n  Percentiles: {points}\n"


def write_folder(folder, size):
    folder.mkdir()
    for worker in range(WORKERS):
        with open(folder / f"worker-{worker}.txt", "w") as file:
            source, written = reports(worker), 0
            while written < size // WORKERS:
                written += file.write(next(source))
    return folder


@cache
def peer_speed():
    from torch_xla.debug.metrics_compare_utils import parse_metrics_report

    source = reports(0)
    texts = [next(source) for _ in range(1000)]
    return sum(map(len, texts)) / best_time(lambda: [parse_metrics_report(text) for text in texts])


def per_step_reports(scratch):
    folder = write_folder(scratch / "reports", 200 * MB)
    speed = size_of(folder) / xlalens("report", folder).seconds
    speeds("`report`, 200 MB of reports from 64 workers", speed, "`parse_metrics_report`", peer_speed(), "10")
