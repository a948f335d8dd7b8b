import math
import pickle
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

from npu_alloc.target.tflm_kernels import missing_kernel
from tflite_frontend import read_model, schema, write_model
from tflite_frontend.builder import GraphBuilder, quantized
from tflite_frontend.graph import DataType, Operator

FLOAT32, INT8, UINT8 = DataType.FLOAT32, DataType.INT8, DataType.UINT8
INT16, INT32, INT64, BOOL = DataType.INT16, DataType.INT32, DataType.INT64, DataType.BOOL
TYPES = (FLOAT32, INT8, UINT8, INT16, INT32, INT64, BOOL)
SCALES = {INT8: 1 / 8, UINT8: 1 / 8, DataType.INT4: 1 / 8, INT16: 1 / 1024}

X, SHAPE, SQUARE = "data", (1, 2, 2, 4), (4, 4)
WINDOW = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
POOL = WINDOW | {"filter_height": 2, "filter_width": 2}
ONE_ROW = [[0, 0], [1, 0], [0, 0], [0, 0]]
COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"

# Inputs (X for data, anything else an int32 constant), output shape, options table and options.
GROUPS = {
    """ABS CAST CEIL COS DEQUANTIZE ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX
    NEG QUANTIZE RELU RELU6 ROUND RSQRT SIN SQRT SQUARE TANH ZEROS_LIKE""": ([X], SHAPE, None, {}),
    f"""ADD ADD_N DIV FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM MUL
    SQUARED_DIFFERENCE SUB {COMPARISONS}""": ([X, X], SHAPE, None, {}),
    "ARG_MAX ARG_MIN": ([X, 3], SHAPE[:3], None, {}),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": ([X], (1, 1, 1, 4), "Pool2D", POOL),
    "BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND": ([X, [1, 1], [[0, 0], [0, 0]]], SHAPE, None, {}),
    "BROADCAST_TO RESHAPE": ([X, SHAPE], SHAPE, None, {}),
    "CONCATENATION": ([X, X], (2, 2, 2, 4), None, {}),
    "CUMSUM": ([X, 3], SHAPE, None, {}),
    "DEPTH_TO_SPACE": ([X], (1, 4, 4, 1), "DepthToSpace", {"block_size": 2}),
    "DYNAMIC_UPDATE_SLICE": ([X, X, [0, 0, 0, 0]], SHAPE, None, {}),
    "EMBEDDING_LOOKUP": ([[0], X], SHAPE, None, {}),
    "EXPAND_DIMS": ([X, [0]], (1, *SHAPE), None, {}),
    "GATHER": ([X, [0]], SHAPE, None, {}),
    "GATHER_ND": ([X, [[0]]], SHAPE, None, {}),
    "L2_NORMALIZATION": ([X], SHAPE, None, {}),
    "LEAKY_RELU": ([X], SHAPE, "LeakyRelu", {"alpha": 0.5}),
    "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM": ([X, [1, 2]], (1, 4), "Reducer", {}),
    "MIRROR_PAD PAD PADV2": ([X, ONE_ROW], (1, 3, 2, 4), None, {}),
    "PACK": ([X, X], (2, *SHAPE), "Pack", {"values_count": 2}),
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": ([X, [4, 4]], (1, 4, 4, 4), None, {}),
    "REVERSE_V2": ([X, [1]], SHAPE, None, {}),
    "SHAPE": ([X], (4,), None, {}),
    "SLICE": ([X, [0, 0, 0, 0], SHAPE], SHAPE, None, {}),
    "SOFTMAX": ([X], SHAPE, "Softmax", {"beta": 1.0}),
    "SPACE_TO_DEPTH": ([X], (1, 1, 1, 16), "SpaceToDepth", {"block_size": 2}),
    "SPLIT": ([0, X], SHAPE, "Split", {"num_splits": 1}),
    "SPLIT_V": ([X, [1], 0], SHAPE, "SplitV", {"num_splits": 1}),
    "SQUEEZE": ([X], SHAPE[1:], "Squeeze", {"squeeze_dims": (0,)}),
    "STRIDED_SLICE": ([X, [0, 0, 0, 0], SHAPE, [1, 1, 1, 1]], SHAPE, None, {}),
    "TRANSPOSE": ([X, [0, 2, 1, 3]], SHAPE, None, {}),
    "UNPACK": ([X], SHAPE[1:], "Unpack", {"num": 1}),
}
RECIPES = {kind: recipe for kinds, recipe in GROUPS.items() for kind in kinds.split()}
CONVERSIONS = ("ARG_MAX", "ARG_MIN", "CAST", "DEQUANTIZE", "QUANTIZE", "SHAPE")
WEIGHTED = ("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
FIXED_OUTPUTS = {
    ("LOGISTIC", INT8): quantized(1 / 256, -128),
    ("LOGISTIC", INT16): quantized(1 / 32768),
    ("LOG_SOFTMAX", INT8): quantized(1 / 16, 127),
    ("QUANTIZE", INT32): quantized(1 / 8),
    ("SOFTMAX", INT8): quantized(1 / 256, -128),
    ("SOFTMAX", INT16): quantized(1 / 32768),
    ("TANH", INT16): quantized(1 / 32768),
}
# The wheel runs these without an error, but its answers are wrong.
WRONG_ANSWERS = {
    "GREATER on int16",
    "TRANSPOSE_CONV on int16 with int16 weights",
    *(f"LOGICAL_{name} on {dtype}" for name in ("AND", "OR") for dtype in set(TYPES) - {BOOL}),
}

# Prints 1 or 0 for each model. The interpreter can abort, so it gets a process of its own.
RUNNER = """
import pickle, sys
import numpy as np
from tflite_micro.python.tflite_micro import runtime

arena_size, models = pickle.load(sys.stdin.buffer)
for data, inputs in models:
    try:
        interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_size)
        for index in range(inputs):
            details = interpreter.get_input_details(index)
            interpreter.set_input(np.ones(details["shape"], details["dtype"]), index)
        interpreter.invoke()
        print("ran", 1)
    except RuntimeError:
        print("ran", 0)
"""


def wheel_runs(files, arena_size=1 << 16):
    """Whether each file allocates and runs, and what the interpreter logged."""
    pytest.importorskip("tflite_micro")
    models = [(data, len(read_model(data).subgraphs[0].inputs)) for data in files]
    job = pickle.dumps((arena_size, models))
    child = subprocess.run([sys.executable, "-c", RUNNER], input=job, capture_output=True)
    log = child.stderr.decode(errors="replace")
    assert child.returncode == 0, log[-2000:]
    return [line == b"ran 1" for line in child.stdout.splitlines()], log


def quantization(dtype):
    return quantized(SCALES[dtype]) if dtype in SCALES else None


def ones(g, shape, dtype):
    data = b"\x11" * (math.prod(shape) // 2) if dtype.bits < 8 else np.ones(shape, dtype.numpy)
    return g.tensor(shape, dtype, quantization(dtype), data=bytes(data))


def simple(kind, dtype, result=None, constants=INT32):
    inputs, shape, table, options = RECIPES[kind]
    g = GraphBuilder()
    inputs = tuple(
        g.input(SHAPE, dtype, quantization=quantization(dtype))
        if value is X
        else g.constant(value, constants)
        for value in inputs
    )
    result = result or (BOOL if kind in COMPARISONS.split() else dtype)
    y = g.tensor(shape, result, FIXED_OUTPUTS.get((kind, result), quantization(result)))
    g.operators.append(Operator(kind, inputs, (y,), options, table and f"{table}Options"))
    return g.model(y)


def weighted(kind, dtype, weights):
    g = GraphBuilder()
    shape = SHAPE if "CONV" in kind else SQUARE
    x = g.input(shape, dtype, quantization=quantization(dtype))
    y = g.tensor(shape, dtype, quantization(dtype))
    if kind == "TRANSPOSE_CONV":
        g.operator(kind, [g.constant(SHAPE), ones(g, (4, 1, 1, 4), weights), x], [y], **WINDOW)
    elif kind == "CONV_2D":
        g.operator(kind, [x, ones(g, (4, 1, 1, 4), weights)], [y], **WINDOW)
    elif kind == "DEPTHWISE_CONV_2D":
        g.operator(kind, [x, ones(g, (1, 1, 1, 4), weights)], [y], depth_multiplier=1, **WINDOW)
    else:
        g.operator(kind, [x, ones(g, SQUARE, weights)], [y])
    return g.model(y)


def bare(kind):
    g = GraphBuilder()
    return g.model(g.apply(kind, g.input(SHAPE, FLOAT32)))


def missing(model):
    """The first kernel that a model lacks."""
    answers = (missing_kernel(op, graph) for graph in model.subgraphs for op in graph.operators)
    return next(filter(None, answers), None)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (simple("CAST", UINT8, FLOAT32), "CAST from uint8 to float32"),
        (simple("CAST", INT8, FLOAT32), None),
        (simple("DEQUANTIZE", DataType.FLOAT16, FLOAT32), "DEQUANTIZE from float16 to float32"),
        (simple("ARG_MAX", INT8, INT64), "ARG_MAX from int8 to int64"),
        (simple("SPLIT", UINT8), "SPLIT on uint8"),
        (simple("GATHER", INT8, constants=INT64), "GATHER on int8 with int64 indices"),
        (weighted("CONV_2D", UINT8, UINT8), "CONV_2D on uint8"),
        (weighted("CONV_2D", FLOAT32, INT8), "CONV_2D on float32 with int8 weights"),
        (weighted("TRANSPOSE_CONV", INT16, INT8), None),
        (bare("TOPK_V2"), "TOPK_V2"),
        (bare("MyKernel"), "the custom operator MyKernel"),
        (bare("CUSTOM"), "a custom operator with no name"),
        (bare("ethos-u"), None),
        (bare("SignalRfft"), None),
    ],
)
def test_messages(model, expected):
    assert missing(model) == expected


