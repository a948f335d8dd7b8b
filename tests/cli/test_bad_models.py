"""Whatever a user gives as a model gets one line, and earlier output stays as it was."""

import errno
import gzip
import io
import os
import pickle
import tarfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from npu_alloc.pipeline import loading
from npu_alloc.support import files
from tests.support.files import RawFile
from tests.support.models import bottleneck
from tflite_frontend import write_model
from tflite_frontend.model import limits
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType, Model, Signature

SOUND = bottleneck(6, 4)
FLOAT32 = DataType.FLOAT32
NO_OPTIONS = {"options": {}, "options_table": None}
FILE = write_model(SOUND)


@pytest.fixture(params=["ethos-u55-128", "cpu"])
def target(request):
    if request.param != "cpu":
        pytest.importorskip("ethosu.vela", reason="Vela is not installed")
    return "--accelerator-config", request.param


@pytest.fixture
def refusal(cli, target, tmp_path, monkeypatch):
    """It gives the cause and the remedy that the command states for a file."""
    monkeypatch.chdir(tmp_path)

    def refusal(data=None, path="model.tflite", output="out.tflite", blamed=None):
        if data is not None:
            Path(path).write_bytes(write_model(data) if isinstance(data, Model) else data)
        Path("out.tflite").write_bytes(b"earlier")
        before = sorted(os.listdir())
        status, out, err = cli(path, *target, "-o", output, "--json", "report.json")
        assert (status, out, err.count("\n")) == (2, "", 1)
        assert Path("out.tflite").read_bytes() == b"earlier" and sorted(os.listdir()) == before
        start = f"npu-alloc: error: {blamed or path}: "
        assert err.startswith(start)
        cause, remedy = err.removeprefix(start).rsplit(". ", 1)
        assert remedy[0].isupper() and remedy.endswith(".\n")
        return f"{cause}. {remedy}"

    return refusal


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, b'{"keras_version": "3.5.0"}' if "metadata" in name else FILE)
    return file.getvalue()


