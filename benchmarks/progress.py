"""`report` on simulated logs of a job's own step lines, against a plain Python loop."""

import json
import random
import sys
from datetime import datetime, timedelta

from benchmarks.harness import MB, in_turns, size_of, speeds, xlalens

_LOOP = r"""
import re, sys
search = re.compile(r"(\d\d:\d\d:\d\d).* step (\d+) .*loss ([\d.]+)").search
for line in open(sys.argv[1]):
    search(line)
"""


def lines():
    chance = random.Random(0)
    for step in range(10**9):
        now, x = datetime(2025, 3, 9) + timedelta(seconds=step / 4), chance.random()
        yield (
            now,
            f"step {step} | loss {7 * x:.4f} | lr {x / 1000:.2e} | grad_norm {3 * x:.3f} | {9000 + 90 * x:.0f} tokens/s",
        )
        for _ in range(3):
            yield (
                now,
                f"loader: fetched shard {chance.getrandbits(48):x} of the corpus in {chance.random() * 90:.1f} ms",
            )


def write(path, size, form):
    with open(path, "w") as file:
        written = 0
        for now, text in lines():
            written += file.write(form(now, text))
            if written >= size:
                return path


def own_lines(scratch):
    for work, size, form in (
        ("500 MB of a job's own step lines and chatter", 500, lambda now, text: f"{now:%F %T.%f} INFO {text}\n"),
        (
            "100 MB of the same in docker's JSON",
            100,
            lambda now, text: json.dumps({"log": f"{text}\n", "stream": "stdout", "time": f"{now:%FT%T.%f}Z"}) + "\n",
        ),
    ):
        path = write(scratch / "job.log", size * MB, form)
        ours, loop = in_turns(xlalens("report", path), [sys.executable, "-c", _LOOP, path])
        speeds(
            f"`report`, {work}",
            size_of(path) / ours.seconds,
            "a loop with one regex",
            size_of(path) / loop.seconds,
            "0.5",
        )
