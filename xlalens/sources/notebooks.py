"""The outputs of a Jupyter notebook, as lines that keep their place in the file."""

import json
import re
from collections.abc import Iterator
from typing import Any

_OPENING = re.compile(rb'\s*\{\s*"(?:cells|nbformat|nbformat_minor|metadata)"\s*:')
_JSON_STRING = re.compile(r'"[^"\\\n]*(?:\\.[^"\\\n]*)*"')


def is_notebook(head: bytes) -> bool:
    return bool(_OPENING.match(head)) and b'"cells"' in head


def notebook_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each output line with the number of the file's line that holds it. Raises ValueError on bad JSON."""
    strings = _strings(text)
    line, unfinished = 1, ""
    for pieces in _outputs(json.loads(text)):
        for piece in pieces:
            line = next((number for number, found in strings if found.rstrip("\n") == piece.rstrip("\n")), line)
            *whole, unfinished = (unfinished + piece).split("\n")
            yield from ((line, each) for each in whole)
    if unfinished:
        yield line, unfinished


def salvaged_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines in any string of a notebook that is no longer valid JSON."""
    for number, found in _strings(text):
        if "\n" in found:
            yield from ((number, line) for line in found.removesuffix("\n").split("\n"))


def _strings(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        for quoted in _JSON_STRING.findall(line):
            try:
                yield number, json.loads(quoted)
            except ValueError:
                continue


def _outputs(notebook: Any) -> Iterator[list[str]]:
    for cell in _members(notebook, "cells"):
        for output in _members(cell, "outputs"):
            data = output.get("data") if isinstance(output, dict) else None
            # A stream can stop mid-line and go on in the next output. The other kinds are whole.
            yield [piece for piece in _members(output, "text") if isinstance(piece, str)]
            for whole in (_members(data, "text/plain"), _members(output, "traceback")):
                yield [piece.removesuffix("\n") + "\n" for piece in whole if isinstance(piece, str)]


def _members(node: Any, key: str) -> list[Any]:
    value = node.get(key, []) if isinstance(node, dict) else []
    return value if isinstance(value, list) else [value]
