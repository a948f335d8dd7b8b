"""This module has small sound models to mutate. Between them they have each operator that the NPU
runs."""

from __future__ import annotations

import struct
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Model, OpaqueOptions, Operator, Signature
from tflite_frontend.model.offline_plan import with_offline_plan

_IMAGE = (1, 6, 4, 4)
# A vtable, a table with a number and a reference, and the list that the latter leads to.
_NEWER = OpaqueOptions(
    "BuiltinOptions2", 250, struct.pack("<4H6i", 8, 12, 4, 8, 8, 64, 4, 2, 16, 32), start=8
)
_Layers = Callable[[GraphBuilder, int], int]


def funnel(g: GraphBuilder, x: int) -> int:
    """The model is wide in the middle, so that it is striped."""
    x = g.conv(x, 48, kernel=1, activation="RELU6", name="wide")
    return g.conv(g.conv(x, 48, depthwise=True, name="deep"), 2, kernel=1, name="out")


def _wide_branches(g: GraphBuilder, x: int) -> int:
    """The branches have each kind of operator that a CPU can stripe."""
    x = g.pad(g.conv(x, 40, kernel=1), [(0, 0), (1, 1), (1, 1), (0, 0)])
    x = g.conv(x, 40, padding="VALID", depthwise=True)
    x = g.binary("ADD", x, g.apply("RELU", x), fused_activation_function="NONE")
    return g.conv(g.pool("MAX_POOL_2D", g.concatenate([x, x], 3), 2, 2), 2, kernel=1)


def _halves(g: GraphBuilder, x: int) -> int:
    """A CPU can leave these slices and this join where they lie."""
    size = (1, 3, 4, 4)
    top, bottom = (
        g.apply("SLICE", x, g.constant([0, row, 0, 0]), g.constant(size), shape=size)
        for row in (0, 3)
    )
    return g.concatenate([g.apply("RELU", bottom), top], 1)


def _residual(g: GraphBuilder, x: int) -> int:
    y = g.conv(g.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), 4, padding="VALID")
    return g.apply("RELU", g.binary("ADD", x, y, fused_activation_function="NONE"))


def _convolutions(g: GraphBuilder, x: int) -> int:
    return g.conv(g.conv(x, 8, dilation=2, depthwise=True), 4, stride=2, groups=2)


def _pools(g: GraphBuilder, x: int) -> int:
    x = g.pool("MAX_POOL_2D", x, 3, padding="SAME")
    return g.mean(g.pool("AVERAGE_POOL_2D", x, 2, 2), (1, 2))


def _dense(g: GraphBuilder, x: int) -> int:
    return g.fully_connected(g.reshape(x, (1, 96)), 5)


def _arithmetic(g: GraphBuilder, x: int) -> int:
    dtype = g.tensors[x].dtype
    y = g.binary("MUL", x, g.constant([1, 2, 3, 4], dtype), fused_activation_function="RELU")
    y = g.binary("SUB", y, g.input((1, 1, 4, 1), dtype), fused_activation_function="NONE")
    return g.binary("MAXIMUM", g.binary("MINIMUM", x, y), y)


def _activations(g: GraphBuilder, x: int) -> int:
    x = g.apply("HARD_SWISH", g.apply("LEAKY_RELU", g.apply("ABS", x), alpha=0.25))
    return g.apply("PRELU", x, g.constant([[[1, 2, 3, 4]]], g.tensors[x].dtype))


