"""Baselines that npu-alloc 0.1.0 stored still pass for the same model, and fail for a grown one."""

import io
import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

import npu_alloc
from tests.support.cpu import losing_model
from tests.support.stored import GROWN, MODELS, RUNS, arguments
from tflite_frontend import write_model

STORED = json.loads(Path(__file__).with_name("stored_by_0_1_0.json").read_text())
GATE = ("--baseline", "sizes.json")


@pytest.fixture
def gate(verified, cli, save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, make in MODELS.items():
        save(make(), f"{name}.tflite")

    def gate(run, *flags):
        Path("sizes.json").write_text(json.dumps(STORED[run]))
        return cli(*arguments(run), *GATE, *flags)

    return gate


@pytest.mark.parametrize("run", RUNS)
def test_the_same_model_passes_and_a_grown_one_fails(gate, save, run):
    status, _, err = gate(run)
    assert status == 0, err
    name = RUNS[run].split()[0]
    save(GROWN[name](), f"{name}.tflite")
    status, _, err = gate(run)
    assert status == 1 and " grew by " in err


def test_a_plan_that_a_budget_has_changed_is_no_growth(gate):
    status, out, err = gate("sram", "--json", "-")
    stored, now = STORED["sram"]["models"]["bottleneck.tflite"]["memory"], json.loads(out)["memory"]
    assert status == 0 and now["OffChipFlash"]["used"] > stored["OffChipFlash"]["used"]
    figures = (
        f"{one['Sram']['used']:,} B of Sram and about [0-9,]+ NPU cycles" for one in (stored, now)
    )
    assert (
        re.search(". This plan has ".join(figures), err) and "the old plan misses a budget" in err
    )


def test_the_file_and_the_header_are_for_any_kernels_and_a_warning_has_both_sizes(gate):
    status, out, err = gate("cpu", "--json", "-", "--header", "m.h", "-o", "m.tflite")
    arena, stored = json.loads(out)["arena"], STORED["cpu"]["models"]["funnel.tflite"]["memory"]
    assert (status, arena["kernels"]) == (0, "any") and "with any kernels" in Path(
        "m.h"
    ).read_text()
    assert re.search(f"warning: .* {stored['Sram']['used']:,} B.* {arena['total']:,} B", err)
    compiled = npu_alloc.compile_model(npu_alloc.plan("funnel.tflite", "cpu"))
    assert Path("m.tflite").read_bytes() == compiled.data


def test_kernels_that_are_named_must_be_the_stored_ones(gate, cli):
    status, _, err = gate("cpu", "--kernels", "any")
    assert status == 2 and "--kernels reference, not any" in err
    status, _, err = gate("cpu", "--kernels", "reference")
    assert status == 0 and "warning" not in err
    assert gate("cpu", "--kernels", "reference", "--update-baseline")[0] == 0
    assert cli(*arguments("cpu"), *GATE)[0] == 2


def test_storing_anew_moves_the_baseline_to_any_kernels(gate, cli):
    assert gate("cpu", "--update-baseline")[0] == 0
    assert cli(*arguments("cpu"), *GATE)[::2] == (0, "")


@pytest.mark.filterwarnings("ignore:The baseline is from")
def test_the_api_compares_under_the_stored_kernels_too(gate):
    options = npu_alloc.Options(budgets={"Sram": "64K"})
    shared = npu_alloc.plan_shared(["funnel.tflite", "bottleneck.tflite"], "cpu", options)
    for plan in shared.plans:
        with pytest.warns(UserWarning, match="stored for reference kernels"):
            assert npu_alloc.check_baseline(plan, STORED["cpu_shared"]) == []
    with pytest.warns(UserWarning, match="stored for reference kernels"):
        plan = npu_alloc.assert_fits("funnel.tflite", "cpu", baseline=STORED["cpu"])
    assert npu_alloc.json_report(plan)["arena"]["kernels"] == "any"


def test_a_zip_that_the_release_dropped_is_no_growth_but_more_metadata_is(gate):
    archive, model = io.BytesIO(), MODELS["detector"]()
    with zipfile.ZipFile(archive, "w") as labels:
        labels.writestr("labels.txt", "a label\n" * 500)
    Path("detector.tflite").write_bytes(write_model(model) + archive.getvalue())
    assert gate("written")[0] == 0
    heavier = replace(model, metadata=(*model.metadata, ("licence", b"x" * 4000)))
    Path("detector.tflite").write_bytes(write_model(heavier))
    status, _, err = gate("written")
    assert status == 1 and "OffChipFlash grew" in err


def test_a_few_bytes_of_another_layout_are_no_growth(gate, cli):
    entry = json.loads(json.dumps(STORED["written"]))
    entry["models"]["detector.tflite"]["memory"]["OffChipFlash"]["used"] -= 64
    Path("sizes.json").write_text(json.dumps(entry))
    assert cli(*arguments("written"), *GATE)[0] == 0
    entry["models"]["detector.tflite"]["memory"]["OffChipFlash"]["estimate"] -= 16
    Path("sizes.json").write_text(json.dumps(entry))
    assert "OffChipFlash grew by 16 B" in cli(*arguments("written"), *GATE)[2]


def test_symmetric_weights_are_another_setting(gate, cli):
    flag, difference = "--force-symmetric-int-weights", "--force-symmetric-int-weights {}, not {}"
    assert difference.format("off", "on") in gate("written", flag)[2]
    assert gate("written", flag, "--update-baseline")[0] == 0
    status, _, err = cli(*arguments("written"), *GATE)
    assert status == 2 and difference.format("on", "off") in err


def test_with_no_npu_the_layout_is_as_it_was_and_excuses_nothing(gate, cli):
    entry = json.loads(json.dumps(STORED["cpu"]))
    entry["models"]["funnel.tflite"]["memory"]["OffChipFlash"]["used"] -= 16
    Path("sizes.json").write_text(json.dumps(entry))
    assert "OffChipFlash grew by 16 B" in cli(*arguments("cpu"), *GATE)[2]


def test_a_plan_that_is_now_passed_over_is_no_growth(cli, save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = save(losing_model()), "--accelerator-config", "cpu", "--kernels", "any", *GATE
    with monkeypatch.context() as released:  # That release took the smallest plan of all.
        released.setattr(npu_alloc.Options, "as_first_release", True)
        assert cli(*run, "--update-baseline")[0] == 0
    stored = Path("sizes.json")
    stored.write_text(stored.read_text().replace(f'"{npu_alloc.__version__}"', '"0.1.0"'))
    status, _, err = cli(*run)
    assert status == 0 and "when a plan could lose with some kernels" in err


def test_the_stored_strategy_plans_the_file_until_the_baseline_is_stored_anew(gate, cli):
    def written():
        return npu_alloc.plan("out/detector_vela.tflite").memory["Sram"].used

    stored = STORED["written"]["models"]["detector.tflite"]["memory"]["Sram"]["used"]
    status, _, err = gate("written")
    assert (status, written()) == (0, stored) and "is planned with --optimise Size." in err
    assert "warning" not in err and "time is not gated" in err
    assert "--optimise Size, not Balanced" in gate("written", "--optimise=Balanced")[2]
    assert "--optimise Size, not Balanced" in gate("written", "--update-baseline")[2]
    assert cli(*arguments("written"), *GATE)[::2] == (0, "") and written() > stored


@pytest.mark.filterwarnings("ignore:The baseline (is from npu|has no cycles)|OffChipFlash is")
def test_the_api_keeps_the_stored_strategy_too(gate):
    with pytest.warns(UserWarning, match="planned with --optimise Size"):
        plan = npu_alloc.assert_fits("detector.tflite", "ethos-u55-128", baseline=STORED["written"])
    assert plan.outcome.optimise == "Size"
    with pytest.warns(UserWarning, match="when plans were chosen otherwise"):
        balanced = npu_alloc.plan("detector.tflite", "ethos-u55-128")
        assert npu_alloc.check_baseline(balanced, STORED["written"]) == []


@pytest.mark.parametrize("run", ["cache", "written"])
def test_the_stored_plan_is_kept_under_a_budget_that_it_still_meets(gate, run):
    budget = ["--max=OffChipFlash=1M"] * (run == "written")
    status, out, err = gate(run, *budget, "--json", "-", "--max-cycles=1e9")
    stored = STORED[run]["models"]["detector.tflite"]["memory"]["Sram"]["used"]
    assert (status, json.loads(out)["memory"]["Sram"]["used"]) == (0, stored)
    assert "is compared with" not in err
