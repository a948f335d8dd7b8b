"""Strided copies of any rank, made of the hardware's copies of rows, columns and channels."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from typing import Any

from tflite_frontend.graph import Shape

from .arithmetic import MAX_DIMENSION
from .context import Context, require_shape
from .operand import Operand

_Axis = tuple[int, int, int]  # Size, stride in the source, stride in the result.
_UNIT: _Axis = (1, 1, 1)


def copy(context: Context, source: Operand, result: Operand, **fields: Any) -> None:
    require_shape(result, source.shape)
    if not source.elements:
        return
    axes = _three_or_more(list(zip(source.shape, source.strides, result.strides, strict=True)))
    # Loop over the shortest axes, and leave the two longest and the channels to the hardware.
    looped = sorted(range(len(axes) - 1), key=lambda axis: axes[axis][0])[: len(axes) - 3]
    axes = [axes[axis] for axis in looped] + [a for n, a in enumerate(axes) if n not in looped]
    shape, source_strides, result_strides = zip(*axes, strict=True)
    source = replace(source, shape=shape, strides=source_strides)
    result = replace(result, shape=shape, strides=result_strides)
    for index in product(*map(range, shape[: len(looped)])):
        context.emit("COPY", [source[index]], result[index], **fields)


def broadcast(context: Context, source: Operand, result: Operand) -> None:
    """Fill `result` from an operand of its rank, doubling what is there along each short axis."""
    filled = list(source.shape)
    copy(context, source.raw(), _corner(result.raw(), tuple(filled)))
    for axis in reversed(range(len(filled))):
        while filled[axis] < result.shape[axis]:
            have = filled[axis]
            filled[axis] = min(2 * have, result.shape[axis])
            grown = _corner(result.raw(), tuple(filled))
            added = grown.along(axis, have, filled[axis])
            copy(context, grown.along(axis, 0, filled[axis] - have), added)


def _corner(operand: Operand, shape: Shape) -> Operand:
    return operand[tuple(slice(size) for size in shape)]


def _three_or_more(axes: list[_Axis]) -> list[_Axis]:
    """At least three axes, of which the last is adjacent in both source and result.

    The tensor's own rows, columns and channels are kept where they will do, because only
    then can it be striped or laid out in bricks.
    """
    while len(axes) > 3 and axes[0][0] == 1:
        axes = axes[1:]
    if len(axes) > 3 or not _ends_in_channels(axes):
        axes = _merged(axes)
    if not _ends_in_channels(axes):
        axes.append(_UNIT)
    return [_UNIT] * (3 - len(axes)) + axes


def _ends_in_channels(axes: list[_Axis]) -> bool:
    return bool(axes) and (axes[-1][0] == 1 or axes[-1][1:] == (1, 1))


def _merged(axes: list[_Axis]) -> list[_Axis]:
    """Drop axes of size 1, and join neighbours that are contiguous on both sides."""
    merged: list[_Axis] = []
    for size, source, result in axes:
        is_contiguous = bool(merged) and merged[-1][1:] == (size * source, size * result)
        if is_contiguous and merged[-1][0] * size <= MAX_DIMENSION:
            merged[-1] = (merged[-1][0] * size, source, result)
        elif size > 1:
            merged.append((size, source, result))
    return merged
