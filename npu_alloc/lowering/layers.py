"""This module emits convolutions with any padding, and transposed ones with any strides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow, Slide, Upscale
from tflite_frontend.model.frozen import frozen

from ..target.families.family import Feature
from .arithmetic import Unsupported, require
from .context import Context
from .convolution import convolve, emit_grouped, fit_dilation, without_int16_zero_point
from .movement import emit_padded
from .operand import Operand
from .parameters import Weights, read_scaling, read_weights
from .windows import padded, strides_of


@frozen
class Layer:
    """A `Layer` has what all the operations of one convolution share."""

    context: Context
    source: Operand
    result: Operand
    records: NDArray[np.int64]
    fields: Mapping[str, Any]

    def emit(
        self, source: Operand, result: Operand, weights: Weights, slides: Sequence[Slide]
    ) -> None:
        """Emit a convolution of images. Each slide has the padding that the file asks for ahead of
        its axis. If the hardware cannot add that, or what is needed behind, it is written out."""
        operations = self.context.operations
        count = len(operations)
        try:
            self._emit(source, result, weights, slides)
        except Unsupported:
            del operations[count:]
            pads = [(0, 0)] * 4
            for axis, slide in enumerate(slides, 1):
                after = slide.inputs(result.shape[axis]) - source.shape[axis]
                pads[axis] = max(slide.pad_before, 0), max(after, 0)
            bare = [slide._replace(pad_before=min(slide.pad_before, 0)) for slide in slides]
            self._emit(self.with_padding(source, pads), result, weights, bare)

    def emit_transposed(
        self, weights: Weights, strides: Sequence[int], starts: Sequence[int]
    ) -> None:
        """Emit a plain convolution for each set of outputs that lie alike between their inputs.
        Each has only the taps that reach those outputs, so no product is spent on zeros. The first
        input's first tap reaches the output at `starts`."""
        counts = list(map(min, strides, self.result.shape[1:3]))
        self.context.require_room_for(counts[0] * counts[1])
        axes = map(_phases, weights.shape[1:3], strides, starts, counts)
        for (out_y, taps_y, rows), (out_x, taps_x, columns) in product(*axes):
            kernel = weights[:, taps_y, taps_x][:, ::-1, ::-1]
            if not kernel.size:  # These outputs are only the bias.
                kernel = np.zeros(
                    (len(weights), rows.size, columns.size, weights.shape[3]), np.int16
                )
            self.emit(self.source, self.result[:, out_y, out_x], kernel, (rows, columns))

    def with_padding(self, source: Operand, pads: Sequence[tuple[int, int]]) -> Operand:
        if not any(map(any, pads)):
            return source
        shape = tuple(size + sum(pair) for size, pair in zip(source.shape, pads, strict=True))
        label = f"padded_{len(self.context.operations)}"
        result = self.context.temporary(label, shape, source.dtype, source.affine)
        emit_padded(self.context, source.raw(), result.raw(), pads, source.affine.zero_point)
        return result

    def _emit(
        self, source: Operand, result: Operand, weights: Weights, slides: Sequence[Slide]
    ) -> None:
        fitted = []
        for axis, slide in enumerate(slides, 1):
            source = source.along(axis, max(-slide.pad_before, 0), source.shape[axis])
            require(source.elements, "it reads nothing but padding")
            weights, kernel = fit_dilation(weights, axis, slide.dilation)
            sizes = max(slide.pad_before, 0), source.shape[axis], result.shape[axis]
            fitted.append(padded(kernel._replace(stride=slide.stride), *sizes))
        window = KernelWindow(fitted[0], fitted[1])
        emit_grouped(self.context, source, result, window, weights, self.records, **self.fields)


def _phases(size: int, stride: int, start: int, count: int) -> Iterator[tuple[slice, slice, Slide]]:
    """Yield each set of outputs along an axis, with its taps and its slide."""
    for phase in range(count):
        first_input, first_tap = divmod(phase - start, stride)
        taps = max(len(range(first_tap, size, stride)), 1)
        slide = Slide(taps, pad_before=taps - 1 - first_input)
        yield slice(phase, None, stride), slice(first_tap, None, stride), slide


def lower_transposed_convolution(context: Context) -> None:
    source, result = context.input(2), context.output()
    weights, scales = read_weights(context, 1, source, channel_axis=0)
    records, fields = read_scaling(context, 3, source, result, weights, scales)
    fields["clamp"] = context.fused_clamp(result)
    source, result = without_int16_zero_point(source), without_int16_zero_point(result)
    layer = Layer(context, source, result, records, fields)
    strides, is_same = strides_of(context), context.option("padding") == "SAME"
    axes = zip(map(Slide, weights.shape[1:3], strides), result.shape[1:3], strict=True)
    starts = [-(slide.same_padding(outputs) // 2) * is_same for slide, outputs in axes]
    if context.has(Feature.UPSCALING):
        _emit_upscaled(layer, weights, strides, starts)
    else:
        layer.emit_transposed(weights, strides, starts)


def _emit_upscaled(
    layer: Layer, weights: Weights, strides: Sequence[int], starts: Sequence[int]
) -> None:
    """Emit one convolution with the kernel flipped, over an input spread with zeros."""
    factor, slides, ends = max(strides), [], (layer.source, layer.result)
    for axis, stride, start in zip((1, 2), strides, starts, strict=True):
        size, inputs, outputs = (item.shape[axis] for item in (weights, *ends))
        require(
            factor <= 2 and (stride == factor or inputs == 1),
            "its strides must be 1x1 or 2x2, or 2 along an input's only long axis",
        )
        slides.append(padded(Slide(size), size - 1 + start, inputs * factor, outputs))
    window = KernelWindow(slides[0], slides[1], Upscale.ZEROS if factor == 2 else None)
    kernel = weights[:, ::-1, ::-1]
    convolve(layer.context, "CONV_2D", *ends, window, kernel, layer.records, **layer.fields)
