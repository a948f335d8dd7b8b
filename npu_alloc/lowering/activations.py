"""This module lowers functions of one input, and fuses them onto the operation before."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from tflite_frontend.ir.operations import Engine, Operation
from tflite_frontend.model.graph import DataType, Tensor

from ..target.families.family import Feature
from . import tables
from .arithmetic import Affine, Arithmetic, Rescale, require, require_headroom, round_away
from .context import Context, require_same_type, require_shape
from .elementwise import emit_binary, emit_unary, scale_down
from .errata import Fault
from .operand import Operand

_FUNCTION_STEPS_PER_UNIT = 0x3000  # The hardware's tanh and sigmoid read this value as 1.
_SATURATING_MULTIPLIER = 1 << 17  # With this, both are at their limits for an input of 1.
UNIT_RANGE = Affine(1 / 32768)


def unary_operands(context: Context, same_type: bool = True) -> tuple[Operand, Operand]:
    source, result = context.input(), context.output()
    require_shape(result, source.shape)
    if same_type:
        require_same_type(source, result)
    return source, result


def tabulated(source: Operand, result: Operand, function: Callable[[int], int]) -> list[int]:
    """Tabulate an 8-bit function that takes and gives values without their zero points."""
    least, most = source.limits
    return [
        min(max(function(value - source.affine.zero_point) + result.affine.zero_point, least), most)
        for value in range(least, most + 1)
    ]


def emit_lookup(context: Context, source: Operand, result: Operand, entries: ArrayLike) -> None:
    """Look each value up: in 256 entries, or for 16 bits in 512 pairs of base and slope."""
    table = context.constant("table", entries, result.dtype)
    emit_unary(context, "COPY", source.raw(), result.raw(), table=table.tensor)


def lower_requantise(context: Context) -> None:
    """Lower QUANTIZE between integer types, or a ReLU, to a copy that rescales and clamps."""
    kind = context.operator.kind
    source, result = unary_operands(context, same_type=kind != "QUANTIZE")
    clamp = result.clamp_for("NONE" if kind == "QUANTIZE" else kind)
    if kind == "RELU6" and source.affine != result.affine and source.dtype is not DataType.UINT8:
        context.faults.append(Fault.NOT_REQUANTISED)
    rescale = source.rescale_to(result)
    if (
        source.dtype is DataType.INT16
        and source.affine.zero_point
        and not context.has(Feature.WIDE_ZERO_POINTS)
    ):
        centred = context.temporary("centred", source.shape, DataType.INT32)
        zero = context.scalar(source.affine.zero_point, source.dtype)
        emit_binary(context, "SUB", source.raw(), zero, centred)
        scale_down(context, centred, rescale, result, clamp=clamp)
    else:
        emit_unary(context, "COPY", source, result, rescale=rescale, clamp=clamp)


def lower_sigmoid(context: Context) -> None:
    """Lower LOGISTIC or TANH to the hardware's own function for int16, or else to a table."""
    source, result = unary_operands(context)
    kind = context.operator.kind
    if source.dtype is DataType.INT16:
        emit_sigmoid_16(context, kind, source, result)
        return

    def exact(value: int) -> int:
        x = value * source.affine.scale
        real = math.tanh(x) if kind == "TANH" else (1 + math.tanh(x / 2)) / 2
        return round_away(real / result.affine.scale)

    entries = tabulated(source, result, exact)
    if source.dtype is DataType.INT8:  # TFLite Micro has no kernel for uint8.
        standard = Affine(1 / 128) if kind == "TANH" else Affine(1 / 256, -128)
        kernel = partial(tables.sigmoid, kind, source.affine.scale)
        reference = tabulated(source, replace(result, affine=standard), kernel)
        if np.abs(np.subtract(reference, entries)).max() <= 1:  # That much is only rounding.
            entries = reference
        else:
            is_standard = result.affine == standard
            context.faults.append(Fault.INPUT_SCALE if is_standard else Fault.OUTPUT_SCALE)
    emit_lookup(context, source, result, entries)


def emit_sigmoid_16(context: Context, kind: str, source: Operand, result: Operand) -> None:
    """Emit the hardware's own LOGISTIC or TANH, from int16 to int16 in 32,768ths."""
    require(result.affine == UNIT_RANGE, "its output scale must be 1/32768")
    rescale = _function_rescale(source.affine.scale, kind)
    if rescale.multiplier >= 1 << 16:  # The kernel's product then overflows 32 bits.
        context.faults.append(Fault.INPUT_SCALE)
        rescale = Rescale(min(rescale.multiplier, _SATURATING_MULTIPLIER))
    table = None
    if not context.has(Feature.BUILT_IN_FUNCTIONS):
        table = context.constant("table", tables.sigmoid_16_bit(kind), DataType.INT16).tensor
    emit_unary(context, "COPY", source, result, rescale=rescale, function=kind, table=table)


def _function_rescale(scale: float, kind: str) -> Rescale:
    """Return the rescale ahead of the hardware's tanh or sigmoid. As in the reference kernels, its
    multiplier is cut to 15 bits, or the scale is taken as a near power of two."""
    exponent = round(math.log2(scale))
    shifts = (0, 1) if kind == "TANH" else (0,)
    if abs(math.log2(scale) - exponent) < 1e-3 and exponent + 12 in shifts:
        return Rescale(3 << exponent + 12)
    factor, shift = scale * _FUNCTION_STEPS_PER_UNIT, 0
    while factor <= 32767 / 2 and shift <= 30:
        factor, shift = factor * 2, shift + 1
    return Rescale(int(factor), shift)


