"""`xlalens export`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from xlalens.cli.options import Paths, Reading, Signatures, split, with_shared


class TableFormat(str, Enum):
    csv = "csv"
    jsonl = "jsonl"
    parquet = "parquet"


@with_shared
def export(
    shared: Reading,
    paths: Paths,
    to: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")],
    form: Annotated[TableFormat, typer.Option("--format", help="The files' format.")] = TableFormat.csv,
    table: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only these tables.")] = None,
    metric: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Put these metrics in the series too.")
    ] = None,
    signatures: Signatures = None,
) -> None:
    """Write tidy tables of metrics, counters, steps, graphs, instructions, events and workers.

    Example: xlalens export run.log --to tables/ --format parquet
    """
    from xlalens.analysis.results import nothing_found
    from xlalens.cli.shell import emit, read, warn
    from xlalens.collect.tables import TABLES, table_named
    from xlalens.parsing.signatures import read_signatures
    from xlalens.records.metrics import HOW_TO_WRITE_METRICS
    from xlalens.records.wording import plural
    from xlalens.render import export as writer
    from xlalens.render.document import harmless

    names = [name for name in split(table) or TABLES if table_named(name)]
    writer.require(form.value)
    log = read(paths, shared, metrics=split(metric), signatures=read_signatures(map(str, signatures or ())))
    if not log.segments and not any(each.shows_progress or each.uses or each.events for each in log.origins):
        raise nothing_found(log, "Nothing to export", HOW_TO_WRITE_METRICS)
    written = writer.export(log, names, to, form.value)
    emit((f"{harmless(str(path))}: {plural(rows, 'row')}\n" for path, rows in written.items()), None, ())
    warn(log.problems, shared.strict)
