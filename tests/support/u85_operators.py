"""This module has a small model for each operator and form that only the Ethos-U85 runs."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from tests.support.operators import (
    ALL_TYPES,
    BYTES,
    IMAGE,
    INT8,
    INT16,
    INT32,
    INT64,
    SIGNED,
    UINT8,
    gather,
    model_of,
    product,
    reduction,
    rescaled,
    resize,
    transpose,
    transposed_conv,
)
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

BOOL = DataType.BOOL
COMPARISONS = "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"
U85_SIZES = [f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)]
U85_CASES = []


def case(name, build, shape=IMAGE, types=ALL_TYPES):
    for dtype in types:
        U85_CASES.append(pytest.param(partial(model_of, build, shape, dtype), id=f"{name}-{dtype}"))


def marked(g, x):
    """Vela takes a tensor only if it has a scale, even a boolean one."""
    g.tensors[x] = replace(g.tensors[x], quantization=g.tensors[x].quantization or quantized(1.0))
    return x


def comparison(kind, factor=1, shape=IMAGE):
    def build(g, x):
        quantization = rescaled(g, marked(g, x), factor) if factor != 1 else None
        y = marked(g, g.input(shape, g.tensors[x].dtype, quantization=quantization))
        return marked(g, g.binary(kind, x, y, dtype=BOOL))

    return build


def booleans(g, shape=IMAGE):
    """They are mostly true, so that all of a few can be."""
    levels = g.input(shape), g.constant(-100, INT8)
    return marked(g, g.binary("GREATER", *levels, dtype=BOOL))


def logic(kind, shape=IMAGE):
    return lambda g, x: g.binary(kind, marked(g, x), booleans(g, shape))


def select(kind, condition, other):
    def build(g, x):
        y, dtype = g.input(other, g.tensors[x].dtype), g.tensors[x].dtype
        return g.apply(kind, booleans(g, condition), x, y, shape=g.shape(x), dtype=dtype)

    return build


def spread(g, x, factor):
    """A random input of 32 bits has only a few small values."""
    levels = g.apply("CAST", g.input(g.shape(x), INT16), dtype=INT32)
    return marked(g, g.binary("ADD", g.binary("MUL", levels, g.constant(factor)), x))


def cast(dtype):
    def build(g, x):
        x = spread(g, x, 301) if g.tensors[x].dtype is INT32 else x
        return marked(g, g.apply("CAST", marked(g, x), dtype=dtype))

    return build


def division(g, x):
    divisors = marked(g, g.constant([-7, -1, 1, 3, 1000]))
    return g.binary("DIV", spread(g, x, 301), divisors, fused_activation_function="NONE")


def lookup(axis, shape, dtype=INT32, batches=0):
    def build(g, x):
        result = (*g.shape(x)[:axis], *shape[batches:], *g.shape(x)[axis + 1 :])
        indices = g.input(shape, dtype)
        return g.apply("GATHER", x, indices, shape=result, axis=axis, batch_dims=batches)

    return build


def embedding(g, indices):
    table = g.constant(np.arange(-100, 110).reshape(10, 21), INT8)
    rows = g.apply("GATHER", table, indices, shape=(*g.shape(indices), 21), axis=0)
    return g.fully_connected(rows, 4)


def scatter(indices, shape):
    def build(g, x):
        operands = g.constant(indices), x, g.constant(shape)
        return g.apply("SCATTER_ND", *operands, shape=shape, dtype=g.tensors[x].dtype)

    return build


def with_weights_changed(g, change):
    """Change the weights of the last operator."""
    index = g.operators[-1].inputs[1]
    weights = g.tensors[index]
    data = change(weights.values()).astype(weights.dtype.numpy).tobytes()
    g.tensors[index] = replace(weights, data=data)


def two_of_four(weights):
    return weights * (np.arange(weights.shape[-1]) % 4 % 3 > 0)


def pruned(g, result):
    with_weights_changed(g, two_of_four)
    return result


def with_variable(dtype, first):
    """Each run gives the frames of the runs before it. `first` has the variable's first values."""
    g, start, shape = GraphBuilder(), GraphBuilder("start"), (1, 3, 5)

    def handle(graph):
        result = graph.tensor((), DataType.RESOURCE)
        graph.operator("VAR_HANDLE", [], [result], container="", shared_name="frames")
        return result

    if first is not None:
        values = start.constant(np.resize(first, shape), dtype)
        start.operator("ASSIGN_VARIABLE", [handle(start), values], [])
        g.operator("CALL_ONCE", [], [], init_subgraph_index=1)
    frame, frames, old = g.input((1, 1, 5), dtype), handle(g), g.tensor(shape, dtype)
    g.operator("READ_VARIABLE", [frames], [old])
    if dtype is UINT8:  # TFLite Micro cannot join these, so the variable is only a delay.
        g.inputs.remove(frame)
        joined, kept = old, g.input(shape, dtype)
    else:
        joined = g.concatenate([old, frame], 1)
        kept = g.apply("SLICE", joined, g.constant([0, 1, 0]), g.constant(shape), shape=shape)
    g.operator("ASSIGN_VARIABLE", [frames, kept], [])
    return g.model(joined, callees=[start.subgraph()] * (first is not None))


for kind in COMPARISONS:
    case(kind, comparison(kind), types=(INT8, INT16, INT32))
