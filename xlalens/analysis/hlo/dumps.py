"""The files that XLA writes for one compile into its dump folder."""

import os
import re
from typing import NamedTuple

#: `module_0003.jit_step.cl_649364312.after_optimizations-live-range.txt`. Some versions put a time first.
_NAME = re.compile(
    r"(?:\d+\.)?module_(\d+)\.(.+?)(?:\.cl_\d+)?\.(\d{4}\..+|[^.-]*(?:before|after)_[^.-]+)(?:-([a-z-]+))?"
    r"\.(?:txt|hlo)(?:\.\w+)?$"
)


class DumpFile(NamedTuple):
    folder: str
    number: int
    module: str
    stage: str
    #: Empty for the module itself, and else such as `memory-usage-report`.
    part: str

    @property
    def compile(self) -> tuple[str, int]:
        return self.folder, self.number

    @property
    def is_as_given(self) -> bool:
        """Whether it is the module as the program made it."""
        return self.stage == "before_optimizations"

    @property
    def lateness(self) -> tuple[bool, bool]:
        """Greatest for the stage that runs, which the compiler's reports are about."""
        return self.stage.endswith("after_optimizations"), not self.is_as_given


def dump_file(path: str) -> DumpFile | None:
    folder, name = os.path.split(path)
    found = _NAME.match(name)
    return DumpFile(folder, int(found[1]), found[2], found[3], found[4] or "") if found else None
