"""Checks that each tensor's buffer is the right size, in the right memory, at the right times."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tflite_frontend.ir.operations import Engine
from tflite_frontend.model.graph import Tensor

from ...allocators.problem import Buffer
from ...constraints.resolved import TensorRule
from ...records.placement import Placement, Slot
from ...support.errors import VerificationError
from ...target.memory import Bank, Layout


@dataclass(frozen=True, slots=True)
class Home:
    """A tensor's storage, with its geometry worked out afresh."""

    tensor: Tensor
    bank: Bank
    slot: Slot
    buffer: Buffer
    address: int

    @property
    def columns(self) -> int:
        return self.tensor.shape[-2] if len(self.tensor.shape) > 1 else 1

    @property
    def channels(self) -> int:
        return self.tensor.shape[-1] if self.tensor.shape else 1

    @property
    def row_elements(self) -> int:
        """As stored, with the unused lanes of the last brick."""
        is_bricked = self.slot.layout is Layout.NHCWB16
        return self.columns * ((self.channels + 15) // 16 * 16 if is_bricked else self.channels)

    @property
    def size_bytes(self) -> int:
        rows = self.slot.rolling_rows or math.prod(self.tensor.shape[:-2])
        return (rows * self.row_elements * self.tensor.dtype.bits + 7) // 8


def homes(placement: Placement, permanent: bool) -> dict[int, Home]:
    return {
        tensor: Home(
            placement.schedule.program.tensors[tensor],
            region.ranges.bank,
            slot,
            region.ranges.problem.buffers[slot.buffer],
            region.offsets[slot.buffer] + slot.offset,
        )
        for region in placement.regions
        if region.ranges.memory_type.is_permanent == permanent
        for tensor, slot in region.ranges.slots.items()
    }


def sent_to(tensor_rules: Sequence[TensorRule]) -> dict[int, set[str]]:
    """The memories that rules name for each tensor, or for any that it is placed relative to."""
    sent: dict[int, set[str]] = defaultdict(set)
    for tensor_rule in (tensor_rule for tensor_rule in tensor_rules if tensor_rule.rule.memory):
        sent[tensor_rule.tensor].add(str(tensor_rule.rule.memory))
    pairs = [
        (tensor_rule.tensor, tensor_rule.source)
        for tensor_rule in tensor_rules
        if tensor_rule.source is not None
    ]
    while unequal := [(a, b) for a, b in pairs if sent[a] != sent[b]]:
        for a, b in unequal:
            sent[a] = sent[b] = sent[a] | sent[b]
    return sent


def check_storage(
    placement: Placement, tensor_rules: Sequence[TensorRule], cpu_alignment: int
) -> None:
    schedule = placement.schedule
    program = schedule.program
    if tuple(item for step in schedule.steps for item in step.passes) != program.passes:
        raise VerificationError("schedule", "its steps are not the model's passes, in order")
    uses: dict[int, set[int]] = defaultdict(set)
    runtime_steps = [0]  # Before each step: how many were not the NPU's.
    for number, step in enumerate(schedule.steps):
        for item in step.passes:
            for tensor in item.operation.tensors:
                uses[tensor].add(number)
        is_npu = all(item.operation.engine is Engine.NPU for item in step.passes)
        runtime_steps.append(runtime_steps[-1] + (not is_npu))

    working, constants = homes(placement, permanent=False), homes(placement, permanent=True)
    _check_twins(constants)
    _check_weight_buffers(placement)
    external = {tensor_rule.tensor for tensor_rule in tensor_rules if tensor_rule.rule.external}
    sent = sent_to(tensor_rules)
    padding: Counter[int] = Counter()
    for tensor_rule in tensor_rules:
        padding[tensor_rule.tensor] = max(
            padding[tensor_rule.tensor], int(tensor_rule.rule.padding or 0)
        )
    needs: Counter[tuple[str, int]] = Counter()
    busy: dict[tuple[str, int], set[int]] = defaultdict(set)
    for tensor, sharer in working.items():
        key = sharer.bank.name, sharer.slot.buffer
        busy[key] |= uses[tensor]
        if tensor in program.state:
            busy[key] |= {0, len(schedule.steps) - 1}
        needs[key] = max(needs[key], sharer.slot.offset + sharer.size_bytes + padding[tensor])
    is_seen: dict[tuple[str, int], bool] = {}  # By the runtime, for each buffer that is checked.
    for tensor in [tensor for tensor, steps in uses.items() if steps]:
        record = program.tensors[tensor]
        home = (constants if record.is_constant else working).get(tensor)
        if home is None:
            is_runtimes = record.is_variable and tensor in program.unplanned
            if record.size_bytes and tensor not in external and not is_runtimes:
                raise VerificationError("storage", f"{record.name!r} is used but has no buffer")
        elif not record.is_constant:
            key = home.bank.name, home.slot.buffer
            if key not in is_seen:
                _check_extent(home, needs[key], busy[key])
                spans = home.buffer.lifetime
                is_seen[key] = any(runtime_steps[s.start] != runtime_steps[s.stop] for s in spans)
            if is_seen[key]:
                _check_visible(home, cpu_alignment, home.bank.name in sent[tensor])


def _check_extent(home: Home, need: int, steps: set[int]) -> None:
    """Too little is a fault; too much would make the lower bound a false claim.

    `need` and `steps` are for all the tensors that the buffer holds.
    """
    name, buffer = home.tensor.name, home.buffer
    if not 0 <= buffer.size - need < 16:
        raise VerificationError("size", f"{name!r} takes {need} B, not {buffer.size} B")
    ends = {step for span in buffer.lifetime for step in (span.start, span.stop - 1)}
    ordered = sorted(steps)
    covered = {
        step
        for span in buffer.lifetime
        for step in ordered[bisect_left(ordered, span.start) : bisect_left(ordered, span.stop)]
    }
    if not ends <= steps or covered != steps:
        raise VerificationError(
            "lifetime", f"{name!r} is used at steps {ordered} but lives {buffer.lifetime}"
        )


def _check_visible(home: Home, alignment: int, is_sent: bool) -> None:
    """The runtime sees a tensor that is live outside a stretch of NPU work. Only a rule can send
    one to the NPU's cache."""
    name, slot = home.tensor.name, home.slot
    if (home.bank.is_cache and not is_sent) or slot.rolling_rows:
        raise VerificationError("memory", f"the CPU sees {name!r}, which is not whole in the arena")
    if slot.layout is not Layout.NHWC:
        raise VerificationError("layout", f"the CPU sees {name!r}, which is {slot.layout.value}")
    if home.address % alignment:
        raise VerificationError(
            "alignment", f"the CPU sees {name!r} at {home.address}, off a multiple of {alignment}"
        )


def _check_weight_buffers(placement: Placement) -> None:
    """A staged pass has a buffer of its own in SRAM, at every step at which it runs."""
    ranges, schedule = placement.sram.ranges, placement.schedule
    users = Counter([*ranges.weight_buffers.values(), *(s.buffer for s in ranges.slots.values())])
    for number, step in enumerate(schedule.steps):
        for item in schedule.staged.keys() & step.passes:
            index = ranges.weight_buffers.get(item)
            spans = ranges.problem.buffers[index].lifetime if index is not None else ()
            begun = bisect_left(spans, number + 1, key=lambda span: span.start)
            if not (begun and number < spans[begun - 1].stop and users[index or 0] == 1):
                raise VerificationError(
                    "weight buffer", f"{item.name} has none of its own at step {number}"
                )
            if step.stripes and schedule.staged[item].slice_channels:
                raise VerificationError(
                    "weight buffer", f"{item.name} has stripes, so its slices cannot take turns"
                )


def _check_twins(constants: dict[int, Home]) -> None:
    stored: dict[tuple[str, int], Tensor] = {}
    for home in constants.values():
        first = stored.setdefault((home.bank.name, home.address), home.tensor)
        if first.data != home.tensor.data:
            raise VerificationError(
                "constants", f"{first.name!r} and {home.tensor.name!r} differ but share bytes"
            )
