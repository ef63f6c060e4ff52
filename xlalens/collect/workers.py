"""Decides which worker wrote each stream, and which streams hold the same process."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field

from xlalens.collect.origin import Origin
from xlalens.collect.segments import same_process
from xlalens.collect.series import Fit, Series
from xlalens.framing.launchers import LOCAL_RANK, RANK
from xlalens.records.common import natural
from xlalens.records.metrics import COMPILE

#: The id of the only worker of a log that names none.
ONLY_WORKER = "main"

_NUMBERED = re.compile(r"(?<![a-z])(?:worker|w|rank|host|node|task)[-_.]?0*(\d{1,6})(?!\d)", re.IGNORECASE)
#: Compression, then the number of a process, a device or a rotation.
_SUFFIXES = re.compile(r"(?:\.\d{1,4})?(?:\.(?:gz|gzip|bz2|xz|zst|zstd))?$")
_XLA_DUMP = re.compile(r"(?:^|[/\\.])module_\d{4,}\.[^/\\]*$")
_SIDE_FILE = re.compile(r"(?:stderr|\.err\b|error|tpu_driver|metrics|dmesg)[^/\\]*$", re.IGNORECASE)
#: Unlabelled files are compared pairwise. With more than this many, only those with the same compile time are.
_MOST_COMPARED = 32


@dataclass(eq=False)
class Process:
    """The series that one process left, a file each."""

    members: list[tuple[Origin, Series]] = field(default_factory=list)


def path_label(path: str) -> str | None:
    """The worker number in `worker-3/`, `w-3.log` or `rank3`. The part nearest the file's name wins."""
    numbers = _NUMBERED.findall(path)
    return numbers[-1] if numbers else None


def identify(origins: list[Origin]) -> list[Process]:
    """Sets each origin's worker, and returns the distinct processes in the order in which they were read."""
    series = {origin: origin.reports.finish() for origin in origins}
    labelled_files = {origin.file for origin in origins if origin.label.worker}
    files = list(dict.fromkeys(origin.file for origin in origins))
    # A number that all the paths share tells no worker from another.
    shared = _shared_folder(files) if len(files) > 1 else "".join(files)
    for origin in origins:
        origin.place = path_label(origin.file.removeprefix(shared))
    _settle_ranks(origins)
    for origin in origins:
        local = origin.label.launcher == LOCAL_RANK
        origin.worker = origin.rank(origin.label.worker) if local else origin.label.worker or origin.place
        # In a file of one host's ranks, the unlabelled lines are torchrun's own.
        if not origin.label.worker and origin.file in labelled_files and not series[origin]:
            origin.worker = None
    processes = _processes(series)
    unnamed = [
        o
        for o in origins
        if o.worker is None and (series[o] or (o.file not in labelled_files and not o.label.launcher))
    ]
    alone = len(unnamed) == len(origins)
    unnamed = [each for each in unnamed if not _XLA_DUMP.search(each.file)]
    # A run's folder also holds settings and notes. A file that tells nothing is a worker only if named like one's.
    if kinds := {_extension(each.file) for each in origins if series[each] or each.tells_something}:
        unnamed = [each for each in unnamed if _extension(each.file) in kinds]
    _name_by_path(unnamed, processes, alone)
    return processes


def _extension(file: str) -> str:
    return os.path.splitext(_SUFFIXES.sub("", file, count=1))[1]


def _settle_ranks(origins: list[Origin]) -> None:
    """torchrun labels lines by local rank. Any line that gives both ranks joins the two for the whole host."""
    offsets: defaultdict[str, set[int]] = defaultdict(set)
    for origin in origins:
        pairs = [(event.worker, event.local_rank) for event in origin.events if not origin.label.worker]
        pairs += [(origin.label.worker, origin.label.process)] * (origin.label.launcher == RANK)
        offsets[origin.file] |= {
            int(rank) - int(local) for rank, local in pairs if rank and local and (rank + local).isdecimal()
        }
    hosts = {origin.file for origin in origins if origin.label.launcher == LOCAL_RANK}
    names = _short_names(sorted(hosts))
    for origin in origins:
        if len(offsets[origin.file]) == 1:
            origin.rank_offset = min(offsets[origin.file])
        elif len(hosts) > 1 and origin.file in hosts:
            origin.rank_prefix = f"{origin.place or names[origin.file]}/"


