"""--stream-input takes the input in bands, and the rule external = true leaves an end outside."""

import re
import subprocess
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from npu_alloc import (
    InputError,
    VerificationError,
    check_budgets,
    compile_model,
    format_report,
    json_report,
    load_target,
    plan,
)
from npu_alloc.backends.ethos_u.addressing import Addresses
from tests.support.models import OUTSIDE, camera, planned, sram
from tests.support.runtime import allocates, outputs_of
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.glue import Band, actions_of
from tflite_frontend.model.graph import BANDS, DataType
from tools.firmware.application import HEADERS

TALL = camera(rows=128)
FRAME_BYTES = 128 * 24 * 3


def streamed(model=TALL, target="ethos-u55-128", **options):
    return planned(model, target, **{"stream_input": True, **options})


def bands_of(data):
    graph = read_model(data).subgraphs[0]
    (operator,) = [op for op in graph.operators if op.custom_code == BANDS]
    return [action for action in actions_of(operator, graph) if isinstance(action, Band)]


def test_the_frame_is_never_in_sram_and_the_report_is_true_of_the_file(verified):
    result = streamed()
    assert sram(result) < FRAME_BYTES / 4 and verified(result, runs=2).inexact == ()
    said, (*bands, last) = (
        json_report(result)["streamed_input"],
        bands_of(compile_model(result).data),
    )
    assert (said["rows"], said["row_bytes"]) == (128, 72) and (last.first_row, last.rows) == (
        128,
        0,
    )
    assert [row for band in bands for row in range(band.first_row, sum(band[1:]))] == [*range(128)]
    assert max(band.rows for band in bands) == said["band_rows"]
    assert len({band.offset for band in bands}) * said["band_rows"] == said["buffer_rows"]
    text = " ".join(format_report(result).split())
    assert f"bands of {said['band_rows']} rows" in text
    assert f"an estimated {said['rows_per_second']:,} rows a second" in text


def test_the_row_rate_is_no_more_than_the_whole_cascade_allows():
    result = streamed()
    rate = json_report(result)["streamed_input"]["rows_per_second"]
    steady = 128 * result.target.core_clock_hz / result.outcome.cycles
    assert steady / 4 < rate < steady


def test_the_records_do_not_grow_with_the_bands():
    low, tall = (streamed(camera(rows)).memory["Sram"] for rows in (16, 256))
    assert low.total - low.used == tall.total - tall.used > 0


@pytest.mark.parametrize(
    "target",
    [load_target("ethos-u55-32", memory_mode="Sram_Only"), "ethos-u65-256"],
    ids=["sram", "dedicated"],
)
@pytest.mark.parametrize("optimise", ["Balanced", "Performance"])
def test_every_strategy_streams(verified, target, optimise):
    result = streamed(target=target, optimise=optimise)
    assert json_report(result)["streamed_input"]["buffer_rows"] <= 64
    assert verified(result).inexact == ()


def test_a_budget_and_the_sweep_trade_taller_bands_for_cycles(verified):
    front = json_report(streamed(sweep=True))["sweep"]
    assert len(front) > 2 and front[1]["used"]["Sram"] < FRAME_BYTES / 2
    assert all(a["cycles"] > b["cycles"] for a, b in pairwise(front))
    result = streamed(budgets={"Sram": front[1]["total"]["Sram"]})
    assert check_budgets(result) == [] and result.outcome.cycles == front[1]["cycles"]
    assert verified(result).inexact == ()


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.FLOAT32])
def test_an_nchw_input_arrives_as_rows_of_pixels(verified, dtype):
    model = camera(64, dtype, channels_first=True)
    result = streamed(model, integer_io=True)
    assert json_report(result)["inputs"][0]["shape"] == [1, 64, 24, 3]
    assert sram(result) < 64 * 72 / 2 and verified(result).inexact == ()
    pixels = np.random.default_rng(0).integers(-128, 128, (1, 64, 24, 3), np.int8)
    planes = write_model(planned(model, integer_io=True).model), pixels.transpose(0, 3, 1, 2).copy()
    assert np.array_equal(outputs_of(write_model(result.model), pixels), outputs_of(*planes))


