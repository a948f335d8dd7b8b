"""These tests cover the forms that a constraints file may take, and each fault's message."""

import json
from pathlib import Path

import pytest

from npu_alloc import Constraints, Feed, InputError, Memory, Options, Rule, read_constraints

TEXT = """\
format = 1
[memory.SRAM0]  # [[rule]] in a comment
role = "arena"
size = "64KiB"
reserved = [
  [0, 0x20],
]

[[rule]]
name = ["image", '''
[[rule]]''']
offset = 1_024

[[feed]]
from_model = "a {"
to_model = "b"
"""
SAME = Constraints(
    memories=[Memory("SRAM0", role="arena", size=65536, reserved=[(0, 32)])],
    rules=[Rule(name=["image", "[[rule]]"], offset="1K")],
    feeds=[Feed(from_model="a {", to_model="b")],
)


def read(tmp_path, data):
    (tmp_path / "b.toml").write_bytes(data)
    return read_constraints(tmp_path / "b.toml")


def lines(constraints):
    everything = (*constraints.memories, *constraints.rules, *constraints.feeds)
    return [int(item.origin.rpartition(":")[2]) for item in everything]


@pytest.mark.parametrize(
    "data",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("role", " Role").replace('"arena"', '"ARENA"').replace("m_m", "m-m").encode(),
        TEXT.replace("1_024", "1 KiB; no quotes").replace("0x20", "0X20").encode(),
        TEXT.replace(" = ", "\xa0=\u2003").replace("]\n\n", "];\n ; a = b\n").encode(),
    ],
)
def test_a_file_says_what_python_says_and_each_table_knows_its_line(tmp_path, data):
    assert read(tmp_path, data) == SAME and lines(read(tmp_path, data)) == [2, 9, 14]


def test_slips_are_mended_only_outside_texts(tmp_path):
    text = 'format = "1"\n[[rule]]\nname = ["True; 4K", \'0X\xa0;\']\npreserve = True'
    (rule,) = read(tmp_path, text.encode()).rules
    assert (rule.name, rule.preserve) == (("True; 4K", "0X\xa0;"), True)


@pytest.mark.parametrize("text", ["", "# [[rule]]\n"])
def test_a_file_that_says_nothing_is_warned_of(board, text):
    status, _, err = board(text)
    assert status == 0 and "board.toml has no memory, rule or feed" in err


def test_inline_tables_know_their_lines(tmp_path):
    text = 'rule = [\n {name = "a", padding = 4},\n {name = "b", padding = 4}]\n[memory]\nA = {}'
    assert lines(read(tmp_path, text.encode())) == [5, 2, 3]


def test_a_row_of_an_array_is_no_table_however_the_headers_are_spelt(tmp_path):
    text = '[ "Memory" . A ] # {\nreserved = [\n["1K", 2K]\n]\n [[ RULE ]] ; '
    text += "x" * 2000 + '\nname = "a"\npadding = 4'
    constraints = read(tmp_path, text.encode())
    assert lines(constraints) == [1, 5] and constraints.memories[0].reserved == ((1024, 2048),)


def test_a_statement_in_python_knows_its_line():
    origin = Rule(role="input", preserve=True).origin
    path, _, line = origin.rpartition(":")
    assert "origin = Rule(" in Path(path).read_text().splitlines()[int(line) - 1]


