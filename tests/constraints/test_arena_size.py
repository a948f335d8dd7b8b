"""The size of the arena's bank holds TFLite Micro's own share, as well as the planned bytes."""

import pytest

from npu_alloc import Constraints, DoesNotFitError, Memory, Options, load_target, plan_shared
from tests.support.models import bottleneck, detector, planned, sram


def board(size, *others):
    return Constraints(memories=[Memory("RAM", role="arena", size=size), *others])


def test_the_least_size_that_is_taken_is_the_smallest_plans_whole_arena():
    smallest = planned(bottleneck(), optimise="Size")
    total = smallest.arena.size.total
    assert sram(planned(bottleneck(), constraints=board(total))) == sram(smallest) < total
    for size in (total - 16, sram(smallest) - 16):
        with pytest.raises(DoesNotFitError, match=f"RAM {size:,} B, .* needs {total:,} B of it"):
            planned(bottleneck(), constraints=board(size))
    with pytest.raises(DoesNotFitError, match="TFLite Micro itself needs"):
        planned(bottleneck(), constraints=board(64, Memory("more")))


@pytest.mark.parametrize("accelerator", ["ethos-u55-128", "ethos-u65-256"])
def test_a_plan_for_speed_leaves_the_runtime_its_room(accelerator):
    target = load_target(accelerator)
    fastest = planned(bottleneck(), target, optimise="Performance")
    size = fastest.placement.reserved(fastest.placement.arena) + 16
    result = planned(bottleneck(), target, constraints=board(size), optimise="Performance")
    assert result.arena.size.total <= size < fastest.arena.size.total
    assert result.placement.arena.ranges.bank.size == size


def test_models_that_share_the_arena_leave_room_for_all_their_records():
    def total(size):
        options = Options(constraints=board(size), optimise="Size")
        models = {"a": detector(), "b": bottleneck()}
        return plan_shared(models, "ethos-u55-128", options).memory["Sram"].total

    least = total(1 << 20)
    assert total(least) == least
    with pytest.raises(DoesNotFitError, match="for TFLite Micro"):
        total(least - 16)


def test_a_reserved_range_at_the_top_is_named_with_the_size_that_would_do():
    def plan_in(size, reserved):
        memory = Memory("arena", size=size, reserved=reserved)
        return planned(bottleneck(), constraints=Constraints(memories=[memory]))

    with pytest.raises(DoesNotFitError, match=r"at the top .* 'reserved' .* size = 31744\."):
        plan_in("32K", [("31K", "32K")])
    assert plan_in(31744, []).arena.size.total <= 31744


def test_a_plan_that_fits_is_kept_and_compared_only_with_others_that_do():
    fastest = planned(bottleneck(), optimise="Performance")
    size = sram(fastest) + 16
    result = planned(bottleneck(), constraints=board(size), optimise="Size", sweep=True)
    assert result.request.runtime_room == 0 and len(result.front) > 1
    assert max(o.total["Sram"] for o in (result.alternative, *result.ends, *result.front)) <= size
