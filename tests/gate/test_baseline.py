import difflib
import json
import os
import re
from pathlib import Path

import pytest

import npu_alloc
from tests.support.models import bottleneck, detector, planned
from tflite_frontend.model.builder import GraphBuilder

GATE = ("--baseline", "sizes.json")
STORE = (*GATE, "--update-baseline")
FILE = Path("sizes.json")


@pytest.fixture
def model(save, cli, monkeypatch):
    monkeypatch.chdir(save(bottleneck()).parent)
    assert cli("model.tflite", *STORE)[0] == 0
    return "model.tflite"


def edit(change):
    document = json.loads(FILE.read_text())
    change(document["models"]["model.tflite"])
    FILE.write_text(json.dumps(document), "utf-16")


@pytest.mark.parametrize(
    ("tolerances", "status"),
    [
        *[([size], 1) for size in ("0", "1%", "17.39%", "1023", "OffChipFlash=1M")],
        *[([size], 0) for size in ("17.4%", "1KiB", "sram=18%")],
        (["50%", "Sram=1023"], 1),
        (["Sram=1K", "0"], 0),
    ],
)
def test_growth_fails_beyond_the_tolerance(cli, model, tolerances, status):
    assert cli(model, *STORE, "--optimise=Size")[0] == 0
    edit(lambda entry: entry["memory"]["Sram"].update(used=6912 - 1024))
    result = cli(model, *GATE, "--optimise=Size", *(f"--tolerance={text}" for text in tolerances))
    assert result[0] == status
    assert ("Sram grew by 1,024 B (17.4%)" in result[2]) == bool(status)


def test_a_report_is_a_baseline_and_a_smaller_model_passes(cli, save, model):
    assert cli(model, "--json", "report.json")[0] == 0
    assert cli(model, "--baseline", "report.json")[::2] == (0, "")
    status, _, err = cli(save(bottleneck(8), "small.tflite"), "--baseline", "report.json")
    assert status == 0 and "no entry of its own, so it is compared with model.tflite" in err
    assert cli(save(bottleneck(48)), "--baseline", "report.json")[0] == 1


def test_flash_that_grows_names_the_constants(cli, save, model):
    status, _, err = cli(save(bottleneck(channels=64)), *GATE, "--tolerance", "Sram=1M")
    assert status == 1 and "OffChipFlash grew" in err and "Sram grew" not in err
    assert "The constants of CONV_2D #0 'wide' take about" in err


def test_a_pad_that_takes_no_bytes_is_not_blamed(cli, save, model):
    def padded(depth):
        g = GraphBuilder()
        x = g.pad(g.conv(g.input((1, 8, 8, 1)), depth), [(0, 0), (1, 1), (1, 1), (0, 0)])
        return save(g.model(g.conv(x, 1, padding="VALID")))

    assert cli(padded(16), *STORE)[0] == 0
    status, _, err = cli(padded(32), *GATE)
    assert status == 1 and "CONV_2D #0" in err and "PAD" not in err


def two_layers(*windows):
    """The NPU cannot average a padded window of more than 8."""
    g = GraphBuilder()
    x = g.input((1, 8, 8, 16))
    for number, kernel in enumerate(windows):
        x = g.pool("AVERAGE_POOL_2D", x, kernel, 1, "SAME")
        x = g.conv(x, 16 + number, name=f"layer_{number}")
    return g.model(x)


@pytest.mark.parametrize("stored", [(3, 3), (3, 9)])
def test_an_operator_that_leaves_the_npu_fails_even_if_another_joins_it(cli, save, model, stored):
    assert cli(save(two_layers(*stored)), *STORE)[0] == 0
    status, _, err = cli(save(two_layers(9, 3)), *GATE, "--tolerance", "1M")
    assert status == 1 and "1 more operator is off the NPU" in err
    assert "AVERAGE_POOL_2D #0" in err and "ran on the NPU; now " in err


