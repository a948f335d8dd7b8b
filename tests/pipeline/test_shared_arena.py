"""These tests cover models that take turns in one arena."""

import json
import re
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import (
    Constraints,
    DoesNotFitError,
    Feed,
    InputError,
    Memory,
    Options,
    Rule,
    VerificationError,
    check_budgets,
    compile_model,
    format_report,
    json_report,
    plan_shared,
    verify_shared,
)
from npu_alloc.verify.plan.shared_arena import check_sharing
from npu_alloc.verify.simulator import Board, BoardRange, Simulator
from tests.support.boards import places, rules
from tests.support.models import bottleneck, detector, planned, size_by_default, sram, stateful
from tests.support.schema import faults
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder, quantized

FEED = Feed(from_model="a", to_model="b")


def together(*models, options=None, target="ethos-u55-128", **stated):
    options = Options(constraints=Constraints(**stated), **(options or {}))
    with size_by_default():
        shared = plan_shared(dict(zip("abc", models, strict=False)), target, options)
    assert faults(json_report(shared), "reports") == []
    return shared


def run_in_turn(shared, runs=3):
    return verify_shared(shared, [compile_model(plan) for plan in shared.plans], runs=runs)


def stage(wide=8, seed=0):
    """It takes what `detector` gives, and gives the like."""
    g = GraphBuilder(seed=seed)
    return g.model(
        g.conv(g.conv(g.input((1, 8, 8, 4), name="in"), wide, name="mid"), 4, name="out")
    )


def test_the_arena_is_that_of_the_largest_and_the_others_use_it_for_speed():
    models = detector(size=64), bottleneck(16)
    alone, shared = list(map(planned, models)), together(*models)
    use = shared.memory["Sram"]
    assert (use.used, use.separate) == (sram(alone[0]), sram(alone[0]) + sram(alone[1]))
    assert shared.plans[1].outcome.cycles < alone[1].outcome.cycles
    assert f"{use.used:,}    {use.separate:,}  {sram(alone[1]):,} (" in format_report(shared)


def test_reserved_bytes_count_once_in_the_separate_figure():
    shared = together(stage(), stage(), memories=[Memory("arena", reserved=[(0, 4096)])])
    assert shared.memory["Sram"].separate == 2 * sram(planned(stage())) + 4096


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256"])
@pytest.mark.parametrize("ignored", [(), ("MEAN",)])
def test_state_and_preserved_tensors_survive_the_other_runs(verified, target, ignored):
    options = {"ignore_ops": ignored, "preserve_inputs": True}
    kept = [Rule(name="filter", preserve=True)]
    shared = together(
        stateful(), detector(), stateful(), options=options, target=target, rules=kept
    )
    assert Counter(k.reason for k in shared.kept) == {"state": 2, "preserved": 4}
    assert [result.preserved for result in run_in_turn(shared)] == [1, 2, 1]


def test_alternate_runs_give_the_outputs_of_separate_ones(verified, tflite_micro):
    models, generator = (stateful(), bottleneck(8)), np.random.RandomState(0)
    inputs = [
        [[generator.normal(size=(1, 8)).astype("f4")] for _ in range(4)],
        [[generator.randint(-128, 128, (1, 8, 8, 4), np.int8)] for _ in range(4)],
    ]
    expected = [tflite_micro.run(*pair) for pair in zip(models, inputs, strict=True)]
    shared = together(*models)
    files = [read_model(compile_model(plan).data) for plan in shared.plans]
    board = Board(files)
    first, second = (Simulator(file, tflite_micro.run, board) for file in files)
    state = [BoardRange(False, kept.offset, kept.offset + kept.size) for kept in shared.kept]
    for run in range(4):
        assert np.array_equal(first.invoke(inputs[0][run]), expected[0][run])
        assert np.array_equal(second.invoke(inputs[1][run], spared=state), expected[1][run])


def test_both_checks_notice_a_model_that_tramples_the_others_state(verified):
    shared = together(stateful(), bottleneck(8))
    careless = replace(shared, plans=(shared.plans[0], planned(bottleneck(8))))
    with pytest.raises(VerificationError, match="may overwrite 'state' of a"):
        check_sharing(careless)
    with pytest.raises(VerificationError, match="changes 'state' of a"):
        run_in_turn(careless)


