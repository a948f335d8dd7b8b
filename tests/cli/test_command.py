import json
import os
import re
import subprocess
import sys

import pytest

from npu_alloc import plan, read_problem
from npu_alloc.allocators.problem import Answer
from npu_alloc.allocators.registry import ALLOCATORS
from tests.support.models import bottleneck
from tools.build_example import example_model

U55 = ("--accelerator-config", "ethos-u55-128")
SMALLEST = 6912
IN_ALL = plan(bottleneck()).ends[0].total["Sram"]


@pytest.fixture
def model(save):
    return save(bottleneck())


def report_of(cli, *arguments):
    status, out, _ = cli(*arguments, "--json", "-")
    assert status == 0
    return json.loads(out)


def test_a_vela_command_line_works_unchanged(cli, model):
    status, out, err = cli(
        "--accelerator-config=ethos-u55-128",
        "--config=Arm/vela.ini",
        *("--system-config", "Ethos_U55_High_End_Embedded", "--memory-mode", "Shared_Sram"),
        *("--optimise", "Size", "--tensor-alloc", "greedy", "--max-block-dependency", "2"),
        *("--verbose-performance", "--disable-chaining"),
        model,
    )
    assert status == 0 and "Total SRAM used 6.75 KiB" in out
    assert "--disable-chaining is ignored" in err and "Traffic in bytes" in out
    assert os.listdir(model.parent) == [model.name]


def test_json_on_standard_output_stands_alone(cli, model):
    status, out, err = cli(model, *U55, "--json", "-", "--verbose-all", "--verbose-progress")
    assert (status, json.loads(out)["smallest"]["used"]["Sram"]) == (0, SMALLEST)
    assert "Tensor Allocation for Sram" in err and "verifying" in err


def test_a_pattern_that_the_shell_left_alone_is_expanded(cli, save, model):
    exact = save(bottleneck(16), "[m]odel.tflite")
    assert list(report_of(cli, model.with_name("*.tflite"))["models"]) == [exact.name, model.name]
    assert report_of(cli, exact)["model"] == exact.name
    assert "*.lite: cannot read" in cli(model.with_name("*.lite"))[2]


def test_a_name_that_is_not_utf_8_is_escaped_in_every_report(cli, model):
    model.write_bytes(model.read_bytes().replace(b"deep", b"d\xffep"))
    paths = {flag: model.with_name(f"{flag}.csv") for flag in ("export-problem", "html", "junit")}
    assert cli(model, *(f"--{flag}={path}" for flag, path in paths.items()))[0] == 0
    assert paths["export-problem"].read_bytes().isascii()
    assert "d\udcffep" in [buffer.name for buffer in read_problem(paths["export-problem"]).buffers]


def test_cpu_operators_are_listed_with_their_reasons(cli, model):
    _, out, _ = cli(model, "--ignore-ops", "CONV_2D,ADD", "--show-cpu-operations")
    assert "CONV_2D #2 -> 'out'\n    Reason: --ignore-ops names it" in out
    assert "CPU operators = 2 (66.7%)" in out


@pytest.mark.parametrize(
    ("flags", "strategy"),
    [
        ((), "Balanced"),
        (("--max", "OffChipFlash=1M"), "Balanced"),
        (("--max-cycles", "1e6"), "Balanced"),
        (("--max", "sram=1M"), "Performance"),
        (("--arena-cache-size", "0x100000"), "Performance"),
        (("--arena-cache-size", "1M", "--optimise", "size"), "Size"),
    ],
)
def test_the_default_strategy_follows_the_sram_limit(cli, model, flags, strategy):
    assert report_of(cli, model, *U55, *flags)["options"]["optimise"] == strategy


@pytest.mark.parametrize("size", ["10240", "0x2800", "10KiB", "10k", "10 KB"])
def test_a_budget_is_a_size_in_any_form(cli, model, size):
    assert report_of(cli, model, "--max", f"Sram={size}")["memory"]["Sram"]["capacity"] == 10240


