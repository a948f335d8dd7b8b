"""These tests cover how operands of any rank and size become the hardware's rows, columns and
channels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc.lowering.model import lower_model
from tests.support.models import planned
from tests.support.operators import (
    ALL_TYPES,
    IMAGE,
    INT8,
    INT16,
    SIGNED,
    binary,
    model_of,
    prelu,
    resize,
    sigmoid,
    split,
    strided_slice,
    transpose,
    unary,
)
from tflite_frontend.ir.operations import Engine, View, frame_of

BATCH = (2, *IMAGE[1:])
PRIME = 65537


def lowered(build, shape):
    """Return the NPU's operations and all tensors."""
    result = lower_model(model_of(build, shape, INT8))
    assert result.cpu_operators == ()
    operations = [item.operation for item in result.program.passes]
    return [op for op in operations if op.engine is Engine.NPU], result.program.tensors


def assert_exact(verified, build, shape, dtype):
    result = planned(model_of(build, shape, dtype))
    assert result.cpu_operators == ()
    assert verified(result).inexact == ()


def is_row_wise(view, tensor):
    """It works out the tensor's row for every element of the view."""
    _, columns, channels = frame_of(tensor.shape)
    y, x, c = np.indices(view.shape)
    rows = (view.offset + y * view.row_stride + x * view.column_stride + c) // (columns * channels)
    first = rows[0, 0, 0]
    step = rows[1, 0, 0] - first if len(rows) > 1 else 1
    return step >= 1 and (rows == first + step * y).all()


def pad(*amounts):
    return lambda g, x: g.pad(x, amounts)


def joined(axis):
    return lambda g, x: g.concatenate([x, x], axis)


def flattened_and_joined(g, x):
    return joined(1)(g, g.reshape(x, (1, 63, 5)))


