"""Reads a log a second time, for its lines themselves."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xlalens.collect.log import Log
from xlalens.framing.clock import Moment, moment, time_of
from xlalens.framing.launchers import Label, Launcher, launchers_for
from xlalens.framing.loggers import split_prefix
from xlalens.framing.separate import separate
from xlalens.records.common import file_line
from xlalens.sources.chunks import Reader
from xlalens.sources.paths import Source


class Line(NamedTuple):
    file: str
    line: int
    worker: str | None
    #: Its own time, or else the last that its stream gave.
    time: str | None
    text: str


def read_lines(
    source: Source, log: Log, prefix: Launcher | None, workers_only: bool, near: range | None = None
) -> Iterator[Line]:
    """The lines of the streams that `log` holds, without their prefixes. With `near`, only lines with those numbers."""
    workers = {
        each.label: each.worker
        for each in log.origins
        if each.file == source.name and (each.worker or not workers_only)
    }
    reader, known, before = Reader(source), None, 0
    times: dict[Label, str | None] = {}
    for chunk in reader:
        known, data = known or launchers_for(reader.head, prefix), chunk.read()
        offset, before = before, before + (0 if chunk.numbers else data.count(b"\n"))
        if near and not chunk.numbers and before + 1 < near.start:
            continue
        if near and offset >= near.stop:
            return
        found = []
        for label, stream in separate(data, known, chunk.numbers)[0].items():
            for index, number in enumerate((stream.numbers + offset).tolist() if label in workers else ()):
                if not near or file_line(number) in near:
                    times[label] = time_of(stream, index) or times.get(label)
                    text = split_prefix(stream.line(index))[1].decode(errors="replace")
                    found.append((number, Line(source.name, file_line(number), workers[label], times[label], text)))
        yield from (line for _, line in sorted(found, key=lambda pair: pair[0]))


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
