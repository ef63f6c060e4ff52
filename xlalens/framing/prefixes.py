"""Reads the prefixes of a chunk's lines: who wrote each, when, and where its own text starts."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import count, repeat

import numpy as np

from xlalens.framing.cells import cells, distinct, table_of
from xlalens.framing.clock import field_times, leading_times
from xlalens.framing.launchers import CONTAINER_STAMP, CUSTOM, STAMP, Launcher, read_label
from xlalens.framing.stream import Stream, offsets_of_byte
from xlalens.model.arrays import Bools, Ints, Rows, joined_rows
from xlalens.model.forms import ZEROED
from xlalens.model.places import UNLABELLED, Label
from xlalens.model.time import TIME
from xlalens.sources.entries import Wrapping

#: Markdown's quote marks, which come before everything else in a quoted paste.
_QUOTE = r"(?:> ?){0,3}"
#: An escape or a set, which stay, or the opening of a group that captures.
_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|[^\]\\])*\])|\((?:\?P<\w+>|(?!\?))")
_WRAPPED = re.compile(rb"[\d.%=; dhmsuKMGTPB]+")
#: Fewer lines than this are quicker matched one by one.
_FEW = 2000
_LONGEST_IN_BULK = 128
#: A time in whole seconds, and the space after it.
_TIME, _TIME_WIDTH = re.compile(rb"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d "), 20
#: How a time can start: with its year, a bracket, or the name of a month.
_STAMP_OPENINGS = b"12[ADFJMNOS"

_read_label = lru_cache(1 << 14)(read_label)


@cache
def _matcher(known: tuple[Launcher, ...]) -> Callable[[bytes, int, int], re.Match[bytes] | None]:
    """Its groups are: an empty one after any quote marks, the outer labels, and those after a time within them."""
    plain = {each.name: _GROUP.sub(lambda found: found[1] or "(?:", each.prefix) for each in known}
    custom = plain.pop(CUSTOM, None)
    nested = f"(?:{'|'.join(plain.values())})"
    outer = f"{custom}{nested}{{0,3}}|{nested}{{1,4}}" if custom else f"{nested}{{1,4}}"
    labelled = f"(?:{STAMP} ){{0,2}}({outer})(?:{STAMP} ({nested}{{1,3}})|{CONTAINER_STAMP}(?: |$))?"
    return re.compile(f"{_QUOTE}()(?:{labelled}|{CONTAINER_STAMP}(?: |$))".encode(), re.MULTILINE).match


def _timeless(found: re.Match[bytes]) -> bytes:
    """A line's prefixes with their times zeroed, which is the same for all lines of one label."""
    text = found.string
    prefix = text[found.start(1) : found.start(2)].translate(ZEROED) + found[2] if found[2] else b""
    if found[3]:
        prefix += text[found.end(2) : found.start(3)].translate(ZEROED) + found[3]
    return prefix


