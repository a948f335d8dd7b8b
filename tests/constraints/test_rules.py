"""These tests cover each kind of rule, and each way in which rules can contradict each other."""

import json
import re
from pathlib import Path

import pytest

from npu_alloc import Constraints, Memory, Rule, compile_model, json_report, load_target
from npu_alloc.pipeline.compiling import resolver_methods
from npu_alloc.report.c_header import c_header
from tests.support.boards import places
from tests.support.models import ALLOCATORS, buffer_of, detector, pass_names, planned, sram
from tflite_frontend.model.builder import GraphBuilder

IMAGE = 32 * 32 * 3
BANKS = Memory("arena"), Memory("B")


def ruled(*rules, model=None, memories=(), **options):
    constraints = Constraints(memories=memories, rules=rules)
    return planned(model or detector(), constraints=constraints, **options)


@pytest.mark.parametrize(
    ("selectors", "names"),
    [
        ({"name": ["image", "filter"]}, {"image", "filter"}),
        ({"pattern": "*e?t"}, {"project"}),
        ({"pattern": ["s*s", "*a*"]}, {"scores", "image", "expand"}),
        ({"role": ["input", "output"]}, {"image", "scores"}),
        ({"operator": "conv_2d"}, {"expand", "project", "scores"}),
        ({"operator": "CONV_2D #2"}, {"project"}),
        ({"operator": "CONV_2D", "role": "output"}, {"scores"}),
    ],
)
def test_selectors(selectors, names):
    found = places(ruled(Rule(**selectors, memory="b"), memories=BANKS))
    assert {name for name, (memory, _) in found.items() if memory == "B"} == names


def test_brackets_in_a_pattern_stand_for_themselves_and_a_nameless_tensor_goes_by_its_number():
    g = GraphBuilder()
    model = g.model(g.conv(g.input((1, 4, 4, 4), name="x[0]"), 4))
    assert places(ruled(Rule(pattern="x[0]*", offset=640), model=model))["x[0]"][1] == 640
    object.__setattr__(model.subgraphs[0].tensors[0], "name", "")
    result = ruled(Rule(name="tensor 0", offset=640), model=model)
    assert 'M_INPUT_0_NAME "tensor 0"' in c_header(result, resolver_methods([result]), "M")
    assert places(result)[""][1] == 640


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_pins_and_chains_hold_and_the_model_still_runs(verified, allocator):
    result = ruled(
        Rule(name="scores", relative_to="project", offset="-1K"),
        Rule(name="project", relative_to="image", offset="8K"),
        Rule(name="filter", offset="20K"),
        tensor_allocator=allocator,
    )
    at = {name: offset for name, (_, offset) in places(result).items()}
    assert (at["project"] - at["image"], at["scores"] - at["image"]) == (8192, 7168)
    assert at["filter"] == 20480 and buffer_of(result, "filter")["size"] == 16 * 16 * 48
    assert verified(result).inexact == ()


def test_a_cascade_stops_short_of_making_two_pins_meet(verified):
    assert len(planned(detector()).placement.schedule.steps[1].passes) >= 3
    result = ruled(Rule(name=["image", "project"], offset=0))
    assert places(result)["project"] == places(result)["image"] == ("arena", 0)
    assert result.outcome.stripes and verified(result).inexact == ()


def test_an_output_may_be_pinned_on_either_input_that_it_overwrites(verified):
    g = GraphBuilder()
    a, b = (g.input((1, 4, 4, 8), name=name) for name in "ab")
    model = g.model(g.binary("ADD", a, b, name="sum", fused_activation_function="NONE"))
    for name in "ab":
        result = ruled(Rule(name="sum", relative_to=name), model=model)
        assert places(result)["sum"] == places(result)[name] and verified(result).inexact == ()


def test_a_high_pin_leaves_the_room_below_it_for_speed():
    result = ruled(Rule(name="image", offset="128K"))
    assert sram(result) == 128 * 1024 + IMAGE and result.outcome.stripes == 0


def vanishing():
    """Each of its named tensors would never be stored."""
    g = GraphBuilder()
    x = g.pad(g.input((1, 8, 8, 4)), [(0, 0), (1, 1), (1, 1), (0, 0)])
    object.__setattr__(g.tensors[x], "name", "padded")
    x = g.apply("RELU", g.conv(x, 16, padding="VALID", name="fused"))
    parts = [g.conv(x, 16, name=name) for name in ("part", "other")]
    return g.model(g.concatenate(parts, 3, name="joined"))


