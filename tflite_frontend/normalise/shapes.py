"""This module works out the shapes of an operator's outputs from its operands and options.

LiteRT works shapes out anew when it loads a model, but TFLite Micro and an NPU take those that the
file stores. A converter stores 1 for any size that depends on a dynamic batch, so the two can
differ, and kernels then compute on the wrong elements. `check_shapes` refuses such a model, and
every later stage relies on that. Each kind of operator has a rule in `_RULES`, which returns the
shapes of its outputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest

from ..ir.operations import Slide
from ..model.errors import ModelError
from ..model.graph import DataType, Model, Operator, Shape, Tensor, operator_name


class Contradiction(ValueError):
    """An operator's operands fit no output. The message completes a sentence about it."""


class _Unknown(Exception):
    """The shapes depend on values that only a run has, or on a missing operand."""


def check_shapes(model: Model) -> None:
    """Raise `ModelError` for the first operator whose stored shapes are not those that it makes."""
    main = model.subgraphs[0]
    dynamic_batches = int(any(-1 in main.tensors[index].shape_signature for index in main.inputs))
    for number, graph in enumerate(model.subgraphs):
        for position, op in enumerate(graph.operators):
            stored = [graph.tensors[index] for index in op.outputs]
            if any(tensor.shape_signature.count(-1) > dynamic_batches for tensor in stored):
                continue  # The file admits that it does not know the size, and is never written.
            try:
                check_outputs(op, graph.tensors)
            except Contradiction as error:
                raise ModelError(
                    f"its shapes contradict each other: {operator_name(graph, number, position)} "
                    f"{error}. Export the model again with fixed shapes; in Keras, give its input "
                    "batch_size=1."
                ) from None


def output_shapes(op: Operator, tensors: Sequence[Tensor]) -> list[Shape] | None:
    """Return each output's shape, or None if unknown. Raise `Contradiction` if none can fit."""
    if op.kind not in _RULES or op.opaque_options or not op.outputs:
        return None
    try:
        return _RULES[op.kind](_Operands(op, tensors))
    except _Unknown:
        return None


def check_outputs(op: Operator, tensors: Sequence[Tensor]) -> None:
    """Raise `Contradiction` if the operator makes other shapes than its outputs have."""
    if (shapes := output_shapes(op, tensors)) is None:
        return
    stored = [tensors[index] for index in op.outputs]
    require(len(shapes) == len(stored), f"makes {len(shapes)} outputs, but lists {len(stored)}")
    for tensor, shape in zip(stored, shapes, strict=True):
        # Converters disagree on axes of size 1, which matter only to a kernel that walks an image.
        is_alike = op.kind not in _IMAGE_KINDS and _squeezed(shape) == _squeezed(tensor.shape)
        fault = f"makes {list(shape)}, but the file gives {tensor.name!r} the shape"
        require(is_alike or shape == tensor.shape, f"{fault} {list(tensor.shape)}")


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def require(condition: object, fault: str) -> None:
    """Raise `Contradiction` unless the condition holds."""
    if not condition:
        raise Contradiction(fault)


class _Operands:
    """`_Operands` gives a rule one operator's inputs and options, and checks them as it does."""

    def __init__(self, op: Operator, tensors: Sequence[Tensor]) -> None:
        self.kind, self.options, self.output_count = op.kind, op.options, len(op.outputs)
        self.stored_shape = tensors[op.outputs[0]].shape
        self.inputs = [None if index is None else tensors[index] for index in op.inputs]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        if position >= len(self.inputs) or (tensor := self.inputs[position]) is None:
            raise _Unknown
        return tensor

    def shape(self, position: int, *ranks: int) -> Shape:
        """Return an input's shape, which must have one of the `ranks` if any are given."""
        tensor = self.tensor(position)
        if ranks and len(tensor.shape) not in ranks:
            raise Contradiction(
                f"takes a tensor of rank {' or '.join(map(str, ranks))}, but {tensor.name!r} has "
                f"the shape {list(tensor.shape)}"
            )
        return tensor.shape

    def shapes(self) -> list[Shape]:
        return [self.shape(position) for position in range(max(len(self.inputs), 1))]

    def is_integer_constant(self, position: int) -> bool:
        tensor = self.tensor(position)
        is_index = tensor.dtype in (DataType.INT32, DataType.INT64)
        return tensor.is_constant and is_index and not tensor.is_sparse

    def integers(self, position: int, count: int | None = None) -> list[int]:
        """Return the values of a constant input, which must number `count` if that is given."""
        if not self.is_integer_constant(position):
            raise _Unknown
        tensor = self.tensor(position)
        require(count in (None, tensor.elements), f"needs {count} values in {tensor.name!r}")
        values: list[int] = tensor.values().ravel().tolist()
        return values

    def positive_option(self, option: str, default: int = 0) -> int:
        value = self.options.get(option, default)
        require(value > 0, f"has a {option} of {value}")
        return int(value)

    def check_bias(self, position: int, channels: int) -> None:
        if self.has(position):
            count = self.tensor(position).elements
            require(count == channels, f"has {count} biases for {channels} channels")


