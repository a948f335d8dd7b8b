"""This module lowers comparisons, choices, logic, casts and integer division.

The NPU's own truth is a mask of all ones, and a model's is 1, so each comparison ends in an AND.
"""

from __future__ import annotations

import numpy as np

from tflite_frontend.ir.operations import KernelWindow
from tflite_frontend.model.graph import DataType

from .arithmetic import Rescale, Rounding, require
from .context import INT32, Context, require_same_type
from .convolution import convolve, uniform_records
from .elementwise import emit_binary, emit_unary, require_no_clamp, scale_down
from .fixed_point import in_short_rows
from .operand import Operand

_BOOL = (DataType.BOOL,)
_INTEGERS = DataType.BOOL, DataType.INT32, DataType.INT64
COMPARISONS = {
    "EQUAL": "IS_EQUAL",
    "NOT_EQUAL": "IS_UNEQUAL",
    **dict.fromkeys(("GREATER", "LESS"), "IS_GREATER"),
    **dict.fromkeys(("GREATER_EQUAL", "LESS_EQUAL"), "IS_AT_LEAST"),
}
_FINE_STEPS = 256  # The reference kernels compare real values in steps of one part in so many.


def lower_comparison(context: Context) -> None:
    kind, result = context.operator.kind, _booleans(context.output(wide=_BOOL))
    first, second = (context.input(n, wide=context.plain_types) for n in (0, 1))
    require_same_type(first, second)
    if first.dtype is DataType.INT16:
        require(first.affine == second.affine, "its tensors differ in quantisation")
    # LiteRT compares the stored values of int16, and TFLite Micro has no kernel for it.
    is_coarse = first.dtype is DataType.INT16 or first.affine.scale * _FINE_STEPS >= 1
    if first.affine == second.affine and is_coarse:
        first, second = first.raw(), second.raw()
    else:
        first, second = _in_fine_steps(context, first), _in_fine_steps(context, second)
    if kind.startswith("LESS"):
        first, second = second, first
    emit_comparison(context, COMPARISONS[kind], first, second, result)


def _in_fine_steps(context: Context, source: Operand) -> Operand:
    require(source.affine.scale < 1, "the reference kernels need scales below 1")
    raised, real = (context.temporary(n, source.shape, DataType.INT32) for n in ("raised", "real"))
    emit_unary(context, "COPY", source, raised, rescale=Rescale(_FINE_STEPS))
    scale_down(context, raised, Rescale.of(source.affine.scale), real)
    return real


def emit_comparison(
    context: Context, kind: str, first: Operand, second: Operand, result: Operand
) -> None:
    mask = context.temporary("mask", result.shape, DataType.INT8)
    emit_binary(context, kind, first, second, mask)
    emit_binary(context, "AND", mask, context.scalar(1, DataType.INT8), result)


def lower_logic(context: Context) -> None:
    """Lower LOGICAL_AND, LOGICAL_OR or LOGICAL_NOT."""
    kind = context.operator.kind.removeprefix("LOGICAL_")
    first, result = _booleans(context.input(wide=_BOOL)), _booleans(context.output(wide=_BOOL))
    if kind == "NOT":
        emit_binary(context, "XOR", first, context.scalar(1, first.dtype), result)
    else:
        emit_binary(context, kind, first, _booleans(context.input(1, wide=_BOOL)), result)


def _booleans(operand: Operand) -> Operand:
    require(operand.dtype is DataType.BOOL, f"it has {operand.dtype} in place of booleans")
    return operand


def lower_select(context: Context) -> None:
    """Lower SELECT or SELECT_V2. The reference kernels copy the stored values."""
    condition, wide = _booleans(context.input(wide=_BOOL)), context.plain_types
    first, second = (context.input(n, quantized=False, wide=wide) for n in (1, 2))
    result = context.output(quantized=False, wide=wide)
    require_same_type(first, second, result)
    if context.operator.kind == "SELECT" and len(condition.shape) == 1:  # It chooses whole rows.
        condition = condition.reshape(*condition.shape, *[1] * (len(result.shape) - 1))
    emit_select(context, condition, first, second, result)


def emit_select(
    context: Context, condition: Operand, first: Operand, second: Operand, result: Operand
) -> None:
    """Vela is not seen to work on the bits of a uint8, so there the clamp does the masking."""
    is_unsigned = result.dtype is DataType.UINT8
    keep, clear, join = ("MINIMUM", "SUB", "ADD") if is_unsigned else ("AND", "AND_NOT", "OR")
    mask = context.temporary("mask", condition.shape, result.dtype)
    ones = context.scalar(255 if is_unsigned else -1, condition.dtype)
    emit_binary(context, "MUL", condition, ones, mask)
    parts = []
    for label, kind, source in (("chosen", keep, first), ("others", clear, second)):
        shape = np.broadcast_shapes(source.shape, mask.shape)
        parts.append(context.temporary(label, shape, result.dtype))
        emit_binary(context, kind, source, mask, parts[-1])
    emit_binary(context, join, parts[0], parts[1], result)


def lower_division(context: Context) -> None:
    first, second = (context.input(n, wide=INT32) for n in (0, 1))
    result = context.output(wide=INT32)
    require_same_type(first, second, result)
    require(result.dtype is DataType.INT32, "the NPU divides only int32 values")
    require_no_clamp(context)
    emit_binary(context, "DIVIDE", first, second, result)


def lower_cast(context: Context) -> None:
    source = context.input(quantized=False, wide=_INTEGERS)
    emit_cast(context, source, context.output(quantized=False, wide=_INTEGERS))


def emit_cast(context: Context, source: Operand, result: Operand) -> None:
    """Convert between integer types. With no clamp, a value that is too large loses its high bits.
    The NPU reads only the low half of an int64, as a channel of its own."""
    if result.dtype is DataType.INT64:
        _emit_to_64_bits(context, source, result)
        return
    zero = context.scalar(0, DataType.INT32 if source.dtype.bits > 16 else source.dtype)
    if source.dtype is DataType.INT64:
        require(result.dtype is not DataType.BOOL, "the NPU cannot compare 64-bit values")
        source, result = _as_pixels(source), _as_pixels(result)
        context.emit("ADD", [source, zero], result, clamp=None)
    elif result.dtype is DataType.BOOL:
        emit_comparison(context, "IS_UNEQUAL", source, zero, result)
    else:
        emit_binary(context, "ADD", source, zero, result, clamp=None)


def _emit_to_64_bits(context: Context, source: Operand, result: Operand) -> None:
    """A convolution makes both halves. The upper one is each value over 2**17, rounded down."""
    require(source.dtype.bits < 32, "the NPU widens only 8-bit and 16-bit values to 64 bits")
    records = uniform_records(2, Rescale())
    records[1] = -1 << 16, 1, 17
    images = _as_pixels(source).as_batch(), _as_pixels(result).as_batch()
    ones = np.ones((2, 1, 1, 1), np.int16)
    convolve(context, "CONV_2D", *images, KernelWindow(), ones, records, rounding=Rounding.NATURAL)


def _as_pixels(operand: Operand) -> Operand:
    return in_short_rows(operand.reshape(operand.elements, 1))
