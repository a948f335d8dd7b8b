"""Float operators between 8-bit tensors go to the NPU, and the CPU's others run in stripes."""

from dataclasses import replace

import pytest

from npu_alloc import VerificationError, compile_model
from npu_alloc.lowering import float_kernels
from npu_alloc.schedule.npu import cpu_stripes
from tests.support.models import SRAM_ONLY, bottleneck, planned, scaled_by_channel, sram
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

FLOAT32, INT8, UINT8 = DataType.FLOAT32, DataType.INT8, DataType.UINT8


def real(g, x):
    return g.apply("DEQUANTIZE", x, dtype=FLOAT32)


def scalar(g, value):
    return g.constant([value], FLOAT32)


def island(chain, encoding=None, dtype=INT8, shape=(1, 32, 32, 4)):
    g = GraphBuilder()
    y = chain(g, real(g, g.input(shape, dtype, quantization=encoding)))
    return g.model(g.apply("QUANTIZE", y, dtype=INT8, quantization=quantized(0.037, -11)))


CHAINS = {
    "none": lambda g, x: x,
    "sqrt": lambda g, x: g.apply("SQRT", g.apply("ABS", x)),
    "cosine": lambda g, x: g.apply("COS", g.binary("MUL", x, scalar(g, 1.7))),
    "over": lambda g, x: g.binary("DIV", scalar(g, 2), g.binary("ADD", x, scalar(g, 4.9))),
    "swish": lambda g, x: g.binary("MUL", x, g.apply("LOGISTIC", x)),
    "steps": lambda g, x: g.binary("SUB", x, g.apply("FLOOR", x), fused_activation_function="RELU"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_one_table_in_place(verified, name):
    result = planned(island(CHAINS[name]), SRAM_ONLY)
    assert result.cpu_operators == () and sram(result) == 4096
    assert verified(result, runs=2).inexact == ()


@pytest.mark.parametrize("kind", sorted(float_kernels.KINDS - set(float_kernels._BINARY)))
def test_each_function_equals_the_reference_kernel(verified, kind):
    options = {"alpha": 0.3} if kind == "LEAKY_RELU" else {}

    def chain(g, x):
        shift = 4.1 if kind in ("LOG", "SQRT", "RSQRT") else 0.01317
        return g.apply(kind, g.binary("ADD", x, scalar(g, shift)), **options)

    result = planned(island(chain), SRAM_ONLY)
    assert result.cpu_operators == () and verified(result).inexact == ()


def test_a_cast_from_unsigned_pixels_is_part_of_the_table(verified):
    g = GraphBuilder()
    x = g.apply("CAST", g.input((1, 32, 32, 3), UINT8), dtype=FLOAT32)
    x = g.binary("MUL", g.binary("SUB", x, scalar(g, 127.5)), scalar(g, 1 / 127.5))
    x = g.apply("QUANTIZE", x, dtype=INT8, quantization=quantized(0.0078, -1))
    result = planned(g.model(g.conv(x, 1)), SRAM_ONLY)
    assert result.cpu_operators == () and verified(result).inexact == ()


@pytest.mark.parametrize("kind", ["MUL", "DIV"])
def test_a_product_of_two_tensors_is_exact_for_every_pair(verified, kind):
    g = GraphBuilder()
    first = real(g, g.input((1, 64, 64, 16), quantization=quantized(0.0039, -128)))
    second = g.binary("ADD", real(g, g.input((1, 64, 64, 16))), scalar(g, 5.83))
    y = g.binary(kind, first, second)
    result = planned(
        g.model(g.apply("QUANTIZE", y, dtype=INT8, quantization=quantized(0.0171, -128)))
    )
    assert result.cpu_operators == () and verified(result).inexact == ()


@pytest.mark.parametrize(
    "chain",
    [
        lambda g, x: g.apply("SQRT", x),
        lambda g, x: g.binary("DIV", scalar(g, 1), x),
        lambda g, x: g.binary("MUL", x, g.constant([1, 2, 3, 4], FLOAT32)),
    ],
    ids=["undefined", "infinite", "a value for each channel"],
)
def test_what_no_table_can_give_stays_on_the_cpu(chain):
    assert planned(island(chain)).operators["npu"] == 0


def test_a_float_that_the_application_reads_is_still_made(verified):
    g = GraphBuilder()
    y = g.apply("ABS", real(g, g.input((1, 8, 8, 4))))
    result = planned(g.model(g.conv(g.apply("QUANTIZE", y, dtype=INT8), 4), y))
    assert result.operators["cpu"] == 2 and verified(result).inexact == ()


@pytest.mark.parametrize("kind", ["SQRT", "DEQUANTIZE"])
def test_an_operator_that_the_user_keeps_on_the_cpu_is_in_no_table(verified, kind):
    result = planned(island(CHAINS["sqrt"], shape=(1, 4, 4, 4)), ignore_ops=[kind])
    assert kind in compile_model(result).kernels and verified(result).inexact == ()


def test_a_wrong_table_is_caught(verified, monkeypatch):
    monkeypatch.setitem(float_kernels._EXACT, "FLOOR", float_kernels._EXACT["ROUND"])
    with pytest.raises(VerificationError):
        verified(planned(island(CHAINS["steps"])))


@pytest.mark.parametrize("target", [SRAM_ONLY, "ethos-u55-256"], ids=["sram", "shared"])
def test_the_cpus_operators_run_in_stripes_beside_the_npu(verified, target):
    whole = planned(scaled_by_channel(), target, disable=["cpu-stripes"])
    result = planned(scaled_by_channel(), target)
    assert result.memory["Sram"].total < whole.memory["Sram"].total * 0.4
    assert "SLICE" in compile_model(result).kernels and "SLICE" not in compile_model(whole).kernels
    assert verified(result, runs=2).inexact == ()


def test_a_cpu_kernel_with_a_window_runs_in_stripes_too(verified):
    result = planned(bottleneck(), ignore_ops=["DEPTHWISE_CONV_2D"])
    assert sram(result) < 50000 and verified(result).inexact == ()


def test_the_cpu_is_not_striped_where_the_records_outweigh_the_saving():
    g = GraphBuilder()
    x = g.binary("MUL", real(g, g.input((1, 8, 4, 2))), g.constant([1, 2], FLOAT32))
    result = planned(g.model(g.conv(g.apply("QUANTIZE", x, dtype=INT8), 1)))
    assert "SLICE" not in compile_model(result).kernels


def test_cpu_stripes_that_miss_a_row_are_caught(monkeypatch):
    with_stripes = cpu_stripes.with_stripes

    def shifted(program, spans, is_view):
        spans = [replace(s, stripes=(s.stripes[1], *s.stripes[1:])) for s in spans]
        return with_stripes(program, spans, is_view)

    monkeypatch.setattr(cpu_stripes, "with_stripes", shifted)
    with pytest.raises(VerificationError):
        planned(scaled_by_channel())


def test_a_large_arg_max_is_taken_in_pieces(verified):
    g = GraphBuilder()
    x = g.input((1, 2304, 17))
    y = g.apply("ARG_MAX", x, g.constant(1), shape=(1, 17), dtype=DataType.INT32, output_type=2)
    result = planned(g.model(y), SRAM_ONLY)
    assert sram(result) < 1.4 * 2304 * 17 and verified(result, runs=3).inexact == ()