def lower_hard_swish(context: Context) -> None:
    source, result = unary_operands(context)
    require(source.dtype.bits == 8, "the reference kernels define it for 8 bits only")
    kernel = partial(tables.hard_swish, source.affine, result.affine, source.dtype is DataType.INT8)
    emit_lookup(context, source, result, tabulated(source, result, kernel))


def lower_abs(context: Context) -> None:
    source, result = unary_operands(context)
    emit_unary(context, "ABS", source, result, rescale=source.rescale_to(result))


def lower_negation(context: Context) -> None:
    source, result = unary_operands(context)
    context.faults.append(Fault.MISSING)
    minus_one = context.scalar(-1, source.dtype)
    emit_binary(context, "MUL", source, minus_one, result, rescale=source.rescale_to(result))


def lower_leaky_relu(context: Context) -> None:
    source, result = unary_operands(context)
    alpha = context.option("alpha")
    require(math.isfinite(alpha), "its alpha must be a number")
    ratio = source.affine.scale / result.affine.scale
    require_headroom(source.largest * ratio * max(abs(alpha), 1))
    sign = -1 if alpha < 0 else 1  # The reference kernels round first, which matters for ties.

    def function(value: int) -> int:
        if value < 0:
            return sign * tables.rescaled(value, ratio * abs(alpha))
        return tables.rescaled(value, ratio)

    if source.dtype.bits == 8:
        emit_lookup(context, source, result, tabulated(source, result, function))
    elif ratio == 1 and alpha >= 0:
        emit_unary(context, "LEAKY_RELU", source, result, rescale=Rescale.of(alpha))
    else:
        # The part that is subtracted must saturate no sooner than the difference does.
        require(alpha >= 0 or result.affine.zero_point >= 0, "its output's zero point is negative")
        slope = replace(context.scalar(1, source.dtype), affine=Affine(abs(alpha)))
        _emit_two_slopes(context, source, slope, result, "SUB" if alpha < 0 else "ADD")


def lower_prelu(context: Context) -> None:
    source, slopes, result = context.input(0), context.input(1), context.output()
    require_shape(result, source.shape)
    factor = source.affine.scale * slopes.affine.scale / result.affine.scale
    require_headroom(source.largest * slopes.largest * factor)
    if slopes.dtype is DataType.INT16:
        context.faults.append(Fault.WIDE_SLOPES)
    if (source.dtype, slopes.dtype) == (DataType.INT16, DataType.INT8):
        # The operands of a multiplication are of one type.
        wide = context.temporary("slopes", slopes.shape, source.dtype, Affine(slopes.affine.scale))
        emit_unary(context, "COPY", slopes, wide)
        slopes = wide
    require_same_type(source, slopes, result)
    _emit_two_slopes(context, source, slopes, result)


def _emit_two_slopes(
    context: Context, source: Operand, slopes: Operand, result: Operand, join: str = "ADD"
) -> None:
    """Scale the negative and the positive part apart. One is always 0, so their sum is exact."""
    negative = context.temporary("negative", source.shape, source.dtype, source.affine)
    scaled = context.temporary("scaled", source.shape, source.dtype, result.affine)
    positive = context.temporary("positive", source.shape, source.dtype, result.affine)
    least, most = source.limits
    below_zero, above_zero = (least, source.affine.zero_point), (result.affine.zero_point, most)
    emit_unary(context, "COPY", source, negative, clamp=below_zero)
    slope = Rescale.of(source.affine.scale * slopes.affine.scale / result.affine.scale)
    emit_binary(context, "MUL", negative, slopes, scaled, rescale=slope)
    rescale = source.rescale_to(result)
    emit_unary(context, "COPY", source, positive, rescale=rescale, clamp=above_zero)
    emit_binary(context, join, positive, scaled, result)


def fuse(tensors: Sequence[Tensor], first: Operation, second: Operation) -> Operation | None:
    """Return one operation that does the work of both, or None.

    Every NPU operation ends in a clamp and a table, so a `second` that does no more is free.
    """
    if first.engine is not Engine.NPU or second.kind != "COPY" or second.engine is not Engine.NPU:
        return None
    before, after = first.arithmetic, second.arithmetic
    assert isinstance(before, Arithmetic) and isinstance(after, Arithmetic)
    source, result = second.reads[0], second.writes[0]
    if (
        before.clamp is None
        or after.clamp is None
        or first.table is not None
        or before.function
        or after.function
        or after.rescale != Rescale()
        or after.inputs[0].zero_point != after.output.zero_point
        or tensors[source.tensor].dtype is not tensors[result.tensor].dtype
        or tensors[result.tensor].is_variable  # Its old value may still be read in between.
        or not result.covers(tensors[result.tensor].shape)
    ):
        return None
    low, high = np.clip(before.clamp, *after.clamp).tolist()
    writes = (replace(first.writes[0], tensor=result.tensor),)
    clamped = replace(before, clamp=(low, high))
    return replace(first, writes=writes, table=second.table, arithmetic=clamped)
