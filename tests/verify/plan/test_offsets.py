import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import Interval, Overlap, Problem, VerificationError, allocate
from npu_alloc.verify.plan.offsets import check_bound, check_offsets
from tests.support.problems import GAPPED, buffer, is_valid, problems


def passes(problem, offsets):
    try:
        check_offsets(problem, offsets)
    except VerificationError:
        return False
    return True


@given(problems(most_buffers=7, largest=6), st.data())
def test_the_sweep_judges_as_a_comparison_of_every_byte_does(problem, data):
    good = allocate(problem, max_iterations=0).offsets
    assert passes(problem, good)
    for index in range(len(good)):
        for offset in data.draw(st.sets(st.integers(-1, max(good) + 2), max_size=6)):
            moved = (*good[:index], offset, *good[index + 1 :])
            assert passes(problem, moved) == is_valid(problem, moved)


def test_a_clash_is_not_hidden_by_a_buffer_that_lies_within_another():
    buffers = buffer(100, 0, 3), buffer(1, 1, 3), buffer(1, 2, 3)
    problem = Problem(buffers, (Overlap(1, 0, 10, 10),))
    with pytest.raises(VerificationError, match=r"'1@2' .* meets '100@0'"):
        check_offsets(problem, (0, 10, 50))


def test_a_blocked_range_is_not_hidden_by_one_within_it():
    problem = Problem((buffer(1, 0, 1),), blocked=(Interval(5, 6), Interval(0, 100)))
    with pytest.raises(VerificationError, match=r"in \[0, 100\)"):
        check_offsets(problem, (50,))


@pytest.mark.parametrize("bound", [3, 5])
def test_a_wrong_bound_is_caught(bound):
    with pytest.raises(VerificationError, match="peak at 4"):
        check_bound(GAPPED, bound)
