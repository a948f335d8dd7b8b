"""Ctrl-C and closed streams end the command's own process quietly."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import npu_alloc
from tests.support.models import bottleneck

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and descriptors")

# Presses Ctrl-C for the whole process group, as a terminal does, once `moment` has been reached.
_INTERRUPTING = """
import os, signal, sys
from npu_alloc.cli import main

signal.signal(signal.SIGINT, signal.default_int_handler)
def press(*arguments):
    os.killpg(0, signal.SIGINT)
{moment}
sys.exit(main())
"""
_IN_AN_IMPORT = """
class Finder:  # As a native module does, it turns any exception into an error of its own.
    def find_spec(self, name, *rest):
        if name == {!r}:
            try:
                press(), signal.pause()
            except BaseException:
                raise ImportError(name) from None
sys.meta_path.insert(0, Finder())
"""
_MOMENTS = {
    "first import": _IN_AN_IMPORT.format("numpy"),
    "late import": _IN_AN_IMPORT.format("npu_alloc.pipeline.cpu"),
    "planning": "from npu_alloc.pipeline import loading; loading.check_plannable = press",
    "writing": "import pathlib; pathlib.Path.replace = press",
    "child starts": "import pickle; pickle.load = press",
}


@pytest.fixture
def model(save):
    return save(bottleneck(6, 4))


def run(*arguments, start=("-m", "npu_alloc"), **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.run([sys.executable, *start, *arguments], timeout=120, **streams)


@pytest.mark.parametrize("moment", _MOMENTS)
def test_ctrl_c_ends_quietly_and_writes_nothing(tflite_micro, model, moment):
    (output := model.with_name("out.tflite")).write_bytes(b"earlier")
    result = run(
        *(model, "--accelerator-config", "cpu", "--verify", "-o", output),
        start=("-c", _INTERRUPTING.format(moment=_MOMENTS[moment])),
        start_new_session=True,
    )
    said = [line for line in result.stderr.splitlines() if b" s: " not in line]  # Not progress.
    assert (result.returncode, result.stdout, said) == (130, b"", [])
    assert output.read_bytes() == b"earlier" and len(os.listdir(model.parent)) == 2


# Presses Ctrl-C at the first import of a module that is not on the way to `main`.
_AT_THE_START = """
import _signal, os, sys
{ready}
class Finder:
    def find_spec(self, name, *rest):
        if name not in ("npu_alloc", "npu_alloc.__main__", {harmless!r}):
            sys.meta_path.remove(self)
            os.kill(os.getpid(), _signal.SIGINT)
_signal.signal(_signal.SIGINT, _signal.default_int_handler)
sys.meta_path.insert(0, Finder())
{start}
"""
_SCRIPT = "from npu_alloc.cli import main; sys.exit(main())"
_MODULE = "runpy.run_module('npu_alloc', run_name='__main__')"


@pytest.mark.parametrize(
    ("ready", "harmless", "start"),
    [
        ("", "npu_alloc.cli", _SCRIPT),
        ("import runpy", "npu_alloc.cli", _MODULE),
        ("import runpy", "", _MODULE),
    ],
    ids=["script", "module", "module before the command is loaded"],
)
def test_ctrl_c_at_the_very_first_import_ends_quietly(ready, harmless, start):
    """Without `site`, nothing is loaded that an installed package happens to import."""
    code = _AT_THE_START.format(ready=ready, harmless=harmless, start=start)
    result = run("--version", start=("-S", "-c", code), cwd=Path(npu_alloc.__file__).parents[1])
    assert (result.returncode, result.stdout, result.stderr) == (130, b"", b"")


def test_the_library_leaves_ctrl_c_alone(model):
    code = """
import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
import npu_alloc, npu_alloc.cli
npu_alloc.plan(sys.argv[1]), npu_alloc.cli.main(sys.argv[1:])
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""
    result = run(model, start=("-c", code))
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.fixture
def closed_pipe():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize(
    ("flags", "status"), [((), 141), (("--json", "/dev/stdout"), 141), (("--help",), 0)]
)
def test_a_closed_standard_output_ends_quietly(model, closed_pipe, flags, status):
    result = run(model, *flags, stdout=closed_pipe)
    assert (result.returncode, result.stderr) == (status, b"")


def test_a_closed_standard_error_leaves_the_exit_status(model, closed_pipe):
    assert run(model.with_name("missing.tflite"), stderr=closed_pipe).returncode == 2


@pytest.mark.parametrize(("flag", "status"), [("--verbose-schedule", 0), ("--max=Sram=16", 1)])
def test_a_closed_standard_error_leaves_the_report(model, closed_pipe, flag, status):
    result = run(model, flag, "--json", "-", stderr=closed_pipe)
    assert result.returncode == status and json.loads(result.stdout)["operators"]["npu"] == 3


def test_without_standard_error_its_messages_stay_out_of_the_report(model):
    flags = "--json", "-", "--verbose-progress", "--verbose-schedule"
    result = run(model, *flags, preexec_fn=lambda: os.close(2))
    assert result.returncode == 0 and json.loads(result.stdout)["operators"]["npu"] == 3
