"""A budget holds all that the firmware has to put in a memory, whichever way the plan is made."""

import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npu_alloc
from npu_alloc import (
    Options,
    check_budgets,
    compile_model,
    json_report,
    load_target,
    plan_shared,
)
from npu_alloc.backends.ethos_u import codec
from npu_alloc.backends.ethos_u.encoding import encoder_for
from npu_alloc.explain import explanation_of
from npu_alloc.pipeline.backend import backend_for
from npu_alloc.report.tradeoff import flag_for
from npu_alloc.target.work import Work
from tests.support.models import (
    SRAM_ONLY,
    bottleneck,
    detector,
    planned,
    random_networks,
    sliced_weights,
    sram,
    stateful,
)
from tflite_frontend import write_model
from tflite_frontend.ir.operations import KernelWindow, Slide
from tflite_frontend.model.builder import GraphBuilder

U55, U65 = "ethos-u55-128", "ethos-u65-256"
ON_A_U55 = ("--accelerator-config", U55)
PAIR = ("a.tflite", "b.tflite")
SETTINGS = {
    "arena": (load_target(U55), "Sram"),
    "file in SRAM": (SRAM_ONLY, "Sram"),
    "flash": (load_target(U55), "OffChipFlash"),
    "DRAM": (load_target(U65, arena_cache_size=4096), "Dram"),
    "no NPU": (load_target("cpu"), "OffChipFlash"),
}


@pytest.fixture
def models(save, monkeypatch):
    save(detector(), PAIR[1])
    monkeypatch.chdir(save(bottleneck(), PAIR[0]).parent)
    return PAIR


@pytest.fixture
def no_encoder(monkeypatch):
    monkeypatch.setattr(codec, "has_codec", lambda: False)


def needed(plans, area):
    """Return what a firmware takes, from the written files and their arenas and no figure for
    `area`."""
    compiled, target = list(map(compile_model, plans)), plans[0].target
    arenas = [json_report(model.plan)["arena"] for model in compiled]
    size = sum(len(model.data) for model in compiled) * (area in target.file_areas)
    if area == target.arena_area.value:
        size += max(a["planned"] for a in arenas) + sum(a["total"] - a["planned"] for a in arenas)
    return size


def in_header(name):
    return int(re.search(rf"M_{name} (\d+)u", Path("m.h").read_text())[1])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("makers", [(bottleneck,), (bottleneck, stateful)], ids=["one", "shared"])
def test_the_total_that_a_failure_names_is_the_firmwares_and_passes(verified, makers, setting):
    (target, area), files = SETTINGS[setting], [write_model(make()) for make in makers]

    def within(budget):
        options = Options(budgets={area: budget})
        if len(files) == 1:
            return (plan := npu_alloc.plan(files[0], target, options)), [plan]
        return (shared := plan_shared(files, target, options)), shared.plans

    failed, plans = within(100)
    (excess,) = check_budgets(failed)
    assert excess.used == needed(plans, area) and f"{excess.used:,} B of 100 B" in excess.message
    for budget in (excess.used, excess.used + 3000):
        passed, plans = within(budget)
        assert not check_budgets(passed)
        assert needed(plans, area) == passed.memory[area].total <= budget


def test_the_planner_aims_at_what_the_runtime_leaves():
    smallest = planned(bottleneck())
    share = smallest.memory["Sram"].total - sram(smallest)
    for size in (11504, 19696, 31664):
        aimed = planned(bottleneck(), load_target(U55, arena_cache_size=size))
        assert planned(bottleneck(), budgets={"Sram": size + share}).outcome == aimed.outcome
        assert sram(smallest) < sram(aimed) <= size
        assert not check_budgets(planned(bottleneck(), budgets={"Sram": size}))


def test_a_file_in_sram_is_traded_for_planned_bytes(verified):
    smallest, fastest = (
        planned(bottleneck(), SRAM_ONLY, optimise=o) for o in (None, "Performance")
    )
    budget = needed([smallest], "Sram") - 16
    result = planned(bottleneck(), SRAM_ONLY, budgets={"Sram": budget}, optimise="Size")
    assert sram(result) > sram(smallest) and needed([result], "Sram") <= budget
    roomy = planned(bottleneck(), SRAM_ONLY, budgets={"Sram": needed([fastest], "Sram")})
    assert roomy.outcome.cycles == fastest.outcome.cycles


