"""This module bounds the size of a file for an NPU, for when Arm's codec is not installed."""

from __future__ import annotations

from collections import Counter

from tflite_frontend.ir.cascades import Stripe
from tflite_frontend.ir.storage import Turn

from ...records.plan import Plan
from ...target.memory import BRICK_CHANNELS

# These sizes allow for writing every register anew, and for waits. A command is one word or two.
_KERNEL_BYTES, _TRANSFER_BYTES = 4 * 52 + 8 * 32, 4 * 5 + 8 * 3
_STREAM_BYTES = 160  # A stream has a header, a last command, and a buffer's table and padding.
_BAND_BYTES = _STREAM_BYTES + 32  # A band of a streamed input has two entries in a table too.
_PADDING = 32  # Padding follows each constant.
_SLICE_BYTES = 64 + 2 * _PADDING  # A slice of weights has a header, an end mark and padding.


def most_stream_bytes(plan: Plan, streams: int) -> int:
    """Return an upper bound on what that many streams and their constants add to a file."""
    assert plan.performance
    schedule, family = plan.placement.schedule, plan.target.accelerator.family
    cores = family.weight_streams
    tensors, size = schedule.program.tensors, _STREAM_BYTES * streams
    steps = {step.passes[0]: step for step in schedule.steps}.values()
    actions = [(step, action) for step in steps for action in step.actions()]
    stripes = Counter(step.passes[a.position] for step, a in actions if isinstance(a, Stripe))
    sliced = {step.passes[at] for step in steps for at in step.slices}
    size += _TRANSFER_BYTES * sum(len(a.kept) for _, a in actions if isinstance(a, Turn))
    size += _BAND_BYTES * sum(count for item, count in stripes.items() if item.operation.receives)
    constants = set()
    for item, cost in {cost.source: cost for cost in plan.performance.passes}.items():
        operation, channels, slices = item.operation, cost.work.output[2], 1
        if (staging := schedule.staged.get(item)) and staging.slice_channels:
            slices = -(-channels // BRICK_CHANNELS)  # An oversized slice may be cut to bricks.
        parts = 3 if operation.kind == "MATRIX_PRODUCT" else 1  # It is cut where a buffer wraps.
        size += _KERNEL_BYTES * slices * parts * stripes[item]
        slices = -(-channels // BRICK_CHANNELS) if item in sliced else slices
        tables = 0 if operation.table is None else stripes[item]
        size += _TRANSFER_BYTES * ((2 * cores * slices if staging else 0) + tables)
        if operation.weights is not None:
            nonzero = int((tensors[operation.weights].values() != 0).sum())
            # A weight takes under two bytes, and a zero, such as the filler, under one.
            size += family.most_weight_places(cost.work, slices) + nonzero
            size += _SLICE_BYTES * slices * cores + slices * family.scale_bytes(
                -(-channels // slices)
            )
        for tensor in (*(view.tensor for view in operation.reads), operation.table):
            constants.add(b"" if tensor is None else tensors[tensor].data or b"")
    return size + sum(len(data) + _PADDING for data in constants)