def _checked_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"names axis {axis} of a tensor of rank {rank}")
    return axis % rank


def _replace_axis(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    sizes = [set(axis) - {1} for axis in zip_longest(*(s[::-1] for s in shapes), fillvalue=1)]
    listed = " and ".join(str(list(shape)) for shape in shapes)
    require(all(len(axis) < 2 for axis in sizes), f"cannot broadcast {listed}")
    return tuple(min(axis, default=1) for axis in reversed(sizes))


def _reshape(op: _Operands) -> list[Shape]:
    """Return the stored shape, which the runtime takes, if it has the input's element count."""
    source, result = op.shape(0), op.stored_shape
    fault = f"cannot give the elements of {list(source)} the shape {list(result)}"
    require(math.prod(source) == math.prod(result), fault)
    return [result]


def _windowed(op: _Operands, kernel: Sequence[int], channels: int) -> list[Shape]:
    """Return the shape that a kernel of those rows and columns makes as it slides over input 0."""
    batch, *sizes, _ = op.shape(0, 4)
    counts = []
    for size, taps, side in zip(sizes, kernel, "hw", strict=True):
        stride = op.positive_option(f"stride_{side}")
        slide = Slide(taps, stride, op.positive_option(f"dilation_{side}_factor", 1))
        padding = slide.same_padding(size) if op.options.get("padding") == "SAME" else 0
        counts.append(max((size + padding - slide.extent) // stride + 1, 0))
    return [(batch, *counts, channels)]


def _convolution(op: _Operands) -> list[Shape]:
    depth, weights = op.shape(0, 4)[3], op.shape(1, 4)
    if op.kind == "CONV_2D":
        channels, groups = weights[0], depth // max(weights[3], 1)
        fits = groups * weights[3] == depth
    else:
        channels, groups, fits = weights[3], depth, weights[0] == 1
    fault = f"has weights of {list(weights)} for {depth} input channels"
    require(fits and channels % max(groups, 1) == 0, fault)
    op.check_bias(2, channels)
    return _windowed(op, weights[1:3], channels)


def _pool(op: _Operands) -> list[Shape]:
    kernel = op.positive_option("filter_height"), op.positive_option("filter_width")
    return _windowed(op, kernel, op.shape(0, 4)[3])


def _rows_and_columns(shape: Sequence[int]) -> Shape:
    """Return axes 1 and 2 of an image's shape, with 1 for any that it lacks."""
    return (*shape, 1, 1, 1)[1:3]


def _transposed_convolution(op: _Operands) -> list[Shape]:
    weights, (batch, *_, depth) = op.shape(1, 4), op.shape(2, 4)
    require(weights[3] == depth, f"has weights of {list(weights)} for {depth} input channels")
    op.check_bias(3, weights[0])
    asked = op.integers(0, 4) if op.is_integer_constant(0) else op.stored_shape
    return [(batch, *_rows_and_columns(asked), weights[0])]


def _fully_connected(op: _Operands) -> list[Shape]:
    """Return a row of units for each input row. The runtime takes any leading axes that fit."""
    source, (units, depth) = op.shape(0), op.shape(1, 2)
    rows, spare = divmod(math.prod(source), max(depth, 1))
    require(not spare, f"has weights of {[units, depth]} for an input of {list(source)}")
    op.check_bias(2, units)
    if math.prod(op.stored_shape[:-1]) == rows:
        return [(*op.stored_shape[:-1], units)]
    return [(*source[:-1], units) if op.options.get("keep_num_dims") else (rows, units)]


def _matrix_product(op: _Operands) -> list[Shape]:
    left, right = op.shape(0), op.shape(1)
    require(min(len(left), len(right)) > 1, "is not given two matrices")
    rows, inner = (left[-1], left[-2]) if op.options.get("adj_x") else left[-2:]
    depth, columns = (right[-1], right[-2]) if op.options.get("adj_y") else right[-2:]
    require(inner == depth, f"cannot multiply {list(left)} by {list(right)}")
    return [(*broadcast_shape([left[:-2], right[:-2]]), rows, columns)]


def _lstm(op: _Operands) -> list[Shape]:
    """Return an output for each time step of the sequence, as wide as the LSTM's state."""
    return [(*op.shape(0, 3)[:2], op.shape(8, 2)[1])]


def _svdf(op: _Operands) -> list[Shape]:
    return [(op.shape(0, 2)[0], op.shape(1, 2)[0] // op.positive_option("rank"))]


def _reduction(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    axes = {_checked_axis(axis, len(source)) for axis in op.integers(1)} if source else set()
    if op.options.get("keep_dims"):
        return [tuple(1 if n in axes else size for n, size in enumerate(source))]
    return [tuple(size for n, size in enumerate(source) if n not in axes)]


def _resize(op: _Operands) -> list[Shape]:
    batch, *_, channels = op.shape(0, 4)
    is_stated = op.has(1) and op.is_integer_constant(1)
    sizes = op.integers(1, 2) if is_stated else _rows_and_columns(op.stored_shape)
    return [(batch, *sizes, channels)]


def _concatenation(op: _Operands) -> list[Shape]:
    first, *_ = shapes = op.shapes()
    axis = _checked_axis(op.options.get("axis", 0), max(len(first), 1))
    other_axes = _replace_axis(first, axis)
    for shape in shapes:
        is_alike = len(shape) == len(first) and _replace_axis(shape, axis) == other_axes
        require(is_alike, f"cannot join {list(first)} and {list(shape)} along axis {axis}")
    return [_replace_axis(first, axis, sum((*shape, 1)[axis] for shape in shapes))]


def _pack(op: _Operands) -> list[Shape]:
    first, *_ = shapes = op.shapes()
    for shape in shapes:
        is_alike = _squeezed(shape) == _squeezed(first)
        require(is_alike, f"cannot stack {list(first)} and {list(shape)}")
    require(op.positive_option("values_count") == len(shapes), "miscounts its inputs")
    axis = _checked_axis(op.options.get("axis", 0), len(first) + 1)
    return [(*first[:axis], len(shapes), *first[axis:])]


def _unpack(op: _Operands) -> list[Shape]:
    source, count = op.shape(0), op.output_count
    axis = _checked_axis(op.options.get("axis", 0), len(source))
    require(source[axis] == count, f"cannot cut {list(source)} in {count} parts")
    require(op.positive_option("num") == count, "miscounts its outputs")
    return [_replace_axis(source, axis)] * count


def _split(op: _Operands) -> list[Shape]:
    is_even, count = op.kind == "SPLIT", op.output_count
    source = op.shape(1 if is_even else 0)
    axis = _checked_axis(op.integers(0 if is_even else 2, 1)[0], len(source))
    sizes = [source[axis] // count] * count if is_even else op.integers(1, count)
    rest = source[axis] - sum(sizes) - 1  # A size of -1 stands for what the others leave.
    sizes = [rest if size == -1 else size for size in sizes]
    require(sum(sizes) == source[axis], f"cannot cut {list(source)} in parts of {sizes}")
    return [_replace_axis(source, axis, size) for size in sizes]


def _slice(op: _Operands) -> list[Shape]:
    source, sizes = op.shape(0), []
    begins, asked = op.integers(1, len(source)), op.integers(2, len(source))
    for length, begin, size in zip(source, begins, asked, strict=True):
        sizes.append(length - begin if size == -1 else size)
        require(0 <= begin <= length - sizes[-1], f"cuts beyond its input of {list(source)}")
    return [tuple(sizes)]


def _strided_slice(op: _Operands) -> list[Shape]:
    source, begins = list(op.shape(0)), op.integers(1)
    ends, steps = (op.integers(position, len(begins)) for position in (2, 3))
    if op.options.get("ellipsis_mask") or op.options.get("offset"):
        raise _Unknown

    def is_set(mask: str, bit: int) -> bool:
        return bool(op.options.get(mask, 0) >> bit & 1)

    sizes = []
    for n, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if is_set("new_axis_mask", n):
            sizes.append(1)
            continue
        require(source and step, "cuts more axes than its input has, or by a stride of 0")
        indices = range(source.pop(0))
        if not is_set("shrink_axis_mask", n):
            start = None if is_set("begin_mask", n) else begin
            stop = None if is_set("end_mask", n) else end
            sizes.append(len(indices[start:stop:step]))
    return [(*sizes, *source)]


def _transpose(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    order = [_checked_axis(axis, len(source)) for axis in op.integers(1, len(source))]
    require(len(set(order)) == len(order), "repeats an axis")
    return [tuple(source[axis] for axis in order)]


def _pad(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    amounts = op.integers(1, 2 * len(source))
    require(min(amounts, default=0) >= 0, "pads by a negative amount")
    return [tuple(map(sum, zip(source, amounts[::2], amounts[1::2], strict=True)))]


def _tile(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    return [tuple(map(math.prod, zip(source, op.integers(1, len(source)), strict=True)))]


def _gather(op: _Operands) -> list[Shape]:
    source, indices = op.shape(0), op.shape(1)
    axis = _checked_axis(op.options.get("axis", 0), len(source))
    return [_replace_axis(source, axis, *indices[op.options.get("batch_dims", 0) :])]


def _gather_nd(op: _Operands) -> list[Shape]:
    *leading, depth = op.shape(1) or (0,)
    return [(*leading, *op.shape(0)[depth:])]


def _batch_and_space(op: _Operands) -> list[Shape]:
    """Pad each axis and deal it out to the batch, or for BATCH_TO_SPACE_ND gather and crop."""
    batch, *sizes, channels = op.shape(0, 3, 4)
    blocks, margins = op.integers(1, len(sizes)), op.integers(2, 2 * len(sizes))
    fault = f"has blocks of {blocks} and margins of {margins}"
    require(min(blocks) > 0 and min(margins) >= 0, fault)
    axes = list(zip(sizes, blocks, margins[::2], margins[1::2], strict=True))
    if op.kind == "BATCH_TO_SPACE_ND":
        images, spare = divmod(batch, math.prod(blocks))
        require(not spare, f"cannot deal a batch of {batch} out to blocks of {blocks}")
        return [(images, *(size * block - a - b for size, block, a, b in axes), channels)]
    counts, spares = zip(*(divmod(size + a + b, block) for size, block, a, b in axes), strict=True)
    require(not any(spares), f"cannot cut its padded input in blocks of {blocks}")
    return [(batch * math.prod(blocks), *counts, channels)]


def _depth_and_space(op: _Operands) -> list[Shape]:
    source, block = op.shape(0, 4), op.positive_option("block_size")
    batch, rows, columns, channels = source
    if op.kind == "DEPTH_TO_SPACE":
        shape = batch, rows * block, columns * block, channels // block**2
    else:
        shape = batch, rows // block, columns // block, channels * block**2
    fault = f"cannot cut {list(source)} in blocks of {block}"
    require(math.prod(shape) == math.prod(source), fault)
    return [shape]


_Rule = Callable[[_Operands], list[Shape]]
_IMAGE_GROUPS: dict[str, _Rule] = {
    "CONV_2D DEPTHWISE_CONV_2D": _convolution,
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": _pool,
    "TRANSPOSE_CONV": _transposed_convolution,
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": _resize,
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": _batch_and_space,
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": _depth_and_space,
}
_OTHER_GROUPS: dict[str, _Rule] = {
    "ABS CAST CEIL COS CUMSUM DEQUANTIZE DYNAMIC_UPDATE_SLICE ELU EXP FLOOR GELU HARD_SWISH "
    "L2_NORMALIZATION LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_NOT "
    "LOGISTIC NEG QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 ROUND RSQRT "
    "SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE": lambda op: [op.shape(0)],
    "ADD ADD_N ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS "
    "LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL POW PRELU "
    "SELECT_V2 SQUARED_DIFFERENCE SUB": lambda op: [broadcast_shape(op.shapes())],
    "EXPAND_DIMS RESHAPE SQUEEZE": _reshape,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matrix_product,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    "SVDF": _svdf,
    "ARG_MAX ARG_MIN MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM": _reduction,
    "CONCATENATION": _concatenation,
    "PACK": _pack,
    "UNPACK": _unpack,
    "SPLIT SPLIT_V": _split,
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": _transpose,
    "MIRROR_PAD PAD PADV2": _pad,
    "TILE": _tile,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "SCATTER_ND": lambda op: [tuple(op.integers(2))],
    "SELECT": lambda op: [op.shape(1)],
    "EMBEDDING_LOOKUP": lambda op: [(*op.shape(0), *op.shape(1)[1:])],
    "BROADCAST_TO": lambda op: [broadcast_shape([op.shape(0), tuple(op.integers(1))])],
    "FILL": lambda op: [tuple(op.integers(0))],
    "SHAPE": lambda op: [(len(op.shape(0)),)],
}
_IMAGE_KINDS = frozenset(kind for kinds in _IMAGE_GROUPS for kind in kinds.split())
_GROUPS = _IMAGE_GROUPS | _OTHER_GROUPS
_RULES = {kind: rule for kinds, rule in _GROUPS.items() for kind in kinds.split()}
