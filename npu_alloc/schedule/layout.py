"""Chooses NHCWB16 for each tensor where it is legal and does not raise the peak."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from tflite_frontend.operations import frame_of
from tflite_frontend.program import Program

from ..liveness.working import storage_bytes
from ..records import Placement, Region
from ..target.memory import BRICK_CHANNELS, Layout
from .placing import Placer

# How near to the lower bound the channel padding may fill a step. A fuller schedule is
# harder to place, so there are several tries. The last pads nothing, and always succeeds.
_FULLNESS = (Fraction(1), Fraction(3, 4), Fraction(1, 2), Fraction(0))


def with_bricks(placement: Placement, placer: Placer) -> Placement:
    program = placement.schedule.program
    legal = placer.private - _needing_nhwc(program)
    for fullness in _FULLNESS:
        bricked = frozenset(
            tensor
            for region in placement.regions
            for tensor in _affordable(program, region, legal, int(region.lower_bound * fullness))
        )
        trial = placer.place(replace(placement.schedule, bricked=bricked))
        if all(a.size <= b.size for a, b in zip(trial.regions, placement.regions, strict=True)):
            return trial
    return placement


def _needing_nhwc(program: Program) -> set[int]:
    """Bricks can be addressed only as a box of rows, columns and channels that starts on one."""
    barred = set()
    for item in program.passes:
        operation = item.operation
        if operation.kind == "SUM_OVER_DEPTH":
            barred.add(operation.reads[0].tensor)
        for view in operation.reads + operation.writes:
            frame = frame_of(program.tensors[view.tensor].shape)
            corner = view.corner_in(frame) if all(frame) else None
            if corner is None or corner[2] % BRICK_CHANNELS:
                barred.add(view.tensor)
    return barred


def _affordable(
    program: Program, region: Region, legal: frozenset[int], ceiling: int
) -> Iterator[int]:
    """Tensors whose padding fits under the ceiling, in order of first use."""
    live = list(region.live_bytes)
    buffers, slots = region.ranges.problem.buffers, region.ranges.slots
    for tensors in _sharing_bytes(region):
        if not legal.issuperset(tensors):
            continue
        slot = slots[tensors[0]]
        bricks = storage_bytes(program.tensors[tensors[0]], Layout.NHCWB16, slot.rolling_rows)
        padding = bricks - buffers[slot.buffer].size
        if padding:
            spans = (span for tensor in tensors for span in buffers[slots[tensor].buffer].lifetime)
            steps = {step for span in spans for step in range(span.start, span.stop)}
            if any(live[step] + padding > ceiling for step in steps):
                continue
            for step in steps:
                live[step] += padding
        yield from tensors


def _sharing_bytes(region: Region) -> list[list[int]]:
    """Tensors that take over each other's bytes must have one layout."""
    groups = {slot.buffer: [tensor] for tensor, slot in region.ranges.slots.items()}
    heads = {buffer: buffer for buffer in groups}
    for overlap in region.ranges.problem.overlaps:  # In order of time, the output first.
        heads[overlap.first] = heads[overlap.second]
        groups[heads[overlap.first]] += groups.pop(overlap.first)
    return list(groups.values())
