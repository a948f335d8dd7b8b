"""These tests check the tree of taken bytes, and what is built on it, against sets of single
bytes."""

import random
from itertools import count

import pytest

from npu_alloc.allocators.occupancy import Occupancy, gaps, lowest_clear
from npu_alloc.target.tflm.planner import UNPLANNED, BufferRequest, place

_BYTES = 48


def interval(generator, stop, longest):
    start = generator.randrange(stop)
    return start, min(start + generator.randint(1, longest), stop)


def taken(holdings, start, stop):
    live = (holding for holding in holdings if holding[0] < stop and start < holding[1])
    return {byte for _, _, low, high in live for byte in range(low, high)}


@pytest.mark.parametrize("seed", range(40))
def test_it_knows_what_is_taken_as_holdings_come_and_go(seed):
    generator = random.Random(seed)
    steps = generator.randint(1, 40)
    tree, holdings = Occupancy(steps), []
    for _ in range(60):
        if holdings and generator.random() < 0.3:
            tree.release(*(gone := holdings.pop(generator.randrange(len(holdings)))))
            for other in holdings:
                if taken([other], *gone[:2]) & set(range(*gone[2:])):
                    tree.hold(*other)
        else:
            holdings.append((*interval(generator, steps, steps), *interval(generator, _BYTES, 5)))
            tree.hold(*holdings[-1])
        when, size = interval(generator, steps, 6), generator.randint(1, 5)
        busy, alignment = taken(holdings, *when), generator.choice((1, 1, 4))
        obstacles = [(edges, 0, size) for edges in tree.during(*when)]
        free = [
            at for at in range(0, 2 * _BYTES, alignment) if busy.isdisjoint(range(at, at + size))
        ]

        found, hurried = (
            [
                at
                for a, b in gaps(obstacles, alignment, hops)
                for at in range(a, b or 2 * _BYTES, alignment)
            ]
            for hops in (None, 1)
        )
        assert found == free and lowest_clear(obstacles, alignment) == free[0]
        assert {at for at in free if at > max(busy, default=-1)} <= set(hurried) <= set(free)


@pytest.mark.parametrize("seed", range(20))
def test_the_runtimes_planner_takes_the_lowest_gap_for_the_largest_first(seed):
    generator, requests = random.Random(seed), []
    for _ in range(40):
        start, stop = interval(generator, 30, 12)
        offset = generator.randrange(_BYTES) if generator.random() < 0.1 else UNPLANNED
        requests.append(BufferRequest(generator.randint(1, 6), (start - 1, stop - 2), offset))
    wanted, holdings = {}, []
    ranked = sorted(enumerate(requests), key=lambda p: (p[1].offset < 0, -p[1].size, -p[0]))
    for number, (size, (first, last), offset) in ranked:
        busy = taken(holdings, first, last + 1)
        lowest = next(at for at in count() if busy.isdisjoint(range(at, at + size)))
        wanted[number] = lowest if offset == UNPLANNED else offset
        holdings.append((first, last + 1, wanted[number], wanted[number] + size))
    assert dict(enumerate(place(requests))) == wanted
