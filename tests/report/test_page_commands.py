"""The command that the page offers for a plan gives that plan, when a shell runs it."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cpu import funnel_model, losing_model
from tests.support.models import bottleneck, camera, detector
from tests.support.names import FILE_NAME
from tflite_frontend import write_model

U55 = "--accelerator-config=ethos-u55-128"
U65 = "--accelerator-config=ethos-u65-256 --system-config=Ethos_U65_High_End"
DEDICATED = "--memory-mode=Dedicated_Sram"
CPU = "--accelerator-config=cpu"
INI = "[Memory_Mode.Small]\ninherit=Memory_Mode.Shared_Sram\narena_cache_size=8000\n"
RUNS = {
    "budget": (
        bottleneck,
        f"{U55} --max Sram=9000 --max OffChipFlash=64K --optimise Size -o a.tflite",
    ),
    "target": (bottleneck, f"{U55} --arena 8000 --max-cycles 1e9 --lanes"),
    "target of a mode": (bottleneck, f"{U55} --config Arm/vela.ini --config my.ini --mem Small"),
    "file in SRAM": (bottleneck, f"{U55} --memory-mode Sram_Only --capacity 1K"),
    "cache": (detector, f"{U65} {DEDICATED} --arena-cache-size 32K --max Sram=8K"),
    "board": (detector, f"{U65} {DEDICATED} --arena-cache-size 24K --constraints board.toml"),
    "others": (camera, f"--stream-input {U55} --disable-buffering --cpu-tensor-alignment 256"),
    "baseline": (detector, f"{U55} --baseline b.json --update-baseline --preserve-inputs"),
    "cpu": (funnel_model, f"{CPU} --kernels dsp --max Sram=1K --max-extra-macs 40%"),
    "cpu at a loss": (losing_model, f"{CPU} --max Sram=1K"),
}

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my.ini").write_text(INI)
    Path("board.toml").write_text('[memory.C]\nrole="cache"\n[memory.D]\nrole="arena"\n')


def words_of(command):
    """Return the arguments that a shell gives to the command."""
    script = f"npu-alloc() {{ printf '%s\\0' \"$@\"; }}; {command}"
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout
    return printed.decode(errors="surrogateescape").split("\0")[:-1]


def offers(page):
    for _ in range(page.evaluate("data.front.length")):
        page.press("#front", "ArrowRight")
        yield page.inner_text("#point"), page.inner_text("#command")


def check(cli, told, command):
    status, out, err = cli(*words_of(command), "--json", "-")
    report = json.loads(out)
    cost = report["rewrite"] and f"{report['rewrite']['extra_macs']:,} extra MACs"
    cost = cost or f"~{report['performance']['cycles']:,} cycles"
    assert told.startswith(f"{report['memory']['Sram']['used']:,} B of Sram, {cost}"), command
    assert status == 0 and "misses" not in err


@pytest.mark.parametrize("run", RUNS)
def test_a_point_has_a_whole_command_that_gives_it(visit, cli, request, run):
    model, flags = RUNS[run]
    Path("m.tflite").write_bytes(write_model(model()))
    points = list(offers(visit("m.tflite", *flags.split())))
    files = {path: path.read_bytes() for path in Path().iterdir()}
    some = {0, len(points) // 2, len(points) - 1}
    assert len(some) > 1
    for number in range(len(points)) if request.config.getoption("--thorough") else some:
        check(cli, *points[number])
    assert {path: path.read_bytes() for path in Path().iterdir()} == files


@pytest.mark.parametrize(
    "name", [FILE_NAME, "-a  b;$(touch x)!*.tflite"], ids=["unprintable", "plain"]
)
def test_names_in_a_command_stay_text(visit, cli, name):
    Path(name).write_bytes(write_model(bottleneck()))
    Path("it's $HOME.toml").write_text("")
    page = visit(f"./{name}", "--constraints", "it's $HOME.toml")
    told, command = next(offers(page))
    assert words_of(command)[:3] == [f"./{name}", "--constraints", "it's $HOME.toml"]
    check(cli, told, command)
    page.click("#copy")
    assert page.evaluate("String(getSelection())").strip() == command


def test_a_baseline_of_the_first_release_does_not_change_what_is_offered(visit, cli):
    Path("m.tflite").write_bytes(write_model(bottleneck()))
    expected = list(offers(visit("m.tflite", U55)))
    assert cli("m.tflite", U55, "--baseline", "b.json", "--update-baseline")[0] == 0
    baseline = json.loads(Path("b.json").read_text())
    del baseline["models"]["m.tflite"]["options"]["max_cycles"]
    Path("b.json").write_text(json.dumps(baseline))
    page = visit("m.tflite", U55, "--baseline", "b.json")
    assert "before Balanced" in page.printed and list(offers(page)) == expected