def planes(first_layer):
    """A float NCHW image goes through that layer before its transpose, and is quantised."""
    g = GraphBuilder()
    x = first_layer(g, g.input((1, 3, 32, 20), DataType.FLOAT32, name="image"))
    return g.model(g.conv(quantised(g, g.transpose(x, (0, 2, 3, 1))), 4, stride=2))


def quantised(g, x):
    is_float = g.tensors[x].dtype is DataType.FLOAT32
    return g.apply("QUANTIZE", x, dtype=DataType.INT8) if is_float else x


@pytest.mark.parametrize(
    "first_layer",
    [
        lambda g, x: x,
        lambda g, x: g.pad(quantised(g, x), [(0, 0), (0, 1), (1, 2), (0, 3)]),
        lambda g, x: g.apply("RELU", quantised(g, x)),
    ],
    ids=["transposed as floats", "padded", "clamped"],
)
def test_what_comes_before_the_transpose_moves_to_pixels_too(verified, first_layer):
    model = planes(first_layer)
    result = streamed(model, integer_io=True)
    (source,) = json_report(result)["inputs"]
    assert source["shape"] == [1, 32, 20, 3] and verified(result).inexact == ()
    pixels = np.random.default_rng(0).integers(-128, 128, source["shape"], np.int8)
    reals = (pixels.astype(np.float32) - source["zero_point"]) * np.float32(source["scale"])
    wanted = outputs_of(write_model(model), reals.transpose(0, 3, 1, 2).copy())
    assert np.array_equal(outputs_of(write_model(result.model), pixels), wanted)


def test_planes_are_never_streamed_as_if_they_were_rows():
    model = planes(lambda g, x: g.concatenate([y := quantised(g, x), y], 3))
    with pytest.raises(InputError, match="its channels come first"):
        streamed(model, integer_io=True)


def test_a_sequence_arrives_element_by_element(verified):
    g = GraphBuilder()
    x = g.conv(g.input((1, 1, 600, 4)), 8, (1, 5), (1, 3))
    result = streamed(g.model(g.conv(x, 1, (1, 3), (1, 2))))
    said = json_report(result)["streamed_input"]
    assert (said["rows"], said["row_bytes"]) == (600, 4) and sram(result) < 600
    assert verified(result).inexact == ()


def test_one_input_of_several_is_chosen_by_its_name(verified):
    g = GraphBuilder()
    gain, image = g.input((1, 1, 1, 3), name="gain"), g.input((1, 32, 8, 3), name="image")
    model = g.model(g.conv(g.binary("MUL", image, gain), 1, stride=2))
    result = streamed(model, stream_input="image")
    assert json_report(result)["streamed_input"]["name"] == "image"
    assert verified(result).inexact == ()
    with pytest.raises(InputError, match="Its inputs are 'gain', 'image'"):
        streamed(model, stream_input="picture")


def first(layer):
    g = GraphBuilder()
    return g.model(layer(g, g.input((1, 32, 8, 4), name="image")))


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (camera(dtype=DataType.FLOAT32), {}, "QUANTIZE #0 runs on the CPU .* Add --integer-io"),
        (first(lambda g, x: g.apply("Mine", x)), {}, "runs on the CPU and needs all of it"),
        (first(lambda g, x: g.apply("REVERSE_V2", x, g.constant([1]))), {}, "REVERSE_V2 #0"),
        (first(lambda g, x: g.binary("SUB", x, g.mean(x, (1, 2)))), {}, "MEAN #0 needs all of it"),
        (TALL, {"constraints": OUTSIDE}, "makes it external"),
        (TALL, {"disable": ["cascading"]}, "allows no stripes"),
        (TALL, {"target": "cpu"}, "NPU"),
    ],
    ids=["float", "cpu kernel", "upside down", "centred", "external", "no cascades", "no npu"],
)
def test_what_needs_the_whole_input_is_refused_with_the_reason(model, options, reason):
    with pytest.raises(InputError, match=reason):
        streamed(model, **options)


