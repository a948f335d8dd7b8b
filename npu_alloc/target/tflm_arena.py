"""An estimate of what TFLite Micro needs in its arena besides the planned bytes.

It errs on the safe side. Records are counted as on a 64-bit host, where they are larger than on a
Cortex-M, and each kernel's scratch as the most that the reference, DSP or Helium version takes.
"""

from __future__ import annotations

from tflite_frontend.graph import DataType, Model, Operator, Subgraph
from tflite_frontend.offline_plan import read_offline_plan

from ..sizes import round_up
from .memory import BUFFER_ALIGNMENT
from .tflm_builds import ArenaSize
from .tflm_planner import UNPLANNED, Request, lifetimes, place
from .tflm_records import operator_bytes, tensor_bytes
from .tflm_scratch import scratch_buffers

_INTERPRETER = 768
_PER_SUBGRAPH, _PER_TENSOR, _PER_END = 64, 24, 128
_PER_OPERATOR = 288  # Its node, its options and its kernel's data.
_PER_CHANNEL = 12  # A multiplier, a shift and, on Helium, a sum of weights.
_PER_LSTM = 768
_PLANNING, _PLANNING_PER_TENSOR = 1024, 72  # Held only while the arena is allocated.
_PER_ADDRESS = 16  # The ethos-u kernel lists its operands' addresses and sizes.
_HELIUM_DEPTHWISE_PER_TAP = 496
_CHANNEL_AXIS = {
    "CONV_2D": 0,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 0,
    "TRANSPOSE_CONV": 0,
    "SVDF": 0,
}


def runtime_bytes(compiled: Model, planned: int) -> int:
    """For a model as it is written, whose plan takes `planned` bytes."""
    tensors, graphs = compiled.tensors_by_id(), compiled.subgraphs
    operators = [(op, graph) for graph in graphs for op in graph.operators]
    offsets = read_offline_plan(compiled) or [-1] * len(tensors)
    records = (
        _INTERPRETER
        + _PER_SUBGRAPH * len(graphs)
        + _PER_TENSOR * len(tensors)
        + _PER_END * len(graphs[0].inputs + graphs[0].outputs)
        + sum(_kept(op, graph) for op, graph in operators)
        + sum(
            round_up(tensor.size_bytes, BUFFER_ALIGNMENT)
            for tensor, offset in zip(tensors, offsets, strict=True)
            if tensor.is_variable and offset < 0
        )
    )
    scratch = max((_scratch(op, graph) for op, graph in operators), default=0)
    planning = _PLANNING + _PLANNING_PER_TENSOR * len(tensors) - planned
    return round_up(records + max(scratch, planning), BUFFER_ALIGNMENT)


def _kept(op: Operator, graph: Subgraph) -> int:
    size = _PER_OPERATOR + _PER_LSTM * ("LSTM" in op.kind)
    operands = [graph.tensors[index] for index in op.present_inputs]
    if op.kind in _CHANNEL_AXIS and len(operands) > 1:
        size += _PER_CHANNEL * sum(operands[1].shape[_CHANNEL_AXIS[op.kind] :][:1])
    if op.kind == "ASSIGN_VARIABLE":
        size += sum(round_up(tensor.size_bytes, BUFFER_ALIGNMENT) for tensor in operands)
    return size


def _scratch(op: Operator, graph: Subgraph) -> int:
    operands = [graph.tensors[index] for index in op.present_inputs]
    made = sum(graph.tensors[index].elements for index in op.outputs)
    size = _PER_ADDRESS * (len(op.inputs) + len(op.outputs) + 4)
    size += sum(tensor.elements for tensor in operands if tensor.dtype is DataType.INT4)
    if "LSTM" in op.kind:
        return size + 4 * max(
            (t.size_bytes + BUFFER_ALIGNMENT for t in operands if t.is_variable), default=0
        )
    if op.kind == "BATCH_MATMUL":
        return size + sum(tensor.size_bytes for tensor in operands) + 4 * made
    if op.kind in ("MEAN", "SUM"):
        return size + 4 * made
    if op.kind == "AVERAGE_POOL_2D" and operands:
        return size + 4 * sum(operands[0].shape[-1:])
    if op.kind not in _CHANNEL_AXIS or len(operands) < 2 or not operands[1].shape:
        return size
    weights = operands[1]
    if op.kind == "SVDF":
        return size + 4 * (made + weights.shape[0] * sum(operands[0].shape[:1]))
    if weights.dtype is DataType.FLOAT32:
        return size
    if op.kind == "FULLY_CONNECTED" or len(weights.shape) != 4:
        return size + 8 * weights.shape[0]
    taps, depth = weights.shape[1] * weights.shape[2], weights.shape[3]
    columns = 8 * round_up(taps * depth, BUFFER_ALIGNMENT)
    if op.kind == "DEPTHWISE_CONV_2D":
        return size + max(_HELIUM_DEPTHWISE_PER_TAP * taps, columns + 8)
    return size + columns + (8 * made + weights.elements) * (op.kind == "TRANSPOSE_CONV")


def _head(model: Model, kernels: str) -> tuple[list[int], list[Request], list[int]]:
    tensors = model.tensors_by_id()
    plan = read_offline_plan(model) or [UNPLANNED] * len(tensors)
    lives, spans = lifetimes(model)
    ids = [
        n
        for n, t in enumerate(tensors)
        if (plan[n] != UNPLANNED if t.is_variable else t.data is None and t.size_bytes)
    ]
    requests = [Request(round_up(tensors[n].size_bytes, 16), lives[n], plan[n]) for n in ids]
    for (number, position), span in spans.items():
        graph = model.subgraphs[number]
        sizes = scratch_buffers(graph.operators[position], graph.tensors, kernels)
        requests += [Request(round_up(size, 16), span) for size in sizes]
    return ids, requests, place(requests)


def runtime_offsets(model: Model, kernels: str) -> dict[int, int]:
    ids, _, offsets = _head(model, kernels)
    return dict(zip(ids, offsets, strict=False))


def arena_of(model: Model, kernels: str) -> ArenaSize:
    ids, requests, offsets = _head(model, kernels)
    ends = [offset + request.size for offset, request in zip(offsets, requests, strict=True)]
    planned = max(ends[: len(ids)], default=0)
    tail = 1024 + tensor_bytes(kernels) * len(model.tensors_by_id())
    tail += sum(
        operator_bytes(op, g.tensors, kernels) for g in model.subgraphs for op in g.operators
    )
    return ArenaSize(planned, max(ends, default=0) - planned, 0, round_up(tail, 16), 0)
