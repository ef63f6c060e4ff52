"""Parses the lines that give a program's memory, with grammars/memory.lark."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

from lark import Lark, LarkError, Token, Transformer

from xlalens import grammar
from xlalens.framing.stream import Stream
from xlalens.model.memory import parse_size
from xlalens.parsing.scanning import Scanned, lines_with

_WORDS = (
    b"Memory Space: ",
    b"Total bytes",
    b": size ",
    b", size ",
    b" bytes (cumulative: ",
    b"Post Compilation Analysis: ",
)
_OPENING = r"^(?:Memory Space: |Total bytes|allocation \d+: | *<ROW>| +<VALUE>)|Post Compilation Analysis: <PART>"
_LONGEST_LINE = 1 << 20


@dataclass(frozen=True, slots=True)
class MemoryLine:
    kind: Literal["space", "total", "overall", "allocation", "alive", "analysis"]
    bytes: int = 0
    space: int = 0
    #: An allocation's roles, a value's name and place, or which part of torch_xla's analysis it is.
    words: tuple[str, ...] = ()
    is_rounded: bool = False
    order: int = 0


class _Records(Transformer[Token, Any]):
    def space(self, children: list[Token]) -> MemoryLine:
        return MemoryLine("space", space=int(children[1]))

    def total(self, children: list[Token]) -> MemoryLine:
        return MemoryLine("overall" if children[0].type == "USED" else "total", int(children[-2]))

    def allocation(self, children: list[Token]) -> MemoryLine:
        fields = {each.type: each.value for each in children}
        roles = tuple(each.split()[0] for each in children if each.type == "ROLE")
        space = int(fields.get("COLOR", "color 0").split()[1])
        return MemoryLine("allocation", parse_size(fields["SIZE"]) or 0, space, roles, is_rounded="ROW" in fields)

    def alive(self, children: list[Token]) -> MemoryLine:
        name, _, index = children[0].partition("{")
        return MemoryLine("alive", int(children[1]), words=(name, *re.findall(r"\d+", index)))

    def analysis(self, children: list[Token]) -> MemoryLine:
        return MemoryLine("analysis", parse_size(f"{children[1]}G") or 0, words=(children[0].value,))


@cache
def _parser() -> Lark:
    return grammar.parser("memory", _Records(), "line")


def scan_memory(stream: Stream, *, opened: bool, closed: bool) -> Scanned:
    """Any job may print such words, so a line that doesn't parse is no damage. What a dump lacks is noticed later."""
    records = []
    for index in lines_with(stream, _WORDS).tolist():
        line = stream.line(index, _LONGEST_LINE)
        if opening := grammar.pattern("memory", _OPENING).search(line):
            try:
                record: Any = _parser().parse(line[opening.start() :].decode(errors="replace"))
            except LarkError:
                continue
            records.append(replace(record, order=int(stream.orders[index])))
    return Scanned(records=records)
