"""These tests run Vela and npu-alloc-vela with the same command lines, and compare them."""

import csv
import json
import os
import re
from pathlib import Path

import pytest
from hypothesis import given, settings

from npu_alloc import Options, compile_model, load_target, plan, vela
from npu_alloc.cli import stand_in
from npu_alloc.cli.installed_vela import run_vela
from npu_alloc.target.vela_arena import least_vela_arena
from tests.support.models import (
    bottleneck,
    detector,
    planned,
    random_networks,
    scaled_by_channel,
    separable,
    sram,
    stateful,
)
from tests.support.vela import compiled_by_vela
from tflite_frontend import ModelError, read_model
from tflite_frontend.model.builder import GraphBuilder
from tools.build_example import example_model

pytest.importorskip("ethosu.vela")

U55 = "--accelerator-config=ethos-u55-128"
BOARD = """[System_Config.My_Board]
core_clock=400e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
Sram_burst_length=32
OffChipFlash_clock_scale=0.015625
OffChipFlash_burst_length=128
Dram_clock_scale=0.5
[Memory_Mode.My_Mode]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
arena_cache_size=2097152
"""
SETTINGS = (
    *("experiment", "network", "accelerator_configuration", "system_config", "memory_mode"),
    *("core_clock", "arena_cache_size", "weights_storage_area", "feature_map_storage_area"),
    *("batch_size", "total_original_weights", "sram_bandwidth", "dram_bandwidth"),
    *("on_chip_flash_bandwidth", "off_chip_flash_bandwidth"),
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("board.ini").write_text(BOARD)


@pytest.fixture
def ours(capsys):
    return lambda *words: (vela.main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def runs_of_vela(monkeypatch):
    runs = []
    monkeypatch.setattr(stand_in, "run_vela", lambda *a: runs.append(a) or run_vela(*a))
    return runs


def summary_lines(text):
    """Return the summary's lines without their figures, which is what a script matches."""
    lines = text[text.index("Network summary for") :].splitlines()
    return {re.sub(r"\s*[\d.]*\d\b", " N", " ".join(line.split())) for line in lines}


def tables(files):
    return {
        name: list(csv.DictReader(data.decode().splitlines()))
        for name, data in files.items()
        if name.endswith(".csv")
    }


def assert_stands_in(ours, *words):
    words = list(map(str, words))
    theirs, (status, out, err) = run_vela(words, "output"), ours(*words)
    files = {str(path): path.read_bytes() for path in Path("output").iterdir()}
    assert (status, files.keys()) == (0, theirs.files.keys()) and "handed to Vela" not in err
    missing = summary_lines(theirs.output) - summary_lines(out)
    assert {line for line in missing if " N" in line and not line.startswith("NPU:")} == set()
    head = re.search(r"Network summary.*? MHz\n", theirs.output, re.DOTALL)[0]
    assert (
        head in out
        and re.search(r"^CPU operators = .*", theirs.output, re.MULTILINE)[0][:18] in out
    )

    for (name, rows), other in zip(
        sorted(tables(files).items()), sorted(tables(theirs.files).items()), strict=True
    ):
        row, expected = rows[0], other[1][0]
        assert list(row) == list(expected)
        if "summary" in name:
            assert [row[key] for key in SETTINGS] == [expected[key] for key in SETTINGS]
            assert float(row["sram_memory_used"]) <= float(expected["sram_memory_used"])
            for key in ("on_chip_flash_memory_used", "off_chip_flash_memory_used", "nn_macs"):
                assert float(row[key]) == pytest.approx(float(expected[key]), rel=0.05)
            assert [key for key in row if not row[key]] == [
                "passes_before_fusing",
                "total_npu_encoded_weights",
            ]
    (path,) = Path("output").glob("*.tflite")
    assert plan(path).arena.size.total <= plan(theirs.files[str(path)]).arena.size.total


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "flags",
    [
        "",
        f"{U55} --config Arm/vela.ini --system-config Ethos_U55_High_End_Embedded "
        "--memory-mode Shared_Sram --optimise Size --verbose-performance",
        f"{U55} --memory-mode=Sram_Only --opt Performance --verbose-cycle-estimate",
        "--accelerator-config ethos-u55-64 --config board.ini --system-config My_Board "
        "--memory-mode My_Mode",
        f"{U55} --arena-cache-size 60000 --verbose-allocation --show-cpu-operations",
        "--accelerator-config ethos-u65-256",
    ],
)
def test_files_columns_and_lines_are_velas(ours, save, flags):
    assert_stands_in(ours, save(example_model(), "net.v2.tflite"), *flags.split())


def test_so_they_are_with_a_vendors_file(ours, save, vendor_config):
    text = vendor_config.read_text()
    system, mode = (
        re.findall(rf"^\[{kind}\.(\w+)", text, re.MULTILINE)
        for kind in ("System_Config", "Memory_Mode")
    )
    shared = next((name for name in mode if name == "Shared_Sram"), mode[0])
    flags = "--config", vendor_config, "--system-config", system[0], "--memory-mode", shared
    assert_stands_in(ours, save(example_model()), U55, *flags)


@pytest.mark.parametrize(
    ("flags", "strategy"), [((), "Performance"), (("--opt=Size",), "Balanced")]
)
def test_the_bound_spares_a_run_of_vela(ours, save, runs_of_vela, flags, strategy):
    status, out, _ = ours(save(example_model()), U55, *flags, "--verify", "--json", "-")
    report = json.loads(out)
    assert (status, runs_of_vela, report["options"]["optimise"]) == (0, [], strategy)
    assert report["target"]["arena_cache_size"] is None


def test_size_is_smaller_than_balanced_only_to_meet_the_cache_size(ours, save):
    def used(*flags):
        out = ours(save(separable()), U55, "--optimise=Size", *flags, "--json", "-")[1]
        return json.loads(out)["memory"]["Sram"]["used"]

    assert (
        used() == sram(plan(separable(), "ethos-u55-128")) > 8000 >= used("--arena-cache-size=8000")
    )


def listener():
    g = GraphBuilder()
    x = g.conv(g.input((1, 49, 40, 1)), 8, (10, 8), 2)
    return g.model(g.fully_connected(g.reshape(x, (1, 4000)), 4))


@pytest.mark.parametrize("flags", [(), ("--arena-cache-size=256KiB", "--memory-mode=shared_sram")])
def test_the_fastest_plan_is_passed_over_where_it_would_outgrow_velas_arena(ours, save, flags):
    model = listener()
    Path("csv.py").write_text("raise SystemExit('This is no module for Vela.')")
    fastest = sram(plan(model, "ethos-u55-128", Options(optimise="Performance")))
    status, _, err = ours(save(model), U55, *flags)
    theirs = sram(plan(compiled_by_vela(model, optimise="Performance")))
    assert (status, err) == (0, "") and sram(
        plan("output/model_vela.tflite")
    ) <= theirs < fastest / 2


def test_the_bound_holds_where_vela_cannot_be_run(ours, save, monkeypatch):
    monkeypatch.setattr(stand_in, "run_vela", lambda *_: None)
    status, _, err = ours(save(listener()), U55)
    assert status == 0 and "warning: Vela fails on this model" in err
    assert sram(plan("output/model_vela.tflite")) <= 4000 + 1968


def test_a_file_in_sram_counts_with_the_arena(ours, save):
    flags, target = (
        ("--memory-mode", "Sram_Only"),
        load_target("ethos-u55-128", memory_mode="Sram_Only"),
    )
    assert ours(save(listener()), U55, "--optimise=Size", *flags)[0] == 0
    theirs = compiled_by_vela(listener(), "ethos-u55-128", "Size", *flags)
    sizes = [
        plan(file, target).memory["Sram"].total for file in ("output/model_vela.tflite", theirs)
    ]
    assert sizes[0] <= sizes[1]


def test_the_file_is_not_much_larger_than_velas(ours, save):
    g = GraphBuilder()
    model = g.model(g.conv(g.input((1, 4000, 1, 1)), 8, (16, 1), (4, 1)))
    assert ours(save(model), U55)[0] == 0
    size = os.path.getsize("output/model_vela.tflite")
    assert size <= 1.25 * len(compiled_by_vela(model, optimise="Performance")) + 2048


def test_variables_of_the_cpu_are_left_out_as_vela_leaves_them(ours, save):
    assert ours(save(stateful()), U55)[0] == 0
    (row,) = csv.DictReader(next(Path("output").glob("*.csv")).read_text().splitlines())
    assert float(row["sram_memory_used"]) * 1024 == sram(plan("output/model_vela.tflite")) - 256


def test_a_flag_that_only_vela_has_is_velas_to_answer(ours):
    status, out, _ = ours("--api-version")
    assert status == 0 and "Version: " in out and not Path("output").exists()


def assert_bounds_vela(model):
    for strategy, may_cascade in (("Size", True), ("Performance", False)):
        theirs = plan(compiled_by_vela(model, optimise=strategy))
        assert least_vela_arena(model.subgraphs[0], may_cascade) <= sram(theirs)


@settings(max_examples=settings().max_examples // 4)
@given(random_networks())
def test_the_bound_is_never_above_velas_arena(model):
    assert_bounds_vela(model)


def test_nor_for_a_real_model(real_model):
    if not (result := plan(real_model)).is_precompiled:
        assert_bounds_vela(result.model)
    assert least_vela_arena(result.model.subgraphs[0], True) > 0


def test_the_bound_counts_a_skip_and_the_windows_of_a_cascade():
    g = GraphBuilder()
    x = g.input((1, 16, 16, 16))
    skipping = g.model(g.binary("ADD", x, g.conv(g.conv(x, 16), 16))).subgraphs[0]
    assert least_vela_arena(skipping, False) == 3 * 4096
    assert least_vela_arena(bottleneck().subgraphs[0], False) == 2 * 32768
    assert least_vela_arena(bottleneck().subgraphs[0], True) == 2 * 4096 + (3 + 1) * 1024


def many_classes():
    g = GraphBuilder()
    return g.model(g.softmax(g.fully_connected(g.input((1, 2)), 5000)))


@pytest.mark.parametrize(
    ("make", "flag", "reason"),
    [
        (bottleneck, "--cop-format=COP2", "--cop-format COP2 asks for"),
        (bottleneck, "--enable-debug-db", "no debug database"),
        (many_classes, U55, "would leave SOFTMAX on the CPU"),
    ],
)
def test_what_we_cannot_compile_is_handed_to_vela(ours, save, make, flag, reason):
    words = [str(save(make())), flag, "--output-dir", "a/b"]
    status, out, err = ours(*words)
    assert status == 0 and err.startswith("npu-alloc: note: this run was handed to Vela")
    assert reason in err and "Leave" not in err.splitlines()[0]
    theirs = run_vela(words, "a/b")
    assert sorted(f"a/b/{name}" for name in os.listdir("a/b")) == sorted(theirs.files)
    assert out == theirs.output
    for path in Path("a/b").glob("*.tflite"):
        assert path.read_bytes() == theirs.files[str(path)]


def test_a_file_that_may_not_load_is_not_written_where_vela_cannot_take_over(ours, save):
    status, _, err = ours(save(many_classes()), "--verify")
    assert status == 1 and "would leave SOFTMAX on the CPU" in err and "run npu-alloc" in err
    assert not Path("output").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["none.tflite"], "cannot read the model"),
        (["board.ini"], "board.ini"),
        (["model.tflite", "--optimize", "Size"], "See npu-alloc-vela --help"),
        (["model.tflite", "model.tflite"], "one model for an NPU"),
        (["compiled.tflite"], "compiled already"),
    ],
)
def test_bad_input_gets_one_line_and_no_file(ours, save, words, cause):
    save(detector())
    Path("compiled.tflite").write_bytes(compiled_by_vela(detector()))
    status, out, err = ours(*words)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert not Path("output").exists()


