"""Has torch_xla dump its graphs, so that a test that compiles too often can say where and why."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from xlalens.render.document import Block

_SETTING = "XLA_SAVE_TENSORS_FILE"
_MOST_PLACES = 2


class GraphDump:
    """torch_xla reads the setting before its first graph, and never again. So one dump serves the whole session."""

    def __init__(self, config: pytest.Config) -> None:
        folder, patch = tempfile.TemporaryDirectory(prefix="xlalens-"), pytest.MonkeyPatch()
        self._folder = Path(folder.name)
        patch.setenv(_SETTING, str(self._folder / "graphs"))
        patch.setenv("XLA_SAVE_TENSORS_FMT", "hlo")
        config.add_cleanup(folder.cleanup)
        config.add_cleanup(patch.undo)

    @staticmethod
    def is_taken() -> bool:
        return _SETTING in os.environ

    def clear(self) -> None:
        for file in self._folder.iterdir():
            file.unlink()

    def position(self) -> dict[Path, int]:
        return {file: file.stat().st_size for file in self._folder.iterdir()}

    def explained(self, since: dict[Path, int], until: dict[Path, int]) -> list[Block]:
        """What `xlalens recompiles` says of the graphs between two positions."""
        from xlalens.analysis.recompiles.result import judged
        from xlalens.questions.reading import MODULES, Flags, load_texts
        from xlalens.render.document import Item

        texts = {
            file.name: file.read_bytes()[since.get(file, 0) : size] for file, size in until.items() if file.exists()
        }
        if not any(texts.values()):
            return []
        sites = judged(load_texts(texts, Flags(), MODULES).run, in_full=True).sites
        return [
            Item(f"{site.where} compiled {site.graphs:,} graphs.", [site.message, site.advice])
            for site in sites[:_MOST_PLACES]
        ]
