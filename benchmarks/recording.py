"""A real run's per-step metric reports, and a simulated pod made of them."""

import random
import re
from datetime import datetime, timedelta
from functools import cache

from sample_logs.record import run
from tests.printer import duration
from xlalens.parsing.amounts import decode

WORKERS, STEPS = 64, 1500
_DURATION = re.compile(r"((?:\d+[dhms]+)*\d+\.\d{3}us)")


@cache
def recording():
    """torch_xla runs on the CPU to make it."""
    output = run("none", "--steps", str(STEPS))
    return output[output.index("[MetricsData") : output.rindex("[MetricsData")]


def reports(worker):
    """Each worker is a little slower than the one before, so that no two print the same durations."""
    parts = _DURATION.split(recording())
    scaled = {text: duration(round(decode(text) * (1 + worker / 1000))) for text in set(parts[1::2])}
    parts[1::2] = [scaled[text] for text in parts[1::2]]
    return re.split(r"(?=\[MetricsData)", "".join(parts))[1:]


def write_folder(folder):
    folder.mkdir()
    for worker in range(WORKERS):
        (folder / f"worker-{worker}.txt").write_text("".join(reports(worker)))
    return folder


def write_pod(path):
    """The same reports under xla_dist's prefix, each worker's lines in order but mixed with the others'."""
    chance = random.Random(0)
    with open(path, "w") as file:
        for second, step in enumerate(zip(*map(reports, range(WORKERS)), strict=True)):
            stamp = f"{datetime(2021, 3, 9) + timedelta(seconds=second)}"
            texts = [report.splitlines(keepends=True) for report in step]
            turns = [worker for worker, lines in enumerate(texts) for _ in lines]
            chance.shuffle(turns)
            lines, labels = list(map(iter, texts)), [f"{stamp} 10.0.0.{n + 2} [{n}] " for n in range(WORKERS)]
            file.write("".join([labels[worker] + next(lines[worker]) for worker in turns]))
    return path
