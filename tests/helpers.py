import json
import subprocess
import sys
from pathlib import Path

from xlalens import Run
from xlalens.collect.read import Settings, read_sources
from xlalens.sources.paths import Source

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "sample_logs"


def read(content, **settings):
    """A run from one text, or from a dictionary of texts by file name."""
    files = content if isinstance(content, dict) else {"run.log": content}
    sources = [
        Source(name, data=data if isinstance(data, bytes) else "".join(data).encode()) for name, data in files.items()
    ]
    return Run(read_sources(sources, Settings(**{"jobs": 1, **settings})))


def report(content, **options):
    return read(content).report(**options).to_dict()


def figures(document):
    return document["metrics"], document["counters"]


def warnings(document):
    return [finding["rule"] for finding in document["findings"] if finding["severity"] == "warning"]


def cli(*arguments, **options):
    command = [sys.executable, "-m", "xlalens", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=120, **options)


def cli_json(*arguments, **options):
    done = cli(*arguments, "--format", "json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
