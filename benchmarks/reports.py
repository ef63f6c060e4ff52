"""`report` on per-step metric reports, against torch_xla's own parser."""

import sys

from benchmarks.harness import MB, ROOT, best_time, in_turns, process, row, size_of, speeds, times, xlalens
from benchmarks.recording import reports, write_folder, write_pod

_PEER = "`parse_metrics_report`"
_PIPED = 20_000 * MB


def peer_speed():
    from torch_xla.debug.metrics_compare_utils import parse_metrics_report

    texts = reports(0)
    return sum(map(len, texts)) / best_time(lambda: [parse_metrics_report(text) for text in texts])


def per_step_reports(scratch):
    folder = write_folder(scratch / "reports")
    size = size_of(folder)
    text, json = in_turns(xlalens("report", folder), xlalens("report", folder, "--format", "json"))
    peer = peer_speed()
    speeds(f"`report`, {size / MB:.0f} MB of reports from 64 workers", size / text.seconds, _PEER, peer, "40")
    speeds("the same as JSON, which has every metric's percentiles", size / json.seconds, _PEER, peer, "")


def interleaved_reports(scratch):
    path = write_pod(scratch / "pod.log")
    size = size_of(path)
    both, one = in_turns(xlalens("report", path, "--jobs", "2"), xlalens("report", path, "--jobs", "1"))
    speeds(f"the same in one xla_dist log of {size / MB:.0f} MB", size / both.seconds, _PEER, peer_speed(), "20")
    times("one core on that log", one, "two cores", both, "")


def piped(scratch):
    path = write_pod(scratch / "pod.log")
    copies = [path] * -(-_PIPED // size_of(path))
    cost = process(["sh", "-c", 'cat "$@" | "$0" -m xlalens report -', sys.executable, *copies])
    work = f"`report`, {size_of(path) * len(copies) / 1000 / MB:.0f} GB of that log through a pipe"
    row(work, f"{cost.seconds:.0f} s, in {cost.memory / MB:.0f} MB", "", "", "under 500 MB")


def start_up(scratch):
    small = xlalens("report", ROOT / "sample_logs/healthy.log.gz")
    pandas, usage, report = in_turns([sys.executable, "-c", "import pandas"], xlalens("--help"), small, repeats=7)
    times("`--help`", usage, "importing pandas", pandas, "at most 1")
    times("a small report", report, "importing pandas", pandas, "at most 2")
