"""`postmortem` on a simulated xla_dist log of step lines and chatter, against a plain Python loop and ripgrep."""

import random
import shutil
import sys
from datetime import datetime, timedelta

from benchmarks.harness import MB, in_turns, size_of, speeds, times, xlalens

WORKERS = 64
_LOOP = r"""
import re, sys
match = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) (\S*) \[(\d*)\] (.*)").match
for line in open(sys.argv[1]):
    match(line)
"""


def write_chatter(path, size):
    chance = random.Random(0)
    with open(path, "w") as file:
        for step in range(10**9):
            now, lines = datetime(2021, 3, 9) + timedelta(seconds=step), []
            stamp, clock = f"{now}", f"{now:%H:%M:%S}"
            for n in chance.sample(range(WORKERS), WORKERS):
                label, x = f"{stamp} 10.0.0.{n + 2} [{n}] ", chance.random()
                lines.append(
                    f"{label}| Training Device=xla:0/{8 * n} Epoch=1 Step={step} Loss={7 * x:.5f} Rate={900 * x:.2f} GlobalRate={400 + x:.2f} Time={clock}\n"
                )
                if x < 0.4:
                    lines.append(
                        f"{label}I0309 {clock}.{int(x * 1e6):06} {4000 + n} loader.cc:88] fetched shard {chance.getrandbits(48):x} in {x * 90:.1f} ms\n"
                    )
            file.write("".join(lines))
            if file.tell() >= size:
                break
        for n in range(WORKERS):
            error = (
                "Ran out of memory in memory space hbm."
                if n == 5
                else "Failed to meet rendezvous 'end': Socket closed (14)"
            )
            file.write(f"{stamp} 10.0.0.{n + 2} [{n}] RuntimeError: {error}\n")
    return path


def chatter(scratch):
    path = write_chatter(scratch / "pod.log", 1000 * MB)
    commands = [xlalens(command, path) for command in ("postmortem", "report", "explain")]
    cost, report, explain, peer = in_turns(*commands, [sys.executable, "-c", _LOOP, path], repeats=5)
    size = size_of(path)
    work = f"`postmortem`, 1 GB xla_dist log, in {cost.memory / MB:.0f} MB of memory"
    loop = size / peer.seconds
    speeds(work, size / cost.seconds, "a loop with one regex", loop, "1")
    if shutil.which("rg"):
        (limit,) = in_turns(["rg", "--count", "Error|Traceback|SIGSEGV|Socket closed", path])
        speeds("the same", size / cost.seconds, "ripgrep, the limit", size / limit.seconds, "")
    work = f"`report` on that log, in {report.memory / MB:.0f} MB of memory"
    speeds(work, size / report.seconds, "the loop", loop, "0.5")
    slower = max(cost, report, key=lambda each: each.seconds)
    times("`explain` on that log", explain, "the slower of those two", slower, "at most 1.5")
