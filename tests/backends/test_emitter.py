"""These tests cover blocks, tiles, tables, staged weights and block dependencies in the streams
that we write."""

from dataclasses import replace
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import InputError, compile_model, json_report, load_target, verify_model
from npu_alloc.target import estimates
from npu_alloc.target.accelerators import ACCELERATORS
from npu_alloc.verify.simulator import hazards
from npu_alloc.verify.simulator.commands import actions, read_payload
from tests.support.models import (
    SRAM_ONLY,
    bottleneck,
    planned,
    random_networks,
    sliced_weights,
    sram,
)
from tests.support.streams import KERNELS, listing, payloads
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tools.build_example import example_model

pytestmark = pytest.mark.usefixtures("verified")


def commands_of(plan, **options):
    compiled = compile_model(plan, **options)
    assert verify_model(compiled, runs=1).inexact == ()
    return listing(compiled.data)


def count(commands, action):
    return sum(name == action for name, _ in commands)


@settings(max_examples=settings().max_examples // 2)
@given(
    st.sampled_from(list(ACCELERATORS)),
    st.sampled_from([DataType.INT8, DataType.INT16]),
    st.sampled_from(["conv", "depthwise", "pool", "add", "softmax", "table"]),
    st.tuples(st.integers(1, 70), st.integers(1, 70), st.sampled_from([1, 3, 17, 40, 150])),
    st.tuples(st.integers(1, 11), st.integers(1, 11)),
    st.tuples(st.integers(1, 3), st.integers(1, 3)),
)
def test_the_hardware_has_every_block_that_is_chosen(
    accelerator, dtype, kind, frame, kernel, stride
):
    """The simulator has its own account of each size's blocks and buffers."""
    g = GraphBuilder()
    x = g.input((1, *frame), dtype)
    layers = {
        "conv": lambda: g.conv(x, 130 if frame[2] < 20 else 9, kernel, stride),
        "depthwise": lambda: g.conv(x, frame[2], kernel, stride, 2, depthwise=True),
        "pool": lambda: g.pool("MAX_POOL_2D", x, kernel, stride, "SAME"),
        "add": lambda: g.binary("ADD", x, x),
        "softmax": lambda: g.softmax(x),
        "table": lambda: g.apply("LEAKY_RELU", g.conv(x, 20, kernel, stride), alpha=0.5),
    }
    compiled = compile_model(planned(g.model(layers[kind]()), accelerator))
    assert compiled.kernels == ("ethos-u",)
    for payload in payloads(compiled.data):
        hardware, words = read_payload(payload)
        for action in (one for one in actions(hardware, words) if one[0] in KERNELS):
            hardware.check_buffers(hardware.read_kernel(*action))


def test_a_rolling_buffer_wraps_through_a_second_tile():
    commands = commands_of(planned(bottleneck()))
    heights = {r["IFM_HEIGHT0"] + 1 for action, r in commands if action == "DEPTHWISE"}
    assert heights == {1, 2, 3}


@pytest.mark.parametrize("limit", range(4))
def test_only_independent_kernels_overlap_and_only_up_to_the_limit(limit):
    g = GraphBuilder()
    x = g.input((1, 8, 8, 4))
    model = g.model(g.conv(x, 4), g.conv(g.conv(x, 5), 6))
    commands = commands_of(planned(model, optimise="Performance"), max_block_dependency=limit)
    assert [r["BLOCKDEP"] for action, r in commands if action in KERNELS] == [0, limit, 0]


def dependencies_of_neighbours(plan):
    """Return BLOCKDEP for each kernel that shares bytes with the one before, where either writes
    them.

    The addresses are those that the simulator decodes from the file. Each comes with whether only
    weights or scales are shared.
    """
    streams, found = {}, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            hazards.Pipeline,
            "start_kernel",
            lambda npu, work: streams.setdefault(npu, []).append(work),
        )
        verify_model(compile_model(plan), runs=1)
    for pair in (pair for kernels in streams.values() for pair in pairwise(kernels)):
        shared = [
            place in (*other.reads[: len(other.kernel.inputs)], *other.writes)
            for writer, other in (pair, pair[::-1])
            for written, place in product(writer.writes, (*other.reads, *other.writes))
            if written.region.name != "SHRAM" and written.meets(place)
        ]
        if shared:
            found.append((pair[1].kernel.registers["BLOCKDEP"], not any(shared)))
    return found


def test_a_kernel_waits_for_one_whose_staged_weights_it_overwrites():
    g = GraphBuilder()
    x = g.input((1, 16, 16, 16))
    model = g.model(g.conv(x, 16), g.pool("MAX_POOL_2D", x, 3, padding="SAME"), x)
    assert dependencies_of_neighbours(planned(model, optimise="Performance")) == [(0, True)]


