"""This module bounds the size of a file for an NPU, for when Vela's encoder is not installed."""

from __future__ import annotations

from collections import Counter

from tflite_frontend.ir.cascades import Stripe
from tflite_frontend.ir.storage import Turn

from ...records.plan import Plan
from ...support.sizes import round_up
from ...target.blocks import Work
from ...target.estimates import SCALE_RECORD_BYTES
from ...target.memory import BRICK_CHANNELS

# These sizes allow for writing every register anew, and for waits. A command is one word or two.
_KERNEL_BYTES, _TRANSFER_BYTES = 4 * 48 + 8 * 24, 4 * 5 + 8 * 3
_STREAM_BYTES = 160  # A stream has a header, a last command, and a buffer's table and padding.
_BAND_BYTES = _STREAM_BYTES + 32  # A band of a streamed input has two entries in a table too.
_PADDING = 32  # Padding follows each constant.
_SLICE_BYTES = 64 + 2 * _PADDING  # A slice of weights has a header, an end mark and padding.
_SMALLEST_PIECE = 4  # A dilated kernel is cut into pieces of this side, each padded by itself.


def most_stream_bytes(plan: Plan, streams: int) -> int:
    """Return an upper bound on what that many streams and their constants add to a file."""
    assert plan.performance
    schedule, cores = plan.placement.schedule, plan.target.accelerator.cores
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
        size += _KERNEL_BYTES * slices * stripes[item]
        slices = -(-channels // BRICK_CHANNELS) if item in sliced else slices
        tables = 0 if operation.table is None else stripes[item]
        size += _TRANSFER_BYTES * ((2 * cores * slices if staging else 0) + tables)
        if operation.weights is not None:
            nonzero = int((tensors[operation.weights].values() != 0).sum())
            size += most_weight_bytes(cost.work, nonzero, cores) + _SLICE_BYTES * slices * cores
            size += SCALE_RECORD_BYTES * channels
        for tensor in (*(view.tensor for view in operation.reads), operation.table):
            constants.add(b"" if tensor is None else tensors[tensor].data or b"")
    return size + sum(len(data) + _PADDING for data in constants)


def most_weight_bytes(work: Work, nonzero: int, cores: int) -> int:
    """Return an upper bound on the encoded size of weights of which `nonzero` are not 0.

    A weight takes under two bytes, which is also what the encoder allocates for it, and a zero
    under one. Zeros pad the weights to the hardware's sizes.
    """
    rows, columns = work.window.rows.size, work.window.columns.size
    pieces = -(-rows // _SMALLEST_PIECE) * -(-columns // _SMALLEST_PIECE)
    per_channel = work.padded_weights_per_channel
    if work.kind == "DEPTHWISE_CONV_2D":
        per_channel += 3 * (pieces - 1)
    elif work.part_kernel_first:
        per_channel += 3 * (pieces - 1) * round_up(work.input_depth, 8)
    else:
        per_channel = round_up(work.input_depth, 32) * work.window.taps
    return round_up(work.output[2], 8 * cores) * per_channel + nonzero
