"""These tests check each operator's NPU form, written to a file and simulated, against the
reference kernels."""

import re

import numpy as np
import pytest

from npu_alloc import InputError
from tests.support.models import pass_names, planned
from tests.support.operators import CASES, IMAGE, resize, second_input, squeezed_lstm
from tests.support.u85_operators import U85_CASES, U85_SIZES
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType


@pytest.mark.sampled(3)
@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
@pytest.mark.parametrize("model", CASES)
def test_operator_runs_on_the_npu_with_the_reference_result(verified, model, accelerator):
    result = planned(model(), accelerator)
    assert result.cpu_operators == ()
    assert verified(result).inexact == ()


@pytest.mark.sampled(5)
@pytest.mark.parametrize("accelerator", U85_SIZES)
@pytest.mark.parametrize("model", CASES + U85_CASES)
def test_operator_runs_on_a_u85_with_the_reference_result(verified, model, accelerator):
    result = planned(model(), accelerator)
    assert result.cpu_operators == ()
    assert verified(result, runs=3 if result.model.subgraphs[1:] else 1).inexact == ()


@pytest.mark.sampled(2)
@pytest.mark.parametrize("model", CASES)
def test_litert_alone_raises_no_false_alarm(verified, only_litert, model, request):
    if re.search(r"lstm|RSQRT-int16|SQUARED.*int16|weights-and-bias", request.node.name):
        with pytest.raises(InputError, match="Install TFLite Micro"):
            verified(planned(model()))
    else:
        assert verified(planned(model())).reference == "LiteRT"


def test_softmax_plans_its_32_bit_temporaries_and_its_table():
    g = GraphBuilder()
    result = planned(g.model(g.softmax(g.input((1, 1000)))))
    assert len(pass_names(result)) == 27
    assert result.memory["Sram"].used >= 2 * 4 * 1000
    assert result.memory["OffChipFlash"].types["Permanent_NPU"].used >= 1024


def test_activations_fuse_onto_their_producer(verified):
    g = GraphBuilder()
    x = g.apply("RELU6", g.conv(g.input(IMAGE), 8))
    x = g.apply("HARD_SWISH", g.reshape(x, (1, 63, 8)))
    model = g.model(g.apply("LEAKY_RELU", x, alpha=0.5))
    result = planned(model)
    assert pass_names(result) == ["CONV_2D #0 + RELU6 + HARD_SWISH", "LEAKY_RELU #4"]
    assert verified(result).inexact == ()


@pytest.mark.parametrize("other_use", ["output", "reader"])
def test_an_activation_is_not_fused_over_a_value_that_is_needed(other_use):
    g = GraphBuilder()
    x = g.conv(g.input(IMAGE), 8)
    y = g.apply("RELU", x)
    result = planned(g.model(y, x if other_use == "output" else g.apply("ABS", x)))
    assert pass_names(result)[:2] == ["CONV_2D #0", "RELU #1"]


@pytest.mark.parametrize(("rows", "folds"), [((1, 1), True), ((2, 0), True), ((3, 0), False)])
def test_padding_folds_if_it_is_narrower_than_the_kernel(verified, rows, folds):
    g = GraphBuilder()
    x = g.pad(g.input(IMAGE), [(0, 0), rows, (0, 1), (0, 0)])
    model = g.model(g.conv(x, 8, stride=2, padding="VALID"))
    result = planned(model)
    assert (pass_names(result) == ["CONV_2D #1"]) == folds
    assert result.operators == {"npu": 2, "cpu": 0}
    assert verified(result).inexact == ()


def test_padding_does_not_fold_into_a_pool_or_a_convolution_on_the_cpu():
    g = GraphBuilder()
    x = g.pad(g.input(IMAGE), [(0, 0), (1, 1), (1, 1), (0, 0)])
    pooled = g.model(g.pool("MAX_POOL_2D", x, 3))
    assert pass_names(planned(pooled))[0].startswith("PAD #0")
    g.operators.pop()
    convolved = g.model(g.conv(x, 8, padding="VALID"))
    assert pass_names(planned(convolved, ignore_ops=["CONV_2D"]))[0].startswith("PAD #0")


