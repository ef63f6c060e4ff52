"""The prefixes with which launchers label each worker's lines."""

import re
from dataclasses import dataclass
from functools import cache

from xlalens.grammar import expand


@dataclass(frozen=True)
class Launcher:
    """One kind of prefix. Its named groups are `worker` and `host`, both optional."""

    name: str
    prefix: str
    sample: str
    near_miss: str
    #: The bytes that can open such a line. Lines that open otherwise are passed over in bulk.
    openings: bytes


@dataclass(frozen=True, order=True, slots=True)
class Label:
    """What the prefixes of a line say about who wrote it."""

    launcher: str = ""
    worker: str = ""
    host: str = ""


UNLABELLED = Label()
#: The time that a launcher may put before its label.
STAMP = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?Z?"
DIGITS = b"0123456789"


@cache
def launchers() -> tuple[Launcher, ...]:
    return (
        Launcher(
            "xla_dist",
            expand("xla_dist", r"(?<=:\d\d )(?:(?P<host><ADDRESS>) \[(?P<worker><ORDINAL>)\]| ?\[\])(?: |$)"),
            sample="2021-03-09 14:00:30 10.0.0.3 [2] text",
            near_miss="2021-03-09 14:00:30 INFO [2] text",
            openings=DIGITS,
        ),
    )


def read_label(prefix: str, known: tuple[Launcher, ...]) -> Label:
    """Decodes a prefix that one of these launchers matched, with the time before it."""
    stamp = re.match(f"{STAMP} ", prefix)
    for launcher in known:
        if found := re.compile(launcher.prefix).match(prefix, stamp.end() if stamp else 0):
            fields = found.groupdict("")
            return Label(launcher.name, fields.get("worker", ""), fields.get("host", ""))
    return UNLABELLED
