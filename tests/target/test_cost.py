"""These tests check the cost model, against what the simulator moves and against Vela's own
estimates."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from npu_alloc import compile_model, load_target, plan, verify_model
from npu_alloc.precompiled.pricing import price_streams
from npu_alloc.records.placement import Purpose, Staging
from npu_alloc.schedule.npu.performance import Stopwatch
from npu_alloc.target.cost.passes import CostModel
from npu_alloc.target.memory import Area, Layout
from npu_alloc.verify.simulator import hazards
from tests.support.models import bottleneck, layers, planned, random_networks, sliced_weights
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder

MAPS = (Purpose.FEATURE_MAP, Purpose.ROLLING, Purpose.CONSTANT)


def simulated_traffic(compiled):
    """It walks each kernel's jobs over the addresses that the simulator reads and writes."""
    target, moved = compiled.plan.target, Counter()

    def count(what, place, is_write, size):
        area = target.arena_area if place.region.is_writable else target.const_area
        if place.region.name != "SHRAM":
            moved[what, Area.SRAM if "fast" in place.region.name else area, is_write] += size

    def kernel(pipeline, work):
        maps = len(work.kernel.inputs)
        for box in hazards._jobs(work.kernel):
            for read in work.reads[:maps]:
                cuts = zip(box, read.starts.shape, strict=True)
                is_spread = work.kernel.is_elementwise
                index = tuple(slice(None) if n == 1 and is_spread else cut for cut, n in cuts)
                count("maps", read, False, read.starts[index].size * read.size)
        positions = len({(y.start, x.start) for y, x, _ in hazards._blocks(work.kernel)})
        for read in work.reads[maps:]:
            count("others", read, False, positions * read.size)
        count("maps", work.writes[0], True, work.writes[0].starts.size * work.writes[0].size)

    def transfer(pipeline, work):
        what = "maps" if work.reads[0].region.is_writable else "others"  # It saves a halo.
        count(what, work.reads[0], False, work.reads[0].size)
        count(what, work.writes[0], True, work.writes[0].size)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hazards.Pipeline, "start_kernel", kernel)
        patch.setattr(hazards.Pipeline, "start_transfer", transfer)
        verify_model(compiled, runs=1)
    return +moved


def planned_traffic(result):
    moved = Counter()
    for flow in (flow for cost in result.performance.passes for flow in cost.flows):
        if flow.purpose is not Purpose.COMMANDS:
            what = "maps" if flow.purpose in MAPS else "others"
            moved[what, flow.area, flow.is_write] += flow.moved
    return +moved


@settings(max_examples=settings().max_examples // 2)
@given(
    random_networks(),
    st.sampled_from(["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"]),
    st.sampled_from(["Size", "Performance"]),
)
@example(layers(), "ethos-u55-128", "Size")
@example(bottleneck(), "ethos-u55-128", "Size")
def test_the_byte_counts_are_what_the_simulator_moves(verified, model, accelerator, optimise):
    result = planned(model, accelerator, optimise=optimise)
    compiled = compile_model(result)
    moved, expected = simulated_traffic(compiled), planned_traffic(result)
    for key in moved.keys() | expected.keys():
        assert key[0] != "maps" or moved[key] == expected[key]
    priced = price_streams(read_model(compiled.data), result.target)
    for area in Area:
        for is_write, counted in ((False, priced.read), (True, priced.written)):
            assert counted[area] == moved["maps", area, is_write] + moved["others", area, is_write]


@pytest.mark.parametrize("model", [bottleneck(), sliced_weights()], ids=["stripes", "slices"])
@pytest.mark.parametrize("optimise", ["Size", "Performance"])
def test_a_plans_estimates_are_near_those_for_the_file(verified, model, optimise):
    result = planned(model, optimise=optimise)
    compiled = compile_model(result)
    moved = simulated_traffic(compiled)
    assert planned_traffic(result) == pytest.approx(moved, rel=0.1)
    assert plan(compiled.data).outcome.cycles == pytest.approx(result.outcome.cycles, rel=0.1)


@pytest.mark.parametrize(
    ("area", "change"),
    [
        (Area.OFF_CHIP_FLASH, {"clock_scale": 0.0625}),
        (Area.OFF_CHIP_FLASH, {"read_latency": 2000}),
        (Area.SRAM, {"clock_scale": 0.125}),
        (Area.SRAM, {"burst_length": 1024}),
        (Area.SRAM, {"write_latency": 9000}),
    ],
)
def test_a_slower_memory_takes_more_cycles(area, change):
    target = load_target("ethos-u55-128")
    slower = replace(target, timing={**target.timing, area: replace(target.timing[area], **change)})
    assert planned(bottleneck(), slower).outcome.cycles > planned(bottleneck()).outcome.cycles


def test_a_dense_layer_takes_as_long_as_its_weights_and_commands_take_to_read():
    g = GraphBuilder()
    result = planned(g.model(g.fully_connected(g.input((1, 512)), 256)))
    (cost,) = result.performance.passes
    assert cost.macs == 512 * 256
    assert cost.cycles == cost.stored(Purpose.WEIGHTS) + cost.stored(Purpose.COMMANDS)


def test_a_memory_with_no_clock_costs_nothing():
    target = load_target("ethos-u55-128")
    stopped = {area: replace(timing, clock_scale=0) for area, timing in target.timing.items()}
    cycles = planned(bottleneck(), replace(target, timing=stopped)).outcome.cycles
    assert 0 < cycles < planned(bottleneck()).outcome.cycles


def test_weights_are_copied_during_the_kernel_before_only_if_their_buffer_is_free():
    g = GraphBuilder()
    x = g.pool("MAX_POOL_2D", g.input((1, 32, 32, 32)), 3)
    result = planned(g.model(g.conv(x, 32)), optimise="Performance")
    schedule, model = result.placement.schedule, CostModel(result.target)
    passes, tensors = schedule.program.passes[1:-1], schedule.program.tensors

    def home(tensor):
        return Area.SRAM, Layout.NHWC

    prices = {item: model.prices(item.operation, tensors, home) for item in passes}
    size, stopwatch = prices[passes[1]].buffer_bytes, Stopwatch(model)
    late, early = (
        stopwatch.measure(
            replace(schedule, staged={passes[1]: Staging(size, None, is_early)}), prices, home
        )
        for is_early in (False, True)
    )
    hidden = min(late.passes[0].cycles, prices[passes[1]].copy_cycles)
    assert late.cycles - early.cycles == pytest.approx(hidden, rel=0.05)
