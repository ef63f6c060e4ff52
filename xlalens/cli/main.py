"""The `xlalens` program. Commands import what they need when they run, so that `--help` is quick."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from xlalens.cli import hlo
from xlalens.cli.check import check
from xlalens.cli.compare import compare
from xlalens.cli.export import export
from xlalens.cli.lines import lines
from xlalens.cli.plot import plot
from xlalens.cli.postmortem import postmortem
from xlalens.cli.recompiles import recompiles
from xlalens.cli.record import record
from xlalens.cli.report import report
from xlalens.records.common import XlalensError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (report, postmortem, recompiles, lines, compare, check, plot, export):
    app.command()(command)
app.command(context_settings={"allow_interspersed_args": False})(record)
app.add_typer(hlo.app, name="hlo")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"xlalens {version('xlalens')}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Turns the logs of TPU/XLA jobs into answers."""


def main() -> None:
    # Nothing here multiplies large matrices, and BLAS's threads would only slow the start.
    if "record" not in sys.argv[1:2]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Importing pandas alone would set off hundreds of collections, and records hold few cycles.
    gc.set_threshold(100_000)
    try:
        app(prog_name="xlalens")
    except (XlalensError, OSError) as error:
        from xlalens.render.document import harmless

        print("xlalens:", "\n".join(map(harmless, str(error).split("\n"))), file=sys.stderr)
        if isinstance(error, OSError):
            # Python would try the failed write again as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(2)