@pytest.mark.parametrize("models", [(detector(), stage()), (stage(), stage(200))])
def test_an_output_is_the_next_input_and_costs_the_larger_model_nothing(verified, models):
    shared = together(*models, feeds=[FEED])
    (feed,) = json_report(shared)["shared_arena"]["feeds"]
    ends = places(shared.plans[0])[feed["output"]], places(shared.plans[1])["in"]
    assert ends[0] == ends[1] == (feed["memory"], feed["offset"])
    assert shared.memory["Sram"].used == max(sram(planned(model)) for model in models)
    assert run_in_turn(shared)[1].tensors == 2


def test_both_checks_notice_a_feed_that_misses(verified):
    shared = together(detector(), stage(), feeds=[FEED])
    moved = Rule(name="in", offset=places(shared.plans[1])["in"][1] + 16)
    wrong = planned(stage(), constraints=Constraints(rules=[moved]))
    wrong = replace(shared, plans=(shared.plans[0], wrong))
    with pytest.raises(VerificationError, match=r"^feed: "):
        check_sharing(wrong)
    with pytest.raises(VerificationError, match=r"^(unwritten|mismatch)"):
        run_in_turn(wrong)


def test_a_feed_follows_a_pin_at_either_end():
    for name in ("scores", "in"):
        shared = together(detector(), stage(), feeds=[FEED], rules=[Rule(name=name, offset="16K")])
        assert (
            places(shared.plans[0])["scores"] == places(shared.plans[1])["in"] == ("arena", 16384)
        )


