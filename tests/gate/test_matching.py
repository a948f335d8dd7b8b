"""Layers are paired by structure, whatever they are called."""

from dataclasses import replace

from hypothesis import given, settings

from npu_alloc.gate.matching import matched
from npu_alloc.report.layers import layers_of
from tests.support.models import planned, random_networks
from tflite_frontend.model.builder import GraphBuilder


def chain(*depths):
    """Layers are numbered as Keras does it, so a new one takes the name of the one after it."""
    g = GraphBuilder()
    x = g.input((1, 8, 8, 3))
    for number, depth in enumerate(depths):
        x = g.conv(x, depth, name=f"conv2d_{number}")
    return layers_of(planned(g.model(x)))


def depths(pairs):
    return [tuple(x and int(x.output.rpartition("x")[2]) for x in pair) for pair in pairs][1:]


def test_a_new_layer_and_a_lost_one_displace_no_other():
    old, new = chain(8, 16, 24, 32), chain(8, 40, 16, 24, 32)
    expected = [(8, 8), (None, 40), (16, 16), (24, 24), (32, 32)]
    assert depths(matched(old, new)) == expected
    assert depths(matched(new, old)) == [pair[::-1] for pair in expected]


def test_a_wider_layer_is_the_same_layer():
    assert depths(matched(chain(8, 16, 24), chain(8, 20, 24))) == [(8, 8), (16, 20), (24, 24)]


def test_the_order_of_branches_in_the_file_does_not_count():
    def branches(order):
        g = GraphBuilder()
        x = g.input((1, 8, 8, 3))
        made = {depth: g.conv(x, depth) for depth in order}
        return layers_of(planned(g.model(g.concatenate([made[8], made[16]], 3))))

    assert depths(matched(branches([8, 16]), branches([16, 8]))) == [(8, 8), (16, 16), (24, 24)]


@settings(max_examples=20)
@given(random_networks())
def test_renaming_every_tensor_changes_no_pair(model):
    (graph,) = model.subgraphs
    names = reversed([tensor.name for tensor in graph.tensors])
    tensors = tuple(replace(t, name=name) for t, name in zip(graph.tensors, names, strict=True))
    renamed = replace(model, subgraphs=(replace(graph, tensors=tensors),))
    pairs = matched(layers_of(planned(model)), layers_of(planned(renamed)))
    assert len(pairs) == len(graph.inputs) + len(graph.operators)
    assert all(replace(old, name=new.name) == new and old.title == new.title for old, new in pairs)
