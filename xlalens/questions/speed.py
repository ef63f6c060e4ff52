"""The questions about a run's speed: report, check, compare and plot."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xlalens.analysis.compare.result import Comparison, Document, checked_report, compare_reports, counts_syncs
from xlalens.analysis.goodput.result import Goodput, goodput
from xlalens.analysis.goodput.timeline import adds_to_timeline, timeline_charts
from xlalens.analysis.plot.results import failure_charts
from xlalens.analysis.plot.speed import metric_charts, overview
from xlalens.analysis.postmortem.result import Postmortem
from xlalens.analysis.report.pod import Pod, pod_of
from xlalens.analysis.report.result import Options, Report, build_report
from xlalens.analysis.unread import nothing_found
from xlalens.model.charts import Chart
from xlalens.model.common import Problem
from xlalens.model.metrics import HOW_TO_WRITE_METRICS
from xlalens.model.run import Run
from xlalens.questions.failures import postmortem
from xlalens.questions.overall import if_shown
from xlalens.questions.reading import Loaded
from xlalens.sources.saved import read_saved

#: A run, its report, a report that was saved, or the path of a log.
Side = Loaded | Report | Document | str


def report(loaded: Loaded, options: Options) -> Report:
    return build_report(loaded.run, options)


def saved_or_path(path: str) -> Side:
    document = read_saved(path)
    return path if document is None else checked_report(document, path)


def compare(base: Side, new: Side, load: Callable[[str], Loaded], options: Options) -> Comparison:
    """A log is cut and counted as the side that is already a report was."""
    finished = [side.to_dict() if isinstance(side, Report) else side for side in (base, new)]
    documents = [side for side in finished if not isinstance(side, Loaded | str)]
    skipped = next((steps for each in documents if isinstance(steps := each.get("skipped_steps"), int)), 0)
    count_syncs = any(map(counts_syncs, documents))
    options = replace(options, skip_steps=options.skip_steps or skipped, count_syncs=count_syncs)

    def document(side: Side) -> Document:
        if isinstance(side, Report):
            recounted = build_report(side.pod.run, replace(side.options, count_syncs=True)) if count_syncs else side
            return recounted.to_dict()
        if isinstance(side, str):
            side = load(side)
        return report(side, options).to_dict() if isinstance(side, Loaded) else side

    return compare_reports(document(base), document(new))


def plot(loaded: Loaded, metrics: Sequence[str], cumulative: bool, window: int) -> tuple[list[Chart], list[Problem]]:
    run = loaded.run
    problems = list(run.problems)
    pod = pod_of(run, window, problems)
    if metrics:
        return metric_charts(pod, metrics, cumulative), problems
    ending = postmortem(loaded)
    charts = charts_of(run, ending, if_shown(lambda: goodput(run, ending)), pod)
    if not charts:
        raise nothing_found(run, "Nothing to plot", HOW_TO_WRITE_METRICS)
    return charts, problems


def charts_of(run: Run, ending: Postmortem, account: Goodput | None, pod: Pod | None) -> list[Chart]:
    timeline = timeline_charts(account) if account else []
    others = overview(pod) if pod else []
    if timeline:
        others = list(filter(adds_to_timeline, others))
    return [*timeline, *failure_charts(ending), *others]
