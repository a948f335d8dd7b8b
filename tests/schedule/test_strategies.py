"""Each strategy gives the plan that it promises, and more room never gives a worse one."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import InputError, Options, check_budgets, load_target, plan, plan_shared
from tests.support.cpu import funnel_model
from tests.support.models import bottleneck, detector, random_networks, separable, sram
from tflite_frontend.model.builder import GraphBuilder

U55 = "ethos-u55-128"
SOME = settings(max_examples=settings().max_examples // 2)


def planned(model, target=U55, **options):
    return plan(model, target, Options(**options))


def point(outcome):
    cost = (outcome.extra_macs, outcome.extra_operators)
    return outcome.used["Sram"], cost if outcome.cycles is None else outcome.cycles


def beaters(result, front):
    """List the plans of a sweep that are no worse in SRAM and time, and better in one."""
    size, cost = ours = point(result.outcome)
    return [p for p in map(point, front) if p != ours and p[0] <= size and p[1] <= cost]


def assert_only_improves(plans):
    for (size, cost), after in pairwise(point(result.outcome) for result in plans):
        assert after == (size, cost) or after[1] < cost


@pytest.fixture(scope="module")
def swept():
    return planned(separable(), sweep=True)


def test_the_default_is_the_least_sram_within_one_and_a_half_times_the_fastest(swept):
    smallest, fastest = swept.ends
    assert (swept.outcome.optimise, swept.alternative.used) == ("Balanced", smallest.used)
    assert swept.outcome.cycles <= 1.5 * fastest.cycles < smallest.cycles / 2
    assert sram(swept) == min(
        p.used["Sram"] for p in swept.front if p.cycles <= 1.5 * fastest.cycles
    )
    assert smallest.used["Sram"] < sram(swept) < fastest.used["Sram"]
    assert point(planned(separable(), optimise="size").outcome) == point(smallest)


def test_performance_takes_the_least_sram_within_two_percent():
    result = planned(bottleneck(), optimise="Performance", sweep=True)
    fastest = result.ends[1]
    assert fastest.cycles < result.outcome.cycles <= 1.02 * fastest.cycles
    assert sram(result) < 0.8 * fastest.used["Sram"]
    assert sram(result) == min(
        p.used["Sram"] for p in result.front if p.cycles <= 1.02 * fastest.cycles
    )
    assert planned(bottleneck(), budgets={"Sram": "1M"}).outcome == result.outcome


def test_balanced_gives_way_to_a_budget(swept):
    size = swept.outcome.total["Sram"] - 1
    result = planned(separable(), optimise="Balanced", budgets={"Sram": size})
    assert check_budgets(result) == []
    assert point(result.outcome) == point(planned(separable(), budgets={"Sram": size}).outcome)


def test_a_limit_on_cycles_is_met_with_the_least_sram(swept):
    for outcome in swept.front:
        result = planned(separable(), optimise="Size", max_cycles=outcome.cycles)
        assert point(result.outcome) == point(outcome) and check_budgets(result) == []
    assert planned(separable(), max_cycles=10**9).outcome == swept.outcome
    assert (
        planned(separable(), max_cycles=swept.outcome.cycles - 1).outcome.cycles
        < swept.outcome.cycles
    )


def test_a_limit_on_cycles_outweighs_a_target_but_not_a_budget(swept):
    cycles, size = swept.outcome.cycles, sram(swept) - 16
    result = planned(separable(), load_target(U55, arena_cache_size=size), max_cycles=cycles)
    assert point(result.outcome) == point(swept.outcome)
    result = planned(separable(), budgets={"Sram": size}, max_cycles=cycles)
    (excess,) = check_budgets(result)
    assert (excess.area, excess.used, excess.limit) == ("Cycles", result.outcome.cycles, cycles)
    assert "within the budgets" in excess.message


def test_a_limit_that_no_plan_meets_fails_and_names_one_that_passes(cli, save, swept):
    model, fastest = save(separable()), swept.ends[1].cycles
    flags = model, "--accelerator-config", U55, "-o", model.with_name("out.tflite")
    pytest.importorskip("ethosu.vela")
    status, _, err = cli(*flags, "--max-cycles", fastest - 1)
    assert status == 1 and f"Raise the limit to {fastest}," in err and not flags[-1].exists()
    assert cli(*flags, "--max-cycles", fastest)[0] == 0
    assert cli(flags[-1], "--max-cycles", fastest // 2)[0] == 1


def test_each_model_of_a_shared_arena_is_held_to_the_limit():
    models = {"a": bottleneck(), "b": detector(64)}
    limit = planned(bottleneck()).ends[1].cycles
    (excess,) = check_budgets(plan_shared(models, U55, Options(max_cycles=limit)))
    assert excess.area == "Cycles" and excess.used > limit


@pytest.mark.parametrize("limit", [0, -1, "fast", "1.5", "nan", "inf", "", True])
def test_a_limit_on_cycles_is_a_whole_number(limit):
    with pytest.raises(InputError, match="Give a whole number above 0"):
        Options(max_cycles=limit)


def test_with_no_npu_there_are_no_cycles_to_limit_and_balanced_is_size():
    with pytest.raises(InputError, match="--max-extra-macs"):
        planned(funnel_model(), "cpu", max_cycles="2e6")
    plans = [planned(funnel_model(), "cpu", optimise=name) for name in ("Size", "Balanced")]
    assert point(plans[0].outcome) == point(plans[1].outcome)


@pytest.mark.parametrize("accelerator", [U55, "ethos-u65-256"])
def test_more_room_never_slows_a_model_whose_schedules_do_not_only_improve(accelerator):
    sizes = range(0 if "u65" in accelerator else 5000, 24000, 1500)
    plans = [planned(separable(), load_target(accelerator, arena_cache_size=n)) for n in sizes]
    assert all(sram(result) <= size for result, size in zip(plans, sizes, strict=True))
    assert_only_improves(plans)


@SOME
@given(
    random_networks(),
    st.sampled_from(
        [(U55, "Shared_Sram"), (U55, "Sram_Only"), ("ethos-u65-256", "Dedicated_Sram")]
    ),
    st.lists(st.floats(0, 1.1), min_size=3, max_size=3),
    st.booleans(),
)
def test_no_plan_loses_to_a_sweep_or_to_less_room(model, setting, shares, is_budget):
    def target(size=None):
        return load_target(setting[0], memory_mode=setting[1], arena_cache_size=size)

    whole = planned(model, target(), sweep=True)
    (small, slow), (large, fast) = map(point, whole.ends)
    assert whole.outcome.cycles <= 1.5 * fast
    sizes = [int(small + share * (large - small)) for share in sorted(shares)]
    if setting[1] == "Dedicated_Sram":  # A cache may be smaller than the smallest plan.
        sizes = [0, int(small * min(*shares, 1)), small, *sizes]
    if is_budget and setting[1] != "Sram_Only":  # There a budget holds the file as well.
        others = (whole.ends[0].total["Sram"] - small) * (setting[1] == "Shared_Sram")
        limited = [planned(model, target(), budgets={"Sram": n + others}) for n in sizes]
    else:
        limited = [planned(model, target(n)) for n in sizes]
    assert_only_improves(limited)
    cycles = max(int(fast + min(shares[0], 1) * (slow - fast)), 1)
    timed = planned(model, target(), optimise="Size", max_cycles=cycles)
    for result in (whole, timed, planned(model, target(), optimise="Performance"), *limited):
        assert check_budgets(result) == [] and beaters(result, whole.front) == []


@pytest.mark.parametrize("model", [funnel_model(), bottleneck(), separable(), detector()])
def test_nor_does_a_plan_with_no_npu(model):
    whole = planned(model, "cpu", sweep=True)
    small, large = (end.used["Sram"] for end in whole.ends)
    sizes = [small + (large - small) * n // 8 for n in range(9)]
    plans = [planned(model, "cpu", budgets={"Sram": size}) for size in sizes]
    assert_only_improves(plans)
    assert [beaters(result, whole.front) for result in plans] == [[]] * len(plans)


def test_nor_where_hopeless_stripes_could_crowd_out_those_that_fit():
    g = GraphBuilder()
    x = g.conv(g.input((1, 96, 96, 3)), 8, stride=2)
    for depth, stride in (8, 1), (16, 2), (32, 2):
        x = g.conv(g.conv(x, depth, stride=stride, depthwise=True), 2 * depth, kernel=1)
    model, sizes = g.model(g.conv(x, 32)), (47204, 47604, 50804, 51204)
    plans = [planned(model, "cpu", budgets={"Sram": size}) for size in sizes]
    assert_only_improves(plans)
    assert plans[-1].outcome.extra_macs == 12288


def test_each_model_of_a_shared_arena_is_balanced_and_uses_the_room_of_the_largest():
    shared = plan_shared({"a": separable(), "b": detector()}, U55)
    assert all(one.outcome.cycles <= 1.5 * one.ends[1].cycles for one in shared.plans)
    assert shared.memory["Sram"].used == max(sram(planned(m)) for m in (separable(), detector()))


@pytest.mark.sampled(2)
def test_nor_does_a_plan_of_a_real_model(real_model):
    model = plan(real_model).model
    whole = planned(model, None, sweep=True)
    if len(whole.front) > 2:
        small, large = (outcome.used["Sram"] for outcome in (whole.front[0], whole.front[-2]))
        sizes = [small + (large - small) * n // 5 for n in range(1, 5)]
        plans = [planned(model, load_target(arena_cache_size=size)) for size in sizes]
        assert_only_improves(plans)
        assert not any(beaters(result, whole.front) for result in plans)
    assert beaters(whole, whole.front) == []
