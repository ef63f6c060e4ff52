"""URLs, through fsspec. They are read by range, or downloaded once from a server that serves none."""

import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

from xlalens.model.common import XlalensError, natural
from xlalens.model.secrets import clipped

_URL = re.compile(r"([A-Za-z][\w+]+)://")
_DRIVERS = {
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "s3": "s3fs",
    "az": "adlfs",
    "abfs": "adlfs",
    "http": "aiohttp",
    "https": "aiohttp",
}
_FIRST_READ, _LONGEST_READ = 1 << 16, 16 << 20


def is_url(path: str) -> bool:
    return bool(_URL.match(path))


@contextmanager
def _filesystem(url: str) -> Iterator[tuple[Any, str]]:
    """Each driver has errors of its own. All become an OSError that says what to install or check."""
    scheme = url.partition("://")[0]
    try:
        from fsspec.core import url_to_fs  # type: ignore[import-untyped]

        yield url_to_fs(url)
    except ImportError as error:
        driver = _DRIVERS.get(scheme, f"<fsspec's driver for {scheme}>")
        raise OSError(f"reading {scheme}:// needs xlalens's remote extra: pip install '.[remote]' {driver}") from error
    except FileNotFoundError as error:
        raise OSError("there is no such bucket, object or file") from error
    except Exception as error:
        why = clipped((str(error).strip().splitlines() or [type(error).__name__])[0], 200).rstrip(".")
        raise OSError(f"{why}. Check the URL, your credentials, and that they may list and read it") from error


def list_urls(url: str) -> list[tuple[str, int]]:
    """The files at or under a URL, or that match it, with their sizes."""
    try:
        with _filesystem(url) as (system, path):
            found = (
                system.glob(path, detail=True)
                if re.search(r"[*?\[]", path) and not url.startswith("http")
                else {path: system.info(path)}
            )
            if not found:
                raise FileNotFoundError
            for folder in [name for name, info in found.items() if info["type"] == "directory"]:
                found |= system.find(folder, detail=True)
            files = {
                name: info["size"] for name, info in found.items() if info["type"] == "file" and not name.endswith("/")
            }
            return [
                (url if name == path else system.unstrip_protocol(name), files[name] or 0)
                for name in sorted(files, key=natural)
            ]
    except OSError as error:
        raise XlalensError(f"{url}: {error}.") from error


def read_range(url: str, start: int, stop: int) -> bytes:
    with _filesystem(url) as (system, path):
        data = bytes(system.cat_file(path, start=start, end=stop))
    if len(data) != stop - start:
        raise OSError(f"{stop - start:,} bytes were asked for and {len(data):,} came, so download it first")
    return data


def copy_unless_ranged(url: str, size: int) -> IO[bytes] | None:
    """A temporary copy, if a web server gives no size or answers a range with all, as `python -m http.server` does."""
    if not url.startswith("http"):
        return None
    try:
        with _filesystem(url) as (system, path):
            if size:
                with system.open(path, block_size=0, size=size, headers=_first_byte(system)) as answer:
                    if len(answer.read(1) + answer.read(1)) == 1:
                        return None
            copy = tempfile.NamedTemporaryFile()  # noqa: SIM115
            system.get_file(path, copy.name)
            return copy
    except OSError as error:
        raise XlalensError(f"{url}: {error}.") from error


def _first_byte(system: Any) -> dict[str, str]:
    """The user's own headers may hold credentials."""
    return {**system.kwargs.get("headers", {}), "Range": "bytes=0-0"}


class _Ranges(io.RawIOBase):
    """Fetches little after a seek, which only looks for a line's end, and ever more as reading goes straight on."""

    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._position, self._ahead = 0, _FIRST_READ
        self._fetched = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._position, self._size)[whence]
        if target != self._position:
            self._position, self._ahead, self._fetched = target, _FIRST_READ, memoryview(b"")
        return target

    def readinto(self, buffer: Any) -> int:
        if not self._fetched and self._position < self._size:
            self._fetched = memoryview(
                read_range(self._url, self._position, min(self._position + self._ahead, self._size))
            )
            self._ahead = min(4 * self._ahead, _LONGEST_READ)
        count = min(len(buffer), len(self._fetched))
        buffer[:count], self._fetched = self._fetched[:count], self._fetched[count:]
        self._position += count
        return count


def open_url(url: str, size: int) -> BinaryIO:
    return io.BufferedReader(_Ranges(url, size))
