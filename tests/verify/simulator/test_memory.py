"""These tests compare runs of bytes with the sets of addresses that they stand for."""

import numpy as np
import pytest

from npu_alloc import VerificationError
from npu_alloc.verify.simulator.memory import MappedRegion, SimulatedMemory, TouchedBytes

REGION = MappedRegion("the region", 16, 256)


def random_place(generator):
    """It has 2x1x4 elements, in runs of 1, 2 or 4."""
    size, count = generator.choice([1, 2]), generator.choice([1, 2, 4])
    starts = generator.integers(0, 6, (2, 1, 4 // count)) * generator.choice([2, 8])
    return TouchedBytes(REGION, starts, int(size), int(count))


def bytes_at(starts, size):
    return [start + n for start in np.ravel(starts).tolist() for n in range(size)]


def test_overlaps_are_those_of_the_single_bytes():
    generator, verdicts = np.random.default_rng(0), set()
    for _ in range(1000):
        first, second = random_place(generator), random_place(generator)
        if generator.integers(2):  # The same elements, in runs of another length.
            second = TouchedBytes(REGION, first.starts - REGION.start, first.size)
        own, other = bytes_at(first.starts, first.size), set(bytes_at(second.starts, second.size))
        moved = first.starts[(first.starts != second.starts) | (first.size != second.size)]
        wanted = (
            len(set(own)) < len(own),
            not other.isdisjoint(own),
            not other.isdisjoint(bytes_at(moved, first.size)),
        )
        assert (
            first.meets_itself(),
            first.meets(second),
            first.meets_out_of_step(second),
        ) == wanted
        verdicts.add(wanted)
    assert len(verdicts) == 6


def test_a_part_may_cut_through_runs():
    place = TouchedBytes(REGION, [[[0, 32]], [[64, 96]]], 2, 4)
    part = place.part([slice(1, 2), slice(None), slice(3, 5)])
    assert (part.starts - REGION.start).tolist() == [[[70, 96]]]
    assert place.part([slice(2, 3), slice(None), slice(None)]) is None


def test_runs_are_stored_at_their_addresses_and_the_first_unwritten_byte_is_named():
    memory, values = SimulatedMemory(272, seed=0), np.arange(6, dtype="<i2").reshape(2, 1, 3)
    place = TouchedBytes(REGION, [[[10]], [[2]]], 2, 3)
    memory.write(place, values)
    assert np.array_equal(memory.read(place, values.dtype), values)
    assert memory.peek(TouchedBytes(REGION, 2, 6)) == values[1].tobytes()
    assert memory.highest_touched(REGION) == 16
    with pytest.raises(VerificationError, match="byte 8 of the region"):
        memory.read(TouchedBytes(REGION, [[[10]], [[4]]], 2, 3), values.dtype)
