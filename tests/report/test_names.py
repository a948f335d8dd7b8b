"""Names are the user's text. The page and the header have such tests of their own."""

import csv
import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.markdown import rendered
from tests.support.names import AWKWARD, FILE_NAME, awkward_model

SHOWN = FILE_NAME.replace("\x1b", "\\x1b")
pytestmark = pytest.mark.skipif(os.name == "nt", reason="Windows allows no such file name")


@pytest.fixture
def failed(cli, save, monkeypatch):
    monkeypatch.chdir(save(awkward_model(), FILE_NAME).parent)
    run = FILE_NAME, "--baseline", "sizes.json"
    assert cli(*run, "--update-baseline")[0] == 0
    save(awkward_model(wide=64, floats=True), FILE_NAME)
    return lambda *flags: cli(*run, *flags)


def test_on_the_terminal(failed):
    status, out, err = failed("--explain", "--verbose-all")
    assert status == 1 and (out + err).replace("\n", "").isprintable()
    assert SHOWN in out and "=1+1,</script>" in err


def test_in_json(failed):
    report = json.loads(failed("--json", "-")[1])
    assert (report["model"], report["buffers"][0]["name"]) == (FILE_NAME, f"{AWKWARD}image")


def test_in_markdown(failed):
    page = rendered(failed("--markdown", "-")[1])
    table = {"table", "thead", "tbody", "tr", "th", "td", "strong"}
    assert {node.tag for node in page.iter()} == {"body", "h2", "h3", "p", "pre", "code", *table}
    assert page.findtext("h3/code") == page.findtext(".//td/code") == SHOWN
    assert "=1+1,</script>" in page.findtext("pre/code") and len(page.findall("pre")) == 2


def test_in_xml(failed):
    root = ElementTree.fromstring(failed("--junit", "-")[1])
    assert root[0].get("name") == SHOWN and "=1+1,</script>" in root.findtext(".//failure")


def test_in_csv(verified, cli, save, tmp_path):
    assert cli(save(awkward_model(), FILE_NAME), "--output-dir", tmp_path / "out")[0] == 0
    (path,) = Path(tmp_path / "out").glob("*.csv")
    (row,) = csv.DictReader(path.read_text("utf-8").splitlines())
    assert row["network"] == f"'{SHOWN.removesuffix('.tflite')}"
