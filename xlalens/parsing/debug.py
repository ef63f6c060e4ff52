"""Parses the blocks of PT_XLA_DEBUG, with grammars/debug.lark."""

from functools import cache, lru_cache
from typing import Any

from lark import Lark, LarkError, Token, Transformer

from xlalens import grammar
from xlalens.framing.stream import Stream
from xlalens.model.common import Damage
from xlalens.model.graphs import GraphUse
from xlalens.parsing.graph_dump import frames_among
from xlalens.parsing.scanning import Scanned, blocks_of, lines_with


class _Records(Transformer[Token, Any]):
    def hash(self, children: list[Token]) -> Token:
        return children[0]

    def analysis(self, children: list[Token]) -> GraphUse:
        fields = {token.type: token.value for token in children}
        return GraphUse(
            kind="compile" if fields["HEADING"].startswith("Compilation") else "execute",
            key=fields.get("HASH", ""),
            order=0,
            frames=frames_among(children),
            trigger=fields.get("TRIGGER"),
            inputs=int(fields["INPUTS"].rpartition(" ")[2]) if "INPUTS" in fields else None,
        )


@cache
def _parser() -> Lark:
    return grammar.parser("debug", _Records(), "analysis")


@lru_cache(1024)
def _parse(block: bytes) -> Any:
    return _parser().parse(block.decode(errors="replace"))


def scan_debug(stream: Stream, *, opened: bool, closed: bool) -> Scanned:
    indexes = lines_with(stream, (b"ion Analysis:",)).tolist()
    if not indexes:
        return Scanned()
    own = stream.rewritten(b"".join(stream.line(index) + b"\n" for index in indexes), indexes)
    starts = lines_with(own, (b"Analysis: Compilation Cause", b"Analysis: Execution Cause")).tolist()
    return blocks_of(own, starts, _read, opened, closed)


def _read(block: Stream) -> list[GraphUse | Damage]:
    order = int(block.orders[0])
    try:
        use = _parse(b"\n".join(grammar.pattern("debug", "<PREFIX>(.*)").findall(block.text)))
    except LarkError:
        return [Damage(order, "this block of PT_XLA_DEBUG is damaged, and was left out")]
    return [GraphUse(use.kind, use.key, order, use.frames, use.trigger, block.time(0), use.inputs)]
