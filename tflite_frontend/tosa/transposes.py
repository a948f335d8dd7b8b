"""This module writes a graph anew in its chosen orders of axes, with only the transposes left that
those need.

A TRANSPOSE then sees its input in the shape of its option "seen", and its output may have any
shape. The second operand of a MATMUL is transposed.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from ..model.graph import FileView, Operator, Shape, Subgraph
from .axis_orders import ELEMENTWISE, REDUCTIONS, AxisOrders, is_table
from .draft import Draft, in_place_of, rewired
from .rearrangement import Route, as_transpose, inverse, within_channels

_Read = tuple[int, Route, Shape]
_FOR_EACH_AXIS = ("padding", "start", "multiples")


def with_fewest_transposes(graph: Subgraph) -> Subgraph:
    return _Writer(graph).run()


class _Writer:
    def __init__(self, graph: Subgraph) -> None:
        self._graph, self._draft, self._orders = graph, Draft(graph), AxisOrders(graph)
        self._old_makers = {op.outputs[0]: op for op in graph.operators}
        self._outputs = set(graph.outputs)
        self._stored: dict[tuple[int, Route], int] = {}
        """Each root, and each copy that has been made of it, lies in this tensor."""
        self._views: dict[tuple[int, Shape], int] = {}

    def run(self) -> Subgraph:
        for op in self._orders.operators:
            self._add(op)
        for index in self._graph.outputs:
            if index not in self._draft.makers:
                self._add_output(index)
        return self._draft.finish()

    def _add(self, op: Operator) -> None:
        tensors, (result,) = self._draft.tensors, op.outputs
        reads = [self._orders.read(index, op, n) for n, index in enumerate(op.present_inputs)]
        order = self._orders.order(result)
        shape = tuple(tensors[result].shape[axis] for axis in order)
        options: dict[str, Any] = {
            key: tuple(op.options[key][axis] for axis in order)
            for key in _FOR_EACH_AXIS
            if key in op.options
        }
        if "axes" in op.options and op.label != "ARGMAX":
            options["axes"] = tuple(sorted(inverse(order)[axis] for axis in op.options["axes"]))
        if op.label == "CONV2D":
            self._shuffle_weights(reads)
        namers = [self._old_makers.get(index, op) for index in op.present_inputs]
        sources = [self._copied(*read, namer) for read, namer in zip(reads, namers, strict=True)]
        shapes = [shape for _, _, shape in reads]

        # Exporters give a linear layer a batch of single pixels. Stripes need the rows to be those
        # of the layers around it, so whatever treats each pixel alike takes its input's shape.
        mapped = self._mapped_inputs(op, options, shapes, shape)
        for n in mapped:
            stored = tensors[sources[n]]
            if not stored.is_constant and stored.shape[-1:] == shapes[n][-1:]:
                pixels, shape = stored.shape[:-1], (*stored.shape[:-1], shape[-1])
                for m in range(1 if op.label in ("CONV2D", "TABLE") else len(shapes)):
                    shapes[m] = *(pixels if m in mapped else (1,) * len(pixels)), shapes[m][-1]
                options |= {"axes": (len(pixels),)} if "axes" in options else {}
                break

        inputs = [self._viewed(*three) for three in zip(sources, shapes, namers, strict=True)]
        made, tensor = result, tensors[result]
        if order != tuple(range(len(order))) or shape != tensor.shape:
            if result in self._outputs or not tensor.file_view:
                made = self._draft.derived(result, "permuted", shape)
            else:
                view = FileView(tensor.shape, order)
                made = self._draft.new_tensor(replace(tensor, shape=shape, file_view=view))
        self._stored[result, ()] = made
        self._draft.add(rewired(op, inputs, made, **options))

    def _mapped_inputs(
        self, op: Operator, options: dict[str, Any], shapes: list[Shape], result: Shape
    ) -> list[int]:
        """Return the inputs that have a pixel for each of the result, if the operator makes each
        pixel from that one alone, and from inputs that have a single pixel."""
        if op.label == "CONV2D":
            is_plain = shapes[1][1:3] == op.options["stride"] == (1, 1)
            return [0] * (is_plain and not any(op.options["pad"]))
        if op.label in REDUCTIONS:
            return [0] * (options["axes"] == (len(result) - 1,))
        if op.label not in ELEMENTWISE or not result:
            return []
        counts = [math.prod(shape[:-1]) for n, shape in enumerate(shapes) if not is_table(op, n)]
        pixels = math.prod(result[:-1])
        is_simple = all(count in (1, pixels) for count in counts)
        return [n for n, count in enumerate(counts) if is_simple and count == pixels]

    def _shuffle_weights(self, reads: list[_Read]) -> None:
        """Let a convolution's weights do a copy that only shuffles each pixel's channels. A layer
        on a flattened image has one, as PyTorch flattens channel by channel."""
        (root, route, shape), weights = reads[0], self._draft.tensors[reads[1][0]]
        if route and weights.is_constant and (places := within_channels(route[-1], shape[-1])):
            values = self._draft.tensors[self._constant(*reads[1])].values()[..., inverse(places)]
            shuffled = replace(weights, shape=values.shape, data=values.tobytes(), file_view=None)
            reads[:2] = (
                (root, route[:-1], shape),
                (self._draft.new_tensor(shuffled), (), values.shape),
            )

    def _copied(
        self, root: int, route: Route, shape: Shape, namer: Operator, output: int | None = None
    ) -> int:
        """Return a tensor with a root's elements in a route's order, and add the copies that are
        missing for it. The last of those writes the `output`, if there is one."""
        if self._draft.tensors[root].is_constant:
            return self._constant(root, route, shape)
        source = self._stored.get((root, ()), root)
        for count, step in enumerate(route, 1):
            if (key := (root, route[:count])) not in self._stored:
                made = output if count == len(route) else None
                made = self._draft.derived(root, "transposed", shape) if made is None else made
                self._stored[key] = made
                options = dict(zip(("seen", "perms"), as_transpose(step), strict=True))
                self._draft.add(in_place_of(namer, "TRANSPOSE", source, made, options))
            source = self._stored[key]
        return source

    def _constant(self, root: int, route: Route, shape: Shape) -> int:
        tensor = self._draft.tensors[root]
        if route and (root, route) not in self._stored:
            values = tensor.values()
            for seen, order in map(as_transpose, route):
                values = values.reshape(seen).transpose(order)
            moved = replace(tensor, shape=shape, data=values.tobytes(), file_view=None)
            self._stored[root, route] = self._draft.new_tensor(moved)
        index = self._stored.get((root, route), root)
        return self._reshaped_constant(index, shape)

    def _reshaped_constant(self, index: int, shape: Shape) -> int:
        tensor = self._draft.tensors[index]
        if tensor.shape == shape:
            return index
        return self._draft.new_tensor(replace(tensor, shape=shape, file_view=None))

    def _viewed(self, index: int, shape: Shape, namer: Operator) -> int:
        tensor = self._draft.tensors[index]
        if tensor.is_constant or tensor.shape == shape:
            return self._reshaped_constant(index, shape)
        if (index, shape) not in self._views:
            self._views[index, shape] = view = self._draft.derived(index, "reshaped", shape)
            self._draft.add(in_place_of(namer, "RESHAPE", index, view))
        return self._views[index, shape]

    def _add_output(self, index: int) -> None:
        """Make an output by a transpose or as a view. One of an input or a constant is a copy."""
        namer = self._old_makers[index]
        source = self._copied(*self._orders.read(index, None, 0), namer, index)
        if source != index:
            name = "RESHAPE" if source in self._draft.makers else "IDENTITY"
            self._draft.add(in_place_of(namer, name, source, index))
