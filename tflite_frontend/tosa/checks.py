"""This module holds each operator to the specification's rules on types, shapes and parameters.

Later stages trust a graph only because it has passed. Each rule in `_RULES` returns its output's
shape, and restates the options that the file gives in an awkward form.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..model.errors import damaged
from ..model.graph import TOSA, DataType, Model, Operator, Shape, Tensor
from ..normalise.shapes import Contradiction, broadcast_shape, require
from . import schema
from .rescaling import Rescaling
from .schema import FORMS, bits_of

_FEATURE_ZERO_POINTS = ("input_zp", "output_zp", "a_zp", "b_zp")
_MOST_SHIFT = 62
_MOST_SCALE = 1 << 11


def checked(model: Model) -> Model:
    """Return the model with its options restated, or raise `ModelError` for its first fault."""
    (graph,), operators = model.subgraphs, []
    for op in graph.operators:
        operands = _Operands(op, graph.tensors)
        try:
            operands.check()
        except Contradiction as error:
            raise damaged(f"{op.label} #{op.number} {error}") from None
        # A cast that widens is a rescaling by 1, and can be fused as one.
        kind = TOSA + "RESCALE" if "after" in operands.options else op.kind
        operators.append(replace(op, kind=kind, options=operands.options))
    return replace(model, subgraphs=(replace(graph, operators=tuple(operators)),))


class _Operands:
    def __init__(self, op: Operator, tensors: Sequence[Tensor]) -> None:
        self.name, self.options = op.label, dict[str, Any](op.options)
        self.inputs = [tensors[index] for index in op.present_inputs]
        self.first, self.output = self.inputs[0], tensors[op.outputs[0]]

    def check(self) -> None:
        bits = [bits_of(tensor.dtype) for tensor in (self.first, self.output)]
        is_defined = f"{bits[0]}>{bits[1]}" in FORMS[self.name].types.split()
        names = ["bool" if count == 1 else f"int{count}" for count in bits]
        require(is_defined, f"cannot make {names[1]} of {names[0]}")
        if self.name != "RESCALE":
            zero_points = (v for key, v in self.options.items() if key in _FEATURE_ZERO_POINTS)
            for value in zero_points:
                _check_zero_point(value, self.first.dtype)
        shape, stored = tuple(_RULES[self.name](self)), self.output.shape
        fault = f"makes {list(shape)}, but the file gives {self.output.name!r} the shape"
        require(shape == stored, f"{fault} {list(stored)}")

    def shape(self, position: int, rank: int) -> Shape:
        tensor = self.inputs[position]
        fault = f"takes a tensor of rank {rank}, but {tensor.name!r} has the shape"
        require(len(tensor.shape) == rank, f"{fault} {list(tensor.shape)}")
        return tensor.shape

    def alike(self) -> list[Shape]:
        """Return the shapes of inputs that must have one type and one rank."""
        require(all(t.dtype is self.first.dtype for t in self.inputs), "mixes types")
        return [self.shape(n, len(self.first.shape)) for n in range(len(self.inputs))]

    def numbers(self, name: str, count: int, least: float = 0) -> Shape:
        values: Shape = self.options[name]
        require(len(values) == count, f"has {len(values)} values of {name}, not {count}")
        require(min(values, default=least) >= least, f"has a {name} below {least}")
        return values

    def axis(self) -> int:
        axis: int = self.options["axis"]
        require(0 <= axis < len(self.first.shape), f"has no axis {axis}")
        return axis


def _check_zero_point(value: int, dtype: DataType) -> None:
    is_valid = -128 <= value < 128 if dtype is DataType.INT8 else not value
    require(is_valid, f"has the zero point {value} for int{bits_of(dtype)} values")


def _windowed(op: _Operands, kernel: Sequence[int], dilations: Sequence[int]) -> list[int]:
    """Return the sizes that a kernel gives. Its last place must end with the padded input."""
    count, sizes = len(kernel), []
    pads, strides = op.numbers("pad", 2 * count), op.numbers("stride", count, 1)
    for n, size in enumerate(op.shape(0, count + 2)[1:-1]):
        room = size + sum(pads[2 * n : 2 * n + 2]) - (kernel[n] - 1) * dilations[n] - 1
        require(room % strides[n] == 0, "has a stride that does not divide its input")
        sizes.append(room // strides[n] + 1)
    return sizes


def _check_weights(op: _Operands, depth: int, channels: int) -> None:
    _, weights, bias = op.inputs
    require(op.first.shape[-1:] == (depth,), f"has weights for {depth} input channels")
    require(weights.dtype is DataType.INT8, "has weights that are neither int8 nor int4")
    _check_zero_point(op.options["weight_zp"], weights.dtype)
    require(bias.dtype is op.output.dtype, "has a bias of another type than its sums")
    require(bias.shape in ((1,), (channels,)), f"has no bias for {channels} channels")


def _convolution(op: _Operands) -> Sequence[int]:
    channels, *kernel, depth = op.shape(1, 5 if op.name == "CONV3D" else 4)
    if op.name == "DEPTHWISE_CONV2D":
        *kernel, depth, multiplier = op.inputs[1].shape
        channels = depth * multiplier
    _check_weights(op, depth, channels)
    sizes = _windowed(op, kernel, op.numbers("dilation", len(kernel), 1))
    return op.first.shape[0], *sizes, channels


def _transposed_convolution(op: _Operands) -> Sequence[int]:
    (images, *sizes, _), (channels, *kernel, depth) = op.shape(0, 4), op.shape(1, 4)
    _check_weights(op, depth, channels)
    pads, strides = op.numbers("out_pad", 4, -math.inf), op.numbers("stride", 2, 1)
    require(all(pad > -kernel[n // 2] for n, pad in enumerate(pads)), "crops a whole kernel")
    spread = ((size - 1) * strides[n] + kernel[n] for n, size in enumerate(sizes))
    return images, *(size + sum(pads[2 * n : 2 * n + 2]) for n, size in enumerate(spread)), channels


def _pool(op: _Operands) -> Sequence[int]:
    kernel, pads = op.numbers("kernel", 2, 1), op.numbers("pad", 4)
    require(all(pad < kernel[n // 2] for n, pad in enumerate(pads)), "pads a whole kernel")
    sizes = _windowed(op, kernel, (1, 1))
    return op.first.shape[0], *sizes, op.first.shape[3]


def _matrix_product(op: _Operands) -> Sequence[int]:
    (batch, rows, depth), right = op.shape(0, 3), op.alike()[1]
    require(right[:2] == (batch, depth), "has matrices that do not fit each other")
    return batch, rows, right[2]


def _elementwise(op: _Operands) -> Sequence[int]:
    return broadcast_shape(op.alike())


def _select(op: _Operands) -> Sequence[int]:
    require(all(one.dtype is op.output.dtype for one in op.inputs[1:]), "mixes types")
    return broadcast_shape([op.shape(n, len(op.first.shape)) for n in range(3)])


def _gather(op: _Operands) -> Sequence[int]:
    (batch, _, channels), indices = op.shape(0, 3), op.shape(1, 2)
    fits = op.inputs[1].dtype is DataType.INT32 and indices[0] == batch
    require(fits, "has indices that do not fit its values")
    return *indices, channels


def _multiplication(op: _Operands) -> Sequence[int]:
    (shift,) = op.numbers("shift", 1)
    require(shift <= (63 if op.first.dtype is DataType.INT32 else 0), f"has the shift {shift}")
    op.options["shift"] = shift
    return _elementwise(op)


def _table(op: _Operands) -> Sequence[int]:
    table, count = op.inputs[1], 256 if op.first.dtype is DataType.INT8 else 513
    require((table.dtype, table.shape) == (op.first.dtype, (count,)), "has a wrong table")
    return op.first.shape


def _clamp(op: _Operands) -> Sequence[int]:
    size, ends = op.first.dtype.bits // 8, [op.options[key] for key in ("min_val", "max_val")]
    require(min(map(len, ends)) >= size, "lacks its limits")
    low, high = (int.from_bytes(bytes(end[:size]), "little", signed=True) for end in ends)
    require(low <= high, f"clamps from {low} to {high}")
    op.options = {"limits": (low, high)}
    return op.first.shape


def _reduction(op: _Operands) -> Sequence[int]:
    axis, shape = op.axis(), op.first.shape
    op.options = {"axes": (axis,)}
    return *shape[:axis], *[1] * (op.name != "ARGMAX"), *shape[axis + 1 :]


def _concatenation(op: _Operands) -> Sequence[int]:
    axis, shapes = op.axis(), op.alike()
    others = {(*shape[:axis], *shape[axis + 1 :]) for shape in shapes}
    require(len(others) == 1, "joins tensors that differ along another axis")
    op.options = {"axes": (axis,)}
    return *shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]


def _reverse(op: _Operands) -> Sequence[int]:
    op.options = {"axes": (op.axis(),)}
    return op.first.shape


def _pad(op: _Operands) -> Sequence[int]:
    amounts, value = op.numbers("padding", 2 * len(op.first.shape)), op.options["pad_const"]
    require(np.array(value).astype(op.first.dtype.numpy) == value, "pads with another type")
    op.options["padding"] = pairs = tuple(zip(amounts[::2], amounts[1::2], strict=True))
    return [size + sum(pair) for size, pair in zip(op.first.shape, pairs, strict=True)]


def _reshape(op: _Operands) -> Sequence[int]:
    require(op.first.elements == op.output.elements, "changes the number of elements")
    shape: Shape = op.options.pop("shape")
    return shape[: schema.MAX_RANK + 1]


def _slice(op: _Operands) -> Sequence[int]:
    shape = op.first.shape
    starts, sizes = op.numbers("start", len(shape)), op.numbers("size", len(shape), 1)
    ends = zip(starts, sizes, shape, strict=True)
    require(all(start + size <= whole for start, size, whole in ends), "cuts past its input")
    del op.options["size"]
    return sizes


def _tile(op: _Operands) -> Sequence[int]:
    multiples = op.numbers("multiples", len(op.first.shape), 1)
    return [size * count for size, count in zip(op.first.shape, multiples, strict=True)]


def _transpose(op: _Operands) -> Sequence[int]:
    shape = op.options["seen"] = op.first.shape
    order = op.numbers("perms", len(shape))
    require(sorted(order) == list(range(len(shape))), "has no permutation of its axes")
    return [shape[axis] for axis in order]


def _resize(op: _Operands) -> Sequence[int]:
    (images, *sizes, channels), scale = op.shape(0, 4), op.numbers("scale", 4, 1)
    offsets, borders = (op.numbers(name, 2, -math.inf) for name in ("offset", "border"))
    mode = schema.NEAREST if op.first.dtype is op.output.dtype else schema.BILINEAR
    require(op.options["mode"] == mode, "has a mode that does not suit its types")
    for n, (steps, stride) in enumerate((scale[:2], scale[2:])):
        is_near = -steps <= offsets[n] < 16 * steps and -16 * steps <= borders[n] < steps
        require(is_near and steps <= _MOST_SCALE, "has a scale, offset or border out of range")
        count, spare = divmod((sizes[n] - 1) * steps - offsets[n] + borders[n], stride)
        require(not spare, "has a scale that does not divide its input")
        sizes[n] = count + 1
    return images, *sizes, channels


def _cast(op: _Operands) -> Sequence[int]:
    if bits_of(op.output.dtype) > bits_of(op.first.dtype) > 1:
        op.options = {"after": Rescaling(op.output.dtype)}
    return op.first.shape


def _rescale(op: _Operands) -> Sequence[int]:
    options, ends = op.options, (op.first, op.output)
    count = math.prod(op.first.shape[-1:]) if options["per_channel"] else 1
    multipliers, shifts = op.numbers("multiplier", count), op.numbers("shift", count)
    is_in_range = max(multipliers) < 1 << (31 if options["scale32"] else 15)
    require(is_in_range and max(shifts) <= _MOST_SHIFT, "has a multiplier or shift out of range")
    modes = schema.SINGLE_ROUND, *[schema.DOUBLE_ROUND] * options["scale32"]
    require(options["rounding_mode"] in modes, "has a rounding mode that integers lack")
    is_long = op.first.dtype is schema.INT48
    require(not (is_long and options["scale32"]), "has 32-bit multipliers for 48-bit values")
    unsigned = bool(options["input_unsigned"]), bool(options["output_unsigned"])
    is_narrow = max(tensor.dtype.bits for tensor in ends) <= 16
    require(sum(unsigned) <= is_narrow, "takes a type as unsigned that cannot be")
    zero_points = []
    for key, tensor, is_unsigned in zip(("input_zp", "output_zp"), ends, unsigned, strict=True):
        half = 1 << tensor.dtype.bits - 1
        zero_points.append(options[key] % (2 * half) - half if is_unsigned else options[key])
        if not (is_unsigned and zero_points[-1] == -half):
            _check_zero_point(zero_points[-1], tensor.dtype)
    if len(set(zip(multipliers, shifts, strict=True))) == 1:
        multipliers, shifts = multipliers[:1], shifts[:1]
    rounds_twice = options["rounding_mode"] == schema.DOUBLE_ROUND and max(shifts) > 31
    scaling = multipliers, shifts, zero_points[0], zero_points[1], rounds_twice, unsigned
    op.options = {"after": Rescaling(op.output.dtype, *scaling)}
    return op.first.shape


_GROUPS: dict[str, Callable[[_Operands], Sequence[int]]] = {
    "CONV2D CONV3D DEPTHWISE_CONV2D": _convolution,
    "TRANSPOSE_CONV2D": _transposed_convolution,
    "MATMUL": _matrix_product,
    "AVG_POOL2D MAX_POOL2D": _pool,
    "ADD SUB MAXIMUM MINIMUM ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT": _elementwise,
    "ABS CLZ NEGATE IDENTITY": _elementwise,
    "BITWISE_AND BITWISE_OR BITWISE_XOR BITWISE_NOT EQUAL GREATER GREATER_EQUAL": _elementwise,
    "LOGICAL_AND LOGICAL_OR LOGICAL_XOR LOGICAL_NOT INTDIV": _elementwise,
    "SELECT": _select,
    "GATHER": _gather,
    "MUL": _multiplication,
    "TABLE": _table,
    "CLAMP": _clamp,
    "ARGMAX REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_SUM": _reduction,
    "CONCAT": _concatenation,
    "PAD": _pad,
    "RESHAPE": _reshape,
    "REVERSE": _reverse,
    "SLICE": _slice,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "RESIZE": _resize,
    "CAST": _cast,
    "RESCALE": _rescale,
}
_RULES = {name: rule for names, rule in _GROUPS.items() for name in names.split()}
