"""--integer-io drops a model's float ends, and tells the application what it must do instead."""

import json
import re

import numpy as np
import pytest

from npu_alloc import compile_model, format_report, json_report
from tests.support.models import camera, planned, sram
from tests.support.runtime import outputs_of
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

FLOAT32, INT8 = DataType.FLOAT32, DataType.INT8
FLOATS = camera(dtype=FLOAT32)
TARGETS = "ethos-u55-128", "cpu"


def shared_ends():
    """An input is quantised twice, and the floats of an output are read again."""
    g = GraphBuilder()
    x = g.input((1, 6, 6, 3), FLOAT32)
    first, second = (g.apply("QUANTIZE", x, dtype=INT8) for _ in range(2))
    y = g.binary("ADD", g.conv(first, 3), second, quantization=quantized(0.125, 9))
    reals = g.apply("DEQUANTIZE", y, dtype=FLOAT32)
    return g.model(reals, g.apply("NEG", reals), y)


def moved_ends():
    """The floats are reshaped or transposed at both ends."""
    g = GraphBuilder()
    x = g.apply("QUANTIZE", g.reshape(g.input((1, 108), FLOAT32), (1, 6, 6, 3)), dtype=INT8)
    reals = g.apply("DEQUANTIZE", g.conv(x, 5), dtype=FLOAT32)
    return g.model(g.reshape(g.transpose(reals, (0, 3, 1, 2)), (1, 180)))


@pytest.mark.parametrize(
    "model", [FLOATS, shared_ends(), moved_ends()], ids=["plain", "shared", "moved"]
)
def test_the_reported_scales_give_the_originals_floats(model):
    result = planned(model, "cpu", integer_io=True)
    report = json_report(result)
    (source,) = report["inputs"]
    levels = np.random.default_rng(0).integers(-128, 128, source["shape"], np.int8)
    reals = (levels.astype(np.float32) - source["zero_point"]) * np.float32(source["scale"])
    found, wanted = (
        outputs_of(write_model(result.model), levels),
        outputs_of(write_model(model), reals),
    )
    assert (source["dtype"], report["outputs"][0]["dtype"]) == ("int8", "int8")
    for end, values, original in zip(report["outputs"], found, wanted, strict=True):
        if values.dtype != original.dtype:
            values = (values.astype(np.float32) - end["zero_point"]) * np.float32(end["scale"])
        assert np.array_equal(values, original)


@pytest.mark.parametrize("target", TARGETS)
def test_the_report_says_what_it_would_save_and_it_does(verified, target):
    before, after = planned(FLOATS, target), planned(FLOATS, target, integer_io=True)
    assert sram(after) < sram(before) and verified(after).inexact == ()
    assert not {"QUANTIZE", "DEQUANTIZE"} & set(compile_model(after).kernels)
    said = " ".join(format_report(before).split())
    assert "--integer-io" in said and f"{sram(before) - sram(after):,} B" in said
    assert json_report(before)["inputs"][0]["dtype"] == "float32"


@pytest.mark.parametrize("target", TARGETS)
def test_a_model_with_no_float_ends_is_unchanged(verified, target):
    plain, asked = (planned(camera(), target, integer_io=flag) for flag in (False, True))
    assert compile_model(plain).data == compile_model(asked).data
    assert "--integer-io" not in format_report(plain)


def test_a_float_input_that_a_float_kernel_reads_stays():
    g = GraphBuilder()
    x = g.input((1, 8), FLOAT32)
    model = g.model(g.apply("QUANTIZE", x, dtype=INT8), g.apply("NEG", x))
    report = json_report(planned(model, integer_io=True))
    assert report["inputs"][0]["dtype"] == "float32" and "stays float" in report["notes"][-1]


def test_the_header_and_the_summary_give_each_scale(verified, cli, save, tmp_path):
    files = "-o", tmp_path / "m.tflite", "--header", tmp_path / "m.h", "--json", tmp_path / "m.json"
    status, out, err = cli(save(FLOATS), "--integer-io", *files)
    header = (tmp_path / "m.h").read_text()
    assert status == 0 and "the scale 0.0078125 and the zero point 5" in " ".join(
        (out + err).split()
    )
    assert re.search(r"M_INPUT_0_SCALE 7\.81250000e-03f\n#define M_INPUT_0_ZERO_POINT \(?5", header)
    assert json.loads((tmp_path / "m.json").read_text())["options"]["integer_io"] is True
    (graph,) = read_model((tmp_path / "m.tflite").read_bytes()).subgraphs
    ends = [graph.tensors[index] for index in graph.inputs + graph.outputs]
    assert [(end.name, end.dtype) for end in ends] == [("image", INT8), ("scores", INT8)]
