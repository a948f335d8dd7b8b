"""These tests check both ways of choosing what leaves a memory, against sums that are made step by
step."""

import random

import numpy as np
import pytest

from npu_alloc.allocators.banks import covering

_STEPS = 12


@pytest.mark.parametrize("most_cells", [0, covering.MOST_CELLS], ids=["walking", "table"])
@pytest.mark.parametrize("seed", range(30))
def test_a_cover_meets_every_need_that_can_be_met_and_has_nothing_to_spare(
    seed, most_cells, monkeypatch
):
    monkeypatch.setattr(covering, "MOST_CELLS", most_cells)
    pick = random.Random(seed)

    def part():
        return *sorted(pick.sample(range(_STEPS + 1), 2)), pick.randint(0, 9)

    reliefs = [[part() for _ in range(pick.randint(1, 2))] for _ in range(14)]
    excess = np.array([pick.randint(-10, 30) for _ in range(_STEPS)])

    def given(numbers):
        parts = [own for number in numbers for own in reliefs[number]]
        return np.array([sum(n for a, b, n in parts if a <= at < b) for at in range(_STEPS)])

    need = np.minimum(excess, given(range(len(reliefs))))
    chosen = covering.cover(excess, reliefs, np.array([pick.randint(1, 50) for _ in reliefs]))
    assert len(set(chosen)) == len(chosen) and (given(chosen) >= need).all()
    assert all((given(set(chosen) - {number}) < need).any() for number in chosen)


def test_walking_takes_the_cheaper_of_two_that_would_do(monkeypatch):
    monkeypatch.setattr(covering, "MOST_CELLS", 0)
    reliefs = [[(0, 2, 8)], [(0, 2, 8)], [(0, 1, 8)]]
    assert covering.cover(np.array([5, 5]), reliefs, np.array([9, 4, 3])) == [1]
