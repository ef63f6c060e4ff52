"""Separates a chunk's lines by the worker that wrote them."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

from xlalens.framing.cells import groups, joined
from xlalens.framing.launchers import Launcher
from xlalens.framing.prefixes import Prefixes
from xlalens.framing.stream import Stream
from xlalens.framing.terminal import clean, split_redraws
from xlalens.model.common import XlalensError
from xlalens.model.places import UNLABELLED, Label
from xlalens.sources.entries import Wrapping

Streams = dict[Label, Stream]

MOST_LABELS = 16_384
WIDE_POD = 256


def separate(
    pieces: Iterable[bytes], known: tuple[Launcher, ...], wrapping: Wrapping | None = None
) -> tuple[Streams, int, bool]:
    """One stream per label, in order of first appearance, the number of newlines, and whether a line follows."""
    parts: defaultdict[Label, list[Stream]] = defaultdict(list)
    lines, unfinished = 0, False
    pending = iter(pieces)
    for piece in pending:
        if len(parts) > WIDE_POD:
            # Each label costs a little in every piece, which outweighs what the cache saves.
            piece = b"".join([piece, *pending])
        whole = Stream.of(clean(piece))
        whole = whole.shifted(lines).knowing(whole.starts)
        lines += len(whole)
        unfinished = bool(whole.text) and not whole.text.endswith(b"\n")
        for label, stream in _by_label(whole, Prefixes(whole, known, wrapping)).items():
            parts[label] += [stream] if stream.text else []
        check_worker_count(len(parts))
    # Each label's parts are let go of as they are joined.
    streams = {
        label: split_redraws(Stream.joining(own).inheriting()) for label in list(parts) if (own := parts.pop(label))
    }
    return streams, lines - unfinished, unfinished


def check_worker_count(labels: int) -> None:
    if labels > MOST_LABELS:
        raise XlalensError(
            f"A file has more than {MOST_LABELS:,} workers or processes, which is the limit. "
            "If you gave --prefix, its groups may be catching text that changes from line to line."
        )


def _by_label(whole: Stream, prefixes: Prefixes) -> Streams:
    if len(prefixes.labels) == 1 and not prefixes.any_found:
        return {UNLABELLED: Stream(whole.text, whole.orders, prefixes.times()).knowing(whole.starts)}
    order, edges = groups(prefixes.by_line, len(prefixes.labels))
    starts = prefixes.text_starts[order]
    text, places = joined(whole.text, starts, whole.starts[order + 1] - starts)
    orders, times = whole.orders[order], prefixes.times(order)
    streams = []
    for label, (first, stop) in zip(prefixes.labels, pairwise(edges), strict=True):
        # A file's last line may be nothing but a prefix.
        stop -= stop > first and places[stop] == places[stop - 1]
        if stop > first:
            own_times = None if times is None else times[first:stop]
            stream = Stream(text[places[first] : places[stop]], orders[first:stop], own_times)
            streams.append((order[first], label, stream.knowing(places[first : stop + 1] - places[first])))
    return {label: stream for _, label, stream in sorted(streams, key=lambda each: each[0])}
