"""Rows that are too many to hold at once, and are needed only one worker at a time."""

from __future__ import annotations

import tempfile
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

#: More bytes than this move to a nameless temporary file.
IN_MEMORY = 32 << 20

#: An offset and a length.
Span = tuple[int, int]


class Spool:
    """Bytes that are only ever added to, so that copies of a log can share them."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        self._latest: tuple[Sequence[Span], bytes] = (), b""
        weakref.finalize(self, self._file.close)

    def __deepcopy__(self, memo: object) -> Spool:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        return _holding, (self.read([(0, -1)]),)

    def write(self, data: bytes) -> Span:
        with self._lock:
            self._file.seek(0, 2)
            return self._file.tell(), self._file.write(data)

    def read(self, spans: Sequence[Span]) -> bytes:
        with self._lock:
            if spans != self._latest[0]:
                self._latest = list(spans), b"".join(map(self._piece, spans))
            return self._latest[1]

    def _piece(self, span: Span) -> bytes:
        self._file.seek(span[0])
        return self._file.read(span[1])


def _holding(data: bytes) -> Spool:
    spool = Spool()
    spool.write(data)
    return spool


@dataclass(eq=False)
class SpooledRows:
    spool: Spool
    dtype: np.dtype[np.void]
    spans: list[Span] = field(default_factory=list)

    def extend(self, rows: NDArray[np.void]) -> None:
        if len(rows):
            self.spans.append(self.spool.write(rows.tobytes()))

    def read(self) -> NDArray[np.void]:
        return np.frombuffer(self.spool.read(self.spans), self.dtype)
