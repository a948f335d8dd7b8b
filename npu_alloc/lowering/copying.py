"""This module makes copies and broadcasts of any rank from the hardware's copies of rank 3."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import KernelWindow, frame_of
from tflite_frontend.model.graph import DataType, Shape

from ..target.families.family import Feature
from .arithmetic import Rescale
from .context import Context, require_shape
from .convolution import convolve, uniform_records
from .limits import MAX_DIMENSION
from .operand import Operand

ROW_WISE_OPERATIONS = 16
"""An operator may take this many operations so that it can be striped. Each stripe repeats all."""


def copy(
    context: Context,
    source: Operand,
    result: Operand,
    parts: int = 1,
    allowance: int = ROW_WISE_OPERATIONS,
    **fields: Any,
) -> None:
    """Emit one of an operator's `parts` copies, which share its `allowance` of operations."""
    require_shape(result, source.shape)
    if not source.elements:
        return
    is_wide = source.dtype is DataType.INT32  # A copy is a pool, which takes 16 bits at most.
    may_transpose = context.has(Feature.TRANSPOSING) and not is_wide
    share = allowance // parts
    for read, written in context.boxes(
        source, result, allowance=share, may_transpose=may_transpose
    ):
        if is_wide:
            context.emit("ADD", [read, context.scalar(0)], written)
        elif written.strides[2] > 1:
            context.emit("TRANSPOSING_COPY", [read], written.transpose((0, 2, 1)), **fields)
        else:
            context.emit("COPY", [read], written, **fields)


def broadcast(context: Context, source: Operand, result: Operand) -> None:
    """Fill all of `result` by repeating `source`, which has the same rank."""
    source, result = source.raw(), result.raw()
    repeats = result.elements // source.elements
    if lacks_only_channels(source, result):
        pick_channels(context, source, result, [0] * result.shape[-1])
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
    is_narrow = source.dtype is not DataType.INT32
    return is_one_channel and is_narrow and frame[0] > 1 and max(frame) <= MAX_DIMENSION


def pick_channels(
    context: Context, source: Operand, result: Operand, channels: Sequence[int]
) -> None:
    """Give each output channel the listed input channel, with a 1x1 convolution by 0s and 1s."""
    weights = np.equal.outer(channels, range(source.shape[-1])).astype(np.int16)[:, None, None]
    source, result = (item.reshape(1, *frame_of(item.shape)) for item in (source, result))
    records = uniform_records(len(channels), Rescale.of(1))
    convolve(context, "CONV_2D", source, result, KernelWindow(), weights, records)


def rearranged(context: Context, source: Operand, order: Sequence[int]) -> Operand:
    """Return a whole tensor with its axes in that order. It is copied only if elements move."""
    moved = source.transpose(order)
    long = [axis for axis in order if source.shape[axis] > 1]
    if long == sorted(long):
        return source.reshape(*moved.shape)
    record = context.tensor(source.tensor)
    if record.is_constant:
        values = record.values().reshape(source.shape).transpose(order)
        return replace(context.constant("transposed", values, source.dtype), affine=source.affine)
    result = context.temporary("transposed", moved.shape, source.dtype, source.affine)
    copy(context, moved.raw(), result.raw())
    return result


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
