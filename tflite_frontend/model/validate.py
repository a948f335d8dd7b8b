"""This module checks the structural rules that every later stage relies on."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set

from .errors import ModelError, damaged
from .graph import Model, Operator, Signature, Subgraph, Tensor
from .limits import MAX_ELEMENTS
from .operators import callees, traits
from .schema import OPERATOR_CODES

_WINDOWED = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
}


def validate(model: Model) -> None:
    """Raise `ModelError` unless indices are in range and operators come in a runnable order."""
    if not model.subgraphs:
        raise damaged("the model has no subgraph")
    for signature in model.signatures:
        _check_signature(signature, model)
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            _check_tensor(tensor)
        _check_indices(graph, len(model.subgraphs))
        _check_order(graph)


def _check_signature(signature: Signature, model: Model) -> None:
    user, count = f"signature {signature.key!r}", len(model.subgraphs)
    if signature.subgraph >= count:
        raise damaged(f"{user} names subgraph {signature.subgraph}, but there are {count}")
    count = len(model.subgraphs[signature.subgraph].tensors)
    for _, index in signature.inputs + signature.outputs:
        if index >= count:
            raise damaged(f"{user} names tensor {index}, but there are {count}")


def _check_tensor(tensor: Tensor) -> None:
    if (least := min(tensor.shape, default=0)) < -1:
        raise damaged(f"tensor {tensor.name!r} has a negative size in {list(tensor.shape)}")
    if least < 0:
        raise ModelError(
            f"tensor {tensor.name!r} has a negative size, for one that is unknown, in "
            f"{list(tensor.shape)}. Export the model with fixed shapes."
        )
    if math.prod(filter(None, tensor.shape)) > MAX_ELEMENTS:
        raise ModelError(
            f"tensor {tensor.name!r} has the shape {list(tensor.shape)}, over the limit of "
            f"{MAX_ELEMENTS:,} elements. Export a smaller model."
        )
    if tensor.data is not None and not tensor.is_sparse and len(tensor.data) < tensor.size_bytes:
        raise damaged(
            f"tensor {tensor.name!r} needs {tensor.size_bytes:,} B of data "
            f"but has {len(tensor.data):,} B"
        )


def _check_indices(graph: Subgraph, subgraph_count: int) -> None:
    users = [("the list of inputs and outputs", graph.inputs + graph.outputs)]
    for position, op in enumerate(graph.operators):
        user = f"operator {position} ({op.label})"
        users.append((user, op.present_inputs + op.outputs + op.intermediates))
        for callee in callees(op):
            if not 0 <= callee < subgraph_count:
                raise damaged(f"{user} calls subgraph {callee}, but there are {subgraph_count}")
    for user, indices in users:
        for index in indices:
            if not 0 <= index < len(graph.tensors):
                raise damaged(f"{user} names tensor {index}, but there are {len(graph.tensors)}")


def _check_order(graph: Subgraph) -> None:
    """Check that each tensor but a variable has one producer at most, ahead of its readers.

    Custom operators may share an output: compilers let several fill in one concatenation.
    """
    shared: set[int] = set()
    written = set(graph.inputs)
    read: set[int] = set()
    for position, op in enumerate(graph.operators):
        read.update(op.present_inputs)
        for index in op.outputs:
            tensor = graph.tensors[index]
            if tensor.is_variable:
                continue
            writes = f"operator {position} ({op.label}) writes {tensor.name!r}"
            if tensor.is_constant:
                raise damaged(f"{writes}, which is a constant")
            if index in written and not (op.custom_code and index in shared):
                raise damaged(f"{writes}, which already has a producer")
            if index in read:
                raise damaged(f"{writes} after it is read, so there is a cycle or a wrong order")
            written.add(index)
            if op.custom_code:
                shared.add(index)


def check_operands(model: Model) -> None:
    """Raise `ModelError` for the first operator whose operands or options do not suit its kind."""
    for graph in model.subgraphs:
        used = {index for op in graph.operators for index in op.present_inputs + op.outputs}
        used.update(graph.inputs, graph.outputs)
        for position, op in enumerate(graph.operators):
            inputs = [graph.tensors[index] for index in op.present_inputs]
            for fault in _operand_faults(op, inputs, used):
                raise damaged(f"operator {position} ({op.label}) {fault}")


def _operand_faults(op: Operator, inputs: Sequence[Tensor], used: Set[int]) -> Iterator[str]:
    if not used.isdisjoint(op.intermediates):
        yield "has an intermediate that is also an input or an output"
    if "stride_h" in op.options and op.kind in OPERATOR_CODES and op.kind not in _WINDOWED:
        yield f"has {op.options_table}, which belong to another kind of operator"
    if traits(op.kind).is_view and not inputs:
        yield "has no input"
    if op.kind == "QUANTIZE" and max(len(inputs), len(op.outputs)) > 1:
        yield "has more than one input or output"
    for amounts in inputs[1:] if op.kind in ("PAD", "SLICE") else ():
        if "int" not in str(amounts.dtype) or amounts.dtype.bits < 8 or amounts.is_sparse:
            yield f"takes its amounts from {amounts.name!r}, which holds no plain integers"
    if op.kind == "SLICE" and len(inputs) > 1 and inputs[1].shape != (len(inputs[0].shape),):
        yield f"does not give one start for each dimension of {inputs[0].name!r}"
