"""This module changes a model's types or operators, to plan it and never to run it.

Scales and weights that it needs are made up. SRAM does not depend on their values.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.simplify import readers_of
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Model, Operator, Subgraph, Tensor

from ..lowering.arithmetic import FEATURE_TYPES

Series = tuple[int, ...]
"""A series lists operators by position. Each is the only reader of the one before."""

_BIAS_OPERAND = {"CONV_2D": 2, "DEPTHWISE_CONV_2D": 2, "FULLY_CONNECTED": 2, "TRANSPOSE_CONV": 3}
_SCALE = 1 / 32
_FIXED_SCALING = {
    "SOFTMAX": quantized(1 / 256, -128),
    "LOGISTIC": quantized(1 / 256, -128),
    "TANH": quantized(1 / 128),
}


def last_operators(graph: Subgraph, positions: Iterable[int]) -> list[int]:
    """Pick out the operators that turn computed tensors into final outputs of the model."""
    readers = readers_of(graph)
    outputs = {at: graph.operators[at].outputs for at in positions if _sources(graph, at)}
    unread = {index for index in graph.outputs if not readers[index]}
    return [at for at, made in outputs.items() if made and unread.issuperset(made)]


def without_last(model: Model, positions: Collection[int]) -> Model:
    """Remove last operators, so that what they read becomes the model's output."""
    graph = model.subgraphs[0]
    sources = {
        index: _sources(graph, at) for at in positions for index in graph.operators[at].outputs
    }
    outputs = dict.fromkeys(i for index in graph.outputs for i in sources.get(index, [index]))
    return _with_main(model, replace(graph, outputs=tuple(outputs)), positions)


def all_int8(model: Model) -> Model:
    return replace(model, subgraphs=tuple(map(_all_int8, model.subgraphs)))


def cpu_series(graph: Subgraph, on_cpu: Collection[int]) -> list[Series]:
    """List the CPU's series between quantised tensors, such as DEQUANTIZE, GELU, QUANTIZE."""
    readers, all_series = readers_of(graph), []

    def is_link(at: int) -> bool:
        return at in on_cpu and len(_sources(graph, at)) == len(graph.operators[at].outputs) == 1

    for start in filter(is_link, sorted(on_cpu)):
        series = [start]
        while graph.tensors[_sources(graph, start)[0]].dtype in FEATURE_TYPES:
            (result,) = graph.operators[series[-1]].outputs
            if graph.tensors[result].dtype in FEATURE_TYPES:
                all_series.append(tuple(series))
                break
            has_one_use = len(readers[result]) == 1 and result not in graph.outputs
            if not has_one_use or not is_link(readers[result][0]):
                break
            series.append(readers[result][0])
    return all_series


def with_stand_ins(model: Model, all_series: Sequence[Series]) -> tuple[Model, str] | None:
    """Replace each series by the simplest NPU operator between its shapes, and name the first."""
    graph, builder = model.subgraphs[0], GraphBuilder()
    builder.tensors = list(graph.tensors)
    operators, dropped, names = list(graph.operators), set[int](), []
    for series in all_series:
        source, result = _sources(graph, series[0])[0], operators[series[-1]].outputs
        if name := _stand_in(builder, source, graph.tensors[result[0]]):
            operators[series[-1]] = replace(builder.operators[-1], outputs=result)
            dropped.update(series[:-1])
            names.append(name)
    graph = replace(graph, tensors=tuple(builder.tensors), operators=tuple(operators))
    return (_with_main(model, graph, dropped), names[0]) if names else None


def _stand_in(builder: GraphBuilder, source: int, result: Tensor) -> str | None:
    before, after = builder.shape(source), result.shape
    if before == after:
        builder.apply("RELU", source)
        return "a RELU"
    if len(before) != 4 or len(after) != 4 or before[0] != after[0] or 0 in before + after:
        return None
    more = [new - old for old, new in zip(before, after, strict=True)]
    if min(more) == more[3] == 0 and after[1] < 2 * before[1]:
        builder.pad(source, [(n // 2, n - n // 2) for n in more])
        return "a PAD"
    strides = -(-before[1] // after[1]), -(-before[2] // after[2])
    scaling = builder.tensors[source].quantization
    if not scaling or not scaling.scales:  # A float tensor may have only its range.
        return None
    made = builder.conv(source, after[3], strides, strides)
    return f"a {strides[0]}x{strides[1]} convolution" if builder.shape(made) == after else None


def _all_int8(graph: Subgraph) -> Subgraph:
    biases = {
        op.inputs[number]
        for op in graph.operators
        if (number := _BIAS_OPERAND.get(op.kind, len(op.inputs))) < len(op.inputs)
    }
    scalings = {i: _FIXED_SCALING.get(op.kind) for op in graph.operators for i in op.outputs}

    def converted(index: int, tensor: Tensor) -> Tensor:
        if tensor.dtype is not DataType.FLOAT32 or tensor.is_sparse:
            return tensor
        dtype, scale, data = DataType.INT8, _SCALE, None
        if index in biases:
            dtype, scale = DataType.INT32, _SCALE**2
        if tensor.data is not None:
            data = _spread_over_int8(tensor.values()).astype(dtype.numpy).tobytes()
        scaling = scalings.get(index) or quantized(scale)
        return replace(tensor, dtype=dtype, quantization=scaling, data=data)

    operators = (
        replace(op, kind="QUANTIZE", options={}) if _is_unary(op, "DEQUANTIZE") else op
        for op in graph.operators
    )
    tensors = (converted(index, tensor) for index, tensor in enumerate(graph.tensors))
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def _spread_over_int8(values: NDArray[Any]) -> NDArray[Any]:
    """Round values as a converter does. How well weights compress decides many of the cycles."""
    finite = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    rounded: NDArray[Any] = np.round(finite * 127 / (np.abs(finite).max(initial=0) or 1))
    return rounded


def _is_unary(op: Operator, kind: str) -> bool:
    return op.kind == kind and len(op.inputs) == len(op.outputs) == 1


def _sources(graph: Subgraph, position: int) -> list[int]:
    return graph.sources(graph.operators[position])


def _with_main(model: Model, graph: Subgraph, dropped: Collection[int]) -> Model:
    operators = tuple(op for at, op in enumerate(graph.operators) if at not in dropped)
    return replace(model, subgraphs=(replace(graph, operators=operators), *model.subgraphs[1:]))
