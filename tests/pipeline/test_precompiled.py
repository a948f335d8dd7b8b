from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, compile_model, load_target, plan
from tests.support.models import ALLOCATORS, bottleneck, planned, scaled_by_channel, sram
from tests.support.vela import compiled_by_vela
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tflite_frontend.model.offline_plan import read_offline_plan, with_offline_plan

U65 = 0x10003008


def with_plan(model, *offsets):
    words = np.array([0, 1, len(offsets), *offsets], "<i4")
    return replace(model, metadata=(("OfflineMemoryAllocation", words.tobytes()),))


def compiled(configuration=0x1807, **changes):
    """The model has an ethos-u operator whose output lies over its input, and then a CPU
    operator."""
    g = GraphBuilder()
    stream = g.constant([0x31504F43, 0x100001, configuration, 0, 5, 5, 5, 2])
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
    assert result.memory["OffChipFlash"].used == len(write_model(compiled()))
    assert result.memory["OffChipFlash"].types["Permanent_NPU"].used == 160
    assert result.operators == {"npu": 1, "cpu": 1}


def test_fast_scratch_goes_to_a_dedicated_cache():
    result = planned(compiled(U65), None)
    assert (sram(result), result.memory["Dram"].types["Scratch"].used) == (2000, 6112)
    with pytest.raises(InputError, match="compiled for 2,000 B of fast scratch"):
        planned(compiled(U65), load_target("ethos-u65-256", arena_cache_size=1000))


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


def test_another_accelerator_is_refused_by_name():
    with pytest.raises(InputError, match="for ethos-u65-256, and will not run on ethos-u55-32"):
        planned(compiled(U65), "ethos-u55-32")


def test_fast_scratch_that_the_target_has_no_cache_for_is_noted():
    assert "2,000 B of fast scratch" in planned(compiled()).notes[1]
    assert len(planned(compiled(U65), "ethos-u65-256").notes) == 1


@pytest.mark.parametrize("mode", ["Shared_Sram", "Dedicated_Sram"])
def test_velas_output_is_reported_in_the_memory_mode_that_it_was_made_for(verified, mode):
    flags = "--config=Arm/vela.ini", "--system-config=Ethos_U65_High_End", f"--memory-mode={mode}"
    data = compiled_by_vela(bottleneck(), "ethos-u65-512", "Performance", *flags)
    graph, result = read_model(data).subgraphs[0], plan(data)
    assert (result.target.accelerator.name, result.target.memory_mode) == ("ethos-u65-512", mode)
    assert sram(result) == graph.tensors[graph.operators[0].inputs[3]].size_bytes


def test_variables_that_the_file_leaves_to_the_runtime_are_outside_the_arena():
    g = GraphBuilder()
    stream, scratch = g.constant([1], DataType.UINT8), g.tensor((64,), DataType.UINT8)
    state, y = g.tensor((500,), is_variable=True), g.tensor((16,))
    g.operator("ethos-u", [stream, stream, scratch, scratch, state], [y])
    result = planned(with_plan(g.model(y), -1, 0, -1, 0))
    assert (sram(result), result.memory["Sram"].exact) == (64, True)
    assert "500 B of variables" in result.notes[1]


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


def test_the_cpus_stripes_are_read_back_and_a_slice_of_lost_rows_is_refused(verified):
    result = planned(scaled_by_channel())
    compiled = compile_model(result).data
    assert sram(plan(compiled, "ethos-u55-128")) == sram(result)
    model = read_model(compiled)
    (graph,) = model.subgraphs
    slices = [op for op in graph.operators if op.kind == "SLICE"]
    made = next(op for op in graph.operators if op.kind == "DEQUANTIZE").outputs[0]
    offsets = list(read_offline_plan(model))
    offsets[made] = offsets[slices[-1].outputs[0]]
    with pytest.raises(InputError, match="is unsound"):
        plan(write_model(with_offline_plan(model, offsets)), "ethos-u55-128")
