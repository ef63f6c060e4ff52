"""Measures what real torch_xla does, without touching the counters that the user's own code reads."""

from __future__ import annotations

import gc
import os
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import Any

import pytest

from xlalens.analysis.check.budgets import Measured, judge, parse_budgets
from xlalens.analysis.report.figures import ProcessFigures, fallback_ops, process_figures
from xlalens.analysis.report.pooling import Percentile
from xlalens.model.common import XlalensError
from xlalens.model.metrics import CACHE_HITS, FAMILIES, HEADLINE
from xlalens.render.check import layout_verdicts
from xlalens.render.text import to_text
from xlalens.testing.graphs import GraphDump

_SALT = "XLA_AUTO_SPMD_MESH"
_CLEARERS = ("_clear_xla_counters", "_clear_xla_metrics")


def _xla() -> Any:
    return import_module("torch_xla")._XLAC


def wait_for_device() -> None:
    # Asking would start the runtime, which fixes its mode before the test has chosen one.
    if _xla()._xla_runtime_is_initialized():
        import_module("torch_xla.core.xla_model").wait_device_ops()


@contextmanager
def isolated(keep_cache: bool) -> Iterator[None]:
    """Makes a test's figures independent of the tests before it."""
    with pytest.MonkeyPatch.context() as patch:
        if _xla()._xla_runtime_is_initialized():
            gc.collect()
            # What they left pending would become part of this test's first graph.
            import_module("torch_xla").sync(wait=True)
            if not keep_cache:
                _hide_cache(patch)
        yield


def _hide_cache(patch: pytest.MonkeyPatch) -> None:
    """torch_xla can't clear its compile cache, but it mixes this setting's text into every key.

    Only auto-sharding reads the setting, and it stops at the first character that is no digit.
    """
    mesh = os.environ.get(_SALT) or _xla()._xla_num_runtime_devices()
    patch.setenv(_SALT, f"{mesh} {uuid.uuid4().hex}")
    # torch.compile holds on to the old keys.
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.reset()


class Measurement:
    """What torch_xla did since this began. Times are in nanoseconds."""

    def __init__(self, dump: GraphDump | None = None) -> None:
        self._running, self._dump = True, dump
        self.reset()

    def reset(self) -> None:
        """Starts again from now, as after a warm-up."""
        self._counters, self._counts, self._totals = Counter[str](), Counter[str](), Counter[str]()
        self._samples: dict[str, list[int]] = {name: [] for name in HEADLINE}
        self._steps = 0
        self._rebase()
        self._first_graph = self._last_graph = self._dump.position() if self._dump else {}

    def _rebase(self) -> None:
        wait_for_device()
        self._seen_counters = {name: _xla()._xla_counter_value(name) or 0 for name in _xla()._xla_counter_names()}
        self._seen_metrics = {name: _xla()._xla_metric_data(name) or (0, 0, ()) for name in HEADLINE}

    def _update(self) -> None:
        if not self._running:
            return
        counters, metrics = self._seen_counters, self._seen_metrics
        self._rebase()
        self._last_graph = self._dump.position() if self._dump else {}
        for name, value in self._seen_counters.items():
            self._counters[name] += value - counters.get(name, 0)
        for name, (count, total, samples) in self._seen_metrics.items():
            if (added := count - metrics[name][0]) > 0:
                self._counts[name] += added
                self._totals[name] += round(total - metrics[name][1])
                self._samples[name] += [round(value) for _, value in samples[-added:]]

    def _stop(self) -> None:
        self._update()
        self._running = False

    def _figures(self) -> ProcessFigures:
        self._update()
        return process_figures("", self._steps, self._counts, self._totals, self._counters, whole=True)

    @property
    def steps(self) -> int:
        return self._figures().steps or 0

    @property
    def compiles(self) -> int:
        return self._figures().compiles or 0

    @property
    def executions(self) -> int:
        return self._figures().executions or 0

    @property
    def host_syncs(self) -> int:
        return self._figures().host_syncs or 0

    @property
    def fallbacks(self) -> int:
        return self._figures().fallbacks or 0

    @property
    def fallback_ops(self) -> dict[str, int]:
        self._update()
        return fallback_ops(self._counters)

    def percentile(self, family: str, percent: float) -> Percentile | None:
        """Of `compile`, `execute`, `upload` or `download`. None without samples."""
        if family not in FAMILIES or not 0 <= percent <= 100:
            raise XlalensError(f"A percentile is from 0 to 100, of one of: {', '.join(FAMILIES)}.")
        self._update()
        samples = sorted(sample for name in FAMILIES[family] for sample in self._samples.get(name, ()))
        if not samples:
            return None
        value = samples[min(int(percent / 100 * len(samples)), len(samples) - 1)]
        whole = len(samples) == sum(self._counts[name] for name in FAMILIES[family])
        return Percentile(value, value, value, "all" if whole else "recent", len(samples))

    def check(self, *, allow_recent: bool = False, **budgets: object) -> None:
        """Fails the test unless these budgets are kept."""
        __tracebackhide__ = True
        measured = Measured(
            [self._figures()],
            self._counters,
            lambda *asked: list(filter(None, [self.percentile(*asked)])),
            for_all_samples="Raise XLA_METRICS_SAMPLES, or accept them with allow_recent=True.",
        )
        if self._dump and "peak_memory" in budgets:
            measured = replace(
                measured, largest_program=self._dump.largest_program(self._first_graph, self._last_graph)
            )
        verdicts = judge(parse_budgets(budgets), measured, allow_recent)
        if any(verdict.status != "kept" for verdict in verdicts):
            blocks = layout_verdicts(verdicts)
            if self._dump and any(each.status == "breached" and "compile" in each.name for each in verdicts):
                blocks += self._dump.explained(self._first_graph, self._last_graph)
            pytest.fail(to_text(blocks), pytrace=False)


