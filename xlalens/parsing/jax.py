"""Parses JAX's compile and cache-miss messages, with grammars/jax.lark."""

import re
from dataclasses import replace
from decimal import Decimal
from functools import cache
from typing import Any

from lark import Lark, LarkError, Token, Transformer

from xlalens import grammar
from xlalens.framing.clock import time_of
from xlalens.framing.loggers import split_prefix
from xlalens.framing.stream import Stream
from xlalens.model.common import Damage
from xlalens.model.graphs import CacheMiss, Difference, JaxArguments, JaxCompile
from xlalens.model.secrets import clipped
from xlalens.parsing.scanning import Scanned, lines_with

_WORDS = (b"Finished XLA compilation of", b"TRACING CACHE MISS at", b"global shapes and types", b" args (Shaped")
_MOST_LINES = 60
_TYPE_NAMES = (("bfloat", "bf"), ("float", "f"), ("uint", "u"), ("int", "i"), ("complex", "c"))


def _function(name: str) -> str:
    return re.sub(r"^\w*(?:jit|pmap)\((.*)\)$", r"\1", name)


def _short_type(text: str) -> str:
    """`float32[8]` as the cache-miss lines write it."""
    return next((short + text.removeprefix(long) for long, short in _TYPE_NAMES if text.startswith(long)), text)


def _difference(token: Token) -> Difference:
    """`* at x, now A and before B`, or before 0.6, `* at x, seen B, but now given A`."""
    if token.type == "NOW_BEFORE":
        name, rest = re.split(r"\bnow ", token, maxsplit=1)
        after, before = rest.split(" and before ", 1)
    else:
        name, rest = re.split(r"\bseen ", token, maxsplit=1)
        before, after = rest.split(", but now given ", 1)
    return Difference(name.strip("*,: ").removeprefix("at "), before.partition(", so ")[0].strip(), after)


class _Records(Transformer[Token, Any]):
    def finished(self, children: list[Token]) -> JaxCompile:
        return JaxCompile(0, _function(children[1]), round(Decimal(children[2].value) * 10**9))

    def compiling(self, children: list[Token]) -> JaxArguments:
        types, _, mapping = "".join(children[3:]).partition("Argument mapping:")
        found = re.findall(r"ShapedArray\(([\w<>]+\[[^\]]*\])(?:\{[^}]*\})?(, weak_type=True)?", types)
        return JaxArguments(
            0,
            _function(children[1]),
            tuple("~" * bool(weak) + _short_type(each) for each, weak in found),
            mapping.strip(" ."),
        )

    def miss(self, children: list[Token]) -> CacheMiss:
        _, site, *body = children
        function, _, defined = next((token for token in body if token.type == "DEFINED"), "").partition(" defined at ")
        return CacheMiss(
            order=0,
            where=re.sub(r"(:\d+)\b.*", r"\1", site.strip(), count=1),
            function=re.sub(r"^for | id=\d+$", "", function),
            defined=defined or None,
            redefined=any(token.type == "REDEFINED" for token in body),
            differences=tuple(_difference(token) for token in body if token.type in ("NOW_BEFORE", "SEEN_NOW")),
            explanation=clipped(" ".join(token for token in body if token.type == "OTHER"), 500),
        )


@cache
def _parser() -> Lark:
    return grammar.parser("jax", _Records(), "message")


def scan_jax(stream: Stream, *, opened: bool, closed: bool) -> Scanned:
    head = 0 if opened else _indented_end(stream, 0)
    if head == len(stream) and not opened:
        return Scanned(head=stream)
    records: list[Any] = []
    for index in lines_with(stream, _WORDS).tolist():
        line = stream.line(index)
        opening = grammar.pattern("jax", "<FINISHED>|<COMPILING>|(<MISS>)").search(line)
        if index < head or not opening:
            continue
        stop = _indented_end(stream, index + 1) if opening[1] else index + 1
        if opening[1] and stop == len(stream) and not closed:
            return Scanned(stream.lines(0, head), records, stream.lines(index))
        lines = [line[opening.start() :], *(split_prefix(stream.line(at))[1] for at in range(index + 1, stop))]
        number = int(stream.orders[index])
        try:
            record: Any = _parser().parse(b"\n".join(lines).decode(errors="replace"))
            if isinstance(record, JaxCompile):
                record = replace(record, time=time_of(stream, index))
            records.append(replace(record, order=number))
        except LarkError:
            # JAX's own source, in a traceback, has a placeholder where the name goes.
            if b"{" not in lines[0]:
                records.append(Damage(number, "this message of JAX's is cut short or damaged"))
    return Scanned(stream.lines(0, head), records)


def _indented_end(stream: Stream, first: int) -> int:
    stop = min(first + _MOST_LINES, len(stream))
    return next((at for at in range(first, stop) if not _explains(split_prefix(stream.line(at))[1])), stop)


def _explains(line: bytes) -> bool:
    return line.startswith((b"  ", b"\t")) and not any(word in line for word in _WORDS)
