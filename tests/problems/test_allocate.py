"""These tests give buffers to `allocate`, and check their offsets."""

from dataclasses import replace

import numpy as np
import pytest

from npu_alloc import (
    Buffer,
    InputError,
    Interval,
    Overlap,
    Problem,
    Tie,
    VerificationError,
    Window,
    allocate,
)
from npu_alloc.allocators.problem import Answer
from npu_alloc.allocators.registry import ALLOCATORS
from tests.support.problems import GAPPED, buffer

ONE = buffer(4, 0, 2)


@pytest.mark.parametrize(
    "given",
    [
        [(8, 0, 2), (4, 1, 3), (8, 2, 4)],
        np.array([[8, 0, 2], [4, 1, 3], [8, 2, 4]], np.uint8),
        Problem([Buffer("a", 8, [(1, 2), (0, 1)]), Buffer("b", 4, [(1, 3)]), buffer(8, 2, 4)]),
    ],
)
def test_it_takes_each_form(given):
    solution = allocate(given)
    assert solution.offsets == (0, 8, 0) and type(solution.size) is int
    assert (solution.size, solution.lower_bound, solution.is_optimal) == (12, 12, True)


def test_a_missed_capacity_is_an_answer_and_no_error():
    assert allocate(GAPPED, capacity="1K").fits
    assert not allocate(replace(GAPPED, capacity=4)).fits


def test_a_pin_raises_the_proved_bound_and_takes_its_tie_along():
    solution = allocate(Problem((ONE, replace(ONE, fixed_offset=20), ONE), ties=(Tie(1, 0, 8),)))
    assert solution.offsets == (12, 20, 0)
    assert (solution.lower_bound, solution.at_least, solution.is_optimal) == (12, 24, True)


def test_given_offsets_are_not_called_optimal_for_being_fixed():
    assert not allocate([replace(ONE, fixed_offset=20)]).is_optimal


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("problem.csv", "read_problem"),
        ([(1.5, 0, 1)], "whole numbers"),
        ([(1, 2, 2)], "buffer 0: need 0 <= start < stop"),
        ([(1, 2)], "cannot be read"),
        (Problem((ONE,), (Overlap(0, -1),)), "positions in the list"),
        (Problem((ONE, ONE), (Overlap(0, 1, 2, 1),)), "smaller distance first"),
        (Problem((replace(ONE, alignment=8), ONE), ties=(Tie(0, 1, 4),)), "its alignment"),
        (Problem((replace(ONE, fixed_offset=0), ONE), ties=(Tie(1, 0, -8),)), "not a valid"),
        (Problem((ONE,), capacity=-1), "is not a size"),
        ([replace(ONE, windows=(Window(Interval(1, 3), Interval(0, 1)),))], "not live for all"),
    ],
)
def test_a_bad_problem_is_refused(given, cause):
    with pytest.raises(InputError, match=cause):
        allocate(given)


@pytest.mark.parametrize(
    "limit", [{"time_limit": -1}, {"time_limit": float("nan")}, {"max_iterations": 1.5}]
)
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(InputError, match="0 or more"):
        allocate(GAPPED, **limit)


@pytest.mark.parametrize(
    ("answer", "check"), [(Answer((0, 0)), "overlap"), (Answer((0, 4), 9), "lower bound")]
)
def test_a_wrong_placement_or_proof_is_caught(monkeypatch, answer, check):
    monkeypatch.setitem(ALLOCATORS, "Greedy", lambda *_: answer)
    with pytest.raises(VerificationError, match=check):
        allocate([ONE, ONE], "Greedy")
