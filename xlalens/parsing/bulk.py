"""Sets aside the lines that make up most of many logs, and that only one format has to see."""

from collections.abc import Sequence

import numpy as np

from xlalens.framing.bundles import Bundle
from xlalens.framing.cells import only_lines, word, words
from xlalens.framing.stream import Stream

_REPORT_OPENINGS = (
    b"Metric: ", b"Counter:", b"  TotalSamples:", b"  Accumulator:", b"  ValueRate:", b"  Rate: ", b"  Percentiles:",
    b"  Value:",
)  # fmt: skip
_INSTRUCTION_OPENING = b"  %"


def without_bulk(bundle: Bundle) -> Sequence[Stream]:
    """Each stream's lines that are plainly neither a metric report's nor a graph's instructions."""
    whole = bundle.whole
    heads = words(whole.text, whole.starts[:-1])
    is_bulk = heads & word(b"\xff" * len(_INSTRUCTION_OPENING)) == word(_INSTRUCTION_OPENING)
    for opening in _REPORT_OPENINGS:
        is_bulk |= heads == word(opening)
    if not is_bulk.any():
        return bundle.streams
    kept = np.flatnonzero(~is_bulk)
    rest = only_lines(whole, kept)
    return [rest.view(share.start, share.stop) for share in bundle.shares(kept)]
