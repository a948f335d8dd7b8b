"""These tests cover what Vela's build scripts pass."""

import csv
import json
import os
from itertools import combinations
from pathlib import Path

import pytest

from npu_alloc.cli.flags import make_parser
from npu_alloc.cli.vela_flags import spelt_out
from tests.support.models import bottleneck
from tools.build_example import example_model

INI = "[System_Config.Mine]\ninherit=System_Config.Ethos_U55_Deep_Embedded\ncore_clock=80e6\n"


@pytest.fixture
def model(save, monkeypatch):
    monkeypatch.chdir(save(bottleneck()).parent)
    Path("my.ini").write_text(INI)
    return "model.tflite"


@pytest.fixture
def velas_flags(capsys):
    vela = pytest.importorskip("ethosu.vela.vela")
    with pytest.raises(SystemExit):
        vela.main(["--help"])
    lines = capsys.readouterr().out.splitlines()
    flags = {line.split()[0] for line in lines if line.startswith("  --")}
    assert len(flags) > 40
    return flags - {"--api-version"} | {"--help"}  # The first is about Vela as a library.


def test_every_flag_and_abbreviation_that_vela_takes_means_the_same(velas_flags):
    ours = make_parser().flags
    for flag in velas_flags:
        for start in (flag[:length] for length in range(3, len(flag) + 1)):
            if [f for f in velas_flags if f.startswith(start)] == [flag] and start != "--max":
                (word,) = spelt_out([start], ours)
                assert [f for f in ours if f.startswith(word)] == [flag], start


@pytest.mark.parametrize(
    "flags",
    [
        ["--recursion-limit=2000"],
        ["--debug-force-regor"],
        ["--enable-debug-db"],
        ["--verbose-graph"],
    ],
)
def test_an_idle_flag_gets_a_note_and_changes_nothing(cli, model, flags):
    status, out, err = cli(model, *flags)
    assert (status, out) == cli(model)[:2]
    assert err.startswith(f"npu-alloc: note: {flags[0].split('=')[0]} is ignored: ")


@pytest.mark.parametrize(
    ("flag", "default", "other"),
    [
        ("--cop-format", "COP1", "COP2"),
        ("--experimental-softmax-int16-neg-exp-range", "10.0", "20"),
    ],
)
def test_only_the_default_of_a_form_is_accepted(cli, model, flag, default, other):
    assert cli(model, flag, default) == cli(model)
    status, _, err = cli(model, flag, other)
    assert status == 2 and f"{flag} {other} asks for" in err


def test_abbreviations_mean_what_they_do_to_vela(cli, model):
    flags = ["--opt", "Performance", "--con=Arm/vela.ini", "--mem", "Sram_Only", "--max-b=1"]
    report = json.loads(cli(model, *flags, "--accel", "ethos-u55-32", "--json", "-")[1])
    assert report["options"]["optimise"] == "Performance"
    assert report["target"]["memory_mode"] == "Sram_Only"


def test_the_configuration_is_listed_as_it_was_resolved(cli, model):
    files = ["--config=Arm/vela.ini", "--config=my.ini", "--config=my.ini"]
    flags = ["--system-config=mine", "--memory-mode=Shared_Sram", "--arena-cache-size=9000"]
    out = cli(model, *files, *flags, "--verbose-config")[1]
    for line in (
        "System Configuration (Mine):\n   core_clock = 80000000\n",
        "   OffChipFlash_clock_scale = 0.0625\n",
        "   constants in OffChipFlash\n",
        "   arena_cache_size = 9000, a target for the arena\n",
    ):
        assert line in out


VELAS_FEATURES = "cascading", "buffering", "ifm-reuse"