@pytest.mark.parametrize("inputs", [(), (None, None, None), (9, -9, 9), (0,), (0, None)])
@pytest.mark.parametrize("outputs", [(), (9,)])
def test_absent_tensors_are_no_reason_to_warn(inputs, outputs):
    graph = bare("ABS").subgraphs[0]
    for kind in schema.OPERATOR_CODES:
        answer = missing_kernel(Operator(kind, inputs, outputs), graph)
        assert answer in (None, kind, missing(bare(kind)))


def test_types_agree_with_the_wheel():
    pytest.importorskip("tflite_micro")
    models = [simple(kind, t) for kind in RECIPES if kind not in CONVERSIONS for t in TYPES]
    models += [simple(*case) for case in product(CONVERSIONS, TYPES, TYPES)]
    models += [simple(kind, INT8, constants=INT64) for kind in ("GATHER", "GATHER_ND")]
    models += [
        weighted(*case) for case in product(WEIGHTED, TYPES[:4], (*TYPES[:4], DataType.INT4))
    ]
    results, _ = wheel_runs([write_model(model) for model in models])
    disagreements = [
        (graph.operators[0].kind, [str(tensor.dtype) for tensor in graph.tensors], ran)
        for model, ran in zip(models, results, strict=True)
        for graph in model.subgraphs
        if ran != (missing(model) is None or missing(model) in WRONG_ANSWERS)
    ]
    assert not disagreements


def test_operators_called_absent_are_unknown_to_the_wheel():
    kinds = [kind for kind in schema.OPERATOR_CODES if missing(bare(kind)) == kind]
    results, log = wheel_runs([write_model(bare(kind)) for kind in [*kinds, "MyKernel"]])
    assert not any(results)
    assert log.count("Failed to get registration") == len(results) > 100


def test_real_models_run_exactly_when_no_kernel_is_missing(real_model):
    data = real_model.read_bytes()
    model = read_model(data)
    if any(op.label == "ethos-u" for graph in model.subgraphs for op in graph.operators):
        pytest.skip("the wheel has no NPU")
    (ran,), log = wheel_runs([data], arena_size=1 << 26)
    assert ran == (missing(model) is None), missing(model) or log