def test_a_budget_that_is_just_met_passes(cli, model):
    use = report_of(cli, model, "--max", f"Sram={IN_ALL}")["memory"]["Sram"]
    assert (use["used"], use["total"]) == (SMALLEST, IN_ALL)
    assert use["besides"] == {"runtime": IN_ALL - SMALLEST}


def test_each_missed_budget_is_named_with_its_excess(cli, model, tmp_path):
    budgets = "--max", f"Sram={IN_ALL - 1}", "--max", "OffChipFlash=10", "--max", "Sram=1M"
    status, _, err = cli(model, *budgets, "--json", tmp_path / "report.json")
    assert status == 1 and (tmp_path / "report.json").exists()
    assert "Sram is over budget by 1 B" in err and "No plan found" in err
    assert "OffChipFlash is over budget" in err and "an estimated" in err


def test_a_missed_budget_gives_the_smallest_plan_and_what_holds_it_up(cli, model):
    status, out, err = cli(model, "--max", "Sram=4K")
    assert status == 1 and "Total SRAM used 6.75 KiB" in out
    assert "CONV_2D #0 to CONV_2D #2 holds it up, with 6,912 B live, of which 'in' takes" in err


def test_a_flash_budget_buys_fewer_stripes_with_sram(cli, model):
    ends = report_of(cli, model)
    most, least = (ends[end]["used"]["OffChipFlash"] for end in ("smallest", "fastest"))
    budget = "--max", f"OffChipFlash={(most + least) // 2}"
    memory = report_of(cli, model, *budget, "--optimise=Size")["memory"]
    assert SMALLEST < memory["Sram"]["used"] < ends["fastest"]["used"]["Sram"] // 2
    status, _, err = cli(model, *budget, "--max", f"Sram={IN_ALL}")
    assert status == 1 and "less SRAM takes more flash" in err


def test_a_sweep_lists_plans_that_each_budget_then_gives(cli, model):
    report = report_of(cli, model, *U55, "--sweep")
    sizes, cycles = zip(*((p["total"]["Sram"], p["cycles"]) for p in report["sweep"]), strict=True)
    assert len(sizes) > 4 and list(sizes) == sorted(set(sizes))
    assert list(cycles) == sorted(set(cycles), reverse=True)
    assert (report["sweep"][0], report["sweep"][-1]) == (report["smallest"], report["fastest"])
    out = cli(model, *U55, "--sweep")[1]
    for size, count in zip(sizes, cycles, strict=True):
        assert re.search(rf" {size:,} .* {count:,} ", out)
        flag = f"--max-cycles={count}" if count == cycles[-1] else f"--max=Sram={size}"
        chosen = report_of(cli, model, *U55, flag)
        assert (chosen["memory"]["Sram"]["total"], chosen["performance"]["cycles"]) == (size, count)
    assert cycles[-2] <= cycles[-1] * 1.02 and "for the fastest its cycles" in out


@pytest.mark.parametrize(
    ("is_terminal", "variables", "has_colour"),
    [(True, {}, True), (False, {}, False), (True, {"NO_COLOR": "1"}, False)],
)
def test_the_schedule_is_in_colour_on_a_terminal(
    cli, model, monkeypatch, is_terminal, variables, has_colour
):
    monkeypatch.setattr(os, "environ", {"TERM": "xterm", **variables})
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert ("\x1b[" in cli(model, "--verbose-schedule")[1]) == has_colour


def test_a_missed_target_only_warns(cli, model):
    status, _, err = cli(model, "--arena-cache-size", "6720")
    assert status == 0 and "by 192 B" in err and "--max Sram=6720" in err


def test_a_budget_for_an_unused_area_warns(cli, model):
    assert "--max Dram has no effect" in cli(model, "--max", "Dram=1")[2]


