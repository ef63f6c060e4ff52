"""`runs` on ten times as many runs."""

from benchmarks.harness import MB, in_turns, row, xlalens
from tests.fleet_simulator import write_month


def many_runs(scratch):
    few, many = in_turns(
        *(xlalens("runs", write_month(scratch / str(count), count)) for count in (100, 1000)), repeats=2
    )
    work = f"`runs`, 1,000 small runs, in {many.memory / MB:.0f} MB of memory"
    ratio = f"{many.seconds / few.seconds:.1f}"
    row(work, f"{many.seconds:.1f} s", f"100: {few.seconds:.1f} s", ratio, "at most 11, under 400 MB")
