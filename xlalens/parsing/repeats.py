"""Which errors are one kind, and which of a kind are kept. A log can repeat an error endlessly."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from xlalens.model.events import Event, gist
from xlalens.model.forms import form_of

#: Of each kind of error, the first and the last so many are kept.
KEPT = 16
#: Beyond this many kinds, the one that was last seen longest ago is dropped.
MOST_KINDS = 1024


class ErrorKind(NamedTuple):
    #: Errors that may have ended a process are capped apart, so that no number of others can push them out.
    may_be_fatal: bool
    pattern: str
    worker: str | None
    text: str
    stack: bytes


def kind_of(event: Event) -> ErrorKind | None:
    """None for the events that tell the story around a failure, which are all kept.

    An exception that is raised at one place is one kind, whatever file or key its message names.
    """
    if event.signature.role in ("exit", "roster", "attempt", "end"):
        return None
    text = event.text.partition(":")[0] if event.is_traceback and event.stack else event.text
    return ErrorKind(
        may_be_fatal=event.origin in ("top", "entry") or "final" in event.signature.traits,
        pattern=event.signature.pattern,
        worker=event.worker,
        text=gist(text),
        stack=form_of(" ".join(event.stack)) if event.is_traceback else b"",
    )


def worth_keeping(kinds: Sequence[ErrorKind | None]) -> list[tuple[int, int]]:
    """Of some errors in a row, the places of those that the whole log may keep, each with how many it stands in for."""
    places: defaultdict[ErrorKind | None, list[int]] = defaultdict(list)
    for place, kind in enumerate(kinds):
        places[kind].append(place)
    kept = dict.fromkeys(places.pop(None, ()), 0)
    for own in places.values():
        # Among more kinds than are kept, each repeat decides which of them stay.
        if len(own) <= 2 * KEPT or len(places) > MOST_KINDS:
            kept |= dict.fromkeys(own, 0)
        else:
            kept |= dict.fromkeys(own[:KEPT] + own[-KEPT:], 0)
            kept[own[-KEPT]] = len(own) - 2 * KEPT
    return sorted(kept.items())
