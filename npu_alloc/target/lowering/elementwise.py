"""Arithmetic on two operands, with broadcasting."""

from __future__ import annotations

import math
from itertools import groupby
from typing import Any

from .arithmetic import Rescale, require
from .context import Context, require_alike, require_shape
from .copying import broadcast
from .operand import Operand


def lower_binary(context: Context) -> None:
    kind = context.operator.kind
    first, second, result = context.input(0), context.input(1), context.output()
    require_alike(first.raw(), second.raw(), result.raw())
    rescale: Rescale | None = None
    if kind in ("MINIMUM", "MAXIMUM"):
        require_alike(first, second, result)
        rescale = Rescale()
    elif kind == "MUL":
        rescale = Rescale.of(first.affine.scale * second.affine.scale / result.affine.scale)
    clamp = context.fused_clamp(result)
    emit_binary(context, kind, first, second, result, rescale=rescale, clamp=clamp)


def emit_binary(
    context: Context, kind: str, first: Operand, second: Operand, result: Operand, **fields: Any
) -> None:
    """Emit an operation on whole tensors of any rank. Either may be broadcast, or both."""
    first, second, result = _to_rank_3(first, second, result)
    # The hardware broadcasts only its second operand. If neither is whole, spread out the
    # one that has all the channels, which is the quicker to copy.
    swapped = first.shape != result.shape and (
        second.shape == result.shape or second.shape[2] > first.shape[2]
    )
    if swapped:
        first, second = second, first
    if first.shape != result.shape:
        spread = context.temporary("broadcast", result.shape, first.dtype, first.affine)
        broadcast(context, first, spread)
        first = spread
    context.emit(kind, [first, second], result, swapped=swapped, **fields)


def _to_rank_3(first: Operand, second: Operand, result: Operand) -> list[Operand]:
    operands = first, second, result
    rank = max(3, *(len(operand.shape) for operand in operands))
    shapes = [(1,) * (rank - len(operand.shape)) + operand.shape for operand in operands]
    axes = list(zip(*shapes, strict=True))
    require(all(a == b or 1 in (a, b) for a, b, _ in axes), "its inputs do not broadcast")
    require_shape(result.reshape(*shapes[2]), [max(a, b) for a, b, _ in axes])
    # Keep the columns and channels as they are if the axes before them can be joined.
    joined = _joined(axes[:-2]) + axes[-2:]
    if len(joined) > 3:
        joined = _joined(axes)
    require(len(joined) <= 3, "it broadcasts along too many separate axes")
    joined = [(1, 1, 1)] * (3 - len(joined)) + joined
    return [operand.reshape(*(axis[n] for axis in joined)) for n, operand in enumerate(operands)]


def _joined(axes: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Join neighbouring axes along which the same operands are broadcast."""
    long = (axis for axis in axes if axis[2] > 1)
    runs = groupby(long, key=lambda axis: (axis[0] == 1, axis[1] == 1))
    return [tuple(map(math.prod, zip(*run, strict=True))) for _, run in runs]
