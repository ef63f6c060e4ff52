"""The arguments that commands share, so that each means the same everywhere."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class Format(str, Enum):
    text = "text"
    json = "json"
    markdown = "markdown"


Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Log files, folders, or - for standard input.", show_default=False),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the result to this file.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, metavar="N", help="Processes for large input. Default: one per core, up to 8."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Exit 1 if any of the input couldn't be read.")]
Workers = Annotated[
    list[str] | None,
    typer.Option("--worker", metavar="ID", help="Only this worker: an id, a host or a glob. Repeat it, or use commas."),
]
SegmentOption = Annotated[
    int | None, typer.Option("--segment", metavar="N", help="Only each worker's Nth segment, from 1. -1 is the last.")
]


def split(values: list[str] | None) -> tuple[str, ...]:
    """The items of a flag that may be repeated or hold commas."""
    return tuple(item.strip() for value in values or () for item in value.split(",") if item.strip())
