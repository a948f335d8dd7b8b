"""This module narrows a model's layers or shrinks its inputs, to plan it and never to run it.

New shapes are carried forward through the main subgraph, and weights are cut to fit them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tflite_frontend.model.graph import Model, Operator, Shape, Subgraph, Tensor
from tflite_frontend.model.operators import traits
from tflite_frontend.normalise.shapes import output_shapes

_WEIGHTED = ("CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_RESIZES = ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_WITHOUT_CHOICE = ("PAD", "PADV2", "MIRROR_PAD", "MEAN", "ARG_MAX", "CONCATENATION", "TRANSPOSE")
_PER_CHANNEL = ("DEPTHWISE_CONV_2D", "PAD", "PADV2", "MEAN", *_POOLS, *_RESIZES)


def channel_groups(graph: Subgraph) -> dict[int, frozenset[int]]:
    """Map each tensor whose depth is free to the operators that must change to change it. Depth
    passes through a depthwise layer, and is the same on both sides of a residual."""
    leaders = list(range(len(graph.tensors)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    def depth(index: int) -> Shape:
        return graph.tensors[index].shape[-1:]

    setters, fixed = {}, {*graph.inputs, *graph.outputs}
    for position, op in enumerate(graph.operators):
        if len(op.outputs) != 1 or not depth(op.outputs[0]):
            fixed.update(op.outputs)
            continue
        (result,) = op.outputs
        sources = graph.sources(op)
        alike = [index for index in sources if depth(index) == depth(result)]
        is_depthwise = op.kind == "DEPTHWISE_CONV_2D"
        is_spread = is_depthwise and not alike and [*map(depth, sources)] == [(1,)]
        if op.kind in _WEIGHTED or is_spread:
            setters[position] = result
        elif alike and (
            op.kind in _PER_CHANNEL or traits(op.kind).is_view or _is_pointwise(op, graph)
        ):
            for index in alike:
                leaders[leader(index)] = leader(result)
        else:
            fixed.add(result)
        if op.kind in ("ARG_MAX", "ARG_MIN"):  # Its channels are the model's classes.
            fixed.update(sources)
    groups: dict[int, set[int]] = {}
    for position, result in setters.items():
        groups.setdefault(leader(result), set()).add(position)
    bound = set(map(leader, fixed))
    free = {key: frozenset(group) for key, group in groups.items() if key not in bound}
    return {index: free[leader(index)] for index in range(len(leaders)) if leader(index) in free}


def resized(model: Model, inputs: Mapping[int, Shape], channels: Mapping[int, int]) -> Model | None:
    """Give inputs new shapes, and operators new depths. Return None if one cannot follow."""
    try:
        graph = _Resizer(model.subgraphs[0], inputs, channels).run()
    except (ValueError, LookupError, TypeError):  # Nothing vouches for a CPU operator's operands.
        return None
    return replace(model, subgraphs=(graph, *model.subgraphs[1:]))


def _is_pointwise(op: Operator, graph: Subgraph) -> bool:
    shapes = [graph.tensors[index].shape for index in (*op.present_inputs, *op.outputs)]
    is_unary = len(shapes) == 2 and shapes[0] == shapes[1] and op.kind not in _POOLS
    return traits(op.kind).is_elementwise or op.kind == "PRELU" or is_unary


class _Resizer:
    """Each rule fits an operator's constants and options to its new inputs. It returns the output's
    new shape only where that does not follow from those."""

    def __init__(
        self, graph: Subgraph, inputs: Mapping[int, Shape], channels: Mapping[int, int]
    ) -> None:
        self._graph, self._channels = graph, channels
        self._tensors = list(graph.tensors)
        self._sizes: dict[Shape, Shape] = {}
        """This maps old rows and columns to new ones. A resize should meet one of those."""
        for index, shape in inputs.items():
            self._reshape(index, shape)

    def run(self) -> Subgraph:
        operators = []
        for position, op in enumerate(self._graph.operators):
            self._op, self._wanted = op, self._channels.get(position)
            is_drawn = op.kind in _RESIZES and self._was(op.outputs[0])[1:3] in self._sizes
            changed = (self._was(index) != self._is(index) for index in op.present_inputs)
            if self._wanted or is_drawn or any(changed):
                (result,) = op.outputs
                if (shape := self._rule()(self._was(result))) is None:
                    (shape,) = output_shapes(self._op, self._tensors) or list[Shape]()
                self._reshape(result, shape)
            operators.append(self._op)
        return replace(self._graph, tensors=tuple(self._tensors), operators=tuple(operators))

    def _rule(self) -> Callable[[Shape], Shape | None]:
        if traits(self._op.kind).is_view:
            return self._view
        if _is_pointwise(self._op, self._graph):
            return self._pointwise
        return {
            **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D"), self._convolution),
            **dict.fromkeys(_POOLS, self._pool),
            **dict.fromkeys(_RESIZES, self._resize),
            **dict.fromkeys(_WITHOUT_CHOICE, lambda old: None),
            "TRANSPOSE_CONV": self._transposed_convolution,
            "FULLY_CONNECTED": self._fully_connected,
        }[self._op.kind]

    def _convolution(self, old: Shape) -> None:
        was, now = self._operand(0)
        kernel = self._kernel(self._operand(1)[0][1:3])
        if self._op.kind == "CONV_2D":
            _require(self._operand(1)[0][3] == was[3])  # No groups.
            depth = self._wanted or old[3]
            self._cut(1, (depth, *kernel, now[3]))
        else:
            depth = self._wanted or old[3] // max(was[3], 1) * now[3]
            self._cut(1, (1, *kernel, depth))
        self._cut(2, (depth,))

    def _pool(self, old: Shape) -> None:
        options = self._op.options
        rows, columns = self._kernel((options["filter_height"], options["filter_width"]))
        changed = {"filter_height": rows, "filter_width": columns}
        self._op = replace(self._op, options={**options, **changed})

    def _kernel(self, old: Shape) -> Shape:
        """Return a kernel's new size. One that spans its input shrinks with it."""
        (was, now), is_valid = self._operand(0), self._op.options["padding"] == "VALID"
        return tuple(
            now[axis] if is_valid and taps == was[axis] else taps
            for axis, taps in enumerate(old, 1)
        )

    def _transposed_convolution(self, old: Shape) -> Shape:
        (was, now), depth = self._operand(2), self._wanted or old[3]
        strides = self._op.options["stride_h"], self._op.options["stride_w"]
        size = (old[n] + (now[n] - was[n]) * stride for n, stride in enumerate(strides, 1))
        shape = (now[0], *size, depth)
        self._set(0, shape)
        self._cut(1, (depth, *self._operand(1)[0][1:3], now[3]))
        self._cut(3, (depth,))
        return shape

    def _fully_connected(self, old: Shape) -> Shape:
        (was, now), units = self._operand(0), self._wanted or old[-1]
        is_flat = math.prod(was) == self._operand(1)[0][1]
        _require(is_flat or was[-1] == self._operand(1)[0][1])
        self._cut(1, (units, math.prod(now) if is_flat else now[-1]))
        self._cut(2, (units,))
        if is_flat:
            return (*old[:-1], units)
        return (*now[:-1], units) if len(old) == len(was) else (math.prod(now[:-1]), units)

    def _pointwise(self, old: Shape) -> Shape:
        operands = [(n, i) for n, i in enumerate(self._op.inputs) if i is not None]
        varying = [self._is(i) for _, i in operands if not self._tensors[i].is_constant]
        shape: Shape = np.broadcast_shapes(*varying)
        for number, index in operands:
            if self._tensors[index].is_constant:
                own = self._is(index)
                self._cut(number, tuple(map(min, own, shape[len(shape) - len(own) :])))
        _require(len(shape) == len(old))
        return shape

    def _view(self, old: Shape) -> Shape:
        """Reshape a view: it adds or drops axes of one, or its longest axis takes the change."""
        was, now = self._operand(0)
        if [n for n in was if n > 1] == [n for n in old if n > 1]:
            sizes = iter(after for before, after in zip(was, now, strict=True) if before > 1)
            return tuple(next(sizes) if n > 1 else n for n in old)
        shape = [*old[:-1], now[-1]] if old[-1] == was[-1] else list(old)
        axis = max(range(len(old) - (old[-1] == was[-1])), key=old.__getitem__)
        shape[axis] = 1
        shape[axis] = math.prod(now) // max(math.prod(shape), 1)
        _require(math.prod(shape) == math.prod(now))
        return tuple(shape)

    def _resize(self, old: Shape) -> Shape:
        was, now = self._operand(0)
        size = tuple(old[axis] * now[axis] // max(was[axis], 1) for axis in (1, 2))
        size = self._sizes.get(old[1:3], size)
        self._set(1, size)
        return (now[0], *size, now[3])

    def _was(self, index: int) -> Shape:
        return self._graph.tensors[index].shape

    def _is(self, index: int) -> Shape:
        return self._tensors[index].shape

    def _operand(self, number: int) -> tuple[Shape, Shape]:
        index = self._index(number)
        return self._was(index), self._is(index)

    def _index(self, number: int) -> int:
        if (index := self._op.inputs[number]) is None:
            raise LookupError(number)
        return index

    def _constant(self, number: int) -> Tensor:
        tensor = self._tensors[self._index(number)]
        _require(tensor.is_constant and not tensor.is_sparse and tensor.dtype.bits >= 8)
        return tensor

    def _reshape(self, index: int, shape: Shape) -> None:
        _require(min(shape, default=1) > 0)
        if len(shape) == 4 and shape[1:3] != self._was(index)[1:3]:
            self._sizes.setdefault(self._was(index)[1:3], shape[1:3])
        self._tensors[index] = replace(self._tensors[index], shape=shape, shape_signature=())

    def _cut(self, number: int, shape: Shape) -> None:
        """Keep a corner of a constant operand, if the operator has it."""
        if self._op.inputs[number : number + 1] in ((), (None,)):
            return
        tensor = self._constant(number)
        values, scaling = tensor.values()[tuple(map(slice, shape))], tensor.quantization
        _require(values.shape == shape)
        if scaling and len(scaling.scales) > 1:
            count = shape[scaling.axis if len(shape) > 1 else 0]
            scales, zero_points = scaling.scales[:count], scaling.zero_points[:count]
            scaling = replace(scaling, scales=scales, zero_points=zero_points)
        resized = replace(tensor, shape=shape, data=values.tobytes(), quantization=scaling)
        self._swap(number, resized)

    def _set(self, number: int, values: Shape) -> None:
        tensor = self._tensors[self._index(number)]
        if tensor.is_constant:
            _require(tensor.elements == len(values))
            self._swap(number, replace(tensor, data=np.array(values, tensor.dtype.numpy).tobytes()))

    def _swap(self, number: int, tensor: Tensor) -> None:
        """Give the operator a new constant, as another operator may share the old one."""
        inputs = list(self._op.inputs)
        inputs[number] = len(self._tensors)
        self._tensors.append(tensor)
        self._op = replace(self._op, inputs=tuple(inputs))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the operator cannot follow the new shapes")
