"""The simulator reproduces the reference kernels from Vela's output, and finds no fault in it."""

from dataclasses import replace

import pytest

from tests.support.operators import CASES, VELA_DIFFERS
from tests.support.streams import listing
from tests.support.vela import compiled_by_vela, largest_error
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tools.build_example import example_model

pytestmark = pytest.mark.usefixtures("verified")


@pytest.mark.sampled(3)
@pytest.mark.parametrize("accelerator", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
@pytest.mark.parametrize("build", [case for case in CASES if case.id not in VELA_DIFFERS])
def test_each_operator(tflite_micro, build, accelerator):
    model = build()
    graph = model.subgraphs[0]
    operator = graph.operators[0].kind, graph.tensors[graph.outputs[0]].dtype
    error = largest_error(model, compiled_by_vela(model, accelerator))
    if operator == ("TRANSPOSE", DataType.UINT8):
        assert error > 127  # A bug in Vela 5.2: it moves the data as int8, and clamps at 0.
    else:
        assert error <= (operator == ("SOFTMAX", DataType.INT16))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("optimise", ["Size", "Performance"])
def test_real_models(tflite_micro, real_model, is_compared_with_vela, optimise):
    if not is_compared_with_vela:
        pytest.skip("it is not one of the models that are compared with Vela")
    model = read_model(real_model.read_bytes())
    graph = model.subgraphs[0]
    if any(op.custom_code == "ethos-u" for op in graph.operators):
        pytest.skip("it is compiled already")
    if max(t.size_bytes for t in graph.tensors if not t.is_constant) > 4 << 20:
        pytest.skip("Vela resizes so large a tensor in tens of thousands of kernels")
    # Pooling and a softmax hide errors, so the last feature map is made an output too.
    made = [index for op in graph.operators for index in op.outputs]
    maps = [i for i in made if len(shape := graph.tensors[i].shape) == 4 and shape[1] > 1]
    outputs = tuple(dict.fromkeys([*graph.outputs, *maps[-1:]]))
    model = replace(model, subgraphs=(replace(graph, outputs=outputs),), signatures=())
    assert largest_error(model, compiled_by_vela(model, optimise=optimise)) == 0


def test_one_row_takes_half_the_accumulators_of_a_block_of_two():
    g = GraphBuilder()
    model = g.model(g.conv(g.input((1, 1, 200, 8)), 64, kernel=1))
    assert largest_error(model, compiled_by_vela(model, "ethos-u55-256")) == 0


def test_the_checks_are_exercised_by_velas_overlapping_kernels_and_transfers():
    model = example_model()
    data = compiled_by_vela(model, "ethos-u65-256", "Performance")
    commands = listing(data)
    assert {"DMA_WAIT", "KERNEL_WAIT"} <= {action for action, _ in commands}
    assert {registers.get("BLOCKDEP") for _, registers in commands} >= {0, 1, 3}
    assert largest_error(model, data) == 0
