"""This module lowers RESCALE and CAST, and the rescalings that are fused into other operators.

The NPU applies a multiplier only where neither the operands nor the result of an elementwise
operation have 32 bits. Otherwise it only shifts, and the multiplier must be an operand.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import KernelWindow
from tflite_frontend.model.graph import DataType
from tflite_frontend.tosa.rescaling import Rescaling, applied, chain_before, rescaling_after

from ...target.families.family import Feature
from ..activations import emit_lookup
from ..arithmetic import Rescale, Rounding
from ..context import Context
from ..convolution import convolve
from ..copying import copy
from ..elementwise import emit_binary, emit_unary, scale_down
from ..logic import emit_cast
from ..operand import Operand
from ..tables import SEGMENT
from .operands import centred, is_narrow, result_of, source_of


def lower_rescale(context: Context) -> None:
    source, result = source_of(context), result_of(context)
    rescaling = rescaling_after(context.operator)
    assert rescaling
    if rescaling.unsigned[0]:
        flipped = context.temporary("signed", source.shape, source.dtype)
        source = _emit_top_bit_flipped(context, source, flipped)
    signed = (
        context.temporary("signed", result.shape, result.dtype) if rescaling.unsigned[1] else None
    )
    emit_chain(context, source, (*chain_before(context.operator), rescaling), signed or result)
    if signed:
        _emit_top_bit_flipped(context, signed, result)


def lower_cast(context: Context) -> None:
    """Lower a cast that narrows, and so keeps only the low bits, or one to or from booleans."""
    source, result = source_of(context), result_of(context)
    if context.has(Feature.LOGIC):
        emit_cast(context, source, result)
        return
    low = context.temporary("low_bits", source.shape, source.dtype)
    if is_narrow(source):
        _emit_in_segments(context, source, low, lambda starts: starts.astype(np.int8))
        emit_unary(context, "COPY", low, result)
    else:
        cut = context.scalar(32 - result.dtype.bits)
        emit_binary(context, "SHIFT_LEFT", source, cut, low)
        emit_binary(context, "SHIFT_RIGHT", low, cut, result, rounding=Rounding.NATURAL)


def every_value(operand: Operand) -> NDArray[np.int64]:
    return np.arange(operand.limits[0], operand.limits[1] + 1)


def whole_factor(chain: Sequence[Rescaling]) -> int | None:
    """Return the integer by which a chain multiplies, if it rounds nothing."""
    factor = 1
    for rescaling in chain:
        step, spare = divmod(rescaling.multipliers[0], 1 << rescaling.shifts[0])
        if spare or rescaling.is_per_channel:
            return None
        factor *= step
    return factor


def rounding_of(rescaling: Rescaling) -> Rounding:
    return Rounding.DOUBLE if rescaling.rounds_twice else Rounding.NATURAL


def fields_of(rescaling: Rescaling) -> dict[str, Any]:
    """Return the keywords with which an operation does a rescaling that has one multiplier."""
    rescale = Rescale(rescaling.multipliers[0], rescaling.shifts[0])
    return {"rescale": rescale, "rounding": rounding_of(rescaling)}


def records_of(rescaling: Rescaling, channels: int) -> NDArray[np.int64]:
    """Return a convolution's scale records, with no bias."""
    records = np.zeros((channels, 3), np.int64)
    records[:, 1], records[:, 2] = rescaling.multipliers, rescaling.shifts
    return records


def emit_scaled(context: Context, emit: Callable[..., object], can_scale: bool) -> None:
    """Have `emit` make an operator's sums, and apply any rescaling that follows them. If it
    `can_scale`, it is given the keywords for that beside its result."""
    result, rescaling = result_of(context), rescaling_after(context.operator)
    if rescaling is None:
        emit(result)
    elif can_scale and is_narrow(result):
        emit(centred(result, rescaling.output_zp), **fields_of(rescaling))
    else:
        emit(sums := context.temporary("sums", result.shape, DataType.INT32))
        _emit_rescaling(context, sums, rescaling, result)


