"""What would lower a program's peak memory, and by about how much."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from xlalens.analysis.hlo.estimate import Estimate
from xlalens.analysis.hlo.liveness import Buffer, aliases_in
from xlalens.model.hlo import Instruction, Module, Shape
from xlalens.model.wording import plural, size

#: Less than this share of the peak is not worth a change.
_WORTHWHILE = 0.02


@dataclass(frozen=True, slots=True)
class Saving:
    kind: Literal["donation", "replication", "padding", "activations"]
    #: The most that it can give back.
    bytes: int
    message: str


def savings(module: Module, estimate: Estimate | None, peak: int) -> list[Saving]:
    alive = estimate.alive_at_peak() if estimate else []
    found = [*_donation(module), *_replication(module), *_padding(alive), *_activations(alive)]
    return sorted((each for each in found if each.bytes > _WORTHWHILE * peak), key=lambda each: -each.bytes)


def _named(argument: Instruction) -> str:
    name = argument.metadata.op_name if argument.metadata else None
    own = (name or "").replace("\\", "") if name and not name.startswith("xla__") else f"argument {argument.literal}"
    return f"{own} ({argument.shape})"


def _donation(module: Module) -> Iterator[Saving]:
    """torch_xla lists donors in its graphs, and leaves it to XLA to pair them."""
    if not module.entry or not module.entry.root or "buffer_donor" in module.attributes:
        return
    aliases = aliases_in(module.attributes.get("input_output_alias", ""))
    taken, donated = {place for place, _, _ in aliases}, {number for _, number, _ in aliases}
    result = module.entry.root.shape
    outputs: dict[tuple[int, ...], Shape] = {(at,): each for at, each in enumerate(result.elements)} or {(): result}
    free = Counter(str(shape) for place, shape in outputs.items() if place not in taken)
    fitting = []
    for number, each in enumerate(module.entry.parameters):
        if number not in donated and free[str(each.shape)]:
            free[str(each.shape)] -= 1
            fitting.append(each)
    if fitting:
        largest = max(fitting, key=lambda each: each.shape.padded_bytes or 0)
        total = sum(each.shape.padded_bytes or 0 for each in fitting)
        message = (
            f"An output could take the place of {plural(len(fitting), 'argument')} of {size(total)}, such as "
            f"{_named(largest)}. Donate those that the caller doesn't use again (donate_argnums in JAX)."
        )
        yield Saving("donation", total, message)


def _replication(module: Module) -> Iterator[Saving]:
    partitions = module.attributes.get("num_partitions", "1")
    if not module.entry or not partitions.isdecimal() or int(partitions) < 2:
        return
    whole = [each for each in module.entry.parameters if each.sharding and each.sharding.kind == "replicated"]
    if whole:
        largest = max(whole, key=lambda each: each.shape.padded_bytes or 0)
        total = sum(each.shape.padded_bytes or 0 for each in whole)
        message = (
            f"Each of the {partitions} devices holds all of {plural(len(whole), 'argument')} of {size(total)}, such as "
            f"{_named(largest)}. Shard them, as FSDP does."
        )
        yield Saving("replication", total - total // int(partitions), message)


def _from(buffer: Buffer) -> str:
    return f"{buffer.shape}" + (f" at {buffer.maker.source}" if buffer.maker.source else "")


def _padding(alive: list[Buffer]) -> Iterator[Saving]:
    wasted = {each: each.size - (each.shape.bytes or 0) for each in alive}
    if total := sum(wasted.values()):
        message = (
            f"Padding to tiles takes {size(total)}, most of all in {_from(max(alive, key=lambda each: wasted[each]))}. "
            "Make the last dimension a multiple of 128, and the one before it of 8."
        )
        yield Saving("padding", total, message)


def _is_backward(instruction: Instruction | None) -> bool:
    name = (instruction.metadata.op_name or "") if instruction and instruction.metadata else ""
    return "transpose(jvp(" in name or "backward" in name.lower()


def _activations(alive: list[Buffer]) -> Iterator[Saving]:
    """JAX names the backward pass's ops as the transpose of the forward pass's."""
    kept = [
        each
        for each in alive
        if each.role == "temporary" and each.maker.metadata and not _is_backward(each.maker) and _is_backward(each.user)
    ]
    if kept:
        total, largest = sum(each.size for each in kept), max(kept, key=lambda each: each.size)
        message = (
            f"Activations kept for the backward pass take {size(total)}, such as {_from(largest)}. Recompute them with "
            "jax.checkpoint or torch_xla.utils.checkpoint, or use a smaller batch."
        )
        yield Saving("activations", total, message)
