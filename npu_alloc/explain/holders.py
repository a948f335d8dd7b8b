"""This module says why each buffer is live at a step, and what its bytes are spent on."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.graph import Tensor

from ..records.findings import Composition, Holder
from ..records.placement import Placement, Purpose, Slot
from ..records.plan import Plan
from ..report.entries import Entry, largest_first, live_at, shared_bytes
from ..support.text import counted
from ..target.memory import Layout
from ..target.storage import storage_bytes

_REASONS = {
    Purpose.WEIGHT_BUFFER: "weights, copied here to save time because there is room",
    Purpose.VARIABLE: "state, kept from one run to the next",
    Purpose.ARENA: "all that the compiled model asks for",
    Purpose.RESERVED: "reserved, so the run must leave it alone",
}


def holders(plan: Plan, step: int) -> tuple[Holder, ...]:
    found = []
    for entry in largest_first(live_at(plan.placement, step)):
        reason = _REASONS.get(entry.purpose) or _reason(plan, entry, step)
        found.append(Holder(entry.buffer.name, entry.buffer.size, entry.storage, reason))
    return tuple(found)


def composition(placement: Placement, step: int) -> Composition:
    sram, live = placement.sram, live_at(placement, step)
    data = weights = padding = rounding = gaps = top = 0
    for entry in sorted(live, key=lambda entry: entry.offset):
        size = entry.buffer.size
        if entry.purpose is Purpose.WEIGHT_BUFFER:
            weights += size
        elif entry.purpose in (Purpose.ARENA, Purpose.RESERVED) or entry.is_part:
            data += size
        else:
            owners = [placement.schedule.program.tensors[t] for t in entry.owners]
            slots = [sram.ranges.slots[t] for t in entry.owners]
            padded, plain = max(map(_bytes, owners, slots))
            halos = sum(map(_halo_bytes, owners, slots))
            data += plain + halos
            padding += padded - plain
            rounding += size - padded - halos
        if 0 < entry.offset - top < entry.buffer.alignment:
            gaps += entry.offset - top
        top = max(top, entry.end)
    shared = shared_bytes(live)
    idle = sram.size - sum(entry.buffer.size for entry in live) + shared
    gaps = min(gaps, idle)
    return Composition(data, weights, padding, rounding + gaps, shared, idle - gaps)


def _bytes(tensor: Tensor, slot: Slot) -> tuple[int, int]:
    """Return a tensor's bytes with the spare channels of its last brick, and without."""
    stored = storage_bytes(tensor, slot.layout, slot.part, multiple=1)
    return stored, storage_bytes(tensor, Layout.NHWC, slot.part, multiple=1)


def _halo_bytes(tensor: Tensor, slot: Slot) -> int:
    return storage_bytes(tensor, slot.layout, slot.part.store) if slot.part else 0


def _reason(plan: Plan, entry: Entry, step: int) -> str:
    schedule, tensor = plan.placement.schedule, entry.owners[0]
    if not schedule.nests.keys().isdisjoint(entry.owners):
        rest = "; only the part that is made and still needed takes room" * entry.is_part
        return f"read or made in parts, and each part lies at its place in the whole{rest}"
    steps, tensor_rules = schedule.steps, plan.constraints.tensor_rules_in(schedule.program)
    span = next(span for span in entry.buffer.lifetime if span.start <= step < span.stop)
    uses = [(n, item) for n in range(span.start, span.stop) for item in steps[n].passes]
    writers = [(n, p) for n, p in uses if any(v.tensor == tensor for v in p.operation.writes)]
    readers = [(n, p) for n, p in uses if any(v.tensor == tensor for v in p.operation.reads)]
    if not writers:
        return f"read by {readers[-1][1].name}"
    made_at, maker = writers[0]
    if entry.purpose is Purpose.ROLLING:
        turns = len(entry.owners) - 1
        if maker.operation.receives:
            return f"bands of a streamed input, for {_names([p for _, p in readers])}"
        return f"rolls from {maker.name} to {_names([p for _, p in readers])}" + (
            f"; {counted(turns, 'other tensor')} here too, in turn" * bool(turns)
        )
    origin = (
        "a model input"
        if made_at == 0
        else f"made {'here ' * (made_at == step)}by {_called(maker)}"
    )
    if not readers:
        return f"{origin}, and never read"
    read_at, reader = readers[-1]
    if rule := next((c.rule for c in tensor_rules if c.tensor == tensor and c.rule.preserve), None):
        return f"{origin}, and preserved by {rule.origin}"
    if read_at == len(steps) - 1:
        return f"{origin}, and kept as a model output"
    if read_at == step:
        where = " on the CPU" if reader.operation.engine is Engine.CPU and plan.fallbacks else ""
        return f"{origin}, and whole when {_called(reader)} starts to read it{where}"
    is_idle = all(n != step for n, _ in (*writers, *readers))
    return (
        f"{origin}, and {'waits, unused here,' if is_idle else 'kept whole'} for {_called(reader)}"
    )


def _called(item: Pass) -> str:
    """Name a pass within a sentence. The name of a runtime's step is itself a clause."""
    return f"the copy where {item.name}" if item.operation.engine is Engine.RUNTIME else item.name


def _names(passes: Sequence[Pass]) -> str:
    names = [item.name for item in passes] or ["nothing"]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1} more"
