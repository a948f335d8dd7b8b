"""This module lowers TOSA's RESIZE, which states where each output lies as an exact fraction."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.tosa.rescaling import rescaling_after
from tflite_frontend.tosa.schema import NEAREST

from ..arithmetic import Rescale, require
from ..context import Context
from ..gathering import emit_gathers
from ..limits import MAX_DIMENSION
from ..operand import Operand
from ..resize import Phase, emit_nearest, emit_phases, with_edges_repeated
from .operands import result_of, source_of
from .rescales import emit_scaled


class _Axis(NamedTuple):
    """Output n lies `(n * stride + offset) / steps` inputs from the first."""

    inputs: int
    outputs: int
    steps: int
    stride: int
    offset: int

    @property
    def factor(self) -> int:
        """Return the whole number by which the axis is enlarged, or else 0."""
        return 0 if self.steps % self.stride else self.steps // self.stride

    def nearest(self) -> NDArray[np.int64]:
        places = np.arange(self.outputs) * self.stride + self.offset
        return np.asarray(((2 * places + self.steps) // (2 * self.steps)).clip(0, self.inputs - 1))

    @property
    def margins(self) -> tuple[int, int]:
        last = (self.outputs - 1) * self.stride + self.offset
        return int(self.offset < 0), int(last > (self.inputs - 1) * self.steps)

    def phases(self) -> Iterator[Phase]:
        for phase in range(min(self.factor, self.outputs)):
            start, beyond = divmod(phase * self.stride + self.offset, self.steps)
            common = math.gcd(beyond, self.steps)
            weights = [(self.steps - beyond) // common, beyond // common]
            yield phase, start + self.margins[0], weights if beyond else weights[:1]


def lower_resize(context: Context) -> None:
    source, result, scale = source_of(context), result_of(context), context.option("scale")
    sizes = source.shape[1:], result.shape[1:]
    rows, columns = map(_Axis, *sizes, scale[::2], scale[1::2], context.option("offset"))
    require(
        max(result.shape[1:3]) <= MAX_DIMENSION, f"it makes over {MAX_DIMENSION:,} rows or columns"
    )
    is_whole = rows.factor and columns.factor
    if context.option("mode") != NEAREST:
        require(is_whole, "it does not enlarge by a whole factor")
        _lower_bilinear(context, source, rows, columns)
    elif is_whole:
        picks, factors = (rows.nearest(), columns.nearest()), (rows.factor, columns.factor)
        emit_nearest(context, source, result, picks, factors)
    else:
        picked = {1: rows.nearest().tolist(), 2: columns.nearest().tolist()}
        emit_gathers(context, source, picked, result)


def _lower_bilinear(context: Context, source: Operand, rows: _Axis, columns: _Axis) -> None:
    """Each kernel's weights are in their lowest terms. What they lack comes off the shift of the
    rescaling if that is exact, and is otherwise a multiplier for 32-bit sums."""
    total, rescaling = rows.steps * columns.steps, rescaling_after(context.operator)
    require(total * source.largest <= 1 << 31, "its sums could overflow 32 bits")
    context.require_room_for(rows.factor * columns.factor)
    if any(rows.margins + columns.margins):
        source = with_edges_repeated(context, source, [rows.margins, columns.margins])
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
