"""Separates a chunk's lines by the worker that wrote them."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from itertools import count, pairwise, repeat

import numpy as np

from xlalens.framing.cells import cells, distinct, groups, joined
from xlalens.framing.launchers import CUSTOM, STAMP, UNLABELLED, Label, Launcher, read_label
from xlalens.framing.stream import Ints, Stream, offsets_of_byte
from xlalens.framing.terminal import clean, split_redraws
from xlalens.records.common import XlalensError

#: Markdown's quote marks, which come before everything else in a quoted paste.
_QUOTE = r"(?:> ?){0,3}"
#: An escape or a set, which stay, or the opening of a group that captures.
_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\])|\((?:\?P<\w+>|(?!\?))")
_WRAPPED = re.compile(rb"[\d.%=; dhmsuKMGTPB]+")
#: Fewer lines than this are quicker matched one by one.
_FEW = 2000
MOST_LABELS = 16_384
_LONGEST_IN_BULK = 128
_PIECE = 3 << 19
#: A time in whole seconds, and the space after it.
_TIME, _TIME_WIDTH = re.compile(f"{STAMP} ".encode()), 20


def separate(
    data: bytes, known: tuple[Launcher, ...], numbers: Sequence[int] | None = None
) -> tuple[dict[Label, Stream], int]:
    """One stream per label, in order of first appearance, and the number of newlines in the chunk."""
    parts: defaultdict[Label, list[Stream]] = defaultdict(list)
    lines = newlines = 0
    for piece in _pieces(data):
        whole = Stream.of(clean(piece))
        own = whole.numbers + lines if numbers is None else np.array(numbers[lines : lines + len(whole)], np.int64)
        whole = Stream(whole.text, own).knowing(whole.starts)
        lines += len(whole)
        newlines = lines - (bool(whole.text) and not whole.text.endswith(b"\n"))
        prefixes = _Prefixes(whole, known)
        for label, stream in (_by_label(whole, prefixes) if len(prefixes.labels) > 1 else {UNLABELLED: whole}).items():
            parts[label] += [stream] if stream.text else []
        check_worker_count(len(parts))
    return {label: split_redraws(Stream.joining(own)) for label, own in parts.items() if own}, newlines


def check_worker_count(labels: int) -> None:
    if labels > MOST_LABELS:
        raise XlalensError(
            f"A file has more than {MOST_LABELS:,} workers or processes, which is the limit. "
            "If you gave --prefix, its groups may be catching text that changes from line to line."
        )


def _pieces(data: bytes) -> Iterator[bytes]:
    """Sorting lines is twice as fast while they fit the processor's cache."""
    start = 0
    while len(data) > 3 * _PIECE and (stop := data.find(b"\n", start + _PIECE) + 1):
        yield data[start:stop]
        start = stop
    yield data[start:]


@cache
def _prefix(known: tuple[Launcher, ...]) -> str:
    """Two groups: the time, if any, and the labels."""
    plain = {each.name: _GROUP.sub(lambda found: found[1] or "(?:", each.prefix) for each in known}
    custom = plain.pop(CUSTOM, None)
    nested = f"(?:{'|'.join(plain.values())})"
    labels = f"{custom}{nested}{{0,3}}|{nested}{{1,4}}" if custom else f"{nested}{{1,4}}"
    return f"{_QUOTE}(?:({STAMP}) )?({labels})"


@cache
def _matcher(known: tuple[Launcher, ...]) -> Callable[[bytes, int, int], re.Match[bytes] | None]:
    return re.compile(_prefix(known).encode(), re.MULTILINE).match


@cache
def _openings(known: tuple[Launcher, ...]) -> Ints:
    openings = np.zeros(256, bool)
    openings[list(b">" + b"".join(launcher.openings for launcher in known))] = True
    return openings


