"""Restates operators that LiteRT runs as they are meant, and TFLite Micro runs wrongly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .graph import Model, Operator, Repair, Subgraph, Tensor
from .operators import renumbered
from .passes import operator_name


def with_depth_multipliers(model: Model) -> Model:
    """Set that option from the shapes, which must be sound. Some converters leave it at 0."""
    graphs, repairs = [], list(model.repairs)
    for number, graph in enumerate(model.subgraphs):
        operators = list(graph.operators)
        for position, op in enumerate(operators):
            if (new := _with_depth_multiplier(op, graph.tensors)) is not op:
                operators[position] = new
                before, after = (isolated([one], graph.tensors) for one in (op, new))
                change = "the depth multiplier is set to fit the channels, as LiteRT takes it"
                repairs.append(
                    Repair(operator_name(graph, number, position), change, before, after)
                )
        graphs.append(replace(graph, operators=tuple(operators)))
    return replace(model, subgraphs=tuple(graphs), repairs=tuple(repairs))


def _with_depth_multiplier(op: Operator, tensors: Sequence[Tensor]) -> Operator:
    if op.kind != "DEPTHWISE_CONV_2D" or "depth_multiplier" not in op.options:
        return op
    ends = [tensors[index].shape[-1:] for index in (*op.present_inputs[:1], *op.outputs[:1])]
    match ends:
        case [(depth,), (channels,)] if (
            depth and channels != depth * op.options["depth_multiplier"]
        ):
            return replace(op, options={**op.options, "depth_multiplier": channels // depth})
    return op


def isolated(operators: Sequence[Operator], tensors: Sequence[Tensor]) -> Subgraph:
    """Return a subgraph of just those operators, whose output is the last one's."""
    used = list(dict.fromkeys(i for op in operators for i in op.present_inputs + op.outputs))
    made = {index for op in operators for index in op.outputs}
    return Subgraph(
        "main",
        tuple(tensors[index] for index in used),
        tuple(renumbered(op, used.index) for op in operators),
        tuple(n for n, i in enumerate(used) if i not in made and not tensors[i].is_constant),
        (used.index(operators[-1].outputs[0]),),
    )
