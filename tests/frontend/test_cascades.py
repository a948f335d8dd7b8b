import pytest

from npu_alloc.target.lowering.model import lower_model
from tflite_frontend.builder import GraphBuilder
from tflite_frontend.cascades import build_cascade, can_chain, overwritable_input


def lowered(g, *outputs):
    program = lower_model(g.model(*outputs)).program
    return program.passes[1:-1], program.tensors


def order(cascade):
    return [(stripe.position, stripe.start, stripe.stop) for stripe in cascade.stripes]


def test_rows_are_made_just_before_they_are_needed():
    g = GraphBuilder()
    link = g.conv(g.input((1, 4, 4, 1)), 8, kernel=1)
    passes, _ = lowered(g, g.conv(link, 2, kernel=3))
    cascade = build_cascade(passes, 2)
    assert order(cascade) == [(0, 0, 2), (0, 2, 3), (1, 0, 2), (0, 3, 4), (1, 2, 4)]
    assert build_cascade(passes, 1).rolling_rows == {link: 3}
    assert cascade.rolling_rows == {link: 4}


def test_rows_that_a_stride_skips_are_never_made():
    g = GraphBuilder()
    link = g.conv(g.input((1, 6, 4, 1)), 8, kernel=1)
    passes, _ = lowered(g, g.conv(link, 2, kernel=1, stride=3))
    assert order(build_cascade(passes, 1)) == [(0, 0, 1), (1, 0, 1), (0, 3, 4), (1, 1, 2)]


def test_dilation_widens_a_rolling_buffer():
    g = GraphBuilder()
    link = g.conv(g.input((1, 20, 4, 1)), 8)
    passes, _ = lowered(g, g.conv(link, 2, stride=2, dilation=2))
    assert build_cascade(passes, 3).rolling_rows == {link: 9}


def test_a_reshape_that_moves_rows_ends_a_chain():
    g = GraphBuilder()
    x = g.reshape(g.conv(g.input((1, 6, 4, 1)), 8), (1, 4, 6, 8))
    (first, second), tensors = lowered(g, g.conv(x, 2))
    assert not can_chain(first.operation, second.operation, tensors)


@pytest.mark.parametrize(
    ("kernels", "is_safe"), [((3,), False), ((1,), True), ((3, 3), True), ((5, 3), False)]
)
def test_a_residual_is_overwritten_only_behind_the_rows_still_to_be_read(kernels, is_safe):
    g = GraphBuilder()
    x = branch = g.input((1, 12, 4, 8))
    for kernel in kernels:
        branch = g.conv(branch, 8, kernel)
    passes, tensors = lowered(g, g.binary("ADD", x, branch))
    assert overwritable_input(passes, tensors, lambda _: True) == (x if is_safe else None)
