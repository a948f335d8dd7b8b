"""This module lowers arithmetic on whole tensors, element by element, with broadcasting.

It takes as few operations as it can, because only a single one can run in place.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import frame_of
from tflite_frontend.model.graph import DataType

from ..target.families.family import Feature
from ..target.memory import BRICK_CHANNELS
from ..target.tflm.kernels import can_scale_sum
from .arithmetic import OVERFLOWS, Rescale, require
from .context import INT32, Context, require_same_type, require_shape
from .copying import broadcast, lacks_only_channels
from .operand import Operand

_ARITHMETIC = "ADD", "SUB", "MUL"
_FEW_CHANNELS = 4


def lower_binary(context: Context) -> None:
    kind = context.operator.kind
    wide = INT32 if kind in _ARITHMETIC else context.plain_types
    first, second = context.input(0, wide=wide), context.input(1, wide=wide)
    result = context.output(wide=wide)
    require_same_type(first, second, result)
    if result.dtype is DataType.INT32 and kind in _ARITHMETIC:  # Their scales are ignored.
        require_no_clamp(context)
        # So large a constant suggests a hash, which relies on the CPU's wrapping round.
        constants = (t.values() for t in map(context.input_tensor, (0, 1)) if t.is_constant)
        largest = max((np.abs(values.astype(np.int64)).max() for values in constants), default=0)
        require(largest < (1 << 16 if kind == "MUL" else 1 << 30), "it could overflow 32 bits")
        emit_binary(context, kind, first, second, result)
        return
    rescale: Rescale | None = None
    if kind in ("MINIMUM", "MAXIMUM"):
        is_alike = first.affine == second.affine == result.affine
        require(is_alike, "its tensors differ in quantisation")
        rescale = Rescale()
    elif kind == "MUL":
        factor = first.affine.scale * second.affine.scale / result.affine.scale
        rescale = Rescale.for_values(factor, first.largest * second.largest)
    else:
        scales = (item.affine.scale for item in (first, second, result))
        require(can_scale_sum(result.dtype, *scales), OVERFLOWS)
    clamp = None if result.dtype is DataType.INT32 else context.fused_clamp(result)
    emit_binary(context, kind, first, second, result, rescale=rescale, clamp=clamp)


def require_no_clamp(context: Context) -> None:
    """Require that an operator on 32-bit values has no fused activation."""
    is_plain = context.option("fused_activation_function", "NONE") == "NONE"
    require(is_plain, "the NPU cannot clamp 32-bit values")


def lower_squared_difference(context: Context) -> None:
    """Follow the reference kernel: bring both inputs to one finer scale, subtract, and square."""
    first, second, result = context.input(0), context.input(1), context.output()
    require_same_type(first, second, result)
    is_16_bit = result.dtype is DataType.INT16
    gain = 1 if is_16_bit else 128
    twice = 2 * max(first.affine.scale, second.affine.scale)
    require(not is_16_bit or first.largest == second.largest == 1 << 15, "it has a zero point")
    rescale = Rescale.for_values(twice**2 / (gain**2 * result.affine.scale), 1 << 30)
    scaled = []
    for label, source in (("first", first), ("second", second)):
        scaled.append(context.temporary(label, source.shape, DataType.INT16))
        factor, scalar = Rescale.of(source.affine.scale / twice), context.scalar(gain, source.dtype)
        emit_binary(context, "MUL", source, scalar, scaled[-1], rescale=factor)
    dtype = DataType.INT32 if is_16_bit else DataType.INT16
    difference = context.temporary("difference", result.shape, dtype)
    emit_binary(context, "SUB", scaled[0], scaled[1], difference)
    if is_16_bit:
        square = context.temporary("square", result.shape, DataType.INT32)
        emit_binary(context, "MUL", difference, difference, square)
        scale_down(context, square, rescale, result)
    else:
        emit_binary(context, "MUL", difference, difference, result, rescale=rescale)


def scale_down(
    context: Context, source: Operand, rescale: Rescale, result: Operand, **fields: Any
) -> None:
    """Rescale 32-bit values. Such an operation gets only a shift, so it multiplies by a scalar."""
    multiplier, shift = context.scalar(rescale.multiplier), Rescale(1, rescale.shift)
    emit_binary(context, "MUL", source, multiplier, result, rescale=shift, **fields)


def emit_unary(
    context: Context, kind: str, source: Operand, result: Operand, **fields: Any
) -> None:
    """Emit an operation on one whole tensor of any rank."""
    if kind == "COPY" and context.has(Feature.DEEP_COPIES):
        source, result = _in_deep_pixels(source), _in_deep_pixels(result)
    for read, written in context.boxes(source, result):
        context.emit(kind, [read], written, **fields)


def _in_deep_pixels(image: Operand) -> Operand:
    """Take neighbouring pixels of a few channels as one. A wide map keeps its columns, as the
    scheduler may turn them into rows."""
    rows, columns, channels = frame_of(image.shape)
    if channels > _FEW_CHANNELS or columns >= 2 * rows:
        return image
    count = math.gcd(columns, BRICK_CHANNELS // math.gcd(channels, BRICK_CHANNELS))
    return image.reshape(rows, columns // count, channels * count)


def emit_binary(
    context: Context, kind: str, first: Operand, second: Operand, result: Operand, **fields: Any
) -> None:
    """Emit an operation on whole tensors of any rank. Either input may be broadcast, or both."""
    first, second, result = _to_one_rank(first, second, result)
    # The hardware broadcasts only its second operand, so one of the two must fill each box.
    *inputs, box = next(context.boxes(first, second, result))
    if all(item.shape != box.shape for item in inputs):
        if _ease_of_broadcast(second, result) > _ease_of_broadcast(first, result):
            second = _broadcast_copy(context, second, result)
        else:
            first = _broadcast_copy(context, first, result)
    for *inputs, box in context.boxes(first, second, result):
        swapped = inputs[0].shape != box.shape
        context.emit(kind, inputs[::-1] if swapped else inputs, box, swapped=swapped, **fields)


def _to_one_rank(*operands: Operand) -> list[Operand]:
    """Give two inputs and a result one rank of 3 or more, and require that they broadcast."""
    rank = max(3, *(len(item.shape) for item in operands))
    first, second, result = (o.reshape(*(1,) * (rank - len(o.shape)), *o.shape) for o in operands)
    sizes = list(zip(first.shape, second.shape, strict=True))
    require(all(a == b or 1 in (a, b) for a, b in sizes), "its inputs do not broadcast")
    require_shape(result, [max(pair) for pair in sizes])
    return [first, second, result]


def _ease_of_broadcast(operand: Operand, result: Operand) -> tuple[bool, int, int]:
    """Return a key that is greater for an operand that is cheaper to broadcast. One convolution is
    best. Copies are quicker with all the channels, and fewer if the operand is larger."""
    return lacks_only_channels(operand, result), operand.shape[-1], operand.elements


def _broadcast_copy(context: Context, operand: Operand, result: Operand) -> Operand:
    full = context.temporary("broadcast", result.shape, operand.dtype, operand.affine)
    broadcast(context, operand, full)
    return full
