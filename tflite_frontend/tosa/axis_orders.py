"""This module chooses the order of axes in which each operator works, so that few bytes are moved.

Transposes and reshapes compute nothing, so each tensor that they make is only a route from a *root*
that another operator makes. Elementwise operators, reductions, joins and cuts can work with their
axes in any order, and those that feed each other form a *region* with one order. A copy is needed
wherever the route from a root, as it is stored, to a reader, as that works, is not empty.

Each region first follows the tensors that it reads. Each then takes its best order in turn, given
the others', until none gains. A gain that needs two regions to change at once can be missed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import permutations
from typing import NamedTuple

from ..model.graph import Operator, Shape, Subgraph
from .rearrangement import MOVES, Route, followed, inverse, permutation
from .rescaling import rescaling_after

ELEMENTWISE = (
    *("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "ARITHMETIC_RIGHT_SHIFT", "LOGICAL_LEFT_SHIFT"),
    *("ABS", "NEGATE", "CLZ", "CLAMP", "TABLE", "CAST", "RESCALE"),
    *("BITWISE_AND", "BITWISE_OR", "BITWISE_XOR", "BITWISE_NOT", "INTDIV", "SELECT", "EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR", "LOGICAL_XOR", "LOGICAL_NOT", "GREATER", "GREATER_EQUAL"),
)
REDUCTIONS = ("REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY")
_IN_ANY_ORDER = (*ELEMENTWISE, *REDUCTIONS, "CONCAT", "PAD", "REVERSE", "SLICE", "TILE")
_LONGEST_ROUTE, _MOST_AXES, _MOST_SHARERS, _ROUNDS = 3, 4, 16, 3
_AT_AN_END, _INSIDE = 9, 10
"""A byte costs a little less at an end of the graph, where its copy parts no two operators."""


class _Read(NamedTuple):
    tensor: int
    reader: Operator | None
    """The application is the reader of an output."""
    position: int = 0


class AxisOrders:
    def __init__(self, graph: Subgraph) -> None:
        self._graph = graph
        self._routes: dict[int, tuple[int, Route]] = {}
        self.operators = [op for op in graph.operators if not self._is_only_a_route(op)]
        """These operators make the roots."""
        self._regions = _regions(op for op in self.operators if _takes_any_order(op))
        self._orders: dict[int, Shape] = {}
        self._inputs = set(graph.inputs)
        self._choose()

    def order(self, root: int) -> Shape:
        """Return the order in which a root is stored, which is that in which its maker works."""
        order = self._orders.get(self._regions.get(root, -1))
        return order or tuple(range(len(self._graph.tensors[root].shape)))

    def read(self, tensor: int, reader: Operator | None, position: int) -> tuple[int, Route, Shape]:
        """Return the root of an operand, its route from there, and the shape that it then has."""
        tensors, (root, steps) = self._graph.tensors, self._origin(tensor)
        shape, stored = tensors[tensor].shape, self.order(root)
        order = tuple(range(len(shape)))
        if reader and reader.outputs[0] in self._regions and not is_table(reader, position):
            order = self.order(reader.outputs[0])
        elif reader and (reader.label, position) == ("MATMUL", 1):
            order = 0, 2, 1  # The NPU sums along the last axis of both matrices.
        back = permutation(tuple(tensors[root].shape[axis] for axis in stored), inverse(stored))
        route = followed((), back, *steps, permutation(shape, order))
        return root, route, tuple(shape[axis] for axis in order)

    def _origin(self, tensor: int) -> tuple[int, Route]:
        """Return a tensor's root, which may be the tensor itself, and its route from there."""
        return self._routes.get(tensor, (tensor, ()))

    def _is_only_a_route(self, op: Operator) -> bool:
        if op.label not in MOVES:
            return False
        source = op.present_inputs[0]
        root, route = self._origin(source)
        if op.label == "TRANSPOSE":
            route = followed(route, permutation(op.options["seen"], op.options["perms"]))
        if len(route) > _LONGEST_ROUTE:
            return False
        self._routes[op.outputs[0]] = root, route
        return True

    def _choose(self) -> None:
        graph, regions = self._graph, self._regions
        reads = [_Read(t, op, n) for op in self.operators for n, t in enumerate(op.present_inputs)]
        entering, leaving = defaultdict(list), defaultdict(list)
        for read in (*reads, *(_Read(tensor, None) for tensor in graph.outputs)):
            root = self._origin(read.tensor)[0]
            near, far = regions.get(root), read.reader and regions.get(read.reader.outputs[0])
            if not graph.tensors[root].is_constant and (near != far or root != read.tensor):
                entering[far].append(read)
                leaving[near].append(read)
        members: dict[int, list[Shape]] = defaultdict(list)
        for op in self.operators:
            if (region := regions.get(op.outputs[0])) is not None:
                members[region] += (
                    graph.tensors[t].shape for t in (op.present_inputs[0], *op.outputs)
                )
        # A region shares a copy with the other readers of the same root, and so weighs theirs too.
        by_root = defaultdict(list)
        for read in (read for some in entering.values() for read in some):
            by_root[self._origin(read.tensor)[0]].append(read)
        for region, shapes in members.items():
            self._improve(region, shapes, entering[region])
        for _ in range(_ROUNDS):
            has_changed = False
            for region, shapes in members.items():
                roots = {self._origin(r.tensor)[0] for r in entering[region]}
                others = [read for root in sorted(roots) for read in by_root[root][:_MOST_SHARERS]]
                edges = [*entering[region], *leaving[region], *others]
                has_changed |= self._improve(region, shapes, edges)
            if not has_changed:
                return

    def _improve(self, region: int, shapes: list[Shape], reads: list[_Read]) -> bool:
        """Give a region the order in which those reads cost least, and say if that is a change."""
        best = first = self._orders.get(region, ())
        least = self._cost(reads)
        for order in _orders_for(shapes) if least else ():
            self._orders[region] = order
            if (cost := self._cost(reads)) < least:
                best, least = order, cost
        self._orders[region] = best
        return best != first

    def _cost(self, reads: list[_Read]) -> int:
        copies: dict[tuple[int, Route], int] = {}
        for read in reads:
            root, route, _ = self.read(*read)
            price = _INSIDE if read.reader and root not in self._inputs else _AT_AN_END
            for key in ((root, route[:count]) for count in range(1, len(route) + 1)):
                copies[key] = max(copies.get(key, 0), price * self._graph.tensors[root].size_bytes)
        return sum(copies.values())


def is_table(op: Operator, position: int) -> bool:
    return (op.label, position) == ("TABLE", 1)


def _takes_any_order(op: Operator) -> bool:
    rescaling = rescaling_after(op)
    return op.label in _IN_ANY_ORDER and not (rescaling and rescaling.is_per_channel)


def _regions(operators: Iterable[Operator]) -> dict[int, int]:
    """Map each operator's output to its region, which is named by one of those outputs."""
    leaders: dict[int, int] = {}

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    for op in operators:
        leaders[op.outputs[0]] = op.outputs[0]
        for position, index in enumerate(op.present_inputs):
            if index in leaders and not is_table(op, position):
                leaders[leader(index)] = leader(op.outputs[0])
    return {index: leader(index) for index in list(leaders)}


def _orders_for(shapes: list[Shape]) -> Iterator[Shape]:
    """Yield the orders that are worth trying, with the axes that always have size 1 in front."""
    sizes = [max(sizes) for sizes in zip(*shapes, strict=True)]
    short = [axis for axis, size in enumerate(sizes) if size == 1]
    if len(long := [axis for axis, size in enumerate(sizes) if size > 1]) <= _MOST_AXES:
        yield from ((*short, *order) for order in permutations(long))
