"""This module lowers operators that reduce axes: sums, means and extremes."""

from __future__ import annotations

import math
from itertools import product
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.graph import DataType

from .accumulation import MOST_PARTS, add_up
from .arithmetic import Rescale, require
from .context import INT32, Context, require_same_type
from .convolution import convolve, uniform_records
from .copying import copy, rearranged
from .elementwise import emit_binary
from .fixed_point import in_short_rows
from .limits import MAX_DIMENSION, MAX_KERNEL_AREA, MAX_KERNEL_HEIGHT
from .movement import normalise_axis
from .operand import Operand

_UNSCALED = Rescale()


def lower_sum(context: Context) -> None:
    """Lower SUM or MEAN."""
    is_mean = context.operator.kind == "MEAN"
    wide = () if is_mean else INT32
    source, result = context.input(wide=wide), context.output(wide=wide)
    require_same_type(source, result)
    axes = _long_axes(context, source)
    count = math.prod(source.shape[axis] for axis in axes)
    factor = source.affine.scale / result.affine.scale
    if source.dtype is DataType.INT32:
        rescale = Rescale()
    elif is_mean:
        rescale = _divide(Rescale.for_values(factor, 2 * source.largest), count)
    else:
        rescale = Rescale.for_values(factor, count * source.largest)
    emit_sum(context, source, axes, result, rescale)


