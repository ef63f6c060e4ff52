"""Runs a function of chunks or of runs on an existing Dask cluster."""

import asyncio
import logging
import platform
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module, metadata
from typing import Any

from xlalens.collect.chunk import Partial, Task, read_chunks
from xlalens.collect.executor import Answer, Tag, Work, in_order
from xlalens.model.common import XlalensError

_PATIENCE = 5
#: How long a cluster may be without workers, as it is while they restart.
_LONGEST_EMPTY = 60


def read_on_cluster(tasks: Iterable[tuple[Tag, Task]], address: str) -> Iterator[tuple[Tag, list[Partial]]]:
    named = (((tag, [chunk.name for chunk, _ in task.chunks]), task) for tag, task in tasks)
    for (tag, names), partials in run_on_cluster(read_chunks, named, address):
        for name, partial in zip(names, partials, strict=True):
            if partial.error:
                raise XlalensError(
                    f"The Dask workers can't read {name}: {partial.error}. Give a URL, or a path that they share."
                )
        yield tag, partials


def run_on_cluster(
    function: Callable[[Work], Answer], tasks: Iterable[tuple[Tag, Work]], address: str
) -> Iterator[tuple[Tag, Answer]]:
    """Dask runs a dead worker's tasks again elsewhere, and the function is pure, so the result is the same."""
    with _client(address) as client:
        ahead = 2 * sum(client.nthreads().values())
        yield from in_order(tasks, lambda task: _Remote(client, function, task), ahead)


class _Remote:
    def __init__(self, client: Any, function: Callable[[Work], Any], task: Work) -> None:
        self._client, self._name = client, str(task)
        self._future = client.submit(function, task, pure=False)

    def done(self) -> bool:
        return bool(self._future.done())

    def result(self) -> Any:
        staffed = time.monotonic()
        while time.monotonic() - staffed < _LONGEST_EMPTY:
            try:
                return self._future.result(timeout=_PATIENCE)
            except (TimeoutError, asyncio.TimeoutError):
                staffed = time.monotonic() if self._client.status == "running" and self._client.nthreads() else staffed
            except Exception as error:
                raise XlalensError(
                    f"The Dask cluster couldn't read {self._name}: {type(error).__name__}: {error}"
                ) from error
        raise XlalensError(f"The Dask cluster has had no worker for {_LONGEST_EMPTY} s.")


@contextmanager
def _client(address: str) -> Iterator[Any]:
    try:
        distributed = import_module("distributed")
    except ImportError:
        raise XlalensError(
            "--scheduler needs Dask. Install xlalens with its cluster extra: pip install '.[cluster]'."
        ) from None
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    with warnings.catch_warnings():
        # Versions are checked below, and an archive's chunks are large on purpose.
        warnings.filterwarnings("ignore", "(?s).*(?:Mismatched versions|large graph)")
        try:
            client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
        except Exception as error:
            raise XlalensError(f"No Dask scheduler answers at {address}: {error}") from error
        with client:
            _check_workers(client, address)
            yield client


def _check_workers(client: Any, address: str) -> None:
    """Partial results are pickled records, so both ends must run the same code."""
    if not client.nthreads():
        raise XlalensError(f"The Dask scheduler at {address} has no workers.")
    asked: list[tuple[str, Any, tuple[str, ...]]] = [
        ("Python", platform.python_version, ()),
        *((name, metadata.version, (name,)) for name in ("xlalens", "distributed", "numpy")),
    ]
    for name, function, arguments in asked:
        ours, parts = function(*arguments), {"Python": 2, "numpy": 1}.get(name)
        for worker, theirs in client.run(function, *arguments, on_error="return").items():
            if not isinstance(theirs, str) or theirs.split(".")[:parts] != ours.split(".")[:parts]:
                found = f"{name} {theirs}" if isinstance(theirs, str) else f"no {name}"
                raise XlalensError(
                    f"The Dask worker at {worker} has {found}, and this machine has {ours}. Install the same on both."
                )
