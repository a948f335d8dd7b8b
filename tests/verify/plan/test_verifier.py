"""Corrupt a good plan in one way, and see the right check fire."""

from dataclasses import replace

import pytest

from npu_alloc import VerificationError, load_target
from npu_alloc.allocators.problem import Buffer, Interval, Overlap, Problem
from npu_alloc.target.memory import Layout, MemoryType
from npu_alloc.verify.plan.offsets import check_offsets
from tests.support.models import bottleneck, planned, sliced_weights
from tests.support.tampering import Tampered, with_step
from tflite_frontend.ir.cascades import Stripe
from tflite_frontend.ir.operations import Box
from tflite_frontend.ir.storage import Part
from tflite_frontend.model import operators
from tflite_frontend.model.builder import GraphBuilder
from tflite_frontend.model.graph import DataType


@pytest.fixture
def cascaded():
    """Build one cascade, with every buffer at bytes of its own."""
    return Tampered(bottleneck(channels=16), tensor_allocator="LinearAlloc")


def stripe(step, position, rows):
    box = Box.whole(step.passes[position].operation.writes[0].shape)
    return Stripe(position, box._replace(rows=rows))


def spread_out(g, *outputs):
    return Tampered(g.model(*outputs), tensor_allocator="LinearAlloc", optimise="Performance")


def test_alignment(cascaded):
    cascaded.offsets[cascaded.index("out")] += 8
    cascaded.fails("alignment", "'out'")


def test_cpu_alignment_is_worked_out_from_the_passes(cascaded):
    cascaded.offsets[cascaded.index("out")] += 16
    cascaded.check()
    cascaded.fails("alignment", "the CPU sees 'out'", cpu_alignment=64)


def test_capacity():
    plan = Tampered(bottleneck(), MemoryType.SCRATCH_FAST, target="ethos-u65-256")
    bank = replace(plan.region.ranges.bank, size=4096)
    constraints = replace(plan.plan.constraints, banks=(bank, plan.plan.constraints.arena))
    plan.plan = replace(plan.plan, request=replace(plan.plan.request, constraints=constraints))
    plan.bank = bank
    plan.fails("capacity", "of 4096 B")


def test_overlap_names_both_buffers(cascaded):
    cascaded.offsets[cascaded.index("out")] -= 16
    cascaded.fails("overlap", "'deep'")
    cascaded.fails("overlap", "'out'")


@pytest.mark.parametrize(
    ("figures", "check"),
    [
        ({"size": 16}, "size"),
        ({"lower_bound": 16}, "lower bound"),
        ({"live_bytes": (0,) * 3}, "lower bound"),
    ],
)
def test_reported_figures(cascaded, figures, check):
    cascaded.fails(check, **figures)


@pytest.mark.parametrize("size", [4080, 4112])
def test_a_buffer_of_the_wrong_size(cascaded, size):
    cascaded.change("out", size=size)
    cascaded.fails("size", "'out'")


@pytest.mark.parametrize("stop", [1, 3])
def test_a_lifetime_that_is_too_short_or_too_long(cascaded, stop):
    cascaded.change("in", lifetime=(Interval(0, stop),))
    cascaded.fails("lifetime", "'in'")


def test_a_missing_buffer(cascaded):
    del cascaded.slots[cascaded.tensor("deep")]
    cascaded.fails("storage", "'deep'")


def test_a_dropped_step(cascaded):
    with_step(cascaded, 1, passes=cascaded.schedule.steps[1].passes[:2])
    cascaded.fails("schedule")


def test_a_rolling_buffer_that_is_too_short(cascaded):
    cascaded.change("wide", size=1024)
    cascaded.change_slot("wide", part=Part(2, 16))
    cascaded.fails("rolling buffer", "holds 2 rows")


@pytest.mark.parametrize(
    ("reorder", "evidence"),
    [
        (
            lambda stripes: sorted(stripes, key=lambda s: s.position),
            "finds rows 30 to 32 of 'wide'",
        ),
        (lambda stripes: stripes[1:], "never written"),
        (lambda stripes: stripes[:-1], "outputs needs 'out'"),
    ],
)
def test_stripes_out_of_order_or_missing(cascaded, reorder, evidence):
    first, middle, last = cascaded.schedule.steps
    middle = replace(middle, stripes=tuple(reorder(middle.stripes)))
    cascaded.schedule = replace(cascaded.schedule, steps=(first, middle, last))
    cascaded.fails("replay", evidence)


def test_a_stripe_beyond_its_tensor():
    g = GraphBuilder()
    x = g.conv(g.conv(g.input((1, 32, 32, 4)), 32, kernel=1), 4, kernel=3)
    plan = Tampered(g.model(x), tensor_allocator="LinearAlloc")
    first, middle, last = plan.schedule.steps
    middle = replace(middle, stripes=(*middle.stripes, stripe(middle, 1, range(32, 33))))
    plan.schedule = replace(plan.schedule, steps=(first, middle, last))
    plan.fails("bounds")


