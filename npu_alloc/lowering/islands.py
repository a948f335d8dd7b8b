"""This module takes float islands to the NPU: elementwise float operators between 8-bit tensors.

An island with one input is a table of its 256 results. One that multiplies or divides by a function
of a second input is a product with a factor from a table, if some factor gives the reference's
result for every one of the 65,536 pairs. An island stays on the CPU if the reference's result is
undefined for an input that can occur, or if it could depend on the C library.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Operator, Subgraph, Tensor

from . import float_kernels
from .arithmetic import Affine, Rescale, Rounding, limits_of, require
from .context import Context
from .elementwise import emit_binary, emit_unary
from .operand import Operand
from .tables import Reals, rounded

_BYTES = (DataType.INT8, DataType.UINT8)
_LEVELS = 256
_DEFINED = 1 << 30  # Beyond this, the reference's conversion to an integer can overflow.


@frozen
class Island:
    sources: tuple[int, ...]
    operators: frozenset[int]
    """These are the positions of the operators before the one that ends the island."""
    values: Reals
    """The last axis is the level of the last source. With two sources, the first is the other's."""


def find_islands(graph: Subgraph, state: frozenset[int]) -> dict[int, Island]:
    """Return each island by the position of its last operator. Its values are the output's."""
    if not any(op.kind in ("DEQUANTIZE", "CAST") for op in graph.operators):
        return {}
    finder, islands = _Finder(graph), {}
    with np.errstate(all="ignore"):
        for position, op in enumerate(graph.operators):
            is_plain = state.isdisjoint(op.present_inputs + op.outputs) and None not in op.inputs
            if is_plain and len(op.outputs) == 1 and (island := finder.follow(position, op)):
                islands[position] = island
    return islands


class _Finder:
    def __init__(self, graph: Subgraph) -> None:
        self._tensors = graph.tensors
        self._makers = {index: op for op in graph.operators for index in op.outputs}
        self._floats: dict[int, Island] = {}

    def follow(self, position: int, op: Operator) -> Island | None:
        """Extend an island by an operator, and return it if that is its last."""
        result, source = self._tensors[op.outputs[0]], (*op.present_inputs, -1)[0]
        if result.dtype is DataType.FLOAT32:
            is_start = op.kind in ("DEQUANTIZE", "CAST")
            found = self._start(op, source) if is_start else self._apply(op, result)
            if found:
                self._floats[op.outputs[0]] = replace(found, operators=found.operators | {position})
        elif source in self._floats and result.dtype in _BYTES and op.kind in ("QUANTIZE", "CAST"):
            return _ended(self._floats[source], op, result)
        return None

    def _start(self, op: Operator, source: int) -> Island | None:
        tensor = self._tensors[source]
        affine = Affine() if op.kind == "CAST" else _affine(tensor)
        if tensor.dtype not in _BYTES or tensor.is_constant or not affine:
            return None
        least, most = limits_of(tensor.dtype)
        levels = np.arange(least, most + 1).clip(self._least_level(source))
        reals = (affine.scale * (levels - affine.zero_point)).astype(np.float32)
        return Island((source,), frozenset(), np.tile(reals, (3, 1)))

    def _least_level(self, index: int) -> int:
        """Return a bound on a tensor's values. A divisor often has a constant added to avoid 0."""
        tensor, op = self._tensors[index], self._makers.get(index)
        least, result = limits_of(tensor.dtype)[0], _affine(tensor)
        if not op or op.kind != "ADD" or not result:
            return least
        if op.options.get("fused_activation_function", "NONE") not in ("NONE", "RELU"):
            return least
        total = 0.0
        for operand in (self._tensors[index] for index in op.present_inputs):
            if operand.dtype is not tensor.dtype or operand.is_sparse or not operand.elements:
                return least
            if not (affine := _affine(operand)):
                return least
            level = int(operand.values().min()) if operand.is_constant else least
            total += affine.scale * (level - affine.zero_point)
        steps = np.floor(total / result.scale) + result.zero_point - 1  # One is for the rounding.
        return int(np.clip(steps, least, least + _LEVELS - 1))

    def _apply(self, op: Operator, result: Tensor) -> Island | None:
        parts = [self._floats[index] for index in op.present_inputs if index in self._floats]
        if op.kind not in float_kernels.KINDS or not parts:
            return None
        operands = []
        for index in op.present_inputs:
            tensor = self._tensors[index]
            is_scalar = tensor.is_constant and not tensor.is_sparse and tensor.elements == 1
            if index in self._floats and tensor.elements == result.elements:
                operands.append(self._floats[index].values)
            elif is_scalar and tensor.dtype is DataType.FLOAT32:
                operands.append(tensor.values().reshape(1))
            else:
                return None
        sources = parts[0].sources
        if parts[-1].sources != sources:
            sources += parts[-1].sources
            if len(sources) > 2 or op.kind not in ("MUL", "DIV"):
                return None
            operands[0] = operands[0].T[:, :, None]
        values = float_kernels.apply(op, operands)
        operators = frozenset[int]().union(*(part.operators for part in parts))
        return None if values is None else Island(sources, operators, values)


