"""Originals that cannot serve as a reference.

TFLite Micro checks few shapes. Given a model that contradicts itself, its kernels run past their
tensors, and no two runs need agree. That is a fault of the model and not of our result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tflite_frontend.errors import ModelError
from tflite_frontend.graph import Model, Operator, Subgraph
from tflite_frontend.operators import callees
from tflite_frontend.passes import operator_name

from ..errors import InputError
from ..sandbox import CallFailed
from .interpreters import LITERT
from .original import random_inputs, run_on
from .preparation import Misread

_AGAIN = "Export the model again, or leave out --verify."


def check_ends(model: Model) -> None:
    """What enters and leaves each subgraph."""
    for cause in _causes(model):
        raise InputError(f"it cannot be verified, because {cause}. {_AGAIN}")


def check_shapes(model: Model) -> None:
    """LiteRT works every shape out anew. That it cannot run a model shows nothing."""
    if LITERT.is_installed:
        try:
            with suppress(CallFailed, ModelError):
                run_on(LITERT, model, (), random_inputs(model.subgraphs[0], runs=1, seed=0))
        except Misread as error:
            raise InputError(
                f"it cannot be verified, because its shapes contradict each other: {LITERT.name} "
                f"{error}. {_AGAIN}"
            ) from None


def _causes(model: Model) -> Iterator[str]:
    for number, graph in enumerate(model.subgraphs):
        for tensor in (graph.tensors[index] for index in graph.inputs):
            if tensor.is_constant:
                yield f"the input {tensor.name!r} is a constant"
        for position, op in enumerate(graph.operators):
            if not _call_fits(op, graph, [model.subgraphs[n] for n in callees(op)]):
                name = operator_name(graph, number, position)
                yield f"{name} and its subgraphs do not take and give the same tensors"


def _call_fits(op: Operator, graph: Subgraph, called: Sequence[Subgraph]) -> bool:
    taken, given = _sizes(graph, op.present_inputs), _sizes(graph, op.outputs)
    ends = [(_sizes(callee, callee.inputs), _sizes(callee, callee.outputs)) for callee in called]
    match op.kind:
        case "IF":
            return taken[:1] == [1] and ends == [(taken[1:], given)] * 2
        case "WHILE":
            return taken == given and ends == [(taken, [1]), (taken, taken)]
        case "CALL_ONCE":
            return ends == [([], [])]
    return True


def _sizes(graph: Subgraph, indices: Sequence[int]) -> list[int]:
    return [graph.tensors[index].size_bytes for index in indices]
