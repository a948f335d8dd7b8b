"""The gate holds time as well as bytes, and its reports tell of every way in which a run ends."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from npu_alloc import format_report
from tests.support.markdown import rendered
from tests.support.models import bottleneck, detector, planned
from tflite_frontend.model.builder import GraphBuilder

GATE = ("--optimise=Size", "--baseline", "sizes.json")
REPORTS = ("--markdown", "r.md", "--junit", "r.xml")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filtered(kernel=3, on_cpu=0):
    g = GraphBuilder()
    x = g.conv(g.input((1, 32, 32, 8)), 8, kernel)
    for _ in range(on_cpu):
        x = g.conv(g.apply("Mine", x), 8, 1)
    return g.model(x)


def junit():
    return ElementTree.parse("r.xml").getroot()


def markdown():
    return "".join(rendered(Path("r.md").read_text()).itertext())


@pytest.mark.parametrize(
    ("tolerances", "status"),
    [
        (["4KiB"], 1),
        (["1M"], 1),
        (["900%"], 0),
        (["900%", "cycles=50%"], 1),
        (["1M", "Cycles=900%"], 0),
    ],
)
def test_a_slower_model_fails_whatever_its_bytes(cli, save, tolerances, status):
    assert cli(save(filtered()), *GATE, "--update-baseline")[0] == 0
    result = cli(save(filtered(5)), *GATE, *(f"--tolerance={text}" for text in tolerances))
    assert result[0] == status and "Sram grew" not in result[2]
    assert ("The NPU's cycles grew" in result[2]) == bool(status)


@pytest.mark.parametrize(
    ("growth", "flags", "status"),
    [
        (1.04, (), 0),
        (1.04, ("--tolerance=1%",), 0),
        (1.06, (), 1),
        (1.01, ("--tolerance=Cycles=0",), 1),
    ],
)
def test_time_has_a_tolerance_of_its_own(cli, save, growth, flags, status):
    assert cli(model := save(filtered()), *GATE, "--update-baseline")[0] == 0
    document = json.loads(Path("sizes.json").read_text())
    stored = document["models"]["model.tflite"]["performance"]
    stored["cycles"] = int(stored["cycles"] / growth)
    Path("sizes.json").write_text(json.dumps(document))
    assert cli(model, *GATE, *flags)[0] == status


def test_time_is_not_gated_where_work_has_moved_to_the_npu(cli, save):
    model = save(filtered())
    assert cli(model, *GATE, "--update-baseline", "--ignore-ops=CONV_2D")[0] == 0
    Path("sizes.json").write_text(Path("sizes.json").read_text().replace('["CONV_2D"]', "[]"))
    status, _, err = cli(model, *GATE, "--tolerance=1M")
    assert status == 0 and "Operators have moved to the NPU" in err


def test_times_say_what_they_leave_out_and_the_calls_are_counted(cli, save):
    scope = "Times are the NPU's alone, in 3 calls, without the 2 CPU operators."
    result = planned(filtered(on_cpu=2))
    assert format_report(result, verbose_performance=True).count(scope) == 2
    assert ", 1 NPU call;" in format_report(planned(filtered()))
    model = save(filtered(on_cpu=2))
    performance = json.loads(cli(model, "--html", "p.html", "--json", "-")[1])["performance"]
    assert (performance["npu_calls"], performance["cpu_operators_left_out"]) == (3, 2)
    assert "in 3 calls, without the 2 CPU operators" in Path("p.html").read_text()
    assert "without the 2 CPU operators" in cli(model, "--max-cycles=1")[2]
    pytest.importorskip("ethosu.vela")
    assert (
        cli(model, "-o", "out.tflite")[0] == 0 and scope in cli("out.tflite", "--html", "q.html")[1]
    )


def test_a_run_that_writes_no_model_says_so(cli, save):
    out = cli(model := save(filtered()), "--json", "r.json")[1]
    assert out.endswith("No model was written. To get one, add -o FILE.tflite.\n")
    assert "verif" not in out.lower()
    assert "add --output-dir DIR" in cli(model, save(filtered(), "b.tflite"))[1]
    assert "No model" not in cli(model, "--accelerator-config=cpu", "-o", "out.tflite")[1]


def test_one_bad_model_does_not_stop_the_others(verified, cli, save):
    names = [f"{name}.tflite" for name in ("broken", "fine", "grown", "new")]
    for name in names:
        save(detector(), name)
    assert cli(*names[:3], *GATE, "--update-baseline")[0] == 0
    stored = Path("sizes.json").read_bytes()
    save(detector(64), names[2]), Path(names[0]).write_text("not a model")
    status, out, err = cli(*names, *GATE, *REPORTS, "--output-dir=out", "--json=r.json")
    assert status == 2 and "grown.tflite: Sram grew" in err and "no entry for new.tflite" in err
    assert "error: broken.tflite: " in err and "fine.tflite on ethos-u55-256" in out
    assert [path.name for path in Path("out").glob("*.tflite")] == ["fine_vela.tflite"]
    report = json.loads(Path("r.json").read_text())
    assert (list(report["models"]), list(report["errors"])) == (names[1:3], names[::3])
    assert "3 of 4 models failed" in markdown() and "no entry for new.tflite" in markdown()
    assert [s.get("name") for s in junit() if s.get("errors") == "1"] == names[::3]
    assert cli(*names, *GATE, "--update-baseline")[0] == 2
    assert Path("sizes.json").read_bytes() == stored


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["none.tflite"], 2, "cannot read the model"),
        (["model.tflite", "--baseline", "none.json"], 2, "no such baseline"),
        (["model.tflite", "--memory-mode", "<&>"], 2, "<&>"),
        (["model.tflite", "--no-such-flag"], 2, "unrecognised arguments"),
        (["model.tflite", "-o", "no/folder.tflite"], 2, "no such folder"),
        (["model.tflite", "--constraints", "tiny.toml"], 1, "no plan found that fits"),
    ],
)
def test_the_reports_are_written_however_a_run_ends(cli, save, words, status, cause):
    Path("tiny.toml").write_text('[memory.SRAM]\nrole = "arena"\nsize = 4200')
    assert cli(save(bottleneck()), *REPORTS)[0] == 0
    assert cli(*words, *REPORTS)[0] == status
    assert "the run failed" in markdown() and cause in markdown()
    (fault,) = junit().iterfind(f".//{'error' if status == 2 else 'failure'}")
    assert cause in fault.get("message")
    assert cli(*words, "--markdown", "-")[1] == Path("r.md").read_text()


def test_so_they_are_under_abbreviated_flags(cli):
    assert cli("none.tflite", "--ma", "2", "--mark", "r.md", "--jun=r.xml")[0] == 2
    assert "the run failed" in markdown() and junit().get("errors") == "1"


def test_an_error_that_is_no_models_own_is_told_once_and_blames_none(cli, save):
    status, _, err = cli(save(filtered()), save(filtered(), "b.tflite"), "--system-config=Nope")
    assert (status, err.count("\n")) == (2, 1) and ".tflite" not in err


def test_a_size_is_no_tolerance_for_time(cli, save):
    status, _, err = cli(save(filtered()), *GATE, "--update-baseline", "--tolerance=Cycles=4KiB")
    assert status == 2 and "no tolerance for time" in err


def test_the_report_of_an_error_replaces_no_input(cli, save):
    data = (model := save(bottleneck())).read_bytes()
    assert cli("--junit", model)[0] == cli(model, "--markdown=model.tflite")[0] == 2
    assert model.read_bytes() == data


def test_the_reports_show_warnings_and_an_entry_with_no_model(cli, save):
    g = GraphBuilder()
    lacking = save(g.model(g.apply("SIGN", g.conv(g.input((1, 8, 8, 4)), 8))), "a.tflite")
    assert cli(lacking, save(detector(), "gone.tflite"), *GATE, "--update-baseline")[0] == 0
    status, _, err = cli(lacking, *GATE, *REPORTS)
    skipped = " ".join(case.get("message") for case in junit().iterfind(".//skipped"))
    for text in (err, markdown(), skipped):
        assert "no kernel for SIGN" in text and "also holds gone.tflite" in text
    assert status == 0 and "1 model passed, with 1 warning" in markdown()