def _clamps(g: GraphBuilder, x: int) -> int:
    for kind in ("RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "QUANTIZE", "TANH", "LOGISTIC"):
        x = g.apply(kind, x)
    return x


def _splits(g: GraphBuilder, x: int) -> int:
    halves, parts = (
        [g.tensor((1, 3, 4, n), g.tensors[x].dtype) for n in depths] for depths in ((4, 4), (1, 3))
    )
    g.operator("SPLIT", [g.constant(1), x], halves, num_splits=2)
    g.operator("SPLIT_V", [halves[0], g.constant([1, -1]), g.constant(3)], parts, num_splits=2)
    return g.concatenate([parts[1], halves[1], parts[0]], 3)


def _packs(g: GraphBuilder, x: int) -> int:
    x = g.apply("SQUEEZE", x, shape=(6, 4, 4), squeeze_dims=(0,))
    planes = [g.tensor((6, 4), g.tensors[x].dtype) for _ in range(4)]
    g.operator("UNPACK", [x], planes, num=4, axis=1)
    x = g.apply("PACK", *planes[:2], shape=(2, 6, 4), values_count=2, axis=0)
    return g.apply("EXPAND_DIMS", x, g.constant(0), shape=(1, 2, 6, 4))


def _slices(g: GraphBuilder, x: int) -> int:
    x = g.apply("SLICE", x, g.constant([0, 1, 0, 0]), g.constant([1, 4, -1, 4]), shape=(1, 4, 4, 4))
    cuts = map(g.constant, ([0, 0, 1, 0], [1, 0, 4, 4], [1, 2, 1, 1]))
    x = g.apply("STRIDED_SLICE", x, *cuts, shape=(1, 2, 3, 4), end_mask=2)
    x = g.apply("TRANSPOSE", x, g.constant([0, 2, 1, 3]), shape=(1, 3, 2, 4))
    amounts, value = (
        g.constant([[0, 0], [1, 0], [0, 0], [0, 1]]),
        g.constant([7], g.tensors[x].dtype),
    )
    return g.apply("PADV2", x, amounts, value, shape=(1, 4, 2, 5))


def _resized(kind: str) -> _Layers:
    return lambda g, x: g.apply(
        kind, x, g.constant([12, 8]), shape=(1, 12, 8, 4), align_corners=False
    )


def _spread(g: GraphBuilder, x: int) -> int:
    shape = (1, 12, 8, 3)
    weights, bias = g.parameters(x, (3, 3, 3, 4))
    result = g.tensor(shape, g.tensors[x].dtype)
    inputs = [g.constant(shape), weights, x, bias]
    g.operator("TRANSPOSE_CONV", inputs, [result], padding="SAME", stride_h=2, stride_w=2)
    return result


def _functions(g: GraphBuilder, x: int) -> int:
    for kind in ("COS", "ELU", "EXP", "GELU", "LOG", "NEG", "SIN", "SQUARE"):
        x = g.apply(kind, x)
    return x


def _roots(g: GraphBuilder, x: int) -> int:
    return g.apply("SQRT", g.apply("RSQRT", g.binary("SQUARED_DIFFERENCE", x, g.mean(x, (3,)))))


def _attention(g: GraphBuilder, x: int) -> int:
    x = g.reshape(x, (2, 12, 4))
    shares = g.softmax(g.matmul(x, x, adj_y=True))
    return g.matmul(shares, x, quantization=quantized(1 / 32))


def _recurrent(g: GraphBuilder, x: int) -> int:
    return g.lstm(g.reshape(x, (1, 2, 48)), 3)


def _reductions(g: GraphBuilder, x: int) -> int:
    for kind, shape in (("SUM", (1, 6, 4)), ("REDUCE_MIN", (1, 6)), ("REDUCE_MAX", (1,))):
        x = g.apply(kind, x, g.constant([-1]), shape=shape, keep_dims=False)
    return x


def _places(g: GraphBuilder, x: int) -> int:
    first, second = (
        g.apply(kind, x, g.constant(3), shape=_IMAGE[:3], dtype=DataType.INT32, output_type=2)
        for kind in ("ARG_MAX", "ARG_MIN")
    )
    return g.binary("SUB", first, second, fused_activation_function="NONE")


def _gathers(g: GraphBuilder, x: int) -> int:
    x = g.apply("SPACE_TO_DEPTH", x, shape=(1, 3, 2, 16), block_size=2)
    x = g.apply("GATHER", x, g.constant([9, 2, 3, 3]), shape=(1, 3, 2, 4), axis=3)
    x = g.apply("DEPTH_TO_SPACE", x, shape=(1, 6, 4, 1), block_size=2)
    x = g.apply(
        "TILE",
        g.apply("REVERSE_V2", x, g.constant([2])),
        g.constant([1, 1, 1, 2]),
        shape=(1, 6, 4, 2),
    )
    margins = g.constant([[0, 0], [1, 0], [2, 1], [0, 0]])
    return g.apply("MIRROR_PAD", x, margins, shape=(1, 7, 7, 2), mode=0)


def _logic(g: GraphBuilder, x: int) -> int:
    y, marks = g.apply("ABS", x), []
    for kind in ("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"):
        marks.append(g.binary(kind, x, y, dtype=DataType.BOOL))
    mark = g.binary(
        "LOGICAL_OR", g.binary("LOGICAL_AND", *marks[:2]), g.apply("LOGICAL_NOT", marks[2])
    )
    shape = (*g.shape(x)[:3], 1)
    for kind, other in zip(("REDUCE_ALL", "REDUCE_ANY"), marks[3:], strict=False):
        pixels = g.apply(kind, other, g.constant([3]), shape=shape, keep_dims=True)
        y = g.apply("SELECT_V2", pixels, x, y, shape=g.shape(x), dtype=DataType.INT8)
    return g.apply("SELECT", g.binary("LOGICAL_OR", mark, marks[5]), x, y, dtype=DataType.INT8)


def _indexed(g: GraphBuilder, x: int) -> int:
    rest = g.shape(x)[2:]
    x = g.apply("GATHER", x, g.input((2,), DataType.INT32), shape=(1, 2, *rest), axis=1)
    operands = g.constant([[2], [0]]), g.reshape(x, (2, *rest)), g.constant([3, *rest])
    x = g.apply("SCATTER_ND", *operands, shape=(3, *rest), dtype=DataType.INT8)
    return g.binary("DIV", g.apply("CAST", x, dtype=DataType.INT32), g.constant([-3]))


def _strangers(g: GraphBuilder, x: int) -> int:
    """Add operators that stay on the CPU, between two that need not."""
    x = g.apply("Mine", g.conv(x, 4, kernel=1))
    g.operators[-1] = replace(g.operators[-1], custom_options=b"options")
    y = g.tensor(_IMAGE, g.tensors[x].dtype)
    g.operators.append(Operator("BUILTIN_900", (x, None), (y,), opaque_options=(_NEWER,)))
    size = g.apply("SHAPE", y, shape=(4,), dtype=DataType.INT32)
    return g.apply("RELU", g.apply("RESHAPE", y, size))


def image_model(layers: _Layers, dtype: DataType = DataType.INT8, rows: int = _IMAGE[1]) -> Model:
    g = GraphBuilder()
    return g.model(layers(g, g.input((1, rows, *_IMAGE[2:]), dtype, name="in")))


def _described() -> Model:
    """The model has all that can lie around a graph."""
    g = GraphBuilder()
    x = g.input((1, 8), DataType.FLOAT32, shape_signature=(-1, 8))
    y = g.fully_connected(g.apply("QUANTIZE", x, dtype=DataType.INT8), 3)
    y = g.apply("DEQUANTIZE", y, dtype=DataType.FLOAT32)
    model = replace(
        g.model(y),
        metadata=(("min_runtime_version", b"2.3.0"),),
        signatures=(Signature("serving_default", 0, (("x", x),), (("y", y),)),),
    )
    return with_offline_plan(model, [-1] * len(g.tensors))


def _stateful() -> Model:
    g = GraphBuilder()
    x = g.input((1, 8), DataType.FLOAT32)
    weights = [g.constant(np.ones(shape), DataType.FLOAT32) for shape in ((4, 8), (4, 3), (4,))]
    state = g.tensor((1, 12), DataType.FLOAT32, is_variable=True)
    y = g.apply("SVDF", x, *weights, state, shape=(1, 4), rank=1)
    y = g.apply("QUANTIZE", y, dtype=DataType.INT8, quantization=quantized(0.25))
    return g.model(g.mean(g.reshape(y, (1, 2, 1, 2)), (1, 2)))


def _branching() -> Model:
    g, branch, start = GraphBuilder(), GraphBuilder("branch"), GraphBuilder("start")
    handles = [graph.tensor((), DataType.RESOURCE) for graph in (g, start)]
    for graph, handle in zip((g, start), handles, strict=True):
        graph.operator("VAR_HANDLE", [], [handle], container="", shared_name="kept")
    start.operator("ASSIGN_VARIABLE", [handles[1], start.constant([[1, 2]], DataType.INT8)], [])
    g.operator("CALL_ONCE", [], [], init_subgraph_index=2)
    old = g.apply("READ_VARIABLE", handles[0], shape=(1, 2), dtype=DataType.INT8)
    inputs, result = [g.input((1,), DataType.BOOL), old], g.tensor((1, 2))
    g.operator("IF", inputs, [result], then_subgraph_index=1, else_subgraph_index=1)
    taken = branch.subgraph(branch.apply("RELU", branch.input((1, 2))))
    return g.model(result, callees=[taken, start.subgraph()])


def _looping() -> Model:
    graphs = g, test, body = [GraphBuilder(name) for name in ("main", "test", "body")]
    for graph in graphs:
        graph.input((1,), DataType.INT32)
        graph.input((1, 4))
    goes_on = test.apply("LESS", 0, test.constant([3]), dtype=DataType.BOOL)
    count = body.binary("ADD", 0, body.constant([1]), fused_activation_function="NONE")
    results = [g.tensor((1,), DataType.INT32), g.tensor((1, 4))]
    g.operator("WHILE", g.inputs, results, cond_subgraph_index=1, body_subgraph_index=2)
    callees = [test.subgraph(goes_on), body.subgraph(count, body.apply("ABS", 1))]
    return g.model(results[1], callees=callees)


def npu_models() -> list[Model]:
    """Return models that run wholly on the NPU."""
    resizes = map(_resized, ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"))
    layers = (_residual, _convolutions, _pools, _dense, _arithmetic, _activations, _clamps)
    layers_of_all = (*layers, _splits, _packs, _slices, *resizes, _spread, GraphBuilder.softmax)
    return [
        *map(image_model, layers_of_all),
        *map(image_model, (_functions, _roots, _attention, _recurrent, _reductions, _places)),
        image_model(_gathers),
        *(image_model(item, DataType.INT16) for item in (_residual, _pools, GraphBuilder.softmax)),
        image_model(_convolutions, DataType.UINT8),
        image_model(funnel, rows=24),
    ]


def u85_models() -> list[Model]:
    """Return models that run wholly on the NPU only if it is a U85."""
    return [image_model(_logic), image_model(_indexed)]


def models() -> list[Model]:
    return [
        *npu_models(),
        *u85_models(),
        *(image_model(item, DataType.INT16) for item in (_activations, _clamps, _dense)),
        image_model(_residual, DataType.FLOAT32),
        image_model(_strangers),
        image_model(_halves),
        *(image_model(_wide_branches, dtype, 24) for dtype in (DataType.INT8, DataType.FLOAT32)),
        *(_described(), _stateful(), _branching(), _looping()),
    ]
