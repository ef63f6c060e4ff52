"""Reads the files of each log into its facts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xlalens.collect.chunk import Partial, Task
from xlalens.collect.executor import POOL_FROM, default_jobs, run_tasks
from xlalens.collect.formats import Wanted
from xlalens.collect.merge import LogFacts, LogMerger
from xlalens.framing.launchers import Launcher, launchers_for
from xlalens.framing.separate import separate
from xlalens.model.common import Problem
from xlalens.model.spool import Spool
from xlalens.sources.archives import unpacked
from xlalens.sources.chunks import CHUNK_SIZE, POD_CHUNK_SIZE, Reader, head_of
from xlalens.sources.paths import Source
from xlalens.sources.recorded import with_times
from xlalens.sources.rotation import group_rotated

#: The files of one log, oldest first.
Files = Sequence[Source]
_WIDE_POD = 256


@dataclass(frozen=True)
class Settings:
    wanted: Wanted = field(default_factory=Wanted)
    prefix: Launcher | None = None
    #: None of the rest changes the result.
    jobs: int | None = None
    scheduler: str | None = None
    chunk_size: int = CHUNK_SIZE
    pool_from: int = POOL_FROM
    #: Called with the bytes read so far and, if it is known, their total.
    progress: Callable[[int, int | None], None] | None = None


class _Tag(NamedTuple):
    log: int
    #: For a file's first chunk, its reader.
    opens: Reader | None
    position: int


def logs_in(sources: Sequence[Source], problems: list[Problem]) -> list[Files]:
    return [without_copies(files) for files in group_rotated(with_times(unpacked(list(sources), problems)))]


def without_copies(files: list[Source]) -> list[Source]:
    """Rotation may copy a file before it empties it. Until then, the copy holds nothing of its own."""
    if len(files) == 1 or any(file.is_pipe for file in files):
        return files
    heads = [head_of(file) for file in files]
    with_next = zip(files, heads, [*heads[1:], b""], strict=True)
    return [file for file, head, following in with_next if not (head and following.startswith(head))]


def read_logs(logs: Sequence[Files], settings: Settings, problems: list[Problem]) -> list[LogFacts]:
    spool = Spool()
    mergers = [LogMerger(settings.wanted, spool) for _ in logs]
    facts: dict[int, LogFacts] = {}
    current = None
    for tag, partial in _partials(logs, settings, problems):
        if current is not None and tag.log != current:
            facts[current] = mergers[current].finish()
        current = tag.log
        if tag.opens:
            mergers[current].open_file(tag.opens.source.name, tag.opens.head)
        mergers[current].add(partial)
    if current is not None:
        facts[current] = mergers[current].finish()
    return [facts[at] for at in sorted(facts)]


def merge_into(merger: LogMerger, files: Files, settings: Settings, problems: list[Problem]) -> None:
    for tag, partial in _partials([files] if files else [], settings, problems):
        if tag.opens:
            merger.open_file(tag.opens.source.name, tag.opens.head)
        merger.add(partial)


def _partials(logs: Sequence[Files], settings: Settings, problems: list[Problem]) -> Iterator[tuple[_Tag, Partial]]:
    sizes = [source.size for files in logs for source in files]
    total = None if None in sizes else sum(filter(None, sizes))
    tasks = _tasks(logs, settings, problems)
    if settings.scheduler:
        from xlalens.collect.cluster import read_on_cluster

        partials = read_on_cluster(tasks, settings.scheduler)
    else:
        pool_from = 0 if total and total > settings.pool_from else settings.pool_from
        partials = run_tasks(tasks, settings.jobs or default_jobs(), pool_from)
    for tag, partial in partials:
        yield tag, partial
        if settings.progress:
            settings.progress(tag.position, total)


def _tasks(logs: Sequence[Files], settings: Settings, problems: list[Problem]) -> Iterator[tuple[_Tag, Task]]:
    done = 0
    # Going back in a compressed archive means unpacking it again from its start.
    for index in sorted(range(len(logs)), key=lambda index: logs[index][0].place):
        for source in logs[index]:
            reader = Reader(source, settings.chunk_size)
            known: tuple[Launcher, ...] = ()
            for chunk in reader:
                opens = None if known else reader
                if opens:
                    known = launchers_for(reader.head, settings.prefix)
                    if chunk.data is None:
                        reader.size = _chunk_size(reader, known)
                yield _Tag(index, opens, done + reader.position), Task(chunk, known, settings.wanted)
            done += source.size or reader.position
            problems += reader.problems


def _chunk_size(reader: Reader, known: tuple[Launcher, ...]) -> int:
    """Each worker's stream costs a little in every chunk, so a pod's log is cut less often."""
    size = reader.source.size or 0
    if reader.size != CHUNK_SIZE or size <= CHUNK_SIZE:
        return reader.size
    streams = len(separate([reader.head], known)[0])
    # Past that, the streams cost more than more cores would save.
    if streams > _WIDE_POD:
        return POD_CHUNK_SIZE
    return min(POD_CHUNK_SIZE, size // 8) if streams > 2 and size > 8 * CHUNK_SIZE else reader.size
