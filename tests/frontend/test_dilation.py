"""Keras's dilated convolutions become one convolution, equal to LiteRT's run of the original."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import Constraints, InputError, Rule, VerificationError, compile_model, json_report
from npu_alloc.verify.reference.interpreters import LITERT
from npu_alloc.verify.reference.original import random_inputs
from tests.support.dilated import FORMS, keras_dilated, network
from tests.support.models import pass_names, planned
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType
from tflite_frontend.normalise import dilation


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_on_an_npu_it_is_one_convolution(verified, form):
    result = planned(network(**form))
    assert result.cpu_operators == () and len(pass_names(result)) == 1
    assert verified(result, runs=3).inexact == ()


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.FLOAT32])
@pytest.mark.parametrize("form", FORMS, ids=str)
def test_for_a_cpu_the_file_equals_litert(verified, tflite_micro, form, dtype):
    model = network(dtype=dtype, **form)
    result = planned(model, "cpu")
    compiled, inputs = compile_model(result), random_inputs(model.subgraphs[0], 2, 0)
    assert not any("BATCH" in kernel for kernel in compiled.kernels)
    found = tflite_micro.run_file(compiled.data, inputs, 1, 1 << 20)
    np.testing.assert_allclose(found, LITERT.run(model, inputs), atol=1e-5)
    assert verified(result).interpreted


def test_operators_keep_the_numbers_that_they_have_in_the_file():
    rules = Constraints(rules=[Rule(operator="RELU #3", preserve=True)])
    result = planned(network(), constraints=rules)
    assert pass_names(result) == ["CONV_2D #1 + RELU"]
    assert [tensor["name"] for tensor in json_report(result)["placed"]] == ["last"]
    assert any(note.startswith("For CONV_2D #1, a dilation") for note in result.notes)


def test_a_wrong_fold_fails_verification(verified, monkeypatch):
    true = dilation._geometry
    wrong = lambda *given: replace(true(*given), dilations=(3, 2))  # noqa: E731
    monkeypatch.setattr(dilation, "_geometry", wrong)
    with pytest.raises(VerificationError, match="CONV_2D #1 differs from the operators"):
        verified(planned(network()))


def with_inner_output(model):
    graph = model.subgraphs[0]
    outputs = graph.outputs + graph.operators[1].outputs
    return replace(model, subgraphs=(replace(graph, outputs=outputs),))


@pytest.mark.parametrize(
    ("model", "options"),
    [(with_inner_output(network()), {}), (network(), {"keep_graph": True})],
    ids=["inner output", "keep graph"],
)
def test_what_is_not_folded_is_refused(model, options):
    with pytest.raises(InputError, match=r"SPACE_TO_BATCH_ND #0 makes \[6, .*batch_size=1"):
        planned(model, "cpu", **options)


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
@pytest.mark.parametrize("rates", [(2, 3), (4,)])
def test_parallel_branches_that_share_their_start_are_each_folded(verified, rates, target):
    g = GraphBuilder()
    x = g.input((1, *(17, 19)[: len(rates)], 4))
    first, shared = keras_dilated(g, x, rates, "causal"), 3 - len(rates)
    count = len(g.operators)
    second = keras_dilated(g, x, rates, "causal")
    del g.operators[count : count + shared]
    convolution = g.operators[count]
    inputs = (*g.operators[shared - 1].outputs, *convolution.inputs[1:])
    g.operators[count] = replace(convolution, inputs=inputs)
    result = planned(g.model(g.binary("MUL", first, second)), target)
    assert not any("BATCH" in kernel for kernel in compile_model(result).kernels)
    assert len(result.model.repairs) == 2 and verified(result, runs=3).inexact == ()


@pytest.mark.parametrize("target", ["ethos-u55-128", "cpu"])
@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.FLOAT32])
@pytest.mark.parametrize(("shape", "made"), [((1, 5, 7, 4), (4, 4, 5, 4)), ((1, 5, 4), (2, 4, 4))])
def test_padding_that_is_not_folded_comes_from_a_pad(verified, target, dtype, shape, made):
    g, axes = GraphBuilder(), len(shape) - 2
    x, operands = g.input(shape, dtype), map(g.constant, ([2] * axes, [[1, 2]] * axes))
    model = g.model(g.apply("SPACE_TO_BATCH_ND", x, *operands, shape=made))
    result = planned(model, target)
    assert any("a PAD adds the padding" in note for note in result.notes)
    assert verified(result, runs=3).reference == "TFLite Micro"
    with pytest.raises(InputError, match="padding of SPACE_TO_BATCH_ND #0 unset"):
        planned(model, "cpu", keep_graph=True)
