"""Simulated logs of large pods and sick jobs, against xlalens's first release."""

import random
import subprocess
from datetime import datetime, timedelta

from benchmarks.harness import MB, ROOT, in_turns, row, size_of, times, xlalens
from tests.printer import MS, Process

FIRST_RELEASE = "fa32e0e"
_FALLOUT = "RuntimeError: Connection closed by peer [10.0.0.9]:4100"
_FATAL = "KeyError: 'input_ids'"
chance = random.Random(0)


def stamp(second):
    return f"{datetime(2025, 6, 1) + timedelta(seconds=second)}"


def from_worker(worker, second, text):
    label = f"{stamp(second)} 10.1.{worker >> 8}.{worker & 255} [{worker}] "
    return "".join(label + line for line in text.splitlines(keepends=True))


def step(number):
    return f"completed step: {number}, seconds: {chance.uniform(1, 1.05):.3f}, loss: {chance.uniform(2, 3):.3f}\n"


def raised(error):
    frame = '  File "/srv/job/train.py", line 41, in main\n    batch = next(loader)\n'
    return f"Traceback (most recent call last):\n{frame}{error}\n"


def short_run(steps):
    """A few steps, and the report at their end."""
    job = Process()
    for number in range(steps):
        job.step(chance.randrange(2 * MS, 3 * MS), None if number else chance.randrange(200 * MS, 300 * MS))
    return "".join(map(step, range(steps))) + job.short_report()


def wide(workers):
    last = 327_680 // workers
    for number in range(last):
        yield from (from_worker(worker, number, step(number)) for worker in range(workers))
    yield from_worker(3, last, raised(_FATAL))


def restarts(attempts):
    for attempt in range(attempts):
        yield f'{stamp(30 * attempt)}  [] Command to distribute: "python" "/srv/job/train.py"\n'
        yield from (from_worker(worker, 30 * attempt + 5, short_run(3)) for worker in range(4))
        yield from (from_worker(each, 30 * attempt + 9, raised(_FALLOUT if each else _FATAL)) for each in range(4))


def cleared(count):
    return (Process().step(chance.randrange(2 * MS, 3 * MS)).short_report() for _ in range(count))


def compiles(count):
    for size in range(1, count + 1):
        logger = f"WARNING:{stamp(size)},500:jax._src.dispatch:198:"
        arguments = f"(ShapedArray(float32[4,{size}]),). Argument mapping: (UnspecifiedValue,)."
        yield f"{logger} Compiling jit(decode) with global shapes and types {arguments}\n"
        yield f"{logger} Finished XLA compilation of jit(decode) in {chance.random():.9f} sec\n"


def storm(count):
    for number in range(count):
        progress = step(number // 80) if number % 80 < 8 else ""
        yield from_worker(number % 8, number // 40, progress + raised(f"OSError: /data/{number}.png is truncated"))
    yield from (from_worker(worker, count // 40, step(count // 80) + step(count // 80 + 1)) for worker in range(8))


def write(path, lines):
    with open(path, "w") as file:
        file.writelines(lines)
    return path


def write_files(folder, workers):
    folder.mkdir()
    for worker in range(workers):
        write(folder / f"worker-{worker}.log", [short_run(5), raised(_FATAL if worker == 3 else _FALLOUT)])
    return folder


def first_release(folder):
    """A folder in which `python -m xlalens` is the first release. It takes the project's git history."""
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "xlalens", "grammars"], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    (folder / "grammars").rename(folder / "xlalens/grammars")
    return folder


def wide_pod(scratch):
    narrow, widest = (write(scratch / f"{workers}.log", wide(workers)) for workers in (64, 4096))
    for command in ("postmortem", "report"):
        few, many = in_turns(xlalens(command, narrow), xlalens(command, widest))
        times(f"`{command}`, {size_of(widest) / MB:.0f} MB from 4,096 workers", many, "64 workers", few, "at most 4")


def sick_jobs(scratch):
    old = first_release(scratch / "old")
    for command, work, path in (
        ("postmortem", "4,000 files", write_files(scratch / "files", 4000)),
        ("postmortem", "1,000 restarts", write(scratch / "restarts.log", restarts(1000))),
        ("report", "20,000 cleared reports", write(scratch / "cleared.log", cleared(20_000))),
        ("recompiles", "50,000 compiles", write(scratch / "compiles.log", compiles(50_000))),
        ("postmortem", "200,000 tracebacks", write(scratch / "storm.log", storm(200_000))),
    ):
        now, before = in_turns(
            xlalens(command, path), ["sh", "-c", 'cd "$0" && exec "$@"', old, *xlalens(command, path)]
        )
        peer = f"the first release: {before.seconds:.1f} s"
        row(
            f"`{command}`, {work}",
            f"{now.seconds:.1f} s",
            peer,
            f"{before.seconds / now.seconds:.1f} times as fast",
            "4",
        )
