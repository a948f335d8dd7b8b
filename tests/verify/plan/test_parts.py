"""Damage a plan with channel slices, halo stores or bands, and see it caught."""

import pytest

from tests.support.models import bottleneck, camera, layers
from tests.support.tampering import Tampered, with_step
from tflite_frontend.ir.cascades import Stripe


def cascade_of(plan):
    return next((n, step) for n, step in enumerate(plan.schedule.steps) if step.parts)


def with_boxes(plan, change):
    """`change` gives the new box of a stripe, or None to leave the stripe out."""
    number, step = cascade_of(plan)
    stripes = (Stripe(position, change(position, box)) for position, box in step.stripes)
    with_step(plan, number, stripes=tuple(stripe for stripe in stripes if stripe.box))


@pytest.fixture
def sliced():
    plan = Tampered(bottleneck(), tensor_allocator="LinearAlloc")
    assert cascade_of(plan)[1].slices == {0: 16, 1: 16}
    return plan


def test_a_slice_that_is_read_after_the_next_has_taken_its_place(sliced):
    number, step = cascade_of(sliced)
    first, second, third, *rest = step.stripes
    with_step(sliced, number, stripes=(first, third, second, *rest))
    sliced.fails("replay", "finds the slice at channel 16 of")


def test_a_slice_that_is_never_made(sliced):
    with_boxes(sliced, lambda at, box: None if at == 1 and box.channels.start else box)
    sliced.fails("replay", "of 'deep' but finds bytes that were never written")


def test_a_slice_that_is_wider_than_its_buffer(sliced):
    with_boxes(sliced, lambda at, box: box._replace(channels=range(32)) if at == 0 else box)
    sliced.fails("channel slices", "'wide' holds 16 channels")


def test_a_sum_over_a_slice_of_its_channels():
    """A convolution needs all the channels of its input at once."""
    plan = Tampered(layers(kernels=(3, 3), channels=32), tensor_allocator="LinearAlloc")
    part = plan.slots[plan.tensor("map 0")].part
    plan.change_slot("map 0", part=part._replace(channels=16))
    plan.change("map 0", size=plan.buffers[plan.index("map 0")].size // 2)
    plan.fails("channel slices", "cannot give channels [0, 32)")


@pytest.fixture
def halos():
    plan = Tampered(layers())
    assert cascade_of(plan)[1].turns
    return plan


def with_a_turn(plan, change):
    """Change a turn in the middle of the cascade."""
    number, step = cascade_of(plan)
    turns = list(step.turns)
    turns[len(turns) // 2 : len(turns) // 2 + 1] = change(turns[len(turns) // 2])
    with_step(plan, number, turns=tuple(sorted(turns)))


@pytest.mark.parametrize(
    ("change", "check", "evidence"),
    [
        (lambda turn: [], "halo", "does not hold rows"),
        (lambda turn: [turn._replace(kept=turn.kept[1:])], "halo", "does not hold rows"),
        (lambda turn: [turn._replace(kept=range(turn.kept.stop))], "halo", "has no room"),
        (lambda turn: [turn._replace(before=turn.before + 2)], "replay", "a halo store of"),
    ],
    ids=["missing", "short", "too tall", "late"],
)
def test_a_halo_that_is_saved_wrongly(halos, change, check, evidence):
    with_a_turn(halos, change)
    halos.fails(check, evidence)


def test_two_halos_in_one_store(halos):
    first, second = [t for t, slot in halos.slots.items() if slot.part and slot.part.halo][:2]
    halos.slots[first], halos.slots[second] = (halos.slots[second],) * 2
    halos.fails("replay")


@pytest.fixture
def streamed():
    return Tampered(camera(), tensor_allocator="LinearAlloc", stream_input=True)


def test_a_band_that_is_read_as_it_arrives(streamed):
    number, step = cascade_of(streamed)
    stripes = list(step.stripes)
    at = next(n for n, stripe in enumerate(stripes) if stripe.position)
    stripes[at - 1 : at + 1] = stripes[at], stripes[at - 1]
    with_step(streamed, number, stripes=tuple(stripes))
    streamed.fails("replay", "finds rows that are still arriving")


def test_a_ring_with_no_room_for_the_spare_band(streamed):
    part, band = streamed.slots[streamed.tensor("image")].part, cascade_of(streamed)[1].bands[0]
    rows = part.rows - len(band)
    streamed.change_slot("image", part=part._replace(rows=rows))
    streamed.change("image", size=-(-rows * 24 * 3 // 16) * 16)
    streamed.fails("replay", "finds rows that are still arriving")


def test_bands_that_skip_a_row(streamed):
    with_boxes(streamed, lambda at, box: box if at else box._replace(rows=box.rows[1:]))
    streamed.fails("bands", "are not the next")


def test_a_last_band_that_is_never_waited_for(streamed):
    with_boxes(streamed, lambda at, box: box if box.rows else None)
    streamed.fails("replay", "finds rows that are still arriving")
