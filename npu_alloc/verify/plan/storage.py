"""This module checks that each tensor's buffer has the right size, bank and lifetime."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from tflite_frontend.ir.operations import Engine
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from ...allocators.problem import Buffer
from ...constraints.resolved import TensorRule
from ...records.placement import Placement, Slot
from ...support.errors import VerificationError
from ...target.memory import Bank, Layout


@frozen
class Storage:
    """A `Storage` says where a tensor lies. It works out its sizes without the planner."""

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
    def stored_channels(self) -> int:
        return self.slot.part.channels if self.slot.part else self.channels

    @property
    def row_elements(self) -> int:
        """Count the elements of a stored row, with the unused lanes of the last brick."""
        is_bricked, channels = self.slot.layout is Layout.NHCWB16, self.stored_channels
        return self.columns * ((channels + 15) // 16 * 16 if is_bricked else channels)

    @property
    def size_bytes(self) -> int:
        """Count the bytes from the tensor's address to its end, or to that of its halo store."""
        part, bits = self.slot.part, self.row_elements * self.tensor.dtype.bits
        if part and part.halo:
            return self.slot.halo_offset + part.halo * bits // 8
        return ((part.rows if part else math.prod(self.tensor.shape[:-2])) * bits + 7) // 8


def storage_by_tensor(placement: Placement, permanent: bool) -> dict[int, Storage]:
    """Return the storage of each constant if `permanent`, and else of each other tensor."""
    tensors, found = placement.schedule.program.tensors, {}
    for region in (r for r in placement.regions if r.ranges.memory_type.is_permanent == permanent):
        bank, buffers = region.ranges.bank, region.ranges.problem.buffers
        for tensor, slot in region.ranges.slots.items():
            address = region.offsets[slot.buffer] + slot.offset
            found[tensor] = Storage(tensors[tensor], bank, slot, buffers[slot.buffer], address)
    return found


def requested_banks(tensor_rules: Sequence[TensorRule]) -> dict[int, set[str]]:
    """Return the banks that rules name for each tensor, or for a tensor that it is tied to."""
    banks: dict[int, set[str]] = defaultdict(set)
    for entry in tensor_rules:
        if entry.rule.memory:
            banks[entry.tensor].add(str(entry.rule.memory))
    pairs = [(entry.tensor, entry.source) for entry in tensor_rules if entry.source is not None]
    while unequal := [(a, b) for a, b in pairs if banks[a] != banks[b]]:
        for a, b in unequal:
            banks[a] = banks[b] = banks[a] | banks[b]
    return banks


def check_storage(
    placement: Placement, tensor_rules: Sequence[TensorRule], cpu_alignment: int
) -> None:
    """Check that each tensor in use has a buffer of the right size, lifetime and layout."""
    schedule = placement.schedule
    program = schedule.program
    if tuple(item for step in schedule.steps for item in step.passes) != program.passes:
        raise VerificationError("schedule", "its steps are not the model's passes, in order")
    uses: dict[int, set[int]] = defaultdict(set)
    cpu_steps = [0]  # Entry n counts the steps before step n that are not the NPU's.
    for number, step in enumerate(schedule.steps):
        for item in step.passes:
            for tensor in item.operation.tensors:
                uses[tensor].add(number)
        is_npu = all(item.operation.engine is Engine.NPU for item in step.passes)
        cpu_steps.append(cpu_steps[-1] + (not is_npu))

    working = storage_by_tensor(placement, permanent=False)
    constants = storage_by_tensor(placement, permanent=True)
    _check_shared_constants(constants)
    _check_weight_buffers(placement)
    external = {entry.tensor for entry in tensor_rules if entry.rule.external}
    requested = requested_banks(tensor_rules)
    padding: Counter[int] = Counter()
    for entry in tensor_rules:
        padding[entry.tensor] = max(padding[entry.tensor], int(entry.rule.padding or 0))
    needs: Counter[tuple[str, int]] = Counter()
    busy: dict[tuple[str, int], set[int]] = defaultdict(set)
    for tensor, placed in working.items():
        key = placed.bank.name, placed.slot.buffer
        busy[key] |= uses.get(tensor, set())
        if tensor in program.state:
            busy[key] |= {0, len(schedule.steps) - 1}
        needs[key] = max(needs[key], placed.slot.offset + placed.size_bytes + padding[tensor])
    is_visible: dict[tuple[str, int], bool] = {}  # This says whether the CPU sees each buffer.
    for tensor in uses:
        record = program.tensors[tensor]
        stored = (constants if record.is_constant else working).get(tensor)
        if stored is None:
            is_unplanned = record.is_variable and tensor in program.unplanned
            if record.size_bytes and tensor not in external and not is_unplanned:
                raise VerificationError("storage", f"{record.name!r} is used but has no buffer")
        elif not record.is_constant:
            key = stored.bank.name, stored.slot.buffer
            if key not in is_visible:
                _check_extent(stored, needs[key], busy[key])
                life = stored.buffer.lifetime
                is_visible[key] = any(cpu_steps[s.start] != cpu_steps[s.stop] for s in life)
            if is_visible[key]:
                _check_visible(stored, cpu_alignment, stored.bank.name in requested[tensor])


