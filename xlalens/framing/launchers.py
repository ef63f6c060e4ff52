"""The prefixes with which launchers label each worker's lines. They can nest, as torchrun's does in kubectl's."""

import re
from dataclasses import dataclass, replace
from functools import cache

from xlalens.grammar import expand
from xlalens.records.common import XlalensError


@dataclass(frozen=True)
class Launcher:
    """One kind of prefix. Its named groups, all optional, are `worker`, `host`, `process` and `time`."""

    name: str
    prefix: str
    sample: str = ""
    near_miss: str = ""
    #: The bytes that can open such a line. Lines that open otherwise are passed over in bulk.
    openings: bytes = bytes(range(256))
    #: A prefix that programs also print by chance counts only in a file most of whose first lines have it.
    common_only: bool = False


@dataclass(frozen=True, order=True, slots=True)
class Label:
    """What the prefixes of a line say about who wrote it."""

    launcher: str = ""
    worker: str = ""
    host: str = ""
    #: Whatever else tells the streams of one worker apart.
    process: str = ""


UNLABELLED = Label()
#: The time that a launcher may put before its label.
STAMP = r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?Z?"
LOCAL_RANK, RANK, CUSTOM = "torchrun", "torch", "--prefix"
GROUPS = ("worker", "host", "process", "time")
_DIGITS = b"0123456789"


@cache
def launchers() -> tuple[Launcher, ...]:
    return (
        Launcher(
            "xla_dist",
            expand("xla_dist", r"(?<=:\d\d )(?:(?P<host><ADDRESS>) \[(?P<worker><ORDINAL>)\]| ?\[\])(?: |$)"),
            sample="2021-03-09 14:00:30 10.0.0.3 [2] text",
            near_miss="2021-03-09 14:00:30 INFO [2] text",
            openings=_DIGITS,
        ),
        Launcher(
            LOCAL_RANK, r"\[(?:default|trainer|worker)(?P<worker>\d{1,6})\]:", "[default2]:text", "[epoch2]:text", b"["
        ),
        Launcher(RANK, r"\[rank(?P<worker>\d{1,6})\]: ?", "[rank2]: text", "[rank 2 of 4]: text", b"["),
        Launcher(
            "kubectl",
            r"\[pod/(?P<worker>[\w.-]{1,253})/(?P<process>[\w.-]{1,63})\](?: |$)",
            sample="[pod/job-0-2-rnp55/main] text",
            near_miss="[pod/job-0-2-rnp55] text",
            openings=b"[",
        ),
        Launcher(
            "ray",
            r"\((?:[\w.<>\[\]:, -]{1,120} )?pid=(?P<process>\d{1,9})(?:, ip=(?P<worker>[\da-f.:]{3,45}))?\)(?: |$)",
            sample="(Actor pid=14079, ip=10.0.0.3) text",
            near_miss="(pid 14079) text",
            openings=b"(",
        ),
        Launcher(
            "mpirun",
            r"\[\d{1,9},(?P<worker>\d{1,6})\]<(?P<process>std(?:out|err))>:",
            "[1,3]<stdout>:text",
            "[1,3] text",
            b"[",
        ),
        Launcher(
            "srun", r"^ {0,5}(?P<worker>\d{1,6}):(?: |$)", " 3: text", "14:00 text", b" " + _DIGITS, common_only=True
        ),
    )


def custom_launcher(prefix: str) -> Launcher:
    """From `--prefix`."""
    try:
        groups = re.compile(f"(?:{prefix})".encode()).groupindex
    except re.error as error:
        raise XlalensError(f"--prefix is not a regular expression: {error.msg}.") from None
    if not groups.keys() & {"worker", "host"} or groups.keys() - set(GROUPS) or re.search(r"\\[1-9]|\(\?P=", prefix):
        raise XlalensError(
            "--prefix needs a group named worker or host, and may have process and time, but no back-reference. "
            r"An example: '(?P<worker>node\d+) \| '."
        )
    return Launcher(CUSTOM, f"(?:{prefix.removeprefix('^')})")


def launchers_for(head: bytes, custom: Launcher | None = None) -> tuple[Launcher, ...]:
    """The launchers to look for in a file that starts so."""
    lines = [line for line in head.split(b"\n")[:200] if line.strip()]

    def common(launcher: Launcher) -> bool:
        labels = [found[0] for line in lines if (found := re.match(launcher.prefix.encode(), line))]
        # A numbered list has each number once.
        return 2 * len(labels) > len(lines) and len(set(labels)) < len(labels)

    return (*([custom] if custom else []), *(each for each in launchers() if not each.common_only or common(each)))


def read_label(prefix: bytes, known: tuple[Launcher, ...]) -> tuple[Label, bytes | None]:
    """Decodes a line's labels, given with the time before them. Also returns any time that lies among them."""
    stamp = re.match(f"{STAMP} ".encode(), prefix)
    at, label, time = stamp.end() if stamp else 0, UNLABELLED, None
    for launcher in known:
        if launcher.name == CUSTOM and re.match(launcher.prefix.encode(), prefix):
            at = 0
    while matched := next(
        ((each, found) for each in known if (found := re.compile(each.prefix.encode()).match(prefix, at)) and found[0]),
        None,
    ):
        launcher, found = matched
        fields = {name: text.decode(errors="replace").strip() for name, text in found.groupdict(b"").items()}
        label, known = _within(label, launcher.name, fields), tuple(each for each in known if each.name != CUSTOM)
        at, time = found.end(), time or found.groupdict().get("time")
    return label, time


def _within(outer: Label, launcher: str, fields: dict[str, str]) -> Label:
    worker, host, process = (fields.get(name, "") for name in ("worker", "host", "process"))
    if launcher == "ray":
        # Ray gives no address for the node that it runs on itself.
        worker, host = worker or "head", worker
    if not outer.launcher:
        return Label(launcher, worker or host, host, process)
    if (outer.launcher, launcher) == (LOCAL_RANK, RANK):
        return Label(RANK, worker, process=outer.worker)
    return replace(outer, process=f"{outer.process} {launcher}:{worker}{process}".strip())
