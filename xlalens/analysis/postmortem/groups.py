"""Folds the same error of many workers into one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from xlalens.analysis.postmortem.case import Trouble
from xlalens.model.common import Evidence, worker_ids
from xlalens.model.secrets import clipped
from xlalens.model.time import Time, as_logged


@dataclass(frozen=True)
class ErrorGroup:
    """One error as any number of workers printed it."""

    message: str
    workers: list[str]
    count: int
    evidence: list[Evidence]
    time: str | None
    stack: tuple[str, ...] = ()
    #: Why it is not the cause, where a sign ruled it out.
    reason: str | None = None
    #: Whether the stack is all that it tells.
    shows_stack: bool = field(default=False, repr=False)
    when: Time | None = field(default=None, repr=False)


def same_error(trouble: Trouble) -> object:
    return trouble.event.gist, trouble.event.stack[:3]


def same_fallout(trouble: Trouble) -> object:
    signature = trouble.signature
    return signature.summary or signature.pattern, trouble.event.stack if trouble.has("dumps-stacks") else ()


def grouped(troubles: Iterable[Trouble], key: Callable[[Trouble], object], quote: bool = False) -> list[ErrorGroup]:
    groups: defaultdict[object, list[Trouble]] = defaultdict(list)
    for each in troubles:
        groups[key(each)].append(each)
    return [_group(group, quote) for group in groups.values()]


def _group(group: list[Trouble], quote: bool) -> ErrorGroup:
    first = group[0]
    signature = first.signature if first.fate == "fallout" else first.event.signature
    return ErrorGroup(
        message=clipped(first.event.text, 300) if quote else signature.summary or signature.name,
        workers=worker_ids(each.worker for each in group),
        count=sum(1 + each.event.unkept for each in group),
        evidence=[first.incident.quote()],
        time=as_logged(first.event.time),
        stack=first.event.stack,
        reason=first.signs[-1].reason if first.fate else None,
        shows_stack=first.has("dumps-stacks"),
        when=first.event.time,
    )
