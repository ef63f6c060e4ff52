"""The distinct graphs of a log. Each is parsed only when it is asked for."""

from dataclasses import dataclass

from xlalens.collect.log import Log
from xlalens.parsing.graph_dump import parse_ir
from xlalens.parsing.hlo import parse_module
from xlalens.records.common import Problem, file_line
from xlalens.records.graphs import GraphText
from xlalens.records.hlo import Module

_MOST_PROBLEMS = 5


@dataclass(frozen=True, slots=True)
class Graph:
    file: str
    text: GraphText

    def parse(self, problems: list[Problem]) -> Module | None:
        """None for StableHLO and dot, which are only counted."""
        parser = {"hlo": parse_module, "ir": parse_ir}.get(self.text.format)
        if not parser:
            return None
        text, first = self.text.text, self.text.line
        offsets = self.text.offsets or range(text.count("\n") + (not text.endswith("\n")))
        module, damage = parser(text, [file_line(first + offset) for offset in offsets])
        problems += (Problem(self.file, each.line, each.message) for each in damage[:_MOST_PROBLEMS])
        return module


def distinct_graphs(log: Log) -> dict[str, Graph]:
    graphs: dict[str, Graph] = {}
    for origin in log.origins:
        for key, text in origin.texts.items():
            if key not in graphs or (text.format == "hlo" and graphs[key].text.format != "hlo"):
                graphs[key] = Graph(origin.file, text)
    return graphs
