"""This module lowers the operators of TOSA that only move data."""

from __future__ import annotations

from tflite_frontend.tosa.rearrangement import permutation, within_channels

from ..context import Context
from ..copying import ROW_WISE_OPERATIONS, copy, pick_channels
from ..gathering import emit_reversal
from ..movement import emit_padded, emit_tiles
from .operands import is_narrow, result_of, source_of

_MOST_SHUFFLED_CHANNELS = 256
"""Beyond this, the weights of a convolution that shuffles channels cost more than copies do."""
_LARGE_ELEMENTS, _MOST_PLANES = 1 << 14, 40
"""A transpose that keeps an image's rows takes an operation for each plane. A large one may fill
most of a cascade with those, as its input would otherwise be whole beside its output."""


def lower_identity(context: Context) -> None:
    result = result_of(context)
    copy(context, source_of(context).reshape(*result.shape), result)


def lower_concatenation(context: Context) -> None:
    result, (axis,), parts = (
        result_of(context),
        context.option("axes"),
        len(context.operator.inputs),
    )
    start = 0
    for position in range(parts):
        source = source_of(context, position)
        copy(context, source, result.along(axis, start, start + source.shape[axis]), parts)
        start += source.shape[axis]


def lower_pad(context: Context) -> None:
    pads, value = context.option("padding"), context.option("pad_const")
    emit_padded(context, source_of(context), result_of(context), pads, value)


def lower_reverse(context: Context) -> None:
    emit_reversal(context, source_of(context), context.option("axes")[0], result_of(context))


def lower_slice(context: Context) -> None:
    result = result_of(context)
    extents = zip(context.option("start"), result.shape, strict=True)
    copy(context, source_of(context)[tuple(slice(at, at + size) for at, size in extents)], result)


def lower_tile(context: Context) -> None:
    emit_tiles(context, source_of(context), context.option("multiples"), result_of(context))


def lower_transpose(context: Context) -> None:
    """A copy that only shuffles each pixel's channels is quicker as a convolution."""
    source, result = source_of(context), result_of(context)
    seen, order, channels = context.option("seen"), context.option("perms"), source.shape[-1]
    can_convolve = is_narrow(source) and channels <= _MOST_SHUFFLED_CHANNELS < source.elements
    if can_convolve and (places := within_channels(permutation(seen, order), channels)):
        pick_channels(context, source, result.reshape(*source.shape), places)
        return
    moved, is_large = source.reshape(*seen).transpose(order), source.elements >= _LARGE_ELEMENTS
    allowance = _MOST_PLANES if is_large else ROW_WISE_OPERATIONS
    copy(context, moved, result.reshape(*moved.shape), allowance=allowance)
