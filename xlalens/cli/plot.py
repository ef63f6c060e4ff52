"""`xlalens plot`."""

from pathlib import Path
from typing import Annotated

import typer

from xlalens.cli.options import Paths, Reading, Signatures, Window, split, with_shared
from xlalens.records.metrics import DEFAULT_WINDOW, HOW_TO_WRITE_METRICS


@with_shared
def plot(
    shared: Reading,
    paths: Paths,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")],
    metric: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Plot these metrics or counters instead of the overview.")
    ] = None,
    cumulative: Annotated[
        bool, typer.Option("--cumulative", help="With --metric, plot totals instead of each step's share.")
    ] = False,
    window: Window = DEFAULT_WINDOW,
    signatures: Signatures = None,
) -> None:
    """A picture of the run: compiles, execute times, stragglers, and how it failed.

    Example: xlalens plot run.log --output run.png
    """
    from xlalens.analysis.charts import metric_charts, overview
    from xlalens.analysis.postmortem.result import postmortem
    from xlalens.analysis.report import pod_of
    from xlalens.analysis.result_charts import failure_charts
    from xlalens.analysis.results import nothing_found
    from xlalens.cli.shell import read, warn
    from xlalens.parsing.signatures import read_signatures
    from xlalens.render.plot import picture_format, save_picture

    picture_format(output)
    log = read(paths, shared, metrics=split(metric), signatures=read_signatures(map(str, signatures or ())))
    problems = list(log.problems)
    pod = pod_of(log, window, problems)
    charts = (
        metric_charts(pod, split(metric), cumulative)
        if metric
        else [*failure_charts(log, postmortem(log)), *overview(pod)]
    )
    if not charts:
        raise nothing_found(log, "Nothing to plot", HOW_TO_WRITE_METRICS)
    save_picture(charts, output, log.inputs)
    warn(problems, shared.strict)