def _check_extent(stored: Storage, need: int, steps: set[int]) -> None:
    """Check a buffer's size and lifetime against the bytes and steps that its tensors need. An
    excess is a fault too, because it would make the lower bound false."""
    name, buffer = stored.tensor.name, stored.buffer
    if not 0 <= buffer.size - need < 16:
        raise VerificationError("size", f"{name!r} takes {need} B, not {buffer.size} B")
    ends = {step for interval in buffer.lifetime for step in (interval.start, interval.stop - 1)}
    ordered = sorted(steps)
    covered: set[int] = set()
    for live in buffer.lifetime:
        covered.update(ordered[bisect_left(ordered, live.start) : bisect_left(ordered, live.stop)])
    if not ends <= steps or covered != steps:
        raise VerificationError(
            "lifetime", f"{name!r} is used at steps {ordered} but lives {buffer.lifetime}"
        )


def _check_visible(stored: Storage, alignment: int, is_requested: bool) -> None:
    """Check that the CPU can use a tensor that is live outside a stretch of NPU passes. Only a rule
    may put such a tensor in the NPU's cache."""
    name, slot = stored.tensor.name, stored.slot
    if (stored.bank.is_cache and not is_requested) or slot.part:
        raise VerificationError("memory", f"the CPU sees {name!r}, which is not whole in the arena")
    if slot.layout is not Layout.NHWC:
        raise VerificationError("layout", f"the CPU sees {name!r}, which is {slot.layout.value}")
    if stored.address % alignment:
        raise VerificationError(
            "alignment", f"the CPU sees {name!r} at {stored.address}, off a multiple of {alignment}"
        )


def _check_weight_buffers(placement: Placement) -> None:
    """Check that each pass with staged weights has an SRAM buffer to itself while it runs."""
    ranges, schedule = placement.sram.ranges, placement.schedule
    users = Counter([*ranges.weight_buffers.values(), *(s.buffer for s in ranges.slots.values())])
    for number, step in enumerate(schedule.steps):
        for item in schedule.staged.keys() & step.passes:
            index = ranges.weight_buffers.get(item)
            lifetime = ranges.problem.buffers[index].lifetime if index is not None else ()
            begun = bisect_left(lifetime, number + 1, key=lambda interval: interval.start)
            if not (begun and number < lifetime[begun - 1].stop and users[index or 0] == 1):
                raise VerificationError(
                    "weight buffer", f"{item.name} has none of its own at step {number}"
                )
            if step.stripes and schedule.staged[item].slice_channels:
                raise VerificationError(
                    "weight buffer", f"{item.name} has stripes, so its slices cannot take turns"
                )


def _check_shared_constants(constants: dict[int, Storage]) -> None:
    by_address: dict[tuple[str, int], Tensor] = {}
    for stored in constants.values():
        first = by_address.setdefault((stored.bank.name, stored.address), stored.tensor)
        if first.data != stored.tensor.data:
            raise VerificationError(
                "constants", f"{first.name!r} and {stored.tensor.name!r} differ but share bytes"
            )
