"""Merges the partial results of one file, in order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from xlalens.collect.chunk import Partial
from xlalens.collect.origin import Origin
from xlalens.collect.spool import Spool, SpooledRows
from xlalens.framing.launchers import Label
from xlalens.framing.separate import check_worker_count
from xlalens.framing.stream import EMPTY, Stream
from xlalens.parsing.scanning import Scanned, Scanner
from xlalens.parsing.steps import STEP_LINE
from xlalens.records.common import Damage

#: Damage beyond this much in one file is counted, not listed.
MOST_LISTED = 50
#: The most that is held of one module, graph or event.
LARGEST_BLOCK = 100 << 20


class FileMerger:
    def __init__(self, file: str, scanners: Mapping[str, Scanner], spool: Spool) -> None:
        self.file = file
        self.origins: dict[Label, Origin] = {}
        self.damage: list[Damage] = []
        self.unlisted = 0
        self._scanners, self._spool = scanners, spool
        self._tails: dict[tuple[Label, str], Stream] = {}
        self._due: dict[tuple[Label, str], int] = {}
        self._lines = 0

    def add(self, partial: Partial) -> None:
        if partial.error:
            self.damage.append(Damage(self._lines + 1, f"can't be read from here: {partial.error}"))
        for label, topics in partial.streams.items():
            if label not in self.origins:
                self.origins[label] = Origin(self.file, label, SpooledRows(self._spool, STEP_LINE))
                check_worker_count(len(self.origins))
            for topic, scanned in topics.items():
                self._join(label, topic, scanned)
        self._lines += partial.lines

    def finish(self) -> None:
        for (label, topic), tail in self._tails.items():
            self._settle(label, topic, tail, closed=True)
        self._tails.clear()
        self._trim_damage()

    def rename(self, file: str) -> None:
        self.file = file
        for origin in self.origins.values():
            origin.file = file

    def _join(self, label: Label, topic: str, scanned: Scanned) -> None:
        seam = self._tails.get((label, topic), EMPTY) + scanned.head.shifted(self._lines)
        if scanned.records is None:
            self._tails[label, topic] = self._carry(label, topic, seam) if scanned.head.text else seam
        else:
            self._settle(label, topic, seam, closed=True)
            self._keep(label, [_shifted(record, self._lines) for record in scanned.records])
            self._tails[label, topic] = scanned.tail.shifted(self._lines)

    def _carry(self, label: Label, topic: str, seam: Stream) -> Stream:
        """What is left of a seam that no block's start has closed yet."""
        if len(seam.text) > LARGEST_BLOCK:
            self.damage.append(
                Damage(int(seam.numbers[0]), f"a block is over {LARGEST_BLOCK >> 20} MiB, and is cut there")
            )
            return self._settle(label, topic, seam, closed=True)
        # A block of many chunks is looked at again only each time it has doubled.
        if len(seam.text) < self._due.get((label, topic), 0):
            return seam
        rest = self._settle(label, topic, seam, closed=False)
        self._due[label, topic] = 2 * len(rest.text)
        return rest

    def _settle(self, label: Label, topic: str, stream: Stream, closed: bool) -> Stream:
        if not stream.text:
            return EMPTY
        scanned = self._scanners[topic](stream, opened=True, closed=closed)
        self._keep(label, scanned.records or [])
        return scanned.tail

    def _keep(self, label: Label, records: list[Any]) -> None:
        for record in records:
            if isinstance(record, Damage):
                self.damage.append(record)
            else:
                self.origins[label].add(record)
        if len(self.damage) > 100 * MOST_LISTED:
            self._trim_damage()

    def _trim_damage(self) -> None:
        self.damage.sort(key=lambda damage: (damage.line, damage.message))
        self.unlisted += len(self.damage[MOST_LISTED:])
        del self.damage[MOST_LISTED:]


def _shifted(record: Any, lines: int) -> Any:
    if not lines:
        return record
    return record.shifted(lines) if hasattr(record, "shifted") else replace(record, line=record.line + lines)
