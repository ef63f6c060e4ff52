"""Reads a log a second time, for its lines themselves."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlalens.collect.log import Log
from xlalens.framing.clock import Moment, moment, time_of
from xlalens.framing.launchers import Label, launchers_for
from xlalens.framing.loggers import split_prefix
from xlalens.framing.separate import separate
from xlalens.records.common import LINE_BITS, Evidence
from xlalens.records.secrets import masked
from xlalens.sources.chunks import Reader
from xlalens.sources.paths import Source

_CONTEXT, _MOST_EVIDENCE, _WIDEST = 8, 40, 500


class Line(NamedTuple):
    file: str
    line: int
    worker: str | None
    #: Its own time, or else the last that its stream gave.
    time: str | None
    text: str


def read_lines(source: Source, log: Log, workers_only: bool = False, near: Sequence[range] = ()) -> Iterator[Line]:
    """The lines of the streams that `log` holds, without their prefixes. With `near`, only lines with those numbers."""
    workers = {
        each.label: each.worker
        for each in log.origins
        if each.file == source.name and (each.worker or not workers_only)
    }
    reader, known, before = Reader(source), None, 0
    times: dict[Label, str | None] = {}
    for chunk in reader:
        known, data = known or launchers_for(reader.head, log.prefix), chunk.read()
        offset, before = before, before + (0 if chunk.numbers else data.count(b"\n"))
        if near and all(offset >= each.stop for each in near):
            return
        if near and not chunk.numbers and not any(each.start <= before + 1 and offset < each.stop for each in near):
            continue
        found = []
        for label, stream in separate(data, known, chunk.numbers)[0].items():
            numbers = stream.numbers + offset
            lines = numbers % (1 << LINE_BITS)
            wanted = (
                np.any([(lines >= each.start) & (lines < each.stop) for each in near], axis=0) if near else lines >= 0
            )
            for index in np.flatnonzero(wanted).tolist() if label in workers else ():
                times[label] = time_of(stream, index) or times.get(label)
                text = split_prefix(stream.line(index))[1].decode(errors="replace")
                found.append((numbers[index], Line(source.name, int(lines[index]), workers[label], times[label], text)))
        yield from (line for _, line in sorted(found, key=lambda pair: pair[0]))


def surroundings(log: Log, evidence: Sequence[Evidence]) -> dict[Evidence, list[Line]]:
    """For each piece of evidence, its worker's lines around it. Each file is read once more, up to the last of them."""
    found, reach = {}, 4 * _CONTEXT * min(len(log.hosts) + 1, 512)
    for source in log.sources:
        own = [each for each in evidence[:_MOST_EVIDENCE] if each.file == source.name]
        lines = (
            list(read_lines(source, log, near=[range(each.line - reach, each.line + reach) for each in own]))
            if own
            else []
        )
        for each in own:
            worker = next((line.worker for line in lines if line.line == each.line), None)
            nearby = (line for line in lines if line.worker == worker and abs(line.line - each.line) <= reach)
            kept = list(around(nearby, each.line, _CONTEXT))[: 10 * _CONTEXT]
            found[each] = [line._replace(text=masked(line.text[: 8 * _WIDEST])[:_WIDEST]) for line in kept]
    return found


def between(lines: Iterable[Line], since: Moment | None, until: Moment | None) -> Iterator[Line]:
    for line in lines:
        when = moment(line.time)
        if when and not (since and when.before(since)) and not (until and until.before(when)):
            yield line


def around(lines: Iterable[Line], number: int, context: int) -> Iterator[Line]:
    """The lines at a number, and so many on either side. Where none is at it, around where it would be."""
    before: deque[Line] = deque(maxlen=context)
    last, left = None, None
    for line in lines:
        # An export's lines may run backwards in the file.
        if left is None and (
            line.line == number or (last is not None and min(last, line.line) < number < max(last, line.line))
        ):
            yield from before
            left = context
        if left is None:
            before.append(line)
        elif line.line == number or (left := left - 1) >= 0:
            yield line
        else:
            return
        last = line.line
    if left is None and last is not None and last < number:
        yield from before