def test_a_band_at_the_wrong_address_is_caught(verified, monkeypatch):
    band = Addresses.band
    monkeypatch.setattr(
        Addresses, "band", lambda self, view, box: band(self, view, box)._replace(offset=0)
    )
    with pytest.raises(VerificationError):
        verified(streamed())


def test_a_written_file_is_read_back_with_the_same_figures(verified):
    for result in streamed(), planned(TALL, constraints=OUTSIDE):
        again = plan(compile_model(result).data, "ethos-u55-128").memory["Sram"]
        assert (again.used, again.total) == (sram(result), result.memory["Sram"].total)


def test_a_dynamic_batch_leaves_no_unsized_tensor_in_the_file(verified):
    (graph,) = TALL.subgraphs
    tensors = (
        t if t.data else replace(t, shape_signature=(-1, *t.shape[1:])) for t in graph.tensors
    )
    model = replace(TALL, subgraphs=(replace(graph, tensors=tuple(tensors)),))
    assert not plan(compile_model(streamed(model)).data, "ethos-u55-128").placement.unsized_tensors


def test_no_glue_is_made_up_for_a_file_that_is_compiled_already(verified, cli, tmp_path):
    (tmp_path / "m.tflite").write_bytes(compile_model(streamed()).data)
    status, _, err = cli(tmp_path / "m.tflite", "--header", tmp_path / "m.h")
    assert status == 2 and "Give the original model" in err and not (tmp_path / "m.h").exists()


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256", "cpu"])
def test_external_ends_take_no_bytes_of_the_arena(verified, target):
    result = planned(TALL, target, constraints=OUTSIDE)
    assert result.placement.arena.size < FRAME_BYTES / 2 or target != "ethos-u55-128"
    assert result.placement.arena.size < planned(TALL, target).placement.arena.size
    assert verified(result, runs=2).inexact == ()


def test_a_streamed_input_and_an_external_output(verified):
    result = streamed(constraints=replace(OUTSIDE, rules=OUTSIDE.rules[1:]))
    assert sram(result) < sram(streamed()) and verified(result, runs=2).inexact == ()


def test_stock_tflite_micro_refuses_an_external_buffer_without_its_glue(tflite_micro):
    assert allocates(compile_model(planned(TALL, "cpu")).data, 1 << 20)
    assert not allocates(compile_model(planned(TALL, "cpu", constraints=OUTSIDE)).data, 1 << 20)


def test_the_command_writes_glue_that_compiles_with_its_header(
    verified, cli, save, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("board.toml").write_text("[[rule]]\nrole = 'output'\nexternal = true\n")
    flags = "-o", "m.tflite", "--header", "m.h", "--glue", "m.c", "--constraints", "board.toml"
    reports = (
        "--optimise=Size",
        "--explain",
        "--html",
        "m.html",
        "--json",
        "m.json",
        "--verbose-all",
    )
    status, out, _ = cli(save(camera(24, channels_first=True)), "--stream-input", *flags, *reports)
    assert status == 0 and "fills each as it is asked for" in out
    header = Path("m.h").read_text()
    for name, value in ("LAYOUT", '"HWC"'), ("ROWS", "24"), ("ROW_BYTES", "72"):
        assert re.search(rf"^#define M_STREAM_{name} {value}", header, re.MULTILINE)
    size, padding = (
        int(re.search(rf"OUTPUT_0_{n} (\d+)", header)[1]) for n in ("BYTES", "PADDING")
    )
    assert (size, padding) == (144, 16)  # Together they are whole lines of a cache.
    # The header's declarations must agree with the glue's.
    command = "cc", "-std=c99", "-Wall", "-Werror", "-fsyntax-only", f"-I{HEADERS}"
    subprocess.run([*command, "-include", "m.h", "m.c"], check=True)


def test_a_model_that_needs_glue_says_so_when_none_is_written(verified, cli, save, tmp_path):
    status, out, err = cli(save(TALL), "--stream-input", "-o", tmp_path / "m.tflite")
    assert status == 0 and "--glue" in out + err
