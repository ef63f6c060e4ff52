"""What the name of a log or a pod says of its worker, its process and its attempt."""

import os
import re

from xlalens.model.places import POD, Label
from xlalens.sources.paths import shared_folder

_WORKER = re.compile(r"(?<![a-z])(?:worker|w|rank|host|node|task)[-_.]?0*(\d{1,6})(?!\d)", re.IGNORECASE)
_ATTEMPT = re.compile(r"(?<![a-z])(?:attempt|restart|retry|try)[-_.]?0*(\d{1,6})(?!\d)", re.IGNORECASE)
_POD = re.compile(r"(.+)-[a-z0-9]{5}")
_INDEXED_POD = re.compile(r"(.+-\d{1,4})-[a-z0-9]{5}")
#: The number of a process or a device, then compression.
_SUFFIXES = re.compile(r"(?:\.(\d{1,4}))?(?:\.(?:gz|gzip|bz2|xz|zst|zstd))?$")


def path_label(path: str) -> str | None:
    """The worker number in `worker-3/`, `w-3.log` or `rank3`. The part nearest the file's name wins."""
    numbers = _WORKER.findall(path)
    return numbers[-1] if numbers else None


def before_label(path: str) -> str:
    """The part of a path before its worker's number, which may name a slice."""
    found = list(_WORKER.finditer(path))
    return path[: found[-1].start()] if found else ""


def attempt_number(path: str) -> int | None:
    numbers = _ATTEMPT.findall(path)
    return int(numbers[-1]) if numbers else None


def process_number(path: str) -> str:
    found = _SUFFIXES.search(path)
    return (found and found[1]) or ""


def without_suffixes(path: str) -> str:
    return _SUFFIXES.sub("", path, count=1)


def extension(path: str) -> str:
    return os.path.splitext(without_suffixes(path))[1]


def short_names(paths: list[str]) -> dict[str, str]:
    """Each path without the folders, the file name and the extension that all share."""
    if len(paths) < 2:
        return dict.fromkeys(paths, "")
    start = len(shared_folder(paths))
    ending = os.path.commonprefix([path[start:][::-1] for path in paths])[::-1]
    shared = re.search(r"[/\\.].*", ending)
    stop = -len(shared[0]) if shared else None
    return {path: path[start:stop] or path for path in paths}


def slot_of(label: Label) -> str:
    """A pod that takes another's place has the same name but for its suffix: JOBSET-JOB-SLICE-INDEX-SUFFIX."""
    indexed = _INDEXED_POD.fullmatch(label.worker) if label.launcher == POD else None
    return indexed[1] if indexed else label.worker


def pod_family(label: Label) -> str | None:
    """The name that a job without indexes gives all its pods, whether they run side by side or in turn."""
    found = _POD.fullmatch(label.worker) if label.launcher == POD else None
    return found[1] if found else None
