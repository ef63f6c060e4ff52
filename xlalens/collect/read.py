"""Reads sources into a log."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xlalens.collect.chunk import Task
from xlalens.collect.executor import POOL_FROM, default_jobs, run_tasks
from xlalens.collect.log import Log
from xlalens.collect.merge import FileMerger
from xlalens.collect.origin import Origin
from xlalens.collect.segments import build_segment
from xlalens.collect.spool import Spool
from xlalens.collect.workers import identify
from xlalens.framing.launchers import Launcher, launchers_for
from xlalens.framing.separate import separate
from xlalens.parsing.debug import scan_debug
from xlalens.parsing.events import EventScanner
from xlalens.parsing.graph_scan import scan_graphs
from xlalens.parsing.jax import scan_jax
from xlalens.parsing.landmarks import Follows
from xlalens.parsing.metric_scan import MetricScanner
from xlalens.parsing.progress import scan_ending, scan_progress
from xlalens.parsing.scanning import Scanner
from xlalens.parsing.steps import scan_steps
from xlalens.parsing.xla_dist import scan_launches
from xlalens.records.common import Problem, natural
from xlalens.records.events import Signature
from xlalens.sources.chunks import CHUNK_SIZE, POD_CHUNK_SIZE, Reader
from xlalens.sources.paths import Source, find_sources, rereadable

#: What each kind of question needs read.
PERFORMANCE = ("metrics", "launches", "graphs", "debug", "jax", "steps", "ending")
FAILURES = ("metrics", "launches", "events", "progress", "ending")


@dataclass(frozen=True)
class Settings:
    #: The formats to look for, if not all, and globs for the metrics to follow beyond the usual ones.
    topics: tuple[str, ...] | None = None
    metrics: tuple[str, ...] = ()
    prefix: Launcher | None = None
    #: The user's own, which are tried before the catalogue.
    signatures: tuple[Signature, ...] = ()
    #: None of the rest changes the result.
    #: Whether lines will be fetched again, for which a pipe has to be copied.
    reread: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    chunk_size: int = CHUNK_SIZE
    pool_from: int = POOL_FROM
    #: Called with the bytes read so far and, if it is known, their total.
    progress: Callable[[int, int | None], None] | None = None

    def scanners(self) -> dict[str, Scanner]:
        """Every format that is looked for. A new one is an entry here, and a place for its records in `Origin`."""
        scanners: dict[str, Scanner] = {
            "metrics": MetricScanner(Follows(self.metrics)),
            "launches": scan_launches,
            "graphs": scan_graphs,
            "debug": scan_debug,
            "jax": scan_jax,
            "steps": scan_steps,
            "events": EventScanner(self.signatures),
            "progress": scan_progress,
            "ending": scan_ending,
        }
        return {topic: scan for topic, scan in scanners.items() if self.topics is None or topic in self.topics}


def read_paths(paths: Sequence[str], settings: Settings) -> Log:
    problems: list[Problem] = []
    sources = find_sources(paths, problems)
    log = read_sources([rereadable(each) for each in sources] if settings.reread else sources, settings, problems)
    return replace(log, files=list(paths))


def read_sources(sources: Sequence[Source], settings: Settings, problems: Sequence[Problem] = ()) -> Log:
    found = list(problems)
    return assemble(merge_sources(sources, settings, found), found, sources, settings)


def merge_sources(sources: Sequence[Source], settings: Settings, problems: list[Problem]) -> list[FileMerger]:
    scanners, spool = settings.scanners(), Spool()
    readers = [Reader(source, settings.chunk_size) for source in sources]
    mergers = [FileMerger(source.name, scanners, spool) for source in sources]
    total = None if any(source.size is None for source in sources) else sum(source.size or 0 for source in sources)
    tasks = _tasks(readers, scanners, settings.prefix)
    current = 0
    if settings.scheduler:
        from xlalens.collect.cluster import run_on_cluster

        partials = run_on_cluster(tasks, settings.scheduler)
    else:
        partials = run_tasks(
            tasks, settings.jobs or default_jobs(), 0 if (total or 0) > settings.pool_from else settings.pool_from
        )
    for (index, position), partial in partials:
        if index != current:
            mergers[current].finish()
        mergers[current := index].add(partial)
        if settings.progress:
            settings.progress(position, total)
    if mergers:
        mergers[current].finish()
    problems += (problem for reader in readers for problem in reader.problems)
    return mergers


def _tasks(
    readers: list[Reader], scanners: Mapping[str, Scanner], prefix: Launcher | None
) -> Iterator[tuple[tuple[int, int], Task]]:
    done = 0
    for index, reader in enumerate(readers):
        known = None
        for chunk in reader:
            if not known:
                known = launchers_for(reader.head, prefix)
                # Each worker's stream costs a little in every chunk, so a pod's log is cut less often.
                if (
                    reader.size == CHUNK_SIZE
                    and chunk.data is None
                    and (reader.source.size or 0) > 8 * CHUNK_SIZE
                    and len(separate(reader.head, known)[0]) > 2
                ):
                    reader.size = max(min(POD_CHUNK_SIZE, (reader.source.size or 0) // 8), CHUNK_SIZE)
            yield (index, done + reader.position), Task(chunk, known, scanners)
        done += reader.source.size or reader.position


def assemble(
    mergers: Sequence[FileMerger], problems: list[Problem], sources: Sequence[Source], settings: Settings
) -> Log:
    """Settles workers and segments, once every file is merged."""
    origins = [origin for merger in mergers for origin in merger.origins.values()]
    for merger in mergers:
        problems += (Problem(merger.file, damage.line, damage.message) for damage in merger.damage)
        if merger.unlisted:
            problems.append(Problem(merger.file, None, f"{merger.unlisted:,} more damaged places are not listed"))
    segments = []
    numbers: Counter[str] = Counter()
    for process in identify(origins):
        worker = process.members[0][0].worker or ""
        numbers[worker] += 1
        segment = build_segment([(origin.file, series) for origin, series in process.members], problems)
        segments.append(replace(segment, worker=worker, number=numbers[worker]))
        # The segment holds the same rows by column, so keeping both would double the memory.
        for _, series in process.members:
            series.parts.clear()
    return Log(
        files=[merger.file for merger in mergers],
        inputs=[merger.file for merger in mergers],
        sources=list(sources),
        prefix=settings.prefix,
        origins=origins,
        hosts=_hosts(origins),
        segments=sorted(segments, key=lambda segment: natural(segment.worker)),
        problems=sorted(set(problems), key=lambda problem: (natural(problem.file), problem.line or 0, problem.message)),
    )


def _hosts(origins: list[Origin]) -> dict[str, str | None]:
    hosts: dict[str, str | None] = {}
    for origin in origins:
        if origin.worker:
            hosts[origin.worker] = origin.label.host or hosts.get(origin.worker)
    for launch in (launch for origin in origins for launch in origin.launches):
        hosts |= {str(ordinal): host.name or host.ip for ordinal, host in enumerate(launch.hosts)}
    return {name: hosts[name] for name in sorted(hosts, key=natural)}