def emit_sum(
    context: Context,
    source: Operand,
    axes: list[int],
    result: Operand,
    rescale: Rescale = _UNSCALED,
    **fields: Any,
) -> None:
    """Emit the rescaled sums along some long axes. Those of narrow values are a convolution with
    weights of 1, in parts if it is large."""
    if source.dtype is DataType.INT32:
        source = _with_axes_last(context, source, axes)
        count = source.elements // result.elements
        source = in_short_rows(source.reshape(result.elements, count))
        result = result.reshape(*source.shape[:2], 1)
        context.emit("SUM_OVER_DEPTH", [source], result, rescale=rescale, **fields)
        return
    pixels, is_over_channels = source.framed(), axes == [len(source.shape) - 1]
    source = _as_image(context, source, axes)
    images, rows, columns, channels = source.shape
    result = result.reshape(images, 1, 1, channels)
    require(rows * columns * source.largest <= 1 << 31, "its sum could overflow 32 bits")
    if is_over_channels and columns <= MAX_DIMENSION:
        ones, records = np.ones((1, 1, 1, columns), np.int16), uniform_records(1, rescale)
        ends = pixels.as_batch(), result.reshape(1, *pixels.shape[:2], 1)
        convolve(context, "CONV_2D", *ends, KernelWindow(), ones, records, **fields)
        return
    if rows <= MAX_KERNEL_HEIGHT and rows * columns <= MAX_KERNEL_AREA:
        _emit_image_sums(context, source, result, rescale, **fields)
        return
    width = min(columns, MAX_KERNEL_AREA)
    height = min(MAX_KERNEL_HEIGHT, MAX_KERNEL_AREA // width, -(-rows // MOST_PARTS))
    corners = list(product(range(0, rows, height), range(0, columns, width)))
    parts = context.temporary("parts", (len(corners), images, channels), DataType.INT32)
    for number, (top, left) in enumerate(corners):
        part, piece = parts[number], source[:, top : top + height, left : left + width]
        _emit_image_sums(context, piece, part.reshape(*result.shape), _UNSCALED)
    result = result.reshape(1, images, channels)
    add_up(context, parts, uniform_records(1, rescale), result, **fields)


def lower_extreme(context: Context) -> None:
    """Lower REDUCE_MAX or REDUCE_MIN, which for booleans are REDUCE_ANY and REDUCE_ALL."""
    wide = context.plain_types
    source, result = context.input(wide=wide), context.output(wide=wide)
    require_same_type(source, result)
    require(source.affine == result.affine, "its tensors differ in quantisation")
    is_minimum = context.operator.kind in ("REDUCE_MIN", "REDUCE_ALL")
    emit_extreme(context, source.raw(), _long_axes(context, source), result.raw(), is_minimum)


def emit_extreme(
    context: Context, source: Operand, axes: list[int], result: Operand, is_minimum: bool
) -> None:
    """Reduce axis by axis. The last is first, as that keeps the rows."""
    if is_minimum:
        source = emit_reversed(context, source)
    for axis in reversed(axes):
        source = emit_maximum(context, source, axis)
    if is_minimum:
        emit_reversed(context, source, result.reshape(*source.shape))
    else:
        copy(context, source, result.reshape(*source.shape))


def _long_axes(context: Context, source: Operand) -> list[int]:
    """Return the reduced axes that have more than one element, in order."""
    axes = {normalise_axis(axis, len(source.shape)) for axis in context.integers(1, "axes")}
    return sorted(axis for axis in axes if source.shape[axis] > 1)


def _with_axes_last(context: Context, source: Operand, axes: list[int]) -> Operand:
    kept = [axis for axis in range(len(source.shape)) if axis not in axes]
    return rearranged(context, source, kept + axes)


def _as_image(context: Context, source: Operand, axes: list[int]) -> Operand:
    """Reshape `source` so that its rows and columns are exactly the reduced `axes`. If another
    axis lies between those, it is transposed first."""
    shape = source.shape
    if not axes:
        return source.reshape(math.prod(shape[:-1]), 1, 1, math.prod(shape[-1:]))
    first, last = axes[0], axes[-1]
    if any(axis not in axes and shape[axis] > 1 for axis in range(first, last)):
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        source = rearranged(context, source, axes + kept)
        shape, first, last = source.shape, 0, len(axes) - 1
    sizes = shape[:first], shape[first:last], shape[last : last + 1], shape[last + 1 :]
    images, rows, columns, channels = map(math.prod, sizes)
    if images == rows == 1 and last < len(shape) - 2:  # Then they are the tensor's own rows.
        rows, columns = columns, 1
    return source.reshape(images, rows, columns, channels)


def emit_reversed(context: Context, source: Operand, result: Operand | None = None) -> Operand:
    """Turn the type's range upside down, so that the least values become the greatest."""
    result = result or context.temporary("reversed", source.shape, source.dtype)
    emit_binary(context, "SUB", context.scalar(sum(source.limits), source.dtype), source, result)
    return result


def emit_maximum(context: Context, source: Operand, axis: int) -> Operand:
    """Return the greatest values along an axis. A pool cannot span channels, so those are halved
    again and again, which reads the tensor row by row."""

    def shorter(size: int) -> Operand:
        shape = (*source.shape[:axis], size, *source.shape[axis + 1 :])
        return context.temporary(f"maximum_{len(context.operations)}", shape, source.dtype)

    size, inner = source.shape[axis], math.prod(source.shape[axis + 1 :])
    can_pool = axis < len(source.shape) - 1 and source.dtype is not DataType.INT32
    if can_pool and size > 1 and max(size, inner) <= MAX_DIMENSION:
        result, window = shorter(1), KernelWindow(columns=Slide(size))
        outer = result.elements // inner
        images = source.reshape(outer, size, inner), result.reshape(outer, 1, inner)
        for top in range(0, outer, MAX_DIMENSION):
            read, written = (image[top : top + MAX_DIMENSION] for image in images)
            context.emit("MAX_POOL_2D", [read], written, window=window)
        return result
    while size > 1:
        half = (size + 1) // 2
        halves = source.along(axis, 0, half), source.along(axis, size - half, size)
        result = shorter(half)
        for *inputs, box in context.boxes(*halves, result):
            context.emit("MAXIMUM", inputs, box)
        source, size = result, half
    return source


def _divide(rescale: Rescale, count: int) -> Rescale:
    """Fold a division into a rescale exactly as the reference kernel does."""
    extra = min(count.bit_length() - 1, 32, 62 - rescale.shift)
    return Rescale((rescale.multiplier << extra) // count, rescale.shift + extra)


def _emit_image_sums(
    context: Context, source: Operand, result: Operand, rescale: Rescale, **fields: Any
) -> None:
    """Emit the rescaled sum over the rows and columns of each image."""
    images, rows, columns, channels = source.shape
    if rows == 1:  # Then one operation can take every image as a row.
        source, result = source.transpose((1, 0, 2, 3)), result.reshape(1, images, 1, channels)
    ones = np.ones((channels, rows, columns, 1), np.int16)
    window = KernelWindow(Slide(rows), Slide(columns))
    records = uniform_records(channels, rescale)
    convolve(context, "DEPTHWISE_CONV_2D", source, result, window, ones, records, **fields)