def test_the_cpus_operators_are_never_striped(ours, save):
    """A firmware that was built round Vela's file may have no SLICE."""
    model = save(scaled_by_channel())
    assert "SLICE" in compile_model(planned(scaled_by_channel())).kernels
    assert ours(model, U55, "--optimise=Size")[0] == 0
    (graph,) = read_model(Path("output/model_vela.tflite").read_bytes()).subgraphs
    assert {"SLICE", "CONCATENATION"}.isdisjoint(op.kind for op in graph.operators)


@pytest.mark.parametrize("mode", ["Shared_Sram", "Dedicated_Sram"])
def test_a_u85_is_ours_and_needs_no_more_than_velas_chained_kernels(ours, save, mode):
    g = GraphBuilder()
    x = g.conv(g.input((1, 24, 24, 3)), 32)
    model = g.model(g.conv(g.binary("ADD", x, g.conv(x, 32), fused_activation_function="NONE"), 4))
    flags = (
        "--config=Arm/vela.ini",
        "--system-config=Ethos_U85_SYS_DRAM_Mid",
        f"--memory-mode={mode}",
    )
    status, _, err = ours(str(save(model)), "--accelerator-config=ethos-u85-256", *flags)
    assert (status, err) == (0, "")
    target = load_target("ethos-u85-256", memory_mode=mode)
    written = plan(next(Path("output").glob("*.tflite")), target)
    theirs = plan(compiled_by_vela(model, "ethos-u85-256", "Performance", *flags), target)
    assert "npu-alloc" in written.model.description
    assert written.arena.size.total <= theirs.arena.size.total


def test_an_unsound_file_of_velas_is_never_written(ours, save, monkeypatch):
    def refuse(*_):
        raise ModelError("it is unsound")

    monkeypatch.setattr("npu_alloc.cli.stand_in.check_soundness", refuse)
    status, _, err = ours(str(save(many_classes())), U55)
    assert status == 0 and "overwrite each other" in err and "handed to Vela" not in err
