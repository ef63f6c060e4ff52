"""The questions about how a run ended. They don't load pandas."""

from dataclasses import replace

from xlalens.analysis.postmortem import result
from xlalens.analysis.postmortem.unusual import Baseline
from xlalens.questions.reading import FAILURES, Loaded, load


def postmortem(loaded: Loaded, baseline: Loaded | None = None) -> result.Postmortem:
    good = Baseline(baseline.run, baseline.read_lines) if baseline else None
    return result.postmortem(loaded.run, loaded.flags.prefix, good)


def load_baseline(path: str, like: Loaded) -> Loaded:
    """A good run, read as the failed one was. Its steps may be too few for --step to match."""
    return load([path], replace(like.flags, step=None, reread=True), FAILURES)
