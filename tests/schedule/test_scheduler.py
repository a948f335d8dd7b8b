from itertools import combinations, pairwise

import pytest
from hypothesis import given

from npu_alloc import check_budgets, json_report, load_target
from npu_alloc.liveness.lifetimes import private_to_npu
from npu_alloc.options import Options
from npu_alloc.records import Schedule
from npu_alloc.schedule.placing import Placer
from npu_alloc.target.lowering.model import lower_model
from tests.support.models import (
    ALLOCATORS,
    bottleneck,
    buffer_of,
    layout_of,
    planned,
    random_networks,
    sram,
)
from tflite_frontend.builder import GraphBuilder
from tflite_frontend.cascades import build_cascade, can_chain
from tools.build_example import example_model

# The bottleneck's input and output, three rows for the depthwise kernel and one after it.
SMALLEST, WHOLE = 2 * 4096 + 4 * 1024, 2 * 32768


def test_size_cascades_and_performance_does_not():
    result = planned(bottleneck())
    assert (result.outcome.optimise, sram(result)) == ("Size", SMALLEST)
    assert (result.alternative.used["Sram"], result.alternative.cascades) == (WHOLE, 0)
    assert buffer_of(result, "wide")["tensors"][0]["rolling_rows"] == 3


def test_performance_cascades_only_as_much_as_the_budget_needs():
    budgets = [SMALLEST, 20000, 40000, WHOLE - 1, WHOLE]
    plans = [planned(bottleneck(), budgets={"Sram": budget}) for budget in budgets]
    assert [check_budgets(result) for result in plans] == [[]] * 5
    stripes = [result.outcome.stripes for result in plans]
    assert stripes == sorted(stripes, reverse=True) and len(set(stripes)) >= 4
    assert stripes[-1] == 0


def test_an_impossible_budget_gets_the_smallest_plan():
    result = planned(bottleneck(), budgets={"Sram": 100})
    (excess,) = check_budgets(result)
    assert (excess.area, excess.used, excess.limit) == ("Sram", SMALLEST, 100)


def test_nothing_is_striped_where_that_cannot_lower_the_peak():
    g = GraphBuilder()
    x = g.apply("Shrink", g.input((1, 100000)), shape=(1, 32, 32, 4))
    assert planned(g.model(g.conv(g.conv(x, 32), 4))).outcome.cascades == 0


def test_a_cpu_operator_ends_a_cascade():
    assert sram(planned(bottleneck(), ignore_ops=["depthwise_conv_2d"])) == WHOLE


@given(random_networks())
def test_size_matches_a_search_of_every_way_to_cascade(model):
    program = lower_model(model).program
    passes = program.passes
    users = [tensor for item in passes for tensor in item.operation.tensors]
    links = [
        n
        for n, (a, b) in enumerate(pairwise(item.operation for item in passes), 1)
        if can_chain(a, b, program.tensors) and users.count(a.writes[0].tensor) == 2
    ]
    placer = Placer(load_target(), Options(tensor_allocator="Greedy"), private_to_npu(program))
    bounds = []
    for joined in (c for size in range(len(links) + 1) for c in combinations(links, size)):
        cuts = [n for n in range(len(passes) + 1) if n not in joined]
        steps = tuple(build_cascade(passes[a:b], 1) for a, b in pairwise(cuts))
        bounds.append(placer.place(Schedule(program, steps)).sram.lower_bound)
    assert planned(model).memory["Sram"].lower_bound == min(bounds)


def test_bricks_are_used_where_they_are_legal_and_cost_nothing():
    g = GraphBuilder()
    x = g.conv(g.input((1, 8, 8, 16), name="input"), 64, name="full_bricks")
    x = g.conv(x, 56, name="at_the_peak")
    x = g.conv(x, 3, name="with_room")
    x = g.reshape(g.conv(x, 16, name="reshaped"), (1, 4, 16, 16))
    x = g.concatenate([g.conv(x, 8, name="part"), x], 3, name="off_a_brick")
    x = g.apply("Mine", g.conv(x, 16, name="for_the_cpu"))
    result = planned(g.model(x), optimise="Performance")
    assert sram(result) == 64 * (64 + 56)
    for name in ("full_bricks", "with_room", "part"):
        assert layout_of(result, name) == "NHCWB16"
    for name in ("input", "at_the_peak", "reshaped", "off_a_brick", "for_the_cpu"):
        assert layout_of(result, name) == "NHWC"


def test_what_outlives_a_cpu_operator_stays_in_the_arena_as_nhwc():
    g = GraphBuilder()
    x = g.input((1, 8, 8, 16))
    kept = g.conv(x, 16, name="kept")
    result = planned(g.model(g.binary("ADD", kept, g.apply("Mine", x))), "ethos-u65-256")
    assert (buffer_of(result, "kept")["area"], layout_of(result, "kept")) == ("Dram", "NHWC")


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("size", [0, 3000, 20000, 1 << 20])
def test_a_dedicated_cache_spills_what_does_not_fit(allocator, size):
    target = load_target("ethos-u65-256", arena_cache_size=size)
    result = planned(example_model(), target, tensor_allocator=allocator)
    assert size // 10 <= sram(result) <= size
    assert buffer_of(result, "image")["area"] == buffer_of(result, "scores")["area"] == "Dram"
    if size == 1 << 20:
        assert result.memory["Dram"].types["Scratch"].lower_bound == 96 * 96 * 3


def test_each_memory_type_is_credited_with_its_own_share():
    dram = planned(bottleneck(), load_target("ethos-u65-256", arena_cache_size=0)).memory["Dram"]
    shares = {name: use.used for name, use in dram.types.items()}
    assert shares["Scratch"] == dram.types["Scratch"].lower_bound
    assert all(0 < share < dram.used for share in shares.values()) and len(shares) == 3
    assert sum(shares.values()) == dram.used


def test_trials_leave_no_trace():
    model = example_model()
    before = json_report(planned(model))
    planned(model, budgets={"Sram": 1000})
    planned(model, load_target("ethos-u65-256", arena_cache_size=5000))
    assert json_report(planned(model)) == before


def test_a_long_signal_is_not_cut_into_single_rows():
    g = GraphBuilder()
    x = g.conv(g.input((1, 16000, 1, 1)), 16, (3, 1))
    result = planned(g.model(g.conv(x, 1, (3, 1))))
    assert result.placement.schedule.steps[1].stripe_height == 16
    assert sram(result) == 2 * 16000 + 18 * 16


def test_parts_of_one_operator_take_few_commands():
    g = GraphBuilder()
    result = planned(g.model(g.pool("MAX_POOL_2D", g.input((1, 40, 40, 3)), 4, 4)))
    sizes = {buffer["purpose"]: buffer["size"] for buffer in json_report(result)["buffers"]}
    assert sizes["CommandStream"] == 150 + 99 * 24 + 2
