"""Resizes by whole factors."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from tflite_frontend.operations import Slide, Upscale, Window

from .arithmetic import MAX_WEIGHT, Rescale, require
from .context import Context, require_alike, require_images
from .convolution import convolve, uniform_records
from .copying import broadcast, copy
from .operand import Operand
from .windows import emit_windowed

_POWERS_OF_TWO = (1, 2, 4, 8, 16)
_NO_POWER_OF_TWO = "its factor must be 2, 4, 8 or 16"
_ALIGNED_AND_CENTRED = "it both aligns corners and centres pixels"


def lower_resize(context: Context) -> None:
    source, result = context.input(quantized=False), context.output(quantized=False)
    require_images(source, result)
    require_alike(source, result)
    require(source.shape[3] == result.shape[3], "its tensors differ in channels")
    if context.has_input(1) and context.input_tensor(1).is_constant:
        size = tuple(context.integers(1, "size"))
        require(size == result.shape[1:3], "its output shape is not the size that it is given")
    if all(source.shape[axis] in (1, result.shape[axis]) for axis in (1, 2)):
        broadcast(context, source, result)
    elif context.operator.kind == "RESIZE_BILINEAR":
        _bilinear(context, source, result)
    else:
        _nearest(context, source, result)


def _factors(source: Operand, result: Operand, align_corners: bool) -> list[int]:
    factors = []
    for axis in (1, 2):
        inputs, outputs = source.shape[axis] - align_corners, result.shape[axis] - align_corners
        factor = outputs // inputs if inputs else 1
        require(factor and inputs * factor == outputs, "it does not enlarge by a whole factor")
        factors.append(factor)
    return factors


def _nearest(context: Context, source: Operand, result: Operand) -> None:
    """Outputs that lie alike between their inputs are one strided copy."""
    aligned = bool(context.option("align_corners", False))
    factors = _factors(source, result, aligned)
    if factors == [2, 2] and not aligned:
        window = Window(upscale=Upscale.REPEAT)
        emit_windowed(context, "AVERAGE_POOL_2D", source, result, window)
        return
    if aligned:
        require(not context.option("half_pixel_centers", False), _ALIGNED_AND_CENTRED)
        require(set(factors) <= set(_POWERS_OF_TWO), _NO_POWER_OF_TWO)  # Ties are then exact.
    for row, column in product(*map(range, factors)):
        outputs = result[:, row :: factors[0], column :: factors[1]]
        top, left = (
            int(aligned and 2 * row >= factors[0]),
            int(aligned and 2 * column >= factors[1]),
        )
        rows, columns = outputs.shape[1:3]
        inputs = source[:, top : top + rows, left : left + columns]
        copy(context, inputs, outputs, math.prod(factors))


def _bilinear(context: Context, source: Operand, result: Operand) -> None:
    """Outputs that lie alike between their inputs share a kernel of at most 2x2 weights."""
    aligned = bool(context.option("align_corners", False))
    centred = bool(context.option("half_pixel_centers", False))
    require(not (aligned and centred), _ALIGNED_AND_CENTRED)
    factors = _factors(source, result, aligned)
    require(set(factors) <= set(_POWERS_OF_TWO), _NO_POWER_OF_TWO)
    margins = [(int(f > 1 and centred), int(f > 1 and not aligned)) for f in factors]
    if not aligned:
        source = _with_edges_repeated(context, source, margins)
    channels = source.shape[3]
    for (out_y, in_y, down), (out_x, in_x, across) in product(
        _phases(factors[0], centred), _phases(factors[1], centred)
    ):
        kernel = np.outer(down, across)
        require(kernel.max() <= MAX_WEIGHT, "its factor is too large for centred pixels")
        outputs = result[:, out_y :: factors[0], out_x :: factors[1]]
        rows, columns = (outputs.shape[n + 1] + kernel.shape[n] - 1 for n in (0, 1))
        inputs = source[:, in_y : in_y + rows, in_x : in_x + columns]
        weights = np.broadcast_to(kernel[:, :, None], (channels, *kernel.shape, 1))
        # With a multiplier of 2**31, double rounding takes halves away from zero.
        records = uniform_records(channels, Rescale(1 << 31, 30 + int(kernel.sum()).bit_length()))
        window = Window(Slide(len(down)), Slide(len(across)))
        convolve(
            context, "DEPTHWISE_CONV_2D", inputs, outputs, window, weights.astype("i2"), records
        )


def _phases(factor: int, centred: bool) -> Iterator[tuple[int, int, list[int]]]:
    """The first output and the first input of each phase along an axis, and its weights."""
    for phase in range(factor):
        # In steps of half an output, from the first input or the margin in front of it.
        place = 2 * phase + (1 + factor if centred and factor > 1 else 0)
        start, beyond = divmod(place, 2 * factor)
        common = math.gcd(beyond, 2 * factor)
        weights = [(2 * factor - beyond) // common, beyond // common]
        yield phase, start, weights if beyond else weights[:1]


def _with_edges_repeated(
    context: Context, source: Operand, margins: list[tuple[int, int]]
) -> Operand:
    """The hardware pads with zeros, but the reference repeats the outermost pixels."""
    images, rows, columns, channels = source.shape
    (top, bottom), (left, right) = margins
    shape = (images, top + rows + bottom, left + columns + right, channels)
    padded = context.temporary("edges", shape, source.dtype)
    parts = list(product(_bands(rows, top, bottom), _bands(columns, left, right)))
    for (in_y, out_y), (in_x, out_x) in parts:
        copy(context, source[:, in_y, in_x], padded[:, out_y, out_x], len(parts))
    return padded


def _bands(size: int, before: int, after: int) -> list[tuple[slice, slice]]:
    """What is read and written along an axis, for margins of at most one pixel and the middle."""
    end = before + size
    first, last = (slice(1), slice(1)), (slice(size - 1, size), slice(end, end + 1))
    return [first] * before + [(slice(size), slice(before, end))] + [last] * after