def savings(report):
    buffers = [buffer for buffer in report["buffers"] if buffer["type"] == "Scratch"]

    def meet(first, second):
        steps, addresses = (
            [{n for span in b["lifetime"] for n in range(*span)} for b in (first, second)],
            [range(b["offset"], b["offset"] + b["size"]) for b in (first, second)],
        )
        return steps[0] & steps[1] and set(addresses[0]).intersection(addresses[1])

    used = {
        "cascading": report["stripes"],
        "buffering": any("weight" in buffer["purpose"].lower() for buffer in buffers),
        "ifm-reuse": any(meet(*pair) for pair in combinations(buffers, 2)),
    }
    return {feature for feature, is_used in used.items() if is_used}


@pytest.mark.parametrize("feature", VELAS_FEATURES)
def test_each_saving_is_disabled_by_itself(verified, cli, save, feature):
    model = save(example_model())

    def used(*flags):
        reports = [
            json.loads(cli(model, *flags, *strategy, "--json", "-")[1])
            for strategy in (["--optimise=Size"], ["--optimise=Performance", "--verify"])
        ]
        return savings(reports[0]) | savings(reports[1])

    assert used(f"--disable-{feature}") == set(VELAS_FEATURES) - {feature}


def test_the_advice_names_a_disabled_saving(cli, model):
    out = cli(model, "--disable-cascading", "--explain")[1]
    assert "Leave out --disable-cascading" in out and "; no cascading" in out


def test_the_table_of_layers_is_written_under_velas_name(verified, cli, model):
    flags = ("--output-dir=out", "--optimise=Size", "--verbose-performance", "--json", "-")
    passes = json.loads(cli(model, *flags)[1])["performance"]["passes"]
    rows = list(csv.DictReader(Path("out/model_per-layer.csv").read_text().splitlines()))
    assert [row["Name"] for row in rows] == ["wide", "deep", "out"]
    assert [int(row["Op Cycles"]) for row in rows] == [item["cycles"] for item in passes]
    # In channel slices, each row but the outermost two is made for three stripes.
    assert int(rows[0]["MAC Count"]) == (3 * 32 - 2) * 32 * 32 * 3 * 3 * 4
    assert {row["Staging Usage"] for row in rows} == {"6912"}
    assert sum(float(row["Network% (MAC)"]) for row in rows) == pytest.approx(100, abs=0.02)


def test_sections_are_listed_with_no_model(cli, model):
    assert cli("--list-config-files")[:2] == (0, "Available config files:\nArm/vela.ini\n")
    assert cli("--list-configs", "my.ini")[1].splitlines()[1:] == ["   System_Config.Mine"]
    assert "   Memory_Mode.Shared_Sram\n" in cli("--list-configs", "Arm/vela.ini")[1]
    status, _, err = cli("--list-configs", "none.ini")
    assert status == 2 and "none.ini: cannot read" in err


def test_a_look_up_does_not_pass_for_a_build(cli, model):
    status, _, err = cli(model, "--list-config-files", "--output-dir=out")
    assert status == 2 and "--list-config-files plans nothing" in err


@pytest.mark.parametrize("flag", ["--timing", "--disable-cascading"])
def test_a_problem_refuses_velas_flags_by_name(cli, flag):
    assert f"error: {flag} is for a model" in cli("problem.csv", flag)[2]


def test_a_key_that_is_ignored_gets_a_note(cli, model):
    Path("my.ini").write_text(INI + "vendor_option=1")
    status, _, err = cli(model, "--config=Arm/vela.ini", "--config=my.ini", "--system-config=Mine")
    assert status == 0 and "[System_Config.Mine] has the unknown key vendor_option, which" in err


def test_the_operators_are_reported_with_no_model(cli, model):
    assert cli("--supported-ops-report")[0] == 0
    rows = Path("SUPPORTED_OPS.md").read_text().splitlines()
    assert "| `CONV_2D` | yes | yes | `AddConv2D` |" in rows
    assert "| `SVDF` | no | no | `AddSvdf` |" in rows
    assert "| `RESHAPE` | view | view | `AddReshape` |" in rows
    assert "| `CAST` | no | yes | `AddCast` |" in rows
    assert "| `READ_VARIABLE` | no | yes | `AddReadVariable` |" in rows
    assert sorted(os.listdir()) == ["SUPPORTED_OPS.md", model, "my.ini"]