def chained(
    context: Context, source: Operand, chain: Sequence[Rescaling], label: str = "widened"
) -> Operand:
    """Return an operand with a chain applied, which for a constant is done now."""
    if not chain:
        return source
    dtype, tensor = chain[-1].dtype, context.tensor(source.tensor)
    if tensor.is_constant:
        return context.constant(label, applied(chain, tensor.values()), dtype)
    if is_identity(source, chain):
        return source
    result = context.temporary(f"{label}_{len(context.operations)}", source.shape, dtype)
    emit_chain(context, source, chain, result)
    return result


def is_identity(source: Operand, chain: Sequence[Rescaling]) -> bool:
    if not is_narrow(source) or source.dtype is not chain[-1].dtype or chain[-1].is_per_channel:
        return False
    return np.array_equal(applied(chain, every_value(source)), every_value(source))


def emit_chain(
    context: Context, source: Operand, chain: Sequence[Rescaling], result: Operand
) -> None:
    """Emit rescalings in a row. Between 8-bit values they are a table, which the operation before
    can apply for nothing."""
    first, *rest = chain
    if is_identity(source, chain):
        copy(context, source, result)
    elif source.dtype is result.dtype is DataType.INT8 and not chain[-1].is_per_channel:
        emit_lookup(context, source, result, applied(chain, every_value(source)))
    elif not rest:
        _emit_rescaling(context, source, first, result)
    elif whole_factor([first]) == 1:
        emit_chain(context, source, [replace(rest[0], input_zp=first.input_zp), *rest[1:]], result)
    else:
        emit_chain(context, chained(context, source, [first]), rest, result)


def _emit_rescaling(
    context: Context, source: Operand, rescaling: Rescaling, result: Operand
) -> None:
    source, result = centred(source, rescaling.input_zp), centred(result, rescaling.output_zp)
    factor, rounding = whole_factor([rescaling]), rounding_of(rescaling)
    if not is_narrow(source):
        _emit_from_32_bits(context, source, rescaling, result)
    elif is_narrow(result) and rescaling.is_per_channel:
        channels = source.shape[-1]
        ones, records = np.ones((channels, 1, 1, 1), np.int16), records_of(rescaling, channels)
        images = source.framed().as_batch(), result.framed().as_batch()
        kind = "DEPTHWISE_CONV_2D"
        convolve(context, kind, *images, KernelWindow(), ones, records, rounding=rounding)
    elif is_narrow(result):
        emit_unary(context, "COPY", source, result, **fields_of(rescaling))
    elif factor is not None and factor <= source.limits[1]:
        emit_binary(context, "MUL", source, context.scalar(factor, source.dtype), result)
    else:
        wide = context.temporary(f"wide_{len(context.operations)}", source.shape, DataType.INT32)
        emit_binary(context, "MUL", source, context.scalar(1, source.dtype), wide)
        _emit_from_32_bits(context, wide, rescaling, result)


def _emit_from_32_bits(
    context: Context, source: Operand, rescaling: Rescaling, result: Operand
) -> None:
    """Multiply by a constant. An operation has one shift, so it takes channels that share it."""
    rounding, start = rounding_of(rescaling), 0
    if not rescaling.is_per_channel:
        scale_down(context, source, result=result, **fields_of(rescaling))
        return
    multipliers = context.constant("multipliers", [[rescaling.multipliers]], DataType.INT32)
    for shift, run in groupby(rescaling.shifts):
        stop = start + len(list(run))
        parts = (item.framed().along(2, start, stop) for item in (source, multipliers, result))
        for *inputs, box in context.boxes(*parts):
            context.emit("MUL", inputs, box, rescale=Rescale(1, shift), rounding=rounding)
        start = stop


def _emit_top_bit_flipped(context: Context, source: Operand, result: Operand) -> Operand:
    """Turn unsigned values into signed ones that are less by half their range, or back."""
    least = source.limits[0]
    if source.dtype is DataType.INT8:
        emit_lookup(context, source, result, every_value(source) ^ least)
    else:
        _emit_in_segments(context, source, result, lambda starts: starts ^ least)
    return result


def _emit_in_segments(
    context: Context,
    source: Operand,
    result: Operand,
    function: Callable[[NDArray[np.int64]], NDArray[Any]],
) -> None:
    """Look up a function of 16-bit values that rises by 1 within each segment of the table."""
    bases = function(every_value(source)[::SEGMENT])
    emit_lookup(context, source, result, [[base, SEGMENT] for base in bases.tolist()])
