"""This module lowers pools and means."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.graph import DataType

from .accumulation import MOST_PARTS, add_up
from .arithmetic import Rescale, Rounding, require
from .context import Context, require_same_type
from .convolution import convolve, uniform_records
from .limits import MAX_KERNEL_AREA, MAX_KERNEL_HEIGHT
from .movement import normalise_axis
from .operand import Operand
from .windows import emit_windowed, operator_window

MAX_POOL_HEIGHT = 256
MAX_POOL_AREA = 65536
MAX_PADDED_AVERAGE_SIDE = 8


def lower_pool(context: Context) -> None:
    source, result = context.input(), context.output()
    require_same_type(source, result)
    height, width = context.option("filter_height"), context.option("filter_width")
    window = operator_window(context, source, result, Slide(height), Slide(width))
    require(
        height <= MAX_POOL_HEIGHT and height * width <= MAX_POOL_AREA,
        f"its kernel is {height}x{width}; the limit is {MAX_POOL_HEIGHT} rows "
        f"and {MAX_POOL_AREA:,} places",
    )
    kind = context.operator.kind
    is_average = kind == "AVERAGE_POOL_2D"
    require(
        not (is_average and window.is_padded) or max(height, width) <= MAX_PADDED_AVERAGE_SIDE,
        f"an average with padding may span {MAX_PADDED_AVERAGE_SIDE} rows and columns at most",
    )
    clamp, rescale = context.fused_clamp(result), None if is_average else Rescale()
    fields = {"clamp": clamp, "rescale": rescale, "rounding": Rounding.NATURAL}
    # The reference kernels pool the stored values, zero point included, and never requantise.
    emit_windowed(context, kind, source.raw(), result.raw(), window, **fields)


def lower_mean(context: Context) -> None:
    """Lower MEAN to a depthwise convolution with weights of 1, in parts if it is too large."""
    source, result = context.input(), context.output()
    require_same_type(source, result)
    source = _as_image(source, context.integers(1, "axes"))
    images, rows, columns, channels = source.shape
    result = result.reshape(images, 1, 1, channels)
    require(rows * columns * source.largest <= 1 << 31, "its sum could overflow 32 bits")
    factor = source.affine.scale / result.affine.scale
    rescale = _divide(Rescale.for_values(factor, 2 * source.largest), rows * columns)
    if rows <= MAX_KERNEL_HEIGHT and rows * columns <= MAX_KERNEL_AREA:
        _emit_sum(context, source, result, rescale)
        return
    width = min(columns, MAX_KERNEL_AREA)
    height = min(MAX_KERNEL_HEIGHT, MAX_KERNEL_AREA // width, -(-rows // MOST_PARTS))
    corners = list(product(range(0, rows, height), range(0, columns, width)))
    parts = context.temporary("parts", (len(corners), images, channels), DataType.INT32)
    for number, (top, left) in enumerate(corners):
        part = parts[number].reshape(*result.shape)
        _emit_sum(context, source[:, top : top + height, left : left + width], part, Rescale())
    add_up(context, parts, uniform_records(1, rescale), result.reshape(1, images, channels))


def _as_image(source: Operand, axes: list[int]) -> Operand:
    """Reshape `source` so that its rows and columns are exactly the averaged `axes`."""
    shape = source.shape
    reduced = {normalise_axis(axis, len(shape)) for axis in axes}
    long = sorted(axis for axis in reduced if shape[axis] > 1)
    if not long:
        return source.reshape(math.prod(shape[:-1]), 1, 1, math.prod(shape[-1:]))
    first, last = long[0], long[-1]
    require(
        all(axis in reduced or shape[axis] == 1 for axis in range(first, last)),
        "it keeps an axis between two that it averages",
    )
    sizes = shape[:first], shape[first:last], shape[last : last + 1], shape[last + 1 :]
    images, rows, columns, channels = map(math.prod, sizes)
    if images == rows == 1 and last < len(shape) - 2:  # Then they are the tensor's own rows.
        rows, columns = columns, 1
    return source.reshape(images, rows, columns, channels)


def _divide(rescale: Rescale, count: int) -> Rescale:
    """Fold a division into a rescale exactly as the reference kernel does."""
    extra = min(count.bit_length() - 1, 32, 62 - rescale.shift)
    return Rescale((rescale.multiplier << extra) // count, rescale.shift + extra)


def _emit_sum(context: Context, source: Operand, result: Operand, rescale: Rescale) -> None:
    """Emit the rescaled sum over the rows and columns of each image."""
    images, rows, columns, channels = source.shape
    if rows == 1:  # Then one operation can take every image as a row.
        source, result = source.transpose((1, 0, 2, 3)), result.reshape(1, images, 1, channels)
    ones = np.ones((channels, rows, columns, 1), np.int16)
    window = KernelWindow(Slide(rows), Slide(columns))
    records = uniform_records(channels, rescale)
    convolve(context, "DEPTHWISE_CONV_2D", source, result, window, ones, records)
