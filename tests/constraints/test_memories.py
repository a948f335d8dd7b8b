"""These tests cover preference, reach, spilling, and what a file can carry of them."""

import re
from pathlib import Path

import pytest

from npu_alloc import (
    Constraints,
    DoesNotFitError,
    InputError,
    Memory,
    Options,
    Rule,
    assert_fits,
    load_target,
)
from tests.support.boards import places
from tests.support.models import ALLOCATORS, detector, planned, sram
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType


def on(model, *memories, **options):
    return planned(model, constraints=Constraints(memories=memories), **options)


def homes(result):
    return {name: memory for name, (memory, _) in places(result).items()}


def test_preference_goes_by_number_and_then_by_the_order_of_the_file():
    assert set(homes(on(detector(), Memory("A"), Memory("arena"))).values()) == {"A"}
    result = on(detector(), Memory("A"), Memory("arena"), Memory("B", preference=1))
    assert set(homes(result).values()) == {"B"}


def test_a_memory_holds_only_what_its_engines_alone_touch():
    memories = Memory("TCM", engines="CPU"), Memory("NPU", engines="NPU"), Memory("arena")
    found = homes(on(detector(floats=True), *memories))
    assert found == {
        "image": "TCM",
        **dict.fromkeys(["quantised", "scores"], "arena"),
        **dict.fromkeys(["expand", "filter", "project"], "NPU"),
    }


def two_inputs(busy):
    """Both inputs are of one size, and one of them is read three times."""
    g = GraphBuilder()
    inputs = {name: g.input((1, 1024), name=name) for name in "ab"}
    x = g.apply("Mix", *inputs.values(), shape=(1, 16))
    for _ in range(2):
        x = g.apply("Mix", x, inputs[busy], shape=(1, 16))
    return g.model(x)


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize(("busy", "idle"), ["ab", "ba"])
def test_the_tensor_with_less_traffic_is_spilled(no_runtime_share, allocator, busy, idle):
    memories = Memory("arena", size=1100), Memory("slow", size=4096)
    found = homes(on(two_inputs(busy), *memories, tensor_allocator=allocator))
    assert [name for name, memory in found.items() if memory == "slow"] == [idle]


def test_a_dedicated_cache_keeps_the_tensor_that_the_npu_fetches_most():
    for busy, idle in ("ab", "ba"):
        g = GraphBuilder()
        x = g.input((1, 1, 256, 16))
        made = {name: g.conv(x, 16, kernel=1, name=name) for name in "ab"}
        first = g.binary("MUL", *made.values(), fused_activation_function="NONE")
        others = [g.conv(made[busy], 16, kernel=(1, n)) for n in (3, 5, 7)]
        model = g.model(first, *others)
        target = load_target("ethos-u65-256", arena_cache_size=4096)
        found = homes(planned(model, target, optimisation_level=1))
        assert (found[busy], found[idle]) == ("cache", "arena")


def test_banks_that_are_each_too_small_hold_a_model_together_with_little_to_spare():
    least = sram(planned(detector()))
    size = least * 2 // 3
    result = on(detector(), Memory("arena", size=size), Memory("B", size=size), optimise="Size")
    assert set(homes(result).values()) == {"arena", "B"} and sram(result) <= 1.25 * least


def test_sizes_are_a_budget_that_a_plan_for_speed_spends():
    smallest = planned(detector())
    result = on(detector(), Memory("arena", size=3 * sram(smallest)))
    assert result.outcome.optimise == "Performance" and sram(result) <= 3 * sram(smallest)
    assert result.outcome.cycles < smallest.outcome.cycles


def test_dram_takes_what_a_budget_leaves_no_room_for():
    target = load_target("ethos-u65-256", memory_mode="Shared_Sram")
    memories = Memory("arena"), Memory("DDR", area="Dram")
    result = on(detector(), *memories, target=target, budgets={"Sram": 3072})
    assert result.memory["Sram"].total <= 3072 and result.memory["Dram"].types["DDR"].used > 0
    nearest = on(detector(), *memories, target=target, budgets={"Sram": 16})
    assert sram(nearest) == 0


def test_a_model_that_fits_nowhere_fails_the_build(refused):
    error = refused("\n[memory.arena]\nsize = 2048", status=1)
    assert "model.tflite: no plan found" in error and "board.toml:2 gives arena 2,048 B" in error
    assert f"needs {planned(detector()).arena.size.total:,} B" in error
    constraints = Constraints(memories=[Memory("arena", size=2048)])
    with pytest.raises(DoesNotFitError):
        planned(detector(), constraints=constraints)
    with pytest.raises(AssertionError, match="no plan found"):
        assert_fits(detector(), options=Options(constraints=constraints))


