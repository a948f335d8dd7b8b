"""This module lowers GATHER and SCATTER_ND. Some NPUs copy by a list of indices in memory."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tflite_frontend.model.graph import DataType

from ..target.families.family import Feature
from .arithmetic import Unsupported, require
from .context import INDEX_TYPES, Context
from .gathering import emit_gathers
from .logic import emit_cast
from .movement import emit_padded, normalise_axis, raw_operands
from .operand import Operand

_MOST_INDICES = 0xFFFF  # A register of 16 bits counts those of one transfer.


def lower_gather(context: Context) -> None:
    """Plain copies come first, as they can be striped, or left out."""
    source, result = raw_operands(context)
    axis = normalise_axis(context.option("axis", 0), len(source.shape))
    if context.input_tensor(1).is_constant:
        listed = context.integers(1, "indices")
        require(0 <= min(listed) <= max(listed) < source.shape[axis], "an index is out of range")
    if not context.has(Feature.INDEXED_COPIES):
        _emit_by_runs(context, source, axis, result)
        return
    with suppress(Unsupported):
        _emit_by_runs(trial := replace(context, operations=[]), source, axis, result)
        context.operations.extend(trial.operations)
        return
    indices = _indices(context)
    batches = normalise_axis(context.option("batch_dims", 0), len(indices.shape) + 1)
    require(batches <= axis, "it has more batch dimensions than axes ahead of its own")
    emit_indexed(context, source, axis, indices, batches, result)


def _emit_by_runs(context: Context, source: Operand, axis: int, result: Operand) -> None:
    require(not context.option("batch_dims", 0), "it has batch dimensions")
    emit_gathers(context, source, {axis: context.integers(1, "indices")}, result)


def _indices(context: Context) -> Operand:
    if context.input_tensor(1).is_constant:
        return context.constant("indices", context.values(1, "indices"), DataType.INT32)
    indices = context.input(1, quantized=False, wide=INDEX_TYPES)
    if indices.dtype is DataType.INT32:
        return indices
    converted = context.temporary("indices", indices.shape, DataType.INT32)
    emit_cast(context, indices, converted)
    return converted


def emit_indexed(
    context: Context, source: Operand, axis: int, indices: Operand, batches: int, result: Operand
) -> None:
    """Emit a transfer for each place ahead of `axis`. Each place in the first `batches` axes has
    indices of its own."""
    lists, outer = math.prod(source.shape[:batches]), math.prod(source.shape[:axis])
    context.require_room_for(outer)
    count, length = indices.elements // lists, math.prod(source.shape[axis + 1 :])
    source = source.reshape(outer, 1, source.shape[axis], length)
    indices, result = indices.reshape(lists, 1, count, 1), result.reshape(outer, 1, count, length)
    for n in range(outer):
        for start in range(0, count, _MOST_INDICES):
            some, part = (
                one.along(1, start, start + _MOST_INDICES)
                for one in (indices[n * lists // outer], result[n])
            )
            context.emit_transfer("INDEXED_COPY", [source[n], some], part)


def lower_scatter(context: Context) -> None:
    """With constant indices, each slice of the result gathers an update, or a slice of zeros."""
    updates, result = raw_operands(context, 1)
    indices = context.values(0, "indices")
    require(indices.ndim and 0 < indices.shape[-1] <= len(result.shape), "its indices do not fit")
    sizes, places = result.shape[: indices.shape[-1]], indices.reshape(-1, indices.shape[-1])
    require(((places >= 0) & (places < sizes)).all(), "an index is out of range")
    require(len(np.unique(places, axis=0)) == len(places), "it adds up updates with the same index")
    picks = np.full(sizes, len(places))
    picks[tuple(places.T)] = np.arange(len(places))
    length = result.elements // picks.size
    extended = context.temporary("updates", (len(places) + 1, length), result.dtype)
    emit_padded(context, updates.reshape(len(places), length), extended, [(0, 1), (0, 0)], 0)
    emit_indexed(context, extended, 0, context.constant("picks", picks, DataType.INT32), 0, result)
