"""This module lowers ARG_MAX and ARG_MIN. The NPU can find a greatest value but not its place, so
the places are put into the values. Both ways of doing that give minus the first best place."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from tflite_frontend.ir.operations import KernelWindow
from tflite_frontend.model.graph import DataType

from .activations import emit_lookup
from .arithmetic import Rescale, require
from .context import INDEX_TYPES, Context
from .convolution import convolve, uniform_records
from .elementwise import emit_binary
from .fixed_point import in_short_rows
from .movement import normalise_axis
from .operand import Operand
from .reductions import emit_maximum, emit_reversed
from .tables import SEGMENT

_MOST_VALUES = 1 << 15
_LARGE_BYTES, _PIECE_BYTES, _MOST_PIECES = 1 << 15, 1 << 12, 16


def lower_arg_max(context: Context) -> None:
    source = context.input(quantized=False)
    result = context.output(quantized=False, wide=INDEX_TYPES)
    require(result.dtype in INDEX_TYPES, f"its output is {result.dtype}")
    (axis,) = context.integers(1, "axis", 1)
    axis = normalise_axis(axis, len(source.shape))
    if context.operator.kind == "ARG_MIN":
        source = emit_reversed(context, source)
    emit_arg_max(context, source, axis, result)


def emit_arg_max(context: Context, source: Operand, axis: int, result: Operand) -> None:
    require(source.shape[axis] <= _MOST_VALUES, f"it chooses among over {_MOST_VALUES:,} values")
    if source.dtype.bits == 8 and axis == len(source.shape) - 1 and source.shape[-1] <= SEGMENT:
        places = _by_keys(context, source.framed())
    else:
        places = _by_marks(context, source, axis).framed()
    if places.shape[2] > 1:
        places = in_short_rows(places.reshape(places.elements, 1))
    # To the NPU an int64 is two channels of int32, and the upper half of an index is 0.
    weights = np.array([-1, 0][: result.dtype.bits // 32], np.int16).reshape(-1, 1, 1, 1)
    images = places.as_batch(), result.reshape(1, *places.shape)
    records = uniform_records(len(weights), Rescale())
    convolve(context, "CONV_2D", *images, KernelWindow(), weights, records)


def _by_keys(context: Context, source: Operand) -> Operand:
    """Give each value seven more bits, which fall with its channel. A table then takes those bits
    from the greatest."""
    channels = source.shape[2]
    keys = context.temporary("keys", source.shape, DataType.INT16)
    weights = np.full((channels, 1, 1, 1), SEGMENT, np.int16)
    records = uniform_records(channels, Rescale())
    records[:, 0] = SEGMENT - 1 - np.arange(channels)
    images = source.as_batch(), keys.as_batch()
    convolve(context, "DEPTHWISE_CONV_2D", *images, KernelWindow(), weights, records)
    greatest = emit_maximum(context, keys, 2)
    places = context.temporary("places", greatest.shape, DataType.INT16)
    emit_lookup(context, greatest, places, [[1 - SEGMENT, SEGMENT]] * 512)
    return places


def _by_marks(context: Context, source: Operand, axis: int) -> Operand:
    """Replace each greatest value by minus its index, and each other by less than any of those.
    No stripes can cut an outermost axis, so a large tensor is taken in pieces along it."""
    count = source.shape[axis]
    dtype = DataType.INT8 if count <= 128 else DataType.INT16
    greatest = emit_maximum(context, source, axis)
    size = source.elements * dtype.bits // 8
    pieces = min(size // _PIECE_BYTES, _MOST_PIECES) if size >= _LARGE_BYTES else 1
    length = count if math.prod(source.shape[:axis]) > 1 else -(-count // pieces)
    best, form = None, (source.tensor, source.dtype, source.affine)
    for start in range(0, count, length):
        piece = source.along(axis, start, start + length)
        piece = replace(Operand.whole(*form, piece.shape), offset=piece.offset)  # It is contiguous.
        gaps, marks = (context.temporary(label, piece.shape, dtype) for label in ("gaps", "marks"))
        emit_binary(context, "SUB", piece, greatest, gaps, rescale=Rescale(1 << dtype.bits - 1))
        shape = [-1 if n == axis else 1 for n in range(len(source.shape))]
        indices = np.arange(start, start + piece.shape[axis]).reshape(shape)
        emit_binary(context, "MINIMUM", gaps, context.constant("places", -indices, dtype), marks)
        found = emit_maximum(context, marks, axis)
        if best:
            found, other = context.temporary("best", found.shape, dtype), found
            emit_binary(context, "MAXIMUM", best, other, found)
        best = found
    assert best
    return best
