"""Keras's dilated convolutions become one convolution, equal to LiteRT's run of the original."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import Constraints, InputError, Rule, VerificationError, compile_model, json_report
from npu_alloc.reference.interpreters import LITERT
from npu_alloc.reference.original import random_inputs
from tests.support.models import pass_names, planned
from tflite_frontend import dilation
from tflite_frontend.builder import GraphBuilder
from tflite_frontend.graph import DataType


def keras_dilated(g, x, rates, padding, kernel=3, depthwise=False):
    """As the converter writes it for a dynamic batch: every inner tensor has a batch of 1."""
    _, *sizes, depth = g.shape(x)
    margins, crops = [], []
    for size, rate in zip(sizes, rates, strict=True):
        total = (kernel - 1) * rate
        wanted = {"same": (total // 2, total - total // 2), "valid": (0, 0), "causal": (total, 0)}
        before, after = wanted[padding]
        spare = -(size + before + after) % rate
        margins.append((before, after + spare))
        crops.append((0, spare))
    dealt = [(n + sum(pair)) // rate for n, pair, rate in zip(sizes, margins, rates, strict=True)]
    blocks = g.constant(rates)
    x = g.apply("SPACE_TO_BATCH_ND", x, blocks, g.constant(margins), shape=(1, *dealt, depth))
    channels, made = depth if depthwise else 6, [n - kernel + 1 for n in dealt]
    if len(rates) == 1:
        x = g.apply("EXPAND_DIMS", x, g.constant(-3), shape=(1, 1, *dealt, depth))
        x = g.conv(x, channels, (1, kernel), padding="VALID", depthwise=depthwise)
        x = g.apply("RESHAPE", x, g.constant([-1, *made, channels]), shape=(1, *made, channels))
    else:
        x = g.conv(x, channels, kernel, padding="VALID", depthwise=depthwise)
    sizes = [n * rate - crop for n, rate, (_, crop) in zip(made, rates, crops, strict=True)]
    return g.apply("BATCH_TO_SPACE_ND", x, blocks, g.constant(crops), shape=(1, *sizes, channels))


def network(rates=(2, 3), padding="same", dtype=DataType.INT8, **fields):
    g = GraphBuilder()
    shape = (1, *(17, 19)[: len(rates)], 4)
    x = g.input(shape, dtype, shape_signature=(-1, *shape[1:]))
    return g.model(g.apply("RELU", keras_dilated(g, x, rates, padding, **fields), name="last"))


FORMS = [
    {"rates": rates, "padding": padding, **fields}
    for rates in ((2, 3), (4,))
    for padding in ("same", "valid", "causal")
    for fields in ({}, {"kernel": 2, "depthwise": True})
]


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_on_an_npu_it_is_one_convolution(verified, form):
    result = planned(network(**form))
    assert result.cpu_operators == () and len(pass_names(result)) <= 1 + 3 * (
        len(form["rates"]) == 1
    )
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
