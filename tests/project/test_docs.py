"""The manual's commands and examples run, and it lists what the code offers."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import npu_alloc
import tflite_frontend
from npu_alloc.cli.flags import make_parser
from npu_alloc.lowering.rules import RULES
from npu_alloc.verify.reference.bounds import LITERT_BOUNDS
from tests.support.models import detector
from tests.support.tosa import built
from tflite_frontend.tosa.schema import FORMS
from tools.build_example import decision_model, example_model
from tools.firmware.application import HEADERS

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]
WITH_OWN_FILES = ("docs/constraints.md", "docs/problems.md", "docs/ci.md")
"""Each has a test of its own, the last in test_recipes.py."""


def page(name):
    return (ROOT / name).read_text("utf-8")


@pytest.fixture
def with_a_model(save, monkeypatch):
    monkeypatch.chdir(save(example_model()).parent)


@pytest.fixture
def with_a_small_model(save, monkeypatch):
    monkeypatch.chdir(save(detector()).parent)
    Path("model.tosa").write_bytes(built(lambda g, x: g.conv(g.conv(x, 16), 4)))


def commands_of(text):
    """Return the commands of a page's shell blocks."""
    scripts = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).replace("\\\n", "")
    lines = re.findall(r"^ *npu-alloc (.*)", scripts, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "name", [name for name in PAGES if commands_of(page(name)) and name not in WITH_OWN_FILES]
)
def test_the_commands_run(verified, tosa_reference, with_a_small_model, cli, name):
    assert {cli(*command)[0] for command in commands_of(page(name))} == {0}


@pytest.mark.parametrize("name", PAGES)
def test_the_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", page(name)):
        target = (ROOT / name).parent / path if path else ROOT / name
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_manual_stays_short():
    assert sum(len(page(name).split()) for name in PAGES) <= 21_000
    assert len(PAGES[1:]) <= 16


def test_the_readme_leads_to_every_page():
    assert [name for name in PAGES[1:] if f"({name})" not in page("README.md")] == []


def test_the_manual_names_exactly_the_flags_that_there_are():
    def flags_in(text):
        return set(re.findall(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z](?![\w*-])", text))

    parser = make_parser()
    about_tools = ("docs/architecture.md", "docs/figures.md")
    named = flags_in("".join(page(name) for name in PAGES if name not in about_tools))
    assert flags_in(parser.format_help()) <= flags_in(page("docs/command-line.md"))
    assert named - set(parser.flags) == {"--api-version"}


def test_the_examples_in_the_help_run(verified, with_a_small_model, save, cli):
    save(example_model(), "example.tflite"), save(decision_model(), "decide.tflite")
    shutil.copy(ROOT / "docs/board.toml", ".")
    commands = re.findall(r"^  \$ npu-alloc (.*)", make_parser().format_help(), re.MULTILINE)
    assert len(commands) > 10
    assert {cli(*shlex.split(command, comments=True))[0] for command in commands} == {0}


def test_the_worked_board_does_what_the_manual_says(verified, save, cli, monkeypatch):
    folder = save(example_model(), "example.tflite").parent
    monkeypatch.chdir(folder)
    Path("build").mkdir()
    save(example_model(), "build/example.tflite"), save(decision_model(), "build/decide.tflite")
    shutil.copytree(ROOT / "docs", "docs")
    text = page("docs/constraints.md")
    assert page("docs/board.toml") in text
    shared, banks = (cli(*command) for command in commands_of(text))
    assert shared[0] == banks[0] == 0
    assert re.search(r"```text\n(.*?)```", text, re.DOTALL)[1] in shared[1]
    assert Path("build/decide_vela.tflite").exists() and "SRAM1" in Path("build/plan.h").read_text()


def test_the_page_on_problems_does_what_it_says(with_a_model, cli, ortools):
    text = page("docs/problems.md")
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL))
    Path("problem.csv").write_text(blocks["csv"])
    printed = [cli(*command) for command in commands_of(text)]
    assert {status for status, _, _ in printed} == {0} and printed[0][1] == blocks["text"]
    exec(blocks["python"], {})


def test_the_architecture_page_follows_its_model_truly(with_a_model, cli):
    text = page("docs/architecture.md")
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], {})
    _, out, _ = cli(*re.search(r"`npu-alloc (tiny.*)`", text)[1].split())
    steps, buffers, _flow = re.findall(r"```text\n(.*?)```", text, re.DOTALL)
    assert steps in out and buffers in out