def test_each_plan_of_a_sweep_has_a_flag_that_gives_it(cli, models):
    swept = planned(bottleneck(), SRAM_ONLY, sweep=True)
    assert len(swept.front) > 2
    for point in swept.front:
        flags = (
            "--memory-mode",
            "Sram_Only",
            "--json",
            "-",
            *flag_for(swept, swept.front, point).split(),
        )
        report = json.loads(cli(models[0], *ON_A_U55, *flags)[1])
        assert report["memory"]["Sram"]["used"] == point.used["Sram"]


def test_every_report_shows_the_total_that_the_header_has(cli, models):
    flags = "--json", "r.json", "--markdown", "r.md", "--junit", "r.xml", "--header", "m.h"
    for run in ((*models, "--shared-arena"), (models[0], "--html", "r.html")):
        status, out, _ = cli(*run, *ON_A_U55, "--max", "Sram=24K", *flags)
        planned_bytes = in_header("ARENA_PLANNED_BYTES")
        total = planned_bytes + in_header("ARENA_RUNTIME_BYTES_ESTIMATE")
        use = json.loads(Path("r.json").read_text())["memory"]["Sram"]
        assert (status, use["used"], use["total"]) == (0, planned_bytes, total) and total <= 24576
        assert (
            re.search(f"Sram in all.*{total:,}", out) and f"{total:,}" in Path("r.md").read_text()
        )
        assert f"In all: ~{total:,}" in ElementTree.parse("r.xml").findtext(".//system-out")
    assert f"~{total:,} B" in Path("r.html").read_text()


def test_a_compiled_model_is_held_to_its_whole_arena(verified):
    compiled = compile_model(planned(bottleneck(), SRAM_ONLY))
    total = json_report(compiled.plan)["arena"]["total"] + len(compiled.data)
    for budget, missed in ((total, []), (total - 1, [total])):
        plan = npu_alloc.plan(compiled.data, SRAM_ONLY, Options(budgets={"Sram": budget}))
        assert [excess.used for excess in check_budgets(plan)] == missed


def test_advice_fits_only_if_its_total_does():
    lean = planned(detector(wide=48)).memory["Sram"]
    for budget, fits in ((lean.total, True), (lean.used, False)):
        found = explanation_of(planned(detector(wide=64), budgets={"Sram": budget})).advice
        assert all(advice.fits == (advice.total_bytes <= budget) for advice in found)
        assert any("'expand' from 64 to 48" in a.text and a.fits for a in found) == fits


def test_an_estimate_that_is_too_low_passes_nothing(verified, models):
    smallest = npu_alloc.plan(models[0], U55)
    budget = smallest.memory["OffChipFlash"].used
    assert len(compile_model(smallest).data) > budget
    result = npu_alloc.assert_fits(models[0], U55, budgets={"OffChipFlash": budget})
    assert result.memory["OffChipFlash"].used == len(compile_model(result).data) <= budget


