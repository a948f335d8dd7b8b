from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, load_target
from tests.support.models import ALLOCATORS, planned, sram
from tflite_frontend.builder import GraphBuilder
from tflite_frontend.graph import DataType


def with_plan(model, *offsets):
    words = np.array([0, 1, len(offsets), *offsets], "<i4")
    return replace(model, metadata=(("OfflineMemoryAllocation", words.tobytes()),))


def compiled(**changes):
    """An ethos-u operator whose output lies over its input, and then a CPU operator."""
    g = GraphBuilder()
    stream = g.constant([0x31504F43, 0x100001, 0x10003008, 0, 5, 5, 5, 2])
    weights = g.constant(np.ones(160), DataType.UINT8)
    scratch, fast = g.tensor((5000,), DataType.UINT8), g.tensor((2000,), DataType.UINT8)
    x, y = g.input((1, 1000)), g.tensor((1, 100))
    g.operator("ethos-u", [stream, weights, scratch, fast, x], [y])
    model = g.model(g.apply("ABS", y))
    offsets = {"scratch": 0, "fast": 0, "x": 1024, "y": 1024, "z": 6000} | changes
    return with_plan(model, -1, -1, *offsets.values())


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_compiled_model_reports_what_its_file_asks_for(allocator):
    result = planned(compiled(), tensor_allocator=allocator)
    assert (sram(result), result.memory["Sram"].exact) == (6112, True)
    assert result.memory["OffChipFlash"].used == 32 + 160
    assert result.operators == {"npu": 1, "cpu": 1}


def test_fast_scratch_goes_to_a_dedicated_cache():
    result = planned(compiled(), "ethos-u65-256")
    assert (sram(result), result.memory["Dram"].types["Scratch"].used) == (2000, 6112)
    with pytest.raises(InputError, match="compiled for 2,000 B of fast scratch"):
        planned(compiled(), load_target("ethos-u65-256", arena_cache_size=1000))


def test_a_tensor_left_to_the_runtime_makes_the_figure_an_estimate():
    result = planned(compiled(z=-1))
    assert (sram(result), result.memory["Sram"].exact) == (5008 + 112, False)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (compiled(z=1040), "unsound"),
        (compiled(z=(1 << 31) - 1), "over the limit"),
        (replace(compiled(), metadata=()), "has no OfflineMemoryAllocation"),
        (replace(compiled(), metadata=(("OfflineMemoryAllocation", b"x"),)), "does not list"),
    ],
)
def test_a_faulty_plan_in_the_file_is_bad_input(model, cause):
    with pytest.raises(InputError, match=cause):
        planned(model)


def test_a_target_that_the_file_cannot_run_on_is_named():
    notes = " ".join(planned(compiled(), "ethos-u55-32").notes)
    assert "compiled for ethos-u65-256" in notes and "2,000 B of fast scratch" in notes
    assert len(planned(compiled(), "ethos-u65-256").notes) == 1


def test_variables_at_one_address_are_one_piece_of_state():
    g = GraphBuilder()
    stream, scratch = g.constant([1], DataType.UINT8), g.tensor((64,), DataType.UINT8)
    state = [g.tensor((16,), is_variable=True) for _ in range(2)]
    y = g.tensor((16,))
    g.operator("ethos-u", [stream, stream, scratch, scratch, *state], [y])
    assert sram(planned(with_plan(g.model(y), -1, 0, 16, 16, 32))) == 64
    with pytest.raises(InputError, match="unsound"):
        planned(with_plan(g.model(y), -1, 0, 16, 16, 16))


def test_two_npu_operators_may_fill_one_output():
    g = GraphBuilder()
    stream, scratch = g.constant([1], DataType.UINT8), g.tensor((64,), DataType.UINT8)
    x, y = g.input((16,)), g.tensor((32,))
    for _ in range(2):
        g.operator("ethos-u", [stream, stream, scratch, scratch, x], [y])
    assert sram(planned(with_plan(g.model(y), -1, 0, 0, 48))) == 80
