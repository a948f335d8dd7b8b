"""These tests read our Markdown, JUnit XML and schema with other people's parsers."""

import json
from xml.etree import ElementTree

import jsonschema_rs
import pytest

from npu_alloc import json_report, json_schema
from tests.support.markdown import rendered
from tests.support.models import bottleneck, detector, planned
from tests.support.schema import faults


@pytest.fixture
def gate(cli, save, tmp_path):
    """Of two models, the second has grown."""
    models = save(bottleneck(), "a.tflite"), save(detector(), "b.tflite")
    run = *models, "--optimise=Size", "--baseline", tmp_path / "s"
    assert cli(*run, "--update-baseline")[0] == 0
    save(detector(64), "b.tflite")
    return lambda *flags: cli(
        *run, "--tolerance", "OffChipFlash=99%", "--tolerance=Cycles=99%", *flags
    )


def test_markdown_has_a_table_and_the_causes(gate):
    status, out, _ = gate("--markdown", "-")
    page = rendered(out)
    rows = [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]
    assert (status, page.findtext("h2")) == (1, "npu-alloc: 1 of 2 models failed")
    assert rows[1].pop(5).startswith("~7,")
    assert rows[1] == ["a.tflite", "Sram", "6,912", "6,912", "0", "-", "ok"]
    assert rows[2][3].startswith("~") and (rows[5][0], rows[5][-1]) == ("b.tflite", "grown")
    causes, advice = (block.text for block in page.iterfind("pre/code"))
    assert "'expand' was int8 1x32x32x48" in causes
    assert advice.index("--stream-input") < advice.index("Narrow every layer")


def test_junit_has_a_case_for_each_figure(gate):
    root = ElementTree.fromstring(gate("--junit", "-")[1])
    assert [(x.get("tests"), x.get("failures")) for x in (root, *root)] == [
        *(("8", "1"), ("4", "0"), ("4", "1"))
    ]
    (case,) = root.findall(".//testcase[failure]")
    assert (case.get("classname"), case.get("name")) == ("b.tflite", "Sram")
    assert case.find("failure").get("message").startswith("Sram grew by")


def test_what_is_not_gated_is_not_said_to_pass(cli, save):
    model = save(bottleneck())
    assert "1 model planned" in cli(model, "--markdown", "-")[1]
    root = ElementTree.fromstring(cli(model, "--max", "Sram=1M", "--junit", "-")[1])
    skipped = [case.get("name") for case in root.findall(".//testcase[skipped]")]
    assert skipped == ["OffChipFlash", "Cycles", "CPU operators"]


def test_the_schema_takes_each_form_with_later_keys_and_refuses_a_wrong_one(cli, gate, tmp_path):
    schema = json.loads(cli("--print-schema")[1])
    assert schema == json_schema() and jsonschema_rs.meta.is_valid(schema)
    is_valid = jsonschema_rs.validator_for(schema).is_valid
    report, several = json_report(planned(bottleneck())), json.loads(gate("--json", "-")[1])
    for document in (report, several, json.loads((tmp_path / "s").read_text())):
        assert is_valid(document | {"later": 1}) and not is_valid(document | {"format": 2})
    assert faults(report | {"later": 1})
    report["buffers"][0]["size"] = several["models"]["a.tflite"]["buffers"] = "many"
    assert not is_valid(report) and not is_valid(several)
