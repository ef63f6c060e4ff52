"""Parses the frames and the lazy IR of a graph dump, with grammars/graph_dump.lark."""

import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from lark import Lark, LarkError, Token, Transformer

from xlalens import grammar
from xlalens.model.common import Damage
from xlalens.model.graphs import Frame
from xlalens.model.hlo import PARAMETERS, Computation, Instruction, Metadata, Module, Shape
from xlalens.parsing.hlo_values import parse_shape

_NODE = r"%(<ID>) = (<SHAPE>) (<OP>)(<OPERANDS>)"
_NOT_THE_JOBS = re.compile(r"^<eval_with_key>|/xlalens/testing/")
#: These repeat the shape, or say where a node came from rather than what it does.
_INCIDENTAL = ("xla_shape", "scope", "device", "location", "ROOT")


def frames_among(tokens: Sequence[Token]) -> tuple[Frame, ...]:
    """Without our plugin's, and those of the code that torch.fx writes, whose file has a new number each time."""
    frames = (_frame(token) for token in tokens if token.type == "FRAME")
    return tuple(frame for frame in frames if not _NOT_THE_JOBS.search(frame.file))


def _frame(text: str) -> Frame:
    function, _, place = text.strip().removesuffix(")").partition(" (")
    file, _, line = place.rpartition(":")
    return Frame(function, file, int(line))


class _Tokens(Transformer[Token, Any]):
    def frames(self, children: list[Token]) -> tuple[Frame, ...]:
        return frames_among(children)

    def graph(self, children: list[Token]) -> list[Token]:
        return children


@cache
def _parser() -> Lark:
    return grammar.parser("graph_dump", _Tokens(), "frames", "graph")


@lru_cache(1024)
def stack_of(frames: bytes) -> tuple[Frame, ...]:
    parsed: Any = _parser().parse(frames.decode(errors="replace"), "frames")
    return tuple(parsed)


def parse_ir(text: str, numbers: Sequence[int]) -> tuple[Module, list[Damage]]:
    """The graph as a module of one computation, whose root is a tuple of the graph's roots."""
    nodes: list[Instruction] = []
    roots, damage, closed, inputs = [], [], False, 0
    tokens: Any = _parser().parse(text, "graph")
    for token in tokens:
        closed, line = token.type == "IR_CLOSE", numbers[token.line - 1]
        if found := token.type == "NODE" and grammar.text_pattern("graph_dump", _NODE).match(token):
            name, shape, opcode, operands = found.groups()
            pairs = grammar.text_pattern("graph_dump", "<ATTRIBUTE>").findall(token, found.end())
            attributes = dict(pair.split("=", 1) for pair in pairs)
            roots += [name] * ("ROOT" in attributes)
            literal = str(inputs) if opcode in PARAMETERS else attributes.pop("value", None)
            inputs += opcode in PARAMETERS
            metadata = _location(attributes.get("location"))
            own = {key: value for key, value in attributes.items() if key not in _INCIDENTAL}
            used = tuple(each.strip(" %").partition(".")[0] for each in operands[1:-1].split(",") if each)
            nodes.append(
                Instruction(name, _shape(shape), opcode, used, literal, own, None, None, metadata, False, line)
            )
        elif token.type == "OTHER":
            damage.append(Damage(line, "this line of IR is cut short or damaged"))
    if not closed:
        damage.append(Damage(numbers[-1], "the IR graph is cut short here"))
    nodes.append(
        Instruction("roots", Shape("tuple"), "tuple", tuple(roots), None, {}, None, None, None, True, numbers[-1])
    )
    return Module("IR", {}, (Computation("IR", tuple(nodes), True, numbers[0]),), not damage, numbers[0]), damage


def _shape(text: str) -> Shape:
    try:
        return parse_shape(text) if text.endswith(("]", "}", ")")) else Shape(text)
    except LarkError:
        return Shape(text)


def _location(text: str | None) -> Metadata | None:
    """`function@file:line`, which XLA_IR_DEBUG adds."""
    function, _, place = (text or "").partition("@")
    file, _, line = place.rpartition(":")
    return Metadata(function, file, int(line)) if line.isdecimal() and len(line) < 10 else None
