"""This module lays tensors out in bricks (NHCWB16) where that is legal and keeps the peak."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from tflite_frontend.ir.operations import frame_of

from ...liveness.requirements import Requirements
from ...records.placement import Placement, Region
from ...support.sizes import round_up
from ...target.memory import BRICK_CHANNELS, Layout
from ...target.storage import storage_bytes
from ..placing import Placer
from .gaps import Gaps

_MOST_PADDING = 0.5  # Padding costs time, as it crosses the bus too.


def brick_padding(requirements: Requirements) -> dict[int, float]:
    """Map each tensor that can be laid out in bricks to the share by which it would grow.

    Every access must be a box of rows, columns and channels that starts on a brick.
    """
    program = requirements.program
    legal = set(requirements.private - requirements.fixed if requirements.options.rewrites else ())
    for item in program.passes:
        operation = item.operation
        if operation.kind == "SUM_OVER_DEPTH":
            legal.discard(operation.reads[0].tensor)
        elif operation.kind in ("MATRIX_PRODUCT", "INDEXED_COPY"):  # Their rows run as columns.
            legal.difference_update(operation.tensors)
        for view in operation.reads + operation.writes:
            if view.tensor in legal:
                corner = view.corner_in(frame_of(program.tensors[view.tensor].shape))
                if corner is None or corner[2] % BRICK_CHANNELS:
                    legal.discard(view.tensor)
    depths = {tensor: frame_of(program.tensors[tensor].shape)[2] for tensor in sorted(legal)}
    return {t: (round_up(n, BRICK_CHANNELS) - n) / n for t, n in depths.items()}


def with_bricks(placement: Placement, placer: Placer, padding: dict[int, float]) -> Placement:
    """Return the placement with bricks wherever they fit. A tensor that would grow must have its
    buffer to itself, and find a gap to move to."""
    schedule, bricked, all_offsets = placement.schedule, set(), []
    options, extra = placer.requirements.options, placer.requirements.padding
    may_move = options.reuses_bytes and not options.own_allocator
    for region in placement.regions:
        ranges, offsets = region.ranges, list(region.offsets)
        overlaps, gaps = ranges.problem.overlaps, None
        shared = {index for overlap in overlaps for index in (overlap.first, overlap.second)}
        holders = Counter(slot.buffer for slot in ranges.slots.values())
        for tensors in _in_place_groups(region):
            head = tensors[0]
            slot, record = ranges.slots[head], schedule.program.tensors[head]
            can_move = may_move and holders[slot.buffer] == 1 and slot.buffer not in shared
            if all(padding.get(tensor) == 0 for tensor in tensors):
                bricked.update(tensors)
            elif can_move and not slot.halo_offset and padding.get(head, 1) <= _MOST_PADDING:
                buffer = ranges.problem.buffers[slot.buffer]
                size = storage_bytes(record, Layout.NHCWB16, slot.part, padding=extra[head])
                gaps = gaps or Gaps(region, region.size)
                start = gaps.grow(buffer.lifetime, offsets[slot.buffer], buffer.size, size)
                if start is not None:
                    offsets[slot.buffer] = start
                    bricked.add(head)
        all_offsets.append(tuple(offsets))
    return placer.with_offsets(replace(schedule, bricked=frozenset(bricked)), all_offsets)


def _in_place_groups(region: Region) -> list[list[int]]:
    """Group the tensors that overwrite each other in place, and so must have one layout."""
    holders = {slot.buffer: tensor for tensor, slot in region.ranges.slots.items()}
    groups = {tensor: [tensor] for tensor in region.ranges.slots}
    heads = {tensor: tensor for tensor in groups}
    for overlap in region.ranges.problem.overlaps:  # These are in order of time.
        if overlap.least == overlap.most == 0:
            output, source = holders[overlap.first], holders[overlap.second]
            heads[output] = heads[source]
            groups[heads[output]] += groups.pop(output)
    return list(groups.values())
