"""The log as tidy DataFrames. docs/tables.md describes the columns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xlalens.collect.graphs import distinct_graphs
from xlalens.collect.log import Log
from xlalens.records.common import LINE_BITS, XlalensError
from xlalens.records.secrets import masked

_TYPES = {"text": "string", "int": "int64", "int?": "Int64", "float": "float64", "bool": "bool"}


@dataclass(frozen=True)
class Table:
    #: `name:type` for each column. `int?` may be missing, and so may text and floats.
    columns: str
    #: Yields a tuple for each row, or a DataFrame for many.
    rows: Callable[[Log], Iterable[Any]]

    def build(self, log: Log) -> pd.DataFrame:
        types = {name: _TYPES[kind] for column in self.columns.split() for name, kind in [column.split(":")]}
        rows = list(self.rows(log))
        if rows and isinstance(rows[0], pd.DataFrame):
            frame = pd.DataFrame(pd.concat(rows, ignore_index=True), columns=list(types))
        else:
            frame = pd.DataFrame(
                [[masked(cell) if isinstance(cell, str) else cell for cell in row] for row in rows],
                columns=list(types),
                dtype=object,
            )
        frame = frame.astype(types)
        if "line" in types:
            frame["line"] %= 1 << LINE_BITS
        return frame


def _workers(log: Log) -> Iterable[Any]:
    return log.hosts.items()


def _segments(log: Log) -> Iterable[Any]:
    for each in log.segments:
        steps = None if each.steps is None else each.steps[-1]
        yield each.worker, each.number, each.file, each.lines[0], len(each.lines), steps


def _metrics(log: Log) -> Iterable[Any]:
    for each in log.segments:
        for name, metric in each.metrics.items():
            yield (
                each.worker,
                each.number,
                name,
                metric.unit,
                metric.count,
                metric.total,
                each.places[name],
                metric.line,
            )


def _counters(log: Log) -> Iterable[Any]:
    for each in log.segments:
        for name, counter in each.counters.items():
            yield each.worker, each.number, name, counter.value, each.places[name], counter.line


def _series(log: Log) -> Iterable[Any]:
    for each in log.segments:
        reports = {"worker": each.worker, "segment": each.number, "step": each.steps, "line": each.lines}
        frame = pd.DataFrame(reports | {"file": np.array(each.files, object)[each.sources]})
        for name, track in each.tracks.items():
            yield frame.assign(metric=name, unit=track.unit, count=track.counts, total=track.totals)


def _steps(log: Log) -> Iterable[Any]:
    for origin in log.origins:
        if len(origin.steps):
            frame = pd.DataFrame(origin.steps).assign(worker=origin.worker, file=origin.file)
            for column in ("epoch", "device", "clock"):
                frame[column] = frame[column].astype("Int64").mask(frame[column] < 0)
            yield frame


def _graphs(log: Log) -> Iterable[Any]:
    for origin in log.origins:
        for use in origin.uses.values():
            text = origin.texts.get(use.key)
            yield (
                origin.worker,
                use.key,
                use.kind,
                text and text.format,
                use.where,
                use.trigger,
                len(use.lines),
                origin.file,
                use.lines[0],
            )


def _instructions(log: Log) -> Iterable[Any]:
    for graph in distinct_graphs(log).values():
        module = graph.parse([])
        for computation in module.computations if module else ():
            for each in computation.instructions:
                described = (
                    each.name,
                    each.opcode,
                    str(each.shape),
                    each.shape.bytes,
                    ",".join(each.operands),
                    each.source,
                )
                yield graph.text.key, module and module.name, computation.name, *described, graph.file, each.line


def _events(log: Log) -> Iterable[Any]:
    for origin in log.origins:
        for event in origin.events:
            known = event.signature
            yield origin.worker, known.name, known.role, known.kind, event.time, event.text, origin.file, event.line


TABLES = {
    "events": Table("worker:text signature:text role:text kind:text time:text text:text file:text line:int", _events),
    "workers": Table("worker:text host:text", _workers),
    "segments": Table("worker:text segment:int file:text line:int reports:int steps:int?", _segments),
    "metrics": Table("worker:text segment:int metric:text unit:text count:int total:int file:text line:int", _metrics),
    "counters": Table("worker:text segment:int counter:text value:int file:text line:int", _counters),
    "series": Table(
        "worker:text segment:int step:int? metric:text unit:text count:int total:int file:text line:int", _series
    ),
    "steps": Table(
        "worker:text device:int? epoch:int? step:int seconds:float rate:float loss:float clock:int? file:text line:int",
        _steps,
    ),
    "graphs": Table(
        "worker:text graph:text kind:text format:text where:text trigger:text count:int file:text line:int", _graphs
    ),
    "instructions": Table(
        "graph:text module:text computation:text name:text opcode:text shape:text bytes:int? operands:text "
        "source:text file:text line:int",
        _instructions,
    ),
}


def table_named(name: str) -> Table:
    if name not in TABLES:
        raise XlalensError(f"There is no table {name!r}. The tables are: {', '.join(TABLES)}.")
    return TABLES[name]


def table(log: Log, name: str) -> pd.DataFrame:
    return table_named(name).build(log)
