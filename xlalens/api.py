"""The public functions. They only call the stages before them."""

import os
from collections.abc import Iterable, Sequence

import pandas as pd

from xlalens.analysis.compare import Comparison, Document, checked_report, compare_reports
from xlalens.analysis.postmortem.result import Postmortem, postmortem
from xlalens.analysis.recompiles.result import Recompiles, recompiles
from xlalens.analysis.report import DEFAULT_PERCENTILES, Options, Report, build_report
from xlalens.collect import tables
from xlalens.collect.graphs import distinct_graphs
from xlalens.collect.log import Log
from xlalens.collect.read import Settings, read_paths, read_sources
from xlalens.framing.launchers import custom_launcher, launchers_for
from xlalens.framing.separate import separate
from xlalens.parsing.metric_scan import split_reports
from xlalens.parsing.metrics import parse_report
from xlalens.parsing.signatures import read_signatures
from xlalens.records.hlo import Module
from xlalens.records.metrics import DEFAULT_WINDOW, MetricReport
from xlalens.sources.decoding import HEAD
from xlalens.sources.paths import Source
from xlalens.sources.saved import read_saved

Path = str | os.PathLike[str]


class Run:
    """The logs of one job. `load` makes one."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def __repr__(self) -> str:
        return f"<xlalens.Run of {self._log.name}>"

    def report(
        self,
        *,
        percentiles: Sequence[float] = DEFAULT_PERCENTILES,
        metric: str | Iterable[str] = (),
        skip_steps: int = 0,
        window: int = DEFAULT_WINDOW,
        worker: str | Iterable[str] = (),
        segment: int | None = None,
    ) -> Report:
        """Percentiles for the pod and per worker, and findings. The arguments are the flags of `xlalens report`."""
        options = Options(percentiles, _names(metric), skip_steps, window)
        return build_report(self._log.only(_names(worker), segment), options)

    def postmortem(self, *, worker: str | Iterable[str] = ()) -> Postmortem:
        """Which worker failed first and why, and which errors are fallout."""
        return postmortem(self._log.only(_names(worker)))

    def recompiles(self, *, worker: str | Iterable[str] = ()) -> Recompiles:
        """What changed between graphs, and where in the user's code."""
        return recompiles(self._log.only(_names(worker)))

    def table(self, name: str) -> pd.DataFrame:
        """One of the tables of docs/tables.md."""
        return tables.table(self._log, name)


def load(
    paths: Path | Iterable[Path],
    *,
    metric: str | Iterable[str] = (),
    prefix: str | None = None,
    signatures: Path | Iterable[Path] = (),
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Run:
    """Reads files, folders or `-`. The arguments are the flags of the same names.

    `metric` gives globs for metrics to follow through every report, beyond the headline ones. `jobs` is the number
    of processes for large input, or None for one per core.
    """
    settings = Settings(
        metrics=_names(metric),
        prefix=custom_launcher(prefix) if prefix else None,
        signatures=read_signatures(_paths(signatures)),
        jobs=jobs,
        scheduler=scheduler,
    )
    return Run(read_paths(_paths(paths), settings))


def compare(a: Run | Report | Path, b: Run | Report | Path) -> Comparison:
    """What changed from `a` to `b`. Each is a run, its report, or the path of a log or of a report saved as JSON."""

    def document(side: Run | Report | Path) -> Document:
        if isinstance(side, str | os.PathLike):
            saved = read_saved(os.fspath(side))
            return document(load(side)) if saved is None else checked_report(saved, os.fspath(side))
        return (side.report() if isinstance(side, Run) else side).to_dict()

    return compare_reports(document(a), document(b))


def parse_metrics(text: str) -> list[MetricReport]:
    """Every metric report in a text, in full and in the order of their lines. Damaged blocks are left out."""
    data = text.encode(errors="replace")
    streams, _ = separate(data, launchers_for(data[:HEAD]))
    reports = [parse_report(lines)[0] for stream in streams.values() for lines in split_reports(stream)]
    return sorted((report for report in reports if report.metrics or report.counters), key=lambda report: report.line)


def parse_hlo(text: str) -> list[Module]:
    """Each distinct HLO module in a text, wherever in it they are. One that is cut or damaged is not `complete`."""
    log = read_sources([Source("text", data=text.encode(errors="replace"))], Settings(topics=("graphs",), jobs=1))
    graphs = [graph for graph in distinct_graphs(log).values() if graph.text.format == "hlo"]
    return sorted(filter(None, (graph.parse([]) for graph in graphs)), key=lambda module: module.line)


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (str(given),) if isinstance(given, str | int) else tuple(map(str, given))


def _paths(given: Path | Iterable[Path]) -> list[str]:
    return [os.fspath(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]
