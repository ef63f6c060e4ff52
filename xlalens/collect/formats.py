"""Every format that is looked for. A new one is an entry in `FORMATS`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from xlalens.collect.event_store import EventStore
from xlalens.collect.series_sorter import SeriesSorter
from xlalens.collect.stores import ExtentStore, GraphStore, Listed, StepStore
from xlalens.framing.stream import Stream
from xlalens.model.arrays import Ints
from xlalens.model.common import Launch
from xlalens.model.graphs import JaxMessage
from xlalens.model.spool import Spool
from xlalens.parsing.catalogue.entries import Catalogue
from xlalens.parsing.debug import scan_debug
from xlalens.parsing.events import EventScanner
from xlalens.parsing.extent import scan_extent
from xlalens.parsing.graph_scan import scan_graphs
from xlalens.parsing.jax import scan_jax
from xlalens.parsing.landmarks import Follows
from xlalens.parsing.marks import MarkLine, MarkScanner
from xlalens.parsing.memory import MemoryLine, scan_memory
from xlalens.parsing.metric_scan import MetricScanner
from xlalens.parsing.scanning import Scanned, Scanner
from xlalens.parsing.steps.scan import StepScanner
from xlalens.parsing.xla_dist import scan_launches


class Store(Protocol):
    def add(self, record: Any, /) -> None: ...


Kept = TypeVar("Kept", bound=Store, covariant=True)


@dataclass(frozen=True)
class Wanted:
    """What a reading looks for."""

    #: The names of the formats, if not all.
    formats: tuple[str, ...] | None = None
    #: Globs for the metrics to follow beyond the usual ones.
    metrics: tuple[str, ...] = ()
    #: The user's entries, which are tried before ours.
    catalogue: Catalogue = field(default_factory=Catalogue)
    #: Without this, only the progress lines beside events and marks are kept.
    every_step: bool = True


@dataclass(frozen=True)
class Piece:
    """Streams to scan: a chunk's, or the seam between two chunks."""

    streams: Sequence[Stream]
    #: As `Scanner` has them.
    opened: bool
    closed: bool
    #: The sorted orders of what the formats with `anchors` have found in it so far.
    anchors: Ints


@dataclass(frozen=True)
class Format(Generic[Kept]):
    name: str
    #: Gives the result for each stream.
    scan: Callable[[Wanted, Piece], Iterable[Scanned]]
    #: Makes what keeps one stream's records.
    store: Callable[[Spool], Kept]
    #: Whether questions ask how far the job had come at its records.
    anchors: bool = False
    #: The other formats are spared the lines of metric reports and graphs, which are most of many logs.
    sees_bulk: bool = False


def _each_stream(scanner: Callable[[Wanted], Scanner]) -> Callable[[Wanted, Piece], Iterable[Scanned]]:
    def scan(wanted: Wanted, piece: Piece) -> Iterable[Scanned]:
        return (scanner(wanted)(stream, opened=piece.opened, closed=piece.closed) for stream in piece.streams)

    return scan


def _scan_steps(wanted: Wanted, piece: Piece) -> Iterable[Scanned]:
    scanner = StepScanner(wanted.catalogue.steps, wanted.every_step)
    return (Scanned(records=records) for records in scanner(piece.streams, piece.anchors))


def _scan_extents(wanted: Wanted, piece: Piece) -> Iterable[Scanned]:
    return (scan_extent(stream, piece.anchors) for stream in piece.streams)


METRICS = Format(
    "metrics",
    _each_stream(lambda wanted: MetricScanner(Follows(wanted.metrics))),
    lambda _: SeriesSorter(),
    sees_bulk=True,
)
LAUNCHES = Format("launches", _each_stream(lambda _: scan_launches), lambda _: Listed[Launch](), anchors=True)
GRAPHS = Format("graphs", _each_stream(lambda _: scan_graphs), lambda _: GraphStore(), sees_bulk=True)
DEBUG = Format("debug", _each_stream(lambda _: scan_debug), lambda _: GraphStore())
JAX = Format("jax", _each_stream(lambda _: scan_jax), lambda _: Listed[JaxMessage]())
MEMORY = Format("memory", _each_stream(lambda _: scan_memory), lambda _: Listed[MemoryLine]())
EVENTS = Format(
    "events",
    _each_stream(lambda wanted: EventScanner(wanted.catalogue.signatures)),
    lambda _: EventStore(),
    anchors=True,
)
MARKS = Format(
    "marks",
    _each_stream(lambda wanted: MarkScanner(wanted.catalogue.marks)),
    lambda _: Listed[MarkLine](),
    anchors=True,
)
STEPS = Format("steps", _scan_steps, StepStore, anchors=True)
EXTENT = Format("extent", _scan_extents, lambda _: ExtentStore(), sees_bulk=True)

#: Steps and extents come after the formats whose records anchor them.
FORMATS: tuple[Format[Store], ...] = (METRICS, LAUNCHES, GRAPHS, DEBUG, JAX, MEMORY, EVENTS, MARKS, STEPS, EXTENT)


def formats_for(wanted: Wanted) -> dict[str, Format[Store]]:
    return {each.name: each for each in FORMATS if wanted.formats is None or each.name in wanted.formats}
