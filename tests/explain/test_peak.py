"""What --explain says of a peak agrees with the plan."""

import json
import re
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import format_report, json_report, load_target
from npu_alloc.explain import explanation_of
from npu_alloc.explain.holders import composition
from npu_alloc.report.explanation import full_explanation, parts_of
from tests.support.models import (
    ALLOCATORS,
    SRAM_ONLY,
    bottleneck,
    detector,
    layout_of,
    planned,
    random_networks,
    sram,
)
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

TARGETS = ["ethos-u55-128", SRAM_ONLY, load_target("ethos-u65-256", arena_cache_size=2000)]


def explained(model, *target, **options):
    return explanation_of(planned(model, *target, **options))


def test_each_live_tensor_has_its_reason():
    found = explained(bottleneck())
    assert (found.peak.name, found.peak.sram_bytes) == ("CONV_2D #0 to CONV_2D #2", 6912)
    assert {holder.name: (holder.size, holder.reason) for holder in found.holders} == {
        "in": (4096, "a model input, and whole when CONV_2D #0 starts to read it"),
        "out": (4096, "made here by CONV_2D #2, and kept as a model output"),
        "wide": (1536, "rolls from CONV_2D #0 to DEPTHWISE_CONV_2D #1"),
        "deep": (1024, "rolls from DEPTHWISE_CONV_2D #1 to CONV_2D #2"),
    }
    assert astuple(found.composition) == (10752, 0, 0, 0, 3840, 0)


def test_padding_alignment_and_fragmentation_are_told_apart():
    """Padding is taken only where there is room, so this is a step after the peak."""
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 1, 25, 200)), 1, kernel=1), 30, kernel=1, name="padded")
    result = planned(g.model(g.conv(x, 1, kernel=1)), SRAM_ONLY)
    parts = composition(result.placement, len(result.placement.schedule.steps) - 2)
    assert layout_of(result, "padded") == "NHCWB16"
    assert (parts.data, parts.layout_padding, parts.alignment) == (750 + 25, 25 * 2, 7)
    assert parts.fragmentation == sram(result) - 800 - 32


def test_a_skip_connection_waits_and_the_next_peak_is_named():
    g = GraphBuilder()
    x = g.input((1, 8, 8, 4), DataType.FLOAT32, name="skip")
    y = g.apply("Grow", g.apply("Start", x), shape=(1, 8, 8, 16))
    y = g.apply("Shrink", g.apply("Halve", y, shape=(1, 8, 8, 8)), shape=(1, 8, 8, 4))
    found = explained(g.model(g.apply("Join", x, y)))
    assert astuple(found.peak) == ("Halve #2", 1024 + 4096 + 2048)
    assert astuple(found.next_peak) == ("Grow #1", 1024 + 1024 + 4096)
    assert found.holders[-1].reason == "a model input, and waits, unused here, for Join #4"
    assert "no cascade" in found.cascade[0] and "on the CPU" in found.cascade[0]


def test_a_cascade_ends_for_a_reason():
    ends = explained(bottleneck()).cascade
    assert "fills the model's inputs whole" in ends[1] and "reads the model's outputs" in ends[2]
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 32, 32, 4)), 32), 2, stride=4)
    assert "Mine #2 runs on the CPU" in explained(g.model(g.apply("Mine", x))).cascade[2]


@settings(max_examples=settings().max_examples // 4)
@given(random_networks(), st.sampled_from(TARGETS), st.sampled_from(ALLOCATORS))
def test_the_parts_add_up_and_every_change_can_be_planned(model, target, allocator):
    result = planned(model, target, tensor_allocator=allocator)
    found = explanation_of(result)
    assert min(astuple(found.composition)) >= 0
    parts, simple = parts_of(result, found.composition), found.composition
    planned_bytes = sum(part.size for part in parts if part.exact) or simple.data - simple.shared
    assert planned_bytes == sram(result)
    held = [
        range(buffer["offset"], buffer["offset"] + buffer["size"])
        for buffer in json_report(result)["buffers"]
        if buffer["area"] == "Sram" and any(a <= found.step < b for a, b in buffer["lifetime"])
    ]
    assert found.composition.shared == sum(map(len, held)) - len(set().union(*held))
    assert not found.next_floor or found.next_floor.sram_bytes <= result.ends[0].used["Sram"]
    assert not any("bug" in note for note in found.notes)
    assert max(map(len, full_explanation(result, found))) <= 100


def test_bytes_that_the_allocator_leaves_unshared_are_not_called_shared(cli, save):
    model = save(bottleneck())
    best, tlsf = (
        cli(model, "--explain", "--tensor-allocator", n)[1] for n in ("HillClimb", "TLSF")
    )
    assert "could be shared" not in best and "shared between them" in best
    assert "could be shared between them" in tlsf
    assert "could be shared: " in cli(model, "--tensor-allocator", "TLSF")[1]


@pytest.mark.parametrize(("budget", "is_over"), [("8K", True), ("1M", False)])
def test_the_short_form_comes_unasked_over_budget(cli, save, budget, is_over):
    model = save(detector(floats=True))
    status, out, _ = cli(model, "--max", f"Sram={budget}")
    assert (
        status
        == is_over
        == ("--integer-io --optimise" in out or "  --integer-io\n" in out)
        == ("--explain says more" in out)
    )
    assert "Map of Sram" not in out
    _, out, err = cli(model, "--max", f"Sram={budget}", "--explain", "--json", "-")
    assert "Map of Sram" in err and json.loads(out)["explanation"]["advice"]


def test_the_terminal_map_shows_each_kind_of_byte_in_proportion():
    text = format_report(planned(bottleneck()), memory_map=True)
    rows = re.findall(r"^ *[\d,]* \|(.{84})$", text, re.MULTILINE)
    assert len(rows) == 12 and sorted(row[42] for row in rows) == [*"#" * 7, "B", *"~" * 4]
    assert {row[0] for row in rows} == {"A", "."} and "A  4,096 B  in" in text


def test_the_parts_of_a_plan_with_no_npu_add_up_to_its_headline(cli, save):
    out = cli(save(detector()), "--accelerator-config", "cpu", "--explain")[1]
    assert "B  TFLite Micro" in out
    assert re.search(r"~([\d,]+) B  together", out)[1] == re.search(r"takes ([\d,]+) B:", out)[1]
