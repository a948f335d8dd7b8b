"""This script writes a generated model of one shape, with about as many operators as are asked
for."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path

from npu_alloc.allocators.search.rng import Rng
from tflite_frontend import Model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

_IMAGE = (1, 16, 16, 8)
_WIDTHS = (8, 16, 12, 24, 4)


def deep(operators: int) -> Model:
    """Build inverted residuals, plain residuals and pools. Every block of a width shares its
    peak."""
    graph = GraphBuilder()
    x = graph.input((1, 24, 24, 8))
    for block in count():
        if len(graph.operators) >= operators:
            break
        if block % 3 == 0:
            y = graph.conv(x, (48, 32)[block % 2], 1, activation="RELU6")
            y = graph.conv(y, graph.shape(y)[3], 3, activation="RELU6", depthwise=True)
            x = graph.binary("ADD", x, graph.conv(y, 8, 1))
        elif block % 3 == 1:
            y = graph.conv(x, _WIDTHS[block % len(_WIDTHS)], 3, activation="RELU")
            x = graph.binary("ADD", x, graph.conv(y, 8, 3))
        else:
            x = graph.pool(("MAX_POOL_2D", "AVERAGE_POOL_2D")[block % 2], x, 3, padding="SAME")
    return graph.model(x)


def wide(operators: int) -> Model:
    """Build branches of one input, written layer by layer, so that all are live together. They are
    concatenated in eights, and those are summed in a tree."""
    graph = GraphBuilder()
    x = graph.input(_IMAGE)
    widths = [_WIDTHS[n % len(_WIDTHS)] for n in range(max(round(operators / 26), 1) * 8)]
    ends = [graph.conv(x, width, 1, activation="RELU") for width in widths]
    ends = [
        graph.conv(end, graph.shape(end)[3], 3, depthwise=True)
        if n % 3
        else graph.pool("MAX_POOL_2D", end, 3, padding="SAME")
        for n, end in enumerate(ends)
    ]
    ends = [graph.conv(end, 4, 1) for end in ends]
    joined = [graph.concatenate(ends[n : n + 8], 3) for n in range(0, len(ends), 8)]
    return graph.model(_summed(graph, joined))


def fan(operators: int) -> Model:
    """Build branches of unlike widths, which no order can free before their one concatenation."""
    graph = GraphBuilder()
    x = graph.input(_IMAGE)
    ends = [graph.conv(x, _WIDTHS[n % len(_WIDTHS)], 1) for n in range(operators - 1)]
    return graph.model(graph.concatenate(ends, 3))


def tree(operators: int) -> Model:
    graph = GraphBuilder()
    x = graph.input(_IMAGE)
    return graph.model(_summed(graph, [graph.conv(x, 8) for _ in range(operators // 2)]))


def comb(operators: int) -> Model:
    """Build branches that are summed one after another."""
    graph = GraphBuilder()
    x = graph.input(_IMAGE)
    total, *ends = (graph.conv(x, 8) for _ in range(operators // 2))
    for end in ends:
        total = graph.binary("ADD", total, end)
    return graph.model(total)


def stack(operators: int) -> Model:
    """Build branches that are concatenated along the rows, so that each can lie inside the
    result."""
    graph = GraphBuilder()
    x = graph.input(_IMAGE)
    return graph.model(graph.concatenate([graph.conv(x, 8) for _ in range(operators - 1)], 1))


def tangle(operators: int) -> Model:
    """Build layers of any width, of which each reads one of the last few that are still unread."""
    return _grown(operators, 6)


def thicket(operators: int) -> Model:
    """Build a tangle in which a tenth of all layers are unread at any time."""
    return _grown(operators, max(operators // 10, 2))


def _grown(operators: int, breadth: int) -> Model:
    graph, pick = GraphBuilder(), Rng().pick
    x = graph.input(_IMAGE)
    ends = [graph.conv(x, pick(range(4, 40)), 1) for _ in range(breadth)]
    while len(graph.operators) < operators:
        at, other = pick(range(breadth)), pick(ends)
        if pick(range(4)):
            ends[at] = graph.conv(ends[at], pick(range(4, 40)), pick((1, 3)))
        else:
            alike = graph.conv(other, graph.shape(ends[at])[3], 1)
            ends[at] = graph.binary("ADD", ends[at], alike)
    return graph.model(*ends)


def outputs(operators: int) -> Model:
    graph = GraphBuilder()
    x = graph.input(_IMAGE)
    return graph.model(*(graph.conv(x, _WIDTHS[n % len(_WIDTHS)], 1) for n in range(operators)))


def skips(operators: int) -> Model:
    """Build each layer of the first half is added to its mirror image in the second."""
    graph = GraphBuilder()
    layers = [graph.input(_IMAGE)]
    for _ in range(operators // 3):
        layers.append(graph.conv(layers[-1], 8))
    x = layers[-1]
    for earlier in reversed(layers[:-1]):
        x = graph.binary("ADD", graph.conv(x, 8), earlier)
    return graph.model(x)


def calls(operators: int) -> Model:
    """Build a chain of IFs, each with two subgraphs of its own."""
    graph, callees = GraphBuilder(), []
    x, condition = graph.input(_IMAGE), graph.input((1,), DataType.BOOL)
    for first in range(1, operators // 5 * 2, 2):
        for number in (first, first + 1):
            branch = GraphBuilder(f"branch_{number}", number)
            callees.append(branch.subgraph(branch.conv(branch.conv(branch.input(_IMAGE), 16), 8)))
        result = graph.tensor(_IMAGE)
        graph.operator(
            "IF", [condition, x], [result], then_subgraph_index=first, else_subgraph_index=first + 1
        )
        x = result
    return graph.model(x, callees=callees)


def _chain(
    layer: Callable[[GraphBuilder, int, int], int], shape: tuple[int, ...] = _IMAGE
) -> Callable[[int], Model]:
    def build(operators: int) -> Model:
        graph = GraphBuilder()
        x = graph.input(shape)
        for number in range(operators):
            x = layer(graph, x, number)
        return graph.model(x)

    return build


def _summed(graph: GraphBuilder, constraints: Sequence[int]) -> int:
    while len(constraints) > 1:
        sums = [
            graph.binary("ADD", *pair)
            for pair in zip(constraints[::2], constraints[1::2], strict=False)
        ]
        constraints = [*sums, *constraints[2 * len(sums) :]]
    return constraints[0]


_GRAPHS = deep, wide, fan, stack, tree, comb, tangle, thicket, outputs, skips, calls
SHAPES: dict[str, Callable[[int], Model]] = {
    **{shape.__name__: shape for shape in _GRAPHS},
    "convs": _chain(lambda graph, x, n: graph.conv(x, 8)),
    "images": _chain(lambda graph, x, n: graph.conv(x, 16), (1, 48, 48, 16)),
    "norms": _chain(lambda graph, x, n: graph.apply("L2_NORMALIZATION", x)),
    "adds": _chain(lambda graph, x, n: graph.binary("ADD", x, x)),
    "relus": _chain(lambda graph, x, n: graph.apply("RELU", x)),
    "reshapes": _chain(lambda graph, x, n: graph.reshape(x, _IMAGE if n % 2 else (1, 8, 32, 8))),
    "dense": _chain(lambda graph, x, n: graph.fully_connected(x, 32), (1, 32)),
    "switches": _chain(
        lambda graph, x, n: graph.apply("L2_NORMALIZATION", x) if n % 2 else graph.conv(x, 8)
    ),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("operators", type=int)
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    arguments.path.write_bytes(write_model(SHAPES[arguments.shape](arguments.operators)))
