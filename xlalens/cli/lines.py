"""`xlalens lines`."""

import os
import re
from typing import Annotated

import typer

from xlalens.cli.options import Format, Paths, Shared, with_shared


@with_shared
def lines(
    shared: Shared,
    paths: Paths,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this time, as 14:01 or '2025-03-09 14:01:30'.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time.")] = None,
    context: Annotated[
        int, typer.Option("--context", "-C", min=0, metavar="N", help="Lines on either side of FILE:LINE.")
    ] = 20,
) -> None:
    """The log itself without its prefixes: one worker's, a time span, or around FILE:LINE.

    Example: xlalens lines run.log:5210 --worker 3
    """
    from xlalens.analysis.lines import Lines, Query, select_lines
    from xlalens.cli.options import split
    from xlalens.cli.shell import emit, settings_for, show, warn
    from xlalens.render.lines import layout_lines, line_texts

    places = [_place(path) for path in paths]
    query = Query(places, split(shared.worker), shared.segment, since, until, context)
    log, found = select_lines(query, settings_for(shared))
    if shared.form is Format.text:
        emit(line_texts(found, log), shared.output, log.inputs)
        warn(log.problems, shared.strict)
    else:
        result = Lines(log.problems, list(found))
        show(result, layout_lines(result, log), shared, log)


def _place(path: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(.+):(\d{1,12})", path)
    return (found[1], int(found[2])) if found and not os.path.exists(path) else (path, None)
