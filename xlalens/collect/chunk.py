"""Reads one chunk. It is a pure function, so it can run in any process."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xlalens.framing.launchers import Label, Launcher
from xlalens.framing.separate import separate
from xlalens.parsing.scanning import Scanned, Scanner
from xlalens.sources.chunks import Chunk
from xlalens.sources.paths import reason


@dataclass(frozen=True)
class Task:
    chunk: Chunk
    launchers: tuple[Launcher, ...]
    scanners: Mapping[str, Scanner]


@dataclass(frozen=True)
class Partial:
    """What a chunk held, by label and topic. Line numbers count from the chunk's start."""

    streams: dict[Label, dict[str, Scanned]]
    lines: int
    error: str | None = None


def read_chunk(task: Task) -> Partial:
    try:
        data = task.chunk.read()
    except OSError as error:
        return Partial({}, 0, reason(error))
    streams, lines = separate(data, task.launchers, task.chunk.numbers)
    scanned = {
        label: {topic: scan(stream, opened=False, closed=False) for topic, scan in task.scanners.items()}
        for label, stream in streams.items()
    }
    _thin_progress(list(scanned.values()))
    return Partial(scanned, 0 if task.chunk.numbers else lines)


def _thin_progress(streams: list[dict[str, Scanned]]) -> None:
    """A postmortem only asks how far each worker had come at some event, so only progress beside one is kept."""
    if not streams or "progress" not in streams[0]:
        return
    anchors = [np.empty(0, np.int64)]
    for topics in streams:
        for scanned in filter(None, map(topics.get, ("events", "launches"))):
            anchors += [np.array([each.line for each in scanned.records or ()], np.int64)]
            anchors += [scanned.head.numbers, scanned.tail.numbers]
    lines = np.sort(np.concatenate(anchors))
    for topics in streams:
        topics["progress"] = Scanned(records=[each.around(lines) for each in topics["progress"].records or ()])