FORMATS = [
    ("is empty", b""),
    ("all zeros", bytes(5000)),
    *(("cut short", FILE[:size]) for size in (3, 8, 100, len(FILE) // 2, len(FILE) - 8)),
    ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"),
    ("HTML page", b'\n\n<!DOCTYPE html>\n<html lang="en">'),
    ("HTML page", b"\xef\xbb\xbf<!-- a comment --><HTML><body>404</body></HTML>"),
    ("XML", b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>'),
    ("ONNX", b"\x08\x08\x12\x07pytorch\x1a\x052.1.0:\x80\x01\n"),
    ("ONNX", b"\x08\x0a:\x80\x01\n\x10"),
    ("SavedModel", b"\x08\x01\x12\xb5\x9c\x03\n\x90\x1a"),
    ("frozen TensorFlow", b"\n:\n\x05input\x12\x0bPlaceholder*\x0b"),
    ("Keras model in HDF5", b"\x89HDF\r\n\x1a\n" + bytes(64)),
    ("Keras model (.keras)", zipped("metadata.json", "config.json", "model.weights.h5")),
    ("ExecuTorch", b"\x38\0\0\0ET12eh00" + bytes(64)),
    ("PyTorch", zipped("archive/data.pkl", "archive/version")),
    ("PyTorch", pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2)),
    ("pickle", pickle.dumps(np.zeros(3))),
    ("safetensors", b'\x40\0\0\0\0\0\0\0{"weight":{"dtype":"F32"'),
    ("GGUF", b"GGUF\3\0\0\0" + bytes(16)),
    ("ZIP archive", zipped("model.tflite")),
    ("ZIP archive", zipped()),
    ("gzip", gzip.compress(FILE, mtime=0)),
    ("compressed archive", b"\xfd7zXZ\0\0\4"),
    ("tar archive", tarfile.TarInfo("model.tflite").tobuf() + FILE),
    ("C array", b"unsigned char model[] = {" + ", ".join(map(hex, FILE)).encode() + b"};"),
    ("JSON", b'{\n  "version": 3, "subgraphs": []}'),
    ("changed in transfer", FILE.decode("latin-1").encode("utf-16")),
    ("is text", b"id,lower,upper,size\n"),
    ("no TFL3 or TOSA identifier", bytes(range(200, 0, -3))),
]


@pytest.mark.parametrize(("cause", "data"), FORMATS, ids=[cause for cause, _ in FORMATS])
def test_a_file_that_is_no_model_is_called_what_it_is(refusal, cause, data):
    assert cause in refusal(data)


def test_a_path_that_is_no_file_is_refused(refusal):
    assert "No such file" in refusal(path="missing.tflite")
    Path("saved").mkdir()
    assert "is a folder" in refusal(path="saved")
    Path("saved/saved_model.pb").touch()
    assert "from_saved_model" in refusal(path="saved")


def edited(part, index, **changes):
    graph = SOUND.subgraphs[0]
    items = list(getattr(graph, part))
    items[index] = replace(items[index], **changes)
    return replace(SOUND, subgraphs=(replace(graph, **{part: tuple(items)}),))


def one_operator(kind, *inputs):
    """Each input is a shape, or else the values and type of a constant."""
    g = GraphBuilder()
    sources = [g.input(item) if isinstance(item[0], int) else g.constant(*item) for item in inputs]
    return g.model(g.apply(kind, *sources, shape=(2, 2)))


def calls(depth, count):
    """Each subgraph but the last calls the next, `count` times."""
    graphs = [GraphBuilder() for _ in range(depth)]
    for number, g in enumerate(graphs[:-1], 1):
        for _ in range(count):
            g.operator("CALL_ONCE", [], [], init_subgraph_index=number)
    return Model(tuple(g.subgraph() for g in graphs))


GRAPHS = [
    ("names tensor 99", edited("operators", 1, inputs=(99,))),
    ("names tensor -2", edited("operators", 1, inputs=(-2,))),
    ("names tensor -1", edited("operators", 1, outputs=(-1,))),
    ("names tensor 77", replace(SOUND, signatures=(Signature("run", 0, (("x", 77),), ()),))),
    ("names subgraph 5", replace(SOUND, signatures=(Signature("run", 5, (), ()),))),
    ("cycle", edited("operators", 0, inputs=(9, 1, 2))),
    ("'wide', which already has a producer", edited("operators", 1, outputs=(3,))),
    ("'wide' has a negative size in", edited("tensors", 3, shape=(1, -6, 6, 4))),
    ("'wide' has a negative size, for one that is unknown", edited("tensors", 3, shape=(-1, 6))),
    ("'in' has the dynamic shape", edited("tensors", 0, shape_signature=(1, -1, 6, 4))),
    ("2,147,483,647 elements", edited("tensors", 3, shape=(2**31 - 1,) * 4)),
    ("2,147,483,647 elements", edited("tensors", 3, shape=(0, 2**31 - 1, 2**31 - 1))),
    ("'wide' takes 1,000,000,000 B", edited("tensors", 3, shape=(1, 1000, 1000, 1000))),
    ("feature maps take", one_operator("Mine", *[(1000, 1000, 100)] * 11)),
    ("needs 4,000 B of data", edited("tensors", 1, shape=(4, 10, 10, 10))),
    ("17 dimensions", edited("tensors", 3, shape=(1,) * 17)),
    ("xxx...xxx", edited("tensors", 3, name="x" * 100_000, shape=(-5,))),
    ("'a\\nb'", edited("tensors", 3, name="a\nb", shape=(-5,))),
    ("more than one input", one_operator("QUANTIZE", (2, 2), (2, 2))),
    ("one start for each", one_operator("SLICE", (4,), ([0, 0],), ([2, 2],))),
    ("an intermediate that is also", edited("operators", 0, intermediates=(6,))),
    ("has no input", edited("operators", 1, kind="RESHAPE", inputs=(), **NO_OPTIONS)),
    ("belong to another kind", edited("operators", 1, kind="ADD")),
    ("no plain integers", one_operator("PAD", (2, 2), ([[0, 0]] * 2, FLOAT32))),
    ("no plain integers", one_operator("SLICE", (4, 4), ([0, 0], FLOAT32), ([2, 2],))),
    ("has no subgraph", Model(())),
    ("nest over 64 deep", calls(65, 1)),
    ("unfold to over 10,000 passes", calls(40, 2)),
]


@pytest.mark.parametrize(("cause", "model"), GRAPHS, ids=[cause for cause, _ in GRAPHS])
def test_a_broken_or_absurd_graph_is_refused(refusal, cause, model):
    assert cause in refusal(model)


def test_the_deepest_nesting_is_planned(cli, save, target):
    assert cli(save(calls(64, 1)), *target)[0] == 0


def repeating(tensors=1, operators=0, graphs=1, inputs=0, name=b"", buffer=0, code=0):
    """Return a small file that lists one table of each kind that many times."""
    raw = RawFile()
    tensor = raw.table("Tensor", Name=raw.builder.CreateString(name), Buffer=buffer)
    op = raw.table("Operator", Inputs=raw.numbers([0] * inputs), OpcodeIndex=code)
    lists = {"Tensors": raw.tables(*[tensor] * tensors), "Operators": raw.tables(*[op] * operators)}
    graph = raw.table("SubGraph", **lists)
    return raw.finish(*[graph] * graphs, OperatorCodes=raw.tables(raw.table("OperatorCode")))


@pytest.mark.parametrize(
    ("cause", "sizes"),
    [
        ("250,001 tensors", {"tensors": limits.MAX_TENSORS + 1}),
        ("1,000,000 tensors", {"tensors": 1000, "graphs": 1000}),
        ("100,001 operators", {"operators": limits.MAX_OPERATORS + 1}),
        ("4,097 subgraphs", {"graphs": limits.MAX_SUBGRAPHS + 1}),
        ("operands", {"operators": 50, "inputs": 50_000}),
        ("share so much", {"tensors": 1000, "name": b"x" * 100_000}),
        ("uses buffer 7", {"buffer": 7}),
        ("uses code 7", {"operators": 1, "code": 7}),
    ],
)
def test_tables_beyond_a_limit_are_refused(refusal, cause, sizes):
    assert cause in refusal(repeating(**sizes))


def test_buffers_that_overlap_without_end_are_refused(refusal):
    raw = RawFile()
    buffers = raw.tables(*(raw.table("Buffer", Offset=n, Size=200_000) for n in range(2, 200)))
    data = raw.finish(raw.table("SubGraph"), Buffers=buffers) + bytes(200_000)
    assert "share so much" in refusal(data)


def test_a_file_over_the_limit_is_refused(refusal, monkeypatch):
    monkeypatch.setattr(loading, "MAX_FILE_BYTES", len(FILE))
    assert f"over the limit of {len(FILE):,} B" in refusal(FILE + b"\0")


@pytest.mark.skipif(not os.path.exists("/dev/zero"), reason="needs a device that never ends")
def test_an_endless_model_is_refused(refusal):
    assert "all zeros" in refusal(path="/dev/zero")


@pytest.mark.skipif(not os.path.exists("/dev/zero"), reason="needs a device that never ends")
@pytest.mark.parametrize("flag", ["--config", "--constraints", "--baseline"])
def test_an_endless_text_is_refused(cli, save, flag):
    status, _, err = cli(save(SOUND), flag, "/dev/zero")
    assert (status, err.count("\n")) == (2, 1) and f"limit of {files.MAX_TEXT_BYTES:,} B" in err


def test_a_missing_output_folder_is_named(refusal):
    assert "no such folder" in refusal(FILE, output="no/out.tflite", blamed="no/out.tflite")


def test_a_disk_that_fills_up_leaves_every_file_as_it_was(refusal, monkeypatch):
    write, written = Path.write_bytes, []

    def write_one(path, data):
        written.extend([path] * (path.suffix == ".tmp"))
        write(path, data)
        if len(written) > 1:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", write_one)
    assert "No space left" in refusal(FILE, blamed="report.json")


def test_a_dynamic_batch_is_planned_as_one(cli, save, target):
    fixed = cli(save(SOUND), *target)[1]
    status, out, _ = cli(save(edited("tensors", 0, shape_signature=(-1, 6, 6, 4))), *target)
    assert status == 0 and "The batch size is dynamic; it is planned as 1." in out
    assert [line for line in fixed.splitlines() if line.startswith("Sram")] == [
        line for line in out.splitlines() if line.startswith("Sram")
    ]
