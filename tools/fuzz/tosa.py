"""This module mutates a TOSA graph's records, which leaves its file well formed."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

import numpy as np

from tflite_frontend.tosa.schema import OPERATOR_NAMES, TYPE_NAMES

from ..tosa.files import Graph, Value
from .graphs import edited, integer

_MOST_VALUES = 1 << 16


def mutated(rng: Random, graph: Graph) -> Graph:
    """Change a graph in place, and return it."""
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        if graph.nodes:
            rng.choice(_WAYS)(rng, graph)
    return graph


def _any_value(rng: Random, graph: Graph) -> Value:
    node = rng.choice(graph.nodes)
    return rng.choice((*node.inputs, node.output))


def _integers(rng: Random, values: tuple[int, ...]) -> tuple[int, ...]:
    return edited(rng, values, lambda old: integer(rng, old), 1)


def _shape(rng: Random, graph: Graph) -> None:
    value = _any_value(rng, graph)
    value.shape = _integers(rng, value.shape)
    if value.data is not None and 0 < (count := math.prod(value.shape)) <= _MOST_VALUES:
        value.data = np.resize(value.data, count)


def _sizes(rng: Random, graph: Graph) -> None:
    """Change one size in every shape, so that many graphs stay valid."""
    old = rng.choice(_any_value(rng, graph).shape or (1,))
    new = integer(rng, old)
    for value in {value for node in graph.nodes for value in (*node.inputs, node.output)}:
        value.shape = tuple(new if size == old else size for size in value.shape)


def _type(rng: Random, graph: Graph) -> None:
    common = "int8", "int16", "int32", "int48"
    _any_value(rng, graph).type = rng.choice((*common, *common, *TYPE_NAMES.values()))


def _data(rng: Random, graph: Graph) -> None:
    value = _any_value(rng, graph)
    if value.data is None or not value.data.size or rng.random() < 0.1:
        value.data = rng.choice(
            (None, np.ones(min(abs(math.prod(value.shape)), _MOST_VALUES), int))
        )
    else:
        at = rng.randrange(value.data.size)
        value.data.flat[at] = integer(rng, int(value.data.flat[at]))


def _attribute(rng: Random, graph: Graph) -> None:
    attributes = rng.choice(graph.nodes).attributes
    old = attributes[name := rng.choice(sorted(attributes))]
    if isinstance(old, bool):
        attributes[name] = not old
    elif isinstance(old, bytes):
        attributes[name] = rng.randbytes(rng.choice((0, 1, 8)))
    elif isinstance(old, int):
        attributes[name] = rng.randrange(6) if name != "axis" else integer(rng, old)
    else:
        attributes[name] = _integers(rng, tuple(old))


def _operands(rng: Random, graph: Graph) -> None:
    node, other = rng.choice(graph.nodes), _any_value(rng, graph)
    if rng.random() < 0.2:
        node.output = other
    else:
        node.inputs = edited(rng, tuple(node.inputs), lambda _: other, other)


def _kind(rng: Random, graph: Graph) -> None:
    names = rng.choice((list(OPERATOR_NAMES.values()), [node.name for node in graph.nodes]))
    rng.choice(graph.nodes).name = rng.choice(names)


def _structure(rng: Random, graph: Graph) -> None:
    other, way = _any_value(rng, graph), rng.randrange(4)
    if way == 0:
        graph.nodes = edited(rng, tuple(graph.nodes), lambda node: node, graph.nodes[0])
    elif way == 1:
        graph.inputs = edited(rng, tuple(graph.inputs), lambda _: other, other)
    elif way == 2:
        graph.outputs = edited(rng, tuple(graph.outputs), lambda _: other, other)
    else:
        other.name = _any_value(rng, graph).name


_WAYS: tuple[Callable[[Random, Graph], None], ...] = (
    *(_shape, _sizes, _type, _data, _data, _data),
    *(_attribute, _attribute, _operands, _kind, _structure, _structure),
)
