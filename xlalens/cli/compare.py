"""`xlalens compare`."""

import re
from typing import Annotated, Any

import typer

from xlalens.cli.options import Shared, SkipSteps, Window, with_shared
from xlalens.records.common import XlalensError
from xlalens.records.metrics import DEFAULT_WINDOW


@with_shared
def compare(
    shared: Shared,
    base: Annotated[str, typer.Argument(metavar="BASE", help="A log, a folder, or a report saved as JSON.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same for the run to judge.")],
    fail_over: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Exit 1 if a figure got worse by more, as in 10%.")
    ] = None,
    skip_steps: SkipSteps = 0,
    window: Window = DEFAULT_WINDOW,
) -> None:
    """What got slower between two runs.

    Example: xlalens compare baseline.json run.log --fail-over 10%
    """
    from xlalens.analysis.compare import checked_report, compare_reports
    from xlalens.analysis.report import Options, build_report
    from xlalens.analysis.result_charts import comparison_charts
    from xlalens.cli.shell import read, show
    from xlalens.collect.read import PERFORMANCE
    from xlalens.render.compare import layout_compare
    from xlalens.sources.saved import read_saved

    limit, inputs = _share(fail_over), [base, new]
    saved = {path: checked_report(document, path) for path in inputs if (document := read_saved(path)) is not None}
    if len(saved) == 2 and (skip_steps or shared.worker or shared.segment):
        raise XlalensError(
            "--skip-steps, --worker and --segment apply to logs. Give them to `report` when you save one."
        )
    # A log is cut as the saved side was.
    skipped = next((steps for each in saved.values() if isinstance(steps := each.get("skipped_steps"), int)), 0)

    def side(path: str) -> Any:
        if path in saved:
            return saved[path]
        log = read([path], shared, topics=PERFORMANCE)
        inputs.extend(log.inputs)
        return build_report(log, Options(skip_steps=skip_steps or skipped, window=window)).to_dict()

    result = compare_reports(side(base), side(new))
    show(result, layout_compare(result, limit), shared, None, lambda: comparison_charts(result), inputs)
    if limit is not None and result.regressions(limit):
        raise typer.Exit(1)


def _share(text: str | None) -> float | None:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?%", text or "")
    if text is not None and not found:
        raise XlalensError(f"--fail-over takes a percentage with its sign, as in 10%, not {text!r}.")
    return float(found[1]) / 100 if found else None
