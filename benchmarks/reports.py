"""`report` on simulated per-step metric reports, against torch_xla's own parser."""

import random
import sys
from datetime import datetime, timedelta
from functools import cache

from benchmarks.harness import MB, ROOT, best_time, process, row, size_of, speeds, xlalens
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


def write_pod(path, size):
    """The same reports under xla_dist's prefix, each worker's lines in order but mixed with the others'."""
    chance, sources = random.Random(0), [reports(worker) for worker in range(WORKERS)]
    with open(path, "w") as file:
        for second in range(10**9):
            stamp = f"{datetime(2021, 3, 9) + timedelta(seconds=second)}"
            texts = [next(source).splitlines(keepends=True) for source in sources]
            turns = [worker for worker, lines in enumerate(texts) for _ in lines]
            chance.shuffle(turns)
            lines, labels = list(map(iter, texts)), [f"{stamp} 10.0.0.{n + 2} [{n}] " for n in range(WORKERS)]
            file.write("".join([labels[worker] + next(lines[worker]) for worker in turns]))
            if file.tell() >= size:
                return path


def per_step_reports(scratch):
    folder = write_folder(scratch / "reports", 500 * MB)
    speed = size_of(folder) / xlalens("report", folder).seconds
    speeds("`report`, 500 MB of reports from 64 workers", speed, "`parse_metrics_report`", peer_speed(), "40")


def interleaved_reports(scratch):
    path = write_pod(scratch / "pod.log", 500 * MB)
    both, one = xlalens("report", path, "--jobs", "2"), xlalens("report", path, "--jobs", "1", repeats=2)
    speeds(
        "`report`, 500 MB of the same in one xla_dist log",
        size_of(path) / both.seconds,
        "`parse_metrics_report`",
        peer_speed(),
        "15",
    )
    row(
        "two cores against one, on that file",
        f"{both.seconds:.1f} s",
        f"one core: {one.seconds:.1f} s",
        f"{one.seconds / both.seconds:.2f}",
        "1.6",
    )


def ten_times(scratch):
    small = xlalens("report", write_folder(scratch / "small", 500 * MB))
    large = xlalens("report", write_folder(scratch / "large", 5000 * MB), repeats=1)
    work = f"`report`, 5 GB of reports, in {large.memory / MB:.0f} MB of memory"
    row(
        work,
        f"{large.seconds:.1f} s",
        f"500 MB: {small.seconds:.1f} s",
        f"{large.seconds / small.seconds:.1f}",
        "at most 11, under 500 MB",
    )


def start_up(scratch):
    pandas = process(sys.executable, "-c", "import pandas", repeats=7).seconds
    for work, arguments, target in (
        ("`--help`", ["--help"], 1),
        ("a small report", ["report", ROOT / "sample_logs/healthy.log.gz"], 2),
    ):
        seconds = xlalens(*arguments, repeats=7).seconds
        row(
            work,
            f"{seconds:.2f} s",
            f"importing pandas: {pandas:.2f} s",
            f"{seconds / pandas:.2f}",
            f"at most {target}",
        )
