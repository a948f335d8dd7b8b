import math
from itertools import pairwise, product
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import Options, check_budgets, json_report, load_target
from npu_alloc.allocators.bounds import lower_bound
from npu_alloc.constraints.resolved import ResolvedConstraints
from npu_alloc.liveness.live_ranges import LiveRangeBuilder
from npu_alloc.liveness.requirements import Requirements
from npu_alloc.lowering.model import lower_model
from npu_alloc.records.placement import Purpose, Schedule
from npu_alloc.schedule.npu import tradeoff
from npu_alloc.schedule.npu.chains import Cut, chains_of
from npu_alloc.schedule.npu.floor import least_peak
from npu_alloc.schedule.npu.profile import SramProfile
from npu_alloc.schedule.placing import Placer
from npu_alloc.target.cost import passes
from npu_alloc.target.cost.cycles import best_blocks
from tests.support.models import (
    ALLOCATORS,
    SRAM_ONLY,
    bottleneck,
    buffer_of,
    layout_of,
    planned,
    random_networks,
    separable,
    sram,
)
from tests.support.rewrites import planned_after
from tflite_frontend.ir.striping import MAX_PASSES
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tools.build_example import example_model

# The bottleneck's output lies over its input, and two of its rows ahead. The depthwise kernel reads
# three rows of half the channels, and makes one whole row.
SMALLEST, WHOLE = 4096 + 2 * 128 + 3 * 512 + 1024, 2 * 32768


def test_size_cascades_and_the_fastest_plan_does_not():
    result = planned(bottleneck(), SRAM_ONLY)
    assert (result.outcome.optimise, sram(result)) == ("Size", SMALLEST)
    assert (result.ends[1].used["Sram"], result.ends[1].cascades) == (WHOLE, 0)
    assert buffer_of(result, "wide")["tensors"][0]["rolling_rows"] == 3


def test_performance_cascades_only_as_much_as_the_budget_needs():
    budgets = [planned(bottleneck()).memory["Sram"].total, 20000, 40000, WHOLE - 1, 2 * WHOLE]
    plans = [planned(bottleneck(), budgets={"Sram": budget}) for budget in budgets]
    assert [check_budgets(result) for result in plans] == [[]] * 5
    cycles = [result.outcome.cycles for result in plans]
    assert cycles == sorted(cycles, reverse=True) and len(set(cycles)) >= 4
    stripes = [result.outcome.stripes for result in plans]
    assert stripes == sorted(stripes, reverse=True) and stripes[-1] < stripes[0] / 10


def test_an_impossible_budget_gets_the_smallest_plan():
    result = planned(bottleneck(), budgets={"Sram": 100})
    (excess,) = check_budgets(result)
    assert (excess.area, excess.used, excess.limit) == ("Sram", result.memory["Sram"].total, 100)


def test_nothing_is_striped_where_that_cannot_lower_the_peak():
    g = GraphBuilder()
    x = g.apply("Shrink", g.input((1, 100000)), shape=(1, 32, 32, 4))
    assert planned(g.model(g.conv(g.conv(x, 32), 4))).outcome.cascades == 0


def test_a_cpu_operator_ends_a_cascade():
    assert (
        sram(planned(bottleneck(), ignore_ops=["depthwise_conv_2d"], disable=["cpu-stripes"]))
        == WHOLE
    )


def cascades_of(run, last, thrifts):
    """Return every legal one that ends there: no pass reads what it or a later one writes."""
    written = set()
    for first in range(last, max(last - MAX_PASSES, -1), -1) if run.has_stripes else ():
        operation = run.passes[first].operation
        written.add(operation.writes[0].tensor)
        if any(view.tensor in written for view in operation.reads):
            return
        yield from (Cut(first, last, 1, thrift) for thrift in thrifts)


@given(random_networks())
def test_the_least_peak_matches_a_search_of_every_way_to_cascade(model):
    """The search has no bounds to prune it. The winner's bytes are then counted again from its
    buffers."""
    program = lower_model(model).program
    requirements = Requirements(program, ResolvedConstraints(SRAM_ONLY.banks), Options())
    profile = SramProfile(requirements, requirements.in_sram)
    runs, steps = chains_of(profile), []
    for run in runs:
        best = [(0, [])]
        for last in range(len(run.passes)):
            choices = [
                (max(best[cut.first][0], run.bytes_needed(cut)), [*best[cut.first][1], cut])
                for cut in (Cut(last, last), *cascades_of(run, last, profile.thrifts))
            ]
            best.append(min(choices, key=lambda choice: choice[0]))
        assert least_peak(run, 0) == best[-1][0]
        steps += map(run.step, best[-1][1])
    arena = LiveRangeBuilder(Schedule(program, tuple(steps)), requirements).together
    assert lower_bound(arena.problem) == max(least_peak(run, 0) for run in runs)


