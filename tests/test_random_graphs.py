"""Generated networks through the whole pipeline, to a file that the simulator runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import compile_model, load_target, plan
from npu_alloc.target.accelerators import ACCELERATORS
from tests.support.models import ALLOCATORS, planned, random_networks, sram


@given(random_networks(), st.sampled_from(ALLOCATORS), st.sampled_from([16, 64]))
def test_smallest_plan_gives_the_reference_outputs(verified, model, allocator, alignment):
    result = planned(model, tensor_allocator=allocator, cpu_tensor_alignment=alignment)
    assert result.memory["Sram"].lower_bound <= sram(result)
    assert verified(result).inexact == ()


@given(random_networks(), st.sampled_from(ALLOCATORS), st.integers(0, 6000))
def test_a_dedicated_cache_is_never_exceeded(verified, model, allocator, size):
    target = load_target("ethos-u65-256", arena_cache_size=size)
    result = planned(model, target, tensor_allocator=allocator)
    assert max(sram(result), result.alternative.used["Sram"]) <= size
    assert verified(result).inexact == ()


@given(
    random_networks(),
    st.sampled_from([name for name, item in ACCELERATORS.items() if item.is_modelled]),
    st.sampled_from(["Shared_Sram", "Sram_Only", "Dedicated_Sram"]),
    st.sampled_from(["Size", "Performance"]),
    st.sets(
        st.sampled_from(["ADD", "MUL", "CONCATENATION", "RESHAPE", "PAD", "DEPTHWISE_CONV_2D"])
    ),
)
def test_every_target_gives_them_with_any_operators_on_the_cpu(
    verified, model, accelerator, mode, optimise, ignored
):
    target = load_target(accelerator, system_config="Ethos_U65_High_End", memory_mode=mode)
    result = planned(model, target, optimise=optimise, ignore_ops=ignored)
    assert verified(result).inexact == ()
    if result.operators["npu"]:
        assert sram(plan(compile_model(result).data, target)) == sram(result)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@given(random_networks(), st.floats(0, 1))
def test_any_budget_that_size_meets_is_met_by_performance(allocator, model, share):
    smallest = planned(model, tensor_allocator=allocator)
    assert sram(smallest) <= smallest.alternative.used["Sram"]
    budget = sram(smallest) + int(share * (smallest.alternative.used["Sram"] - sram(smallest)))
    assert sram(planned(model, tensor_allocator=allocator, budgets={"Sram": budget})) <= budget
