"""Reads files and pipes as they grow, each byte once."""

from __future__ import annotations

import copy
import os
import select
import stat
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

from xlalens.collect.chunk import Task, read_chunk
from xlalens.collect.log import Log
from xlalens.collect.merge import FileMerger
from xlalens.collect.read import Settings, assemble, merge_sources
from xlalens.collect.spool import Spool
from xlalens.framing.launchers import launchers_for
from xlalens.records.common import Problem, XlalensError
from xlalens.sources.chunks import LONGEST_LINE, Chunk, is_plain
from xlalens.sources.decoding import HEAD
from xlalens.sources.paths import STDIN, Source, find_sources, reason
from xlalens.sources.remote import is_url

#: The most that is taken from a pipe between two looks at the clock.
_PIPE_TURN = 32 << 20


class _Growing:
    """One file or pipe, through a handle that stays with it when it is renamed."""

    def __init__(self, name: str, file: BinaryIO, settings: Settings, spool: Spool) -> None:
        self._spool = spool
        self.name, self.file, self._settings = name, file, settings
        self.is_pipe = not stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self.ended = False
        #: Its start decides how it is read, so nothing is merged for good until there is enough of it.
        self.head = b""
        self._unmerged = bytearray()
        self._merger: FileMerger | None = None
        self._size = 0

    def was_truncated(self) -> bool:
        if self.is_pipe or self.ended:
            return False
        return (
            os.fstat(self.file.fileno()).st_size < self._size
            or os.pread(self.file.fileno(), len(self.head), 0) != self.head
        )

    def advance(self) -> bool:
        """Whether there was anything new."""
        before = self._size
        while not self.ended and not (
            self.is_pipe and (self._size - before > _PIPE_TURN or not select.select([self.file], [], [], 0)[0])
        ):
            data = os.read(self.file.fileno(), self._settings.chunk_size)
            if not data:
                self.ended = self.is_pipe
                break
            self._size += len(data)
            self.head += data[: HEAD - len(self.head)]
            self._unmerged += data
            if len(self._unmerged) >= self._settings.chunk_size:
                self._merge_whole_lines()
        self._merge_whole_lines()
        return self._size > before

    def _merge_whole_lines(self) -> None:
        if not self._merger and len(self.head) == HEAD and is_plain(self.head):
            self._merger = FileMerger(self.name, self._settings.scanners(), self._spool)
        end = len(self._unmerged) if len(self._unmerged) > LONGEST_LINE else self._unmerged.rfind(b"\n") + 1
        if self._merger and end:
            self._add(self._merger, bytes(self._unmerged[:end]))
            del self._unmerged[:end]

    def _add(self, merger: FileMerger, data: bytes) -> None:
        known = launchers_for(self.head, self._settings.prefix)
        merger.add(read_chunk(Task(Chunk(self.name, data), known, self._settings.scanners())))

    def merged(self, final: bool, problems: list[Problem]) -> FileMerger:
        """All so far, as if it ended here. A line that is still being written counts only at the very end."""
        rest = bytes(self._unmerged)
        if not self._merger:
            data = rest if final or not is_plain(self.head) else rest[: rest.rfind(b"\n") + 1]
            return merge_sources(
                [Source(self.name, named=False, data=data)], replace(self._settings, jobs=1), problems
            )[0]
        merger = copy.deepcopy(self._merger)
        if final and rest:
            self._add(merger, rest)
        merger.finish()
        merger.rename(self.name)
        return merger


class Follower:
    def __init__(self, paths: Sequence[str], settings: Settings) -> None:
        self._paths, self._settings, self._spool = paths, settings, Spool()
        self._files: dict[object, _Growing] = {}
        self._problems: list[Problem] = []
        if settings.scheduler or any(map(is_url, paths)):
            raise XlalensError("--follow reads local files and pipes only. Pipe a remote log into it.")
        self._sources = find_sources(paths, [])

    @property
    def ended(self) -> bool:
        """Whether there is nothing but pipes, and they have closed."""
        return bool(self._files) and all(each.is_pipe and each.ended for each in self._files.values())

    def poll(self) -> bool:
        """Reads what is new, and says whether there was any."""
        self._problems = []
        for key, each in list(self._files.items()):
            if each.was_truncated():
                each.file.close()
                each.ended, each.name = True, f"{each.name} (before it was truncated)"
                self._files[object()] = self._files.pop(key)
        grew = self._advance()
        self._sources = [source for path in self._paths for source in self._listed(path)]
        present = {self._open(source) for source in self._sources}
        for key, each in self._files.items():
            if key not in present and not each.ended and not each.name.endswith(" (rotated)"):
                each.name += " (rotated)"
        return self._advance() or grew

    def _advance(self) -> bool:
        return any([each.advance() for each in self._files.values()])  # noqa: C419

    def _listed(self, path: str) -> list[Source]:
        try:
            return find_sources([path], self._problems)
        except XlalensError:
            # A file is briefly absent while it is rotated.
            return []

    def _open(self, source: Source) -> object:
        try:
            status = os.fstat(0) if source.name == STDIN else os.stat(source.name)
            key = status.st_dev, status.st_ino
            if key not in self._files:
                file = sys.stdin.buffer if source.name == STDIN else open(source.name, "rb", buffering=0)  # noqa: SIM115
                self._files[key] = _Growing(source.name, file, self._settings, self._spool)
        except OSError as error:
            self._problems.append(Problem(source.name, None, f"can't be read: {reason(error)}"))
            return None
        self._files[key].name = source.name
        return key

    def log(self, final: bool) -> Log:
        order = {source.name: at for at, source in enumerate(self._sources)}
        # Rotation by copying leaves the same lines under a new name.
        live = [each.head for each in self._files.values() if each.name in order]
        files = [
            each
            for each in self._files.values()
            if each.name in order or not (each.head and any(head.startswith(each.head) for head in live))
        ]
        problems = list(self._problems)
        mergers = [each.merged(final, problems) for each in sorted(files, key=lambda each: order.get(each.name, -1))]
        log = assemble(
            mergers, problems, [source for source in self._sources if source.size is not None], self._settings
        )
        # Until the end, the last block of a file is as likely half written as damaged.
        return replace(log, files=list(self._paths), problems=log.problems if final else [])
