"""This module lowers TOSA's convolutions and its product of matrices."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Slide
from tflite_frontend.model.graph import DataType
from tflite_frontend.tosa.rescaling import Rescaling, rescaling_after

from ...target.families.family import Feature
from ..arithmetic import require
from ..context import Context
from ..layers import Layer
from ..matrices import emit_product
from ..operand import Operand
from ..parameters import Weights, require_short_biases
from .operands import is_narrow, result_of, source_of
from .rescales import emit_scaled, records_of, rounding_of

_POINTWISE = Slide(), Slide()


def _prepared(context: Context, zero_point: int, biases: NDArray[np.int64]) -> Layer:
    rescaling = rescaling_after(context.operator) or Rescaling(DataType.INT32)
    source, result = source_of(context, 0, zero_point), result_of(context, rescaling.output_zp)
    records = records_of(rescaling, result.shape[-1])
    records[:, 0] = biases
    require_short_biases(biases)
    return Layer(context, source, result, records, {"rounding": rounding_of(rescaling)})


def _layer(context: Context) -> tuple[Layer, Weights]:
    weights = context.values(1, "weights", DataType.INT8).astype(np.int16)
    biases = context.values(2, "bias").astype(np.int64)
    layer = _prepared(context, context.option("input_zp"), biases)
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
    layer, weights = _layer(context)
    layer.emit_transposed(weights, context.option("stride"), context.option("out_pad")[::2])


def lower_matrix_product(context: Context) -> None:
    """Lower MATMUL, whose second operand comes transposed. Constant matrices are weights."""
    left_zero, right_zero = context.option("a_zp"), context.option("b_zp")
    if context.input_tensor(1).dtype is not DataType.INT8:
        require(context.has(Feature.MATRIX_PRODUCTS), "the NPU multiplies 8-bit matrices")
        require(is_narrow(result_of(context)), "its 48-bit sums must be rescaled to 8 or 16 bits")
    elif context.input_tensor(1).is_constant:
        layer = _prepared(context, left_zero, np.zeros(1, np.int64))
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
