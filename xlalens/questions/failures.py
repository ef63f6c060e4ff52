"""The questions about how a run ended. They don't load pandas."""

import os
from dataclasses import replace

from xlalens.analysis.postmortem import result
from xlalens.analysis.postmortem.unusual import Baseline
from xlalens.collect.formats import Wanted
from xlalens.questions.reading import FAILURES, Loaded, load
from xlalens.sources.remote import is_url


def postmortem(loaded: Loaded, baseline: Loaded | None = None) -> result.Postmortem:
    good = Baseline(baseline.run, baseline.read_lines) if baseline else None
    return result.postmortem(loaded.run, loaded.flags.prefix, good)


def with_programs(loaded: Loaded, found: result.Postmortem) -> Loaded | None:
    """The run read again with what each worker compiled, if that may explain its hang. A pipe can't be read again."""
    is_hang = found.cause is not None and found.cause.kind in ("hang", "diverged")
    if not is_hang or not all(os.path.isfile(each) or is_url(each) for each in loaded.run.inputs):
        return None
    return load(loaded.run.paths, loaded.flags, Wanted(every_step=False))


def load_baseline(path: str, like: Loaded) -> Loaded:
    """A good run, read as the failed one was. Its steps may be too few for --step to match."""
    return load([path], replace(like.flags, step=None, reread=True), FAILURES)
