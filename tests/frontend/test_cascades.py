"""These tests cover the stripes of a given cascade, with its rolling buffers and the bytes that it
may share."""

import pytest

from npu_alloc import Options, load_target
from npu_alloc.constraints.resolved import ResolvedConstraints
from npu_alloc.liveness.requirements import Requirements
from npu_alloc.lowering.model import lower_model
from npu_alloc.schedule.npu.chains import Cut, chains_of
from npu_alloc.schedule.npu.profile import SramProfile
from tests.support.operators import resize, transposed_conv
from tests.support.rewrites import split
from tflite_frontend.model.builder import GraphBuilder


def whole_chain(g, *outputs, height=1):
    """Return all the model's passes as one cascade."""
    program = lower_model(g.model(*outputs)).program
    requirements = Requirements(program, ResolvedConstraints(load_target().banks), Options())
    _, chain, _ = chains_of(SramProfile(requirements, requirements.in_sram))
    return chain, Cut(0, len(chain.passes) - 1, height)


def cascade(g, *outputs, height=1):
    chain, cut = whole_chain(g, *outputs, height=height)
    return chain.step(cut)


def rows_made(step):
    return tuple((position, box.rows.start, box.rows.stop) for position, box in step.stripes)


def rows_held(step):
    return {tensor: part.rows for tensor, part in step.parts.items()}


def test_rows_are_made_just_before_they_are_needed():
    g = GraphBuilder()
    link = g.conv(g.input((1, 4, 4, 1)), 8, kernel=1)
    y = g.conv(link, 2, kernel=3)
    step = cascade(g, y, height=2)
    assert rows_made(step) == ((0, 0, 2), (0, 2, 3), (1, 0, 2), (0, 3, 4), (1, 2, 4))
    assert (rows_held(cascade(g, y)), rows_held(step)) == ({link: 3}, {link: 3})


def test_rows_that_a_stride_skips_are_never_made():
    g = GraphBuilder()
    link = g.conv(g.input((1, 6, 4, 1)), 8, kernel=1)
    step = cascade(g, g.conv(link, 2, kernel=1, stride=3))
    assert rows_made(step) == ((0, 0, 1), (1, 0, 1), (0, 3, 4), (1, 1, 2))


def test_dilation_widens_a_rolling_buffer():
    g = GraphBuilder()
    link = g.conv(g.input((1, 20, 4, 1)), 8)
    assert rows_held(cascade(g, g.conv(link, 2, stride=2, dilation=2), height=3)) == {link: 9}


def test_a_tensor_whose_rows_a_reshape_moves_stays_whole():
    g = GraphBuilder()
    x = g.reshape(g.conv(g.input((1, 6, 4, 1)), 8), (1, 4, 6, 8))
    assert rows_held(cascade(g, g.conv(x, 2))) == {}


@pytest.mark.parametrize(("kernels", "rows"), [((1,), 1), ((3,), 3), ((3, 3), 3), ((5, 5, 3), 6)])
def test_a_tensor_keeps_the_rows_that_its_slowest_reader_needs(kernels, rows):
    g = GraphBuilder()
    x = branch = g.conv(g.input((1, 20, 4, 1)), 8)
    for kernel in kernels:
        branch = g.conv(branch, 8, kernel)
    assert rows_held(cascade(g, g.binary("ADD", x, branch)))[x] == rows


@pytest.mark.parametrize(
    ("kernels", "is_safe"), [((3,), False), ((1,), True), ((3, 3), True), ((5, 3), False)]
)
def test_a_residual_is_overwritten_only_behind_the_rows_still_to_be_read(kernels, is_safe):
    g = GraphBuilder()
    x = branch = g.input((1, 12, 4, 8))
    for kernel in kernels:
        branch = g.conv(branch, 8, kernel)
    growth = cascade(g, g.binary("ADD", x, branch)).growth
    assert (growth.source, growth.is_in_place) == (x, is_safe)


@pytest.mark.parametrize(("kernel", "height", "lead"), [(1, 1, 1), (3, 1, 2), (3, 4, 5), (5, 1, 3)])
def test_an_output_leads_its_input_by_a_stripe_and_the_rows_above_it(kernel, height, lead):
    g = GraphBuilder()
    chain, cut = whole_chain(g, g.conv(g.input((1, 12, 4, 8)), 8, kernel), height=height)
    down, up = chain.step(cut), chain.upward(cut)
    assert (down.growth.most, up.growth.least) == (-32 * lead, 32 * lead)
    assert rows_made(up)[0] == (0, 12 - height, 12) and down.growth.shared == 32 * (12 - lead)


def test_tensors_that_never_hold_rows_together_take_turns_in_a_buffer():
    g = GraphBuilder()
    made = [g.input((1, 8, 4, 1))]
    for channels, kernel in ((32, 1), (8, 1), (16, 1), (24, 1), (1, 3)):
        made.append(g.conv(made[-1], channels, kernel))
    assert cascade(g, made[-1]).sharing == ((made[4],), (made[1], made[3]), (made[2],))


def test_the_heads_of_a_split_keep_pace_with_each_other():
    g = GraphBuilder()
    x = g.conv(g.input((1, 16, 4, 1)), 32)
    assert rows_held(cascade(g, *(g.conv(part, 1, kernel=1) for part in split(g, x, 3, 2))))[x] == 1


@pytest.mark.parametrize(
    ("layer", "rows"),
    [
        (lambda g, x: g.concatenate([x, g.conv(x, 8, kernel=1)], 3), 1),
        (lambda g, x: g.pad(x, [(0, 0), (2, 1), (1, 1), (0, 3)]), 1),
        (lambda g, x: g.pool("MAX_POOL_2D", x, 2, 2), 2),
        (lambda g, x: g.binary("MUL", x, g.input((1, 1, 1, 8))), 1),
        (lambda g, x: g.apply("HARD_SWISH", g.apply("LEAKY_RELU", x, alpha=0.5)), 1),
        (lambda g, x: g.apply("TRANSPOSE", x, g.constant((0, 1, 3, 2)), shape=(1, 16, 8, 4)), 1),
        (resize("NEAREST_NEIGHBOR", (32, 8)), 2),
        (resize("NEAREST_NEIGHBOR", (48, 12)), 1),
        (resize("BILINEAR", (32, 8), half_pixel_centers=True), 2),
        (transposed_conv((3, 3), (2, 2), "SAME"), 2),
    ],
    ids=["join", "pad", "pool", "scale", "table", "turn", "2x", "3x", "bilinear", "transposed"],
)
def test_every_kind_of_layer_rolls(layer, rows):
    g = GraphBuilder()
    x = g.conv(g.input((1, 16, 4, 1)), 8)
    step = cascade(g, g.conv(layer(g, x), 1, kernel=1))
    assert (
        len(rows_held(step)) == len({item.operation.writes[0].tensor for item in step.passes}) - 1
    )
    assert max(rows_held(step).values()) == rows