RULE = '[[rule]]\nname = "image"\n'
FAULTS = {
    "role = arena": "this is not TOML",
    "[memory.arena]\nsize = 4; alignment = 32": "at line 2, column 9",
    "format = 2": "Upgrade npu-alloc",
    "[memorry.A]": "Did you mean memory?",
    "[[memory]]\nsize = 4": "Start each with [memory.NAME]",
    "[memory]\nsize = 4": "Start each with [memory.NAME]",
    "rule = 3": "Start each with [[rule]]",
    "[memory.arena]\nsise = 4": "board.toml:1: unknown key 'sise'. Did you mean size?",
    "[memory.arena]\nsize = 4\nSize = 5": "size is spelt in two ways",
    '[memory.arena]\nsize = "big"': "board.toml:1: size: 'big' is not a size",
    "[memory.arena]\nsize = true": "is not a size",
    "[memory.arena]\nalignment = 24": "power of two",
    '[memory.arena]\nengines = ["GPU"]': "Choose from: CPU, NPU",
    "[memory.arena]\nengines = []": "the list is empty",
    '[memory.arena]\npreference = "first"': "not a whole number",
    "[memory.arena]\nreserved = [0, 16]": "0 is not a range",
    "[memory.arena]\nreserved = [[16, 16]]": "does not end after it starts",
    "[memory.arena]\nsize = 64\nreserved = [[0, 80]]": "beyond the 64 B",
    '[memory.arena]\narea = "Dram"': "Shared_Sram has the arena in Sram",
    '[memory.arena]\nrole = "cache"': "Rename it",
    '[memory."a b"]': "cannot be part of a C macro",
    "[memory.Scratch]": "Choose another name",
    "[memory.A]": 'Add role = "arena"',
    '[memory.arena]\n[memory.A]\nrole = "arena"': "board.toml:1 and board.toml:2 both describe",
    "[memory.arena]\n[memory.A]\n[memory.a]": "board.toml:2 and board.toml:3 both describe",
    "[memory.cache]": "Shared_Sram has none",
    '[memory.arena]\n[memory.D]\narea = "Dram"': "the NPU has no port to Dram",
    "[[rule]]\npreserve = true": "chooses no tensors",
    RULE: "asks for nothing",
    RULE + 'preserve = "yes"': "neither true nor false",
    RULE + "offset = 0x20000000": "not from address 0",
    RULE + "offset = -16": "is not a size",
    RULE + 'memory = "arna"': "board.toml:1: unknown memory 'arna'. Did you mean arena?",
    RULE + 'relative_to = "score"': "is called 'score'. The nearest: 'scores'",
    RULE + 'role = "output"\npadding = 4': "no one tensor matches the rule's name and role",
    "[[rule]]\nname = 3\npadding = 4": "3 is not text",
    '[[rule]]\nname = ["image", "expnd"]\npadding = 4': "The nearest: 'expand'",
    '[[rule]]\nname = "exp*"\npadding = 4': "For wildcards, use pattern",
    '[[rule]]\npattern = "*filtr"\npadding = 4': "pattern '*filtr'. The nearest: 'filter'",
    '[[rule]]\noperator = "CONV"\npadding = 4': "is made by 'CONV'. The nearest: 'CONV_2D'",
    '[[rule]]\nrole = "state"\npadding = 4': "has the role state",
    '[[rule]]\nname = "main/tensor_1"\noffset = 0': "is a constant",
    '[[rule]]\nname = "expand"\nexternal = true': "is no input or output",
    '[[feed]]\nfrom_model = "a"': "the feed has no to_model",
}


@pytest.mark.parametrize(("text", "message"), FAULTS.items())
def test_a_fault_is_named_with_its_place(refused, text, message):
    error = refused(text)
    assert message in error and "board.toml" in error


def test_the_file_is_never_overwritten_and_must_exist(board, cli):
    assert "would overwrite board.toml" in board("", "--json", "board.toml")[2]
    assert "cannot read the constraints" in cli("model.tflite", "--constraints", "none.toml")[2]


def test_what_is_for_other_models_is_left_out_with_a_note(board):
    text = '[[rule]]\nmodel = "other"\nname = "x"\noffset = 0\n' + TEXT[TEXT.index("[[feed]]") :]
    status, out, _ = board(text + RULE + 'model = "MODEL"\noffset = 64', "--json", "-")
    report = json.loads(out)
    assert status == 0 and report["placed"][0]["offset"] == 64
    assert [note.split()[0] for note in report["notes"]] == ["board.toml:1", "board.toml:5"]


def test_a_baseline_minds_what_the_constraints_say_and_not_how(board):
    gate = "--baseline", "sizes.json"
    assert board(RULE + "offset = 1024", *gate, "--update-baseline")[0] == 0
    assert board("# moved\n" + RULE + 'offset = "1K"', *gate)[0] == 0
    status, _, err = board(RULE + "offset = 0", *gate)
    assert status == 2 and "stored with --constraints" in err


def test_python_values_of_the_wrong_kind_are_refused():
    with pytest.raises(InputError, match="each a Rule"):
        Constraints(rules=[{"name": "x"}])
    with pytest.raises(InputError, match="Give a Constraints"):
        Options(constraints=[Rule(name="x", padding=1)])
