"""This module lowers TOSA's arithmetic on single elements, with the rescalings around it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.graph import DataType
from tflite_frontend.tosa.rescaling import Chain, Rescaling, applied, chain_before, rescaling_after

from ..activations import emit_lookup
from ..arithmetic import OperandScaling, Rescale, Rounding, require
from ..context import Context
from ..elementwise import emit_binary, emit_unary
from ..operand import Operand
from .operands import centred, is_narrow, result_of, source_of
from .rescales import (
    chained,
    emit_chain,
    emit_scaled,
    every_value,
    fields_of,
    is_identity,
    rounding_of,
    whole_factor,
)

_MOST_FACTOR = 1 << 14
"""An ADD multiplies both its operands by at most this, which keeps their sum within 32 bits."""
_LEFT_SHIFTS = {DataType.INT8: 20, DataType.INT16: 15}
"""Where an ADD rescales one operand, it shifts that left by this first, and the other by 1 less."""
_FUNCTIONS: dict[str, Callable[[NDArray[np.int64]], NDArray[Any]]] = {
    "ABS": np.abs,
    "NEGATE": np.negative,
    "CLZ": lambda values: np.where(values < 0, 0, 32 - np.frexp(values)[1]),
}


class _Input(NamedTuple):
    raw: Operand
    chain: Chain

    @property
    def centred(self) -> Operand:
        return centred(self.raw, self.chain[0].input_zp if self.chain else 0)


def _inputs(context: Context) -> list[_Input]:
    positions = range(len(context.operator.inputs))
    return [_Input(source_of(context, n), chain_before(context.operator, n)) for n in positions]


def _are_narrow_alike(first: _Input, second: _Input) -> bool:
    return is_narrow(first.raw) and first.raw.dtype is second.raw.dtype


def _widened(context: Context, inputs: list[_Input]) -> list[Operand]:
    """Return each input in 32 bits. A square's two inputs are widened once."""
    wide = {one: chained(context, *one) for one in dict.fromkeys(inputs)}
    return [wide[one] for one in inputs]


def lower_sum(context: Context) -> None:
    first, second = inputs = _inputs(context)
    kind, rescaling = context.operator.label, rescaling_after(context.operator)
    result = result_of(context)
    if rescaling and is_narrow(result) and _are_narrow_alike(first, second):
        fields = _by_whole_factors(first, second, rescaling) or _by_one_rescale(inputs, rescaling)
        if fields:
            result = centred(result, rescaling.output_zp)
            emit_binary(context, kind, first.centred, second.centred, result, **fields)
            return
    emit_scaled(context, partial(emit_binary, context, kind, *_widened(context, inputs)), False)


