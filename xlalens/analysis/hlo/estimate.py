"""Estimates a scheduled module's peak memory, by assigning its buffers much as XLA does."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from xlalens.analysis.hlo.liveness import Buffer, Liveness
from xlalens.model.arrays import Ints
from xlalens.model.hlo import Module, without_collections
from xlalens.model.memory import Split

#: Packing, and looking for an idle output to lie in, take time for each pair. Only the largest buffers take part.
_MOST_PACKED, _MOST_GUESTS, _MOST_HOSTS = 3000, 2000, 500


@dataclass(frozen=True, eq=False)
class Estimate:
    """For one memory space."""

    split: Split
    constants: int
    #: With the gaps between them.
    temporaries: int
    #: The bytes of those that are alive at each instruction.
    heap: Ints
    buffers: list[Buffer]

    @property
    def reserved(self) -> int:
        return self.split.arguments + self.split.outputs - self.split.aliased

    @property
    def peak(self) -> int:
        return self.reserved + self.temporaries

    @property
    def profile(self) -> Ints:
        return self.heap + self.reserved

    @property
    def moment(self) -> int:
        return int(self.heap.argmax())

    def alive_at_peak(self) -> list[Buffer]:
        moment = self.moment
        return [each for each in self.buffers if each.role == "argument" or each.start <= moment <= each.end]


def is_scheduled(module: Module) -> bool:
    return module.attributes.get("is_scheduled") == "true"


def estimate(module: Module) -> dict[int, Estimate]:
    """By memory space. It is empty unless the module is whole and scheduled."""
    if not (module.complete and module.entry and is_scheduled(module)):
        return {}
    try:
        with without_collections():
            liveness = Liveness(module, module.entry)
            buffers = liveness.buffers
            overwritten = _hand_over(liveness, buffers)
    except (LookupError, ValueError, RecursionError):
        return {}
    spaces = sorted({0, *(each.shape.memory_space for each in buffers)})
    length = len(liveness.schedule) + 1
    return {
        space: _assigned([each for each in buffers if each.shape.memory_space == space], overwritten, length)
        for space in spaces
    }


def _hand_over(liveness: Liveness, buffers: list[Buffer]) -> dict[Buffer, Buffer]:
    """A result can take the place of one operand that dies there. This gives each such result's operand."""
    results: defaultdict[object, list[Buffer]] = defaultdict(list)
    for each in buffers:
        if each.role in ("temporary", "output"):
            results[each.start, each.size, each.shape.dims].append(each)
    taken = {}
    for each in buffers:
        heirs = results.get((each.end, each.size, each.shape.dims))
        if heirs and each.role == "temporary" and each.start < each.end and liveness.may_overwrite(each):
            taken[heirs.pop()] = each
            each.end -= 1
    return taken


def _assigned(buffers: list[Buffer], overwritten: dict[Buffer, Buffer], length: int) -> Estimate:
    arguments = sum(each.size for each in buffers if each.role == "argument")
    aliased = sum(each.size for each in buffers if each.is_donated)
    outputs = [each for each in buffers if each.role == "output"]
    temporaries = _without_guests([each for each in buffers if each.role == "temporary"], outputs)
    changes = np.zeros(length + 1, np.int64)
    for each in temporaries:
        changes[each.start] += each.size
        changes[each.end + 1] -= each.size
    heap = changes.cumsum()[:-1]
    return Estimate(
        split=Split(arguments, aliased + sum(each.size for each in outputs), aliased),
        constants=sum(each.size for each in buffers if each.role == "constant"),
        temporaries=max(int(heap.max()), _packed(temporaries, overwritten)),
        heap=heap,
        buffers=[each for each in buffers if each.role != "constant"],
    )


def _packed(temporaries: list[Buffer], overwritten: dict[Buffer, Buffer]) -> int:
    """The bytes that they take, with the gaps, when each in turn by size is put in the smallest gap that holds it."""
    spans: dict[Buffer, list[int]] = {}
    for each in sorted(temporaries, key=lambda each: each.start):
        earlier = spans.pop(overwritten[each], None) if each in overwritten else None
        spans[each] = [each.size, earlier[1] if earlier else each.start, each.end]
    largest = sorted(spans.values(), key=lambda span: (-span[0], span[1] - span[2], span[1]))[:_MOST_PACKED]
    sizes, starts, ends = np.array(largest, np.int64).reshape(-1, 3).T
    offsets = np.zeros(len(largest), np.int64)
    for at, (size, start, end) in enumerate(largest):
        others = np.flatnonzero((starts[:at] <= end) & (ends[:at] >= start))
        others = others[offsets[others].argsort()]
        tops = np.maximum.accumulate(np.append(0, offsets[others] + sizes[others]))
        gaps = offsets[others] - tops[:-1]
        fitting = np.flatnonzero(gaps >= size)
        offsets[at] = tops[fitting[gaps[fitting].argmin()]] if len(fitting) else tops[-1]
    return int((offsets + sizes).max(initial=0))


def _without_guests(temporaries: list[Buffer], outputs: list[Buffer]) -> list[Buffer]:
    """An output's memory is reserved throughout. Until it is written, one temporary at a time can lie in it."""
    hosts = sorted(outputs, key=lambda each: each.size)[-_MOST_HOSTS:]
    sizes = [each.size for each in hosts]
    taken = [[(each.start, each.end)] for each in hosts]
    ordered = sorted(temporaries, key=lambda each: (-each.size, each.start))
    left = ordered[_MOST_GUESTS:]
    for guest in ordered[:_MOST_GUESTS]:
        for spans in taken[bisect_left(sizes, guest.size) :]:
            at = bisect_left(spans, (guest.start, 0))
            if at < len(spans) and spans[at][0] > guest.end and (at == 0 or spans[at - 1][1] < guest.start):
                insort(spans, (guest.start, guest.end))
                break
        else:
            left.append(guest)
    return left
