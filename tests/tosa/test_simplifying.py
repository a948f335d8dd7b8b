"""Transposes are cancelled, rescales fused, and repeated work done once."""

import math
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import Options, plan
from tests.support.tosa import built, checked
from tflite_frontend.tosa.loading import load_tosa
from tflite_frontend.tosa.rearrangement import as_transpose, followed, permutation, within_channels

TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
PLANES = (1, 8, 12, 10)


def conv(g, x, channels=8, *window):
    return g.transpose(g.conv(g.transpose(x, TO_NHWC), channels, *window), TO_NCHW)


def kinds(data):
    return [op.label for op in load_tosa(data).subgraphs[0].operators if op.label != "RESHAPE"]


def _residual(g, x):
    return conv(g, g.table(g.add(x, g.clamp(conv(g, x)))))


def _gated(g, x):
    y = conv(g, x)
    gate = g.table(g.reshape(g.linear(g.reshape(g.mean(y, 2, 3), (1, 8)), 8), (1, 8, 1, 1)))
    return conv(g, g.mul(g.mul(y, gate), g.noise((1, 8, 1, 1))))


def _joined(g, x):
    y = conv(g, x)
    both = g.concat([g.slice(y, (0, 2, 0, 0), (1, 4, 12, 10)), conv(g, y)], 1)
    return conv(g, g.pad(g.apply("REVERSE", both, axis=3), [(0, 0), (1, 0), (0, 2), (1, 1)]))


def _shuffled(g, x):
    y = g.transpose(g.reshape(conv(g, x), (1, 2, 4, 12, 10)), (0, 2, 1, 3, 4))
    return conv(g, g.reshape(y, PLANES))


def _group_norm(g, x):
    y = g.reshape(conv(g, x), (1, 2, 4, 120))
    return conv(g, g.reshape(g.add(y, g.mean(y, 2, 3), "SUB"), PLANES))


@pytest.mark.parametrize("layers", [_residual, _gated, _joined, _shuffled, _group_norm])
def test_only_the_transposes_at_the_ends_are_left(tosa_reference, layers):
    found = kinds(data := built(layers, PLANES))
    assert found[0] == found[-1] == "TRANSPOSE" and found.count("TRANSPOSE") == 2
    checked(data)


def test_a_linear_layer_takes_a_flattened_image_in_any_order(tosa_reference):
    data = built(lambda g, x: g.linear(g.reshape(conv(g, x), (1, -1)), 10), PLANES)
    assert kinds(data) == ["TRANSPOSE", "CONV2D", "CONV2D"]
    checked(data)


def test_the_transpose_of_attentions_keys_cancels():
    def layers(g, x):
        return g.matmul(x, g.transpose(g.input(x.shape), (0, 2, 1)))

    assert kinds(built(layers, (1, 6, 8))) == ["MATMUL"]


def test_the_transposes_that_are_left_run_in_stripes():
    planned = plan(built(conv, (1, 8, 32, 32)), options=Options(optimise="Size"))
    assert all(step.stripes for step in planned.placement.schedule.steps[1:-1])
    assert planned.memory["Sram"].used < 2.2 * 8 * 32 * 32


def test_a_large_output_of_many_planes_is_not_held_twice(tosa_reference):
    compiled = checked(built(lambda g, x: conv(g, x, 21), (1, 2, 32, 32)), runs=1, optimise="Size")
    assert compiled.plan.memory["Sram"].used < 1.3 * 21 * 32 * 32


def test_a_rescale_is_fused_across_moves_and_other_operators(tosa_reference):
    def layers(g, x):
        early = g.reshape(g.transpose(g.widened(x, 1 << 19), TO_NCHW), (1, 6, 63))
        late = g.widened(g.reshape(g.transpose(g.conv(x, 6), TO_NCHW), (1, 6, 63)), 100_000.5)
        sums = g.transpose(g.binary("ADD", early, late), (0, 2, 1))
        return g.narrowed(sums, 1 << 19, "int8")

    data = built(layers)
    assert kinds(data) == ["CONV2D", "ADD"]
    checked(data)


def test_sums_that_an_output_needs_are_kept_and_made_once(tosa_reference):
    def layers(g, x):
        sums = g.sums(x, 8)
        return sums, g.narrowed(sums, 700, "int8")

    data = built(layers)
    assert kinds(data) == ["CONV2D", "RESCALE"]
    checked(data)


def test_repeated_work_is_done_once():
    def layers(g, x):
        return g.add(g.reduce("REDUCE_MAX", x, 3), g.reduce("REDUCE_MAX", x, 3))

    assert kinds(built(layers)) == ["REDUCE_MAX", "ADD"]


def test_a_pad_of_another_value_is_not_folded(tosa_reference):
    def layers(g, x):
        return g.conv(g.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], g.constant([99], "int8")), 4)

    data = built(layers)
    assert kinds(data) == ["PAD", "CONV2D"]
    checked(data)


def test_a_long_series_of_moves_that_do_not_compose_is_kept(tosa_reference):
    def layers(g, x):
        for shape in [(2, 3, 5), (3, 5, 2), (5, 2, 3)] * 4:
            x = g.transpose(g.reshape(x, shape), (0, 2, 1))
        return x

    data = built(layers, (30,))
    assert kinds(data).count("TRANSPOSE") > 3
    checked(data)


_SHAPES = [(2, 3, 4), (4, 6), (6, 2, 2), (3, 8), (1, 24), (2, 2, 3, 2), (12, 2)]
_MOVES = [(shape, order) for shape in _SHAPES for order in permutations(range(len(shape)))]


@given(st.lists(st.sampled_from(_MOVES), max_size=4))
def test_a_route_moves_elements_as_its_transposes_do(moves):
    wanted = found = np.arange(24)
    for shape, order in moves:
        wanted = wanted.reshape(shape).transpose(order).ravel()
    route = followed((), *(permutation(*move) for move in moves))
    for shape, order in map(as_transpose, route):
        found = found.reshape(shape).transpose(order).ravel()
    assert found.tolist() == wanted.tolist() and len(route) <= len(moves)


@pytest.mark.parametrize("channels", [2, 4, 6, 12, 24])
def test_a_shuffle_of_channels_is_found_exactly_where_there_is_one(channels):
    for shape, order in _MOVES:
        if axes := permutation(shape, order):
            pixels = (
                np.arange(math.prod(shape)).reshape(shape).transpose(order).reshape(-1, channels)
            )
            places = pixels - np.arange(len(pixels))[:, None] * channels
            is_shuffle = (places == places[0]).all() and places.max() < channels
            assert within_channels(axes, channels) == (places[0].tolist() if is_shuffle else None)
