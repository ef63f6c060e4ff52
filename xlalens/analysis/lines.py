"""Picks lines out of a log."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from xlalens.analysis.results import Result
from xlalens.collect.lines import Line, around, between, read_lines
from xlalens.collect.log import Log
from xlalens.collect.read import FAILURES, Settings, read_paths
from xlalens.framing.clock import Moment, moment
from xlalens.records.common import XlalensError

#: How far from a place one worker's lines are looked for, as a multiple of the context.
_REACH = 5000


@dataclass(frozen=True)
class Query:
    #: Each path, with the line to show the surroundings of, if any.
    places: Sequence[tuple[str, int | None]]
    workers: Sequence[str] = ()
    segment: int | None = None
    since: str | None = None
    until: str | None = None
    context: int = 20


@dataclass(frozen=True)
class Lines(Result):
    lines: list[Line]


def select_lines(query: Query, settings: Settings) -> tuple[Log, Iterator[Line]]:
    """Reads the log once to learn who wrote what. Returns it with the lines, which are read as they are taken."""
    since, until = _moment("--since", query.since, 0), _moment("--until", query.until, 59)
    log = read_paths([path for path, _ in query.places], replace(settings, topics=FAILURES, reread=True))
    log = log.only(query.workers, query.segment)
    return log, _lines(query, log, since, until)


def _lines(query: Query, log: Log, since: Moment | None, until: Moment | None) -> Iterator[Line]:
    count = 0
    for source in log.sources:
        for number in [number for path, number in query.places if path == source.name] or [None]:
            reach = (query.context + 1) * (_REACH if query.workers else 100)
            near = [] if number is None else [range(number - reach, number + reach)]
            found = read_lines(source, log, bool(query.workers), near)
            found = found if number is None else around(found, number, query.context)
            found = between(found, since, until) if since or until else found
            for line in found if query.segment is None else _within_segments(found, log):
                count += 1
                yield line
    if not count:
        timed = " Lines with no time before them are left out by --since and --until." if since or until else ""
        raise XlalensError(f"No line of {log.name} matches.{timed}")


def _within_segments(lines: Iterator[Line], log: Log) -> Iterator[Line]:
    """From each chosen segment's first report to the end of its last."""
    spans = {}
    for each in log.segments:
        ends = [
            *(metric.line + 5 for metric in each.metrics.values()),
            *(counter.line + 1 for counter in each.counters.values()),
        ]
        spans[each.worker, each.file] = range(int(each.lines[0]), max(ends, default=0) + 1)
    return (line for line in lines if line.line in spans.get((line.worker or "", line.file), ()))


def _moment(flag: str, text: str | None, seconds: int) -> Moment | None:
    """A time without seconds stands for its whole minute."""
    found = moment(text)
    if text and not found:
        raise XlalensError(f"{flag} takes a time such as 14:01, 14:01:30 or '2025-03-09 14:01:30', not {text!r}.")
    return found._replace(seconds=found.seconds + seconds) if found and text and text.count(":") == 1 else found
