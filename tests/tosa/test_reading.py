"""A faulty TOSA file gets one message, and an unusual one is read as the reference reads it."""

import numpy as np
import pytest

from npu_alloc import InputError, plan
from tests.support.tosa import IMAGE, built, checked
from tflite_frontend import ModelError
from tflite_frontend.model import limits
from tflite_frontend.tosa.loading import load_tosa
from tools.tosa.builder import TosaBuilder
from tools.tosa.files import write_tosa


def convolution():
    g = TosaBuilder()
    return g.graph(g.clamp(g.conv(g.input(IMAGE), 8)))


def _set(target, **values):
    vars(target).update(values)


def _operand(graph, node, position):
    return graph.nodes[node].inputs[position]


FAULTS = {
    "it is TOSA 0.80": lambda t: _set(t, version=(0, 80)),
    "no NPU form of SIGMOID #2": lambda t: _set(t.nodes[2], name="SIGMOID"),
    "is fp32, and the NPU takes": lambda t: _set(t.inputs[0], type="fp32"),
    "no fixed shape": lambda t: _set(t.inputs[0], shape=(-1, 9, 7, 6)),
    "at most 6 dimensions": lambda t: _set(t.inputs[0], shape=(1,) * 7),
    "over the limit of 2,147,483,647": lambda t: _set(t.inputs[0], shape=(1, 70_000, 70_000, 6)),
    "has no output": lambda t: _set(t, outputs=[]),
    "listed twice": lambda t: _set(t, inputs=t.inputs * 2),
    "nothing gives tensor 'input_1' a value": lambda t: _set(t, inputs=[]),
    "two tensors are named 'input_1'": lambda t: _set(t.outputs[0], name="input_1"),
    "form a cycle": lambda t: _set(t.nodes[0], inputs=[*t.outputs, *t.nodes[0].inputs[1:]]),
    "already has a producer": lambda t: _set(t, nodes=[*t.nodes, t.nodes[2]]),
    "CONV2D #0 has 3 inputs": lambda t: _set(t.nodes[0], inputs=t.nodes[0].inputs[:3]),
    "needs 432 B of data but has 5": lambda t: _set(_operand(t, 0, 1), data=np.ones(5)),
    "the input_zp of CONV2D #0 is not a constant": lambda t: _set(_operand(t, 0, 3), data=None),
    r"CLAMP #2 makes \[1, 9, 7, 8\]": lambda t: _set(t.outputs[0], shape=(1, 9, 7, 9)),
    "CLAMP #2 cannot make int16 of int8": lambda t: _set(t.outputs[0], type="int16"),
    "has a stride below 1": lambda t: t.nodes[0].attributes.update(stride=(0, 1)),
    "stride that does not divide": lambda t: t.nodes[0].attributes.update(stride=(3, 1)),
    "has a multiplier below 0": lambda t: _operand(t, 1, 1).data.fill(-1),
    "shift out of range": lambda t: _operand(t, 1, 2).data.fill(63),
    "zero point 5 for int32": lambda t: _operand(t, 1, 3).data.fill(5),
    "rounding mode": lambda t: t.nodes[1].attributes.update(rounding_mode=2),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(fault):
    FAULTS[fault](graph := convolution())
    with pytest.raises(InputError, match=fault) as caught:
        plan(write_tosa(graph))
    assert "\n" not in str(caught.value)


def test_a_cut_is_refused_unless_it_takes_only_bytes_that_nothing_needs():
    data = write_tosa(convolution())
    whole, refused = load_tosa(data), 0
    for size in range(0, len(data), 5):
        try:
            assert load_tosa(data[:size]) == whole
        except ModelError:
            refused += 5
    assert refused > 0.9 * len(data)


def test_a_count_past_its_limit_is_refused(monkeypatch):
    monkeypatch.setitem(limits._COUNTS, "Operand", ("operands", 10))
    with pytest.raises(InputError, match="operands or more, over the limit of 10"):
        plan(write_tosa(convolution()))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"module {\n  %0 = tosa.conv2d %arg0, %1 : () -> ()\n}\n", "MLIR.* tosa-opt"),
        (b"\x18\0\0\0ET12" + bytes(64), "ExecuTorch program.* npu_alloc.executorch.use"),
    ],
)
def test_a_neighbouring_format_is_named(data, cause):
    with pytest.raises(InputError, match=cause):
        plan(data)


def test_operators_may_come_in_any_order():
    graph = convolution()
    graph.nodes = graph.nodes[::-1]
    operators = load_tosa(write_tosa(graph)).subgraphs[0].operators
    assert [(op.label, op.number) for op in operators] == [("CONV2D", 2), ("CLAMP", 0)]


def test_data_may_be_longer_than_its_shape():
    graph = convolution()
    plain = load_tosa(write_tosa(graph))
    zero_point = _operand(graph, 0, 4)
    zero_point.data = zero_point.data.repeat(8)
    assert load_tosa(write_tosa(graph)).subgraphs == plain.subgraphs


def test_an_input_that_nothing_reads_keeps_its_place_in_the_list(tosa_reference):
    compiled = checked(built(lambda g, x: g.clamp(g.input((2, 5)))))
    assert [tensor.shape for tensor in compiled.plan.request.ends[0]] == [IMAGE, (2, 5)]
