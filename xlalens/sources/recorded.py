"""The files that `xlalens record` keeps beside a job's output.

`output.log.times` has a line for each piece of output: the offset in `output.log` at which it ends, and when it came.
Its first line, with the offset 0, is the job's start.
"""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from xlalens.model.places import END
from xlalens.sources.entries import Entry
from xlalens.sources.paths import Source

OUTPUT = "output.log"
TIMES = f"{OUTPUT}.times"
DESCRIPTION = "xlalens-record.json"

#: A line, or one drawing of a progress bar.
_PIECE = re.compile(rb"([^\r\n]*)(\r\n|\n|\r|\Z)")
_STAMP = re.compile(rb"(\d{1,18}) (\S+)\r?\n")


def only_logs(sources: list[Source]) -> list[Source]:
    return [source for source in sources if os.path.basename(source.name) not in (TIMES, DESCRIPTION)]


def with_times(sources: list[Source]) -> list[Source]:
    """Joins each recorded output to its times."""
    by_name = {source.name: source for source in sources}
    found = []
    for source in only_logs(sources):
        name, times = os.path.basename(source.name), f"{source.name}.times"
        if name == OUTPUT and (times in by_name or os.path.isfile(times)):
            found.append(replace(source, times=by_name.get(times) or Source(times)))
        else:
            found.append(source)
    return found


def timed_lines(blocks: Iterable[bytes], times: Source) -> Iterator[Entry]:
    """Each block is whole lines."""
    with times.open() as file:
        stamps = ((int(found[1]), found[2].decode(errors="replace")) for found in map(_STAMP.fullmatch, file) if found)
        line, offset = 1, 0
        until, time = next(stamps, (0, ""))
        if time and not until:
            yield Entry(1, "", time)
        for block in blocks:
            for piece in _PIECE.finditer(block):
                while until < offset + piece.end(1):
                    until, time = next(stamps, (END, ""))
                ends_line = piece[2].endswith(b"\n")
                if piece[1] or ends_line:
                    yield Entry(line, piece[1].decode(errors="replace"), time)
                line += ends_line
            offset += len(block)
