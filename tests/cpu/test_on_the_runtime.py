"""Written models give the original's outputs on TFLite Micro, in no more arena."""

import zipfile
from collections import Counter
from io import BytesIO

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import InputError, compile_model, plan
from tests.support.cpu import images, kinds, on_cpu, programs, proved
from tflite_frontend import read_model
from tflite_frontend.model.offline_plan import read_offline_plan


def is_no_worse(arena):
    return arena["measured"]["smallest"] <= arena["original"]["measured"]["smallest"]


def test_random_networks_in_stripes(tflite_micro):
    seen = Counter()

    @given(images(), st.sampled_from([15, 15, 400]), st.sampled_from([None, None, "helium"]))
    def check(model, percent, kernels):
        result = on_cpu(model, max_extra_macs=percent, kernels=kernels)
        arena = proved(result)
        assert arena["total"] <= arena["original"]["total"] and (kernels or is_no_worse(arena))
        assert result.outcome.extra_macs <= result.rewrite.macs * percent / 100
        names = [item.name for item in result.placement.schedule.program.passes]
        seen.update({name.partition(" #")[0] for name in names if ", rows" in name})

    check()
    wanted = [
        "CONV_2D",
        "DEPTHWISE_CONV_2D",
        "MAX_POOL_2D",
        "AVERAGE_POOL_2D",
        "ADD",
        "PAD",
        "CONCATENATION",
    ]
    assert {*wanted, "PAD for DEPTHWISE_CONV_2D", "SLICE for CONV_2D"} <= seen.keys()


def test_random_programs_with_control_flow_and_state(tflite_micro):
    seen = Counter()

    @given(programs(), st.sampled_from([False, False, True]))
    def check(model, keep_graph):
        result = on_cpu(model, keep_graph=keep_graph)
        assert is_no_worse(proved(result))
        if result.rewrite.has_offline_plan:
            passes = result.placement.schedule.program.passes
            seen.update({(p.operation.kind, p.subgraph > 0, "rows" in p.name) for p in passes})
            seen.update(kinds(model))

    check()
    assert {"IF", "WHILE", "CALL_ONCE", "READ_VARIABLE"} <= seen.keys()
    assert {("SVDF", False, False), ("SVDF", True, False), ("CONV_2D", True, True)} <= seen.keys()


def test_real_models(tflite_micro, real_model):
    data = real_model.read_bytes()
    try:
        result = plan(data, "cpu")
    except InputError as error:
        assert "will not run without an NPU" in str(error)
        return
    new = compile_model(result).data
    before, after = read_model(data), read_model(new)
    assert set(before.metadata) <= set(after.metadata) and before.signatures == after.signatures
    assert zipfile.is_zipfile(BytesIO(new)) == zipfile.is_zipfile(BytesIO(data))
    offsets = read_offline_plan(after)
    assert (offsets is None) == any("written without it" in note for note in result.notes)
    assert all(offset == -1 or not offset % 16 for offset in offsets or ())
    assert result.memory["OffChipFlash"].used == pytest.approx(len(new), rel=0.03, abs=128)
    if not result.warnings and len(data) < 1 << 20:  # The benchmark runs the larger ones.
        assert is_no_worse(proved(result))