@st.composite
def short_networks(draw):
    """Build up to four passes of few rows, so that every way to run them can be listed. None comes
    down to one row, which a running sum could make in fewer bytes than any cascade. None skips rows
    either, as an estimate is then no lower bound, and the scheduler can pass a cascade over."""
    g = GraphBuilder()
    x = first = g.input((1, draw(st.integers(3, 8)), 8, draw(st.sampled_from([2, 4, 12]))))
    for _ in range(draw(st.integers(2, 3))):
        stride = draw(st.sampled_from([1, 1, 2])) if g.shape(x)[1] > 2 else 1
        kernel = draw(st.integers(stride, 3))
        channels = draw(st.sampled_from([None, 2, 4, 12, 30]))
        x = g.conv(x, channels or g.shape(x)[3], kernel, stride, depthwise=not channels)
    return g.model(g.binary("ADD", first, x) if g.shape(x) == g.shape(first) else x)


def ways_to_run(run, last, thrifts):
    """Return every list of steps for the passes up to that one, in stripes of every height, down or
    up."""
    if last < 0:
        yield []
        return
    heights = range(1, run.rows[last] + 1) if run.has_stripes else ()
    striped = (cut._replace(height=h) for cut in cascades_of(run, last, thrifts) for h in heights)
    steps = {
        (cut.first, step.stripes, tuple(step.parts.items()), step.sharing): step
        for cut in (Cut(last, last), *striped)
        for step in filter(None, (run.step(cut), run.upward(cut)))
    }
    for (first, *_), step in steps.items():
        yield from ([*before, step] for before in ways_to_run(run, first - 1, thrifts))


