"""Channel slices, halo stores and turned maps lower the peak, and keep every value."""

from dataclasses import replace

import pytest

from npu_alloc import VerificationError, json_report, load_target
from npu_alloc.backends.ethos_u import addressing
from npu_alloc.lowering import upright
from npu_alloc.schedule.npu import profile
from tests.support.models import SRAM_ONLY, bottleneck, buffer_of, layers, planned, sram
from tflite_frontend.ir.storage import Move, Turn, moves_between
from tflite_frontend.ir.striping import PLAIN
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType


def with_rings_alone(monkeypatch):
    monkeypatch.setattr(profile, "Thrift", lambda *_, **__: PLAIN)


def inverted_residual(wide, stride=1, dtype=DataType.INT8, middle=None):
    g = GraphBuilder()
    x = g.input((1, 12, 12, 8), dtype)
    y = g.conv(x, wide, kernel=1, name="wide")
    y = middle(g, y) if middle else g.conv(y, wide, stride=stride, depthwise=True)
    y = g.conv(y, 8, kernel=1)
    return g.model(g.binary("ADD", x, y) if g.shape(x) == g.shape(y) else y)


@pytest.mark.parametrize(
    ("model", "channels"),
    [
        (inverted_residual(48), 16),
        (inverted_residual(70, stride=2), 16),
        (inverted_residual(200), 32),
        (inverted_residual(40, dtype=DataType.INT16), 16),
        (inverted_residual(48, middle=lambda g, x: g.pool("MAX_POOL_2D", x, 3, 2)), 16),
    ],
    ids=["residual", "ragged", "deep", "int16", "pool"],
)
def test_a_wide_tensor_holds_one_slice_of_its_channels(verified, monkeypatch, model, channels):
    result = planned(model, SRAM_ONLY)
    assert buffer_of(result, "wide")["tensors"][0]["stored_channels"] == channels
    assert verified(result).inexact == ()
    with_rings_alone(monkeypatch)
    assert sram(result) < sram(planned(model, SRAM_ONLY)) * 0.9


def test_no_sum_over_channels_is_sliced():
    result = planned(inverted_residual(48, middle=lambda g, x: g.conv(x, 48)), SRAM_ONLY)
    assert not any(step.slices for step in result.placement.schedule.steps)


@pytest.mark.parametrize("target", ["ethos-u55-32", "ethos-u65-512"])
def test_slices_take_their_own_weights_from_a_buffer(verified, target):
    target = load_target(
        target, system_config="Ethos_U55_High_End_Embedded", memory_mode="Shared_Sram"
    )
    plans = (
        planned(inverted_residual(200), target, budgets={"Sram": n}) for n in (11000, 13000, 15000)
    )
    result = next(one for one in plans if one.placement.schedule.staged)
    assert result.placement.schedule.steps[1].slices and verified(result).inexact == ()


@pytest.mark.parametrize(
    "target", [SRAM_ONLY, load_target("ethos-u65-512", memory_mode="Sram_Only")], ids=["u55", "u65"]
)
@pytest.mark.parametrize("kernels", [(3, 3, 3, 3), (1, 5, 2, 3, 3)])
def test_only_the_overlap_stays_between_stripes(verified, target, kernels):
    result = planned(layers(kernels=kernels), target)
    stores = [t["halo_rows"] for b in json_report(result)["buffers"] for t in b.get("tensors", ())]
    assert any(stores) and set(stores) <= {None, 0, *(kernel - 1 for kernel in kernels)}
    assert verified(result, runs=2).inexact == ()


def test_one_cascade_has_both_slices_and_halos(verified):
    g = GraphBuilder()
    x = g.input((1, 48, 16, 1))
    for _ in range(2):
        x = g.conv(g.conv(x, 32), 32, depthwise=True)
        x = g.conv(g.conv(g.conv(x, 16, kernel=1), 128, kernel=1), 128, depthwise=True)
        x = g.conv(x, 16, kernel=1)
    result = planned(g.model(g.conv(x, 1)), SRAM_ONLY)
    assert any(step.slices and step.turns for step in result.placement.schedule.steps)
    assert verified(result).inexact == ()


def test_halo_stores_give_fewer_bytes_and_fewer_cycles_in_a_budget(verified, monkeypatch):
    model, budgets = layers((1, 64, 32, 3), (3,) * 6), {"Sram": 24000}
    smallest, fast = planned(model, SRAM_ONLY), planned(model, budgets=budgets)
    assert verified(fast).inexact == ()
    with_rings_alone(monkeypatch)
    assert sram(smallest) < sram(planned(model, SRAM_ONLY)) * 0.9
    assert fast.outcome.cycles < planned(model, budgets=budgets).outcome.cycles * 0.9


@pytest.mark.parametrize(
    ("old", "new", "moves"),
    [
        ((range(2), range(2, 6)), range(4, 6), [(False, 2, 0, 2)]),
        ((range(2), range(2, 3)), range(1, 3), [(True, 1, 0, 1), (False, 0, 1, 1)]),
        ((range(4, 6), range(3, 4)), range(3, 5), [(True, 0, 1, 1), (False, 0, 0, 1)]),
    ],
    ids=["tall", "low", "upwards"],
)
def test_a_halo_moves_no_row_over_one_that_is_still_to_move(old, new, moves):
    found = moves_between(Turn(0, 0, *old), Turn(1, 0, new, range(0)))
    assert list(found) == [Move(*move) for move in moves]


def test_a_halo_that_the_stream_does_not_save_is_caught(verified, monkeypatch):
    monkeypatch.setattr(addressing, "moves_between", lambda *turns: [*moves_between(*turns)][1:])
    with pytest.raises(VerificationError):
        verified(planned(layers(), SRAM_ONLY))


def test_a_slice_at_the_wrong_channels_is_caught(verified, monkeypatch):
    feature_map = addressing.Addresses.feature_map

    def from_the_first(self, view, box):
        return feature_map(self, view, box._replace(channels=range(len(box.channels))))

    monkeypatch.setattr(addressing.Addresses, "feature_map", from_the_first)
    with pytest.raises(VerificationError):
        verified(planned(bottleneck(), SRAM_ONLY))


def spectrogram(depth=32):
    g = GraphBuilder()
    x = g.conv(g.input((1, 4, 96, 1)), depth, (2, 5), name="map")
    x = g.conv(g.conv(x, depth, (3, 2), (1, 2)), depth, depthwise=True)
    return g.model(g.conv(g.pool("MAX_POOL_2D", x, (2, 3), (1, 2)), 1, kernel=1))


def test_a_wide_map_is_striped_by_its_columns(verified, monkeypatch):
    result = planned(spectrogram(), SRAM_ONLY)
    assert result.placement.schedule.program.turned and verified(result).inexact == ()
    monkeypatch.setattr(upright, "_LEAST_ASPECT", 1000)
    assert sram(result) < sram(planned(spectrogram(), SRAM_ONLY)) / 3


def test_a_map_that_is_turned_without_its_kernels_is_caught(verified, monkeypatch):
    with_turned = upright._with_turned

    def forgetful(program, passes, maps):
        turned = with_turned(program, passes, maps)
        count = len(program.tensors)
        kernels = (
            replace(t, data=t.values().swapaxes(1, 2).tobytes()) for t in turned.tensors[count:]
        )
        return replace(turned, tensors=(*turned.tensors[:count], *kernels))

    monkeypatch.setattr(upright, "_with_turned", forgetful)
    with pytest.raises(VerificationError, match="CONV_2D #0 is the first to differ"):
        verified(planned(spectrogram(), SRAM_ONLY))
