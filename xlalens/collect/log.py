"""Everything that was read, by worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from xlalens.collect.origin import Origin
from xlalens.collect.segments import Segment
from xlalens.framing.launchers import Launcher
from xlalens.records.common import Problem, XlalensError
from xlalens.records.wording import id_ranges, listed
from xlalens.sources.paths import Source


@dataclass(frozen=True)
class Log:
    #: The paths as they were given, and the files that they led to.
    files: list[str]
    inputs: list[str]
    #: What it takes to read lines again.
    sources: list[Source]
    prefix: Launcher | None
    origins: list[Origin]
    #: Each worker's host, in the natural order of the ids.
    hosts: dict[str, str | None]
    segments: list[Segment]
    problems: list[Problem]

    @property
    def name(self) -> str:
        """The input, as messages call it."""
        return listed(["standard input" if file == "-" else file for file in self.files], 3) or "the input"

    def only(self, workers: Sequence[str] = (), segment: int | None = None) -> Log:
        """The part that these workers wrote, and of their segments the one with this number (-1 is the last)."""
        log = self
        if workers:
            chosen = {name for asked in workers for name in self._matching(asked)}
            log = replace(
                log,
                origins=[origin for origin in log.origins if origin.worker in chosen or origin.worker is None],
                hosts={name: host for name, host in log.hosts.items() if name in chosen},
                segments=[each for each in log.segments if each.worker in chosen],
            )
        if segment is not None:
            counts = {each.worker: each.number for each in log.segments}
            kept = [each for each in log.segments if segment in (each.number, each.number - counts[each.worker] - 1)]
            if not kept:
                most = max(counts.values(), default=0)
                known = f"they run from 1 to {most}" if most else "the log has no metric reports to make one"
                raise XlalensError(f"There is no segment {segment}: {known}.")
            log = replace(log, segments=kept)
        return log

    def _matching(self, asked: str) -> list[str]:
        found = [asked] if asked in self.hosts else []
        found = found or [name for name, host in self.hosts.items() if fnmatchcase(name, asked) or host == asked]
        if not found:
            raise XlalensError(f"There is no worker {asked}. The log has: {id_ranges(self.hosts, 12) or 'none'}.")
        return found
