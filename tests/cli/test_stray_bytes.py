"""A byte that is not UTF-8 harms no other text, wherever it travels."""

import json
from pathlib import Path

import pytest

from npu_alloc import InputError, read_constraints, read_problem
from npu_alloc.support.files import read_text
from tests.support.models import bottleneck

PROBLEM = "id,lower,upper,size\nµ,0,2,16\n".encode()
INI = b"[System_Config.Caf\xe9] ; \xb5s\naxi0_port=Sram\naxi1_port=OffChipFlash\n"


@pytest.fixture
def model(save, monkeypatch):
    monkeypatch.chdir(save(bottleneck()).parent)
    return "model.tflite", "--accelerator-config", "ethos-u55-128"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_each_encoding_gives_the_same_text(tmp_path, encoding):
    (path := tmp_path / "text").write_text("id é 名", encoding)
    assert read_text(path, "problem") == "id é 名"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_truncated_utf_16_is_refused(tmp_path, encoding):
    (path := tmp_path / "p.csv").write_bytes(PROBLEM.decode().encode(encoding)[:-1])
    with pytest.raises(InputError, match=r"p\.csv: the problem starts like UTF-16.* cut short"):
        read_problem(path)


def test_a_stray_byte_in_a_comment_leaves_names_whole(tmp_path):
    (path := tmp_path / "file").write_bytes(b"# caf\xe9\n" + PROBLEM)
    assert read_problem(path).buffers[0].name == "µ"
    path.write_bytes(b"# \xe9\n[[rule]] ; \xff\n" + 'name = "µ"\npadding = 4'.encode())
    assert read_constraints(path).rules[0].name == ("µ",)


def test_a_stray_byte_in_an_id_is_kept_and_warned_of(cli, model):
    Path("p.csv").write_bytes(PROBLEM + b"caf\xe9,0,2,8\n")
    status, out, err = cli("p.csv", "-o", "s.csv", "--json", "r.json", "--html", "p.html")
    assert status == 0 and r"the id 'caf\udce9' has a byte that is not UTF-8" in err
    for text in out, Path("p.html").read_text("utf-8"):
        assert r"caf\udce9" in text and "µ" in text
    names = ["µ", "caf\udce9"]
    assert [buffer["name"] for buffer in json.loads(Path("r.json").read_text())["buffers"]] == names
    assert [buffer.name for buffer in read_problem("s.csv").buffers] == names
    assert cli("p.csv", "--check", "s.csv")[0] == 0


def test_a_stray_byte_in_a_rule_is_shown(cli, model):
    Path("c.toml").write_bytes(b'[[rule]]\nname = "wid\xe9"\npadding = 4')
    status, _, err = cli(*model, "--constraints", "c.toml")
    assert status == 2 and r"is called 'wid\udce9'. The nearest: 'wide'" in err


def test_a_stray_byte_in_a_section_reaches_every_report(cli, model):
    Path("c.ini").write_bytes(INI)
    flags = *model, "--config", "Arm/vela.ini", "--config", "c.ini", "--system-config", "Caf\udce9"
    files = "--json=r.json", "--html=p.html", "--header=h.h", "--markdown=m.md", "--junit=j.xml"
    status, out, _ = cli(*flags, *files, "--baseline", "b.json", "--update-baseline")
    assert status == 0 and r"Caf\udce9" in out and r"Caf\udce9" in Path("p.html").read_text("utf-8")
    assert json.loads(Path("r.json").read_text())["target"]["system_config"] == "Caf\udce9"
    Path("b.json").write_bytes(b"// \xb5\n" + Path("b.json").read_bytes())
    assert cli(*flags, "--baseline", "b.json")[0] == 0
