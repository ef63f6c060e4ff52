"""`xlalens report`."""

from enum import Enum
from typing import Annotated

import typer

from xlalens.cli import options
from xlalens.records.common import XlalensError
from xlalens.records.metrics import DEFAULT_WINDOW


class By(str, Enum):
    pod = "pod"
    worker = "worker"


@options.with_shared
def report(
    shared: options.Shared,
    paths: options.Paths,
    by: Annotated[By, typer.Option(help="With worker, list every worker and segment.")] = By.pod,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Show these metrics instead of the headline ones.")
    ] = None,
    percentiles: Annotated[str, typer.Option(metavar="LIST", help="The percentiles to give.")] = "50,90,95,99",
    skip_steps: options.SkipSteps = 0,
    window: options.Window = DEFAULT_WINDOW,
) -> None:
    """Compile and execute percentiles, for the pod and per worker, and what to fix.

    Example: xlalens report run.log --skip-steps 10
    """
    from xlalens.analysis.report import Options, build_report
    from xlalens.cli.shell import read, show
    from xlalens.collect.read import PERFORMANCE
    from xlalens.render.report import layout_report

    asked = Options(_percents(percentiles), options.split(metric), skip_steps, window)
    log = read(paths, shared, topics=PERFORMANCE, metrics=options.split(metric))
    result = build_report(log, asked)
    show(result, layout_report(result, by is By.worker), shared, log.inputs)


def _percents(text: str) -> list[float]:
    try:
        return sorted({float(item.lstrip("p").rstrip("%")) for item in options.split([text])})
    except ValueError:
        raise XlalensError(f"--percentiles takes numbers, as in 50,99.9, not {text!r}.") from None
