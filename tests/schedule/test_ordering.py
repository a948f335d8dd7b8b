import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npu_alloc import compile_model, plan
from npu_alloc.backends.streams import find_stretches, is_npu
from npu_alloc.lowering.plain_copies import without_plain_copies
from npu_alloc.schedule.ordering import reordered
from tests.support.models import bottleneck, planned, sram
from tests.support.rewrites import (
    branching_networks,
    names,
    on_cpu,
    planned_after,
    program_of,
    rewritten,
)
from tflite_frontend import read_model
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType

FLOAT = DataType.FLOAT32


def order_of(model, subgraph=0):
    program = rewritten(program_of(model), reordered)
    return [item.operators[0] for item in program.bodies[subgraph]]


def step(g, size, *inputs, kind="TILE"):
    """Build an operator of the CPU, never in place, whose output has `size` units of 16 bytes."""
    return g.apply(kind, *inputs, shape=(4 * size,))


def breadth_first(g, x, size, kind="TILE", count=2):
    wide = [step(g, size, x, kind=kind) for _ in range(count)]
    return step(g, 1, *[step(g, 1, tensor) for tensor in wide])


def peak_of(graph, order):
    """Return the peak in bytes, or None if an operator comes before its input. An ADD runs in
    place."""
    made, peak = set(graph.inputs), 0
    for at, op in enumerate(graph.operators[position] for position in order):
        if not made.issuperset(op.inputs):
            return None
        later = {i for n in order[at + 1 :] for i in graph.operators[n].inputs} | {*graph.outputs}
        live = made & later | set(op.inputs)
        if op.kind != "ADD" or later.issuperset(op.inputs):
            live.update(op.outputs)
        peak = max(peak, sum(graph.tensors[index].size_bytes for index in live))
        made.update(op.outputs)
    return peak


@pytest.mark.parametrize("seed", range(40))
def test_the_order_of_a_small_graph_is_the_best_of_all(seed):
    dice, g = random.Random(seed), GraphBuilder()
    made = [g.input((8,), FLOAT)]
    for _ in range(6):
        x = dice.choice(made)
        if dice.random() < 0.3:
            alike = [tensor for tensor in made if g.shape(tensor) == g.shape(x)]
            made.append(g.binary("ADD", x, dice.choice(alike)))
        else:
            made.append(step(g, dice.choice([1, 2, 5, 9]), x, *dice.sample(made, seed % 2)))
    read = {index for op in g.operators for index in op.inputs}
    model = g.model(*(tensor for tensor in made if tensor not in read))
    (graph,) = model.subgraphs
    least = min(filter(None, (peak_of(graph, order) for order in itertools.permutations(range(6)))))
    assert peak_of(graph, order_of(model)) == least


def test_a_chain_and_an_order_that_is_as_low_as_any_are_left_alone():
    g = GraphBuilder()
    x = g.input((4,), FLOAT)
    fork = g.model(step(g, 1, step(g, 2, x), step(g, 3, x)))
    g = GraphBuilder()
    classifier = g.model(g.softmax(g.fully_connected(g.input((1, 32)), 10)))
    for program in map(program_of, (bottleneck(), fork, classifier)):
        assert reordered(program) is program


def test_a_high_peak_does_not_hide_a_gain_elsewhere():
    g = GraphBuilder()
    x = step(g, 1, step(g, 1000, g.input((4,), FLOAT)))
    assert order_of(g.model(breadth_first(g, x, 10))) == [0, 1, 2, 4, 3, 5, 6]


def test_a_graph_wider_than_one_search_is_ordered_depth_first():
    g = GraphBuilder()
    model = g.model(breadth_first(g, g.input((4,), FLOAT), 10, count=300))
    assert order_of(model) == [n + shift for n in range(300) for shift in (0, 300)] + [600]


def test_interleaved_chains_are_gathered_so_that_they_cascade(verified):
    g = GraphBuilder()
    x = g.input((1, 24, 8, 4))
    wide = [g.conv(x, 32), g.conv(x, 32)]
    model = g.model(*(g.conv(tensor, 4) for tensor in wide))
    assert order_of(model) == [0, 2, 1, 3]
    result = planned_after(model, reordered)
    assert sram(planned(model)) == sram(result) < sram(planned_after(model))
    verified(result)


def test_of_equal_orders_one_with_few_switches_is_taken():
    g = GraphBuilder()
    x = g.input((1, 1, 1, 16))
    wide = [g.conv(x, 1024, kernel=1) for _ in range(3)]
    model = g.model(*(on_cpu(g, g.conv(tensor, 16, kernel=1)) for tensor in wide))
    (body,) = rewritten(program_of(model), reordered).bodies
    assert [item.operators[0] for item in body[:2]] == [0, 3]
    assert sum(map(is_npu, find_stretches(body))) == 1


@pytest.mark.parametrize("kind", ["Custom", "RANDOM_UNIFORM", "READ_VARIABLE", "state"])
def test_passes_with_side_effects_keep_their_order(kind):
    def order(has_effects):
        g = GraphBuilder()
        x = g.input((4,), FLOAT)
        state = [g.tensor((4,), FLOAT, is_variable=True)] * (has_effects and kind == "state")
        used = kind if has_effects and not state else "TILE"
        wide = [step(g, 10, x, *state, kind=used) for _ in range(2)]
        return order_of(g.model(*(step(g, 1, t, *state, kind=used) for t in wide)))

    assert (order(False), order(True)) == ([0, 2, 1, 3], [0, 1, 2, 3])


def test_a_reshape_on_the_cpu_stays_ahead_of_its_readers():
    g = GraphBuilder()
    x = g.input((4,), FLOAT)
    views = [g.reshape(step(g, 10, x), (2, 20)) for _ in range(2)]
    assert order_of(g.model(*(step(g, 1, view) for view in views))) == [0, 1, 4, 2, 3, 5]


def test_callees_are_reordered_and_calls_stay_in_place():
    callee = GraphBuilder("callee")
    body = callee.subgraph(breadth_first(callee, callee.input((4,), FLOAT), 10))
    g = GraphBuilder()
    condition, x = g.input((), DataType.BOOL), g.input((4,), FLOAT)
    y = g.tensor((4,), FLOAT)
    g.operator("IF", [condition, x], [y], then_subgraph_index=1, else_subgraph_index=1)
    model = g.model(breadth_first(g, y, 5), callees=[body])
    assert order_of(model, 1) == [0, 2, 1, 3, 4]
    assert names(reordered(program_of(model)))[:3] == ["IF #0", "TILE #1", "TILE #3"]
    assert sram(planned_after(model, reordered)) < sram(planned_after(model))


def test_a_real_model_is_rewritten_soundly_with_no_more_npu_operators(real_model):
    model = read_model(real_model.read_bytes())
    program = program_of(model)
    result = rewritten(program, without_plain_copies, reordered)
    assert sum(map(is_npu, find_stretches(result.bodies[0]))) <= sum(
        map(is_npu, find_stretches(program.bodies[0]))
    )


@settings(max_examples=settings().max_examples // 4)
@given(branching_networks(), st.sampled_from(["ethos-u55-128", "ethos-u65-256"]))
def test_random_branching_networks_verify_after_both_rewrites(verified, model, target):
    result = planned_after(model, without_plain_copies, reordered, target=target)
    assert verified(result).tensors
    assert plan(compile_model(result).data).is_precompiled