def _shared_folder(files: list[str]) -> str:
    common = os.path.commonprefix(files)
    return common[: common.rfind(os.sep) + 1]


def _processes(series: dict[Origin, list[Series]]) -> list[Process]:
    processes: list[Process] = []
    # Processes by what could tie a later file to them: a compile time, a worker, or a folder.
    known: defaultdict[object, list[Process]] = defaultdict(list)
    for origin, found in series.items():
        place = origin.worker or os.path.dirname(origin.file) + os.sep
        added = []
        for each in found:
            compiles = tuple(each.last.metrics.get(name) for name in COMPILE)
            keys = [place, compiles] if any(compiles) else [place]
            candidates = [process for key in keys for process in known[key][-_MOST_COMPARED:]]
            process = next((process for process in candidates if _belongs(process, origin, each)), None)
            if process is None:
                processes.append(process := Process())
                added += [(key, process) for key in keys]
            process.members.append((origin, each))
        for key, process in added:
            known[key].append(process)
    return processes


def _belongs(process: Process, origin: Origin, series: Series) -> bool:
    for other, _ in process.members:
        if other.file == origin.file or (other.worker and origin.worker and other.worker != origin.worker):
            return False
    fits = [same_process(known, series) for _, known in process.members]
    if Fit.NO in fits:
        return False
    first = process.members[0][0]
    siblings = os.path.dirname(first.file) == os.path.dirname(origin.file) and first.label == origin.label
    return Fit.SURE in fits or siblings


def _name_by_path(unnamed: list[Origin], processes: list[Process], alone: bool) -> None:
    groups = {origin: _SUFFIXES.sub("", origin.file, count=1) for origin in unnamed}
    with_reports = set()
    for process in processes:
        members = [origin for origin, _ in process.members]
        named = next((origin.worker for origin in members if origin.worker), None)
        joined = {groups[origin] for origin in members if origin in groups}
        if named or len(joined) > 1:
            for origin, group in list(groups.items()):
                if group in joined:
                    groups[origin] = min(joined)
                    if named:
                        origin.worker = named
                        del groups[origin]
        with_reports |= joined
    _join_companions(groups, with_reports)
    names = _short_names(sorted(set(groups.values()), key=natural))
    for origin, group in groups.items():
        origin.worker = names[group] if len(names) > 1 else (alone and path_label(group)) or ONLY_WORKER


def _join_companions(groups: dict[Origin, str], with_reports: set[str]) -> None:
    """Files without reports join their folder's one worker, unless they are another worker's output."""
    folders: defaultdict[str, dict[str, bool]] = defaultdict(dict)
    for origin, group in groups.items():
        stepping = folders[os.path.dirname(group)]
        stepping[group] = stepping.get(group, False) or _is_output(origin)
    for origin, group in groups.items():
        stepping = folders[os.path.dirname(group)]
        if group in with_reports or len(stepping) > _MOST_COMPARED:
            continue
        owners = with_reports & stepping.keys() or {each for each in stepping if stepping[each]} or {min(stepping)}
        if len(owners) == 1 and (not stepping[group] or sum(stepping.values()) == 1):
            groups[origin] = min(owners)


def _is_output(origin: Origin) -> bool:
    """Whether a file is a process's main output, of which a worker has one."""
    troubled = any(event.signature.role != "noise" for event in origin.events)
    return origin.shows_progress or ((troubled or len(origin.progress) > 0) and not _SIDE_FILE.search(origin.file))


def _short_names(paths: list[str]) -> dict[str, str]:
    """Each path without the folders, the file name and the extension that all share."""
    if len(paths) < 2:
        return dict.fromkeys(paths, "")
    start = len(_shared_folder(paths))
    ending = os.path.commonprefix([path[start:][::-1] for path in paths])[::-1]
    shared = re.search(r"[/\\.].*", ending)
    stop = -len(shared[0]) if shared else None
    return {path: path[start:stop] or path for path in paths}
