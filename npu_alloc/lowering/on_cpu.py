"""This module lowers a model for a part with no NPU: each operator is one pass, as it is."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from tflite_frontend.ir.passes import stock_pass
from tflite_frontend.ir.program import Program, build_timeline
from tflite_frontend.ir.simplify import find_state, find_views
from tflite_frontend.model.graph import Model, operator_name, renumbered

from .model import LoweredModel, cpu_operator


def lower_for_cpu(
    model: Model,
    stored: Collection[int] = (),
    preserved: Sequence[int] = (),
    is_planned: bool = True,
) -> LoweredModel:
    """Return the model as one pass for each operator. See `lower_model` for the arguments.

    If `is_planned` is false, views share no bytes, as when the runtime places the tensors itself.
    Variables are left to the runtime, except the `stored` ones and those of later subgraphs, which
    under an offline plan the runtime would look up among the first subgraph's.
    """
    tensors, bodies, operators = model.tensors_by_id(), [], []
    owners: dict[int, int] = {}
    state: set[int] = set()
    for number, graph in enumerate(model.subgraphs):
        first = model.first_tensor_id(number)
        views = find_views(graph) if is_planned else {}
        owners |= {first + view: first + owner for view, owner in views.items()}
        state.update(first + index for index in find_state(graph))
        body = []
        for position, op in enumerate(graph.operators):
            name, with_ids = operator_name(graph, number, position), renumbered(op, first.__add__)
            body.append(stock_pass(name, with_ids, number, (position,), tensors, owners))
            operators.append(cpu_operator(graph, number, position, "the target has no NPU"))
        bodies.append(tuple(body))
    ids = range(len(model.subgraphs[0].tensors) if is_planned else len(tensors))
    variables = frozenset(t for t in ids if tensors[t].is_variable and t not in stored)
    timeline = build_timeline(model, bodies, owners, [t for t in preserved if t not in state])
    program = Program(tuple(tensors), timeline, tuple(bodies), owners, frozenset(state))
    return LoweredModel(replace(program, unplanned=variables), 0, tuple(operators))
