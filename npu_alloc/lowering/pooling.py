"""This module lowers pools."""

from __future__ import annotations

from typing import Any

from tflite_frontend.ir.operations import KernelWindow, Slide

from ..target.families.family import Feature
from .arithmetic import Rescale, Rounding, require
from .context import Context, require_same_type
from .operand import Operand
from .windows import emit_windowed, operator_window

MAX_POOL_HEIGHT = 256
MAX_POOL_AREA = 65536
MAX_PADDED_AVERAGE_SIDE = 8
MOST_AVERAGED = 1 << 14  # Up to here, a 31-bit reciprocal divides any 16-bit sum exactly.


def lower_pool(context: Context) -> None:
    source, result = context.input(), context.output()
    require_same_type(source, result)
    height, width = context.option("filter_height"), context.option("filter_width")
    window = operator_window(context, source, result, Slide(height), Slide(width))
    kind, clamp = context.operator.kind, context.fused_clamp(result)
    rescale = None if kind == "AVERAGE_POOL_2D" else Rescale()
    # The reference kernels pool the stored values, zero point included, and never requantise.
    emit_pool(context, kind, source.raw(), result.raw(), window, clamp=clamp, rescale=rescale)


def emit_pool(
    context: Context,
    kind: str,
    source: Operand,
    result: Operand,
    window: KernelWindow,
    **fields: Any,
) -> None:
    height, width = window.rows.size, window.columns.size
    require(
        height <= MAX_POOL_HEIGHT and height * width <= MAX_POOL_AREA,
        f"its kernel is {height}x{width}; the limit is {MAX_POOL_HEIGHT} rows "
        f"and {MAX_POOL_AREA:,} places",
    )
    is_average = kind == "AVERAGE_POOL_2D"
    require(
        not (is_average and window.is_padded) or max(height, width) <= MAX_PADDED_AVERAGE_SIDE,
        f"an average with padding may span {MAX_PADDED_AVERAGE_SIDE} rows and columns at most",
    )
    is_exact = context.has(Feature.LONG_SCALING) or source.dtype.bits == 8
    require(
        is_exact or not is_average or window.taps <= MOST_AVERAGED,
        f"an average of 16-bit values may span {MOST_AVERAGED:,} places at most",
    )
    emit_windowed(context, kind, source, result, window, rounding=Rounding.NATURAL, **fields)
