"""This module lowers TOSA's RESIZE, which states where each output lies as an exact fraction."""

from __future__ import annotations

from functools import partial
from typing import Any

from tflite_frontend.ir.operations import Upscale
from tflite_frontend.tosa.rescaling import rescaling_after
from tflite_frontend.tosa.schema import NEAREST

from ..arithmetic import Rescale, require
from ..context import Context
from ..gathering import emit_gathers
from ..limits import MAX_DIMENSION
from ..operand import Operand
from ..resampling import Sampling, can_resample, emit_resampled
from ..resize import emit_nearest, emit_phases, with_edges_repeated
from .operands import result_of, source_of
from .rescales import emit_scaled

_MAY_OVERFLOW = "its sums could overflow 32 bits"


def lower_resize(context: Context) -> None:
    source, result, scale = source_of(context), result_of(context), context.option("scale")
    sizes = source.shape[1:], result.shape[1:]
    rows, columns = map(Sampling, *sizes, scale[::2], scale[1::2], context.option("offset"))
    require(
        max(result.shape[1:3]) <= MAX_DIMENSION, f"it makes over {MAX_DIMENSION:,} rows or columns"
    )
    is_whole = rows.factor and columns.factor
    is_nearest, axes = context.option("mode") == NEAREST, (rows, columns)
    if is_nearest and can_resample(context, axes):
        emit_resampled(context, source, Upscale.NEAREST, axes, result)
    elif can_resample(context, axes):
        _lower_resampled(context, source, rows, columns)
    elif not is_nearest:
        require(is_whole, "it does not enlarge by a whole factor")
        _lower_bilinear(context, source, rows, columns)
    elif is_whole:
        picks, factors = (rows.nearest(), columns.nearest()), (rows.factor, columns.factor)
        emit_nearest(context, source, result, picks, factors)
    else:
        picked = {1: rows.nearest().tolist(), 2: columns.nearest().tolist()}
        emit_gathers(context, source, picked, result)


def _lower_resampled(context: Context, source: Operand, rows: Sampling, columns: Sampling) -> None:
    """A rescaling is fused if it only shifts."""
    rescaling = rescaling_after(context.operator)
    require(rows.steps * columns.steps * source.largest <= 1 << 31, _MAY_OVERFLOW)
    multiplier, shift = (rescaling.multipliers[0], rescaling.shifts[0]) if rescaling else (0, 0)
    shift -= multiplier.bit_length() - 1
    can_scale = multiplier.bit_count() == 1 and 0 <= shift < 32

    def emit(result: Operand, rescale: Rescale | None = None, **fields: Any) -> None:
        fields["rescale"] = Rescale(1, shift if rescale else 0)
        emit_resampled(context, source, Upscale.BILINEAR, (rows, columns), result, **fields)

    emit_scaled(context, emit, bool(can_scale and rescaling and not rescaling.rounds_twice))


def _lower_bilinear(context: Context, source: Operand, rows: Sampling, columns: Sampling) -> None:
    """Each kernel's weights are in their lowest terms. What they lack comes off the shift of the
    rescaling if that is exact, and is otherwise a multiplier for 32-bit sums."""
    total, rescaling = rows.steps * columns.steps, rescaling_after(context.operator)
    require(total * source.largest <= 1 << 31, _MAY_OVERFLOW)
    context.require_room_for(rows.factor * columns.factor)
    source = with_edges_repeated(context, source, rows, columns)
    phases = list(rows.phases()), list(columns.phases())

    def emit(result: Operand, rescale: Rescale | None = None, **fields: Any) -> None:
        emit_phases(context, source, result, *phases, partial(_raised, rescale, total), **fields)

    can_scale = rescaling and not rescaling.rounds_twice and (1 << rescaling.shifts[0]) % total == 0
    emit_scaled(context, emit, bool(can_scale))


def _raised(rescale: Rescale | None, total: int, weight: int) -> Rescale:
    """Return the rescale for a kernel whose weights add up to `weight` in place of `total`."""
    if rescale is None:
        return Rescale(total // weight)
    return Rescale(rescale.multiplier, rescale.shift - (total // weight).bit_length() + 1)
