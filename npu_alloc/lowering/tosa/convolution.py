"""This module lowers TOSA's convolutions and its product of matrices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.graph import DataType
from tflite_frontend.tosa.rescaling import Rescaling, rescaling_after

from ..arithmetic import Rounding, Unsupported, require
from ..context import Context
from ..convolution import emit_grouped, fit_dilation
from ..matrices import emit_product
from ..movement import emit_padded
from ..operand import Operand
from ..parameters import Weights, require_short_biases
from ..windows import padded
from .operands import result_of, source_of
from .rescales import emit_scaled, records_of, rounding_of

_POINTWISE = Slide(), Slide()


class _Layer:
    """A `_Layer` has what all the operations of one convolution share."""

    def __init__(self, context: Context, zero_point: int, biases: NDArray[np.int64]) -> None:
        rescaling = rescaling_after(context.operator) or Rescaling(DataType.INT32)
        self._context = context
        self.source = source_of(context, 0, zero_point)
        self.result = result_of(context, rescaling.output_zp)
        self._rounding: Rounding = rounding_of(rescaling)
        self._records = records_of(rescaling, self.result.shape[-1])
        self._records[:, 0] = biases
        require_short_biases(biases)

    def emit(
        self, source: Operand, result: Operand, weights: Weights, slides: Sequence[Slide]
    ) -> None:
        """Emit a convolution of images. Each slide has the padding that the file asks for ahead of
        its axis. If the hardware cannot add that, or what is needed behind, it is written out."""
        operations = self._context.operations
        count = len(operations)
        try:
            self._emit(source, result, weights, slides)
        except Unsupported:
            del operations[count:]
            pads = [(0, 0)] * 4
            for axis, slide in enumerate(slides, 1):
                after = slide.inputs(result.shape[axis]) - source.shape[axis]
                pads[axis] = max(slide.pad_before, 0), max(after, 0)
            bare = [replace(slide, pad_before=min(slide.pad_before, 0)) for slide in slides]
            self._emit(self.with_padding(source, pads), result, weights, bare)

    def with_padding(self, source: Operand, pads: Sequence[tuple[int, int]]) -> Operand:
        if not any(map(any, pads)):
            return source
        shape = tuple(size + sum(pair) for size, pair in zip(source.shape, pads, strict=True))
        label = f"padded_{len(self._context.operations)}"
        result = self._context.temporary(label, shape, source.dtype, source.affine)
        emit_padded(self._context, source.raw(), result.raw(), pads, source.affine.zero_point)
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
            fitted.append(padded(replace(kernel, stride=slide.stride), *sizes))
        window, records = KernelWindow(fitted[0], fitted[1]), self._records
        emit_grouped(
            self._context, source, result, window, weights, records, rounding=self._rounding
        )


def _layer(context: Context) -> tuple[_Layer, Weights]:
    weights = context.values(1, "weights", DataType.INT8).astype(np.int16)
    layer = _Layer(context, context.option("input_zp"), context.values(2, "bias").astype(np.int64))
    return layer, weights - np.int16(context.option("weight_zp"))


def _slides(context: Context, weights: Weights) -> list[Slide]:
    """Return the slides along rows and columns, which are the last two of each list of options."""
    strides, dilations = (context.option(name)[-2:] for name in ("stride", "dilation"))
    return list(map(Slide, weights.shape[1:3], strides, dilations, context.option("pad")[-4::2]))


def lower_convolution(context: Context) -> None:
    layer, weights = _layer(context)
    if context.operator.label == "DEPTHWISE_CONV2D":
        weights = weights.reshape(*weights.shape[:2], -1, 1).transpose(2, 0, 1, 3)
    slides, source, result = _slides(context, weights), layer.source, layer.result
    rows = slides[0]
    if (rows.size, rows.stride, *context.option("pad")[:2]) == (1, 1, 0, 0):
        # No row needs another, so one operation can take the rows of all the images.
        source, result = source.framed().as_batch(), result.framed().as_batch()
    layer.emit(source, result, weights, slides)


def lower_volume_convolution(context: Context) -> None:
    """Lower CONV3D with a kernel of one plane, which takes each plane as an image."""
    layer, weights = _layer(context)
    require(weights.shape[1] == 1, "its kernel spans more than one plane")
    source = layer.with_padding(layer.source, [(0, 0), context.option("pad")[:2], *[(0, 0)] * 3])
    for volume in range(source.shape[0]):
        planes, kernel = source[volume, :: context.option("stride")[0]], weights[:, 0]
        layer.emit(planes, layer.result[volume], kernel, _slides(context, kernel))


def lower_transposed_convolution(context: Context) -> None:
    """Emit a plain convolution for each set of outputs that lie alike between their inputs. Each
    has only the taps that reach those outputs, so no product is spent on zeros."""
    layer, weights = _layer(context)
    strides, starts = context.option("stride"), context.option("out_pad")[::2]
    counts = [
        min(stride, size) for stride, size in zip(strides, layer.result.shape[1:3], strict=True)
    ]
    context.require_room_for(counts[0] * counts[1])
    axes = map(_phases, weights.shape[1:3], strides, starts, counts)
    for (out_y, taps_y, rows), (out_x, taps_x, columns) in product(*axes):
        kernel = weights[:, taps_y, taps_x][:, ::-1, ::-1]
        if not kernel.size:  # These outputs are only the bias.
            kernel = np.zeros((len(weights), rows.size, columns.size, weights.shape[3]), np.int16)
        layer.emit(layer.source, layer.result[:, out_y, out_x], kernel, (rows, columns))


def _phases(size: int, stride: int, start: int, count: int) -> Iterator[tuple[slice, slice, Slide]]:
    """Yield each set of outputs along an axis, with its taps and its slide."""
    for phase in range(count):
        first_input, first_tap = divmod(phase - start, stride)
        taps = max(len(range(first_tap, size, stride)), 1)
        slide = Slide(taps, pad_before=taps - 1 - first_input)
        yield slice(phase, None, stride), slice(first_tap, None, stride), slide


def lower_matrix_product(context: Context) -> None:
    """Lower MATMUL, whose second operand comes transposed. Constant matrices are weights."""
    left_zero, right_zero = context.option("a_zp"), context.option("b_zp")
    require(context.input_tensor(1).dtype is DataType.INT8, "the NPU multiplies 8-bit matrices")
    if context.input_tensor(1).is_constant:
        layer = _Layer(context, left_zero, np.zeros(1, np.int64))
        matrices = context.values(1, "matrices", DataType.INT8).astype(np.int16) - np.int16(
            right_zero
        )
        for n, matrix in enumerate(matrices):
            images = layer.source[n : n + 1].as_batch(), layer.result[n : n + 1].as_batch()
            layer.emit(*images, matrix[:, None, None], _POINTWISE)
        return
    left, right = source_of(context, 0, left_zero), source_of(context, 1, right_zero)
    emit_scaled(context, partial(_emit_products, context, left, right), True)


def _emit_products(
    context: Context, left: Operand, right: Operand, result: Operand, **fields: object
) -> None:
    for n in range(left.shape[0]):
        emit_product(context, left[n], right[n], result[n], **fields)