class XlaMetrics(Measurement):
    """The `xla_metrics` fixture. `with xla_metrics as block:` measures a part of the test."""

    def __init__(self, dump: GraphDump | None = None) -> None:
        super().__init__(dump)
        self._blocks: list[Measurement] = []

    def __enter__(self) -> Measurement:
        self._blocks.append(Measurement(self._dump))
        return self._blocks[-1]

    def __exit__(self, *error: object) -> None:
        self._blocks.pop()._stop()


class _StepCounter:
    """Wraps torch_xla's sync. `torch_xla.compile` syncs before and after a step, and only one of them counts."""

    def __init__(self, sync: Callable[..., None], count_step: Callable[[], None]) -> None:
        self._sync, self._count_step = sync, count_step
        self._graphs, self._last_ran = _graphs_started(), False

    def __call__(self, *arguments: Any, **options: Any) -> None:
        before = _graphs_started()
        self._sync(*arguments, **options)
        after = _graphs_started()
        # A read may have run the step's graph already, and left nothing for its sync.
        ran_early = before != self._graphs and not self._last_ran
        self._graphs, self._last_ran = after, after != before
        if self._last_ran or ran_early:
            self._count_step()


def _graphs_started() -> int:
    """The compile cache is asked as each starts, but for `torch.compile`'s, which have a timer of their own."""
    asked = sum(_xla()._xla_counter_value(name) or 0 for name in (CACHE_HITS, "UncachedCompile"))
    return int(asked + (_xla()._xla_metric_data("RunCachedGraphInputData") or (0,))[0])


@contextmanager
def measuring(dump: GraphDump | None = None) -> Iterator[XlaMetrics]:
    """Tests clear torch_xla's counters, and so does torch.compile. What they would wipe out is counted first."""
    meter = XlaMetrics(dump)

    def counting(clear: Callable[[], None]) -> Callable[[], None]:
        def counted() -> None:
            for each in (meter, *meter._blocks):
                each._update()
            clear()
            for each in (meter, *meter._blocks):
                each._rebase()

        return counted

    def count_step() -> None:
        for each in (meter, *meter._blocks):
            each._steps += 1

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_xla(), "_xla_step_marker", _StepCounter(_xla()._xla_step_marker, count_step))
        for name in _CLEARERS:
            patch.setattr(_xla(), name, counting(getattr(_xla(), name)))
        yield meter
        meter._stop()
