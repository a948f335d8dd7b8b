"""The recipes of docs/ci.md pass a model that is unchanged, and fail one that has grown."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support.models import bottleneck, detector

MANUAL = (Path(__file__).parents[2] / "docs/ci.md").read_text("utf-8")
INSTALL = "pip install ./third_party/npu-alloc"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.fixture
def shell(save, tmp_path, monkeypatch):
    """It runs a script in a repository that has two models and their baseline."""
    if not shutil.which("bash"):
        pytest.skip("there is no bash")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), os.pathsep)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    os.mkdir("models")
    save(bottleneck(), "models/other.tflite")
    save(detector(), "models/detector.tflite")

    def shell(script):
        return subprocess.run(["bash", "-e", "-c", script], capture_output=True).returncode

    assert shell(*blocks("sh")) == 0
    return shell


def test_github_actions(shell, save):
    steps = yaml.safe_load(blocks("yaml")[0])["jobs"]["model-size"]["steps"]
    install, gate = (step["run"] for step in steps if "run" in step)
    assert install == INSTALL and shell(gate) == 0
    save(detector(64), "models/detector.tflite")
    assert shell(gate) == 1
    headings = re.findall("^## npu-alloc: (.*)", Path("summary.md").read_text(), re.MULTILINE)
    assert headings == ["2 models passed", "1 of 2 models failed"]


def test_gitlab_ci(shell, save):
    job = yaml.safe_load(blocks("yaml")[1])["model-size"]
    install, gate = job["script"]
    assert install == INSTALL and shell(gate) == 0
    save(detector(64), "models/detector.tflite")
    assert shell(gate) == 1
    assert ElementTree.parse(job["artifacts"]["reports"]["junit"]).getroot().get("failures") == "4"


def test_pytest(save, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("models")
    exec(*blocks("python"), names := {})
    save(detector(), "models/detector.tflite")
    names["test_the_detector_fits"]()
    save(detector(size=72), "models/detector.tflite")
    with pytest.raises(AssertionError, match="Sram is over budget"):
        names["test_the_detector_fits"]()
