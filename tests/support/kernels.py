"""This module has models for TFLite Micro: one operator of each kind that it runs, and random
graphs."""

import math
from dataclasses import replace
from itertools import product
from random import Random

import numpy as np
from flatbuffers import flexbuffers

from tflite_frontend.model import schema
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Operator

FLOAT32, INT8, UINT8 = DataType.FLOAT32, DataType.INT8, DataType.UINT8
INT16, INT32, INT64, BOOL = DataType.INT16, DataType.INT32, DataType.INT64, DataType.BOOL
INT4 = DataType.INT4
TYPES = (FLOAT32, INT8, UINT8, INT16, INT32, INT64, BOOL)
SCALES = {INT8: 1 / 8, UINT8: 1 / 8, INT4: 1 / 8, INT16: 1 / 1024}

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


def with_options(g, **options):
    """It gives the last operator, a custom one, its options."""
    g.operators[-1] = replace(g.operators[-1], custom_options=bytes(flexbuffers.Dumps(options)))


def single(kind, inputs, outputs, **options):
    """Operands are (shape, type), with True added for a constant; or a list, for int32 values."""
    g = GraphBuilder()

    def operand(spec):
        if isinstance(spec, list):
            return g.constant(spec)
        shape, dtype, *is_constant = spec
        if is_constant:
            return ones(g, shape, dtype)
        return g.input(shape, dtype, quantization=quantization(dtype))

    sources = [spec if spec is None else operand(spec) for spec in inputs]
    results = [g.tensor(shape, dtype, quantization(dtype)) for shape, dtype in outputs]
    if kind in RECIPES and RECIPES[kind][2] == "Reducer":
        g.operators.append(Operator(kind, tuple(sources), tuple(results), {}, "ReducerOptions"))
    elif kind in schema.OPERATOR_CODES:
        g.operator(kind, sources, results, **options)
    else:
        g.operator(kind, sources, results)
        with_options(g, **options)
    return g.model(*results)


def layer(method, dtype, shape, *arguments, **options):
    g = GraphBuilder()
    return g.model(getattr(g, method)(g.input(shape, dtype), *arguments, **options))


def channel_scaled(dtype, units):
    g = GraphBuilder()
    x = g.input((2, 8), dtype)
    return g.model(g.apply("FULLY_CONNECTED", x, *g.parameters(x, (units, 8)), shape=(2, units)))


def transposed(dtype, depth, channels, stride=2, bias_type=None):
    g = GraphBuilder()
    x, shape = g.input((1, 3, 3, depth), dtype), (1, 3 * stride, 3 * stride, channels)
    weights, bias = g.parameters(x, (channels, 3, 3, depth))
    bias = ones(g, (channels,), bias_type) if bias_type else bias
    y = g.tensor(shape, dtype)
    inputs = [g.constant(shape), weights, x, bias]
    g.operator("TRANSPOSE_CONV", inputs, [y], padding="SAME", stride_h=stride, stride_w=stride)
    return g.model(y)


def svdf(dtype, batch, units, rank):
    g = GraphBuilder()
    wide, filters = INT16 if dtype is INT8 else dtype, units * rank
    x = g.input((batch, 6), dtype)
    weights = ones(g, (filters, 6), dtype), ones(g, (filters, 5), wide)
    bias = ones(g, (units,), INT32 if dtype is INT8 else dtype)
    state = g.tensor((batch, 5 * filters), wide, is_variable=True)
    return g.model(g.apply("SVDF", x, *weights, bias, state, shape=(batch, units), rank=rank))


def lstm(dtype, batch, cells):
    g = GraphBuilder()
    narrow, wide = (dtype, dtype) if dtype is FLOAT32 else (INT8, INT16)
    x = g.input((batch, 3, 6), dtype)
    weights = [ones(g, (cells, depth), narrow) for depth in [6] * 4 + [cells] * 4]
    bias = {INT8: INT32, INT16: INT64}.get(dtype, dtype)
    scale = g.tensors[x].quantization and quantized(1 / 256)
    biases = [g.constant([0] * cells, bias, quantization=scale) for _ in range(4)]
    states = [g.tensor((batch, cells), t, quantization(t), is_variable=True) for t in (dtype, wide)]
    inputs = [x, *weights, *[None] * 3, *biases, None, None, *states, *[None] * 4]
    kind, shape = "UNIDIRECTIONAL_SEQUENCE_LSTM", (batch, 3, cells)
    return g.model(g.apply(kind, *inputs, shape=shape, fused_activation_function="TANH"))


def builtin_models():
    """Many have types that the wheel does not run."""
    yield from (simple(kind, t) for kind in RECIPES if kind not in CONVERSIONS for t in TYPES)
    yield from (simple(*case) for case in product(CONVERSIONS, TYPES, TYPES))
    yield from (weighted(*case) for case in product(WEIGHTED, TYPES[:4], (*TYPES[:4], INT4)))


