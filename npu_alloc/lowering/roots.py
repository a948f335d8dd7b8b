"""This module lowers RSQRT and SQRT.

TFLite Micro finds an inverse root by Newton's method in fixed point. For 8 bits its results make a
table. A 16-bit table interpolates, and would be far out near 0, so there the NPU takes the steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from tflite_frontend.model.graph import DataType

from . import tables
from .activations import emit_lookup, tabulated, unary_operands
from .arithmetic import OperandScaling, Rescale, Rounding, require
from .context import Context
from .elementwise import scale_down
from .fixed_point import FRACTION_PRODUCT, emit_step, in_short_rows
from .functions import lower_function
from .operand import Operand

_Number = TypeVar("_Number", int, Operand)
_Step = Callable[[str, _Number, _Number | int], _Number]
"""A `_Step` applies "fraction" (a product of fractions), "MUL" or "SUB" to two numbers."""

_NEWTON_STEPS = 5
_THREE_HALVES = 3 << 27  # The steps keep 28 fraction bits.
_HALF_ROOT_TWO = round(math.sqrt(0.5) * (1 << 31))
_FRACTION_BITS = 20  # The kernel keeps so many of an integer's inverse root.


def lower_inverse_root(context: Context) -> None:
    """Lower RSQRT. The kernel gives its greatest value for 0, and fails below; we do as for 0."""
    source, result = unary_operands(context)
    factor = 1 / (math.sqrt(source.affine.scale) * result.affine.scale) / (1 << _FRACTION_BITS)
    rescale = Rescale.for_values(factor, 1 << _FRACTION_BITS)
    if source.dtype.bits == 8:

        def entry(value: int) -> int:
            return tables.rescaled(_inverse_root(value), factor) if value > 0 else 255

        emit_lookup(context, source, result, tabulated(source, result, entry))
        return
    emit, source, result = partial(emit_step, context), *_short_rows(source, result)
    _, estimate, pairs = _emit_inverse_root(context, source)
    root = emit("root", "MUL", estimate, _HALF_ROOT_TWO, rescale=FRACTION_PRODUCT)
    shift = emit("shift", "SUB", _FRACTION_BITS + 3, pairs)
    root = emit("fixed", "SHIFT_RIGHT", root, shift, rounding=Rounding.NATURAL)
    scaled = context.temporary("scaled", source.shape, DataType.INT16)
    scale_down(context, root, rescale, scaled)
    # 32767 * (1 - 2x) is the greatest value where the input is 0 or less, and else negative.
    one, scaling = context.scalar(1, DataType.INT16), OperandScaling((Rescale(), Rescale(2)))
    fields: dict[str, Any] = {
        "rescale": Rescale(32767),
        "operand_scaling": scaling,
        "swapped": True,
    }
    limit = emit("limit", "SUB", source, one, dtype=DataType.INT16, **fields)
    context.emit("MAXIMUM", [scaled, limit], result.raw())


def lower_root(context: Context) -> None:
    """Lower SQRT. For 16 bits it is x times its inverse root, to within one step."""
    source, result = unary_operands(context)
    if source.dtype.bits == 8:
        lower_function(context)
        return
    factor = math.sqrt(source.affine.scale) / result.affine.scale
    rescale = Rescale.for_values(factor * math.sqrt(2) / (1 << 16), 1 << 23)
    emit, source, result = partial(emit_step, context), *_short_rows(source, result)
    normal, estimate, pairs = _emit_inverse_root(context, source)
    # These two steps leave the root of half the input, with 16 fraction bits.
    root = emit("root", "MUL", normal, estimate, rescale=Rescale(1, 24))
    root = emit("fixed", "SHIFT_RIGHT", root, pairs, rounding=Rounding.NATURAL)
    scale_down(context, root, rescale, result)


def _short_rows(source: Operand, result: Operand) -> tuple[Operand, Operand]:
    require(source.affine.zero_point == result.affine.zero_point == 0, "it has a zero point")
    return in_short_rows(source), in_short_rows(result)


def _inverse_root(value: int) -> int:
    """Return the kernel's inverse root of a positive integer, with `_FRACTION_BITS`."""

    def step(kind: str, first: int, second: int) -> int:
        if kind == "fraction":
            return tables.high_product(first, second)
        return first * second if kind == "MUL" else first - second

    pairs = (31 - value.bit_length()) // 2
    root = tables.high_product(_newton(value << 2 * pairs - 4, step), _HALF_ROOT_TWO)
    shift = _FRACTION_BITS + 3 - pairs
    return (root + (1 << shift - 1)) >> shift


def _emit_inverse_root(context: Context, source: Operand) -> tuple[Operand, Operand, Operand]:
    """Emit the steps of `_inverse_root`. Return each value times 4 ** (pairs - 2), what `_newton`
    makes of that, and the pairs."""
    emit = partial(emit_step, context)

    def step(kind: str, first: Operand, second: Operand | int) -> Operand:
        label = f"newton_{len(context.operations)}"
        if kind == "fraction":
            return emit(label, "MUL", first, second, rescale=FRACTION_PRODUCT)
        return emit(label, kind, first, second)

    positive = emit("positive", "COPY", source, dtype=DataType.INT16, clamp=(0, 32767))
    value = emit("value", "ADD", positive, context.scalar(0, DataType.INT16))
    zeros = emit("leading_zeros", "COUNT_LEADING_ZEROS", value)
    # Halves round up, so this is (zeros - 1) // 2.
    pairs = emit("pairs", "SUB", zeros, 2, rescale=Rescale(1, 1), rounding=Rounding.NATURAL)
    shift = emit("headroom", "MUL", emit("spare", "SUB", pairs, 2), 2)
    normal = emit("normal", "SHIFT_LEFT", value, shift)
    return normal, _newton(normal, step), pairs


def _newton(half: _Number, step: _Step[_Number]) -> _Number:
    """Return the inverse root of twice `half`, a number from 1/8 to 1/2."""
    # The first step starts from 1, so its products are known.
    x = step("MUL", step("SUB", step("fraction", half, 1 << 28), _THREE_HALVES >> 3), -8)
    for _ in range(_NEWTON_STEPS - 1):
        cube = step("MUL", step("fraction", step("fraction", x, x), x), 64)
        rising, falling = step("fraction", x, _THREE_HALVES), step("fraction", half, cube)
        x = step("MUL", step("SUB", rising, falling), 8)
    return x
