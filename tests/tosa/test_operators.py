"""Each operator and each pattern gives the reference model's values, in few operations."""

import numpy as np
import pytest

from npu_alloc import InputError, Options, plan
from npu_alloc.verify.reference.original import random_inputs
from npu_alloc.verify.reference.tosa import TOSA_REFERENCE
from tests.support.tosa import (
    ANY_TYPE,
    CASES,
    INT8_ONLY,
    INT16_ONLY,
    U85_CASES,
    built,
    checked,
    kernels_of,
    run_raw,
)
from tflite_frontend.tosa.loading import load_tosa
from tflite_frontend.tosa.reader import read_tosa
from tflite_frontend.tosa.schema import BILINEAR, FORMS
from tools.tosa.comparing import by_vela

LAYERS = ANY_TYPE | INT8_ONLY


@pytest.mark.sampled(2)
@pytest.mark.parametrize("rounds_twice", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_an_operator_equals_the_reference(tosa_reference, case, rounds_twice):
    compiled = checked(CASES[case](rounds_twice=rounds_twice))
    # Vela never relies on a multiplier beside 32-bit elements, so neither may we.
    for kernel in kernels_of(compiled.data, compiled.plan.request.ends):
        if kernel.output.dtype.itemsize == 4 and not kernel.weights:
            assert kernel.registers.bits("OFM_SCALE", 0, 32) == 1


@pytest.mark.sampled(5)
@pytest.mark.parametrize("size", [128, 256, 512, 1024, 2048])
@pytest.mark.parametrize("case", CASES | U85_CASES)
def test_an_operator_equals_the_reference_on_a_u85(tosa_reference, case, size):
    checked((CASES | U85_CASES)[case](rounds_twice=size > 512), f"ethos-u85-{size}")


def test_the_cases_have_every_operator():
    graphs = [read_tosa(make()).subgraphs[0] for make in (CASES | U85_CASES).values()]
    assert {op.label for graph in graphs for op in graph.operators} == set(FORMS)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "case",
    [
        *("add", "sub from broadcast", "mul", "average", "average padded", "conv to 32 bits"),
        *("abs in 32 bits", "clz", "minimum in 32 bits", "shift left", "shift right", "softmax"),
    ],
)
def test_the_simulator_gives_the_references_values_for_velas_stream(tosa_reference, case):
    model = load_tosa(data := built(LAYERS[case]))
    inputs = random_inputs(model.subgraphs[0], runs=1, seed=0)
    outputs = run_raw(by_vela(data), plan(model).request.ends, inputs[0])
    np.testing.assert_array_equal(outputs[0], TOSA_REFERENCE.run(model, inputs)[0][0])


def operations(data):
    program = plan(data, "ethos-u55-128", Options(optimisation_level=1)).placement.schedule.program
    return [item.operation for item in program.bodies[0]], program.tensors


@pytest.mark.parametrize("rounds_twice", [False, True])
@pytest.mark.parametrize(
    "case",
    [
        *("conv", "conv after pad", "linear", "depthwise", "average padded", "add", "add alike"),
        *("sub broadcast", "mul", "square", "abs", "rescale twice", "sum of rows and columns"),
        *("channel shuffle", "nearest"),
    ],
)
def test_a_pattern_with_its_rescales_is_one_operation(case, rounds_twice):
    assert len(operations(built(LAYERS[case], rounds_twice=rounds_twice))[0]) == 1


def test_clamps_tables_and_8_bit_rescales_join_the_operation_before():
    def layers(g, x):
        return g.table(g.clamp(g.conv(g.rescale(g.conv(x, 8), 0.8, "int8"), 8)))

    assert [operation.kind for operation in operations(built(layers))[0]] == ["CONV_2D"] * 2


def test_only_a_matrix_product_needs_32_bits_in_a_transformer():
    def layers(g, x):
        return g.add(x, g.attention(g.layer_norm(x), 2))

    found, tensors = operations(built(layers, (1, 12, 16)))
    written = {tensors[operation.writes[0].tensor] for operation in found}
    wide = [tensor.name for tensor in written if tensor.dtype.bits == 32]
    assert len(wide) == 4 and all(name.startswith("MATMUL") for name in wide)


def test_32_bit_temporaries_of_a_16_bit_sum_are_never_whole():
    def layers(g, x):
        return g.add(x, g.input(x.shape, x.type), ratio=0.37)

    data, size = built(layers, (1, 32, 32, 8), "int16"), 32 * 32 * 8 * 2
    assert plan(data, options=Options(optimise="Size")).memory["Sram"].used < 2.5 * size


def test_a_16_bit_table_with_its_usual_rescale_joins_the_operation_before():
    data = built(lambda g, x: INT16_ONLY["table"](g, g.conv(x, 8)), type="int16")
    assert len(operations(data)[0]) == 1


def _computed_weights(g, x):
    sums = g.sums(x, 4)
    node = g.nodes[-1]
    node.inputs = [x, g.input(node.inputs[1].shape), *node.inputs[2:]]
    return sums


@pytest.mark.parametrize(
    ("layers", "type", "reason"),
    [
        (lambda g, x: g.sums(x, 4), "int16", "CONV2D #0, as the NPU cannot store 48-bit values"),
        (lambda g, x: g.apply("TABLE", x, g.input((256,))), "int8", "table must be a dense"),
        (_computed_weights, "int8", "its weights must be a dense constant"),
        (lambda g, x: g.binary("LOGICAL_LEFT_SHIFT", x, x), "int8", "only 32-bit values"),
        (lambda g, x: g.binary("ARITHMETIC_RIGHT_SHIFT", x, x, round=False), "int32", "constant"),
        (lambda g, x: g.resize(x, (3, 2, 3, 2), (0, 0), (0, 0), BILINEAR), "int8", "whole factor"),
        (lambda g, x: g.pool(x, "AVG_POOL2D", (9, 3), pad=(4, 4, 1, 1)), "int8", "may span 8"),
    ],
)
def test_what_the_npu_cannot_compute_is_refused_by_name(layers, type, reason):
    with pytest.raises(InputError, match=f"the NPU cannot run .*{reason}.* keep that operator out"):
        plan(built(layers, type=type))
