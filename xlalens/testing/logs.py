"""The `xla_log` fixture. It needs no torch."""

from collections.abc import Callable
from typing import Any

from xlalens.api import Path, Run, load
from xlalens.collect.read import Settings, read_sources
from xlalens.sources.paths import Source


class XlaLog:
    def __init__(self, read_captured: Callable[[], Any]) -> None:
        self._read_captured = read_captured
        self._captured = ""

    def __call__(self, *paths: Path) -> Run:
        return load(paths)

    def text(self, text: str) -> Run:
        return Run(read_sources([Source("text", data=text.encode(errors="replace"))], Settings(jobs=1)))

    def captured(self) -> Run:
        """All that the test and its subprocesses have printed so far."""
        self._captured += "".join(f"{stream.removesuffix(chr(10))}\n" for stream in self._read_captured() if stream)
        return self.text(self._captured)
