"""Reads the files of each log into its facts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from xlalens.collect.chunk import Partial, Task
from xlalens.collect.executor import POOL_FROM, default_jobs, run_tasks
from xlalens.collect.formats import Wanted
from xlalens.collect.merge import LogFacts, LogMerger
from xlalens.framing.launchers import Launcher, launchers_for
from xlalens.framing.separate import WIDE_POD, separate
from xlalens.model.common import Problem
from xlalens.model.spool import Spool
from xlalens.sources.archives import unpacked
from xlalens.sources.chunks import CHUNK_SIZE, POD_CHUNK_SIZE, Chunk, Reader, head_of
from xlalens.sources.decoding import HEAD
from xlalens.sources.paths import Source
from xlalens.sources.recorded import with_times
from xlalens.sources.rotation import group_rotated

#: The files of one log, oldest first.
Files = Sequence[Source]
#: Short logs are read together, up to so many or so many bytes.
_MOST_TOGETHER, _TOGETHER = 128, 1 << 20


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


class _Cut(NamedTuple):
    tag: _Tag
    chunk: Chunk
    launchers: tuple[Launcher, ...]
    is_whole_log: bool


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
    for tag, partial in _partials(_chunks(logs, settings, problems, may_grow=False), logs, settings):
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
    logs = [files] if files else []
    for tag, partial in _partials(_chunks(logs, settings, problems, may_grow=True), logs, settings):
        if tag.opens:
            merger.open_file(tag.opens.source.name, tag.opens.head)
        merger.add(partial)


def _partials(cuts: Iterator[_Cut], logs: Sequence[Files], settings: Settings) -> Iterator[tuple[_Tag, Partial]]:
    sizes = [source.size for files in logs for source in files]
    total = None if None in sizes else sum(filter(None, sizes))
    tasks = (_task(together, settings.wanted) for together in _short_logs_together(cuts))
    if settings.scheduler:
        from xlalens.collect.cluster import read_on_cluster

        results = read_on_cluster(tasks, settings.scheduler)
    else:
        pool_from = 0 if total and total > settings.pool_from else settings.pool_from
        results = run_tasks(tasks, settings.jobs or default_jobs(), pool_from)
    for tags, partials in results:
        yield from zip(tags, partials, strict=True)
        if settings.progress:
            settings.progress(tags[-1].position, total)


def _task(cuts: list[_Cut], wanted: Wanted) -> tuple[list[_Tag], Task]:
    return [cut.tag for cut in cuts], Task([(cut.chunk, cut.launchers) for cut in cuts], wanted, cuts[0].is_whole_log)


def _short_logs_together(cuts: Iterator[_Cut]) -> Iterator[list[_Cut]]:
    held: list[_Cut] = []
    size = 0
    for cut in cuts:
        size += cut.chunk.size
        if held and (not cut.is_whole_log or len(held) == _MOST_TOGETHER or size > _TOGETHER):
            yield held
            held, size = [], cut.chunk.size
        if cut.is_whole_log:
            held.append(cut)
        else:
            yield [cut]
            size = 0
    if held:
        yield held


def _chunks(logs: Sequence[Files], settings: Settings, problems: list[Problem], may_grow: bool) -> Iterator[_Cut]:
    done = 0
    # Going back in a compressed archive means unpacking it again from its start.
    for index in sorted(range(len(logs)), key=lambda index: logs[index][0].place):
        for source in logs[index]:
            reader = Reader(source, settings.chunk_size, lambda reader: _chunk_size(reader, settings.prefix))
            chunks = ((chunk, done + reader.position) for chunk in reader)
            first = list(islice(chunks, 2))
            is_whole_log = len(first) == 1 and len(logs[index]) == 1 and not may_grow
            known = launchers_for(reader.head, settings.prefix)
            for number, (chunk, position) in enumerate(chain(first, chunks)):
                yield _Cut(_Tag(index, None if number else reader, position), chunk, known, is_whole_log)
            done += source.size or reader.position
            problems += reader.problems


def _chunk_size(reader: Reader, prefix: Launcher | None) -> int:
    """Each stream costs a little at every cut, so a pod's log is cut less often, and a short one not at all."""
    size = reader.source.size
    if reader.size != CHUNK_SIZE or len(reader.head) < HEAD:
        return reader.size
    if reader.has_ranges and size and size <= 2 * CHUNK_SIZE:
        return size
    streams = len(separate([reader.head], launchers_for(reader.head, prefix))[0])
    if not (reader.has_ranges and size):
        # Several of these wait in the main process at once.
        return POD_CHUNK_SIZE // 2 if streams > 2 else CHUNK_SIZE
    # Past that, the streams cost more than more cores would save.
    if streams > WIDE_POD:
        return POD_CHUNK_SIZE
    return min(POD_CHUNK_SIZE if streams > 2 else 2 * CHUNK_SIZE, max(size // 8, CHUNK_SIZE))
