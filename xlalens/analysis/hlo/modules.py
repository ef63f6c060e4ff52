"""The HLO modules of a log, in the order in which they were printed."""

from collections.abc import Iterator
from dataclasses import dataclass

from xlalens.analysis.results import nothing_found
from xlalens.collect.graphs import Graph, distinct_graphs
from xlalens.collect.log import Log

HOW_TO_DUMP = (
    "To dump HLO, run with XLA_FLAGS=--xla_dump_to=DIR, or for torch_xla "
    "with XLA_SAVE_TENSORS_FILE=graphs.txt XLA_SAVE_TENSORS_FMT=hlo."
)


@dataclass(frozen=True, slots=True)
class Sighting:
    file: str
    line: int
    graph: Graph


def sightings(log: Log, formats: tuple[str, ...] = ("hlo",)) -> list[Sighting]:
    found = [each for each in _sightings(log) if each.graph.text.format in formats]
    if not found:
        raise nothing_found(log, "No HLO module", HOW_TO_DUMP)
    files = {file: at for at, file in enumerate(log.inputs)}
    return sorted(found, key=lambda each: (files[each.file], each.line))


def distinct(found: list[Sighting]) -> list[Graph]:
    return list({each.graph.text.key: each.graph for each in found}.values())


def _sightings(log: Log) -> Iterator[Sighting]:
    graphs = distinct_graphs(log)
    for origin in log.origins:
        for uses in origin.uses.values():
            if uses.kind in ("dump", "module") and uses.key in graphs:
                yield from (Sighting(origin.file, line, graphs[uses.key]) for line in uses.lines)