def test_the_architecture_page_names_only_files_that_exist():
    paths = re.findall(r"`(\w+/[\w/.]*)`", page("docs/architecture.md"))
    folders = ROOT, ROOT / "npu_alloc", ROOT / "npu_alloc/verify"
    assert len(paths) > 20
    for path in paths:
        assert any((f / f"{path}{end}").exists() for f in folders for end in ("", ".py")), path


def test_the_readme_shows_what_the_example_prints(verified, with_a_model, save, cli):
    Path("build").mkdir()
    model = save(example_model(), "build/example.tflite")
    printed = cli(model, "--accelerator-config", "ethos-u55-128", "-o", "build/example_npu.tflite")
    assert printed[0] == 0 and printed[1] in page("README.md")


def test_the_manual_shows_what_explain_prints(with_a_model, cli):
    peak, advice = re.findall(r"```text\n(.*?)```", page("docs/fitting.md"), re.DOTALL)
    _, out, _ = cli("model.tflite", "--accelerator-config", "ethos-u55-128", "--explain")
    assert peak in out and advice in out


def test_the_manual_shows_what_a_plan_for_no_npu_prints(tflite_micro, with_a_model, cli):
    shown = re.search(r"```text\n(.*?)```", page("docs/cpu.md"), re.DOTALL)[1]
    assert shown in cli("model.tflite", "--accelerator-config", "cpu")[1]


def test_exactly_the_inexact_operators_are_listed():
    listed = re.findall(
        r"^\| `(\w+)` \| (\w+) \| (\d+) ", page("docs/verification.md"), re.MULTILINE
    )
    assert listed == [(kind, str(dtype), str(n)) for (kind, dtype), n in LITERT_BOUNDS.items()]


def test_the_python_examples_run(verified, with_a_model, capsys):
    first, constrained = re.findall(r"```python\n(.*?)```", page("docs/python-api.md"), re.DOTALL)
    exec(first, {}), exec(constrained, {})
    assert "Total SRAM used" in capsys.readouterr().out


def test_exactly_the_public_names_are_documented():
    documented = re.findall(r"^\| `(\w+)", page("docs/python-api.md"), re.MULTILINE)
    assert sorted(documented) == sorted(npu_alloc.__all__ + tflite_frontend.__all__)
    assert all(hasattr(npu_alloc, name) for name in npu_alloc.__all__)


def test_the_main_keys_of_the_reports_are_documented():
    section = page("docs/formats.md").partition("## The JSON report")[2].partition("\n## ")[0]
    named, definitions = set(re.findall(r"`(\w+)`", section)), npu_alloc.json_schema()["$defs"]
    for form in ("report", "reports", "solution", "area_use"):
        assert definitions[form]["properties"].keys() <= named
    assert definitions["explanation"]["properties"]["advice"]["items"]["properties"].keys() <= named


def test_every_npu_operator_is_documented():
    tables = page("docs/operators.md").partition("## TOSA operators")[0]
    assert RULES.keys() <= set(re.findall(r"`(\w+)`", tables))


def test_the_api_takes_the_forms_that_it_documents():
    options = npu_alloc.Options(cpu_tensor_alignment="1K", ignore_ops="add,MEAN")
    data = bytearray(tflite_frontend.write_model(example_model()))
    assert npu_alloc.plan(data, "ethos-u55-64", options).operators["cpu"] == 11


def test_the_streaming_example_compiles_with_its_header_and_glue(verified, with_a_small_model, cli):
    text = page("docs/streaming.md")
    assert cli(*commands_of(text)[0])[0] == 0
    Path("camera.c").write_text(re.search(r"```c\n(.*?)```", text, re.DOTALL)[1])
    flags = "-std=c99", "-Wall", "-Wextra", "-Wmissing-prototypes", "-Werror", f"-I{HEADERS}"
    subprocess.run(["cc", *flags, "-c", "camera.c", "model_glue.c"], check=True)


def test_the_manual_lists_every_operator_of_tosa():
    rows = page("docs/operators.md").partition("## TOSA operators")[2].splitlines()
    firsts = (row.split("|")[1] for row in rows if row.startswith("| `"))
    assert set(re.findall(r"`(\w+)`", "".join(firsts))) == set(FORMS)
