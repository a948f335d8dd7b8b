"""Lowers a model for a part with no NPU: each operator is one pass, as it is."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from tflite_frontend.ir.passes import stock_pass
from tflite_frontend.ir.program import Program, build_timeline
from tflite_frontend.ir.simplify import find_state, find_views
from tflite_frontend.model.graph import Model, operator_name
from tflite_frontend.model.operators import renumbered

from .model import LoweredModel, cpu_operator


def lower_for_cpu(
    model: Model,
    stored: Collection[int] = (),
    preserved: Sequence[int] = (),
    is_planned: bool = True,
) -> LoweredModel:
    """Unless it `is_planned`, this is the model as the runtime sees it, with no views.

    Variables are left to the runtime, but for the `stored` ones and those of later subgraphs:
    under an offline plan, the runtime would look the latter up among the first subgraph's.
    """
    tensors, bodies = model.tensors_by_id(), []
    owners: dict[int, int] = {}
    state: set[int] = set()
    first = 0
    for number, graph in enumerate(model.subgraphs):
        views = find_views(graph) if is_planned else {}
        owners |= {first + view: first + owner for view, owner in views.items()}
        state.update(first + index for index in find_state(graph))
        bodies.append(
            tuple(
                stock_pass(name, renumbered(op, first.__add__), number, (at,), tensors, owners)
                for at, op in enumerate(graph.operators)
                for name in [operator_name(graph, number, at)]
            )
        )
        first += len(graph.tensors)
    left = range(len(model.subgraphs[0].tensors) if is_planned else len(tensors))
    variables = frozenset(t for t in left if tensors[t].is_variable and t not in stored)
    timeline = build_timeline(model, bodies, owners, [t for t in preserved if t not in state])
    program = Program(tuple(tensors), timeline, tuple(bodies), owners, frozenset(state))
    operators = tuple(
        cpu_operator(graph, number, position, "the target has no NPU")
        for number, graph in enumerate(model.subgraphs)
        for position in range(len(graph.operators))
    )
    return LoweredModel(replace(program, unplanned=variables), 0, operators)
