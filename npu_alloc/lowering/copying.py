"""This module makes copies and broadcasts of any rank from the hardware's copies of rank 3."""

from __future__ import annotations

from itertools import product
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import KernelWindow, frame_of
from tflite_frontend.model.graph import Shape

from .arithmetic import Rescale
from .context import Context, require_shape
from .convolution import convolve, uniform_records
from .limits import MAX_DIMENSION
from .operand import Operand

ROW_WISE_OPERATIONS = 16
"""An operator may take this many operations so that it can be striped. Each stripe repeats all."""


def copy(context: Context, source: Operand, result: Operand, parts: int = 1, **fields: Any) -> None:
    """Emit one of an operator's `parts` copies, which share its `ROW_WISE_OPERATIONS`."""
    require_shape(result, source.shape)
    if source.elements:
        for read, written in context.boxes(source, result, allowance=ROW_WISE_OPERATIONS // parts):
            context.emit("COPY", [read], written, **fields)


def broadcast(context: Context, source: Operand, result: Operand) -> None:
    """Fill all of `result` by repeating `source`, which has the same rank."""
    source, result = source.raw(), result.raw()
    repeats = result.elements // source.elements
    if lacks_only_channels(source, result):
        _repeat_channel(context, source, result)
    elif repeats < ROW_WISE_OPERATIONS:
        counts = [whole // size for size, whole in zip(source.shape, result.shape, strict=True)]
        for corner in product(*map(range, counts)):
            cuts = (slice(at, at + size) for at, size in zip(corner, source.shape, strict=True))
            copy(context, source, result[tuple(cuts)], repeats)
    else:
        _fill_by_doubling(context, source, result)


def lacks_only_channels(source: Operand, result: Operand) -> bool:
    """Return whether a convolution can broadcast `source`. Its weights pay only on several rows."""
    frame = frame_of(result.shape)
    is_one_channel = source.shape != result.shape and source.shape[:-1] == result.shape[:-1]
    return is_one_channel and frame[0] > 1 and max(frame) <= MAX_DIMENSION


def _repeat_channel(context: Context, source: Operand, result: Operand) -> None:
    """Broadcast one channel to all, with a 1x1 convolution whose weights are 1."""
    channels = result.shape[-1]
    source, result = (item.reshape(1, *frame_of(item.shape)) for item in (source, result))
    weights, records = np.ones((channels, 1, 1, 1), "i2"), uniform_records(channels, Rescale.of(1))
    convolve(context, "CONV_2D", source, result, KernelWindow(), weights, records)


def _fill_by_doubling(context: Context, source: Operand, result: Operand) -> None:
    """Copy `source` to a corner of `result`, then double the filled part along each short axis."""
    parts = ROW_WISE_OPERATIONS  # Spend none on stripes, as these copies read their own result.
    filled = list(source.shape)
    copy(context, source, _corner(result, source.shape), parts)
    for axis in reversed(range(len(filled))):
        while filled[axis] < result.shape[axis]:
            have = filled[axis]
            filled[axis] = min(2 * have, result.shape[axis])
            grown = _corner(result, tuple(filled))
            added = grown.along(axis, have, filled[axis])
            copy(context, grown.along(axis, 0, filled[axis] - have), added, parts)


def _corner(operand: Operand, shape: Shape) -> Operand:
    return operand[tuple(slice(size) for size in shape)]