case("GREATER", comparison("GREATER"), types=(UINT8,))
case("LESS-other-scale", comparison("LESS", 0.6, (7, 1)), types=BYTES)
case("EQUAL-other-scale", comparison("EQUAL", 0.02, (1,)), (1, 3000), (INT8,))
case("EQUAL", comparison("EQUAL"), types=(BOOL,))
case("LOGICAL_AND", logic("LOGICAL_AND"), types=(BOOL,))
case("LOGICAL_OR", logic("LOGICAL_OR", (7, 1)), types=(BOOL,))
case("LOGICAL_NOT", lambda g, x: g.apply("LOGICAL_NOT", marked(g, x)), types=(BOOL,))
for kind in ("REDUCE_ALL", "REDUCE_ANY"):
    for axes in ((1,), (3,)):
        case(
            f"{kind}-{axes}",
            lambda g, _, k=kind, a=axes: reduction(k, a)(g, booleans(g)),
            types=(INT8,),
        )
case("SELECT", select("SELECT", IMAGE, IMAGE), types=(*ALL_TYPES, INT32, BOOL))
case("SELECT-rows", select("SELECT", (30,), (30, 4)), (30, 4), (INT8,))
case("SELECT_V2", select("SELECT_V2", (9, 7, 1), (5,)), types=SIGNED)
for target in (BOOL, *ALL_TYPES, INT32, INT64):
    sources = [BOOL, *ALL_TYPES, *[INT32] * (target is not INT64)]
    case(f"CAST-to-{target}", cast(target), types=[one for one in sources if one is not target])
for target in (UINT8, INT32):
    case(f"CAST-to-{target}", cast(target), types=(INT64,))
case("DIV", division, types=(INT32,))
case("MAXIMUM", lambda g, x: g.binary("MAXIMUM", x, spread(g, x, 3)), types=(INT32,))
case("REDUCE_MIN", lambda g, x: reduction("REDUCE_MIN", (2,))(g, spread(g, x, 3)), types=(INT32,))
case("concatenation", lambda g, x: g.concatenate([x, x], 2), types=(INT32, BOOL))
case("transpose-planes", transpose(0, 3, 1, 2), (1, 20, 33, 19), (*ALL_TYPES, BOOL))
case("transpose-matrix", transpose(1, 0), (150, 270), (INT8,))
case("lookup", lookup(0, (6,)), (9, 7), (*ALL_TYPES, INT32))
case("lookup-one", lookup(0, ()), (9, 7), (INT8,))
case("lookup-by-int64", lookup(0, (2, 3), INT64), (9, 7), (INT8,))
case("lookup-columns", lookup(1, (3,)), (3, 7, 5), (INT8,))
case("lookup-in-batches", lookup(1, (3, 6), batches=1), (3, 7, 5), (INT8,))
case("lookup-of-many", lookup(0, (70000,)), (70001, 1), (INT8,))
case("lookup-of-long-rows", lookup(0, (2,)), (4, 70000), (INT8,))
case("embedding", embedding, (1, 12), (INT32,))
case("gather-many", gather(0, np.arange(1200) * 37 % 50 // 2), (25, 3), (INT8,))
case("scatter", scatter([[4], [0], [7]], (9, 6)), (3, 6), (INT8, UINT8, INT32))
case("scatter-in-two-axes", scatter([[1, 2], [0, 0]], (2, 3, 4)), (2, 4), (INT8,))
case("matmul", product((1, 9, 5, 4)), types=(INT16,))
case("matmul-deep", product((150, 40)), (37, 150), SIGNED)
case("conv-sparse", lambda g, x: pruned(g, g.conv(x, 70, (9, 3), 2)), (1, 12, 9, 37), SIGNED)
case("dense-sparse", lambda g, x: pruned(g, g.fully_connected(x, 70)), (3, 500), SIGNED)
case("transposed-stride-3", transposed_conv((4, 5), (3, 4), "SAME"))
case("transposed-short-kernel", transposed_conv((2, 1), (3, 2), "VALID"), types=(INT8,))
for kind in ("BILINEAR", "NEAREST_NEIGHBOR"):
    for name, options in (
        ("plain", {}),
        ("centred", {"half_pixel_centers": True}),
        ("corners", {"align_corners": True}),
    ):
        types = SIGNED if kind == "BILINEAR" else (INT8,)
        case(f"{kind}-{name}-enlarged", resize(kind, (20, 31), **options), types=types)
        case(f"{kind}-{name}-shrunk", resize(kind, (2, 3), **options), types=types)
case("BILINEAR-32x", resize("BILINEAR", (64, 96)), (1, 2, 3, 2), BYTES)
case("NEAREST_NEIGHBOR-20-to-1", resize("NEAREST_NEIGHBOR", (3, 2)), (1, 60, 45, 2), (INT8,))
case(
    "softmax-to-int16",
    lambda g, x: g.apply(
        "SOFTMAX", x, dtype=INT16, quantization=quantized(1 / 65536, -32768), beta=1.0
    ),
    types=(INT8,),
)
for name, dtype, first in (
    ("level", INT8, -7),
    ("pattern", INT8, range(15)),
    ("level", INT16, 300),
    ("unset", INT8, None),
    ("level", UINT8, 200),
    ("pattern", INT32, range(15)),
):
    U85_CASES.append(
        pytest.param(partial(with_variable, dtype, first), id=f"variable-{name}-{dtype}")
    )
