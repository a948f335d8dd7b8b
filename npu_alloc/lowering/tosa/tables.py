"""This module lowers TABLE. One for 16-bit values interpolates, and keeps 7 more bits."""

from __future__ import annotations

from functools import partial

import numpy as np

from tflite_frontend.model.graph import DataType
from tflite_frontend.tosa.rescaling import Integers, rescaling_after

from ..activations import emit_lookup
from ..arithmetic import require
from ..context import Context
from ..elementwise import emit_binary
from ..operand import Operand
from ..tables import SEGMENT
from .operands import result_of, source_of
from .rescales import emit_scaled


def lower_table(context: Context) -> None:
    source, result = source_of(context), result_of(context)
    entries = context.values(1, "table", source.dtype).astype(np.int64)
    if source.dtype is DataType.INT8:
        emit_lookup(context, source, result, entries)
        return
    pairs = np.stack([entries[:-1], np.diff(entries)], 1)
    require(_is_16_bit(pairs), "its table has a step of over 16 bits")
    # The hardware rounds those 7 bits off, which is what the usual rescaling does.
    if (last := rescaling_after(context.operator)) and result.dtype is DataType.INT16:
        gain, spare = divmod(last.multipliers[0] * SEGMENT, 1 << last.shifts[0])
        is_exact = not (spare or last.rounds_twice) and gain < 1 << 16
        if is_exact and _is_16_bit(pairs * gain) and _is_16_bit(entries * gain):
            emit_lookup(context, source, result, pairs * gain)
            return
    emit_scaled(context, partial(_emit_interpolated, context, source, pairs), False)


def _is_16_bit(values: Integers) -> bool:
    return bool((values.astype(np.int16) == values).all())


def _emit_interpolated(context: Context, source: Operand, pairs: Integers, result: Operand) -> None:
    """Look up each value's base, its slope and its place in its segment, and combine the three."""

    def looked_up(label: str, bases: Integers, slope: int = 0) -> Operand:
        found = context.temporary(label, source.shape, DataType.INT16)
        emit_lookup(context, source, found, [[base, slope] for base in bases.tolist()])
        return found

    def product(label: str, first: Operand, second: Operand) -> Operand:
        wide = context.temporary(label, source.shape, DataType.INT32)
        emit_binary(context, "MUL", first, second, wide)
        return wide

    places = looked_up("places", np.zeros(len(pairs), np.int64), SEGMENT)
    rises = product("rises", places, looked_up("slopes", pairs[:, 1]))
    bases = looked_up("bases", pairs[:, 0])
    starts = product("starts", bases, context.scalar(SEGMENT, DataType.INT16))
    emit_binary(context, "ADD", starts, rises, result)
