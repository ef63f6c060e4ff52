"""Lays out a log's own lines."""

from collections.abc import Iterable, Iterator

from xlalens.analysis.lines import Lines
from xlalens.collect.lines import Line
from xlalens.collect.log import Log
from xlalens.render.document import Block, Item, closing, harmless


def line_texts(lines: Iterable[Line], log: Log) -> Iterator[str]:
    """Each line after its number. Its file and its worker are shown only where there are several."""
    file = None
    labelled = len({origin.worker for origin in log.origins if origin.label.worker}) > 1
    for line in lines:
        if line.file != file and len(log.inputs) > 1:
            yield f"==> {harmless(line.file)} <==\n"
        file = line.file
        worker = f"[{line.worker or ''}] " if labelled else ""
        yield harmless(f"{line.line:>6}  {worker}{line.text}").rstrip() + "\n"


def layout_lines(result: Lines, log: Log) -> list[Block]:
    return [Item(log.name, code=[text[:-1] for text in line_texts(result.lines, log)]), *closing([], result.problems)]