def test_the_refusal_names_the_memory_that_came_nearest(refused):
    error = refused("[memory.arena]\nsize = 3000\n[memory.B]\nsize = 2000", status=1)
    assert "board.toml:3 gives B 2,000 B, and the nearest plan needs 2,304 B" in error


def test_an_arena_that_limits_the_cache_is_named_as_the_cause(board, refused):
    text, u65 = (
        "[memory.arena]\nsize = '8K'\n[memory.cache]\n",
        ("--accelerator-config", "ethos-u65-256"),
    )
    cause = "board.toml:1, as TFLite Micro needs an arena as large as the cache,"
    pin = "[[rule]]\nname = 'project'\nmemory = 'cache'\noffset = '16K'"
    assert f"{cause} gives cache 8,192 B" in refused(text + pin, *u65)
    assert cause in board(text, *u65, "--json", "-")[1]


BANKS = "[memory.arena]\n[memory.B]\n[[rule]]\nname = 'image'\n"


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (BANKS + "memory = 'B'", [], "board.toml:3 pins 'image' to B"),
        (BANKS + "avoid = 'arena'", [], "board.toml:3 bars 'image' from arena"),
        ("[memory.B]\n[memory.arena]", [], "board.toml:1 prefers it to arena"),
        ("[memory.arena]\nsize = 2048\n[memory.B]", [], "board.toml:1 leaves no room in arena"),
        (
            "[memory.arena]\nengines = 'CPU'\n[memory.B]",
            [],
            "board.toml:1 keeps the NPU out of arena",
        ),
        (
            "[memory.arena]\nalignment = 1024\n[memory.B]\n"
            "[[rule]]\nname = 'scores'\nrelative_to = 'image'\noffset = 4112",
            [],
            "board.toml:4 puts 'scores' 4,112 B after the start of 'image'; board.toml:1 needs",
        ),
        (
            "[[rule]]\nname = 'image'\nmemory = 'cache'",
            ["--accelerator-config", "ethos-u65-256"],
            "board.toml:1 puts 'image' in cache",
        ),
    ],
)
def test_a_plan_that_no_file_can_carry_is_not_written(verified, refused, board, text, flags, cause):
    assert cause in refused(text, *flags, "-o", "out.tflite", "--header", "m.h")
    assert board(text, *flags, "--header", "m.h", "--html", "p.html", "--verbose-all")[0] == 0


def test_a_further_bank_that_stays_empty_is_no_obstacle(verified, board):
    assert board("[memory.arena]\n[memory.B]", "-o", "out.tflite", "--verify")[0] == 0


def test_further_banks_are_in_the_header(board):
    text = "[memory.arena]\n[memory.B]\nalignment = 64\nreserved = [[0, 16]]\n[[rule]]\n"
    board(text + "name = ['image', 'filter']\nmemory = 'B'\npreserve = true", "--header", "m.h")
    macros = dict(re.findall(r"#define M_(\w+) (\S+)", Path("m.h").read_text()))
    assert macros["MEMORY_B_BYTES"] == f"{64 + 3072 + 12288}u"
    assert macros["INPUT_0_MEMORY"] == macros["TENSOR_0_MEMORY"] == '"B"'
    assert (macros["TENSOR_0_NAME"], macros["TENSOR_0_PRESERVED"]) == ('"filter"', "1")
    assert {macros["INPUT_0_OFFSET"], macros["TENSOR_0_OFFSET"]} == {"64u", f"{64 + 12288}u"}
    assert "OUTPUT_0_MEMORY" not in macros


def test_constraints_reach_into_subgraphs(verified):
    callee = GraphBuilder("callee")
    body = callee.subgraph(callee.conv(callee.conv(callee.input((1, 6, 6, 4)), 8, name="inner"), 4))
    g = GraphBuilder()
    flag, x = g.input((1,), DataType.BOOL), g.input((1, 6, 6, 4))
    y = g.tensor((1, 6, 6, 4))
    g.operator("IF", [flag, x], [y], then_subgraph_index=1, else_subgraph_index=1)
    model = g.model(y, callees=[body])
    rules = [Rule(name="inner", offset=1024), Rule(role="input", preserve=True)]
    result = planned(model, constraints=Constraints(rules=rules))
    assert places(result)["inner"] == ("arena", 1024) and verified(result, runs=2).preserved == 2
    with pytest.raises(InputError, match="need not run"):
        planned(model, constraints=Constraints(rules=[Rule(name="inner", preserve=True)]))
