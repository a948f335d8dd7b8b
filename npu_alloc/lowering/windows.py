"""This module pads sliding kernels, and splits those that the hardware cannot stride or dilate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from tflite_frontend.ir.operations import KernelWindow, Slide

from .arithmetic import require
from .context import Context
from .limits import MAX_DILATION, MAX_PADDING, MAX_STRIDE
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
        slide, (before, after) = replace(kernel, stride=stride), folded[axis - 1]
        size = source.shape[axis] + before + after
        same = slide.same_padding(size) if context.option("padding") == "SAME" else 0
        slides.append(padded(slide, before + same // 2, source.shape[axis], result.shape[axis]))
    return KernelWindow(slides[0], slides[1])


def padded(slide: Slide, before: int, inputs: int, outputs: int) -> Slide:
    """Return `slide` with just the padding that it uses, as that sets the hardware's input size."""
    after = max((outputs - 1) * slide.stride + slide.extent - before - inputs, 0)
    require(max(before, after) < slide.extent, "its padding is wider than its kernel")
    return replace(slide, pad_before=before, pad_after=after)


def emit_windowed(
    context: Context,
    kind: str,
    source: Operand,
    result: Operand,
    window: KernelWindow,
    **fields: Any,
) -> None:
    """Emit a kernel over rank-4 operands: one operation for each image, as a rule."""
    row_parts = _parts(window.rows, source.shape[1], result.shape[1])
    column_parts = _parts(window.columns, source.shape[2], result.shape[2])
    parts = product(range(source.shape[0]), row_parts, column_parts)
    for image, (in_y, out_y, rows), (in_x, out_x, columns) in parts:
        padding = max(rows.pad_before, rows.pad_after, columns.pad_before, columns.pad_after)
        require(padding <= MAX_PADDING, f"its padding is over {MAX_PADDING}")
        part = replace(window, rows=rows, columns=columns)
        inputs = [source[image, in_y, in_x]]
        context.emit(kind, inputs, result[image, out_y, out_x], window=part, **fields)


def _parts(slide: Slide, inputs: int, outputs: int) -> Iterator[_Part]:
    """Split a kernel along one axis into parts whose stride and dilation the hardware has."""
    if slide.dilation > MAX_DILATION:
        return _interleaved(slide, inputs, outputs)
    if slide.stride > MAX_STRIDE:
        return _one_by_one(slide, inputs, outputs)
    return iter([(slice(None), slice(None), slide)])


def _one_by_one(slide: Slide, inputs: int, outputs: int) -> Iterator[_Part]:
    """Yield a part for each output, which serves for a stride beyond the hardware's."""
    for place in range(outputs):
        start = place * slide.stride - slide.pad_before
        stop = start + slide.extent
        part = replace(slide, stride=1, pad_before=max(-start, 0), pad_after=max(stop - inputs, 0))
        yield slice(max(start, 0), stop), slice(place, place + 1), part


def _interleaved(slide: Slide, inputs: int, outputs: int) -> Iterator[_Part]:
    """Yield n parts for a dilation of n: each is an undilated kernel over every nth input."""
    step = slide.dilation
    require(slide.stride == 1, "it has a stride as well as so large a dilation")
    for phase in range(min(step, outputs)):
        back, start = divmod(phase - slide.pad_before, step)
        require(start < inputs, "its dilation is larger than its input")
        counts = len(range(start, inputs, step)), len(range(phase, outputs, step))
        part = padded(Slide(slide.size), -back, *counts)
        yield slice(start, None, step), slice(phase, None, step), part