@pytest.mark.parametrize("name", ["padded", "fused", "part"])
def test_a_tensor_that_would_vanish_is_stored_if_it_is_preserved(verified, name):
    assert name not in places(planned(vanishing()))
    result = ruled(Rule(name=name, preserve=True), model=vanishing())
    assert buffer_of(result, name)["lifetime"][0][1] == len(result.placement.schedule.steps)
    assert verified(result).preserved == 1


def test_a_copy_stays_only_if_leaving_it_out_would_break_a_rule():
    barred = ruled(Rule(name="part", avoid="arena"), model=vanishing(), memories=BANKS)
    assert places(barred)["part"][0] == "B"
    alike = ruled(Rule(pattern="*", avoid="arena"), model=vanishing(), memories=BANKS)
    assert pass_names(alike) == pass_names(planned(vanishing()))


def test_a_pattern_covers_temporaries_and_a_name_does_not():
    g = GraphBuilder()
    model = g.model(g.softmax(g.input((1, 40)), name="scores"))
    for selector, count in ({"pattern": "*"}, 1), ({"name": "scores"}, 2):
        found = places(ruled(Rule(**selector, memory="B"), model=model, memories=BANKS))
        assert len({memory for memory, _ in found.values()}) == count and len(found) > 9


def test_padding_follows_each_buffer_and_is_in_the_arena_that_the_file_asks_for(verified):
    for ignored in ("", "CONV_2D,DEPTHWISE_CONV_2D"):
        options = {"ignore_ops": ignored.split(",") if ignored else (), "optimisation_level": 2}
        plain, padded = ruled(**options), ruled(Rule(pattern="*", padding=20), **options)
        for name in places(plain):
            assert buffer_of(padded, name)["size"] == buffer_of(plain, name)["size"] + 32
        assert sram(padded) == sram(plain) + 64 and verified(padded).inexact == ()


@pytest.mark.parametrize("alignment", [32, 64, 128])
@pytest.mark.parametrize("padding", [16, 48])
def test_an_output_that_grows_over_padding_runs_the_right_way(alignment, padding):
    for width in range(5, 13):
        g = GraphBuilder()
        x = g.conv(g.input((1, 8, width, 3), name="in"), 1, kernel=1)
        rule = Rule(name="in", padding=padding), Rule(name="in", offset=0)
        result = ruled(*rule, model=g.model(x), cpu_tensor_alignment=alignment)
        assert buffer_of(result, "in")["size"] >= 24 * width + padding


def test_an_external_tensor_takes_no_bytes_and_is_in_the_json_and_the_header(board):
    text = '[[rule]]\nrole = "input"\nexternal = true\npadding = 8'
    status, out, _ = board(text, "--json", "r.json", "--header", "m.h", model=detector(size=96))
    report, header = json.loads(Path("r.json").read_text()), Path("m.h").read_text()
    assert status == 0 and "External, and not counted: 'image', 27,648 B" in out
    assert report["smallest"]["used"]["Sram"] < 27648 < sram(planned(detector(size=96)))
    assert report["placed"] == [
        {
            "name": "image",
            "size": 27648,
            "padding": 8,
            "memory": None,
            "offset": None,
            "preserved": False,
        }
    ]
    assert "M_INPUT_0_EXTERNAL 1" in header and "M_INPUT_0_PADDING 32u" in header
    assert "M_INPUT_0_OFFSET" not in header and "M_OUTPUT_0_OFFSET" in header


def test_a_tensor_can_be_pinned_and_preserved_in_the_dedicated_cache(verified):
    rule = Rule(name="filter", memory="cache", offset=4096, preserve=True)
    result = ruled(rule, memories=[Memory("cache", reserved=[(0, 64)])], target="ethos-u65-256")
    assert places(result)["filter"] == ("cache", 4096) and verified(result, runs=2).preserved == 1
    assert min(offset for memory, offset in places(result).values() if memory == "cache") >= 64