def test_an_output_over_rows_that_a_cascade_still_reads(cascaded):
    cascaded.offsets[cascaded.index("in")] = 1 << 16
    cascaded.put_over("out", "in", 512)
    cascaded.fails("replay", "needs 'in' but finds 'out'")


@pytest.mark.parametrize(
    ("layer", "difference"),
    [
        (lambda g, x: g.conv(x, 16, kernel=1, name="y"), 0),
        (lambda g, x: g.apply("ABS", x, name="y"), 16),
        (lambda g, x: g.apply("Mine", x, name="y"), 0),
        (lambda g, x: g.apply("QUANTIZE", x, dtype=DataType.INT16, name="y"), 0),
        (lambda g, x: g.binary("ADD", x, g.input((2, 8, 8, 16)), name="y"), 0),
    ],
    ids=["convolution", "nearly-equal", "cpu", "widening", "broadcast"],
)
def test_an_operation_over_its_own_input(layer, difference):
    g = GraphBuilder()
    plan = spread_out(g, layer(g, g.input((1, 1, 8, 16), name="x")))
    plan.offsets[plan.index("x")] = 1 << 16
    plan.put_over("y", "x", difference)
    plan.fails("in place", "'x'")


def test_in_place_over_a_value_that_is_read_later():
    g = GraphBuilder()
    x = g.input((1, 64), name="x")
    y = g.apply("ABS", x, name="y")
    plan = spread_out(g, g.binary("MUL", x, x), y)
    plan.put_over("y", "x")
    plan.fails("replay", "needs 'x' but finds 'y'")


def test_state_that_is_overwritten_after_its_last_use():
    g = GraphBuilder()
    x = g.apply("Mine", g.input((1, 64)), g.tensor((1, 64), is_variable=True, name="state"))
    plan = spread_out(g, g.apply("ABS", x, name="y"))
    plan.put_over("y", "state")
    plan.fails("replay", "the next run needs 'state'")


@pytest.mark.parametrize(
    ("fields", "check"), [({"layout": Layout.NHCWB16}, "layout"), ({"part": Part(8, 16)}, "memory")]
)
def test_what_the_cpu_sees_is_whole_and_nhwc(fields, check):
    g = GraphBuilder()
    plan = spread_out(g, g.conv(g.input((1, 8, 8, 16)), 16, name="y"))
    plan.change_slot("y", **fields)
    plan.fails(check, "the CPU sees 'y'")


def test_bricks_that_are_cut_off_their_edges():
    g = GraphBuilder()
    x = g.input((1, 4, 4, 8))
    plan = spread_out(g, g.conv(g.concatenate([x, x], 3, name="joined"), 4))
    plan.change_slot("joined", layout=Layout.NHCWB16)
    plan.fails("layout", "'joined'")


def test_bricks_under_a_sum_over_depth():
    g = GraphBuilder()
    plan = spread_out(g, g.softmax(g.input((1, 16))))
    plan.change_slot("SOFTMAX #0/terms", layout=Layout.NHCWB16)
    plan.fails("layout", "cannot take bricks")


def test_bricks_under_a_matrix_product():
    g = GraphBuilder()
    x = g.conv(g.input((1, 6, 1, 3)), 16, name="rows")
    target = load_target("ethos-u85-256", memory_mode="Sram_Only")
    model = g.model(g.matmul(x, g.input((5, 16)), adj_y=True))
    plan = Tampered(model, target=target, disable=["cascading"])
    plan.change_slot("rows", layout=Layout.NHCWB16)
    plan.fails("layout", "cannot take bricks")


def test_different_constants_at_one_address():
    plan = Tampered(bottleneck(), MemoryType.PERMANENT_NPU)
    first, second = "CONV_2D #0/scales", "DEPTHWISE_CONV_2D #1/scales"
    plan.change(second, content=plan.buffers[plan.index(first)].content)
    plan.offsets[plan.index(second)] = plan.offsets[plan.index(first)]
    plan.fails("constants", "differ")


@pytest.mark.parametrize(
    ("offsets", "check"),
    [
        ((8, 9), "overlap"),
        ((0, 12), "fixed offset"),
        ((8, 2), "blocked range"),
        ((8, 30), "capacity"),
    ],
)
def test_the_rules_of_a_problem(offsets, check):
    life = (Interval(0, 1),)
    buffers = Buffer("a", 4, life, fixed_offset=8), Buffer("b", 4, life)
    problem = Problem(buffers, (Overlap(1, 0, 2, 3),), (Interval(5, 6),), capacity=32)
    check_offsets(problem, (8, 10))
    with pytest.raises(VerificationError, match=f"^{check}:"):
        check_offsets(problem, offsets)


