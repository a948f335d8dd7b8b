"""This module pads sliding kernels, and splits those that the hardware cannot stride or dilate."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from tflite_frontend.ir.operations import KernelWindow, Slide

from .arithmetic import require
from .context import Context
from .limits import MAX_DILATION, MAX_DIMENSION, MAX_PADDING, MAX_STRIDE
from .operand import Operand

_Part = tuple[slice, slice, Slide]
"""A `_Part` holds one operation's inputs and outputs along an axis, and its kernel."""


def strides_of(context: Context) -> tuple[int, int]:
    strides = context.option("stride_h"), context.option("stride_w")
    require(min(strides) > 0, "its strides must be positive")
    return strides


def operator_window(
    context: Context, source: Operand, result: Operand, rows: Slide, columns: Slide
) -> KernelWindow:
    """Add the operator's strides and padding, and any folded PAD, to a kernel."""
    pad = context.pad
    folded = (pad.rows, pad.columns) if pad else ((0, 0), (0, 0))
    slides = []
    for axis, kernel, stride in zip((1, 2), (rows, columns), strides_of(context), strict=True):
        slide, (before, after) = kernel._replace(stride=stride), folded[axis - 1]
        size = source.shape[axis] + before + after
        same = slide.same_padding(size) if context.option("padding") == "SAME" else 0
        slides.append(padded(slide, before + same // 2, source.shape[axis], result.shape[axis]))
    return KernelWindow(slides[0], slides[1])


def padded(slide: Slide, before: int, inputs: int, outputs: int) -> Slide:
    """Return `slide` with just the padding that it uses, as that sets the hardware's input size."""
    after = max((outputs - 1) * slide.stride + slide.extent - before - inputs, 0)
    require(max(before, after) < slide.extent, "its padding is wider than its kernel")
    return slide._replace(pad_before=before, pad_after=after)


def emit_windowed(
    context: Context,
    kind: str,
    source: Operand,
    result: Operand,
    window: KernelWindow,
    **fields: Any,
) -> None:
    """Emit a kernel over rank-4 operands: one operation for each image, as a rule."""
    for axis, slide, other in ((1, window.rows, window.columns), (2, window.columns, window.rows)):
        is_signal = source.shape[3 - axis] == result.shape[3 - axis] == 1 and other.extent == 1
        if is_signal and slide.stride > MAX_STRIDE and slide.dilation == 1:
            _emit_in_frames(context, kind, source, result, axis, slide, **fields)
            return
    _emit_parts(context, kind, source, result, window, **fields)


def _emit_in_frames(
    context: Context,
    kind: str,
    source: Operand,
    result: Operand,
    axis: int,
    slide: Slide,
    **fields: Any,
) -> None:
    """Emit a kernel with a long stride along a signal's only axis. The other axis is free to step
    from each output's frame of inputs to the next. Only those that need padding go one by one."""

    def emit(inputs: Operand, outputs: Operand, along: Slide) -> None:
        window = KernelWindow(along, Slide()) if axis == 1 else KernelWindow(Slide(), along)
        _emit_parts(context, kind, inputs, outputs, window, **fields)

    length, count = source.shape[axis], result.shape[axis]
    first = min(-(-slide.pad_before // slide.stride), count)
    stop = max(min((length + slide.pad_before - slide.size) // slide.stride + 1, count), first)
    for place in (*range(first), *range(stop, count)):
        taken, made, part = _part_for(slide, length, place, place + 1)
        inputs = source.along(axis, taken.start, taken.stop)
        emit(inputs, result.along(axis, made.start, made.stop), part)
    if first < stop:
        start = first * slide.stride - slide.pad_before
        frame = source.along(axis, start, start + slide.size)
        shape, strides = list(frame.shape), list(frame.strides)
        shape[3 - axis], strides[3 - axis] = stop - first, slide.stride * strides[axis]
        frames = replace(frame, shape=tuple(shape), strides=tuple(strides))
        emit(frames, result.along(axis, first, stop).transpose((0, 2, 1, 3)), Slide(slide.size))


def _emit_parts(
    context: Context,
    kind: str,
    source: Operand,
    result: Operand,
    window: KernelWindow,
    **fields: Any,
) -> None:
    is_short = max(*source.shape[1:3], *result.shape[1:3]) <= MAX_DIMENSION
    require(is_short or not window.upscale, f"it has over {MAX_DIMENSION:,} rows or columns")
    row_parts = _parts(window.rows, source.shape[1], result.shape[1])
    column_parts = _parts(window.columns, source.shape[2], result.shape[2])
    parts = product(range(source.shape[0]), row_parts, column_parts)
    for image, (in_y, out_y, rows), (in_x, out_x, columns) in parts:
        padding = max(rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after)
        require(padding <= MAX_PADDING, f"its padding is over {MAX_PADDING}")
        part = window._replace(rows=rows, columns=columns)
        inputs = [source[image, in_y, in_x]]
        context.emit(kind, inputs, result[image, out_y, out_x], window=part, **fields)


def _parts(slide: Slide, inputs: int, outputs: int) -> Iterator[_Part]:
    """Split a kernel along one axis into parts that the hardware has the size and stride for."""
    if slide.dilation > MAX_DILATION:
        return _interleaved(slide, inputs, outputs)
    if slide.stride <= MAX_STRIDE and max(inputs, outputs) <= MAX_DIMENSION:
        return iter([(slice(None), slice(None), slide)])
    most = 1 if slide.stride > MAX_STRIDE else (MAX_DIMENSION - slide.extent) // slide.stride + 1
    starts = range(0, outputs, max(most, 1))
    return (_part_for(slide, inputs, at, min(at + starts.step, outputs)) for at in starts)


def _part_for(slide: Slide, inputs: int, first: int, end: int) -> _Part:
    """Return the part that makes some outputs. A single output needs no stride."""
    start = first * slide.stride - slide.pad_before
    stop = start + (end - first - 1) * slide.stride + slide.extent
    stride = slide.stride if end - first > 1 else 1
    part = slide._replace(stride=stride, pad_before=max(-start, 0), pad_after=max(stop - inputs, 0))
    return slice(max(start, 0), stop), slice(first, end), part


def _interleaved(slide: Slide, inputs: int, outputs: int) -> Iterator[_Part]:
    """Yield up to n parts for a dilation of n: each is an undilated kernel over every nth input.
    With no stride, the hardware's own dilation by 2 halves an even n."""
    native = MAX_DILATION if slide.stride == 1 and slide.dilation % MAX_DILATION == 0 else 1
    step = slide.dilation // native
    common = math.gcd(slide.stride, step)
    phases, stride = step // common, slide.stride // common
    require(stride <= MAX_STRIDE, "it has a long stride as well as so large a dilation")
    for phase in range(min(phases, outputs)):
        back, start = divmod(phase * slide.stride - slide.pad_before, step)
        start, before = start + max(back, 0) * step, max(-back, 0)
        require(start < inputs, "its dilation is larger than its input")
        counts = len(range(start, inputs, step)), len(range(phase, outputs, phases))
        part = padded(Slide(slide.size, stride, native), before, *counts)
        yield slice(start, None, step), slice(phase, None, phases), part
