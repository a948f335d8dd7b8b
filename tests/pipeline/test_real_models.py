"""These tests use public models, from the folder that NPU_ALLOC_MODELS names."""

import pytest

from npu_alloc import Options, compile_model, load_target, plan, verify_model
from npu_alloc.precompiled.contents import read_contents
from npu_alloc.support.sizes import round_up
from tests.support.models import ALLOCATORS, is_long
from tests.support.vela import compiled_by_vela
from tflite_frontend import read_model

REFERENCE = load_target(
    "ethos-u55-128",
    config="Arm/vela.ini",
    system_config="Ethos_U55_High_End_Embedded",
    memory_mode="Shared_Sram",
)


@pytest.fixture
def model(real_model):
    model = read_model(real_model.read_bytes())
    if read_contents(model):
        pytest.skip("it is compiled already")
    return model


def largest_tensor(model):
    return max(tensor.size_bytes for tensor in model.tensors_by_id() if not tensor.is_constant)


@pytest.mark.sampled(2)
def test_each_allocator_plans_it_and_hill_climb_is_near_the_bound(model):
    plans = {
        name: plan(model, REFERENCE, Options(optimise="Size", tensor_allocator=name))
        for name in ALLOCATORS
    }
    best, greedy, linear, tlsf = (plans[name].memory["Sram"] for name in ALLOCATORS)
    assert best.used <= greedy.used <= linear.used == linear.without_reuse
    assert best.used <= tlsf.used <= linear.used
    operators = sum(len(graph.operators) for graph in model.subgraphs)
    assert sum(plans["HillClimb"].operators.values()) == operators
    if is_long(plans["HillClimb"]) and 1.02 < best.used / best.lower_bound <= 1.05:
        pytest.xfail(f"a long program is placed in {best.used} B, for {best.lower_bound} B")
    assert 0 < best.lower_bound <= best.used <= best.lower_bound * 1.02


@pytest.mark.sampled(2)
@pytest.mark.parametrize("accelerator", ["ethos-u65-512", "ethos-u85-256"])
def test_it_fits_a_dedicated_cache(model, accelerator):
    result = plan(model, load_target(accelerator, arena_cache_size="96K"))
    assert result.memory["Sram"].used <= 96 * 1024
    assert result.memory["Dram"].types["Scratch"].used > 0


def check_written(model, target):
    """The file verifies, and both what it asks for and what it touches are what we report."""
    compiled = compile_model(plan(model, target))
    verification = verify_model(compiled, runs=2)
    assert verification.inexact == ()
    used = {area: use.used for area, use in compiled.plan.memory.items()}
    touched = (
        verification.cache_touched if target.has_dedicated_cache else verification.arena_touched
    )
    assert round_up(touched, 16) == used["Sram"]
    if compiled.plan.operators["npu"]:
        again = plan(compiled.data, target).memory
        assert {area: use.used for area, use in again.items()} == used
        assert again[target.const_area.value].exact
    return compiled


def test_it_is_written_and_verified_with_no_large_operator_that_vela_runs_on_the_npu(
    verified, model, is_compared_with_vela
):
    ours = read_model(check_written(model, REFERENCE).data).subgraphs[0]
    # Vela takes long over larger tensors.
    if is_compared_with_vela and largest_tensor(model) <= 4 << 20:
        theirs = read_model(compiled_by_vela(model)).subgraphs[0]
        left = [
            sorted(
                (op.kind, size)
                for op in graph.operators
                if op.kind != "CUSTOM" and (size := graph.tensors[op.outputs[0]].size_bytes) >= 1024
            )
            for graph in (ours, theirs)
        ]
        assert all(left[0].count(op) <= left[1].count(op) for op in left[0])


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "board",
    [
        ("ethos-u55-128", "Sram_Only"),
        ("ethos-u55-32", "Shared_Sram"),
        ("ethos-u55-256", "Shared_Sram"),
        ("ethos-u65-256", "Dedicated_Sram_384KB"),
        ("ethos-u65-512", "Dedicated_Sram_384KB"),
        ("ethos-u65-512", "Shared_Sram"),
    ],
    ids="-".join,
)
def test_it_is_written_for_other_targets(verified, model, board):
    accelerator, mode = board
    if largest_tensor(model) > 256 << 10:
        pytest.skip("the large models are verified in the reference configuration")
    check_written(model, load_target(accelerator, memory_mode=mode))