@pytest.mark.parametrize(
    ("flags", "difference"),
    [
        (["--accelerator-config", "ethos-u55-64"], "ethos-u55-256, not ethos-u55-64"),
        (["--memory-mode", "Sram_Only"], "--memory-mode Shared_Sram, not Sram_Only"),
        (["--optimise", "Performance"], "--optimise Balanced, not Performance"),
        (["--ignore-ops", "ADD"], "--ignore-ops unset, not ADD"),
        (["--max", "Sram=1M"], "--max unset, not Sram=1048576"),
    ],
)
def test_other_settings_are_refused_until_they_are_stored(cli, model, flags, difference):
    status, out, err = cli(model, *GATE, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and difference in err
    status, _, err = cli(model, *STORE, *flags)
    assert status == 0 and difference in err and cli(model, *GATE, *flags)[0] == 0


def test_a_budget_that_leaves_the_plan_as_it_was_is_no_other_setting(cli, model):
    assert (
        cli(
            model, *GATE, "--optimise", "Balanced", "--max", "Sram=20K", "--max", "OffChipFlash=1M"
        )[0]
        == 0
    )


def test_a_plan_for_speed_hides_no_growth_and_is_not_taken_for_any(cli, save, model):
    flags = "--max", "Sram=64K", "--tolerance", "OffChipFlash=1M", "--tolerance", "Cycles=99%"
    assert cli(save(detector()), *STORE, *flags)[0] == 0
    edit(lambda entry: entry["memory"]["Sram"].update(used=60000))  # It all but filled the budget.
    status, out, err = cli(save(detector(64)), *GATE, *flags, "--json", "-")
    (failure,) = json.loads(out)["gate"]["failures"]
    assert (status, failure["area"]) == (1, "Smallest Sram") and "'expand' was" in err
    assert cli(save(detector()), *STORE, *flags)[0] == 0
    edit(lambda entry: entry["memory"]["Sram"].update(used=20000))
    assert "this plan spends more on speed" in cli(save(detector()), *GATE, *flags)[2]


def test_models_with_one_file_name_keep_their_own_entries(cli, save, model):
    for folder, wide in (("a", 48), ("b", 64), ("c", 16)):
        os.mkdir(folder)
        save(detector(wide), f"{folder}/{model}")
    for folder in "ab":
        assert cli(f"{folder}/{model}", *STORE)[0] == 0
    assert list(json.loads(FILE.read_text())["models"]) == [f"a/{model}", f"b/{model}", model]
    status, _, err = cli(f"a/{model}", *GATE)
    assert (status, err.count("\n")) == (0, 1) and f"also holds b/{model}, {model}," in err
    assert cli(f"c/{model}", *GATE)[0] == 2
    os.rename("b", "moved")
    status, _, err = cli(model, f"a/{model}", f"moved/{model}", *GATE)
    assert status == 0 and f"compared with b/{model}" in err


def test_a_changed_section_of_the_same_name_is_refused(cli, model):
    edit(lambda entry: entry["target"]["timing"]["OffChipFlash"].update(clock_scale=0.5))
    status, _, err = cli(model, *GATE)
    assert status == 2 and "OffChipFlash_clock_scale 0.5, not 0.125" in err


def test_another_version_is_compared_with_a_note(cli, save, model):
    edit(lambda entry: entry.update(version="0.0.1", from_the_future=1))
    status, _, err = cli(save(bottleneck(48)), *GATE)
    assert status == 1 and "note: The baseline is from npu-alloc 0.0.1" in err


@pytest.mark.parametrize("writing", [(STORE,), (GATE,)])
def test_an_estimate_is_compared_with_an_estimate_and_says_so(verified, cli, model, writing):
    for flags in (STORE, GATE):
        status, _, err = cli(model, *flags, *["-o", "out.tflite"] * (flags in writing))
    assert status == 0 and "so the two estimates were compared" in err


def test_a_bare_figure_is_not_silently_compared_with_an_estimate(cli, model):
    FILE.write_text('{"format": 1, "memory": {"OffChipFlash": {"used": 99999, "exact": true}}}')
    status, _, err = cli(model, *GATE)
    assert status == 0 and "unlike figures were compared" in err and "no figure for Sram" in err


def test_several_models_share_one_file(cli, save, model):
    for folder in "ab":
        os.mkdir(folder)
        save(detector(), f"{folder}/net.tflite")
    models = "a/net.tflite", "b/net.tflite"
    status, _, err = cli(*models, *GATE)
    assert status == 2 and "no entry for a/net.tflite" in err
    assert cli(*models, *STORE)[0] == 0
    assert list(json.loads(FILE.read_text())["models"]) == [*models, model]
    save(detector(64), models[1])
    status, out, err = cli(*models, *GATE, "--json", "-")
    passed = {name: report["gate"]["passed"] for name, report in json.loads(out)["models"].items()}
    assert (status, passed) == (1, {models[0]: True, models[1]: False})
    assert "b/net.tflite: Sram grew" in err and f"also holds {model}" in err
    os.chdir("a")
    status, _, err = cli("net.tflite", "--baseline", "../sizes.json")
    assert status == 0 and "no entry" not in err


def test_the_file_is_small_and_stable_and_its_diff_shows_the_change(cli, save, model):
    texts = []
    for version in (detector(), detector(), detector(floats=True)):
        assert cli(save(version), *STORE)[0] == 0
        texts.append(FILE.read_text())
    assert texts[0] == texts[1] and len(texts[0]) < 2200 and os.getcwd() not in texts[0]
    added = [line for line in difflib.ndiff(*map(str.splitlines, texts[1:])) if line[0] == "+"]
    assert any("QUANTIZE" in line for line in added) and not any("scores" in x for x in added)


def test_a_failed_gate_writes_its_reports_and_nothing_else(cli, model):
    stored = FILE.read_bytes()
    flags = "--max", "Sram=1K", "--header", "m.h", "--junit", "r.xml", "--markdown", "r.md"
    status, _, err = cli(model, *STORE, *flags)
    assert status == 1 and "the baseline was not written" in err and FILE.read_bytes() == stored
    assert sorted(os.listdir()) == [model, "r.md", "r.xml", FILE.name]


@pytest.mark.parametrize("flags", [GATE, STORE])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ('{"format": 1, /* a\n */ "exact": True}', "line 2 column 14"),
        ("<<<<<<< ours\n=======\n>>>>>>> theirs\n", "merge conflict"),
        ("[]", 'no "format"'),
        ('{"format": 2}', "Upgrade npu-alloc"),
        ('{"format": 1, "memory": {}}', 'no "memory"'),
        ('{"format": 1, "models": []}', "not an object"),
        ('{"format": 1, "memory": {"Sram": {"used": "nine"}}}', "Sram.used is not a whole number"),
        ('{"format": 1, "memory": {"Sram": {}}}', "Sram.used is missing"),
        ('{"format": 1, "memory": {"Sram": {"used": 9, "used": 8}}}', "'used' twice"),
        ('{"format": 1, "memory": {"Sram": {"used": 9}, "SRAM": {"used": 8}}}', "'Sram' twice"),
        ('{"format": 1, "memory": {"Ram": {"used": 9}}}', "unknown memory area"),
        ('{"format": 1, "memory": {"Sram": {"used": 9}}, "layers": [{}]}', "layers[0].kind"),
    ],
)
def test_a_bad_baseline_is_refused_and_kept(cli, model, text, cause, flags):
    FILE.write_text(text)
    status, out, err = cli(model, *flags)
    assert (status, out, err.count("\n")) == (2, "", 1) and FILE.name in err and cause in err
    assert FILE.read_text() == text


