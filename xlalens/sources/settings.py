"""Reads the TOML files that users write."""

import sys
from pathlib import Path
from typing import Any

from xlalens.records.common import XlalensError
from xlalens.sources.paths import reason

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise XlalensError(f"{name} is not valid TOML: {error}.") from None


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return parse_toml(Path(path).read_text(encoding="utf-8-sig"), str(path))
    except (OSError, UnicodeError) as error:
        raise XlalensError(f"{path} can't be read: {reason(error)}.") from None
