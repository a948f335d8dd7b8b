"""Operators that contradict their own kind, where that would mislead a plan.

A file may hold anything else that only a kernel would refuse: the operator then stays as it is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from .errors import damaged
from .graph import Model, Operator, Tensor
from .operators import traits
from .schema import OPERATOR_CODES

_WINDOWED = {
    *("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "CONV_3D", "CONV_3D_TRANSPOSE"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"),
}


def check_operands(model: Model) -> None:
    for graph in model.subgraphs:
        used = {index for op in graph.operators for index in op.present_inputs + op.outputs}
        used.update(graph.inputs, graph.outputs)
        for position, op in enumerate(graph.operators):
            inputs = [graph.tensors[index] for index in op.present_inputs]
            for fault in _faults(op, inputs, used):
                raise damaged(f"operator {position} ({op.label}) {fault}")


def _faults(op: Operator, inputs: Sequence[Tensor], used: Set[int]) -> Iterator[str]:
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
