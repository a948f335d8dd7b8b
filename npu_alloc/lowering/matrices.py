"""This module lowers products of matrices: FULLY_CONNECTED and BATCH_MATMUL.

With constant weights, a product is a 1x1 convolution. An NPU that can take no others as weights
multiplies every row by every column element by element, and sums those products.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import KernelWindow
from tflite_frontend.model.graph import DataType

from ..target.families.family import Feature
from .arithmetic import Rescale, Rounding, require
from .context import Context, require_same_type
from .convolution import convolve
from .copying import rearranged
from .elementwise import emit_binary, scale_down
from .limits import MAX_DIMENSION, MAX_FEATURE_MAP_BYTES
from .operand import Operand
from .parameters import Weights, read_scaling, read_weights, to_15_bits

Dense = Callable[[Operand, Operand], None]
"""A `Dense` emits one layer from a source to a result, both of rank 3."""
_MOST_PRODUCT_BYTES = MAX_FEATURE_MAP_BYTES // 8


def lower_fully_connected(context: Context) -> None:
    source, result = context.input(), context.output().framed()
    require(not context.option("weights_format", 0), "its weights are shuffled")
    units, depth = context.input_tensor(1).shape
    require(units == result.shape[2], "its output does not end in its channels")
    source, clamp = source.reshape(*result.shape[:2], depth), context.fused_clamp(result)
    if context.input_tensor(1).is_constant:
        weights, scales = read_weights(context, 1, source, channel_axis=0)
        dense_layer(context, source, result, weights, scales, 2, clamp=clamp)(source, result)
        return
    source, computed = source.reshape(result.elements // units, depth), context.input(1)
    result = result.reshape(source.shape[0], units)
    biases = context.values(2, "bias", DataType.INT32).ravel() if context.has_input(2) else 0
    rescale = _rescale_of(source, computed, result, int(np.abs(np.int64(biases)).max()))
    if not np.any(biases):
        emit_product(context, source, computed, result, rescale=rescale, clamp=clamp)
        return
    sums, total = (context.temporary(n, result.shape, DataType.INT32) for n in ("sums", "total"))
    emit_product(context, source, computed, sums)
    emit_binary(context, "ADD", sums, context.constant("bias", biases, DataType.INT32), total)
    scale_down(context, total, rescale, result, clamp=clamp)


def lower_batch_matmul(context: Context) -> None:
    left, right, result = context.input(0), context.input(1), context.output()
    left = _by_rows(context, left, context.option("adj_x", False))
    is_turned = not context.option("adj_y", False)
    is_single = right.elements == right.shape[-1] * right.shape[-2]
    if context.input_tensor(1).is_constant and is_single and right.dtype.bits == 8:
        require_same_type(left, right, result)
        weights, scales = read_weights(context, 1, left, channel_axis=len(right.shape) - 1)
        weights = weights.reshape(right.shape[-1], right.shape[-2])
        weights = weights if is_turned else weights.T
        left = left.framed()
        result = result.reshape(*left.shape[:2], len(weights))
        dense_layer(context, left, result, weights, scales[:1] * len(weights))(left, result)
        return
    right = _by_rows(context, right, is_turned)
    if left.dtype is DataType.INT16 and context.has(Feature.MATRIX_PRODUCTS):
        fields = _scaling_of_long_sums(left, right, result)
    else:
        fields = {"rescale": _rescale_of(left, right, result)}
    if is_single and left.shape[-2] < right.shape[-2]:
        # Low matrices that all meet the same one are taken as one tall matrix.
        left = left.reshape(left.elements // left.shape[-1], left.shape[-1])
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    result = result.reshape(*batch, left.shape[-2], right.shape[-2])
    for place in np.ndindex(*batch):
        factors = _matrix_at(left, place), _matrix_at(right, place)
        emit_product(context, *factors, result[place], **fields)


def dense_layer(
    context: Context,
    source: Operand,
    result: Operand,
    weights: Weights,
    scales: list[float],
    bias_input: int | None = None,
    **fields: Any,
) -> Dense:
    """Prepare a layer for any operands that are quantised as `source` and `result` are."""
    records, rounding = read_scaling(context, bias_input, source, result, weights, scales)
    kernel, fields = weights[:, None, None], fields | rounding

    def emit(read: Operand, written: Operand) -> None:
        images = read.as_batch(), written.as_batch()
        convolve(context, "CONV_2D", *images, KernelWindow(), kernel, records, **fields)

    return emit


def _by_rows(context: Context, matrices: Operand, is_turned: bool) -> Operand:
    """Return the matrices with the axis that is summed as their last."""
    *batch, rows, columns = range(len(matrices.shape))
    return rearranged(context, matrices, [*batch, columns, rows]) if is_turned else matrices


def _matrix_at(matrices: Operand, place: tuple[int, ...]) -> Operand:
    batch = matrices.shape[:-2]
    own = place[len(place) - len(batch) :]
    return matrices[tuple(at % size for at, size in zip(own, batch, strict=True))]


def _rescale_of(left: Operand, right: Operand, result: Operand, bias: int = 0) -> Rescale:
    """Return how the sums of a product of two computed matrices are scaled."""
    require_same_type(left, right, result)
    require(left.dtype.bits == 8, "the NPU sums products of computed values in only 32 bits")
    largest = left.shape[-1] * left.largest * right.largest + bias
    require(largest < 1 << 31, "its sum could overflow 32 bits")
    return Rescale.for_values(left.affine.scale * right.affine.scale / result.affine.scale, largest)


def _scaling_of_long_sums(left: Operand, right: Operand, result: Operand) -> dict[str, Any]:
    """Return the keywords of a product of 16-bit matrices, whose sums have 48 bits."""
    require_same_type(left, right, result)
    factor = left.affine.scale * right.affine.scale / result.affine.scale
    rescale = Rescale.for_values(factor, left.shape[-1] * left.largest * right.largest)
    return {"rescale": to_15_bits(rescale), "rounding": Rounding.NATURAL}


def emit_product(
    context: Context, left: Operand, right: Operand, result: Operand, **fields: Any
) -> None:
    """Emit the dot product of each row of `left` with each row of `right`.

    The products have a row for each row of the taller matrix, so a stripe needs few of them at
    once. Each of those rows reads all of the other matrix again, through a row stride of 0.
    """
    is_native = context.has(Feature.MATRIX_PRODUCTS)
    if right.shape[0] > left.shape[0] and not is_native:
        left, right, result = right, left, result.transpose((1, 0))
    rows, (columns, depth) = left.shape[0], right.shape
    height = MAX_DIMENSION if is_native else max(_MOST_PRODUCT_BYTES // (4 * right.elements), 1)
    for top in range(0, rows, height):
        part, sums = left[top : top + height], result[top : top + height]
        shape = part.shape[0], columns, depth
        repeated = replace(right, shape=shape, strides=(0, *right.strides))
        if is_native:
            context.emit("MATRIX_PRODUCT", [_upright(part), repeated], _upright(sums), **fields)
            continue
        label = f"products_{len(context.operations) // 2}"
        products = context.temporary(label, shape, DataType.INT32)
        context.emit("MUL", [repeated, _upright(part)], products)
        sums = replace(sums, shape=(*sums.shape, 1), strides=(*sums.strides, 1))
        context.emit("SUM_OVER_DEPTH", [products], sums, **fields)


def _upright(matrix: Operand) -> Operand:
    """Return a matrix as a map of one column."""
    rows, depth = matrix.shape
    return replace(matrix, shape=(rows, 1, depth), strides=(matrix.strides[0], depth, 1))
