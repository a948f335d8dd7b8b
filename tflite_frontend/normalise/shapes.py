"""Works out the shapes of an operator's outputs from its operands and options.

LiteRT works shapes out anew when it loads a model, but TFLite Micro and an NPU take those that the
file stores. A converter stores 1 for any size that depends on a dynamic batch, so the two can
differ, and kernels then compute on the wrong elements. `check_shapes` refuses such a model, and
every later stage relies on that.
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
    """Return one shape for each output, or None if they are unknown. Raises `Contradiction`."""
    if op.kind not in _RULES or op.opaque_options or not op.outputs:
        return None
    try:
        return _RULES[op.kind](_Operands(op, tensors))
    except _Unknown:
        return None


def check_outputs(op: Operator, tensors: Sequence[Tensor]) -> None:
    """Raise `Contradiction` if the operator makes other shapes than its outputs have."""
    if (made := output_shapes(op, tensors)) is None:
        return
    stored = [tensors[index] for index in op.outputs]
    _require(len(made) == len(stored), f"makes {len(made)} outputs, but lists {len(stored)}")
    for tensor, shape in zip(stored, made, strict=True):
        # Converters disagree on axes of size 1, which matter only to a kernel that walks an image.
        is_alike = op.kind not in _IMAGE_KINDS and _squeezed(shape) == _squeezed(tensor.shape)
        _require(
            is_alike or shape == tensor.shape,
            f"makes {list(shape)}, but the file gives {tensor.name!r} the shape "
            f"{list(tensor.shape)}",
        )


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise Contradiction(fault)


class _Operands:
    """What a rule may ask about one operator."""

    def __init__(self, op: Operator, tensors: Sequence[Tensor]) -> None:
        self.kind, self.options, self.outputs = op.kind, op.options, len(op.outputs)
        self.stored = tensors[op.outputs[0]].shape
        self.inputs = [None if index is None else tensors[index] for index in op.inputs]

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and self.inputs[position] is not None

    def tensor(self, position: int) -> Tensor:
        if position >= len(self.inputs) or (tensor := self.inputs[position]) is None:
            raise _Unknown
        return tensor

    def shape(self, position: int, *ranks: int) -> Shape:
        tensor = self.tensor(position)
        _require(
            not ranks or len(tensor.shape) in ranks,
            f"takes a tensor of rank {' or '.join(map(str, ranks))}, but {tensor.name!r} has the "
            f"shape {list(tensor.shape)}",
        )
        return tensor.shape

    def shapes(self) -> list[Shape]:
        return [self.shape(position) for position in range(max(len(self.inputs), 1))]

    def is_known(self, position: int) -> bool:
        tensor = self.tensor(position)
        is_index = tensor.dtype in (DataType.INT32, DataType.INT64)
        return tensor.is_constant and is_index and not tensor.is_sparse

    def integers(self, position: int, count: int | None = None) -> list[int]:
        if not self.is_known(position):
            raise _Unknown
        tensor = self.tensor(position)
        _require(count in (None, tensor.elements), f"needs {count} values in {tensor.name!r}")
        values: list[int] = tensor.values().ravel().tolist()
        return values

    def positive(self, option: str, default: int = 0) -> int:
        value = self.options.get(option, default)
        _require(value > 0, f"has a {option} of {value}")
        return int(value)

    def check_bias(self, position: int, channels: int) -> None:
        if self.has(position):
            count = self.tensor(position).elements
            _require(count == channels, f"has {count} biases for {channels} channels")


def _axis(axis: int, rank: int) -> int:
    _require(-rank <= axis < rank, f"names axis {axis} of a tensor of rank {rank}")
    return axis % rank


def _with(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return the shape with those sizes in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _broadcast_of(shapes: Sequence[Shape]) -> Shape:
    sizes = [set(axis) - {1} for axis in zip_longest(*(s[::-1] for s in shapes), fillvalue=1)]
    listed = " and ".join(str(list(shape)) for shape in shapes)
    _require(all(len(axis) < 2 for axis in sizes), f"cannot broadcast {listed}")
    return tuple(min(axis, default=1) for axis in reversed(sizes))


def _same(op: _Operands) -> list[Shape]:
    return [op.shape(0)]


def _broadcast(op: _Operands) -> list[Shape]:
    return [_broadcast_of(op.shapes())]


def _view(op: _Operands) -> list[Shape]:
    """The runtime takes a view's shape from the file, so only its count of elements is fixed."""
    source = op.shape(0)
    _require(
        math.prod(source) == math.prod(op.stored),
        f"cannot give the elements of {list(source)} the shape {list(op.stored)}",
    )
    return [op.stored]


