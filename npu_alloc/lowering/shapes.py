"""This module fits operands of any rank and size to the hardware's rows, columns and channels.

Axes of size 1 are dropped, and neighbours that are contiguous in every operand are joined.
Axes that are still left over are looped over, and one that is too long is factored or cut.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from tflite_frontend.ir.operations import Frame, frame_of
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from .limits import MAX_DIMENSION
from .operand import Operand

_LEAST_FACTOR = 16
"""A long axis is better cut than made into so few channels that the hardware idles."""


@frozen
class _Dimension:
    """A `_Dimension` is an axis that all the operands share."""

    size: int = 1
    strides: tuple[int, ...] = ()
    """Each operand has a stride, which is 0 if it is broadcast. An axis of size 1 has none."""

    @property
    def can_be_channels(self) -> bool:
        return all(stride <= 1 for stride in self.strides)

    def stride(self, operand: int) -> int:
        return self.strides[operand] if self.strides else 0

    def split(self, inner: int) -> list[_Dimension]:
        outer = _Dimension(self.size // inner, tuple(inner * stride for stride in self.strides))
        return [outer, _Dimension(inner, self.strides)]


@frozen
class _Form:
    """A `_Form` gives the hardware three axes. Each index of the others takes an operation."""

    looped: Sequence[_Dimension]
    rows: _Dimension
    columns: _Dimension
    channels: _Dimension

    @property
    def starts(self) -> list[tuple[_Dimension, range]]:
        """Return each axis with the indices along it at which an operation starts."""
        box = self.rows, self.columns, self.channels
        loops = [(axis, range(axis.size)) for axis in self.looped]
        return loops + [(axis, range(0, axis.size, MAX_DIMENSION)) for axis in box]

    @property
    def operations(self) -> int:
        return math.prod(len(starts) for _, starts in self.starts)

    def is_row_wise(self, operand: int, offset: int, row: int) -> bool:
        """Return whether each operand row lies in its own tensor row, of `row` elements."""
        extent = sum((a.size - 1) * a.stride(operand) for a in (self.columns, self.channels))
        extent += sum((a.size - 1) * (a.stride(operand) % row) for a in self.looped)
        advances = self.rows.size == 1 or _steps_by_rows(self.rows, operand, row)
        return advances and offset % row + extent < row


def boxes(
    operands: Sequence[Operand],
    tensors: Sequence[Tensor],
    allowance: int = 1,
    may_transpose: bool = False,
) -> Iterator[list[Operand]]:
    """Yield each operation's operands, of rank 3. The last is the result; others may broadcast.

    Only a tensor that is seen row by row can be striped, so up to `allowance` operations are spent
    on that. A tensor's own columns and channels are kept where that costs nothing, because only
    then can it be laid out in bricks. If a copy `may_transpose`, the result's adjacent elements
    may lie along its columns.
    """
    frames = [frame_of(tensor.shape) for tensor in tensors]
    row_lengths = {
        n: columns * channels
        for n, (rows, columns, channels) in enumerate(frames)
        if rows > 1 and not tensors[n].is_constant
    }
    axes = _axes_of(operands)
    forms = [*_natural_forms(axes), _compact_form(_joined(axes))]
    forms.append(_compact_form([part for axis in _joined(axes) for part in _factored(axis)]))
    for n, row in row_lengths.items():
        forms += _row_forms(axes, n, row)
    if may_transpose:
        forms += _transposing_forms(_joined(axes))
        for n, row in row_lengths.items():
            forms += _transposing_forms(_split_at_rows(axes, n, row))

    def score(form: _Form) -> tuple[int, bool, bool, bool, int]:
        striped = [n for n, r in row_lengths.items() if form.is_row_wise(n, operands[n].offset, r)]
        # Between NHWC and NCHW only one side can be striped, and the planes of NCHW are no use.
        is_image = bool(striped) and 1 not in form.rows.strides
        transposes = not form.channels.can_be_channels
        return len(striped), is_image, len(operands) - 1 in striped, transposes, -form.operations

    limit = max(allowance, min(form.operations for form in forms))
    best = max((form for form in forms if form.operations <= limit), key=score)
    for starts in product(*(starts for _, starts in best.starts)):
        yield [_box(best, starts, n, item, frames[n]) for n, item in enumerate(operands)]


def _axes_of(operands: Sequence[Operand]) -> list[_Dimension]:
    axes = [_Dimension()] * (2 - len(operands[-1].shape))
    for n, size in enumerate(operands[-1].shape):
        strides = tuple(item.strides[n] if item.shape[n] > 1 else 0 for item in operands)
        axes.append(_Dimension(size, strides) if size > 1 else _Dimension())
    return axes


def _joined(axes: Sequence[_Dimension]) -> list[_Dimension]:
    """Drop axes of size 1, and join neighbours that are contiguous in every operand."""
    joined: list[_Dimension] = []
    for axis in axes:
        if joined and joined[-1].strides == tuple(axis.size * step for step in axis.strides):
            joined[-1] = replace(axis, size=joined[-1].size * axis.size)
        elif axis.size > 1:
            joined.append(axis)
    return joined


def _factored(axis: _Dimension) -> list[_Dimension]:
    """Split an axis that is too long for the hardware in two, if its size factors well."""
    if axis.size > MAX_DIMENSION:
        for inner in range(MAX_DIMENSION, _LEAST_FACTOR - 1, -1):
            if axis.size % inner == 0:
                return axis.split(inner)
    return [axis]


def _natural_forms(axes: Sequence[_Dimension]) -> Iterator[_Form]:
    """Yield the forms that keep the last two axes as columns and channels."""
    *leading, columns, channels = axes
    if channels.can_be_channels:
        for rows, looped in _each_as_rows(_joined(leading)):
            yield _Form(looped, rows, columns, channels)


def _compact_form(axes: Sequence[_Dimension]) -> _Form:
    """Loop over the shortest axes, and leave the two longest and the channels to the hardware."""
    others, channels = _take_channels(axes)
    looped, (rows, columns) = _take_longest(others, 2)
    return _Form(looped, rows, columns, channels)


def _row_forms(axes: Sequence[_Dimension], operand: int, row: int) -> Iterator[_Form]:
    """Yield the forms whose rows are rows, of `row` elements, of one operand's tensor."""
    parts = _split_at_rows(axes, operand, row)
    across = [axis for axis in parts if _steps_by_rows(axis, operand, row)]
    within, channels = _take_channels([axis for axis in parts if axis not in across])
    looped, (columns,) = _take_longest(within, 1)
    for rows, others in _each_as_rows(across):
        yield _Form(others + looped, rows, columns, channels)