@pytest.mark.parametrize("dependency", [0, 3])
def test_all_ways_in_give_the_same_files(verified, cli, models, dependency):
    budget = sum(npu_alloc.plan(path, U55).memory["OffChipFlash"].used for path in models)
    for paths, limit in ((models[:1], budget // 2), (models, budget)):
        flags = [*paths, *ON_A_U55, "--max", f"OffChipFlash={limit}", "--json", "-"]
        flags += ["--max-block-dependency", dependency, *["--shared-arena"] * (len(paths) > 1)]
        reports = [json.loads(cli(*flags, *more)[1]) for more in ([], ["--output-dir", "."])]
        files = [Path(path.replace(".", "_vela.")).read_bytes() for path in paths]
        options = Options(budgets={"OffChipFlash": limit})
        plans = [npu_alloc.plan(paths[0], U55, options)]
        plans = plan_shared(paths, U55, options).plans if len(paths) > 1 else plans
        assert [compile_model(p, max_block_dependency=dependency).data for p in plans] == files
        sizes = {report["memory"]["OffChipFlash"]["total"] for report in reports}
        assert sizes == {sum(map(len, files))} and max(sizes) <= limit


@pytest.mark.parametrize(("target", "area"), [SETTINGS["flash"], SETTINGS["file in SRAM"]])
def test_without_the_encoder_only_an_upper_bound_passes(no_encoder, target, area):
    estimated = planned(bottleneck(), target).memory[area].total
    (excess,) = check_budgets(planned(bottleneck(), target, budgets={area: estimated // 3}))
    assert f"at most {excess.used:,} B" in excess.message and ".[ethos-u]" in excess.message
    result = planned(bottleneck(), target, budgets={area: excess.used})
    assert not check_budgets(result) and "at most" in npu_alloc.format_report(result)
    assert result.memory[area].besides["margin"] > 0


def test_a_plan_that_cannot_be_written_says_that_its_budget_holds_an_estimate(cli, models):
    memories = '[memory.DDR]\nrole = "arena"\n[memory.DTCM]\nsize = 8192\n'
    Path("tcm.toml").write_text(memories + '[[rule]]\nname = "out"\nmemory = "DTCM"\n')
    flags = models[0], "--max", "Dram=1M", "--accelerator-config", U65
    status, _, err = cli(*flags, "--constraints", "tcm.toml")
    assert status == 0 and "--max Dram is held to an estimate" in err
    assert cli(*flags)[::2] == (0, "")


@settings(max_examples=settings().max_examples // 5)
@given(
    st.one_of(st.builds(sliced_weights), st.builds(stateful), random_networks()),
    st.sampled_from([U55, "ethos-u55-32", "ethos-u65-512", "ethos-u85-128", "ethos-u85-2048"]),
    st.sampled_from(["Size", "Performance"]),
)
def test_no_file_exceeds_its_upper_bound(verified, model, accelerator, strategy):
    result = planned(model, accelerator, optimise=strategy)
    sizes = [len(compile_model(result, max_block_dependency=n).data) for n in (0, 1, 3)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "has_codec", lambda: False)
        bound = backend_for(result.target).file_bound(result)
    assert sizes[0] <= sizes[1] == sizes[2] <= bound


@pytest.mark.parametrize("accelerator", [U55, "ethos-u85-256"])
@pytest.mark.parametrize("kind", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize("spell", [1, 33, 70, 600])
def test_no_weights_exceed_their_upper_bound(verified, kind, spell, accelerator):
    """They change between noise, a few large values and zeros, which makes for many palettes."""
    generator, depth = np.random.RandomState(spell), 32 if kind == "CONV_2D" else 1
    kinds = np.arange(count := 24 * 81 * depth) // spell % 3
    noise, few = generator.randint(-255, 256, count), generator.choice([-255, 250, 255], count)
    window = KernelWindow(Slide(size=9, dilation=2), Slide(size=9, dilation=2))
    work = Work(kind, (1, 1, 24), depth, 8, window, has_table=False)
    for values in (noise, np.where(kinds, few, noise), np.choose(kinds, [noise, few, 0])):
        weights = values.astype(np.int16).reshape(24, 9, 9, depth)
        family = load_target(accelerator).accelerator.family
        (encoded,) = encoder_for(family).weight_streams(weights, work, (2, 2, 16))
        assert len(encoded) <= family.most_weight_places(work, 1) + np.count_nonzero(weights)


def test_a_budget_holds_a_dedicated_cache_in_whole_lines():
    g = GraphBuilder()
    model = g.model(g.conv(g.conv(g.input((1, 1, 3, 4)), 16), 4))
    target = load_target("ethos-u65-256", arena_cache_size=48)
    use = planned(model, target).memory["Sram"]
    assert (use.used, use.total, dict(use.besides)) == (48, 64, {"padding": 16})
    tight = planned(model, target, budgets={"Sram": 48})
    assert tight.memory["Sram"].total <= 32 and not check_budgets(tight)