def _affine(tensor: Tensor) -> Affine | None:
    scaling = tensor.scaling
    return Affine(*scaling) if scaling and abs(scaling[1]) <= _LEVELS else None


def _ended(island: Island, op: Operator, result: Tensor) -> Island | None:
    least, most = limits_of(result.dtype)
    if op.kind == "CAST":
        levels = np.trunc(island.values)
        is_defined = ((least <= levels) & (levels <= most)).all()
    elif affine := _affine(result):
        steps = rounded(island.values / np.float32(affine.scale))
        levels = (steps + np.float32(affine.zero_point)).clip(least, most)
        is_defined = (np.abs(steps) < _DEFINED).all()
    else:
        return None
    is_sure = (levels == levels[..., :1, :]).all()
    return replace(island, values=levels[..., 0, :]) if is_defined and is_sure else None


def lower_island(context: Context, island: Island) -> None:
    """Emit an island. The context's operator has the island's sources as its inputs."""
    result = context.output(quantized=False)
    sources = [
        context.input(n, quantized=False).reshape(*result.shape) for n in range(len(island.sources))
    ]
    levels = island.values.astype(np.int64)
    if sources[1:]:
        _emit_product(context, sources[0], sources[1], result, levels)
        return
    least, most = result.limits
    is_same = (levels == np.arange(least, most + 1)).all()
    table = None if is_same else context.constant("table", levels, result.dtype).tensor
    emit_unary(context, "COPY", _counted_from(sources[0], least), result, table=table)


def _counted_from(operand: Operand, least: int) -> Operand:
    """Give an operand the zero point with which its lowest value is read as `least`."""
    return replace(operand, affine=Affine(1.0, operand.limits[0] - least))


def _emit_product(
    context: Context, first: Operand, second: Operand, result: Operand, levels: NDArray[np.int64]
) -> None:
    """Emit (first - zero) * factor[second] >> shift, which must give all of `levels`."""
    zero = _affine(context.tensor(first.tensor)) or Affine()
    row = zero.zero_point - first.limits[0]
    require(0 <= row < _LEVELS, "its zero point is out of range")
    offset, values = int(levels[row, 0]), np.arange(_LEVELS) - row
    factors, shift = _factors(values, levels - offset, [n - offset for n in result.limits])
    wide = context.temporary("values", result.shape, DataType.INT32)
    looked_up = context.temporary("factors", result.shape, DataType.INT32)
    centred = replace(first, affine=Affine(1.0, zero.zero_point))
    emit_binary(context, "SUB", centred, context.scalar(0, first.dtype), wide)
    table = context.constant("factors", factors, DataType.INT32).tensor
    operands = _counted_from(second, -128), context.scalar(0, second.dtype)
    emit_binary(context, "SUB", *operands, looked_up, table=table, clamp=(-128, 127))
    scaled = replace(result, affine=Affine(1.0, offset))
    rescale = Rescale(1, shift)
    emit_binary(context, "MUL", wide, looked_up, scaled, rescale=rescale, rounding=Rounding.NATURAL)


def _factors(
    values: NDArray[np.int64], wanted: NDArray[np.int64], limits: list[int]
) -> tuple[NDArray[np.int64], int]:
    """Return the 32-bit factor of each column of `wanted`, and the shift of their products."""
    with np.errstate(all="ignore"):
        below = np.where(wanted > limits[0], wanted - 0.5, -np.inf) / values[:, None]
        above = np.where(wanted < limits[1], wanted + 0.5, np.inf) / values[:, None]
    lows, highs = np.sort([below, above], axis=0)[:, values != 0].clip(-_LEVELS, _LEVELS)
    middles = (lows.max(0) + highs.min(0)) / 2
    shift = 30 - max(int(np.frexp(np.abs(middles).max())[1]), 0)
    factors = np.rint(middles * 2.0**shift).astype(np.int64)
    products = (values[:, None] * factors + (1 << shift - 1) >> shift).clip(*limits)
    require((products == wanted).all(), "no factor gives all its results")
    return factors, shift
