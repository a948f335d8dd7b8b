"""These tests cover lifetimes, views and in-place operators, on models whose right figure is
plain."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import InputError, format_report, json_report
from tests.support.models import ALLOCATORS, SRAM_ONLY, buffer_of, planned, sram
from tests.support.rewrites import planned_after
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

KIB = (1, 8, 8, 16)
FLOAT = DataType.FLOAT32


def offset(result, name):
    return buffer_of(result, name)["offset"]


@pytest.mark.parametrize("allocator", ["HillClimb", "Greedy"])
def test_an_elementwise_output_takes_over_a_dying_input_and_is_counted_once(allocator):
    g = GraphBuilder()
    y = g.apply("ABS", g.apply("ABS", g.input(KIB, name="x")), name="y")
    result = planned(g.model(y), tensor_allocator=allocator)
    assert offset(result, "x") == offset(result, "y")
    assert sram(result) == result.memory["Sram"].lower_bound == 1024
    assert max(step["sram_bytes"] for step in json_report(result)["schedule"]) == 1024


def test_a_broadcast_input_is_not_taken_over():
    g = GraphBuilder()
    small, large = g.input((1, 1, 8, 16)), g.input(KIB)
    assert sram(planned(g.model(g.binary("ADD", small, large), large))) == 2048 + 128


def test_an_input_that_is_seen_later_through_a_view_is_not_taken_over():
    g = GraphBuilder()
    x = g.input(KIB, name="x")
    view = g.reshape(x, (1, 1024))
    result = planned_after(g.model(g.apply("ABS", x, name="y"), g.fully_connected(view, 16)))
    assert offset(result, "x") != offset(result, "y")
    assert sram(result) == 2048 + 16


def test_a_widening_output_takes_over_only_rows_that_are_finished_with():
    g = GraphBuilder()
    model = g.model(g.apply("QUANTIZE", g.input(KIB), dtype=DataType.INT16))
    assert sram(planned(model, optimise="Performance")) == 3072
    assert sram(planned(model)) == 2048 + 128


@pytest.mark.parametrize(
    ("kind", "before", "after", "size"),
    [
        ("QUANTIZE", FLOAT, DataType.INT8, 4096),
        ("QUANTIZE", FLOAT, DataType.INT16, 4096 + 2048),
        ("DEQUANTIZE", DataType.INT8, FLOAT, 1024 + 4096),
    ],
)
def test_the_cpu_quantises_floats_to_int8_in_place(verified, kind, before, after, size):
    g = GraphBuilder()
    result = planned(g.model(g.apply(kind, g.input(KIB, before), dtype=after)))
    assert sram(result) == size and verified(result).inexact == ()


@pytest.mark.parametrize(("kind", "size"), [("MUL", 4096), ("DIV", 8192)])
def test_a_cpu_operator_runs_in_place_only_where_its_kernels_allow(kind, size):
    g = GraphBuilder()
    x = g.input(KIB, FLOAT)
    assert sram(planned(g.model(g.apply(kind, x, x)))) == size


def test_a_cpu_operator_on_mixed_types_does_not_run_in_place():
    g = GraphBuilder()
    assert sram(planned(g.model(g.apply("ADD", g.input(KIB), g.input((1,), FLOAT))))) == 2048 + 16


@pytest.mark.parametrize("allocator", ALLOCATORS)
@pytest.mark.parametrize("dtype", [DataType.INT8, FLOAT])
def test_views_share_their_source(allocator, dtype):
    g = GraphBuilder()
    x = g.apply("SQUEEZE", g.reshape(g.input(KIB, dtype, name="x"), (1, 1024)), shape=(1024,))
    y = g.apply("EXPAND_DIMS", x, g.constant(1), shape=(1024, 1), name="y")
    result = planned(g.model(y), tensor_allocator=allocator)
    assert buffer_of(result, "x") == buffer_of(result, "y")
    assert sram(result) == 128 * dtype.bits


@pytest.mark.parametrize("dtype", [DataType.INT8, FLOAT])
def test_a_tensor_read_twice_by_one_operator_has_one_buffer(dtype):
    g = GraphBuilder()
    x, y = g.input(KIB, dtype), g.input(KIB, dtype)
    assert (
        sram(planned(g.model(g.concatenate([x, y, x], 3)), optimise="Performance"))
        == 5 * 128 * dtype.bits
    )


def test_an_input_is_reused_after_its_last_reader_but_an_output_never():
    g = GraphBuilder()
    early = g.conv(g.input(KIB, name="x"), 16, name="early")
    late = g.conv(g.conv(early, 16), 16, name="late")
    result = planned(g.model(early, late), SRAM_ONLY, optimise="Performance", disable=["cascading"])
    assert buffer_of(result, "x")["lifetime"] == [[0, 2]]
    assert buffer_of(result, "early")["lifetime"] == [[1, 5]]
    assert sram(result) == 3072


@pytest.mark.parametrize("is_flagged", [True, False])
def test_state_is_live_for_the_whole_run(is_flagged):
    g = GraphBuilder()
    state = g.tensor(KIB, is_variable=is_flagged, name="state")
    x = g.binary("ADD", state, g.conv(g.input((1, 8, 8, 1)), 16))
    result = planned(
        g.model(g.conv(x, 32, kernel=1)), SRAM_ONLY, optimise="Performance", disable=["cascading"]
    )
    assert buffer_of(result, "state")["lifetime"] == [[0, 5]]
    assert sram(result) == 1024 + 1024 + 2048


def test_a_reshaped_variable_is_a_copy():
    g = GraphBuilder()
    state = g.tensor(KIB, is_variable=True)
    assert sram(planned(g.model(g.reshape(state, (1024,))))) == 2048


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_empty_and_unused_tensors_take_no_space(allocator):
    g = GraphBuilder()
    g.tensor((1, 4096), name="unused")
    joined = g.concatenate([g.input((1, 8, 8, 0)), g.input(KIB)], 3)
    result = planned(g.model(joined, g.input((0,), FLOAT)), tensor_allocator=allocator)
    assert result.memory["Sram"].without_reuse == 2048


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_peak_of_zero_is_reported(allocator):
    g = GraphBuilder()
    model = g.model(g.apply("ABS", g.input((0, 4))))
    result = planned(model, tensor_allocator=allocator, budgets={"Sram": 0})
    assert sram(result) == json_report(result)["peak"]["sram_bytes"] == 0
    assert "0 Bytes (0.00 %)" in format_report(result, verbose_allocation=True)


def test_a_float_model_reports_the_cpu_arena():
    g = GraphBuilder()
    result = planned(g.model(g.conv(g.conv(g.input(KIB, FLOAT), 32), 4)))
    assert result.operators == {"npu": 0, "cpu": 2}
    assert sram(result) == 4096 + 8192
    types = result.memory["OffChipFlash"].types
    assert types["Permanent_NPU"].used == 0
    constants = [b["size"] for b in json_report(result)["buffers"] if b["purpose"] == "Constant"]
    assert types["Permanent_CPU"].used > sum(constants) == 4 * (32 * 9 * 16 + 32 + 4 * 9 * 32 + 4)


def test_equal_weights_and_tables_are_stored_once():
    def flash(layers):
        g = GraphBuilder()
        x = g.input((1, 64))
        weights, bias = g.parameters(x, (64, 64))
        for _ in range(layers):
            g.tensors.append(replace(g.tensors[weights], name="a copy"))
            x = g.apply("HARD_SWISH", g.apply("FULLY_CONNECTED", x, len(g.tensors) - 1, bias))
        return planned(g.model(x)).memory["OffChipFlash"].types["Permanent_NPU"]

    assert flash(3).used == flash(1).used == flash(3).without_reuse // 3


def test_a_string_makes_the_arena_an_estimate():
    g = GraphBuilder()
    result = planned(g.model(g.apply("Lookup", g.input((4,), DataType.STRING), dtype=FLOAT)))
    assert not result.memory["Sram"].exact
    assert "known only at run time" in result.notes[0]


@pytest.mark.parametrize(
    ("shape", "signature", "cause"),
    [((1, 1, 8), (1, -1, 8), "'x' has the dynamic shape"), ((1 << 20,) * 2, (), "over the limit")],
)
def test_shapes_that_cannot_be_planned_are_named(shape, signature, cause):
    g = GraphBuilder()
    with pytest.raises(InputError, match=cause):
        planned(g.model(g.input(shape, name="x", shape_signature=signature)))


def test_cpu_tensors_get_the_cpu_alignment():
    g = GraphBuilder()
    x = g.apply("Mine", g.conv(g.input((1, 5, 5, 3), name="a"), 5, name="b"), name="c")
    result = planned(g.model(g.conv(x, 7, name="d")), cpu_tensor_alignment=256)
    offsets = np.array([offset(result, name) for name in "abcd"])
    assert offsets.any() and not (offsets % 256).any()


@pytest.mark.parametrize(
    ("kind", "batch", "signature", "exact"),
    [
        ("Mine", 1, (-1, 4), False),
        ("Mine", -1, (4, -1), True),
        ("Mine", -1, (-1, -1), False),
        ("WHERE", -1, (-1, 4), False),
    ],
)
def test_a_size_that_is_set_at_run_time_makes_the_arena_an_estimate(kind, batch, signature, exact):
    g = GraphBuilder()
    y = g.tensor((1, 4), shape_signature=signature)
    g.operator(kind, [g.input((1, 4), shape_signature=(batch, 4))], [y])
    assert planned(g.model(y)).memory["Sram"].exact == exact
