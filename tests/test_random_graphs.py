"""Generated networks through the whole pipeline. Every plan also passes the verifier."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import load_target
from tests.support.models import ALLOCATORS, planned, random_networks, sram


@given(random_networks(), st.sampled_from(ALLOCATORS), st.sampled_from([16, 64]))
def test_smallest_plan_gives_the_reference_outputs(executor, model, allocator, alignment):
    result = planned(model, tensor_allocator=allocator, cpu_tensor_alignment=alignment)
    assert result.memory["Sram"].lower_bound <= sram(result)
    assert executor.largest_error(model, result) == 0


@given(random_networks(), st.sampled_from(ALLOCATORS), st.integers(0, 6000))
def test_a_dedicated_cache_is_never_exceeded(executor, model, allocator, size):
    target = load_target("ethos-u65-256", arena_cache_size=size)
    result = planned(model, target, tensor_allocator=allocator)
    assert max(sram(result), result.alternative.used["Sram"]) <= size
    assert executor.largest_error(model, result) == 0


@pytest.mark.parametrize("allocator", ALLOCATORS)
@given(random_networks(), st.floats(0, 1))
def test_any_budget_that_size_meets_is_met_by_performance(allocator, model, share):
    smallest = planned(model, tensor_allocator=allocator)
    assert sram(smallest) <= smallest.alternative.used["Sram"]
    budget = sram(smallest) + int(share * (smallest.alternative.used["Sram"] - sram(smallest)))
    assert sram(planned(model, tensor_allocator=allocator, budgets={"Sram": budget})) <= budget
