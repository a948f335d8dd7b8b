"""Files for `cpu` allocate in their stated arena on the firmware, and equal their originals."""

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.support import dilated
from tests.support.cpu import images, programs
from tests.support.firmware import ROW_HAZARDS, WIDE, flat, trial_of
from tests.support.kernels import INT8, INT16, layer
from tflite_frontend.model.builder import GraphBuilder
from tools.firmware.judging import Result, judge

KERNELS = st.sampled_from([None, "helium"])


def heights(plan, kind):
    """Return the heights of the inputs of the written operators of that kind."""
    graph = plan.rewrite.written.subgraphs[0]
    return [graph.tensors[op.inputs[0]].shape[1] for op in graph.operators if op.kind == kind]


@pytest.mark.sampled(8)
@pytest.mark.parametrize("batch", range(8))
def test_random_networks_in_stripes(equal, batch):
    striped = []

    @seed(batch)
    @settings(max_examples=20)
    @given(images(), st.sampled_from([15, 400]), KERNELS)
    def check(model, percent, kernels):
        plan, _ = equal(model, "cpu", max_extra_macs=percent, kernels=kernels)
        striped.extend(plan.rewrite.spans)

    check()
    assert striped


@pytest.mark.sampled(8)
@pytest.mark.parametrize("batch", range(8))
def test_random_programs_with_control_flow_and_state(equal, batch):
    kinds = set()

    @seed(batch)
    @settings(max_examples=15)
    @given(programs(), st.booleans(), KERNELS)
    def check(model, keep_graph, kernels):
        equal(model, "cpu", runs=3, keep_graph=keep_graph, kernels=kernels)
        kinds.update(op.kind for graph in model.subgraphs for op in graph.operators)

    check()
    assert kinds & {"IF", "WHILE"} and kinds & {"SVDF", "READ_VARIABLE"}


@pytest.mark.parametrize("name", ROW_HAZARDS)
def test_no_stripe_takes_a_function_that_computes_otherwise(equal, name):
    equal(ROW_HAZARDS[name], "cpu", runs=1, kernels="helium", max_extra_macs=100)


@pytest.mark.sampled(8)
@pytest.mark.parametrize("batch", range(8))
def test_random_kernels_of_one_row(equal, batch):
    lowest = set()

    @seed(batch)
    @settings(max_examples=12)
    @given(st.data())
    def check(data):
        def one_of(*choices):
            return data.draw(st.sampled_from(choices))

        depth, width = one_of(1, 2, 4, 6), one_of(64, 65, 66, 67)
        shape = (1, one_of(2, 3, 4, 5, 8)), (one_of(1, 2), one_of(1, 2, 3, 4))
        options = {"padding": one_of("SAME", "VALID"), "depthwise": one_of(False, False, True)}
        model = flat(lambda g, x: g.conv(x, WIDE, *shape, **options), depth, width, rows=7)
        plan, _ = equal(model, "cpu", runs=1, kernels="helium", max_extra_macs=100)
        lowest.add(min(heights(plan, "CONV_2D")))

    check()
    assert 1 in lowest


@pytest.mark.parametrize("dtype", [INT8, INT16])
def test_the_default_arena_holds_the_scratch_of_helium(equal, dtype):
    equal(layer("conv", dtype, (1, 6, 6, 32), 32, depthwise=True), "cpu")


def test_the_default_arena_holds_the_sums_of_helium(equal):
    g = GraphBuilder()
    equal(g.model(g.fully_connected(g.input((1, 8)), 900)), "cpu")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("form", dilated.FORMS, ids=str)
def test_a_folded_dilation_runs_where_its_original_does_not(firmware, form):
    verdict = judge(trial_of(dilated.network(**form), "cpu"), firmware, runs=1)
    assert verdict.result is Result.EQUAL_TO_REFERENCE, verdict.why
