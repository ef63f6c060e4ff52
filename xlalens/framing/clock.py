"""The time of a line, from its launcher's prefix or its logger's."""

import re
from datetime import datetime, timezone
from typing import NamedTuple

from xlalens.framing.loggers import split_prefix
from xlalens.framing.stream import Stream

_WRITTEN = re.compile(r"(?:(?:(\d{4})[-/]?)?(\d\d)[-/]?(\d\d)[ T_])?(\d\d):(\d\d)(?::(\d\d(?:[.,]\d{1,9})?))?(?!\d)")
#: Until absl's logging is set up, it prints seconds since 1970 in place of the time.
_EPOCH = re.compile(r"0000 00:00:(\d{10})")


class Moment(NamedTuple):
    #: The month and the day, where they are given. glog has no year, so years are not compared.
    day: tuple[int, int] | None
    seconds: float

    def before(self, other: "Moment") -> bool:
        return self < other if self.day and other.day else self.seconds < other.seconds


def time_of(stream: Stream, index: int) -> str | None:
    """As `2021-03-09 14:00:30`, or `03-09 14:00:30` where the log has no year."""
    stamp = stream.stamps[index] if stream.stamps is not None else None
    text = (stamp or split_prefix(stream.line(index))[0]).decode(errors="replace")
    if epoch := _EPOCH.search(text):
        return f"{datetime.fromtimestamp(int(epoch[1]), timezone.utc):%Y-%m-%d %H:%M:%S}"
    found = _WRITTEN.search(text)
    if not found or not (found[2] or stamp):
        return None
    date = "-".join(filter(None, found.group(1, 2, 3)))
    return f"{date} {found[4]}:{found[5]}:{(found[6] or '00')[:2]}".strip()


def moment(text: str | None) -> Moment | None:
    found = _WRITTEN.fullmatch((text or "").removesuffix("Z"))
    if not found:
        return None
    seconds = int(found[4]) * 3600 + int(found[5]) * 60 + float((found[6] or "0").replace(",", "."))
    return Moment((int(found[2]), int(found[3])) if found[2] else None, seconds)