@settings(max_examples=settings().max_examples // 4)
@given(short_networks())
def test_size_matches_a_search_of_every_way_to_cascade(model):
    """The search counts each way's bytes from its buffers, and shares no sum with the scheduler.

    The scheduler chooses cuts and heights for stripes that run downwards, and only the allocator
    turns steps round. So a way with upward steps bounds Size from below, and may beat it.
    """
    program = lower_model(model).program
    requirements = Requirements(program, ResolvedConstraints(SRAM_ONLY.banks), Options())
    profile = SramProfile(requirements, requirements.in_sram)
    runs = chains_of(profile)
    ways = product(*(ways_to_run(run, len(run.passes) - 1, profile.thrifts) for run in runs))
    schedules = [Schedule(program, tuple(step for part in way for step in part)) for way in ways]
    bounds = [lower_bound(LiveRangeBuilder(s, requirements).together.problem) for s in schedules]
    with patch.object(tradeoff, "with_maps_turned", lambda given, *_: given):  # It lists no others.
        used = sram(planned(model, SRAM_ONLY, optimise="Size"))
    assert used >= min(bounds)
    # Not every bound can be reached, but no way whose bound is lower may have a smaller placement.
    placer = Placer(SRAM_ONLY, requirements, traffic=None)
    downwards = [
        (schedule, bound)
        for schedule, bound in zip(schedules, bounds, strict=True)
        if not any(step.is_upward for step in schedule.steps)
    ]
    assert min(bound for _, bound in downwards) == max(least_peak(run, 0) for run in runs)
    rivals = (schedule for schedule, bound in downwards if bound < used)
    assert used == min([used, *(placer.place(schedule).sram.size for schedule in rivals)])


@pytest.mark.parametrize(
    ("shape", "layers", "least"),
    [
        ((1, 8, 8, 4), [(30, 3, 2), (30, 2, 1)], 608),
        ((1, 6, 8, 2), [(2, 2), (2, 2), (2, 3)], 128),
        ((1, 3, 8, 12), [(30, 2, 2), (30, 2), (4, 1)], 416),
    ],
)
def test_other_cuts_are_tried_where_a_step_needs_more_upwards(verified, shape, layers, least):
    g = GraphBuilder()
    x = g.input(shape)
    for layer in layers:
        x = g.conv(x, *layer)
    result = planned(g.model(x), SRAM_ONLY)
    assert sram(result) == least and verified(result).inexact == ()


def test_a_flash_budget_that_a_plan_meets_does_not_rule_it_out():
    for size in range(9000, 24000, 3000):
        before = planned(separable(), budgets={"Sram": size, "OffChipFlash": "1M"})
        flash = before.memory["OffChipFlash"].used
        after = planned(separable(), budgets={"Sram": size, "OffChipFlash": flash})
        assert check_budgets(after) == [] and after.outcome.cycles <= before.outcome.cycles


@pytest.mark.parametrize("shape", [(1, 65, 65, 1), (1, 65, 8, 1), (1, 1000, 1, 1)])
def test_a_mean_that_is_too_large_for_one_kernel_rolls_too(verified, shape):
    g = GraphBuilder()
    result = planned(g.model(g.mean(g.conv(g.input(shape), 16, (3, 1)), (1, 2))))
    assert sram(result) < 2 * math.prod(shape) and verified(result).inexact == ()


def test_a_deep_model_of_long_signals_has_a_bounded_number_of_stripes():
    g = GraphBuilder()
    x = g.input((1, 1000, 1, 16))
    for _ in range(20):
        x = g.conv(x, 16, (3, 1))
    result = planned(g.model(x))
    assert 4096 < result.outcome.stripes <= 8192 and sram(result) < 16100


def test_a_chain_of_outputs_that_grow_over_their_inputs_does_not_drift(verified):
    g = GraphBuilder()
    x = g.input((1, 16, 8, 16))
    for _ in range(7):
        x = g.conv(x, 16)
    result = planned(g.model(x))
    assert sram(result) == (16 + 2) * 128
    ways = [step.is_upward for step in result.placement.schedule.steps[1:-1]]
    assert len(ways) == 7 and all(a != b for a, b in pairwise(ways))
    verified(result)


def test_only_what_lowers_the_peak_is_striped_and_in_the_tallest_stripes():
    g = GraphBuilder()
    x = g.conv(g.input((1, 32, 32, 3)), 8, stride=2)
    x = g.conv(g.conv(x, 8), 2, stride=2)
    result = planned(g.model(g.conv(x, 8)), SRAM_ONLY)
    # The second layer has 1,152 B to spare, which is 9 rows: two stripes and one row of overlap.
    assert sram(result) == 32 * 96 + 128
    heights = [step.stripe_height for step in result.placement.schedule.steps[1:-1]]
    assert heights == [1, 8, None, None]


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.UINT8, DataType.INT16])
@pytest.mark.parametrize("head", ["MEAN", "AVERAGE_POOL_2D", "FULLY_CONNECTED"])
def test_a_reduction_of_all_rows_adds_them_up_as_they_arrive(verified, head, dtype):
    g = GraphBuilder()
    x = g.conv(g.input((1, 40, 6, 1), dtype), 16)
    if head == "FULLY_CONNECTED":
        x = g.fully_connected(g.reshape(x, (1, 40 * 6 * 16)), 3)
    else:
        x = g.mean(x, (1, 2)) if head == "MEAN" else g.pool(head, x, (40, 6))
    result, whole = planned(g.model(x)), 40 * 6 * 16 * dtype.bits // 8
    # A dense layer's sum of 16-bit products could overflow, so it keeps its 40-bit accumulator.
    assert (sram(result) < whole / 4) == ((head, dtype) != ("FULLY_CONNECTED", DataType.INT16))
    assert verified(result, runs=3).inexact == ()
    assert result.ends[1].used["Sram"] > whole


def test_passes_that_are_alike_are_priced_once(monkeypatch):
    def searches(layers):
        g, calls = GraphBuilder(), []
        x = g.input((1, 16, 8, 16))
        for _ in range(layers):
            x = g.pool("MAX_POOL_2D", x, 3, padding="SAME")
        with monkeypatch.context() as patch:
            patch.setattr(passes, "best_blocks", lambda *a: calls.append(1) or best_blocks(*a))
            planned(g.model(x))
        return len(calls)

    assert 0 < searches(30) == searches(6)


def test_spare_bytes_go_to_weights_that_stripes_would_read_again():
    def weights_read(result):
        flows = (flow for cost in result.performance.passes for flow in cost.flows)
        return sum(flow.moved / flow.size for flow in flows if flow.purpose is Purpose.WEIGHTS)

    assert weights_read(planned(bottleneck())) == 3 * 32
    result = planned(bottleneck(), budgets={"Sram": "15K"})
    assert result.outcome.stripes > 32 and weights_read(result) == 1 + 1 + 16


