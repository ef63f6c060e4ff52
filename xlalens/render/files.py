"""Writes files whole or not at all, and never over an input."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from xlalens.model.common import XlalensError
from xlalens.sources.paths import reason


def refuse_inputs(target: Path, inputs: Sequence[str]) -> None:
    for name in inputs:
        with suppress(OSError, ValueError):
            if os.path.samestat(target.stat(), os.fstat(0) if name == "-" else os.stat(name)) and target.is_file():
                raise XlalensError(f"{target} is an input, so it is not overwritten. Choose another name.")


@contextmanager
def replacing(target: Path, inputs: Sequence[str]) -> Iterator[Path]:
    """Yields the path to write to. It takes the target's place only if all goes well."""
    refuse_inputs(target, inputs)
    # A device or a pipe, such as /dev/stdout, can't be replaced.
    special = target.exists() and not target.is_file()
    final = target if special else target.resolve()
    draft = final if special else final.with_name(f".{final.name}.{os.getpid()}.part")
    try:
        overwrites = final.is_file()
        if overwrites:
            draft.touch(0o600)
        yield draft
        if overwrites:
            _copy_permissions(final, draft)
        if not special:
            os.replace(draft, final)
    except OSError as error:
        raise XlalensError(f"{target} can't be written: {reason(error)}.") from error
    finally:
        if not special:
            with suppress(OSError):
                draft.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    """As far as they can be: only root gives a file away, and a mounted bucket may have no permissions at all."""
    status = old.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError, AttributeError):
            os.chown(new, owner, group)
    with suppress(OSError):
        # This brings the access control list too, and the old times, which are not wanted.
        shutil.copystat(old, new)
    with suppress(OSError):
        os.utime(new)


def write_text(target: Path, texts: Iterable[str], inputs: Sequence[str]) -> None:
    with replacing(target, inputs) as draft, open(draft, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(texts)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise XlalensError(f"The folder {folder} can't be made: {reason(error)}.") from error
