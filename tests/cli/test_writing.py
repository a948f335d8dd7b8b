"""These tests cover the flags that write and verify a model."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from npu_alloc import InputError, plan
from npu_alloc.backends.ethos_u import codec
from npu_alloc.cli import console
from npu_alloc.report.c_array import array_name
from npu_alloc.target import estimates
from npu_alloc.verify.execution import verifying
from tests.support.models import bottleneck
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

pytestmark = pytest.mark.usefixtures("verified")
U55 = ("--accelerator-config", "ethos-u55-128")


@pytest.fixture
def model(save, monkeypatch):
    monkeypatch.chdir(save(bottleneck(), "net.v2.tflite").parent)
    return "net.v2.tflite"


def test_the_report_is_exact_for_the_file_that_is_written(cli, model):
    status, out, _ = cli(model, *U55, "-o", "out.tflite", "--verify", "--json", "r.json")
    report, size = json.loads(Path("r.json").read_text()), os.path.getsize("out.tflite")
    assert (
        status == 0 and not re.search("estimate$", out, re.MULTILINE) and "Wrote out.tflite" in out
    )
    assert "3 tensors in each of 3 runs, bit for bit" in out and "come on top" in out
    flash = report["memory"]["OffChipFlash"]
    assert (flash["used"], flash["exact"]) == (size, True)
    assert report["compiled"] == {"bytes": size, "kernels": ["ethos-u"]}
    assert report["verification"]["arena_touched"] == report["memory"]["Sram"]["used"]


def test_verify_alone_writes_nothing(cli, model):
    assert cli(model, "--verify")[0] == 0 and os.listdir() == [model]


def test_output_dir_has_velas_names_and_columns(cli, model):
    flags = "--output-dir", "a/b", "--output-format", "tflite", "--cop-format=COP1", "--opt=Size"
    assert cli(model, *U55, *flags)[0] == 0
    summary = "net.v2_summary_Ethos_U55_High_End_Embedded.csv"
    assert sorted(os.listdir("a/b")) == [summary, "net.v2_vela.tflite"]
    (row,) = csv.DictReader(Path("a/b", summary).read_text().splitlines())
    assert (row["network"], row["accelerator_configuration"]) == ("net.v2", "Ethos_U55_128")
    assert (row["memory_mode"], float(row["sram_memory_used"])) == ("Shared_Sram", 6.75)
    size = os.path.getsize("a/b/net.v2_vela.tflite")
    assert float(row["off_chip_flash_memory_used"]) * 1024 == size
    # The first layer is in channel slices, so it makes all but two of its rows three times.
    assert int(row["nn_macs"]) == 32 * 32 * (94 * 9 * 4 + 32 * (9 + 4))
    cycles = int(row["cycles_total"])
    assert cycles >= int(row["cycles_npu"]) >= int(row["nn_macs"]) / 128
    assert float(row["inference_time"]) == cycles / float(row["core_clock"])
    assert float(row["inferences_per_second"]) == pytest.approx(500e6 / cycles)
    assert int(row["sram_total_bytes"]) > 0 == int(row["dram_total_bytes"])
    assert "cycles_total" in row["estimated_columns"]


@pytest.mark.parametrize(("compiler", "suffix"), [("cc", "c"), ("c++", "cc")])
def test_the_c_array_compiles_to_the_aligned_model(cli, model, compiler, suffix):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    assert cli(model, "-o", "out.tflite", "--c-array", f"my-net.{suffix}")[0] == 0
    Path("main.c").write_text(
        "#include <stdio.h>\n"
        "const char odd = 1; extern const unsigned char my_net_tflite[];"
        "extern const size_t my_net_tflite_len;"
        "int main(void) { fwrite(my_net_tflite, 1, my_net_tflite_len, stdout);"
        "return (size_t) my_net_tflite % 16; }"
    )
    subprocess.run([compiler, "-Wall", "-Werror", "-c", f"my-net.{suffix}"], check=True)
    subprocess.run(["cc", "main.c", "my-net.o", "-o", "main"], check=True)
    assert subprocess.check_output(["./main"]) == Path("out.tflite").read_bytes()


@pytest.mark.parametrize(
    ("path", "name"),
    [("a/kws.tflite.cc", "kws_tflite"), ("1 é.h", "model_1_tflite"), (".h", "model_tflite")],
)
def test_any_file_name_gives_an_identifier(path, name):
    assert array_name(path) == name


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-o", "net.v2.tflite"], "would overwrite"),
        (["--c-array", "./net.v2.tflite"], "would overwrite"),
        (["-o", "x", "--json", "./x"], "both write"),
        (["-o", "no/such/x.tflite"], "no such folder"),
        (["-o", "x", "--c-array", "no/such/x.c"], "no such folder"),
        (["-o", "."], "is a folder"),
        (["-o", "new/"], "is a folder"),
        (["-o", "-"], "needs the name of a file"),
        (["--output-dir", "net.v2.tflite"], "no such folder"),
        (["-o", "x", "--max-block-dependency", "4"], "invalid choice"),
        (["--output-dir", "x", "--cop-format", "COP2"], "--cop-format COP2 asks for"),
        (["--output-dir", "x", "--accelerator-config"], "--output-dir needs one accelerator"),
        (["--verify", "--accelerator-config"], "--verify needs one accelerator"),
    ],
)
def test_bad_usage_gets_one_line_and_changes_nothing(cli, model, flags, cause):
    before = Path(model).read_bytes()
    status, out, err = cli(model, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert os.listdir() == [model] and Path(model).read_bytes() == before


def test_a_link_to_the_input_is_not_written_through(cli, model):
    os.symlink(model, "link")
    assert "would overwrite" in cli(model, "-o", "link")[2]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_no_file_is_replaced_unless_all_can_be_written(cli, model):
    Path("out.tflite").write_text("old")
    status, _, err = cli(model, "-o", "out.tflite", "--c-array", "/dev/full")
    assert status == 2 and "No space left" in err
    assert Path("out.tflite").read_text() == "old" and len(os.listdir()) == 2


def test_a_failed_gate_writes_the_report_but_not_the_model(cli, model):
    status, _, err = cli(model, "-o", "out.tflite", "--max", "Sram=1K", "--json", "r.json")
    assert status == 1 and "the model was not written" in err
    assert sorted(os.listdir()) == [model, "r.json"]


def test_an_estimate_in_the_baseline_is_pointed_out(cli, model):
    cli(model, "--json", "old.json")
    err = cli(model, "-o", "out.tflite", "--baseline", "old.json", "--tolerance", "50%")[2]
    assert "OffChipFlash is exact here but not in the baseline" in err


def test_a_mismatch_exits_with_3_and_writes_nothing(cli, model, monkeypatch):
    encode = codec.order_and_compress
    monkeypatch.setattr(
        codec,
        "order_and_compress",
        lambda weights, *rest: encode(weights // 2 if len(weights) == 4 else weights, *rest),
    )
    status, out, err = cli(model, "-o", "out.tflite", "--verify")
    assert (status, out, os.listdir()) == (3, "", [model])
    assert "CONV_2D #2 is the first to differ" in err


def test_a_long_verification_shows_progress(cli, model, monkeypatch):
    """A stage is told even if it starts at once after another, and then says no more."""
    told, say, verify = threading.Event(), console.say, verifying._simulate

    def telling(label, message):
        say(label, message)
        if "simulating run 3 of 3" in message:
            told.set()

    def slowly(*arguments):
        return verify(*arguments), told.wait(60)

    monkeypatch.setattr(console, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(console, "say", telling)
    monkeypatch.setattr(verifying, "_simulate", lambda *arguments: slowly(*arguments)[0])
    assert "simulating run 3 of 3" in cli(model, "--verify")[2]
    assert cli(model, "-o", "out.tflite", "--optimise", "Performance")[2] == ""


def test_writing_a_slow_plan_says_how_slow(cli, model):
    report = json.loads(cli(model, *U55, "--json", "-")[1])
    factor = report["smallest"]["cycles"] / report["fastest"]["cycles"]
    assert cli(model, *U55, "-o", "out.tflite")[2] == ""
    status, _, err = cli(model, *U55, "-o", "out.tflite", "--optimise=Size")
    assert status == 0 and f"note: this plan is an estimated {factor:.1f} times slower" in err
    assert cli(model, *U55)[2] == cli(model, *U55, "-o", "out.tflite", "--max", "Sram=32K")[2] == ""


def test_a_file_that_outgrows_its_estimate_is_planned_again(cli, model, monkeypatch):
    monkeypatch.setattr(estimates, "FILE_BYTES", -2000)
    budget = plan(model, U55[1]).memory["OffChipFlash"].used
    assert cli(model, *U55, "-o", "out.tflite")[0] == 0 and os.path.getsize("out.tflite") > budget
    status, out, _ = cli(model, *U55, "-o", "out.tflite", "--max", f"OffChipFlash={budget}")
    assert status == 0 and os.path.getsize("out.tflite") <= budget and f"{budget:,} (" in out


def test_verifying_gets_the_time_limit_or_the_default(cli, model, save, monkeypatch):
    seen = []

    def refuse(*_, progress, **keywords):
        seen.append(keywords)
        raise InputError("that is enough.")

    for name in ("verify_model", "verify_shared"):
        monkeypatch.setattr(f"npu_alloc.verify.execution.verifying.{name}", refuse)
    for run in ([model], [model, save(bottleneck(16)), "--shared-arena"]):
        for flags in ([], ["--verify-time-limit", "2.5"]):
            assert cli(*run, *U55, "--verify", *flags)[0] == 2
    assert seen == [{"time_limit": 20}, {"time_limit": 2.5}] * 2


def test_without_the_encoder_it_still_plans_and_says_how_to_install_it(model):
    script = "import sys; sys.modules['ethosu'] = None; import npu_alloc.__main__"
    base = [sys.executable, "-c", script, model]
    assert subprocess.run(base, capture_output=True).returncode == 0
    result = subprocess.run([*base, "-o", "x"], capture_output=True, text=True)
    assert result.returncode == 2 and 'pip install ".[ethos-u]"' in result.stderr


def test_the_file_does_not_depend_on_the_hash_seed_and_the_encoder_is_silent(model):
    for seed in ("1", "2"):
        run = [sys.executable, "-m", "npu_alloc", model, "-o", seed, "--json", "-"]
        json.loads(subprocess.check_output(run, env={**os.environ, "PYTHONHASHSEED": seed}))
    assert Path("1").read_bytes() == Path("2").read_bytes()


def test_a_compiled_model_is_reported_for_its_own_target_and_no_other(cli, model):
    first = cli(model, "--accelerator-config", "ethos-u65-512", "-o", "out.tflite", "--json", "-")
    again = cli("out.tflite", "--json", "-")
    reports = [json.loads(result[1]) for result in (first, again)]
    used = [{area: use["used"] for area, use in report["memory"].items()} for report in reports]
    assert used[0] == used[1] and reports[1]["target"]["accelerator_config"] == "ethos-u65-512"
    status, _, err = cli("out.tflite", *U55)
    assert status == 2 and "compiled for ethos-u65-512, and will not run on ethos-u55-128" in err
    assert "compiled already" in cli("out.tflite", "-o", "twice.tflite")[2]


def test_a_missing_kernel_is_a_warning_that_names_the_operator(cli, save):
    g = GraphBuilder()
    x = g.apply("CAST", g.input((4,), DataType.UINT8), dtype=DataType.FLOAT32)
    status, _, err = cli(save(g.model(x)))
    assert status == 0 and "no kernel for CAST from uint8 to float32 (CAST #0)" in err


def test_a_file_with_a_dedicated_cache_says_what_the_driver_must_be_given(cli, model):
    flags = "--accelerator-config=ethos-u65-256", "-o", "out.tflite", "--header", "m.h"
    out = cli(model, *flags)[1]
    size = int(re.search(r"M_CACHE_BYTES (\d+)u", Path("m.h").read_text())[1])
    assert size and f"needs {size:,} B: give ethosu_init" in out
    assert "ethosu_init" not in cli(model, *flags, "--memory-mode=Shared_Sram")[1]
