"""The files that XLA writes for one compile into its dump folder."""

import os
import re
from typing import NamedTuple

#: `module_0003.jit_step.cl_649364312.after_optimizations.txt`. Some versions put a time first.
_NAME = re.compile(
    r"(?:\d+\.)?module_(\d+)\.(.+?)(?:\.cl_\d+)?\.(\d{4}\..+|[^.]*(?:before|after)_[^.]+)\.(?:txt|hlo)(?:\.gz)?$"
)
_FIRST_STAGE = "before_optimizations"


class DumpFile(NamedTuple):
    folder: str
    number: int
    module: str
    stage: str

    @property
    def compile(self) -> tuple[str, int]:
        return self.folder, self.number

    @property
    def is_as_given(self) -> bool:
        """Whether it is the module as the program made it."""
        return self.stage == _FIRST_STAGE


def dump_file(path: str) -> DumpFile | None:
    folder, name = os.path.split(path)
    found = _NAME.match(name)
    return DumpFile(folder, int(found[1]), found[2], found[3]) if found else None
