"""This module has ways to put a model on Arm's firmware, and models that CMSIS-NN treats in ways of
its own."""

from dataclasses import replace

import numpy as np

from npu_alloc import compile_model
from tests.support.cpu import PLAIN
from tests.support.models import planned
from tflite_frontend import read_model, write_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tools.firmware.judging import Result, Trial, judge

U55 = "ethos-u55-128"
WIDE = 384


def trial_of(model, target, **options):
    return Trial.of(
        read_model(write_model(model)), compile_model(planned(model, target, **options))
    )


def failure(firmware, trial):
    verdict = judge(trial, firmware, runs=1)
    assert verdict.result is Result.FAILED
    return verdict.why


def with_int4_weights(g):
    """Give the last operator int4 weights."""
    index = g.operators[-1].inputs[1]
    data = np.random.RandomState(index).bytes((g.tensors[index].elements + 1) // 2)
    g.tensors[index] = replace(g.tensors[index], dtype=DataType.INT4, data=data)


def flat(widen, depth=4, width=64, rows=5):
    """`widen` makes a map so deep and so low that stripes of one row are the smallest plan."""
    g = GraphBuilder()
    return g.model(g.conv(widen(g, g.input((1, rows, width, depth))), 1, kernel=1))


def _conv(*arguments, **options):
    return lambda g, x: g.conv(x, WIDE, *arguments, **options)


def _int4(g, x):
    y = g.conv(x, WIDE, (1, 3), (1, 4), padding="VALID")
    with_int4_weights(g)
    return y


ROW_HAZARDS = {
    "strided": flat(_conv((1, 5), (1, 2))),
    "strided and valid": flat(_conv((1, 3), (1, 2), padding="VALID"), width=66),
    "with columns left over": flat(_conv((1, 2), (1, 4)), width=128),
    "pointwise but dilated": flat(_conv(1, (1, 2), dilation=(2, 1))),
    "int4": flat(_int4, width=130),
    "grouped": flat(_conv((1, 5), groups=2), depth=8),
    "depthwise": flat(_conv((1, 7), (1, 4), depthwise=True), depth=1, width=128),
}
"""For each, CMSIS-NN would compute a stripe of one row otherwise than it does the whole."""


def looping():
    """Build streams in the main subgraph, in both branches of an IF and in the body of a WHILE,
    with a resource variable that carries a feature map from one run to the next."""
    shape = 1, 8, 6, 4
    start = GraphBuilder("start")
    first = start.constant(np.full(shape, 5), DataType.INT8)
    start.operator("ASSIGN_VARIABLE", [_handle(start), first], [])
    one, other = GraphBuilder("one", 1), GraphBuilder("other", 2)
    branches = [g.subgraph(g.conv(g.conv(g.input(shape), 16), 4)) for g in (one, other)]
    test, body = GraphBuilder("test"), GraphBuilder("body", 3)
    test.input(shape)
    more = test.apply(
        "LESS", test.input((1,), DataType.INT32), test.constant([2]), dtype=DataType.BOOL
    )
    again = body.conv(body.input(shape), 4)
    count = body.binary("ADD", body.input((1,), DataType.INT32), body.constant([1]), **PLAIN)

    g = GraphBuilder()
    x, flag = g.input(shape), g.input((1,), DataType.BOOL)
    g.operator("CALL_ONCE", [], [], init_subgraph_index=1)
    handle = _handle(g)
    x = g.binary("ADD", x, g.apply("READ_VARIABLE", handle, shape=shape, dtype=DataType.INT8))
    chosen, results = g.tensor(shape), [g.tensor(shape), g.tensor((1,), DataType.INT32)]
    g.operator("IF", [flag, x], [chosen], then_subgraph_index=2, else_subgraph_index=3)
    loop = {"cond_subgraph_index": 4, "body_subgraph_index": 5}
    g.operator("WHILE", [chosen, g.constant([0])], results, **loop)
    g.operator("ASSIGN_VARIABLE", [handle, results[0]], [])
    callees = [start.subgraph(), *branches, test.subgraph(more), body.subgraph(again, count)]
    return g.model(g.conv(results[0], 3), callees=callees)


def _handle(g):
    handle = g.tensor((), DataType.RESOURCE)
    g.operator("VAR_HANDLE", [], [handle], container="", shared_name="last")
    return handle
