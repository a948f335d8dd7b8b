from dataclasses import replace

import pytest

from npu_alloc import VerificationError
from npu_alloc.lowering.copy_elision import with_copies_elided
from npu_alloc.lowering.plain_copies import without_plain_copies
from npu_alloc.verify.plan.rewrites import check_rewrite
from tests.support.rewrites import program_of, rewritten, split, split_and_join
from tflite_frontend.ir.program import with_bodies
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType

SHAPE = (1, 4, 4, 4)


def shuffle():
    """Forwarded, it is: convolution, two convolutions between halves, convolution."""
    g = GraphBuilder()
    halves = split(g, g.conv(g.input(SHAPE), 8), 3, 2)
    return program_of(g.model(g.conv(g.concatenate([g.conv(x, 4) for x in halves], 3), 4)))


def in_order(program, *order):
    return with_bodies(program, [[program.bodies[0][at] for at in order], *program.bodies[1:]])


def changed(program, at, **fields):
    body = list(program.bodies[0])
    body[at] = replace(body[at], operation=replace(body[at].operation, **fields))
    return with_bodies(program, [body])


def refused(original, result, message):
    with pytest.raises(VerificationError, match=message):
        check_rewrite(original, result)


@pytest.mark.parametrize("make", [shuffle, lambda: program_of(split_and_join())])
def test_any_moved_view_is_caught(make):
    original = make()
    good = rewritten(original, without_plain_copies)
    assert len(good.passes) < len(original.passes)
    for at, item in enumerate(good.bodies[0]):
        for side in ("reads", "writes"):
            (view,) = getattr(item.operation, side)
            for field in ("offset", "row_stride", "column_stride"):
                for by in (-1, 1):
                    moved = replace(view, **{field: getattr(view, field) + by})
                    refused(original, changed(good, at, **{side: (moved,)}), "other values|outside")


def test_swapped_parts_are_caught():
    original = shuffle()
    good = without_plain_copies(original)
    first, second = (item.operation.writes for item in good.bodies[0][1:3])
    bad = changed(changed(good, 1, writes=second), 2, writes=first)
    refused(original, bad, "CONV_2D #5 reads other values")


def test_only_independent_passes_may_change_places():
    original = shuffle()
    good = without_plain_copies(original)
    check_rewrite(original, in_order(good, 0, 2, 1, 3))
    refused(original, in_order(good, 0, 1, 3, 2), "CONV_2D #5 reads other values")
    refused(original, in_order(good, 1, 0, 2, 3), "CONV_2D #2 reads other values")
    refused(original, in_order(original, 1, 0, *range(2, 8)), "SPLIT #1 .* reads other values")


def test_a_lost_a_repeated_and_a_changed_pass_are_caught():
    original = shuffle()
    good = without_plain_copies(original)
    refused(original, in_order(good, 0, 1, 3), "CONV_2D #3 is gone")
    refused(original, in_order(good, 0, 1, 1, 2, 3), "CONV_2D #2 runs too often")
    weights = good.bodies[0][2].operation.weights
    refused(original, changed(good, 1, weights=weights), "CONV_2D #2 does something")
    refused(original, in_order(original, 0, *range(2, 8)), "CONV_2D #2 reads other values")


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("RELU", {}),
        ("LEAKY_RELU", {"alpha": 0.5}),
        ("QUANTIZE", {"quantization": quantized(1 / 16, -3)}),
        ("QUANTIZE", {"quantization": quantized(1 / 32, 4)}),
    ],
)
def test_a_removed_copy_that_changed_values_is_caught(kind, fields):
    g = GraphBuilder()
    original = program_of(g.model(g.conv(g.apply(kind, g.input(SHAPE), **fields), 4)))
    assert without_plain_copies(original) is original
    refused(
        original, with_copies_elided(original, lambda op: op.kind == "COPY"), "is no plain copy"
    )


@pytest.mark.parametrize("kind", ["Custom", "RANDOM_UNIFORM", "ASSIGN_VARIABLE", "TILE"])
def test_swapped_side_effects_are_caught(kind):
    g = GraphBuilder()
    x = g.tensor(SHAPE, is_variable=True) if kind == "TILE" else g.input(SHAPE)
    original = program_of(g.model(g.apply(kind, x), g.apply(kind, x)))
    refused(original, in_order(original, 1, 0), "has side effects")


def test_a_reader_ahead_of_its_reshape_is_caught():
    g = GraphBuilder()
    original = program_of(
        g.model(g.apply("NEG", g.reshape(g.input((4,), DataType.FLOAT32), (2, 2))))
    )
    refused(original, in_order(original, 1, 0), "before a reshape")


def test_a_timeline_that_is_not_the_bodies_is_caught():
    original = shuffle()
    good = without_plain_copies(original)
    refused(original, replace(good, bodies=original.bodies), "timeline")
    refused(original, replace(good, passes=original.passes), "timeline")


def test_an_operator_that_no_pass_lists_is_caught():
    original = shuffle()
    good = without_plain_copies(original)
    body = [replace(item, operators=item.operators[:1]) for item in good.bodies[0]]
    refused(original, with_bodies(good, [body]), "no pass stands for operator 1")
