"""Each figure in the advice is what the model then needs, built afresh with that change."""

from dataclasses import replace

import pytest

from npu_alloc import load_target
from npu_alloc.explain import explanation_of
from npu_alloc.explain.resizing import channel_groups
from tests.support.models import detector, planned, sram
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType, Quantization


def check(kind, words, before, after):
    found = explanation_of(before).advice
    (advice,) = [advice for advice in found if advice.kind == kind and words in advice.text]
    assert advice.sram_bytes == sram(after)
    assert advice.saving == sram(before) - sram(after) > 0
    return advice


@pytest.mark.parametrize(
    ("kind", "words", "before", "after"),
    [
        ("wide_layer", "CONV_2D #0 'expand' from 64 to 48", {"wide": 64}, {}),
        ("padded_channels", "CONV_2D #0 'expand' 48 channels", {"wide": 52}, {}),
        ("input_size", "from 1x32x32x3 to 1x28x28x3", {}, {"size": 28}),
    ],
)
def test_a_change_to_the_model(kind, words, before, after):
    check(kind, words, planned(detector(**before)), planned(detector(**after)))


def test_a_cpu_operator_that_splits_a_cascade():
    def model(kind):
        g = GraphBuilder()
        x = g.apply(kind, g.conv(g.input((1, 32, 32, 4)), 32))
        return planned(g.model(g.conv(x, 4)))

    check("cpu_operator", "Replace Mine #1, on the CPU", model("Mine"), model("RELU"))


def test_the_float_operators_are_named():
    def model(dtype):
        g = GraphBuilder()
        x = g.input((1, 32, 32, 8), dtype)
        for kind in ("RELU", "ABS", "RELU"):
            x = g.apply(kind, x)
        return planned(g.model(x))

    check(
        "float_tensors", "int8: RELU #0, #2; ABS #1", *map(model, (DataType.FLOAT32, DataType.INT8))
    )


def test_weights_that_are_quantised_for_a_trial_cost_what_real_ones_do():
    def model(dtype):
        g = GraphBuilder()
        x = g.input((1, 256), DataType.INT8)
        built = g.model(g.fully_connected(g.fully_connected(x, 256), 256))
        if dtype is DataType.INT8:
            return built
        floats = (
            replace(
                t, dtype=dtype, quantization=None, data=t.data and t.values().astype("f4").tobytes()
            )
            for t in built.subgraphs[0].tensors
        )
        return replace(built, subgraphs=(replace(built.subgraphs[0], tensors=tuple(floats)),))

    before, after = (planned(model(dtype)) for dtype in (DataType.FLOAT32, DataType.INT8))
    advice = check("float_tensors", "FULLY_CONNECTED", before, after)
    assert advice.cycles == pytest.approx(after.outcome.cycles, rel=0.1)


def test_a_smaller_input_passes_a_resize_of_a_global_pool():
    def model(side):
        g = GraphBuilder()
        x = g.conv(g.input((1, side, side, 3)), 8)
        size = g.constant([side, side])
        y = g.apply("RESIZE_NEAREST_NEIGHBOR", g.mean(x, (1, 2)), size, shape=g.shape(x))
        return planned(g.model(g.conv(g.concatenate([x, y], 3), 1)))

    check("input_size", "to 1x28x28x3", model(32), model(28))


def test_one_change_is_listed_once_and_what_is_not_tried_is_said():
    texts = [advice.text for advice in explanation_of(planned(detector(24))).advice]
    assert sum("'expand'" in text for text in texts) == 1
    cache = load_target("ethos-u65-256", arena_cache_size=4096)
    found = explanation_of(planned(detector(size=64), cache))
    assert {a.kind for a in found.advice} <= {"optimise", "memory_mode"} and "spill" in found.notes[
        0
    ]


def test_a_residual_is_narrowed_on_both_sides():
    def model(depth):
        g = GraphBuilder()
        x = g.conv(g.input((1, 16, 16, 1)), depth)
        x = g.binary("ADD", x, g.conv(x, depth), fused_activation_function="NONE")
        return planned(g.model(g.conv(x, 1)))

    check("wide_layer", "and the 1 tied to it from 64 to 48", model(64), model(48))


def test_classes_are_never_narrowed():
    g = GraphBuilder()
    x = g.conv(g.input((1, 8, 8, 1)), 21)
    x = g.apply("ARG_MAX", x, g.constant(3), shape=(1, 8, 8), dtype=DataType.INT32)
    for ignored, kinds in (([], set()), (["ARG_MAX"], {"cpu_operator"})):
        advice = explanation_of(planned(g.model(x), ignore_ops=ignored)).advice
        assert {one.kind for one in advice if one.changes_model} == kinds


def test_over_budget_a_change_goes_as_far_as_it_must():
    budgets = {"Sram": planned(detector(wide=32)).memory["Sram"].total}
    before = planned(detector(wide=64), budgets=budgets)
    assert check("wide_layer", "'expand' from 64 to 32", before, planned(detector(wide=32))).fits


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.FLOAT32])
def test_a_tensor_with_a_range_and_no_scale_gets_no_stand_in(dtype):
    g, calibrated = GraphBuilder(), Quantization((), (), 0, (-1.0,), (1.0,))
    x = g.input((1, 8, 8, 4), dtype, quantization=calibrated)
    y = g.tensor((1, 4, 4, 16), dtype, quantization=calibrated)
    g.operator("SPACE_TO_DEPTH", [x], [y], block_size=2)
    advice = explanation_of(planned(g.model(g.apply("RELU", y)))).advice
    assert not any("convolution" in item.text for item in advice)


def test_a_layer_with_no_channels_is_not_narrowed():
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 8, 8, 4)), 32), 32)
    scalar = g.fully_connected(g.reshape(x, (1, 2048)), 1)
    g.tensors[scalar] = replace(g.tensors[scalar], shape=())
    model = g.model(g.conv(x, 4), g.apply("CAST", scalar))
    assert scalar not in channel_groups(model.subgraphs[0])
    assert any(item.kind == "wide_layer" for item in explanation_of(planned(model)).advice)
