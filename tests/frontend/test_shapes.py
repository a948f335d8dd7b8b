"""Output shapes are worked out from operands, and a file that stores others is refused."""

import re
from dataclasses import replace

import pytest

from npu_alloc import InputError
from npu_alloc.verify.reference.interpreters import LITERT
from npu_alloc.verify.reference.original import random_inputs
from tests.support.models import planned
from tests.support.operators import CASES, IMAGE, resize, strided_slice
from tests.support.streams import with_tensor
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tflite_frontend.normalise.shapes import check_shapes, output_shapes

FLOAT, INT32 = DataType.FLOAT32, DataType.INT32


def of(kind, *constants, **options):
    return lambda g, x: g.apply(kind, x, *map(g.constant, constants), **options)


def matrices(shape, **options):
    return lambda g, x: g.apply("BATCH_MATMUL", x, g.input(shape, FLOAT), **options)


OTHERS = {
    "matmul": matrices((5, 3), adj_x=False),
    "matmul-adjoint": matrices((4, 1, 2, 7), adj_x=True, adj_y=True),
    "sum": of("MEAN", [1, -1], keep_dims=False),
    "arg-max": of("ARG_MAX", [2], dtype=INT32, output_type=2),
    "tile": of("TILE", [1, 2, 3, 1]),
    "mirror-pad": of("MIRROR_PAD", [[0, 0], [1, 2], [2, 0], [0, 0]], mode=0),
    "gather": of("GATHER", [[0, 1, 2], [3, 2, 1]], axis=-2),
    "gather-nd": of("GATHER_ND", [[0, 1], [0, 3], [0, 2]]),
    "space-to-batch": of("SPACE_TO_BATCH_ND", [2, 3], [[1, 2], [0, 2]]),
    "batch-to-space": lambda g, x: of("BATCH_TO_SPACE_ND", [2, 3], [[1, 2], [0, 2]])(
        g, g.input((12, 3, 4, 2), FLOAT)
    ),
    "space-to-depth": lambda g, x: of("SPACE_TO_DEPTH", block_size=2)(
        g, g.input((1, 4, 6, 3), FLOAT)
    ),
    "depth-to-space": lambda g, x: of("DEPTH_TO_SPACE", block_size=2)(
        g, g.input((1, 4, 6, 8), FLOAT)
    ),
    "broadcast-to": of("BROADCAST_TO", [3, 9, 7, 5]),
    "shape": of("SHAPE", dtype=INT32, out_type=2),
    "backwards": strided_slice([0, -1, 6], [1, 0, 1], [1, -2, -1], IMAGE, end_mask=2),
    "new-axis": strided_slice([0, 0, 2], [1, 0, 5], [1, 1, 1], IMAGE, new_axis_mask=2),
    "less": lambda g, x: g.apply("LESS", x, g.input((2, 1, 7, 1), FLOAT), dtype=DataType.BOOL),
}


@pytest.mark.parametrize("build", OTHERS.values(), ids=OTHERS)
def test_the_shape_is_that_which_litert_works_out(verified, build):
    g = GraphBuilder()
    result = build(g, g.input(IMAGE, FLOAT))
    g.operators[-1] = replace(g.operators[-1], version=2 if build is OTHERS["broadcast-to"] else 1)
    model = g.model(result)
    ((made,),) = LITERT.run(model, random_inputs(model.subgraphs[0], 1, 0))
    assert output_shapes(g.operators[-1], g.tensors) == [made.shape]


@pytest.mark.parametrize("model", CASES)
def test_each_operator_of_the_npu_is_refused_with_a_larger_output(model):
    model = model()
    check_shapes(model)
    graph = model.subgraphs[0]
    result, name = graph.outputs[0], f"{graph.operators[-1].kind} #{len(graph.operators) - 1}"
    first, *rest = graph.tensors[result].shape
    with pytest.raises(InputError, match=rf"contradict each other: {name} .*batch_size=1"):
        planned(with_tensor(model, result, shape=(first + 1, *rest)))


def short_bias(g, x):
    result = g.conv(x, 4)
    g.operators[-1] = replace(g.operators[-1], inputs=(x, 1, g.constant([1, 2, 3])))
    return result


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda g, x: g.apply("ADD", x, g.input((4,))), r"ADD #0 cannot broadcast \[1, 9, 7, 5\]"),
        (lambda g, x: g.reshape(x, (1, 5)), "RESHAPE #0 cannot give the elements"),
        (lambda g, x: g.apply("EXP", x, shape=(1, 7, 9, 5)), r"EXP #0 makes \[1, 9, 7, 5\], but"),
        (lambda g, x: g.concatenate([x, g.input((1, 9, 6, 5))], 3), "cannot join"),
        (short_bias, "CONV_2D #0 has 3 biases for 4 channels"),
        (of("SLICE", [0, 5, 0, 0], [1, 9, 7, 5]), "SLICE #0 cuts beyond"),
        (of("RESIZE_BILINEAR", [6, 8]), r"RESIZE_BILINEAR #0 makes \[1, 6, 8, 5\]"),
        (of("TRANSPOSE", [0, 1, 1, 3]), "repeats an axis"),
    ],
)
def test_a_contradiction_is_refused_in_one_line(cli, save, tmp_path, target, build, cause):
    g = GraphBuilder()
    model, output = save(g.model(build(g, g.input(IMAGE)))), tmp_path / "out.tflite"
    status, _, err = cli(model, "--accelerator-config", target, "-o", output)
    assert (status, err.count("\n"), output.exists()) == (2, 1, False)
    assert re.search(cause, err) and "batch_size=1" in err


def test_axes_of_size_one_may_differ_but_for_an_image():
    g = GraphBuilder()
    x = g.apply("MEAN", g.input(IMAGE), g.constant([1, 2]), shape=(1, 5), keep_dims=True)
    check_shapes(g.model(x))
    g = GraphBuilder()
    model = g.model(resize("BILINEAR", (1, 14))(g, g.input(IMAGE)))
    with pytest.raises(InputError, match="RESIZE_BILINEAR #0 makes"):
        planned(with_tensor(model, model.subgraphs[0].outputs[0], shape=(1, 14, 1, 5)))


def test_a_size_that_the_file_leaves_open_is_planned_on_the_cpu():
    g = GraphBuilder()
    model = g.model(g.conv(g.input(IMAGE), 4))
    model = with_tensor(model, 3, shape=(1, 1, 1, 4), shape_signature=(1, -1, -1, 4))
    result = planned(model)
    assert result.operators == {"npu": 0, "cpu": 1} and not result.memory["Sram"].exact
