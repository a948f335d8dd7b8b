"""This module lowers operators that pick elements along an axis by a list that is known ahead:
MIRROR_PAD, REVERSE_V2 and most GATHERs. Each run of evenly rising indices is one strided copy."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, product

import numpy as np

from tflite_frontend.model.graph import DataType

from .arithmetic import require
from .context import INT32, Context
from .copying import copy, pick_channels
from .movement import normalise_axis, raw_operands
from .operand import Operand

_Run = tuple[slice, slice]
"""A `_Run` has some evenly rising indices of the input, and their places in the output."""
_MOST_COPIES_AT_ONCE = 16
_MOST_RUNS = 256
"""More copies than this along an axis take more flash for their commands than they are worth."""
_TOO_MANY_RUNS = f"it would take over {_MOST_RUNS} copies along an axis"
_MOST_PICKED_CHANNELS = 1024
_REFLECT, _SYMMETRIC = 0, 1


def lower_mirror_pad(context: Context) -> None:
    source, result = raw_operands(context, wide=INT32)
    amounts = context.integers(1, "paddings", 2 * len(source.shape))
    mode = context.option("mode", _REFLECT)
    require(mode in (_REFLECT, _SYMMETRIC), f"its mode {mode} is unknown")
    repeats_edge = mode == _SYMMETRIC
    picks = {}
    for axis, size in enumerate(source.shape):
        before, after = amounts[2 * axis : 2 * axis + 2]
        require(max(before, after) < size + repeats_edge, "it mirrors more than there is")
        if before or after:
            places, edges = np.arange(size), (before, after)
            picks[axis] = np.pad(places, edges, "symmetric" if repeats_edge else "reflect").tolist()
    emit_gathers(context, source, picks, result)


def lower_reverse(context: Context) -> None:
    source, result = raw_operands(context)
    axes = (normalise_axis(axis, len(source.shape)) for axis in context.integers(1, "axes"))
    emit_gathers(context, source, {a: range(source.shape[a])[::-1] for a in axes}, result)


def emit_reversal(context: Context, source: Operand, axis: int, result: Operand) -> None:
    """Reverse one axis. A long one is cut into blocks, whose order is reversed first, and then the
    elements of all of them together. That takes about twice the root of its size in copies."""
    size = source.shape[axis]
    if size <= _MOST_RUNS:
        emit_gathers(context, source, {axis: range(size)[::-1]}, result)
        return
    length = math.isqrt(size)
    count, spare = divmod(size, length)
    context.require_room_for(parts := count + length + spare)
    end, ahead = size - spare, (slice(None),) * axis
    blocks = context.temporary("blocks", source.along(axis, 0, end).shape, source.dtype)
    for start in range(0, end, length):
        block = blocks.along(axis, end - start - length, end - start)
        copy(context, source.along(axis, start, start + length), block, parts)
    for n in range(length):
        taken, placed = slice(length - 1 - n, None, length), slice(spare + n, None, length)
        copy(context, blocks[(*ahead, taken)], result[(*ahead, placed)], parts)
    for n in range(spare):
        copy(
            context, source.along(axis, size - 1 - n, size - n), result.along(axis, n, n + 1), parts
        )


def emit_gathers(
    context: Context, source: Operand, picks: Mapping[int, Sequence[int]], result: Operand
) -> None:
    """Pick the listed elements along each axis, with a copy for each choice of one run on each. If
    that takes many, or a convolution does better, the innermost axis is done first by itself."""
    rank = len(source.shape)
    result = result.reshape(*(len(picks.get(n, range(source.shape[n]))) for n in range(rank)))
    runs = [_listed_runs(picks[n]) if n in picks else [(slice(None),) * 2] for n in range(rank)]
    can_convolve = rank - 1 in picks and _is_worth_convolving(source, result, runs[-1])
    runs[-2:] = map(_paired, runs[-2:])  # Rows that lie far apart would not suit a cascade.
    count, inner = math.prod(map(len, runs)), max(picks, default=0)
    if len(picks) > 1 and (count > _MOST_COPIES_AT_ONCE or can_convolve):
        shape = (*source.shape[:inner], *result.shape[inner:])
        between = context.temporary(f"axis_{inner}", shape, source.dtype)
        emit_gathers(context, source, {inner: picks[inner]}, between)
        emit_gathers(context, between, {n: picks[n] for n in picks if n != inner}, result)
    elif can_convolve:
        pick_channels(context, source, result, picks[inner])
    else:
        require(count <= _MOST_RUNS, _TOO_MANY_RUNS)
        for choice in product(*runs):
            taken, placed = (tuple(run[side] for run in choice) for side in (0, 1))
            copy(context, source[taken], result[placed], count)


def _is_worth_convolving(source: Operand, result: Operand, runs: Sequence[_Run]) -> bool:
    """Return whether a convolution should pick the channels, as copies of single ones are slow."""
    return (
        (len(runs) > 2 or any(taken.step > 1 for taken, _ in runs))
        and source.dtype is not DataType.INT32
        and max(source.shape[-1], result.shape[-1]) <= _MOST_PICKED_CHANNELS
        and source.elements > source.shape[-1]
    )


def _paired(runs: list[_Run]) -> list[_Run]:
    """Join single elements at the two ends into runs of two, such as the borders of a row."""
    pairs = []
    while len(runs) > 1:
        (first, start), (last, end) = runs[0], runs[-1]
        if start.stop - start.start > 1 or end.stop - end.start > 1 or first.start >= last.start:
            break
        taken = slice(first.start, last.stop, last.start - first.start)
        pairs.append((taken, slice(start.start, end.stop, end.start - start.start)))
        runs = runs[1:-1]
    return runs + pairs


def _listed_runs(indices: Sequence[int]) -> list[_Run]:
    """Stop at a count of runs that neither copies nor a convolution could take."""
    runs = list(islice(_runs(indices), _MOST_PICKED_CHANNELS + 1))
    require(len(runs) <= _MOST_PICKED_CHANNELS, _TOO_MANY_RUNS)
    return runs


def _runs(indices: Sequence[int]) -> Iterator[_Run]:
    start = 0
    while start < len(indices):
        stop = start + 1
        step = max(indices[stop] - indices[start], 1) if stop < len(indices) else 1
        while stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        yield slice(indices[start], indices[stop - 1] + 1, step), slice(start, stop)
        start = stop
