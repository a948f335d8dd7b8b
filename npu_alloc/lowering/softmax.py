"""This module lowers SOFTMAX to the reference kernels' fixed-point steps, in 32 bits."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.graph import DataType

from ..target.families.family import Feature
from . import tables
from .arithmetic import Rescale, Rounding, require
from .context import Context, require_shape
from .fixed_point import FRACTION_PRODUCT, emit_step, in_short_rows
from .operand import Operand

_SUM_INTEGER_BITS = 12


def lower_softmax(context: Context) -> None:
    source, result = context.input(), context.output()
    require_shape(result, source.shape)
    beta_scale = context.option("beta") * source.affine.scale
    require(0 < beta_scale < math.inf, "its beta must be positive")
    source, result = in_short_rows(source), in_short_rows(result)
    least, most = result.limits
    if source.dtype is DataType.INT16:
        least = 0
    require(
        result.dtype in (source.dtype, DataType.INT16)
        and result.affine.zero_point == least
        and math.isclose(result.affine.scale * (most - least + 1), 1, rel_tol=1e-3),
        "its output must be quantised to the range from 0 to 1",
    )
    lower = _lower_16_bit if source.dtype is DataType.INT16 else _lower_8_bit
    lower(context, source.raw(), _maximum(context, source.raw()), result, beta_scale)


def _maximum(context: Context, source: Operand) -> Operand:
    """Emit each pixel's largest channel. A pool cannot span channels, so they become columns."""
    rows, columns, channels = source.shape
    result = context.temporary("maximum", (rows, columns, 1), source.dtype)
    pixels, window = rows * columns, KernelWindow(columns=Slide(channels))
    inputs = [source.reshape(pixels, channels, 1)]
    context.emit("MAX_POOL_2D", inputs, result.reshape(pixels, 1, 1), window=window)
    return result


def _lower_8_bit(
    context: Context, source: Operand, maximum: Operand, result: Operand, beta_scale: float
) -> None:
    emit = partial(emit_step, context)
    classes = source.shape[2]
    require(classes < 1 << _SUM_INTEGER_BITS, f"the sum of {classes:,} classes could overflow")
    table = context.constant("exp_table", tables.softmax_exponentials(beta_scale), DataType.INT32)
    lookup: dict[str, Any] = {"table": table.tensor, "zero_point": 127, "clamp": (-128, 127)}
    exponentials = emit("exp", "SUB", source, maximum, **lookup)
    terms = emit("terms", "SHIFT_RIGHT", exponentials, _SUM_INTEGER_BITS, rounding=Rounding.NATURAL)
    total = emit("sum", "SUM_OVER_DEPTH", terms)
    zeros = emit("leading_zeros", "COUNT_LEADING_ZEROS", total)
    shift = emit("shift", "SUB", _SUM_INTEGER_BITS + 31 - result.dtype.bits, zeros)
    # Bring the sum into [1/2, 1) and find its reciprocal, with 29 fraction bits, by Newton.
    divisor = emit("divisor", "SHIFT_LEFT", total, emit("headroom", "SUB", zeros, 1))
    slope = emit("slope", "MUL", divisor, tables.NEWTON_SLOPE, rescale=FRACTION_PRODUCT)
    guess = emit("reciprocal_0", "ADD", slope, tables.NEWTON_OFFSET)
    for n in range(1, tables.NEWTON_STEPS + 1):
        product = emit(f"product_{n}", "MUL", guess, divisor, rescale=FRACTION_PRODUCT)
        error = emit(f"error_{n}", "SUB", 1 << 29, product)
        quarter = emit(f"quarter_{n}", "MUL", guess, error, rescale=FRACTION_PRODUCT)
        guess = emit(f"reciprocal_{n}", "ADD", guess, emit(f"correction_{n}", "MUL", quarter, 4))
    shares = emit("shares", "MUL", exponentials, guess, rescale=Rescale(1, 30))
    if result.dtype is DataType.INT16 and not context.has(Feature.WIDE_ZERO_POINTS):
        levels = emit("levels", "SHIFT_RIGHT", shares, shift, rounding=Rounding.NATURAL)
        context.emit("ADD", [levels, context.scalar(result.affine.zero_point)], result.raw())
        return
    context.emit("SHIFT_RIGHT", [shares, shift], result, rounding=Rounding.NATURAL)


def _lower_16_bit(
    context: Context, source: Operand, maximum: Operand, result: Operand, beta_scale: float
) -> None:
    emit = partial(emit_step, context)
    exp_entries, reciprocal_entries = tables.softmax_16_bit()
    exp_table = context.constant("exp_table", exp_entries, DataType.INT16).tensor
    inverses = context.constant("reciprocal_table", reciprocal_entries, DataType.INT16).tensor
    rescale = Rescale.for_values(beta_scale * 65535 / 10, 65535)
    differences = emit("differences", "SUB", source, maximum)
    scaled = emit(
        "scaled", "MUL", differences, rescale.multiplier, rescale=Rescale(1, rescale.shift)
    )
    exponentials = emit("exp", "ADD", scaled, 32767, dtype=DataType.INT16, table=exp_table)
    total = emit("sum", "SUM_OVER_DEPTH", exponentials)
    zeros = emit("leading_zeros", "COUNT_LEADING_ZEROS", total)
    shift = emit("shift", "SUB", 31, zeros)
    # Bring the sum into [1, 2), and that onto the whole range of the reciprocal's table.
    divisor = emit("divisor", "SHIFT_LEFT", total, emit("headroom", "SUB", zeros, 1))
    index = emit("index", "SHIFT_RIGHT", divisor, 14, rounding=Rounding.NATURAL)
    reciprocal = emit("reciprocal", "SUB", index, 3 << 15, dtype=DataType.INT16, table=inverses)
    shares = emit("shares", "MUL", exponentials, reciprocal)
    context.emit("SHIFT_RIGHT", [shares, shift], result, rounding=Rounding.NATURAL)
