"""Turns `--since` and `--until` into times of the run."""

import re
from datetime import datetime

import numpy as np

from xlalens.model.common import XlalensError
from xlalens.model.places import END
from xlalens.model.run import Run
from xlalens.model.time import DATE, DAY, HOUR, SECOND, SOME_LEAP_YEAR, YEAR, Time, in_nearest_year

_GIVEN = re.compile(
    r"(?:(?:(?P<year>\d{4})[-/]?)?(?P<month>\d\d)[-/]?(?P<day>\d\d)[ T_])?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d{1,9})?)?Z?"
)


def time_span(run: Run, since: str | None, until: str | None) -> range | None:
    """Nanoseconds by the log's own clock. A time stands for its whole second, or without seconds its whole minute."""
    if not since and not until:
        return None
    times = [time for attempt in run.attempts for time in (attempt.start, attempt.end) if time] or [Time(0, 0)]
    first, last = min(times), max(times)
    start, stop = -END, END
    if since:
        start, _ = _resolved("--since", since, first, last, first.local - HOUR)
    if until:
        end, length = _resolved("--until", until, first, last, start - 60 * SECOND if since else first.local)
        stop = end + length
    return range(start, stop)


def _resolved(flag: str, text: str, first: Time, last: Time, not_before: int) -> tuple[int, int]:
    """A time without a date is the first such from `not_before` on, unless that is further from the run."""
    found = _GIVEN.fullmatch(text.strip())
    parts = {name: int(value) for name, value in found.groupdict().items() if value} if found else {}
    try:
        given = datetime(**{"year": SOME_LEAP_YEAR, "month": 1, "day": 1, "hour": -1} | parts)  # type: ignore[arg-type]
    except ValueError:
        example = "14:01, 14:01:30 or '2025-03-09 14:01:30'"
        raise XlalensError(f"{flag} takes a time such as {example}, not {text!r}.") from None
    ns = int((given - datetime(1970, 1, 1)).total_seconds()) * SECOND
    length = SECOND if "second" in parts else 60 * SECOND
    if "year" in parts and first.known & YEAR:
        return ns, length
    if "day" in parts and first.known & DATE:
        return int(in_nearest_year(np.array([min(max(ns, -END), END)]), first.local)[0]), length
    following = not_before + (ns - not_before) % DAY
    is_nearer_before = following - last.local > first.local - (following - DAY)
    return (following - DAY if following > last.local and is_nearer_before else following), length
