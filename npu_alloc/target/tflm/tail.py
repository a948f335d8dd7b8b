"""This module replays how TFLite Micro fills its arena's tail, and what else it holds meanwhile.

The order and sizes are those seen on the `tflite_micro` wheel, version 0.dev20261023182759.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tflite_frontend.model.graph import Model, Operator, Subgraph, Tensor

from ...support.sizes import round_up
from ..memory import BUFFER_ALIGNMENT
from .operands import operand, scale_count
from .planner import UNPLANNED
from .records import STRUCT_SIZES, StructSizes, records_of

_ALLOCATORS = 464
_PER_SUBGRAPH = 24
_RESOURCES, _PER_RESOURCE = 16, 40
_SPARE_SCRATCH_REQUESTS = 12
_PLANNER_PER_BUFFER = 40
_REDUCERS = ("MEAN", "SUM", "REDUCE_ALL", "REDUCE_MAX", "REDUCE_MIN")
# While it prepares, a kernel has each operand described once. These ask again for their outputs,
# and for the inputs at these positions.
_DESCRIBED_AGAIN = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", *_REDUCERS), (0, 1)),
    "TRANSPOSE_CONV": (1, 2),
    "CONCATENATION": (),
    "TANH": (),
}
_BARELY_DESCRIBED = ("PACK", "SPLIT", "SPLIT_V", "UNPACK")


class Tail(NamedTuple):
    size: int
    least_arena: int
    """At most this many bytes are in use at once before the head is laid out."""


def tail_of(
    model: Model, build: str, plan: Sequence[int], in_head: int, scratch_counts: Sequence[int]
) -> Tail:
    """Work out the tail for one build. `plan` has the offline offsets, `in_head` counts the head's
    tensors, and `scratch_counts` counts each operator's scratch buffers."""
    sizes, graphs = STRUCT_SIZES[build], model.subgraphs
    operators = [(op, graph) for graph in graphs for op in graph.operators]
    records = [records_of(op, graph.tensors, build) for op, graph in operators]
    used, peak, scratch = _ALLOCATORS, 0, 0

    def take(size: int, alignment: int = BUFFER_ALIGNMENT) -> None:
        nonlocal used
        used = round_up(used + size, alignment) if size else used

    def requests() -> int:
        return sizes.scratch_request * (scratch + _SPARE_SCRATCH_REQUESTS)

    if names := {_resource_name(op) for op, _ in operators if op.kind == "VAR_HANDLE"}:
        take(_RESOURCES + _PER_RESOURCE * len(names))
    used += _PER_SUBGRAPH * len(graphs) + sizes.tensor * len(plan) + sizes.node * len(operators)
    for record in records:
        take(record.options, record.options_alignment)
    for record in records:
        take(record.state)
    for (op, graph), record, resource, count in zip(
        operators, records, _resource_bytes(model), scratch_counts, strict=True
    ):
        for size in (*record.prepared, resource):
            take(size)
        peak = max(peak, used + requests() + _preparation_bytes(op, graph, sizes))
        scratch += count

    take(sizes.pointer * scratch, sizes.pointer)
    for number, graph in enumerate(graphs):
        start = model.first_tensor_id(number)
        for index, tensor in enumerate(graph.tensors):
            # The runtime looks in the first subgraph's entries, whichever the variable is in.
            if tensor.is_variable and UNPLANNED in (plan[index], plan[start + index]):
                take(tensor.size_bytes)
    lifetimes = sizes.pointer * len(graphs) + sizes.lifetime * (len(plan) + scratch)
    tables = (used, requests() + lifetimes, _PLANNER_PER_BUFFER * (in_head + scratch))
    peak = max(peak, sum(round_up(size, BUFFER_ALIGNMENT) for size in tables))

    for ends in (graphs[0].inputs, graphs[0].outputs):
        used = round_up(used + sizes.pointer * len(ends), BUFFER_ALIGNMENT)
        used += sum(_description_bytes(graphs[0].tensors[index], sizes) for index in ends)
    return Tail(round_up(used, BUFFER_ALIGNMENT), round_up(peak, BUFFER_ALIGNMENT))


def _resource_name(op: Operator) -> tuple[object, object]:
    return op.options.get("container") or None, op.options.get("shared_name")


def _resource_bytes(model: Model) -> Iterator[int]:
    """Yield what each operator allocates for a resource variable by being first to assign it."""
    assigned = set()
    for number, graph in enumerate(model.subgraphs):
        names: dict[int | None, object] = {}
        for op in graph.operators:
            size = 0
            if op.kind == "VAR_HANDLE":
                names.update(dict.fromkeys(op.outputs, _resource_name(op)))
            elif op.kind == "ASSIGN_VARIABLE" and op.inputs:
                name = names.get(op.inputs[0], (number, op.inputs[0]))
                size = 0 if name in assigned else operand(op.inputs, 1, graph.tensors).size_bytes
                assigned.add(name)
            yield size


def _description_bytes(tensor: Tensor, sizes: StructSizes) -> int:
    if not (channels := scale_count(tensor)):
        return sizes.description
    return sizes.description + sizes.quantization + round_up(4 + 4 * channels, sizes.pointer)


def _preparation_bytes(op: Operator, graph: Subgraph, sizes: StructSizes) -> int:
    """Return the bytes of the tensor descriptions that a kernel holds while it prepares."""
    if op.kind in _BARELY_DESCRIBED:
        return sizes.description
    described = [graph.tensors[index] for index in op.present_inputs + op.outputs]
    if op.kind in _DESCRIBED_AGAIN:
        described += (operand(op.inputs, n, graph.tensors) for n in _DESCRIBED_AGAIN[op.kind])
        described.append(operand(op.outputs, 0, graph.tensors))
    return sum(_description_bytes(tensor, sizes) for tensor in described)