class Prefixes:
    def __init__(self, whole: Stream, known: tuple[Launcher, ...], wrapping: Wrapping | None) -> None:
        self._whole, self._known, self._wrapping = whole, known, wrapping
        self._data, self._whole_label = np.frombuffer(whole.text, np.uint8), _whole_label_reader(known)
        self.labels: defaultdict[Label, int] = defaultdict(count().__next__)
        #: Each line's label, as its number in `labels`, and the offset of its own text.
        self.by_line = np.full(len(whole), self.labels[UNLABELLED], np.int64)
        self.text_starts = whole.starts[:-1].copy()
        self.any_found = False
        #: Each line's time, as an index into these tables taken together. The first stands for none.
        self._tables = [np.zeros(1, TIME)]
        self._time_indexes = np.zeros(len(whole), np.int64)
        if wrapping:
            self._unwrap(wrapping)
        candidates = self._candidates()
        # A prefix that is only common may stand anywhere among the others, which the bulk reader can't see.
        if (
            len(candidates) > _FEW
            and not wrapping
            and not any(each.least_share or each.name == CUSTOM for each in known)
        ):
            candidates = self._read_in_bulk(candidates)
        self._read_each(candidates)
        # A logger's time counts only where no launcher or container gave one.
        untimed = np.flatnonzero(self._time_indexes == 0)
        self._take_leading_times(untimed, self.text_starts[untimed])
        if len(self.labels) > 1:
            self._rejoin_wrapped()

    def times(self, lines: Ints | None = None) -> Rows | None:
        if len(self._tables) == 1:
            return None
        return joined_rows(self._tables).take(self._time_indexes if lines is None else self._time_indexes[lines])

    def _set_times(self, lines: Ints, table: Rows, indexes: Ints) -> None:
        given = (table["known"] > 0)[indexes]
        if given.any():
            self._time_indexes[lines[given]] = sum(map(len, self._tables)) + indexes[given]
            self._tables.append(table)

    def _take_leading_times(self, lines: Ints, starts: Ints) -> None:
        chosen, times = leading_times(self._whole.text, starts, self._whole.starts[lines + 1])
        self._set_times(lines[chosen], times, np.arange(len(chosen)))

    def _unwrap(self, wrapping: Wrapping) -> None:
        self.by_line[:] = [self.labels[label] for label in wrapping.labels]
        if any(wrapping.times):
            lines = np.arange(len(self._whole))
            self._set_times(
                lines, field_times(table_of([time.encode(errors="replace") for time in wrapping.times])), lines
            )

    def _candidates(self) -> Ints:
        openings = np.zeros(256, bool)
        openings[list(b">" + _STAMP_OPENINGS + b"".join(launcher.openings for launcher in self._known))] = True
        first = self._data[self.text_starts]
        chosen = np.flatnonzero(openings[first])
        if any(each.name == CUSTOM for each in self._known):
            return chosen
        # Of the lines that open with a capital, only those that go on as `Mar 09` can have a prefix.
        capital = (first[chosen] >= ord("A")) & (first[chosen] <= ord("Z"))
        return chosen.compress(~capital | (self._byte_at(self.text_starts[chosen] + 3) == ord(" ")))

    def _byte_at(self, offsets: Ints) -> Ints:
        return self._data.take(offsets, mode="clip").astype(np.int64)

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

    def _read_each(self, lines: Ints) -> None:
        whole, known = self._whole, self._known
        stops = whole.starts[lines + 1] - (self._data[whole.starts[lines + 1] - 1] == ord("\n"))
        matches = map(_matcher(known), repeat(whole.text), whole.starts[lines].tolist(), stops.tolist())
        outers = list(self.labels)
        has_custom = known[0].name == CUSTOM
        seen: dict[object, tuple[int, int | None]] = {}
        rows = []
        for line, outer, found in zip(lines.tolist(), self.by_line[lines].tolist(), matches, strict=True):
            if not found:
                continue
            start, (labels_start, labels_end), end = found.start(1), found.span(2), found.end()
            # A user's prefix may take in the time.
            key = (outer, found[0]) if has_custom else (outer, found[2], found[3])
            if key not in seen:
                label, time = _read_label(
                    found[0][start - found.start() :] if has_custom else _timeless(found), known, outers[outer]
                )
                seen[key] = self.labels[label], time
            number, time = seen[key]
            if time is not None:
                start += time
            elif labels_start == start:
                start = labels_end
            rows.append((line, number, start, end))
        if rows:
            chosen, labels, time_starts, ends = np.array(rows, np.int64).T
            self.by_line[chosen], self.text_starts[chosen] = labels, ends
            untimed = self._time_indexes[chosen] == 0
            self._take_leading_times(chosen[untimed], time_starts[untimed])
            self.any_found = True

    def _read_in_bulk(self, lines: Ints) -> Ints:
        """Most prefixes end just after a line's first `]`, and a chunk has few distinct ones if their times are set
        aside. So each is matched once. Returns the lines that this doesn't settle.
        """
        text, data = self._whole.text, self._data
        brackets, starts = np.append(offsets_of_byte(text, ord("]")), len(text)), self._whole.starts[lines]
        stops = brackets[brackets.searchsorted(starts)] + 2
        near = (stops - starts < _LONGEST_IN_BULK) & (stops < self._whole.starts[lines + 1])
        rest, lines, starts, stops = lines[~near], lines[near], starts[near], stops[near]
        stamped = data[starts] - np.uint8(ord("0")) < 10
        stamps = cells(text, starts, starts + _TIME_WIDTH * stamped)
        wide = stamps.view(np.uint64)
        changes = np.append(True, (wide[1:] != wide[:-1]).any(axis=1))[: len(wide)]
        written = stamps[changes].view(f"S{stamps.shape[1]}").ravel().tolist()
        is_time = np.array([bool(_TIME.fullmatch(each)) for each in written], bool)
        by_time = changes.cumsum() - 1
        label_starts = starts + _TIME_WIDTH * stamped
        prefixes, by_prefix = distinct(cells(text, label_starts, stops))
        dated = np.zeros(len(prefixes), bool)
        dated[by_prefix[stamped]] = True
        read = [self._settled(prefix, with_time) for prefix, with_time in zip(prefixes, dated.tolist(), strict=True)]
        labels, lengths = (np.array(column, np.int64)[by_prefix] for column in zip(*read, (0, 0), strict=True))
        ends = label_starts + lengths
        sure = (labels >= 0) & (dated[by_prefix] == stamped) & (is_time[by_time] == stamped) & ~self._may_go_on(ends)
        chosen = lines[sure]
        self.by_line[chosen], self.text_starts[chosen] = labels[sure], ends[sure]
        self._set_times(chosen, field_times(stamps[changes]), by_time[sure])
        return np.sort(np.concatenate([rest, lines[~sure]]))

    def _may_go_on(self, ends: Ints) -> Bools:
        """Whether what follows a label may be another, or a container's time."""
        data = self._data
        first = data[ends]
        goes_on: Bools = (
            (first == ord("[")) | (first == ord("(")) | ((first == ord(" ")) & (data[ends - 1] != ord(" ")))
        )
        years = np.flatnonzero(first == ord("2"))
        goes_on[years] = self._byte_at(ends[years] + 4) == ord("-")
        return goes_on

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