def _windowed(op: _Operands, kernel: Sequence[int], channels: int) -> list[Shape]:
    batch, *sizes, _ = op.shape(0, 4)
    counts = []
    for size, taps, side in zip(sizes, kernel, "hw", strict=True):
        slide = Slide(
            taps, op.positive(f"stride_{side}"), op.positive(f"dilation_{side}_factor", 1)
        )
        padding = slide.same_padding(size) if op.options.get("padding") == "SAME" else 0
        counts.append(max((size + padding - slide.extent) // slide.stride + 1, 0))
    return [(batch, *counts, channels)]


def _convolution(op: _Operands) -> list[Shape]:
    depth, weights = op.shape(0, 4)[3], op.shape(1, 4)
    if op.kind == "CONV_2D":
        channels, groups = weights[0], depth // max(weights[3], 1)
        fits = groups * weights[3] == depth
    else:
        channels, groups, fits = weights[3], depth, weights[0] == 1
    _require(
        fits and channels % max(groups, 1) == 0,
        f"has weights of {list(weights)} for {depth} input channels",
    )
    op.check_bias(2, channels)
    return _windowed(op, weights[1:3], channels)


def _pool(op: _Operands) -> list[Shape]:
    kernel = op.positive("filter_height"), op.positive("filter_width")
    return _windowed(op, kernel, op.shape(0, 4)[3])


def _transposed_convolution(op: _Operands) -> list[Shape]:
    weights, (batch, *_, depth) = op.shape(1, 4), op.shape(2, 4)
    _require(weights[3] == depth, f"has weights of {list(weights)} for {depth} input channels")
    op.check_bias(3, weights[0])
    asked = op.integers(0, 4) if op.is_known(0) else op.stored
    return [(batch, *(*asked, 1, 1, 1)[1:3], weights[0])]


def _fully_connected(op: _Operands) -> list[Shape]:
    """The runtime takes any leading axes that hold the right number of rows."""
    source, (units, depth) = op.shape(0), op.shape(1, 2)
    rows, spare = divmod(math.prod(source), max(depth, 1))
    _require(not spare, f"has weights of {[units, depth]} for an input of {list(source)}")
    op.check_bias(2, units)
    kept = source[:-1] if op.options.get("keep_num_dims") else (rows,)
    return [(*(op.stored[:-1] if math.prod(op.stored[:-1]) == rows else kept), units)]


def _matrix_product(op: _Operands) -> list[Shape]:
    left, right = op.shape(0), op.shape(1)
    _require(min(len(left), len(right)) > 1, "is not given two matrices")
    rows, inner = left[-2:][:: -1 if op.options.get("adj_x") else 1]
    depth, columns = right[-2:][:: -1 if op.options.get("adj_y") else 1]
    _require(inner == depth, f"cannot multiply {list(left)} by {list(right)}")
    return [(*_broadcast_of([left[:-2], right[:-2]]), rows, columns)]


def _recurrent(op: _Operands) -> list[Shape]:
    """An LSTM over a sequence gives each step's output, which is as wide as its state."""
    return [(*op.shape(0, 3)[:2], op.shape(8, 2)[1])]


def _svdf(op: _Operands) -> list[Shape]:
    return [(op.shape(0, 2)[0], op.shape(1, 2)[0] // op.positive("rank"))]


def _reduction(op: _Operands) -> list[Shape]:
    source, keeps = op.shape(0), op.options.get("keep_dims")
    axes = {_axis(axis, len(source)) for axis in op.integers(1)} if source else set()
    return [
        tuple(1 if n in axes else size for n, size in enumerate(source) if keeps or n not in axes)
    ]


def _resize(op: _Operands) -> list[Shape]:
    batch, *_, channels = op.shape(0, 4)
    is_stated = op.has(1) and op.is_known(1)
    return [(batch, *(op.integers(1, 2) if is_stated else (*op.stored, 1, 1, 1)[1:3]), channels)]


def _concatenation(op: _Operands) -> list[Shape]:
    first, *_ = shapes = op.shapes()
    axis = _axis(op.options.get("axis", 0), max(len(first), 1))
    for shape in shapes:
        is_alike = len(shape) == len(first) and _with(shape, axis) == _with(first, axis)
        _require(is_alike, f"cannot join {list(first)} and {list(shape)} along axis {axis}")
    return [_with(first, axis, sum((*shape, 1)[axis] for shape in shapes))]


def _pack(op: _Operands) -> list[Shape]:
    first, *_ = shapes = op.shapes()
    for shape in shapes:
        is_alike = _squeezed(shape) == _squeezed(first)
        _require(is_alike, f"cannot stack {list(first)} and {list(shape)}")
    _require(op.positive("values_count") == len(shapes), "miscounts its inputs")
    axis = _axis(op.options.get("axis", 0), len(first) + 1)
    return [(*first[:axis], len(shapes), *first[axis:])]


def _unpack(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    axis = _axis(op.options.get("axis", 0), len(source))
    _require(source[axis] == op.outputs, f"cannot cut {list(source)} in {op.outputs} parts")
    _require(op.positive("num") == op.outputs, "miscounts its outputs")
    return [_with(source, axis)] * op.outputs


def _split(op: _Operands) -> list[Shape]:
    is_even = op.kind == "SPLIT"
    source = op.shape(1 if is_even else 0)
    axis = _axis(op.integers(0 if is_even else 2, 1)[0], len(source))
    sizes = [source[axis] // op.outputs] * op.outputs if is_even else op.integers(1, op.outputs)
    sizes = [source[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    _require(sum(sizes) == source[axis], f"cannot cut {list(source)} in parts of {sizes}")
    return [_with(source, axis, size) for size in sizes]


def _slice(op: _Operands) -> list[Shape]:
    source, sizes = op.shape(0), []
    for whole, begin, size in zip(
        source, *(op.integers(n, len(source)) for n in (1, 2)), strict=True
    ):
        sizes.append(whole - begin if size == -1 else size)
        _require(0 <= begin <= whole - sizes[-1], f"cuts beyond its input of {list(source)}")
    return [tuple(sizes)]


def _strided_slice(op: _Operands) -> list[Shape]:
    source, begins = list(op.shape(0)), op.integers(1)
    ends, steps = (op.integers(position, len(begins)) for position in (2, 3))
    masks = ("begin", "end", "shrink_axis", "new_axis", "ellipsis")
    from_start, to_end, shrinks, adds, skips = (op.options.get(f"{m}_mask", 0) for m in masks)
    if skips or op.options.get("offset"):
        raise _Unknown
    sizes = []
    for place, (begin, end, step) in enumerate(zip(begins, ends, steps, strict=True)):
        if adds >> place & 1:
            sizes.append(1)
            continue
        _require(source and step, "cuts more axes than its input has, or by a stride of 0")
        whole = range(source.pop(0))
        if not shrinks >> place & 1:
            start, stop = (
                None if from_start >> place & 1 else begin,
                None if to_end >> place & 1 else end,
            )
            sizes.append(len(whole[start:stop:step]))
    return [(*sizes, *source)]


def _transpose(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    order = [_axis(axis, len(source)) for axis in op.integers(1, len(source))]
    _require(len(set(order)) == len(order), "repeats an axis")
    return [tuple(source[axis] for axis in order)]


def _pad(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    amounts = op.integers(1, 2 * len(source))
    _require(min(amounts, default=0) >= 0, "pads by a negative amount")
    return [tuple(map(sum, zip(source, amounts[::2], amounts[1::2], strict=True)))]


def _tile(op: _Operands) -> list[Shape]:
    source = op.shape(0)
    return [tuple(map(math.prod, zip(source, op.integers(1, len(source)), strict=True)))]


def _gather(op: _Operands) -> list[Shape]:
    source, indices = op.shape(0), op.shape(1)
    axis = _axis(op.options.get("axis", 0), len(source))
    return [_with(source, axis, *indices[op.options.get("batch_dims", 0) :])]


def _gather_nd(op: _Operands) -> list[Shape]:
    *leading, depth = op.shape(1) or (0,)
    return [(*leading, *op.shape(0)[depth:])]


def _batch_and_space(op: _Operands) -> list[Shape]:
    """SPACE_TO_BATCH_ND pads each axis and deals it out to the batch. Its inverse crops."""
    batch, *sizes, channels = op.shape(0, 3, 4)
    blocks, margins = op.integers(1, len(sizes)), op.integers(2, 2 * len(sizes))
    _require(min(blocks) > 0 <= min(margins), f"has blocks of {blocks} and margins of {margins}")
    axes = list(zip(sizes, blocks, margins[::2], margins[1::2], strict=True))
    if op.kind == "BATCH_TO_SPACE_ND":
        images, spare = divmod(batch, math.prod(blocks))
        _require(not spare, f"cannot deal a batch of {batch} out to blocks of {blocks}")
        return [(images, *(size * block - a - b for size, block, a, b in axes), channels)]
    counts, spares = zip(*(divmod(size + a + b, block) for size, block, a, b in axes), strict=True)
    _require(not any(spares), f"cannot cut its padded input in blocks of {blocks}")
    return [(batch * math.prod(blocks), *counts, channels)]


def _depth_and_space(op: _Operands) -> list[Shape]:
    source, block = op.shape(0, 4), op.positive("block_size")
    batch, rows, columns, channels = source
    if op.kind == "DEPTH_TO_SPACE":
        shape = batch, rows * block, columns * block, channels // block**2
    else:
        shape = batch, rows // block, columns // block, channels * block**2
    _require(
        math.prod(shape) == math.prod(source), f"cannot cut {list(source)} in blocks of {block}"
    )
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
    "ABS CAST CEIL COS CUMSUM DEQUANTIZE DYNAMIC_UPDATE_SLICE ELU EXP FLOOR GELU HARD_SWISH": _same,
    "L2_NORMALIZATION LEAKY_RELU LOCAL_RESPONSE_NORMALIZATION LOG LOG_SOFTMAX LOGICAL_NOT": _same,
    "LOGISTIC NEG QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 REVERSE_V2 ROUND RSQRT": _same,
    "SIGN SIN SOFTMAX SQRT SQUARE TANH ZEROS_LIKE": _same,
    "ADD ADD_N ATAN2 DIV EQUAL FLOOR_DIV FLOOR_MOD GREATER GREATER_EQUAL LESS": _broadcast,
    "LESS_EQUAL LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL NOT_EQUAL POW PRELU": _broadcast,
    "SELECT_V2 SQUARED_DIFFERENCE SUB": _broadcast,
    "EXPAND_DIMS RESHAPE SQUEEZE": _view,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matrix_product,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _recurrent,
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
    "EMBEDDING_LOOKUP": lambda op: [(*op.shape(0), *op.shape(1)[1:])],
    "BROADCAST_TO": lambda op: [_broadcast_of([op.shape(0), tuple(op.integers(1))])],
    "FILL": lambda op: [tuple(op.integers(0))],
    "SHAPE": lambda op: [(len(op.shape(0)),)],
}
_IMAGE_KINDS = frozenset(kind for kinds in _IMAGE_GROUPS for kind in kinds.split())
_RULES = {
    kind: rule for kinds, rule in (_IMAGE_GROUPS | _OTHER_GROUPS).items() for kind in kinds.split()
}