EDITS = {
    "comments": lambda text: "// Ours\n" + text.replace(",\n", ', /* "a */ # b\n'),
    "last commas": lambda text: re.sub(r"([]}\d])\n(?=.)", r"\1,\n", text),
    "hexadecimal": lambda text: re.sub(r'(?<="used": )\d+', lambda n: hex(int(n[0])), text),
    "quoted numbers": lambda text: re.sub(r"(?<=: )([\d.]+)", r'"\1"', text),
    "capitals": lambda text: re.sub(r'"\w+"', lambda word: word[0].upper(), text),
    "spaces": lambda text: re.sub(r'"(\w+_area|used)": ("?)', ' " \\1 ":\xa0\\2 ', text),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_baseline_that_was_edited_by_hand_gates_as_before(cli, save, model, name):
    clean = FILE.read_text()
    assert EDITS[name](clean) != clean
    FILE.write_text(EDITS[name](clean), "utf-8-sig", newline="\r\n")
    assert cli(model, *GATE)[::2] == (0, "")
    save(bottleneck(size=40))
    status, _, err = cli(model, *GATE)
    FILE.write_text(clean)
    assert status == 1 and err.splitlines()[0] == cli(model, *GATE)[2].splitlines()[0]


def test_comments_are_not_lost_by_storing_anew(cli, model):
    FILE.write_text(text := FILE.read_text().replace("1,\n", "1, // Ask first.\n", 1))
    status, _, err = cli(model, *STORE)
    assert status == 2 and "line 2 has a comment" in err and FILE.read_text() == text


def test_an_empty_baseline_gates_nothing_but_can_be_filled(cli, model):
    FILE.write_text("")
    status, out, err = cli(model, *GATE)
    assert (status, out) == (2, "") and FILE.name in err and "not JSON" in err
    assert cli(model, *STORE)[0] == cli(model, *GATE)[0] == 0


def test_the_api_gates_as_the_command_does(tmp_path):
    path = tmp_path / "sizes.json"
    npu_alloc.update_baseline(path, planned(detector()))
    assert npu_alloc.check_baseline(planned(detector()), path) == []
    tolerance = {"OffChipFlash": "90%", "Cycles": "90%"}
    (excess,) = npu_alloc.check_baseline(planned(detector(64)), path, tolerance)
    assert excess.area == "Sram" and excess.used > excess.limit and "'expand'" in str(excess)


def test_the_pytest_helper_fails_with_the_reasons(save, tmp_path):
    model, path = save(detector(floats=True)), tmp_path / "sizes.json"
    used = npu_alloc.plan(model).ends[0].total["Sram"]
    assert npu_alloc.assert_fits(model, budgets={"Sram": used}).memory["Sram"].total == used
    with pytest.raises(AssertionError, match=r"(?s)over budget by 1 B.*--integer-io"):
        npu_alloc.assert_fits(model, budgets={"Sram": used - 1})
    npu_alloc.update_baseline(path, npu_alloc.plan(save(detector())))
    assert npu_alloc.assert_fits(model, budgets={"Sram": "1M"}, baseline=path)
    with pytest.raises(AssertionError, match="Sram grew"):
        npu_alloc.assert_fits(save(detector(64)), baseline=path, tolerance="1%")
    for budgets in (None, {"Dram": 1}):
        with pytest.raises(npu_alloc.InputError):
            npu_alloc.assert_fits(model, budgets=budgets)