def _by_whole_factors(first: _Input, second: _Input, last: Rescaling) -> dict[str, Any] | None:
    """Return the keywords of a sum whose operands are only multiplied by integers, if they are. A
    power of two that those have in common comes off the last shift, unless that rounds twice."""
    a, b = whole_factor(first.chain), whole_factor(second.chain)
    if not a or not b:
        return None
    common = math.gcd(a, b, 1 << (0 if last.rounds_twice else last.shifts[0]))
    if max(a, b) > _MOST_FACTOR * common:
        return None
    rescale = Rescale(last.multipliers[0], last.shifts[0] - common.bit_length() + 1)
    scaling = OperandScaling((Rescale(a // common), Rescale(b // common)))
    return {**fields_of(last), "rescale": rescale, "operand_scaling": scaling}


def _by_one_rescale(inputs: list[_Input], last: Rescaling) -> dict[str, Any] | None:
    """Return the keywords of a sum in which one operand has the hardware's fixed factor, if its
    rescale of the other gives what that one's chain does. Every value is tried."""
    left = _LEFT_SHIFTS[inputs[0].raw.dtype]
    for position, (scaled, fixed) in enumerate((inputs, inputs[::-1])):
        *ahead, step = scaled.chain
        shift = step.shifts[0] - (whole_factor(ahead) or 1).bit_length() + 1
        is_in_range = 0 <= shift <= 62 - left and step.multipliers[0] <= 1 << shift + left - 1
        if not is_in_range or whole_factor(fixed.chain) != 1 << left - 1:
            continue
        hardware = Rescaling(step.dtype, step.multipliers, (shift + left,), 0, 0, step.rounds_twice)
        values = every_value(scaled.raw)
        raised = values - scaled.chain[0].input_zp << left
        if np.array_equal(hardware(raised), applied(scaled.chain, values)):
            rescale = Rescale(step.multipliers[0], shift)
            rescales = (None, rescale) if position else (rescale, None)
            return {
                **fields_of(last),
                "operand_scaling": OperandScaling(rescales, rounding_of(step)),
            }
    return None


def lower_product(context: Context) -> None:
    first, second = inputs = _inputs(context)
    shift = context.option("shift")
    is_plain = whole_factor(first.chain) == whole_factor(second.chain) == 1 and not shift
    if is_plain and _are_narrow_alike(first, second):
        emit_scaled(
            context, partial(emit_binary, context, "MUL", first.centred, second.centred), True
        )
        return
    fields: dict[str, Any] = {"rescale": Rescale(1, shift), "rounding": Rounding.NATURAL}
    emit = partial(emit_binary, context, "MUL", *_widened(context, inputs), **fields)
    emit_scaled(context, emit, False)


def lower_extreme(context: Context) -> None:
    """No rescaling changes which value is the greater, so they are compared while narrow."""
    kind, result = context.operator.label, result_of(context)
    first, second = inputs = _inputs(context)
    rescaling = rescaling_after(context.operator)
    if not (rescaling and is_narrow(result) and first.chain and second.chain):
        emit_scaled(context, partial(emit_binary, context, kind, *_widened(context, inputs)), False)
        return
    chain = *first.chain, rescaling
    is_alike = first.chain == second.chain and first.raw.dtype is second.raw.dtype
    if is_alike and not is_identity(first.raw, chain):
        chosen = context.temporary("chosen", result.shape, first.raw.dtype)
        emit_binary(context, kind, first.raw, second.raw, chosen)
        emit_chain(context, chosen, chain, result)
    else:
        a, b = (chained(context, one.raw, (*one.chain, rescaling), "rescaled") for one in inputs)
        emit_binary(context, kind, a, b, result)


def lower_shift(context: Context) -> None:
    source, amounts, result = source_of(context), source_of(context, 1), result_of(context)
    require(not is_narrow(source), "the NPU shifts only 32-bit values")
    is_left = context.operator.label == "LOGICAL_LEFT_SHIFT"
    if (tensor := context.input_tensor(1)).is_constant:
        require(0 <= tensor.values().min() <= tensor.values().max() < 32, "it shifts out of range")
    if not (is_left or context.option("round")):  # The NPU adds a half, so one is taken off first.
        halves = (1 << context.values(1, "shift").astype(np.int64)) >> 1
        lowered = context.temporary("lowered", result.shape, DataType.INT32)
        emit_binary(
            context, "SUB", source, context.constant("halves", halves, source.dtype), lowered
        )
        source = lowered
    kind = "SHIFT_LEFT" if is_left else "SHIFT_RIGHT"
    emit_binary(context, kind, source, amounts, result, rounding=Rounding.NATURAL)


def lower_unary(context: Context) -> None:
    op, (source,), result = context.operator, _inputs(context), result_of(context)
    rescaling = rescaling_after(op)
    before, after = (op.options.get(name, 0) for name in ("input_zp", "output_zp"))
    if source.raw.dtype is result.dtype is DataType.INT8:
        values = _FUNCTIONS[op.label](applied(source.chain, every_value(source.raw)) - before)
        entries = rescaling(values) if rescaling else (values + after).clip(*result.limits)
        emit_lookup(context, source.raw, result, entries)
        return
    if op.label == "ABS" and source.chain and whole_factor(source.chain) == 1 and is_narrow(result):
        emit_scaled(context, partial(emit_unary, context, "ABS", source.centred), True)
        return
    (operand,) = _widened(context, [source])
    if op.label == "NEGATE":
        emit = partial(emit_binary, context, "SUB", context.scalar(0, operand.dtype), operand)
    else:
        kind = "ABS" if op.label == "ABS" else "COUNT_LEADING_ZEROS"
        emit = partial(emit_unary, context, kind, operand)
    emit_scaled(context, emit, False)


def lower_clamp(context: Context) -> None:
    emit_unary(
        context, "COPY", source_of(context), result_of(context), clamp=context.option("limits")
    )
