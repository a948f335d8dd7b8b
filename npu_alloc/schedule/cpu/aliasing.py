"""This module finds nests: tensors that can lie inside others, so that a copy moves nothing.

The inputs of a CONCATENATION lie where they will land, and a SLICE lies where it already is. Every
byte of a nest is given one value in a run, so its members cannot harm each other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from tflite_frontend.ir.program import Program
from tflite_frontend.ir.simplify import have_same_encoding
from tflite_frontend.model.graph import DataType, Operator, Tensor

Nests = dict[int, tuple[int, int]]
"""`Nests` maps a tensor to the outermost tensor that it lies in, and to its offset there."""


def find_nests(
    program: Program,
    alignment: int,
    may_nest: Callable[[int], bool],
    may_hold: Callable[[int], bool],
    only_stripes: bool = False,
) -> Nests:
    """Return the program's nests. Every member must pass `may_nest`, but a SLICE's source only
    `may_hold`. A tensor with a choice goes into its first CONCATENATION, as that saves the most."""
    passes = (item for body in program.bodies for item in body)
    operators = [p.stock for p in passes if p.stock and (p.is_stripe or not only_stripes)]
    parents: Nests = {}
    for find, may_be_outer in (concatenated_parts, may_nest), (sliced_parts, may_hold):
        for op in (op for op in operators if len(op.outputs) == 1):
            for *pair, offset in find(op, program.tensors):
                pair = inner, outer = [program.owner(tensor) for tensor in pair]
                is_working = all(map(program.needs_arena, pair)) and program.state.isdisjoint(pair)
                is_free = inner not in parents and may_nest(inner) and may_be_outer(outer)
                if is_working and is_free and not offset % alignment:
                    parents[inner] = outer, offset
    return {tensor: _outermost(parents, tensor) for tensor in parents}


def _outermost(parents: Nests, tensor: int) -> tuple[int, int]:
    start = 0
    while tensor in parents:
        tensor, offset = parents[tensor]
        start += offset
    return tensor, start


def concatenated_parts(op: Operator, tensors: Sequence[Tensor]) -> Iterator[tuple[int, int, int]]:
    """Yield (input, output, offset) for each input that a CONCATENATION copies unchanged."""
    if op.kind != "CONCATENATION" or op.options.get("fused_activation_function", "NONE") != "NONE":
        return
    result, parts = tensors[op.outputs[0]], [tensors[index] for index in op.present_inputs]
    starts = [0, *accumulate(part.size_bytes for part in parts)]
    is_end_to_end = math.prod(result.shape[: op.options.get("axis", 0)]) == 1
    if is_end_to_end and starts[-1] == result.size_bytes and _have_one_encoding(result, *parts):
        for index, start in zip(op.present_inputs, starts, strict=False):
            yield index, op.outputs[0], start


def sliced_parts(op: Operator, tensors: Sequence[Tensor]) -> Iterator[tuple[int, int, int]]:
    """Yield (output, input, offset) if the operator is a SLICE of adjacent bytes."""
    if op.kind != "SLICE" or len(op.present_inputs) != 3:
        return
    source, begin, _, result = (tensors[index] for index in op.present_inputs + op.outputs)
    is_known = begin.is_constant and not begin.is_sparse and begin.shape == (len(source.shape),)
    if not is_known or begin.dtype not in (DataType.INT32, DataType.INT64):
        return
    if len(result.shape) != len(source.shape) or not _have_one_encoding(source, result):
        return
    first = last = 0
    for start, size, whole in zip(begin.values().tolist(), result.shape, source.shape, strict=True):
        if start < 0 or start + size > whole:
            return
        first, last = first * whole + start, last * whole + start + size - 1
    if last - first + 1 == result.elements:
        yield op.outputs[0], op.present_inputs[0], first * source.dtype.bits // 8


def _have_one_encoding(first: Tensor, *others: Tensor) -> bool:
    return first.dtype.bits >= 8 and all(have_same_encoding(first, other) for other in others)
