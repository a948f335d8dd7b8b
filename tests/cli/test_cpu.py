"""These tests cover the command, for a part with no NPU."""

import csv
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from npu_alloc.backends.ethos_u import codec
from npu_alloc.verify.reference import host
from tests.support.cpu import funnel_model
from tests.support.runtime import allocates
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.offline_plan import read_offline_plan

CPU = "--accelerator-config", "cpu"


@pytest.fixture
def model(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(funnel_model())


def test_the_report_the_header_and_the_file_agree(tflite_micro, cli, model):
    flags = "-o", "out", "--header", "m.h", "--json", "r.json", "--verify"
    status, out, err = cli(model, *CPU, *flags)
    assert (status, err) == (0, "") and "Verified on TFLite Micro" in out
    assert "The resolver now also needs: CONCATENATION, PAD, SLICE." in out
    arena, data = json.loads(Path("r.json").read_text())["arena"], Path("out").read_bytes()
    header = Path("m.h").read_text()
    numbers = {key: int(n) for key, n in re.findall(r"#define M_(\w+) (\d+)u", header)}
    size = numbers["ARENA_PLANNED_BYTES"] + numbers["ARENA_RUNTIME_BYTES_ESTIMATE"]
    assert size == arena["total"] == arena["measured"]["smallest"]
    assert allocates(data, size) and not allocates(data, size - 16)
    assert numbers["ARENA_PERSISTENT_BYTES_ESTIMATE"] == arena["measured"]["tail"]
    written = read_model(data)
    assert numbers["OUTPUT_0_OFFSET"] == read_offline_plan(written)[written.subgraphs[0].outputs[0]]
    assert "AddSlice()" in header and "AddConcatenation()" in header


def test_it_needs_no_extra_and_gives_the_same_file_without(cli, model, monkeypatch):
    assert cli(model, *CPU, "-o", "with")[0] == 0
    monkeypatch.setattr(host, "TFLITE_MICRO", replace(host.TFLITE_MICRO, package="no_such_package"))
    monkeypatch.delattr(codec, "require_codec")
    status, out, _ = cli(model, *CPU, "-o", "without")
    assert status == 0 and "measured" not in out
    assert Path("with").read_bytes() == Path("without").read_bytes()


def test_every_listing_and_report(cli, model):
    flags = (
        "--html",
        "p.html",
        "--markdown",
        "m.md",
        "--export-problem",
        "p.csv",
        "--json",
        "r.json",
    )
    status, out, _ = cli(model, *CPU, *flags, "--verbose-all", "--explain", "--sweep")
    assert status == 0 and "It runs in stripes" in out and "Extra MACs" in out
    report = json.loads(Path("r.json").read_text())
    assert any("windows" in buffer for buffer in report["buffers"])
    held = sum(holder["size"] for holder in report["explanation"]["holders"])
    assert held == report["peak"]["sram_bytes"]
    assert cli("p.csv", "--capacity", report["arena"]["planned"])[0] == 0
    assert (
        cli(model, *CPU, "--output-dir", "out")[0] == 0 and Path("out/model_vela.tflite").exists()
    )


def test_gates_hold_the_whole_arena(cli, model, save):
    report = json.loads(cli(model, *CPU, "--json", "-")[1])
    status, _, err = cli(model, *CPU, "--max", f"Sram={report['arena']['planned']}", "-o", "out")
    assert status == 1 and "over budget" in err and not Path("out").exists()
    assert cli(model, *CPU, "--baseline", "b.json", "--update-baseline")[0] == 0
    assert cli(model, *CPU, "--baseline", "b.json")[::2] == (0, "")
    status, _, err = cli(model, *CPU, "--baseline", "b.json", "--kernels", "dsp")
    assert status == 2 and "--kernels any, not dsp" in err
    status, _, err = cli(save(funnel_model(channels=64)), *CPU, "--baseline", "b.json")
    assert status == 1 and "Sram grew" in err and "NPU" not in err


def test_a_shared_arena_is_given_in_all(cli, model, save):
    other = save(funnel_model(size=24), "other.tflite")
    flags = "--shared-arena", "--json", "r.json", "--markdown", "r.md"
    out = cli(model, other, *CPU, *flags)[1]
    report = json.loads(Path("r.json").read_text())
    row = rf"The whole arena +~{report['memory']['Sram']['used']:,} "
    assert re.search(row, out) and re.search(row, Path("r.md").read_text())
    assert report["shared_arena"]["memories"][0]["engines"] == ["CPU"]


def test_the_summary_csv_counts_the_macs_of_the_written_model(cli, model):
    rewrite = json.loads(cli(model, *CPU, "--output-dir", ".", "--json", "-")[1])["rewrite"]
    (row,) = csv.DictReader(Path("model_summary_cpu.csv").read_text().splitlines())
    assert int(row["nn_macs"]) == rewrite["macs"] + rewrite["extra_macs"] > 0
    assert "With no plan" in cli("model_vela.tflite", *CPU)[1]


def test_flags_for_the_other_kind_of_part_get_a_note(cli, model):
    assert "--memory-mode is ignored" in cli(model, *CPU, "--memory-mode", "Shared_Sram")[2]
    assert "--keep-graph is ignored" in cli(model, "--keep-graph")[2]


def test_it_stands_among_the_accelerators(cli, model):
    assert re.search(r"^cpu .* ~\d", cli(model, "--accelerator-config")[1], re.MULTILINE)
    status, _, err = cli(*CPU)
    assert status == 2 and "give a model" in err


def test_a_budget_that_the_runtime_alone_misses(cli, save):
    g = GraphBuilder()
    model = save(g.model(g.apply("RELU", g.input((0, 4)))))
    status, _, err = cli(model, "--accelerator-config", "cpu", "--max", "Sram=16")
    assert status == 1 and "none of that is tensors" in err