class _Prefixes:
    """Each line's label, the time before it, and where its own text starts."""

    def __init__(self, whole: Stream, known: tuple[Launcher, ...]) -> None:
        self._whole, self._known, self._whole_label = whole, known, _whole_label_reader(known)
        self.labels: defaultdict[Label, int] = defaultdict(count().__next__)
        self.by_line = np.full(len(whole), self.labels[UNLABELLED], np.int32)
        self.text_starts = whole.starts[:-1].copy()
        candidates = np.flatnonzero(_openings(known)[np.frombuffer(whole.text, np.uint8)[self.text_starts]])
        if len(candidates) > _FEW and known[0].name != CUSTOM:
            candidates = self._read_in_bulk(candidates)
        self._read_each(candidates)
        if len(self.labels) > 1:
            self._rejoin_wrapped()

    def _rejoin_wrapped(self) -> None:
        """In a paste, the rest of a long line of percentiles is on a line of its own, without the label."""
        whole, labels = self._whole, self.by_line
        for first in np.flatnonzero((labels[1:] == 0) & (labels[:-1] > 0)).tolist():
            line = first + 1
            while (
                line < len(whole)
                and not labels[line]
                and b"Percentiles:" in whole.line(first, 300)
                and _WRAPPED.fullmatch(whole.line(line, 300))
            ):
                labels[line] = labels[first]
                line += 1

    @cached_property
    def stamps(self) -> Ints:
        return np.empty(len(self._whole), object)

    def _read_each(self, lines: Ints) -> None:
        whole, known, match = self._whole, self._known, _matcher(self._known)
        stops = whole.starts[lines + 1] - (
            np.frombuffer(whole.text, np.uint8)[whole.starts[lines + 1] - 1] == ord("\n")
        )
        matches = map(match, repeat(whole.text), whole.starts[lines].tolist(), stops.tolist())
        seen: dict[bytes, tuple[int, bytes | None]] = {}
        rows = []
        for line, found in zip(lines.tolist(), matches, strict=True):
            if found and found[2]:
                stamp, prefix = found.groups()
                # A user's prefix may take in the time.
                key = found[0] if stamp and known[0].name == CUSTOM else prefix
                if key not in seen:
                    label, time = _read_label(b"%s %s" % (stamp, prefix) if stamp else prefix, known)
                    seen[key] = self.labels[label], time
                rows.append((line, seen[key][0], seen[key][1] or stamp, found.end()))
        if rows:
            chosen, labels, stamps, ends = map(list, zip(*rows, strict=True))
            self.by_line[chosen], self.stamps[chosen], self.text_starts[chosen] = labels, stamps, ends

    def _read_in_bulk(self, lines: Ints) -> Ints:
        """Most prefixes end just after a line's first `]`, and a chunk has few distinct ones if their times are set
        aside. So each is matched once. Returns the lines that this doesn't settle.
        """
        text, data = self._whole.text, np.frombuffer(self._whole.text, np.uint8)
        brackets, starts = np.append(offsets_of_byte(text, ord("]")), len(text)), self._whole.starts[lines]
        stops = brackets[brackets.searchsorted(starts)] + 2
        near = (stops - starts < _LONGEST_IN_BULK) & (stops < self._whole.starts[lines + 1])
        rest, lines, starts, stops = lines[~near], lines[near], starts[near], stops[near]
        stamped = data[starts] - np.uint8(ord("0")) < 10
        times = cells(text, starts, starts + _TIME_WIDTH * stamped).view(np.uint64)
        changes = np.append(True, (times[1:] != times[:-1]).any(axis=1))[: len(times)]
        written = times[changes].view(f"S{8 * times.shape[1]}").ravel().tolist()
        stamps = np.array([each[:-1] if _TIME.fullmatch(each) else None for each in written], object)
        by_time = changes.cumsum() - 1
        label_starts = starts + _TIME_WIDTH * stamped
        prefixes, by_prefix = distinct(cells(text, label_starts, stops))
        dated = np.zeros(len(prefixes), bool)
        dated[by_prefix[stamped]] = True
        read = [self._settled(prefix, with_time) for prefix, with_time in zip(prefixes, dated.tolist(), strict=True)]
        labels, lengths = (np.array(column, np.int64)[by_prefix] for column in zip(*read, (0, 0), strict=True))
        ends = label_starts + lengths
        sure = (labels >= 0) & (dated[by_prefix] == stamped) & (stamps.astype(bool)[by_time] == stamped)
        # What follows may be another launcher's label.
        sure &= (
            (data[ends] != ord("["))
            & (data[ends] != ord("("))
            & ((data[ends] != ord(" ")) | (data[ends - 1] == ord(" ")))
        )
        chosen = lines[sure]
        self.by_line[chosen], self.stamps[chosen], self.text_starts[chosen] = (
            labels[sure],
            stamps[by_time[sure]],
            ends[sure],
        )
        return np.concatenate([rest, lines[~sure]])

    def _settled(self, prefix: bytes, with_time: bool) -> tuple[int, int]:
        """The label's number and its length, or -1."""
        label = self._whole_label(prefix, with_time)
        return (self.labels[label], len(prefix)) if label else (-1, 0)


@cache
def _whole_label_reader(known: tuple[Launcher, ...]) -> Callable[[bytes, bool], Label | None]:
    @lru_cache(1 << 14)
    def read(prefix: bytes, with_time: bool) -> Label | None:
        """The label, if it takes up all of this text."""
        line = b"0000-00-00 00:00:00 " * with_time + prefix
        found = _matcher(known)(line, 0, len(line))
        return read_label(line, known)[0] if found and found.span(2) == (len(line) - len(prefix), len(line)) else None

    return read


def _by_label(whole: Stream, prefixes: _Prefixes) -> dict[Label, Stream]:
    order, edges = groups(prefixes.by_line, len(prefixes.labels))
    starts = prefixes.text_starts[order]
    text, places = joined(whole.text, starts, whole.starts[order + 1] - starts)
    numbers, stamps = whole.numbers[order], prefixes.stamps[order]
    streams = []
    for label, (first, stop) in zip(prefixes.labels, pairwise(edges), strict=True):
        # A file's last line may be nothing but a prefix.
        stop -= stop > first and places[stop] == places[stop - 1]
        if stop > first:
            stream = Stream(text[places[first] : places[stop]], numbers[first:stop], stamps[first:stop])
            streams.append((order[first], label, stream.knowing(places[first : stop + 1] - places[first])))
    return {label: stream for _, label, stream in sorted(streams, key=lambda each: each[0])}


_read_label = lru_cache(1 << 14)(read_label)
