"""From the user's paths and flags to a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from xlalens.assemble.narrowing import narrowed
from xlalens.assemble.run import assemble
from xlalens.collect.formats import DEBUG, EVENTS, EXTENT, GRAPHS, LAUNCHES, MARKS, MEMORY, METRICS, STEPS, Wanted
from xlalens.collect.lines import LineReader
from xlalens.collect.merge import LogFacts
from xlalens.collect.read import Files, Settings, logs_in, read_logs
from xlalens.framing.launchers import custom_launcher
from xlalens.model.common import Problem, XlalensError
from xlalens.model.run import ReadLines, Run
from xlalens.parsing.catalogue.loader import STEP_FLAG, users_catalogue
from xlalens.sources.paths import Source, find_sources, rereadable

#: What a question needs read. All that have attempts need the same formats for them, so that they agree.
_ATTEMPTS = tuple(each.name for each in (METRICS, LAUNCHES, EVENTS, MARKS, STEPS, EXTENT))
EVERYTHING = Wanted()
FAILURES = Wanted(_ATTEMPTS, every_step=False)
MODULES = Wanted((GRAPHS.name,))
PROGRAMS = Wanted((GRAPHS.name, DEBUG.name, MEMORY.name))


@dataclass(frozen=True)
class Flags:
    """How to read, under the names of the commands' flags."""

    metric: Sequence[str] = ()
    prefix: str | None = None
    step: str | None = None
    signatures: Sequence[str] = ()
    jobs: int | None = 1
    scheduler: str | None = None
    #: Whether lines will be fetched again, for which a pipe has to be copied.
    reread: bool = False
    #: Called with the bytes read so far and, if it is known, their total.
    progress: Callable[[int, int | None], None] | None = None
    #: What only tests change.
    base: Settings = field(default_factory=Settings)

    def settings(self, wanted: Wanted) -> Settings:
        catalogue = users_catalogue(self.signatures, self.step)
        return replace(
            self.base,
            wanted=replace(wanted, metrics=tuple(self.metric), catalogue=catalogue),
            prefix=custom_launcher(self.prefix) if self.prefix else None,
            jobs=self.jobs,
            scheduler=self.scheduler,
            progress=self.progress,
        )


@dataclass(frozen=True)
class Loaded:
    """A run, with how it was read and what it takes to read its lines again."""

    run: Run
    flags: Flags
    read_lines: ReadLines

    def only(self, workers: Sequence[str] = (), segment: int | None = None, attempt: int | None = None) -> "Loaded":
        return replace(self, run=narrowed(self.run, workers, segment, attempt))


def load(paths: Sequence[str], flags: Flags, wanted: Wanted = EVERYTHING) -> Loaded:
    settings = flags.settings(wanted)
    problems: list[Problem] = []
    sources = find_sources(paths, problems)
    return load_sources(
        [rereadable(each) for each in sources] if flags.reread else sources, paths, flags, settings, problems
    )


def load_texts(texts: dict[str, bytes], flags: Flags, wanted: Wanted = EVERYTHING) -> Loaded:
    """Input that never was a file, by the names to call it."""
    sources = [Source(name, named=len(texts) == 1, data=data) for name, data in texts.items()]
    return load_sources(sources, list(texts) if len(texts) == 1 else [], flags, flags.settings(wanted), [])


def load_sources(
    sources: list[Source], paths: Sequence[str], flags: Flags, settings: Settings, problems: list[Problem]
) -> Loaded:
    logs = logs_in(sources, problems)
    loaded = assembled(read_logs(logs, settings, problems), logs, paths, flags, problems)
    if STEPS.name in (settings.wanted.formats or [STEPS.name]):
        _check_step_flag(loaded)
    return loaded


def assembled(
    facts: list[LogFacts], logs: Sequence[Files], paths: Sequence[str], flags: Flags, problems: list[Problem]
) -> Loaded:
    run = assemble(facts, paths, list(dict.fromkeys(each.file_name for files in logs for each in files)), problems)
    prefix = custom_launcher(flags.prefix) if flags.prefix else None
    return Loaded(run, replace(flags, progress=None), LineReader(logs, prefix))


def _check_step_flag(loaded: Loaded) -> None:
    kinds = (progress.kind for output in loaded.run.outputs for progress in output.progress)
    if loaded.flags.step and not any(kind.name == STEP_FLAG for kind in kinds):
        raise XlalensError(
            f"--step matches no line of {loaded.run.name} with a number as its step. It is searched for in each line "
            "without its launcher's prefix, as `xlalens lines` shows them."
        )
