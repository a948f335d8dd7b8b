"""Attention, long rows and 1-D signals are striped, and what is wrong in that is caught."""

from dataclasses import replace

import pytest

from npu_alloc import Options, VerificationError, load_target, plan
from npu_alloc.lowering import heads, upright
from tests.support.models import SRAM_ONLY, pass_names, planned, sram
from tests.support.operators import INT64, UINT8, causal_conv, place_of, resize
from tflite_frontend.model.builder import GraphBuilder, quantized
from tools.generated.families import Network, attend


def attention(tokens=96, heads=2, depth=2):
    g = GraphBuilder()
    q, k, v = (g.input((1, heads, tokens, depth)) for _ in range(3))
    scores = g.matmul(q, k, adj_y=True, quantization=quantized(1 / 4), name="scores")
    scores = g.binary("MUL", scores, g.constant([5], g.tensors[q].dtype))
    return g.model(g.matmul(g.softmax(scores, name="shares"), v, quantization=quantized(1 / 32)))


@pytest.mark.parametrize("count", [1, 3])
def test_no_matrix_of_scores_is_ever_whole(verified, count):
    result = planned(attention(160, count, 1), SRAM_ONLY)
    assert sram(result) < 160 * 160 * 2 // 3
    assert verified(result).inexact == ()


def test_a_product_has_lower_stripes_than_the_softmax_beside_it():
    steps = planned(attention(), SRAM_ONLY).placement.schedule.steps
    step = next(step for step in steps if len(step.passes) > 20)
    heights = {}
    for position, box in step.stripes:
        heights.setdefault(step.passes[position].name.split()[0], set()).add(len(box.rows))
    assert heights["BATCH_MATMUL"] == {1} and heights["SOFTMAX"] == {8}


def test_scores_that_a_user_keeps_stay_whole(verified):
    model = attention(24)
    graph = model.subgraphs[0]
    shares = next(n for n, tensor in enumerate(graph.tensors) if tensor.name == "shares")
    model = replace(model, subgraphs=(replace(graph, outputs=(*graph.outputs, shares)),))
    result = planned(model)
    assert not any("head" in name for name in pass_names(result))
    assert verified(result).inexact == ()


def test_heads_that_are_mixed_up_are_caught(verified, monkeypatch):
    g = Network(0)
    model = g.model(attend(g, g.input((1, 12, 8)), 2))
    assert verified(planned(model)).inexact == ()
    moved = heads._Splitter._moved
    monkeypatch.setattr(heads._Splitter, "_moved", lambda s, v: moved(s, replace(v, offset=0)))
    with pytest.raises(VerificationError):
        verified(planned(model))


def test_a_softmax_over_long_rows_holds_little_in_32_bits(verified):
    g = GraphBuilder()
    result = planned(g.model(g.softmax(g.input((4, 800, 16)))), SRAM_ONLY)
    assert sram(result) < 4 * 800 * 16 * 1.1
    assert verified(result).inexact == ()


def test_a_segmentation_never_holds_its_logits(verified):
    g = GraphBuilder()
    logits = resize("BILINEAR", (65, 65), align_corners=True)(g, g.input((1, 5, 5, 21), UINT8))
    result = planned(g.model(place_of("ARG_MAX", 3, INT64)(g, logits)), SRAM_ONLY)
    assert sram(result) < 65 * 65 * 8 * 1.3 < 65 * 65 * 21
    assert verified(result).inexact == ()


def signal():
    g = GraphBuilder()
    x = g.conv(g.input((1, 1, 200, 2)), 64, (1, 5))
    return g.model(g.conv(g.conv(x, 64, (1, 3), (1, 2), (1, 2)), 2, (1, 3)))


def test_a_signal_of_one_row_is_striped_along_its_length(verified):
    result = planned(signal(), SRAM_ONLY)
    assert sram(result) < 200 * 64 // 4
    assert verified(result).inexact == ()


def test_a_kernel_that_is_turned_wrongly_is_caught(verified, monkeypatch):
    with_turned = upright._with_turned

    def backwards(program, passes, maps):
        turned = with_turned(program, passes, maps)
        kernels = turned.tensors[len(program.tensors) :]
        flipped = (replace(one, data=one.values()[:, ::-1].tobytes()) for one in kernels)
        return replace(turned, tensors=(*turned.tensors[: len(program.tensors)], *flipped))

    monkeypatch.setattr(upright, "_with_turned", backwards)
    with pytest.raises(VerificationError, match="CONV_2D #0 is the first to differ"):
        verified(planned(signal(), SRAM_ONLY))


def test_causal_padding_folds_through_a_reshape():
    g = GraphBuilder()
    model = g.model(causal_conv(g, g.input((1, 20, 3))))
    assert pass_names(planned(model)) == ["CONV_2D #2"]
    assert pass_names(planned(model, ignore_ops=["RESHAPE"]))[0].startswith("PAD #0")


@pytest.mark.parametrize("length", [16000, 16001])
def test_a_long_stride_along_rows_takes_few_operations(length):
    g = GraphBuilder()
    model = g.model(g.conv(g.input((1, length, 1, 1)), 8, (9, 1), (4, 1)))
    assert len(pass_names(planned(model))) <= 3


def test_the_default_plan_does_not_multiply_the_file_to_stripe_one_operator():
    g = GraphBuilder()
    model = g.model(place_of("ARG_MAX", 3)(g, g.conv(g.input((1, 48, 48, 3)), 21)))
    default, (smallest, fastest) = (result := plan(model, "ethos-u55-128")).outcome, result.ends
    files = [one.used["OffChipFlash"] for one in (fastest, default, smallest)]
    assert files[1] <= files[0] * 1.15 + 1024 < files[2] / 3
    assert smallest.cycles < fastest.cycles * 1.5
    assert default.used["Sram"] < fastest.used["Sram"] * 0.75


def test_a_sweep_keeps_within_a_cache_that_no_lean_plan_fits():
    g = GraphBuilder()
    model = g.model(place_of("ARG_MAX", 3)(g, g.conv(g.conv(g.input((1, 48, 48, 3)), 8), 21, 1)))
    target = load_target("ethos-u65-256", memory_mode="Dedicated_Sram", arena_cache_size=6000)
    assert max(one.used["Sram"] for one in plan(model, target, Options(sweep=True)).front) <= 6000


@pytest.mark.parametrize("dilation", [3, 12])
def test_a_wide_dilation_is_striped_with_zeros_or_quick_without_them(verified, dilation):
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 40, 40, 2)), 16), 16, dilation=dilation)
    model = g.model(g.conv(g.apply("RELU6", x), 2))
    planned = plan(model, options=Options(optimise="Performance"))
    smallest, fastest = planned.ends
    assert smallest.used["Sram"] < 40 * 40 * 16 and fastest.cycles * 2.5 < smallest.cycles
    verified(planned)
