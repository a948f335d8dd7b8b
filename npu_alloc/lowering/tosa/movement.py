"""This module lowers the operators of TOSA that only move data."""

from __future__ import annotations

from tflite_frontend.tosa.rearrangement import permutation, within_channels

from ..context import Context
from ..copying import copy, pick_channels
from ..gathering import emit_gathers
from ..movement import emit_padded, emit_tiles
from .operands import is_narrow, result_of, source_of

_MOST_SHUFFLED_CHANNELS = 256
"""Beyond this, the weights of a convolution that shuffles channels cost more than copies do."""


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
    source, (axis,) = source_of(context), context.option("axes")
    emit_gathers(context, source, {axis: range(source.shape[axis])[::-1]}, result_of(context))


def lower_slice(context: Context) -> None:
    result = result_of(context)
    extents = zip(context.option("start"), result.shape, strict=True)
    copy(context, source_of(context)[tuple(slice(at, at + size) for at, size in extents)], result)


def lower_tile(context: Context) -> None:
    emit_tiles(context, source_of(context), context.option("multiples"), result_of(context))


def lower_transpose(context: Context) -> None:
    """A copy that only shuffles each pixel's channels is quicker as a convolution."""
    source, result = source_of(context), result_of(context)
    seen, order, channels = context.option("seen"), context.option("perms"), source.shape[-1:]
    axes, is_image = permutation(seen, order), source.elements > sum(channels)
    if axes and is_image and is_narrow(source) and channels[0] <= _MOST_SHUFFLED_CHANNELS:
        if places := within_channels(axes, channels[0]):
            pick_channels(context, source, result.reshape(*source.shape), places)
            return
    moved = source.reshape(*seen).transpose(order)
    copy(context, moved, result.reshape(*moved.shape))
