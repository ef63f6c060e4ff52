import json
import subprocess
import sys
from pathlib import Path

from xlalens import Run
from xlalens.collect.read import Settings
from xlalens.questions import reading

ROOT = Path(__file__).resolve().parent.parent
SAMPLES = ROOT / "sample_logs"


def flags(**given):
    """The flags, with any of the settings that have none, such as the size of a chunk."""
    base = Settings(**{name: given.pop(name) for name in ("chunk_size", "pool_from") if name in given})
    return reading.Flags(**given, base=base)


def read(content, wanted=reading.EVERYTHING, **settings):
    """A run from one text, or from a dictionary of texts by file name."""
    files = content if isinstance(content, dict) else {"run.log": content}
    texts = {name: data if isinstance(data, bytes) else "".join(data).encode() for name, data in files.items()}
    return Run(reading.load_texts(texts, flags(**settings), wanted))


def read_path(path, **settings):
    return Run(reading.load([str(path)], flags(**settings)))


def report(content, **options):
    return read(content).report(**options).to_dict()


def figures(document):
    return document["metrics"], document["counters"]


def warnings(document):
    return [finding["rule"] for finding in document["findings"] if finding["severity"] == "warning"]


def cli(*arguments, timeout=120, **options):
    command = [sys.executable, "-m", "xlalens", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=timeout, **options)


def cli_json(*arguments, **options):
    done = cli(*arguments, "--format", "json", **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
