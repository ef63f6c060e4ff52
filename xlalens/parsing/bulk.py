"""Sets aside the lines that make up most of many logs, and that only one format has to see."""

import numpy as np

from xlalens.framing.bundles import Bundle
from xlalens.framing.cells import only_lines, word, words

_REPORT_OPENINGS = (
    b"Metric: ", b"Counter:", b"  TotalSamples:", b"  Accumulator:", b"  ValueRate:", b"  Rate: ", b"  Percentiles:",
    b"  Value:",
)  # fmt: skip
_INSTRUCTION_OPENING = b"  %"


def without_bulk(bundle: Bundle) -> tuple[Bundle, list[bool]]:
    """The lines that are plainly neither a metric report's nor a graph's instructions, and which streams have any."""
    whole = bundle.whole
    heads = words(whole.text, whole.starts[:-1])
    is_bulk = heads & word(b"\xff" * len(_INSTRUCTION_OPENING)) == word(_INSTRUCTION_OPENING)
    for opening in _REPORT_OPENINGS:
        is_bulk |= heads == word(opening)
    if not is_bulk.any():
        return bundle, [True] * len(bundle.streams)
    kept = np.flatnonzero(~is_bulk)
    rest = only_lines(whole, kept)
    streams = [rest.view(share.start, share.stop) for share in bundle.shares(kept)]
    return Bundle([stream for stream in streams if stream.text]), [bool(stream.text) for stream in streams]