def sized_models(n):
    """Build operators whose needs may follow their shapes, which grow with `n`."""
    image = (1, 4, 5, n)
    for t in (FLOAT32, INT8, INT16):
        x = (image, t)
        yield layer("conv", t, image, n + 2)
        yield layer("conv", t, image, 2 * n, depthwise=True)
        yield layer("fully_connected", t, (2, 8), n)
        yield layer("mean", t, (2, 3, 2, n), [1])
        yield layer("mean", t, (2, 3, 2, 2, n), [0, 1, 2, 3, 1])
        yield layer("softmax", t, (3, n))
        yield channel_scaled(t, n)
        yield transposed(t, 4, n)
        yield single("SELECT_V2", [(image, BOOL), x, x], [x])
        yield lstm(t, 2, n)
        yield single("PRELU", [x, ((n,), INT8 if t is INT16 else t, True)], [x])
        yield single("CONCATENATION", [x] * min(n, 10), [((min(n, 10), *image[1:]), t)])
        yield single("SUM", [x, [1]], [((1, 5, n), t)])
        for constant, adj_x, adj_y in product(((), (True,)), (False, True), (False, True)):
            left, right = (2, n, 3) if adj_x else (2, 3, n), (2, 5, n) if adj_y else (2, n, 5)
            operands = [(left, t), (right, t, *constant)]
            yield single("BATCH_MATMUL", operands, [((2, 3, 5), t)], adj_x=adj_x, adj_y=adj_y)
    for t in (FLOAT32, INT8):
        x = (image, t)
        yield svdf(t, 2, n, 2)
        yield single("ADD_N", [x] * n, [x])
        yield single("REDUCE_MAX", [x, [1]], [((1, 5, n), t)])
        yield single("MIRROR_PAD", [((n, 2), t), [[1, 0], [0, 0]]], [((n + 1, 2), t)])
        yield single("FILL", [[2, n], ((), t)], [((2, n), t)])
        yield single("EMBEDDING_LOOKUP", [((2,), INT32), ((n, 4), INT8, True)], [((2, 4), t)])
    yield transposed(INT16, 4, n, bias_type=INT16)
    yield single("PACK", [((3,), INT8)] * n, [((n, 3), INT8)], values_count=n)
    yield single("UNPACK", [((n, 3), INT8)], [((3,), INT8)] * n, num=n)
    yield single("GATHER", [((n, 2), INT8), ((3,), INT32)], [((3, 2), INT8)])
    yield single("GATHER_ND", [((n, 2), INT8), ((3, 1), INT32)], [((3, 2), INT8)])
    yield single("BROADCAST_ARGS", [((n,), INT32)] * 2, [((n,), INT32)])