def test_bricks_are_used_where_they_are_legal_and_cost_nothing():
    g = GraphBuilder()
    x = g.conv(g.input((1, 8, 8, 16), name="input"), 64, name="full_bricks")
    x = g.conv(x, 56, name="at_the_peak")
    x = g.conv(g.conv(x, 3, name="mostly_padding"), 24, name="with_room")
    x = g.reshape(g.conv(x, 16, name="reshaped"), (1, 4, 16, 16))
    x = g.concatenate([g.conv(x, 12, name="part"), x], 3, name="off_a_brick")
    x = g.apply("Mine", g.conv(x, 16, name="for_the_cpu"))
    result = planned_after(
        g.model(x), target=SRAM_ONLY, optimise="Performance", disable=["cascading"]
    )
    assert sram(result) == 64 * (64 + 56)
    for name in ("full_bricks", "with_room", "part"):
        assert layout_of(result, name) == "NHCWB16"
    for name in (
        "input",
        "at_the_peak",
        "mostly_padding",
        "reshaped",
        "off_a_brick",
        "for_the_cpu",
    ):
        assert layout_of(result, name) == "NHWC"


def test_what_outlives_a_cpu_operator_stays_in_the_arena_as_nhwc():
    g = GraphBuilder()
    x = g.input((1, 8, 8, 16))
    kept = g.conv(x, 16, name="kept")
    result = planned(g.model(g.binary("ADD", kept, g.apply("Mine", x))), "ethos-u65-256")
    assert (buffer_of(result, "kept")["area"], layout_of(result, "kept")) == ("Dram", "NHWC")


@pytest.mark.sampled(4)
@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("size", [0, 3000, 20000, 1 << 20])
def test_a_dedicated_cache_spills_what_does_not_fit(allocator, size):
    target = load_target("ethos-u65-256", arena_cache_size=size)
    result = planned(example_model(), target, tensor_allocator=allocator)
    if size and not sram(result):  # The cache stays empty only where it would gain under 2%.
        cycles = result.outcome.cycles
        result = planned(example_model(), target, tensor_allocator=allocator, max_cycles=cycles - 1)
        assert result.outcome.cycles < cycles <= result.outcome.cycles * 1.02
    assert min(size, 20000) // 10 <= sram(result) <= size
    assert buffer_of(result, "image")["area"] == buffer_of(result, "scores")["area"] == "Dram"
    if size == 1 << 20:  # The fastest plan spills nothing, though one within 2% of it may.
        fastest = planned(
            example_model(), target, tensor_allocator=allocator, max_cycles=result.ends[1].cycles
        )
        assert fastest.memory["Dram"].types["Scratch"].lower_bound == 96 * 96 * 3


def test_each_memory_type_is_credited_with_its_own_share():
    dram = planned(bottleneck(), load_target("ethos-u65-256", arena_cache_size=0)).memory["Dram"]
    shares = {name: use.used for name, use in dram.types.items()}
    assert shares["Scratch"] == dram.types["Scratch"].lower_bound
    assert all(0 < share < dram.used for share in shares.values()) and len(shares) == 3
    assert sum(shares.values()) == dram.used


def test_trials_leave_no_trace():
    model = separable()
    before = json_report(planned(model))
    planned(model, budgets={"Sram": 1000})
    planned(model, load_target("ethos-u65-256", arena_cache_size=5000))
    assert json_report(planned(model)) == before


def test_a_long_signal_is_not_cut_into_single_rows():
    g = GraphBuilder()
    x = g.conv(g.input((1, 16000, 1, 1)), 16, (3, 1))
    result = planned(g.model(g.conv(x, 1, (3, 1))))
    assert result.placement.schedule.steps[1].stripe_height == 16
    assert sram(result) == 16000 + 18 * 16


def test_parts_of_one_operator_take_few_commands():
    g = GraphBuilder()
    result = planned(g.model(g.pool("MAX_POOL_2D", g.input((1, 40, 40, 3)), 4, 4)))
    sizes = {buffer["purpose"]: buffer["size"] for buffer in json_report(result)["buffers"]}
    assert sizes["CommandStream"] == 300 + 99 * 28