@pytest.mark.parametrize("dtype", [DataType.INT8, DataType.FLOAT32])
def test_a_slip_in_the_planners_table_of_operators(monkeypatch, dtype):
    wrong = replace(operators.traits("CONV_2D"), is_elementwise=True, cpu_in_place={(dtype, dtype)})
    monkeypatch.setitem(operators._TRAITS, "CONV_2D", wrong)
    g = GraphBuilder()
    with pytest.raises(VerificationError, match=r"^in place"):
        planned(g.model(g.conv(g.input((1, 8, 8, 16), dtype), 16)))


def test_a_weight_buffer_at_the_wrong_time_or_place():
    tampered = Tampered(sliced_weights(), optimise="Performance")
    name = "weights of CONV_2D #3"
    tampered.offsets[tampered.index(name)] = tampered.offsets[tampered.index("main/conv_2d_3")]
    tampered.fails("overlap", name)
    tampered.change(name, lifetime=(Interval(0, 1),))
    tampered.offsets[tampered.index(name)] = 1 << 20
    tampered.fails("weight buffer", "CONV_2D #3")


def test_weights_that_take_turns_in_a_cascade():
    tampered = Tampered(bottleneck(), budgets={"Sram": "20K"})
    staged = tampered.schedule.staged
    sliced = {item: replace(staging, slice_channels=16) for item, staging in staged.items()}
    tampered.schedule = replace(tampered.schedule, staged=sliced)
    tampered.fails("weight buffer", "cannot take turns")


def test_an_offset_beyond_the_address_width(cascaded):
    target = cascaded.plan.target
    narrow = replace(target, accelerator=replace(target.accelerator, address_bits=13))
    cascaded.fails("capacity", "of 8192 B", target=narrow)


@pytest.mark.parametrize("number", [1, 2])
def test_an_output_that_grows_16_bytes_too_soon_or_the_wrong_way(number):
    g = GraphBuilder()
    model = g.model(g.conv(g.conv(g.input((1, 12, 8, 16), name="0"), 16, name="1"), 16, name="2"))
    tampered = Tampered(model)
    step = tampered.schedule.steps[number]
    assert {s.is_upward for s in tampered.schedule.steps[1:3]} == {False, True}
    with_step(tampered, number, stripes=step.stripes[::-1])
    with pytest.raises(VerificationError, match=r"^(replay|in place)"):
        tampered.check()
    with_step(tampered, number, stripes=step.stripes)
    output, source = str(number), str(number - 1)
    tampered.offsets = [1 << 16 + n for n in range(len(tampered.offsets))]
    nearest = step.growth.least if step.is_upward else step.growth.most
    tampered.put_over(output, source, nearest)
    tampered.check()
    tampered.put_over(output, source, nearest + (-16 if step.is_upward else 16))
    tampered.fails("in place", f"writes over its input '{source}'")


def test_rolling_buffers_that_take_turns_although_both_hold_rows(cascaded):
    cascaded.change_slot("deep", buffer=cascaded.index("wide"))
    with pytest.raises(VerificationError, match=r"^(replay|in place)"):
        cascaded.check()


@pytest.mark.parametrize(
    "change",
    [lambda stripes: stripes[:-1], lambda stripes: (*stripes, stripes[-1])],
    ids=["missing", "twice"],
)
def test_a_running_sum_that_does_not_take_each_row_once(change):
    g = GraphBuilder()
    tampered = Tampered(g.model(g.mean(g.conv(g.input((1, 12, 8, 1)), 64), (1, 2))))
    step = tampered.schedule.steps[1]
    assert step.passes[-1].operation.accumulates
    with_step(tampered, 1, stripes=change(step.stripes))
    tampered.fails("stripes", "does not add each row once")


def test_upscaling_that_starts_half_way_through_a_row():
    g = GraphBuilder()
    x = g.input((1, 8, 8, 16))
    y = g.apply("RESIZE_NEAREST_NEIGHBOR", x, g.constant((16, 16)), shape=(1, 16, 16, 16))
    tampered = spread_out(g, y)
    step = tampered.schedule.steps[1]
    with_step(tampered, 1, stripes=(stripe(step, 0, range(3)), stripe(step, 0, range(3, 16))))
    tampered.fails("stripes", "at row 3")


def test_a_quantiser_that_is_nearly_in_place():
    g = GraphBuilder()
    x = g.input((1, 64), DataType.FLOAT32, name="x")
    tampered = spread_out(g, g.apply("QUANTIZE", x, dtype=DataType.INT8, name="y"))
    tampered.put_over("y", "x")
    tampered.check()
    tampered.put_over("y", "x", 16)
    tampered.fails("in place", "'x'")