MEMORIES = """\
[memory.arena]
size = "64K"
reserved = [["60K", "61K"]]
[memory.TCM]
engines = "CPU"
[memory.B]
size = "4K"
alignment = 64
"""
CONTRADICTIONS = [
    (["image memory='arena'", "image memory='B'"], "to arena, but board.toml:12 pins 'image' to B"),
    (
        ["image offset=0", "image offset=16"],
        "offset 0, but board.toml:12 pins 'image' to offset 16",
    ),
    (["image memory='B'", "image avoid='B'"], "but board.toml:12 bars 'image' from B"),
    (["image avoid='arena'", "image avoid='B'"], "board.toml:4 keeps the NPU out of TCM"),
    (["image memory='TCM'"], "board.toml:4 keeps the NPU out of TCM, and CONV_2D #0 needs it"),
    (["image offset=8"], "the hardware needs 'image' on a multiple of 16 B"),
    (["image memory='B'", "image offset=32"], "board.toml:6 needs 'image' on a multiple of 64 B"),
    (["image offset='62K'"], "board.toml:1 gives arena 65,536 B"),
    (["image memory='B'", "image padding='2K'"], "5,120 B with the padding of board.toml:12"),
    (["image offset='58K'"], "board.toml:1 reserves bytes 61,440 to 62,464 of arena"),
    (["image offset=0", "expand offset=1024"], "while both are needed, at CONV_2D #0"),
    (["image offset=0", "scores offset=0", "image preserve=true"], "board.toml:15 preserves"),
    (["expand relative_to='image'"], "would then share bytes"),
    (["image external=true", "image offset=0"], "leaves 'image' to the application, but"),
    (["image external=true", "filter relative_to='image'"], "leaves 'image' to the application"),
    (["image offset=0", "scores relative_to='image'", "scores offset=16"], "to offset 16"),
    (["image memory='B'", "scores relative_to='image'", "scores avoid='B'"], "bars 'scores'"),
    (
        ["image relative_to='filter'", "filter relative_to='scores'", "scores relative_to='image'"],
        "cycle",
    ),
    (["image relative_to='image'"], "cycle"),
]


@pytest.mark.parametrize(("rules", "message"), CONTRADICTIONS)
def test_a_contradiction_names_every_rule_in_it_by_its_line(refused, rules, message):
    tables = ("[[rule]]\nname = '{}'\n{}\n".format(*rule.split()) for rule in rules)
    error = refused(MEMORIES + "".join(tables))
    assert message in error
    lines = {int(line) for line in re.findall(r"board.toml:(\d+)", error)}
    assert {line for line in lines if line > 8} == {9 + 3 * n for n in range(len(rules))}


def test_two_chains_that_disagree_and_one_that_ends_below_zero(refused):
    def rule(name, source, offset):
        return f"[[rule]]\nname = '{name}'\nrelative_to = '{source}'\noffset = {offset}\n"

    text = rule("scores", "filter", 16) + rule("filter", "image", 16) + rule("scores", "image", 48)
    assert sorted(re.findall(r"board.toml:(\d+)", refused(text))) == ["1", "5", "9"]
    text = rule("scores", "image", -32) + "[[rule]]\nname = 'image'\noffset = 16"
    assert "before the start of arena" in refused(text)


def test_a_compiled_model_takes_no_constraints(verified, cli, tmp_path):
    (tmp_path / "c.tflite").write_bytes(compile_model(planned(detector())).data)
    status, _, err = cli(tmp_path / "c.tflite", "--preserve-inputs")
    assert status == 2 and "Give the original model" in err


def test_the_explanation_names_the_rule_that_keeps_a_tensor(board):
    out = board("[[rule]]\nname = 'image'\npreserve = true", "--explain")[1]
    assert "a model input, and preserved by board.toml:1" in out


def test_the_report_lists_memories_as_they_were_resolved():
    target = load_target("ethos-u65-256", arena_cache_size="8K")
    memories = [Memory("DDR", role="arena", alignment=64), Memory("TCM", size="1K", engines="cpu")]
    listed = json_report(ruled(memories=memories, target=target))["memories"]
    assert [(m["name"], m["area"], m["type"], m["size"], m["alignment"]) for m in listed] == [
        ("cache", "Sram", "Scratch_fast", 8192, 16),
        ("TCM", "Sram", "Bank", 1024, 16),
        ("DDR", "Dram", "Scratch", None, 64),
    ]
