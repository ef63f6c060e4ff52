import sys
import tempfile
from pathlib import Path

from benchmarks import graphs, reports
from benchmarks.harness import row

BENCHMARKS = {
    "reports": reports.per_step_reports,
    "parse": graphs.full_parse,
    "recompiles": graphs.repeated_graphs,
    "diff": graphs.diff_growth,
}

row("work", "xlalens", "peer", "ratio", "target")
row(*["---"] * 5)
for name in sys.argv[1:] or BENCHMARKS:
    with tempfile.TemporaryDirectory() as scratch:
        BENCHMARKS[name](Path(scratch))