def custom_models(n):
    u32, row = ((n,), DataType.UINT32), ((n,), INT16)
    table, u64, scalar = ((n + 1,), INT16, True), ((n,), DataType.UINT64), ((), INT32)
    flag, length = ((), BOOL), 1 << n.bit_length()
    yield single("SignalWindow", [row, (*row, True)], [row], shift=12)
    yield single("SignalFftAutoScale", [row], [row, scalar])
    yield single("SignalEnergy", [((2 * n,), INT16)], [u32], start_index=0, end_index=n)
    yield single("SignalFilterBank", [u32, *[table] * 5], [u64], num_channels=n)
    yield single("SignalFilterBankSquareRoot", [u64, scalar], [u32])
    yield single("SignalPCAN", [u32, u32, table], [u32], snr_shift=6)
    yield single("SignalFilterBankLog", [u32], [row], input_correction_bits=3, output_scale=64)
    names = "alternate_one_minus_smoothing alternate_smoothing clamping min_signal_remaining"
    names += " num_channels one_minus_smoothing smoothing smoothing_bits spectral_subtraction_bits"
    options = dict.fromkeys(names.split(), n)
    yield single("SignalFilterBankSpectralSubtraction", [u32], [u32, u32], **options)
    for t in (FLOAT32, INT16, INT32):
        signal, spectrum = ((length,), t), ((length + 2,), t)
        yield single("SignalRfft", [signal], [spectrum], T=t.code, fft_length=length)
        yield single("SignalIrfft", [spectrum], [signal], T=t.code, fft_length=length)
    for rows in (1, 3):
        block = ((rows, 2 * n), INT16)
        yield single("SignalDelay", [block], [block], delay_length=n + 3)
        frames = ((rows, 2, 3 * n - 5), INT16)
        yield single(
            "SignalFramer",
            [block],
            [frames, flag],
            frame_size=3 * n - 5,
            frame_step=n,
            prefill=False,
        )
        for t in (FLOAT32, INT16):
            ends = [(frames[0], t)], [(block[0], t)]
            yield single("SignalOverlapAdd", *ends, T=t.code, frame_step=n)
    options = {"stacker_left_context": 2, "stacker_right_context": 1, "stacker_step": 1}
    yield single("SignalStacker", [row], [((4 * n,), INT16), flag], num_channels=n, **options)
    yield single("CIRCULAR_BUFFER", [((1, 1, 1, n), INT8)], [((1, 5, 1, n), INT8)], cycles_max=1)
    scores, targets = ((n,), INT32), [0]
    yield single("BasicClassifier", [scores, targets, targets], [((1,), BOOL), ((1,), INT32)])
    g = GraphBuilder()
    header = [0, 1, 0, 0, 1, 4, 16, *[0] * 9]  # A table of 16 values, indexed by 4 bits.
    packed, values = g.constant([0] * n, UINT8), g.constant([*header, *range(16)], UINT8)
    yield g.model(g.apply("TFLM_DECODE", packed, values, shape=(2 * n,), dtype=INT8))
    boxes, classes, most = 3 * n, n // 2, n + 1
    inputs = [((1, boxes, 4), FLOAT32), ((1, boxes, classes + 1), FLOAT32), ((boxes, 4), FLOAT32)]
    outputs = [(shape, FLOAT32) for shape in ((1, most, 4), (1, most), (1, most), (1,))]
    options = {f"{axis}_scale": 5.0 for axis in "xyhw"}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5, "num_classes": classes}
    options |= {"max_detections": most, "max_classes_per_detection": 1}
    yield single("TFLite_Detection_PostProcess", inputs, outputs, **options)
    yield single("TFLite_Detection_PostProcess", inputs, outputs, detections_per_class=7, **options)


def random_model(seed):
    """Build float operators of many sizes, with calls, variables and tensors that nothing uses."""
    random, callees = Random(seed), []

    def resized(g, x, length):
        have = g.shape(x)[1]
        if length > have:
            return g.pad(x, [(0, 0), (0, length - have)])
        return g.apply("SLICE", x, g.constant([0, 0]), g.constant([1, length]), shape=(1, length))

    def callee(length, depth, is_condition=False):
        g = GraphBuilder()
        x = g.input((1, length), FLOAT32) if length else g.constant([[1, 2]], FLOAT32)
        y = resized(g, grow(g, x, depth + 1)[-1], 1 if is_condition else length or 1)
        y = g.apply("LESS", y, y, dtype=BOOL) if is_condition else y
        callees.append(g.subgraph(y) if length else g.subgraph())
        return len(callees)

    def grow(g, x, depth):
        made = [x]
        for _ in range(random.randint(1, 4 if depth else 24)):
            x, length = random.choice(made[-4:]), random.randint(1, random.choice((12, 900)))
            width = g.shape(x)[1]
            match random.randrange(12 if depth < 2 else 9):
                case 0:
                    made.append(g.concatenate([x, random.choice(made)], 1))
                case 1:
                    made.append(g.mean(x, [1]))
                case 2:
                    g.tensor((length * random.randint(0, 1),), FLOAT32)
                case 3:
                    made.append(g.binary("ADD", x, g.tensor((1, width), FLOAT32, is_variable=True)))
                case 4:
                    handle = g.tensor((), DataType.RESOURCE)
                    g.operator("VAR_HANDLE", [], [handle], shared_name=f"state_{width}")
                    g.operator("ASSIGN_VARIABLE", [handle, x], [])
                    made.append(g.apply("READ_VARIABLE", handle, shape=(1, width), dtype=FLOAT32))
                case 5:
                    made.append(g.apply("ADD_N", x, x, x))
                case 9:
                    first = callee(width, depth)
                    second = random.choice((first, None)) or callee(width, depth)
                    flag, y = g.constant([True], BOOL), g.tensor((1, width), FLOAT32)
                    g.operator(
                        "IF", [flag, x], [y], then_subgraph_index=first, else_subgraph_index=second
                    )
                    made.append(y)
                case 10:
                    test, body = callee(width, depth, True), callee(width, depth)
                    made.append(
                        g.apply("WHILE", x, cond_subgraph_index=test, body_subgraph_index=body)
                    )
                case 11:
                    g.operator("CALL_ONCE", [], [], init_subgraph_index=callee(0, depth))
                case _:
                    made.append(resized(g, x, length))
        return made

    g = GraphBuilder()
    made = grow(g, g.input((1, 40), FLOAT32), 0)
    return g.model(*dict.fromkeys([made[-1], random.choice(made)]), callees=callees)
