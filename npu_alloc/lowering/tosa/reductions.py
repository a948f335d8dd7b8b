"""This module lowers TOSA's pools and reductions."""

from __future__ import annotations

from functools import partial

from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.tosa.rescaling import chain_before

from ..arg_max import emit_arg_max
from ..arithmetic import Rescale
from ..context import Context
from ..operand import Operand
from ..pooling import MAX_POOL_HEIGHT, emit_pool
from ..reductions import emit_extreme, emit_sum
from ..windows import padded
from .operands import centred, result_of, source_of
from .rescales import chained, emit_scaled, whole_factor

_TURNED = 0, 2, 1, 3


def lower_pool(context: Context) -> None:
    source = source_of(context, 0, context.option("input_zp", 0))
    result = result_of(context, context.option("output_zp", 0))
    kernels = map(Slide, context.option("kernel"), context.option("stride"))
    rows, columns = map(
        padded, kernels, context.option("pad")[::2], source.shape[1:], result.shape[1:]
    )
    window = KernelWindow(rows, columns)
    if rows.size > MAX_POOL_HEIGHT >= columns.size:  # The hardware's kernel may be wider than tall.
        source, result = source.transpose(_TURNED), result.transpose(_TURNED)
        window = KernelWindow(columns, rows)
    if context.operator.label == "MAX_POOL2D":
        emit_pool(context, "MAX_POOL_2D", source, result, window)
    else:
        emit_pool(
            context, "AVERAGE_POOL_2D", source, result, window, rescale=_reciprocal(window.taps)
        )


def _reciprocal(count: int) -> Rescale:
    """Return the multiplier and the shift by which the specification divides an average's sum."""
    bits = (count - 1).bit_length()
    return Rescale(((1 << 30) + 1 << bits) // count, 30 + bits)


def lower_sum(context: Context) -> None:
    source, chain = source_of(context), chain_before(context.operator)
    if chain and whole_factor(chain) == 1:
        source = centred(source, chain[0].input_zp)
    else:
        source = chained(context, source, chain)
    emit_scaled(context, partial(emit_sum, context, source, _long_axes(context, source)), True)


def lower_extreme(context: Context) -> None:
    source, is_minimum = source_of(context), context.operator.label in ("REDUCE_MIN", "REDUCE_ALL")
    emit_extreme(context, source, _long_axes(context, source), result_of(context), is_minimum)


def lower_arg_max(context: Context) -> None:
    emit_arg_max(context, source_of(context), context.option("axes")[0], result_of(context))


def _long_axes(context: Context, source: Operand) -> list[int]:
    return [axis for axis in context.option("axes") if source.shape[axis] > 1]
