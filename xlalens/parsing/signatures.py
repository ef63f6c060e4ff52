"""Loads failure signatures, the catalogue's and the user's, and finds the one that a line matches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cache
from importlib import resources
from typing import Any, get_args

from ahocorasick_rs import AhoCorasick

from xlalens.records.common import XlalensError
from xlalens.records.events import Confidence, Kind, Role, Signature
from xlalens.sources.settings import parse_toml, read_toml

#: What stands before a signature that is only being quoted: a command, a flag, source code or advice.
_QUOTED = re.compile(
    r"""^\s*(?:\+{1,3} |\$ |#(?!#)|>>> |[A-Z][A-Z_\d]{2,}=|(?:raise|if|elif|assert|except|return) )"""
    r"""|\b(?:grep|egrep|echo|export|print\(|Command to distribute)"""
    r"""|(?:^|[\s"])--[\w-]+(?:=| ["']|" ")[^\n]{0,120}$"""
    r"""|\b(?:[Ii]f you (?:see|get|hit|encounter)|[Ii]n case of|[Tt]o avoid|[Tt]o prevent"""
    r"""|Hint:|Tip:|[Ww]ill (?:retry|restart) on)"""
    r"""|\b\w*(?:pattern|regex|retry|ignore|match)\w*["']?(?:=|: ?[\["'])"""
)


@cache
def catalogue() -> tuple[Signature, ...]:
    text = resources.files("xlalens.parsing").joinpath("signatures.toml").read_text(encoding="utf-8")
    # The tests try the catalogue's patterns, which spares each run from compiling them all.
    return tuple(signature for signature, _ in _signatures(parse_toml(text, "signatures.toml"), "signatures.toml"))


def named(name: str) -> Signature:
    return next(signature for signature in catalogue() if signature.name == name)


def read_signatures(paths: Iterable[str]) -> tuple[Signature, ...]:
    return tuple(_tried(*each) for path in paths for each in _signatures(read_toml(path), path))


def _signatures(document: dict[str, Any], file: str) -> Iterator[tuple[Signature, str]]:
    """Each signature, and its place for a message."""
    entries = document.get("signature")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise XlalensError(f"{file}: each signature is a [[signature]] table with a name, a role and a pattern.")
    for at, entry in enumerate(entries, 1):
        place = f"{file}: signature {entry.get('name', at)}"
        yield _signature(entry, place), place


def _signature(entry: dict[str, Any], place: str) -> Signature:
    known = {field.name for field in fields(Signature)}
    if missing := {"name", "role", "pattern"} - entry.keys():
        raise XlalensError(f"{place} has no {min(missing)}.")
    for key, value in entry.items():
        if key not in known:
            raise XlalensError(f"{place}: {key} is not one of {', '.join(sorted(known))}.")
        wanted = {"words": list, "accuses": bool}.get(key, str)
        if not isinstance(value, wanted) or (
            key == "words" and not all(word and isinstance(word, str) for word in entry[key])
        ):
            raise XlalensError(f"{place}: {key} has the wrong type.")
    for key, choices in (("role", Role), ("kind", Kind), ("certainty", Confidence)):
        if key in entry and entry[key] not in get_args(choices):
            raise XlalensError(f"{place}: {key} must be one of {', '.join(get_args(choices))}.")
    entry["words"] = tuple(entry.get("words", ()))
    return Signature(**entry)


def _tried(signature: Signature, place: str) -> Signature:
    try:
        if re.search(signature.pattern, "") or re.search(signature.pattern.encode(), b""):
            raise XlalensError(f"{place}: the pattern matches an empty line.")
    except re.error as error:
        raise XlalensError(f"{place}: the pattern is not a regular expression: {error.msg}.") from None
    matcher = Matcher([signature])
    if (signature.sample and not matcher.match(signature.sample)) or matcher.match(signature.near_miss):
        raise XlalensError(f"{place} must match its sample, and not its near miss.")
    return signature


class Matcher:
    """Tries signatures in order, but only those whose words a line holds."""

    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._signatures = signatures
        self._owners = [at for at, signature in enumerate(signatures) for _ in signature.words]
        self._wordless = [at for at, signature in enumerate(signatures) if not signature.words]
        self.words = [word for signature in signatures for word in signature.words]
        self._automaton = AhoCorasick(self.words)

    @property
    def wordless(self) -> list[Signature]:
        return [self._signatures[at] for at in self._wordless]

    def match(self, text: str) -> tuple[Signature, re.Match[str]] | None:
        hits = self._automaton.find_matches_as_indexes(text, overlapping=True)
        for at in sorted({*self._wordless, *(self._owners[word] for word, _, _ in hits)}):
            found = re.search(self._signatures[at].pattern, text)
            if found and not _QUOTED.search(text, 0, found.start()):
                return self._signatures[at], found
        return None


@cache
def matcher_with(own: tuple[Signature, ...]) -> Matcher:
    return Matcher([*own, *catalogue()])