def computed_shape(g, source, *rest):
    """This computes a shape as Keras does for a dynamic batch."""
    whole = g.apply("SHAPE", source, shape=(len(g.shape(source)),), dtype=DataType.INT32)
    limits = (g.constant([n]) for n in (0, 1, 1))
    batch = g.apply("STRIDED_SLICE", whole, *limits, shape=(), shrink_axis_mask=1)
    count = 1 + len(rest)
    return g.apply("PACK", batch, *map(g.constant, rest), shape=(count,), values_count=count)


@pytest.mark.parametrize("other_use", [None, "output", "RESHAPE", "SHAPE"])
@pytest.mark.parametrize("viewed", ["input", "result"])
def test_shape_arithmetic_is_dropped_unless_the_cpu_needs_it(verified, viewed, other_use):
    g = GraphBuilder()
    image = g.input(IMAGE)
    x = g.conv(image, IMAGE[3])
    source = image if viewed == "input" else x
    shape = computed_shape(g, source, 63, IMAGE[3])
    outputs = [x, g.apply("RESHAPE", source, shape, shape=(1, 63, IMAGE[3]))]
    model = g.model(*outputs, *[shape] * (other_use == "output"))
    result = planned(model, ignore_ops=[other_use] if other_use in ("RESHAPE", "SHAPE") else [])
    assert [op.kind for op in result.cpu_operators] == {
        None: [],
        "output": ["SHAPE", "STRIDED_SLICE", "PACK"],
        "RESHAPE": ["SHAPE", "STRIDED_SLICE", "PACK", "RESHAPE"],
        "SHAPE": ["SHAPE"],
    }[other_use]
    assert verified(result).inexact == ()


def test_a_transposed_convolution_needs_no_computed_shape(verified):
    g = GraphBuilder()
    x = g.input(IMAGE)
    shape = computed_shape(g, x, 18, 14, 4)
    weights = g.constant(np.ones((4, 2, 2, IMAGE[3])), DataType.INT8, quantization=quantized(0.1))
    y = g.tensor((1, 18, 14, 4))
    g.operator("TRANSPOSE_CONV", [shape, weights, x], [y], padding="SAME", stride_h=2, stride_w=2)
    result = planned(g.model(y))
    assert result.operators == {"npu": 4, "cpu": 0}
    assert verified(result).inexact == ()


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda g, x: g.apply("DEQUANTIZE", x, dtype=DataType.FLOAT32), "no NPU form"),
        (lambda g, x: g.apply("MyKernel", x), "custom operator"),
        (lambda g, x: g.apply("QUANTIZE", x, dtype=DataType.INT32), "is int32"),
        (lambda g, x: g.conv(x, 4, (65, 1)), "kernel spans 65x1"),
        (lambda g, x: g.conv(x, 4, activation="SIGN_BIT"), "cannot fuse the activation SIGN_BIT"),
        (lambda g, x: g.pool("AVERAGE_POOL_2D", x, 9, 1, "SAME"), "average with padding"),
        (lambda g, x: g.apply("LEAKY_RELU", x, alpha=np.inf), "alpha must be a number"),
        (lambda g, x: g.matmul(*[g.input((4, 4), DataType.INT16)] * 2), "in only 32 bits"),
        (lambda g, x: g.binary("MAXIMUM", x, second_input(g, x, IMAGE)), "differ in quantisation"),
        (lambda g, x: g.apply("SOFTMAX", x, dtype=DataType.INT16, beta=1.0), "range from 0 to 1"),
        (resize("BILINEAR", (10, 10)), "whole factor"),
        (
            lambda g, x: g.apply("GATHER", x, g.input((1,), DataType.INT32)),
            "indices must be a dense",
        ),
        (lambda g, x: squeezed_lstm(g, g.input((1, 3, 4))), "must have three axes"),
        (lambda g, x: g.apply("ADD", x), "input 1 is missing"),
        (lambda g, x: g.softmax(g.input((1, 70000))), "limit is 65,536"),
    ],
)
def test_an_unsupported_operator_stays_on_the_cpu_with_its_reason(build, reason):
    g = GraphBuilder()
    result = planned(g.model(build(g, g.input(IMAGE))))
    assert result.operators == {"npu": 0, "cpu": 1}
    assert reason in result.cpu_operators[0].reason
    assert len(pass_names(result)) == 1
