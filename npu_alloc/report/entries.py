"""This module gives a plan's buffers and steps in the form that every report lists them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from tflite_frontend.ir.operations import Engine, frame_of
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from ..allocators.problem import Buffer, Interval, union
from ..records.placement import Placement, Purpose, Region, Slot
from ..records.plan import Plan
from ..support.text import counted, described
from ..target.storage import storage_bytes

_WIDEST_OPERATOR = 3


@frozen
class Entry:
    buffer: Buffer
    offset: int
    purpose: Purpose
    tensors: tuple[tuple[Tensor, Slot], ...] = ()
    """It holds these tensors: first those that own its bytes, and then their views."""
    ids: tuple[int, ...] = ()
    """These are the ids of those tensors."""
    owners: tuple[int, ...] = ()
    """These are the ids of the tensors that own its bytes."""
    is_part: bool = False

    @property
    def end(self) -> int:
        return self.offset + self.buffer.size

    def is_live(self, step: int) -> bool:
        return any(span.start <= step < span.stop for span in self.buffer.lifetime)

    def at(self, step: int) -> Entry:
        """Return the part that is held at a step, if the tensors come and go in parts."""
        for window in self.buffer.windows:
            if window.steps.start <= step < window.steps.stop:
                size = window.held.stop - window.held.start
                part = replace(self.buffer, size=size, windows=())
                offset = self.offset + window.held.start
                return replace(self, buffer=part, offset=offset, is_part=True)
        return self

    @property
    def storage(self) -> str:
        """Describe how the buffer is stored, as in "int8 1x48x48x16 NHCWB16, 3 rows"."""
        if not self.tensors or self.purpose is Purpose.ARENA:
            return ""
        text = storage(*self.tensors[0])
        return text + ", variable" * (self.purpose is Purpose.VARIABLE) + ", in part" * self.is_part


def storage(tensor: Tensor, slot: Slot) -> str:
    text = f"{described(tensor)} {slot.layout.value}"
    if part := slot.part:
        text += f", {counted(part.rows, 'row')}"
        text += f" of {part.channels} channels" * (part.channels < frame_of(tensor.shape)[2])
        text += f" and a halo of {part.halo}" * bool(part.halo)
    return text


def entries(placement: Placement, region: Region) -> list[Entry]:
    program, ranges = placement.schedule.program, region.ranges
    held: list[dict[int, tuple[Tensor, Slot]]] = [{} for _ in ranges.problem.buffers]
    for tensor, owner in [*((t, t) for t in ranges.slots), *program.owners.items()]:
        if slot := ranges.slots.get(owner):
            held[slot.buffer][tensor] = program.tensors[tensor], slot
    rows = zip(ranges.problem.buffers, region.offsets, ranges.purposes, held, strict=True)
    owns = ranges.slots.__contains__
    return [
        Entry(buffer, offset, purpose, (*own.values(),), (*own,), (*filter(owns, own),))
        for buffer, offset, purpose, own in rows
    ]


def live_at(placement: Placement, step: int, region: Region | None = None) -> list[Entry]:
    """List the buffers that are live at a step, by default in SRAM."""
    listed = entries(placement, region or placement.sram)
    return [entry.at(step) for entry in listed if entry.is_live(step)]


def shared_bytes(live: Sequence[Entry]) -> int:
    """Count the bytes that these buffers do share, which may be fewer than they are allowed to."""
    spans = union(Interval(entry.offset, entry.end) for entry in live if entry.buffer.size)
    return sum(entry.buffer.size for entry in live) - sum(s.stop - s.start for s in spans)


def sharing(held: Sequence[Entry], live: int) -> tuple[int, str]:
    """Return the bytes by which buffers exceed the `live` ones, and whether those are "shared"."""
    saved = sum(entry.buffer.size for entry in held) - live
    return saved, "could be shared" if shared_bytes(held) < saved else "shared"


def largest_first(listed: Iterable[Entry]) -> list[Entry]:
    return sorted(listed, key=lambda entry: -entry.buffer.size)


def peak_step(placement: Placement, region: Region | None = None) -> int:
    """Return the first step with the most live bytes, by default of SRAM. Real work wins a tie."""
    steps, live = placement.schedule.steps, (region or placement.sram).live_bytes

    def rank(step: int) -> tuple[int, bool]:
        return live[step], steps[step].passes[0].operation.engine is not Engine.RUNTIME

    return max(range(len(steps)), key=rank)


def time_axis(placement: Placement) -> list[float]:
    """Return where each pass starts in a map, and where the last ends. The many passes of one
    operator are drawn narrower, or they would crowd out the rest of the model."""
    passes = (item for step in placement.schedule.steps for item in step.passes)
    owners = [(item.subgraph, item.operators) if item.operators else item for item in passes]
    parts = Counter(owners)
    return [0, *accumulate(min(1, _WIDEST_OPERATOR / parts[owner]) for owner in owners)]


def own_bytes(plan: Plan, item: Pass, region: Region | None = None) -> int:
    """Count the distinct bytes of the buffers that a pass reads and writes, by default in SRAM."""
    region = region or plan.placement.sram
    slots, buffers = region.ranges.slots, region.ranges.problem.buffers
    schedule, spans = plan.placement.schedule, []
    for tensor in (tensor for tensor in item.operation.tensors if tensor in slots):
        slot = slots[tensor]
        start, size = region.offsets[slot.buffer] + slot.offset, buffers[slot.buffer].size
        if tensor in schedule.nests:
            size = storage_bytes(schedule.program.tensors[tensor])
        spans.append(Interval(start, start + size))
    return sum(span.stop - span.start for span in union(spans))