def channel_slice(step):
    return strided_slice([0, 0, 0, 1], IMAGE, [1, 1, 1, step], (1, 9, 7, 4 // step))


ROW_WISE = {
    # The operator, its input, the side that is row-wise, and the number of operations.
    "to-nhwc": (transpose(0, 2, 3, 1), (1, 3, 20, 24), "writes", 3),
    "to-nhwc-deep": (transpose(0, 2, 3, 1), (1, 40, 6, 5), "writes", 5),
    "to-nchw": (transpose(0, 3, 1, 2), (1, 20, 24, 3), "reads", 3),
    "to-nchw-deep": (transpose(0, 3, 1, 2), (1, 6, 5, 40), "reads", 5),
    "swap-rows-and-columns": (transpose(0, 2, 1, 3), IMAGE, "writes", 1),
    "swap-columns-and-channels": (transpose(0, 1, 3, 2), IMAGE, "both", 5),
    "channel-slice": (channel_slice(1), IMAGE, "both", 1),
    "channel-slice-strided": (channel_slice(2), IMAGE, "both", 2),
    "split-channels": (split("SPLIT_V", [(2, 9, 7, 2), (2, 9, 7, 3)]), BATCH, "both", 2),
    "unpack-channels": (split("UNPACK", [(1, 9, 7)] * 5), IMAGE, "reads", 5),
    "join-rows": (joined(1), BATCH, "both", 4),
    "join-columns": (joined(2), BATCH, "both", 2),
    "join-channels": (joined(3), BATCH, "both", 2),
    "join-flattened": (flattened_and_joined, IMAGE, "reads", 2),
    "pad-every-axis": (pad((1, 0), (2, 1), (0, 3), (1, 1)), IMAGE, "both", 7),
    "pad-batch-of-images": (pad((0, 0), (1, 1), (1, 1), (0, 0)), BATCH, "both", 8),
    "nearest": (resize("NEAREST_NEIGHBOR", (27, 14)), BATCH, "both", 6),
    "bilinear": (resize("BILINEAR", (18, 14)), IMAGE, "both", 8),
    "bilinear-centred": (resize("BILINEAR", (18, 14), half_pixel_centers=True), IMAGE, "both", 13),
    "resize-one-column": (resize("BILINEAR", (9, 6)), (1, 9, 1, 5), "both", 6),
    "both-broadcast-channels": (binary("SUB", (1, 17)), (20, 24, 1), "both", 2),
    "both-broadcast-swapped": (binary("SUB", (20, 24, 1)), (1, 17), "both", 2),
    "both-broadcast-columns": (binary("SUB", (1, 7, 5)), (9, 1, 5), "both", 8),
}


@pytest.mark.parametrize("name", ROW_WISE)
def test_operations_go_row_by_row(name):
    build, shape, side, count = ROW_WISE[name]
    operations, tensors = lowered(build, shape)
    assert len(operations) == count
    for op in operations:
        assert op.writes[0].tensor not in {view.tensor for view in op.reads}
        for view in op.reads + op.writes if side == "both" else getattr(op, side):
            tensor = tensors[view.tensor]
            assert tensor.is_constant or is_row_wise(view, tensor)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
@pytest.mark.parametrize("name", ROW_WISE)
def test_row_wise_forms_are_exact(verified, name, dtype):
    assert_exact(verified, *ROW_WISE[name][:2], dtype)


def test_planes_become_one_channel_each_of_the_results_rows():
    operations, _ = lowered(transpose(0, 2, 3, 1), (1, 3, 224, 224))
    result = operations[0].writes[0].tensor
    expected = [View(result, (224, 224, 1), 224 * 3, 3, channel) for channel in range(3)]
    assert [op.writes[0] for op in operations] == expected


@pytest.mark.parametrize(
    ("build", "shape", "count"),
    [
        (transpose(0, 2, 3, 1), (1, 16, 20, 24), 16),
        (transpose(0, 2, 3, 1), (1, 17, 20, 24), 1),
        (joined(1), (8, 20, 7, 5), 16),
        (joined(1), (9, 20, 7, 5), 2),
        (binary("ADD", (2, 1, 1, 5)), BATCH, 1),  # Only one operation can run in place.
    ],
)
def test_rows_are_given_up_where_they_cost_too_much(build, shape, count):
    assert len(lowered(build, shape)[0]) == count


@pytest.mark.parametrize("shape", [IMAGE, BATCH, (1, 1, 7, 5), (1, 9, 1, 5), (1, 9, 7, 1), (7, 5)])
def test_an_ordinary_tensor_keeps_its_rows_columns_and_channels(shape):
    for build in (unary("ABS"), binary("ADD", shape), binary("ADD", shape[-1:])):
        (operation,), _ = lowered(build, shape)
        for view in (operation.reads[0], *operation.writes):
            assert view == View.whole(view.tensor, shape)


def test_the_shortest_axes_are_looped_over():
    operations, _ = lowered(binary("ADD", (4, 1, 3, 1, 6)), (4, 2, 3, 5, 6))
    assert [op.writes[0].shape for op in operations] == [(4, 5, 6)] * 6


def test_an_operand_that_fills_each_operation_needs_no_temporary():
    operations, _ = lowered(binary("SUB", (2, 5, 1, 6)), (1, 5, 4, 6))
    assert [op.kind for op in operations] == ["SUB"] * 2


LONG = {
    # The operator, its input, and the number of operations.
    "longest-channels": (unary("ABS"), (1, 65536), 1),
    "factored": (unary("ABS"), (1, 70000), 1),
    "prime": (unary("RELU"), (1, PRIME), 2),
    "twice-a-prime": (unary("QUANTIZE"), (2 * PRIME,), 3),
    "prime-rows": (unary("ABS"), (PRIME, 1, 3), 2),
    "function": (sigmoid("TANH"), (1, PRIME), 2),
    "prelu": (prelu, (70000, 5), 4),
    "binary": (binary("SUB", (70000,)), (2, 70000), 1),
    "binary-prime": (binary("SUB", (2, PRIME)), (PRIME,), 2),
    "binary-scalar": (binary("MUL", (1,)), (1, PRIME), 2),
    "both-broadcast": (binary("SUB", (1, 2)), (PRIME, 1), 20),  # 18 of them double.
    "transpose": (transpose(1, 0), (PRIME, 2), 2),
    "concatenation": (joined(1), (2, 70000), 2),
    "pad": (pad((0, 0), (1, 2)), (1, PRIME), 4),
}


@pytest.mark.parametrize("name", LONG)
def test_a_long_dimension_is_factored_or_cut(verified, name):
    build, shape, count = LONG[name]
    assert len(lowered(build, shape)[0]) == count
    for dtype in SIGNED:
        assert_exact(verified, build, shape, dtype)


@pytest.mark.parametrize("dtype", ALL_TYPES, ids=str)
def test_a_wide_broadcast_of_both_operands_doubles(verified, dtype):
    assert_exact(verified, binary("SUB", (1, 19, 3)), (17, 1, 3), dtype)


@st.composite
def broadcasts(draw):
    """Return two shapes in which no neighbouring axes are broadcast alike, so that none are
    joined."""
    pairs, last = [], None
    for _ in range(draw(st.integers(4, 5))):
        size = draw(st.integers(2, 4))
        last = draw(st.sampled_from([kind for kind in range(3) if kind != last]))
        pairs.append([(size, size), (size, 1), (1, size)][last])
    return tuple(zip(*pairs, strict=True))


@settings(max_examples=60)
@given(broadcasts(), st.sampled_from(["ADD", "SUB", "MUL"]), st.sampled_from([INT8, INT16]))
def test_broadcasts_of_high_rank_are_exact(verified, shapes, kind, dtype):
    assert_exact(verified, binary(kind, shapes[1]), shapes[0], dtype)
