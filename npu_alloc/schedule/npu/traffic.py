"""This module counts each buffer's traffic, which is what a slower bank would cost it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass

from ...records.placement import LiveRanges, Schedule
from ...target.cost.passes import PassPrices


def traffic_of(
    schedule: Schedule, ranges: LiveRanges, prices: Mapping[Pass, PassPrices]
) -> list[int]:
    """Return the bytes that a run moves for each buffer. The CPU is taken to move each operand
    once, and a weight buffer counts the reads that it saves."""
    moved: Counter[int] = Counter()
    traffic = [0] * len(ranges.problem.buffers)
    for step in schedule.steps:
        stripes = Counter(position for position, box in step.stripes if not box.channels.start)
        for position, item in enumerate(step.passes):
            operation = item.operation
            if operation.engine is not Engine.NPU:
                for view in operation.reads + operation.writes:
                    moved[view.tensor] += schedule.program.tensors[view.tensor].size_bytes
            elif price := prices.get(item):
                job = price.job
                block = price.block(job.work.output[0], False)
                for view, access in zip(operation.operands(False), job.inputs, strict=True):
                    moved[view.tensor] += job.fetched(access, block)
                moved[operation.writes[0].tensor] += job.written()
                if item in ranges.weight_buffers:
                    traffic[ranges.weight_buffers[item]] += job.weight_bytes * stripes[position]
    for tensor, slot in ranges.slots.items():
        traffic[slot.buffer] += moved[tensor]
    return traffic
