"""Ctrl-C and closed streams end the command's own process quietly."""

import json
import os
import subprocess
import sys

import pytest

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
    "late import": _IN_AN_IMPORT.format("npu_alloc.cpu_planning"),
    "planning": "from npu_alloc import pipeline; pipeline.check_plannable = press",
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