def test_random_feeds_and_rules_run_in_turn_or_are_refused(verified):
    seen = Counter()
    feeds = st.sampled_from(["", "ab", "ab bc", "ac", "ab ac", "bc"])
    stated = rules(["in", "mid", "out"], ["in"], ["arena"], unit=512)

    @settings(max_examples=settings().max_examples // 2)
    @given(
        feeds,
        st.lists(st.tuples(st.sampled_from([2, 8, 40]), stated), min_size=3, max_size=3),
        st.booleans(),
    )
    def check(pairs, models, on_cpu):
        own = [
            replace(rule, model=name)
            for name, (_, found) in zip("abc", models, strict=True)
            for rule in found[:2]
            if not (rule.avoid or rule.external)
        ]
        try:
            shared = together(
                *(stage(wide, seed) for seed, (wide, _) in enumerate(models)),
                options={"ignore_ops": ["CONV_2D"] * on_cpu},
                feeds=[Feed(from_model=a, to_model=b) for a, b in pairs.split()],
                rules=own,
            )
        except InputError as error:
            assert "rule:" in str(error)
            return
        run_in_turn(shared, runs=2)
        seen[bool(pairs), bool(own)] += 1

    check()
    assert seen[True, True] > 5, seen


def other_scale():
    g = GraphBuilder()
    return g.model(g.conv(g.input((1, 8, 8, 4), quantization=quantized(0.5)), 4))


@pytest.mark.parametrize(
    ("second", "stated", "message"),
    [
        (stage(), {"feeds": [Feed(from_model="b", to_model="a")]}, "b does not run before a"),
        (stage(), {"feeds": [Feed(from_model="a", to_model="bb")]}, "unknown model 'bb'"),
        (stage(), {"feeds": [replace(FEED, output="score")]}, "Did you mean scores"),
        (bottleneck(), {"feeds": [FEED]}, "is int8 1x8x8x4 .* but 'in' is int8 1x32x32x4"),
        (other_scale(), {"feeds": [FEED]}, "with scale 0.5 and zero point 0"),
        (stage(), {"feeds": [FEED], "rules": [Rule(name="in", external=True)]}, "application"),
        (stage(), {"rules": [Rule(name="im", padding=1)]}, "no tensor of a or b is called"),
        (
            stage(),
            {"feeds": [FEED], "rules": [Rule(name="scores", offset=0), Rule(name="in", offset=64)]},
            "pins 'in' to offset 64",
        ),
        (
            stage(),
            {
                "rules": [
                    Rule(name="image", offset=0, preserve=True, origin="first"),
                    Rule(name="in", offset=64, origin="second"),
                ]
            },
            "second pins 'in' .* but first reserves bytes 0 to 3,072 of arena for 'image of a'",
        ),
    ],
)
def test_what_cannot_be_shared_is_refused(second, stated, message):
    with pytest.raises(InputError, match=message):
        together(detector(), second, **stated)


def test_kept_tensors_spill_when_their_memory_is_full_and_budgets_are_for_all():
    memories = [Memory("TCM", size=400, engines="CPU"), Memory("arena")]
    shared = together(stateful(), stateful(), memories=memories)
    assert sorted(kept.memory for kept in shared.kept) == ["TCM", "arena"]
    roomy = together(stateful(), stateful(), options={"budgets": {"OffChipFlash": "1M"}})
    flash = roomy.memory["OffChipFlash"].total
    tight = together(stateful(), stateful(), options={"budgets": {"OffChipFlash": flash - 16}})
    assert "the models together use" in check_budgets(tight)[0].message
    with pytest.raises(DoesNotFitError):
        together(stateful(), stateful(), memories=[Memory("arena", size=512)])


def test_kept_tensors_make_way_for_a_model_that_needs_their_room(no_runtime_share):
    memories = [Memory("arena", size=sram(planned(detector()))), Memory("TCM", engines="CPU")]
    shared = together(stateful(), detector(), memories=memories, options={"optimise": "Size"})
    assert [kept.memory for kept in shared.kept] == ["TCM"]
    assert re.search(r"TCM \(Sram\) +256 +0 +-256\nAll of Sram ", format_report(shared))
    with pytest.raises(InputError, match=r"TCM holds 'state', as .* leaves no room in arena"):
        compile_model(shared.plans[0])


@pytest.mark.parametrize("preserver", [None, "a", "c"])
def test_models_can_read_one_camera_frame(verified, preserver):
    stated = [Rule(name="image", offset=1024), Rule(name="image", preserve=True, model=preserver)]
    shared = together(detector(), stage(), detector(wide=16), rules=stated)
    assert [(kept.name, kept.offset) for kept in shared.kept] == [("image", 1024)]
    assert [result.preserved for result in run_in_turn(shared)] == [1, 0, 1]


def test_one_output_cannot_be_two_inputs():
    g = GraphBuilder()
    both = [g.input((1, 8, 8, 4), name=name) for name in "xy"]
    feeds = [replace(FEED, input=name, origin=f"feed {name}") for name in "xy"]
    with pytest.raises(InputError, match="feed x feeds one input of b, but feed y feeds another"):
        together(stage(), g.model(g.concatenate(both, 3)), feeds=feeds)


def test_the_command_writes_every_model_and_one_header(verified, cli, save, monkeypatch):
    monkeypatch.chdir(save(stateful(), "a.tflite").parent)
    save(detector(), "b.tflite")
    flags = "--output-dir", "out", "--header", "m.h", "--json", "r.json", "--verify", "--opt=Size"
    status, out, _ = cli("a.tflite", "b.tflite", "--shared-arena", *flags)
    report, header = json.loads(Path("r.json").read_text()), Path("m.h").read_text()
    size = report["memory"]["Sram"]["used"]
    assert status == 0 and "taking turns" in out and size == sram(planned(detector())) + 256
    files = sum(path.stat().st_size for path in Path("out").glob("*.tflite"))
    assert report["memory"]["OffChipFlash"]["used"] == files
    assert f"M_ARENA_PLANNED_BYTES {size}u" in header and "M_B_OUTPUT_0_OFFSET" in header
    if shutil.which("cc"):
        Path("m.c").write_text('#include "m.h"\nchar arena[M_ARENA_BYTES_ESTIMATE];\n')
        subprocess.run(["cc", "-Wall", "-Werror", "-c", "m.c"], check=True)

    gate = "a.tflite", "b.tflite", "--baseline", "sizes.json"
    assert (
        cli(*gate, "--shared-arena", "--update-baseline")[0] == cli(*gate, "--shared-arena")[0] == 0
    )
    assert "stored with --shared-arena on" in cli(*gate)[2]
    assert cli("a.tflite", "b.tflite", "--shared-arena", "--max", f"Sram={size - 16}")[0] == 1
    assert "two models or more" in cli("a.tflite", "--shared-arena")[2]
    assert "use --output-dir" in cli("a.tflite", "b.tflite", "--shared-arena", "-o", "x")[2]
    assert "compiled already" in cli("a.tflite", "out/b_vela.tflite", "--shared-arena")[2]