@pytest.mark.parametrize("flag_first", [False, True])
def test_no_name_compares_every_accelerator(cli, model, flag_first):
    status, out, _ = cli(*[model, "--accelerator-config"][:: -1 if flag_first else 1])
    rows = [line.split() for line in out.splitlines() if line.startswith("ethos-")]
    assert status == 0 and len(rows) == 11
    assert (rows[2][0], rows[2][4], rows[10][4]) == ("ethos-u55-128", "15,280", "65,536")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--accelerator-config", "--json", "r.json"], "--json needs one accelerator"),
        (["--accelerator-config", "--max", "Sram=1"], "--max needs one accelerator"),
        (["--accelerator-config", "--baseline", "r.json"], "--baseline needs one accelerator"),
        (["--accelerator-config", "ethos-u55-129"], "Did you mean ethos-u55-128?"),
        (["--memory-mode", "Shared"], "Did you mean Shared_Sram?"),
        (["--memory-mode", "Dedicated_Sram"], "must be in Sram or Dram"),
        (["--config", "missing.ini"], "missing.ini: cannot read"),
        (["--tensor-allocator", "best"], "unknown allocator"),
        (["--optimize", "Size"], "did you mean --optimise?"),
        (["--verify-time-limit", "5"], "--verify-time-limit needs --verify"),
        (["--verify", "--verify-time-limit", "0"], "seconds above 0"),
        (["--verify", "--verify-time-limit", "nan"], "seconds above 0"),
        (["--max", "256K"], "names no area"),
        (["--max", "Sram=-1"], "not a size"),
        (["--max", "Flash=1"], "unknown memory area"),
        (["--cpu-tensor-alignment", "24"], "power of two"),
        (["--cpu-tensor-alignment", "4294967296"], "to 65536"),
        (["--accelerator-config", "--memory-mode", "Shared"], "Did you mean Shared_Sram?"),
        (["--separate-io-regions"], "does not write"),
        (["--hillclimb-max-iterations", "-1"], "0 or more"),
        (["--ignore-ops", "CONV2D"], "Did you mean CONV_2D?"),
        (["--tolerance", "1%"], "needs --baseline"),
        (["--baseline", "r.json", "--tolerance", "a bit"], "not a tolerance"),
        (["--json", "no/such/r.json"], "cannot write"),
        (["--json", "."], "cannot write"),
        (["--json", "model.tflite"], "would overwrite"),
    ],
)
def test_bad_usage_gets_one_line_and_changes_nothing(cli, model, monkeypatch, flags, cause):
    monkeypatch.chdir(model.parent)
    before = model.read_bytes()
    status, out, err = cli(model, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert os.listdir() == [model.name] and model.read_bytes() == before


def test_a_faulty_allocator_is_caught_and_nothing_is_written(cli, model, tmp_path, monkeypatch):
    monkeypatch.setitem(ALLOCATORS, "Greedy", lambda p, _: Answer((0,) * len(p.buffers)))
    status, out, err = cli(model, "--tensor-allocator", "Greedy", "--json", tmp_path / "r.json")
    assert (status, out) == (3, "") and "overlap" in err
    assert not (tmp_path / "r.json").exists()


def test_the_plan_does_not_depend_on_the_hash_seed(save):
    command = [sys.executable, "-m", "npu_alloc", save(example_model()), "--json", "-"]
    command += ["--accelerator-config", "ethos-u65-256", "--arena-cache-size", "9000"]
    reports = {
        subprocess.check_output(command, env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in ("1", "2")
    }
    assert len(reports) == 1


def test_a_comparison_names_the_accelerators_that_the_flags_do_not_suit(cli, model):
    status, out, _ = cli(model, "--accelerator-config", "--memory-mode", "Dedicated_Sram")
    assert status == 0 and sum(line.startswith("ethos-") for line in out.splitlines()) == 7
    assert "No plan for ethos-u55-32, ethos-u55-64, ethos-u55-128, ethos-u55-256:" in out


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_not_taken_for_a_missed_budget(model):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "npu_alloc", model]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