def _transposing_forms(axes: list[_Dimension]) -> Iterator[_Form]:
    """Yield the forms whose channels are adjacent in the source, and columns in the result."""
    channels, columns = (next((a for a in axes if a.stride(n) == 1), None) for n in (0, 1))
    if channels and columns and channels is not columns:
        for rows, looped in _each_as_rows([a for a in axes if a not in (channels, columns)]):
            yield _Form(looped, rows, columns, channels)


def _split_at_rows(axes: Sequence[_Dimension], operand: int, row: int) -> list[_Dimension]:
    return [part for axis in _joined(axes) for part in _split_at_row(axis, operand, row)]


def _steps_by_rows(axis: _Dimension, operand: int, row: int) -> bool:
    return axis.stride(operand) > 0 and axis.stride(operand) % row == 0


def _split_at_row(axis: _Dimension, operand: int, row: int) -> list[_Dimension]:
    """Split an axis that runs on from row to row into one across rows and one within them."""
    inner = row // math.gcd(row, axis.stride(operand))
    return axis.split(inner) if 1 < inner < axis.size and axis.size % inner == 0 else [axis]


def _each_as_rows(axes: list[_Dimension]) -> list[tuple[_Dimension, list[_Dimension]]]:
    """Pair each axis with the others. The innermost comes first, as its rows are neighbours."""
    choices = [(axis, axes[:n] + axes[n + 1 :]) for n, axis in enumerate(axes)]
    return choices[::-1] or [(_Dimension(), [])]


def _take_channels(axes: Sequence[_Dimension]) -> tuple[Sequence[_Dimension], _Dimension]:
    """Return the other axes, and the last as the channels if its elements are adjacent."""
    return (axes[:-1], axes[-1]) if axes and axes[-1].can_be_channels else (axes, _Dimension())


def _take_longest(
    axes: Sequence[_Dimension], count: int
) -> tuple[list[_Dimension], list[_Dimension]]:
    """Return the other axes and the `count` longest, each in their order."""
    axes = [_Dimension()] * (count - len(axes)) + list(axes)
    longest = sorted(range(len(axes)), key=lambda n: axes[n].size)[-count:]
    others = [axis for n, axis in enumerate(axes) if n not in longest]
    return others, [axes[n] for n in sorted(longest)]


def _box(form: _Form, starts: Sequence[int], n: int, operand: Operand, frame: Frame) -> Operand:
    """Return the piece of operand `n` at `starts`. An axis of size 1 takes its tensor's stride."""
    places = [(axis, start) for (axis, _), start in zip(form.starts, starts, strict=True)]
    offset = operand.offset + sum(start * axis.stride(n) for axis, start in places)
    shape, strides = [], []
    for (axis, start), default in zip(places[-3:], (frame[1] * frame[2], frame[2], 1), strict=True):
        shape.append(min(axis.size - start, MAX_DIMENSION) if axis.stride(n) else 1)
        strides.append(axis.stride(n) or default)
    return replace(operand, shape=tuple(shape), strides=tuple(strides), offset=offset)
