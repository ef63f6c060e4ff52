"""Simulated torch_xla processes. They print as the runtime does and keep the raw samples, which are the truth."""

import math

PERCENTS = (0.01, 0.05, 0.1, 0.2, 0.5, 0.8, 0.9, 0.95, 0.99)
MS = 1_000_000


def duration(nanoseconds):
    rest, text = float(nanoseconds), ""
    for suffix, size, width in (("d", 86400e9, 2), ("h", 3600e9, 2), ("m", 60e9, 2), ("s", 1e9, 2), ("ms", 1e6, 3)):
        if text or rest >= size:
            text += f"{rest / size:0{width}.0f}{suffix}"
            rest -= math.floor(rest / size) * size
    return f"{text}{rest / 1e3:07.3f}us"


def size(count):
    power = max(0, (int(count).bit_length() - 1) // 10)
    return f"{count / 1024**power:.2f}{' KMGT'[power].strip()}B"


def percentile(samples, percent):
    return sorted(samples)[int(percent / 100 * len(samples))]


class Process:
    """Metrics and counters by name. A report goes: tracing's metrics, its counters, the runtime's, and its counters."""

    def __init__(self, window=1024, percents=PERCENTS):
        self.window, self.percents = window, percents
        self.samples, self.counters, self.reports = {}, {}, 0

    def add(self, name, *values):
        self.samples.setdefault(name, []).extend(values)
        return self

    def count(self, name, by=1):
        self.counters[name] = self.counters.get(name, 0) + by
        return self

    def step(self, execute, compile=None):
        if compile:
            self.add("CompileTime", compile)
        self.count("UncachedCompile" if compile else "CachedCompile").count("xla::add", 3).count("MarkStep")
        return self.add("ExecuteTime", execute).add("DeviceLockWait", execute % 977 + 1)

    def clear(self):
        self.samples, self.counters = {}, {}

    def block(self, name):
        values = self.samples[name]
        show = size if name.endswith("Data") else "{:.2f}".format if name.endswith("Size") else duration
        recent = sorted(values[-self.window :])
        points = "; ".join(f"{p * 100:g}%={show(recent[int(p * len(recent))])}" for p in self.percents)
        rates = f"  ValueRate: {show(recent[0])} / second\n  Rate: 12.5 / second\n" if len(values) > 1 else ""
        return f"Metric: {name}\n  TotalSamples: {len(values)}\n  Accumulator: {show(sum(values))}\n{rates}  Percentiles: {points}\n"

    def counter(self, name):
        return f"Counter: {name}\n  Value: {self.counters[name]}\n" if name in self.counters else ""

    def report(self, header=False):
        early = [name for name in sorted(self.samples) if name.startswith(("Device", "Lazy", "Tensors"))]
        late = [name for name in sorted(self.counters) if name.startswith(("Mark", "aten::"))]
        parts = [f"[MetricsData; step={self.reports}]\n"] if header else []
        parts += map(self.block, early)
        parts += (self.counter(name) for name in sorted(self.counters) if name not in late)
        parts += (self.block(name) for name in sorted(self.samples) if name not in early)
        self.reports += 1
        return "".join([*parts, *map(self.counter, late), "\n"])

    def short_report(self):
        blocks = [self.block(name) for name in ("CompileTime", "ExecuteTime") if name in self.samples]
        return "".join([self.counter("CachedCompile"), *blocks, self.counter("MarkStep")])


def train(chance, steps, every=1, header=True, compiles=(0,), typical=10 * MS, each_step=None, process=None):
    """A process that ran so many steps, and its reports."""
    process, reports = process or Process(), []
    for step in range(steps):
        compile = chance.randrange(900 * MS, 1100 * MS) if step in compiles else None
        process.step(int(typical * chance.uniform(0.95, 1.05)), compile)
        if each_step:
            each_step(process, step)
        if (step + 1) % every == 0 or step + 1 == steps:
            reports.append(process.report(header and every == 1))
    return process, reports


def xla_dist(chance, outputs):
    """The workers' lines under xla_dist's prefix, each worker's in order but mixed with the others'."""
    lines = [iter(output.splitlines()) for output in outputs]
    turns = [n for n, output in enumerate(outputs) for _ in output.splitlines()]
    chance.shuffle(turns)
    return "".join(f"2021-03-09 14:00:30 10.0.{n // 200}.{n % 200} [{n}] {next(lines[n])}\n" for n in turns)
