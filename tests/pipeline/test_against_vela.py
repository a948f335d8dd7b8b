"""A few generated networks of each family lose nothing to Vela."""

import pytest

from npu_alloc import compile_model
from npu_alloc.schedule.npu import scheduler
from tests.support.models import planned, sram
from tflite_frontend import write_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tools.generated.comparing import Comparison, Figures, compare
from tools.generated.families import FAMILIES, generated


@pytest.mark.sampled(4)
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("family", FAMILIES)
def test_a_generated_network_has_no_loss(verified, tflite_micro, family, seed):
    assert list(compare(write_model(generated(family, seed))).losses()) == []


def test_each_kind_of_loss_is_listed():
    vela, ours = Figures(100, 100, 4000, 1, 1), Figures(101, 151, 7049, 2, 2)
    measures = [measure for measure, _, _ in Comparison(vela, ours, ours).losses()]
    assert measures == ["SRAM", "cycles", "file size", "CPU operators", "NPU calls"]
    assert not list(Comparison(vela, vela, Figures(200, 150, 7048, 1, 1)).losses())


def test_a_pyramid_is_placed_at_its_least_peak(monkeypatch):
    model = generated("pyramid", 13)
    result = planned(model)
    assert sram(result) <= result.memory["Sram"].lower_bound * 1.005
    monkeypatch.setattr(scheduler, "_SHARES_WITH_SLACK", ())
    assert sram(planned(model)) > sram(result) * 1.03


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-512"])
@pytest.mark.parametrize("optimise", ["Size", "Performance"])
def test_weights_that_layers_share_are_stored_once(verified, accelerator, optimise):
    g = GraphBuilder()
    x = g.input((16, 128))
    weights, _ = g.parameters(x, (128, 128), per_channel=False)
    for layer in range(6):
        x = g.apply("FULLY_CONNECTED", x, weights, quantization=quantized(0.03 + layer / 1000))
    result = planned(g.model(x), accelerator, optimise=optimise)
    assert len(compile_model(result).data) < 2 * 128 * 128
    assert verified(result).inexact == ()
