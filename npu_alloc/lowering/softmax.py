"""Softmax, as the reference kernels' fixed-point steps on 32-bit temporaries."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.graph import DataType

from . import tables
from .arithmetic import Affine, Rescale, Rounding, limits_of, require
from .context import Context, require_shape
from .operand import Operand

_SUM_INTEGER_BITS = 12
_FRACTION_PRODUCT = Rescale(1, 31)
_NEWTON_STEPS = 3


def lower_softmax(context: Context) -> None:
    source, result = context.input(), context.output()
    require_shape(result, source.shape)
    beta_scale = context.option("beta") * source.affine.scale
    require(0 < beta_scale < math.inf, "its beta must be positive")
    source, result = source.framed(), result.framed()
    least, most = limits_of(result.dtype)
    if source.dtype is DataType.INT16:
        least = 0
    require(
        result.dtype in (source.dtype, DataType.INT16)
        and result.affine.zero_point == least
        and math.isclose(result.affine.scale * (most - least + 1), 1, rel_tol=1e-3),
        "its output must be quantised to the range from 0 to 1",
    )
    steps = _Steps(context)
    operands = source.raw(), steps.maximum(source.raw())
    lower = _lower_16_bit if source.dtype is DataType.INT16 else _lower_8_bit
    lower(steps, *operands, result, beta_scale)


class _Steps:
    """Emits operations that each make a new temporary. An int stands for a constant."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def __call__(
        self,
        label: str,
        kind: str,
        *inputs: Operand | int,
        dtype: DataType = DataType.INT32,
        zero_point: int = 0,
        **fields: Any,
    ) -> Operand:
        operands = [self.context.scalar(i) if isinstance(i, int) else i.raw() for i in inputs]
        if isinstance(inputs[0], int):
            operands.reverse()
            fields["swapped"] = True
        rows, columns, channels = operands[0].shape
        shape = (rows, columns, 1 if kind == "SUM_OVER_DEPTH" else channels)
        result = self.context.temporary(label, shape, dtype, Affine(1.0, zero_point))
        return self.context.emit(kind, operands, result, **fields).raw()

    def maximum(self, source: Operand) -> Operand:
        """A pool cannot span channels, so it sees each pixel as a row of one channel."""
        rows, columns, channels = source.shape
        result = self.context.temporary("maximum", (rows, columns, 1), source.dtype)
        self.context.emit(
            "MAX_POOL_2D",
            [source.reshape(rows * columns, channels, 1)],
            result.reshape(rows * columns, 1, 1),
            window=KernelWindow(columns=Slide(channels)),
        )
        return result


def _lower_8_bit(
    step: _Steps, source: Operand, maximum: Operand, result: Operand, beta_scale: float
) -> None:
    context = step.context
    classes = source.shape[2]
    require(classes < 1 << _SUM_INTEGER_BITS, f"the sum of {classes:,} classes could overflow")
    table = context.constant("exp_table", tables.softmax_exponentials(beta_scale), DataType.INT32)
    lookup: dict[str, Any] = {"table": table.tensor, "zero_point": 127, "clamp": (-128, 127)}
    exponentials = step("exp", "SUB", source, maximum, **lookup)
    constraints = step(
        "terms", "SHIFT_RIGHT", exponentials, _SUM_INTEGER_BITS, rounding=Rounding.NATURAL
    )
    total = step("sum", "SUM_OVER_DEPTH", constraints)
    zeros = step("leading_zeros", "COUNT_LEADING_ZEROS", total)
    shift = step("shift", "SUB", _SUM_INTEGER_BITS + 31 - result.dtype.bits, zeros)
    # Bring the sum into [1/2, 1) and find its reciprocal, with 29 fraction bits, by Newton.
    divisor = step("divisor", "SHIFT_LEFT", total, step("headroom", "SUB", zeros, 1))
    slope = step("slope", "MUL", divisor, round(-32 / 17 * (1 << 29)), rescale=_FRACTION_PRODUCT)
    guess = step("reciprocal_0", "ADD", slope, round(48 / 17 * (1 << 29)))
    for n in range(1, _NEWTON_STEPS + 1):
        product = step(f"product_{n}", "MUL", guess, divisor, rescale=_FRACTION_PRODUCT)
        error = step(f"error_{n}", "SUB", 1 << 29, product)
        quarter = step(f"quarter_{n}", "MUL", guess, error, rescale=_FRACTION_PRODUCT)
        guess = step(f"reciprocal_{n}", "ADD", guess, step(f"correction_{n}", "MUL", quarter, 4))
    shares = step("shares", "MUL", exponentials, guess, rescale=Rescale(1, 30))
    context.emit("SHIFT_RIGHT", [shares, shift], result, rounding=Rounding.NATURAL)


def _lower_16_bit(
    step: _Steps, source: Operand, maximum: Operand, result: Operand, beta_scale: float
) -> None:
    context = step.context
    exp_table, reciprocal_table = (
        context.constant(label, entries, DataType.INT16).tensor
        for label, entries in (
            ("exp_table", tables.interpolated(math.exp, -10, 0)),
            ("reciprocal_table", tables.interpolated(tables.reciprocal_of_one_plus, 0, 1)),
        )
    )
    rescale = Rescale.for_values(beta_scale * 65535 / 10, 65535)
    differences = step("differences", "SUB", source, maximum)
    scaled = step(
        "scaled", "MUL", differences, rescale.multiplier, rescale=replace(rescale, multiplier=1)
    )
    exponentials = step("exp", "ADD", scaled, 32767, dtype=DataType.INT16, table=exp_table)
    total = step("sum", "SUM_OVER_DEPTH", exponentials)
    zeros = step("leading_zeros", "COUNT_LEADING_ZEROS", total)
    shift = step("shift", "SUB", 31, zeros)
    # Bring the sum into [1, 2), and that onto the whole range of the reciprocal's table.
    divisor = step("divisor", "SHIFT_LEFT", total, step("headroom", "SUB", zeros, 1))
    index = step("index", "SHIFT_RIGHT", divisor, 14, rounding=Rounding.NATURAL)
    reciprocal = step(
        "reciprocal", "SUB", index, 3 << 15, dtype=DataType.INT16, table=reciprocal_table
    )
    shares = step("shares", "MUL", exponentials, reciprocal)
    context.emit("SHIFT_RIGHT", [shares, shift], result, rounding=Rounding.NATURAL)
