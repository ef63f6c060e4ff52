"""A Cloud Logging export, as an array or as lines, rewritten oldest first with kubectl's prefix."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from xlalens.records.common import LINE_BITS
from xlalens.sources.decoding import LARGEST_DOCUMENT

#: A command, a comment or a code fence may come first.
_OPENING = re.compile(rb'(?:[^\n]{0,500}\n){0,3}?[ \t]*(?:\[\s*)?\{\s*"')
_TIME = re.compile(r"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?")
_BETWEEN = re.compile(r"[\s,\[\]]*")
_NEXT_ENTRY = re.compile(r"\n[ \[]{0,2}\{")
#: Cloud Logging's own limit is 256 KiB.
_LARGEST_ENTRY = 2 << 20

Complain = Callable[[int | None, str], None]


class _Entry(NamedTuple):
    time: str
    line: int
    prefix: str
    text: str


def is_cloud_export(head: bytes) -> bool:
    return bool(_OPENING.match(head)) and (b'"textPayload"' in head or b'"jsonPayload"' in head)


def cloud_lines(pieces: Iterable[str], head: bytes, complain: Complain) -> Iterator[tuple[int, str]]:
    """Each line after its number, which holds both its place in time and the line of the entry in the file."""
    entries: Iterable[_Entry] = _entries(pieces, complain)
    times = [_sortable(time.decode(errors="replace")) for time in re.findall(rb'"timestamp":\s*"([^"]+)"', head)]
    if times[:1] >= times[-1:] or any(later < earlier for earlier, later in pairwise(times)):
        entries = _sorted(entries, complain)
    order = 0
    for entry in entries:
        if not entry.time and not order:
            complain(entry.line, "this entry has no timestamp in RFC 3339 form, so the order of events may be wrong")
        for line in entry.text.removesuffix("\n").split("\n"):
            yield (order := order + 1) << LINE_BITS | entry.line, entry.prefix + line


def _sorted(entries: Iterable[_Entry], complain: Complain) -> list[_Entry]:
    held, size = [], 0
    for entry in entries:
        if (size := size + len(entry.text) + 300) > 2 * LARGEST_DOCUMENT:
            complain(entry.line, "the export is too large to sort, and is read up to here. Export it with --order=asc")
            break
        held.append(entry)
    if held and held[0].time > held[-1].time:
        held.reverse()
    return sorted(held, key=lambda entry: entry.time)


def _entries(pieces: Iterable[str], complain: Complain) -> Iterator[_Entry]:
    decoder, text, line, damaged = json.JSONDecoder(strict=False), "", 1, 0
    for piece in _then_none(pieces):
        text, at = text + (piece or ""), 0
        while True:
            start = _skip(text, at)
            line, at = line + text.count("\n", at, start), start
            if at == len(text):
                break
            try:
                entry, stop = decoder.raw_decode(text, at)
                yield from _read(entry, line, text[at:stop])
            except (ValueError, RecursionError):
                following = _NEXT_ENTRY.search(text, at)
                if not following and piece is not None and len(text) - at < _LARGEST_ENTRY:
                    break
                if (damaged := damaged + 1) <= 20:
                    complain(line, "this entry is not valid JSON, and was left out")
                stop = following.start() if following else len(text)
            line, at = line + text.count("\n", at, stop), stop
        text = text[at:]


def _then_none(pieces: Iterable[str]) -> Iterator[str | None]:
    yield from pieces
    yield None


def _skip(text: str, at: int) -> int:
    found = _BETWEEN.match(text, at)
    return found.end() if found else at


def _read(entry: Any, line: int, source: str) -> Iterator[_Entry]:
    text = (
        _field(entry, "textPayload")
        or _field(entry, "jsonPayload", "message")
        or _field(entry, "jsonPayload", "MESSAGE")
    )
    if text is None:
        return
    labels = [_field(entry, "resource", "labels", name) for name in ("pod_name", "worker_id", "instance_id")]
    worker = labels[0] or labels[1] or _field(entry, "labels", "compute.googleapis.com/resource_name") or labels[2]
    container = _field(entry, "resource", "labels", "container_name") or "main"
    time = _field(entry, "timestamp") or ""
    stamp = f"{found[0]}Z " if (found := _TIME.match(time)) else ""
    label = (
        "[pod/{}/{}] ".format(*(re.sub(r"[^A-Za-z0-9_.-]", "_", each) for each in (worker, container)))
        if worker
        else ""
    )
    payload = max(source.find('"textPayload"'), source.find('"jsonPayload"'), 0)
    yield _Entry(_sortable(time), line + source.count("\n", 0, payload), stamp + label, text)


def _sortable(time: str) -> str:
    """Trailing zeros of the fraction are left out in exports."""
    found = _TIME.match(time)
    return f"{found[1]}.{found[2] or '':0<9}" if found else ""


def _field(node: Any, *keys: str) -> str | None:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node if isinstance(node, str) else None