@settings(max_examples=settings().max_examples // 4)
@given(random_networks(), st.sampled_from(["ethos-u55-128", "ethos-u65-512"]))
def test_kernels_that_share_bytes_never_overlap(model, accelerator):
    found = dependencies_of_neighbours(planned(model, accelerator, optimise="Performance"))
    assert [blocks for blocks, _ in found if blocks] == []


def test_a_block_dependency_out_of_range_is_refused():
    with pytest.raises(InputError, match="Give 0 to 3"):
        compile_model(planned(bottleneck()), max_block_dependency=4)


def with_tables(number):
    """Build a cascade in which every layer but the last has a table of its own."""
    g = GraphBuilder()
    x = g.input((1, 24, 8, 1))
    for layer in range(number):
        x = g.apply("LEAKY_RELU", g.conv(x, 32, kernel=1), alpha=(layer + 1) / 16)
    return g.model(g.conv(x, 1, kernel=1))


@pytest.mark.parametrize(
    ("accelerator", "number", "loads"),
    [("ethos-u55-128", 8, 8), ("ethos-u55-128", 9, 9 * 24), ("ethos-u55-64", 2, 2 * 24)],
)
def test_a_table_is_loaded_again_only_if_it_was_lost(accelerator, number, loads):
    commands = commands_of(
        planned(with_tables(number), load_target(accelerator, memory_mode="Sram_Only"))
    )
    assert count(commands, "DMA_START") == loads


def test_tables_of_every_size_share_shram():
    g = GraphBuilder()
    x = g.apply("HARD_SWISH", g.input((1, 10)))
    wide = g.softmax(g.apply("QUANTIZE", g.softmax(x), dtype=DataType.INT16))
    model = g.model(wide, g.apply("HARD_SWISH", x), g.softmax(x))
    assert count(commands_of(planned(model)), "DMA_START") == 6


@pytest.mark.parametrize("accelerator", ACCELERATORS)
def test_weights_are_cut_into_slices_that_take_turns_in_their_buffer(accelerator):
    g, side = GraphBuilder(), 64 if "u85" in accelerator else 16  # A U85 has larger blocks.
    model = g.model(g.conv(g.input((1, side, side, 24)), 192))
    target = load_target(accelerator, system_config="Ethos_U65_Embedded", memory_mode="Shared_Sram")
    flash = replace(target.timing[target.const_area], clock_scale=0.02)
    target = replace(target, timing={**target.timing, target.const_area: flash})
    plan = planned(
        model, target, budgets={"Sram": side**2 * (24 + 192) + 12000}, disable=["cascading"]
    )
    buffer = next(b for b in json_report(plan)["buffers"] if b["name"] == "weights of CONV_2D #0")
    copies = [r for action, r in commands_of(plan) if action == "DMA_START"]
    ends = [r["DMA_DST"] + r["DMA_LENGTH"] - buffer["offset"] for r in copies[:4]]
    assert ends == [buffer["size"], buffer["size"] // 2] * 2
    assert all(r["DMA_LENGTH"] <= buffer["size"] // 2 for r in copies)


def test_staging_never_adds_to_the_smallest_plan_and_is_left_out_where_it_gains_nothing():
    shared, only = planned(example_model()), planned(example_model(), SRAM_ONLY)
    assert sram(shared) == sram(only)
    assert shared.memory["Sram"].lower_bound == only.memory["Sram"].lower_bound
    # The one transfer that is left loads the table of the softmax.
    assert count(commands_of(only), "DMA_START") == 1 < count(commands_of(shared), "DMA_START")


def test_weights_that_outgrow_their_estimate_are_read_where_they_lie(monkeypatch):
    monkeypatch.setattr(estimates, "buffer_bytes", lambda estimate: 48)
    plan = planned(sliced_weights(), optimise="Performance")
    assert plan.placement.schedule.staged
    assert count(commands_of(plan), "DMA_START") == 0


@pytest.mark.parametrize("channels", [1, 2, 9, 17, 131])
def test_two_cores_share_any_number_of_channels(channels):
    g = GraphBuilder()
    x = g.conv(g.input((1, 5, 5, 3)), channels)
    commands = commands_of(planned(g.model(g.conv(x, channels, depthwise=True)), "ethos-u65-512"))
    assert {r["WEIGHT1_LENGTH"] > 0 for action, r in commands if action in KERNELS} == {
        channels > 1
    }


def test_a_stream_over_the_drivers_limit_is_refused(monkeypatch):
    monkeypatch.setattr("npu_alloc.backends.ethos_u.encoder.MAX_STREAM_BYTES", 1000)
    with pytest.raises(InputError, match="limit of 16 MiB"):
        compile_model(planned(bottleneck()))
