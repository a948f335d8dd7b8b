"""What we work out for Helium is at least what the firmware takes, kernel by kernel."""

from dataclasses import replace
from itertools import product
from random import Random

import pytest

from npu_alloc.target.tflm.arena import arena_of, firmware_head
from npu_alloc.target.tflm.builds import HELIUM
from npu_alloc.target.tflm.kernels import missing_kernel
from tests.support.firmware import with_int4_weights
from tests.support.kernels import (
    FLOAT32,
    INT8,
    INT16,
    RECIPES,
    custom_models,
    random_model,
    simple,
    sized_models,
    transposed,
)
from tflite_frontend import write_model
from tflite_frontend.model.builder import GraphBuilder
from tools.firmware.runtime import Refused

ABSENT = ["DYNAMIC_UPDATE_SLICE", "EMBEDDING_LOOKUP", "REDUCE_ALL", "REDUCE_MIN", "REVERSE_V2"]
COPIES = 48  # Enough that a few bytes short for each outweigh what is spare in the estimate.


def allocates(firmware, model):
    """The model allocates in the estimate, and with just the head that we replay."""
    arena = arena_of(model, HELIUM)
    ran = firmware.run(write_model(model), arena.total, [])
    assert ran.head == firmware_head(model) <= arena.planned + arena.scratch
    assert ran.used - ran.head <= arena.persistent
    return True


def repeated(model):
    (graph,) = model.subgraphs
    (op,), tensors, operators = graph.operators, list(graph.tensors), list(graph.operators)
    for _ in range(COPIES - 1):
        outputs = range(len(tensors), len(tensors) + len(op.outputs))
        operators.append(replace(op, outputs=tuple(outputs)))
        tensors += (tensors[index] for index in op.outputs)
    graph = replace(graph, tensors=tuple(tensors), operators=tuple(operators))
    return replace(model, subgraphs=(graph,))


def one_operator_models():
    found = [simple(kind, dtype) for kind in RECIPES for dtype in (FLOAT32, INT8, INT16)]
    found += [*sized_models(7), *sized_models(90)]
    found += [transposed(INT8, depth, 5, stride) for depth, stride in product((4, 17), (1, 3))]
    found += [m for m in custom_models(7) if label(m).startswith(("CIRCULAR", "TFLite"))]
    return [
        model
        for model in found
        if label(model) not in ABSENT
        if not missing_kernel(model.subgraphs[0].operators[0], model.subgraphs[0])
    ]


def label(model):
    return model.subgraphs[0].operators[0].label


@pytest.mark.sampled(6)
@pytest.mark.parametrize("model", one_operator_models(), ids=label)
def test_every_kernel(firmware, model):
    try:
        firmware.run(write_model(model), 1 << 20, [])
    except Refused as error:
        pytest.skip(f"the firmware does not take this form: {error}")
    assert allocates(firmware, repeated(model))


@pytest.mark.sampled(8)
@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_with_calls_and_variables(firmware, seed):
    assert allocates(firmware, random_model(seed))


@pytest.mark.sampled(8)
@pytest.mark.parametrize("seed", range(80))
def test_random_convolutions_that_the_runtime_places(firmware, seed):
    one_of, g = Random(seed).choice, GraphBuilder()
    dtype = one_of([INT8, INT8, INT16])
    made = [g.input((1, one_of([1, 1, 4]), one_of([9, 16, 31]), 4), dtype)]
    for _ in range(8):
        x, depthwise = one_of(made[-3:]), one_of([False, False, True])
        channels = g.shape(x)[3] if depthwise else one_of([4, 6, 16, 20])
        kernel, stride = (one_of([1, 1, 3]), one_of([1, 2, 3, 5])), (1, one_of([1, 1, 2, 4]))
        made.append(g.conv(x, channels, kernel, stride, depthwise=depthwise))
        if dtype is INT8 and not one_of(range(4)):
            with_int4_weights(g)
        if not one_of(range(4)):
            made.append(g.binary("ADD", made[-1], g.mean(made[-1], (1, 2))))
    assert allocates(firmware, g.model(made[-1], made[3]))
