"""The commands take a TOSA graph as they take a TFLite model."""

import json

import pytest

from npu_alloc import vela
from tests.support.tosa import built
from tflite_frontend import read_model

U55 = "--accelerator-config", "ethos-u55-128"


def network(channels=16):
    def layers(g, x):
        return g.conv(g.conv(g.transpose(x, (0, 2, 3, 1)), channels), 4, (3, 3), (2, 2))

    return built(layers, (1, 3, 16, 16))


@pytest.fixture
def graph(tmp_path, monkeypatch, tosa_reference):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "net.tosa").write_bytes(network())
    return path


def test_every_report_is_written(cli, graph):
    reports = (
        "--json",
        "r.json",
        "--html",
        "r.html",
        "--markdown",
        "r.md",
        "--export-problem",
        "r.csv",
    )
    status, out, err = cli(
        graph, *U55, "--output-dir", "o", "--verify", "--verbose-all", "--explain", *reports
    )
    assert (status, err) == (0, "")
    assert "against the TOSA reference model" in out and "CONV2D #1" in out
    assert "TFLite Micro" not in out + graph.with_name("r.html").read_text()
    report = json.loads(graph.with_name("r.json").read_text())
    sram = report["memory"]["Sram"]
    assert report["target"]["output_format"] == "raw" and report["arena"]["exact"]
    assert report["arena"]["total"] == sram["total"] == sram["used"]
    assert f"a scratch of {sram['used']:,} B" in out
    assert graph.with_name("o").joinpath("net_vela.npz").exists()


def test_the_name_of_the_output_chooses_its_format(cli, graph):
    assert cli(graph, *U55, "-o", "net.tflite", "--verify", "--header", "net.h")[0] == 0
    (operator,) = read_model(graph.with_name("net.tflite").read_bytes()).subgraphs[0].operators
    assert operator.custom_code == "ethos-u"
    assert cli(graph, *U55, "-o", "net.bin")[0] == 0
    assert graph.with_name("net.bin").read_bytes().startswith(b"PK")


def test_a_budget_holds_the_scratch_exactly(cli, graph):
    _, out, _ = cli(graph, *U55, "--optimise", "Size", "--json", "-")
    least = json.loads(out)["memory"]["Sram"]["used"]
    assert cli(graph, *U55, "--max", f"Sram={least}")[0] == 0
    assert cli(graph, *U55, "--max", f"Sram={least - 16}")[0] == 1


def test_a_baseline_names_the_layer_that_grew_and_holds_the_format(cli, graph):
    gate = graph, *U55, "--baseline", "sizes.json"
    assert cli(*gate, "--update-baseline")[0] == cli(*gate)[0] == 0
    status, _, err = cli(*gate, "--output-format", "tflite")
    assert status == 2 and "--output-format raw, not tflite" in err
    graph.write_bytes(network(48))
    status, _, err = cli(*gate)
    assert status == 1 and "CONV2D #1" in err


def test_a_rule_can_name_a_tensor_of_the_file(cli, graph):
    graph.with_name("board.toml").write_text('[[rule]]\nname = "input_1"\noffset = 4096\n')
    status, out, _ = cli(graph, *U55, "--constraints", "board.toml", "--verify", "--json", "-")
    assert status == 0
    assert [b["offset"] for b in json.loads(out)["buffers"] if b["name"] == "input_1"] == [4096]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--accelerator-config", "cpu"), "TFLite Micro cannot run a TOSA graph"),
        (("--ignore-ops", "ADD"), "--ignore-ops is for a TFLite model"),
        (("--stream-input",), "--stream-input is for a TFLite model"),
        (("--header", "net.h"), "--header is for TFLite Micro"),
        (("--c-array", "net.c"), "--c-array is for TFLite Micro"),
        (("--cop-format", "COP2"), "--cop-format COP2 asks for a form"),
        (("--separate-io-regions",), "--separate-io-regions asks for a form"),
        (("--output-format", "elf"), "unknown output format 'elf'"),
    ],
)
def test_a_flag_that_cannot_apply_is_refused(cli, graph, flags, cause):
    status, _, err = cli(graph, "-o", "out", *flags)
    assert status == 2 and cause in err and len(err.splitlines()) == 1
    assert [path.name for path in graph.parent.iterdir()] == [graph.name]


def test_the_comparison_says_why_the_cpu_is_left_out(cli, graph):
    status, out, _ = cli(graph, "--accelerator-config")
    assert status == 0 and "ethos-u65-512" in out and "cannot run a TOSA graph" in out


@pytest.mark.parametrize(("flags", "suffix"), [([], "tflite"), (["--output-format=raw"], "npz")])
def test_the_stand_in_writes_the_file_that_vela_would(graph, capsys, flags, suffix):
    assert vela.main([str(graph), *U55, *flags]) == 0
    assert "Compiled by npu-alloc" in capsys.readouterr().out
    assert graph.with_name("output").joinpath(f"net_vela.{suffix}").exists()
