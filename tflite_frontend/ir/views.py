"""This module does arithmetic on strided views."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from .operations import View

_Axis = tuple[int, int, int]  # An axis of a copy has a near stride, a far stride and a size.


def across_copy(view: View, near: View, far: View) -> View | None:
    """Return where the elements of `view` lie on the far side of a copy from `near` to `far`, or
    None unless they all lie in `near` and make a view again on the other side."""
    if view == near:
        return far
    axes = _joined_axes(near, far)
    start = _coordinates(view.offset - near.offset, axes)
    if start is None:
        return None
    end, strides = start, []
    for size, stride in zip(view.shape, (view.row_stride, view.column_stride, 1), strict=True):
        step = _coordinates(stride if size > 1 else 0, axes)
        if step is None:
            return None
        end = [at + (size - 1) * by for at, by in zip(end, step, strict=True)]
        strides.append(_far_distance(step, axes))
    rows, columns, channels = view.shape
    is_inside = all(at < axis[2] for at, axis in zip(end, axes, strict=True))
    if not is_inside or (channels > 1 and strides[2] != 1):
        return None
    column_stride = strides[1] if columns > 1 else channels
    row_stride = strides[0] if rows > 1 else columns * column_stride
    offset = far.offset + _far_distance(start, axes)
    return View(far.tensor, view.shape, row_stride, column_stride, offset)


def are_disjoint(views: Sequence[View], elements: int) -> bool:
    """Return whether no two views of a tensor with that many elements have one in common."""
    if len(views) < 2:
        return True
    total = sum(math.prod(view.shape) for view in views)
    if not 0 < total <= elements:
        return False
    marks = np.zeros(elements, bool)
    for view in views:
        strides = view.row_stride, view.column_stride, 1
        np.ndarray(view.shape, bool, marks, view.offset, strides)[...] = True
    return int(np.count_nonzero(marks)) == total


def _joined_axes(near: View, far: View) -> list[_Axis]:
    """Return a copy's axes, longest stride first. Axes contiguous on both sides become one."""
    strides = ((view.row_stride, view.column_stride, 1) for view in (near, far))
    axes: list[_Axis] = []
    for here, there, size in sorted(zip(*strides, near.shape, strict=True), reverse=True):
        if size == 1:
            continue
        if axes and axes[-1][:2] == (size * here, size * there):
            size *= axes.pop()[2]
        axes.append((here, there, size))
    return axes


def _coordinates(distance: int, axes: Sequence[_Axis]) -> list[int] | None:
    """Return the steps along each axis that cover a distance on the near side, if any do."""
    if distance < 0:
        return None
    steps = []
    for stride, _, _ in axes:
        count, distance = divmod(distance, stride) if stride else (0, distance)
        steps.append(count)
    return None if distance else steps


def _far_distance(coordinates: Sequence[int], axes: Sequence[_Axis]) -> int:
    return sum(count * axis[1] for count, axis in zip(coordinates, axes, strict=True))
