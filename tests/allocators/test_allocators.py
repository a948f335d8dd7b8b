from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import VerificationError
from npu_alloc.allocators import ALLOCATORS, hill_climb
from npu_alloc.allocators.bounds import lower_bound
from npu_alloc.allocators.first_fit import FirstFit
from npu_alloc.allocators.problem import Buffer, Effort, Interval, Overlap, Problem, Tie
from npu_alloc.verify.offsets import check_offsets


def buffer(size, start, stop, **fields):
    return Buffer(f"{size}@{start}", size, (Interval(start, stop),), **fields)


def top(name, problem, **effort):
    offsets = ALLOCATORS[name](problem, Effort(**effort))
    check_offsets(problem, offsets)
    return problem.top(offsets)


@st.composite
def problems(draw, most_buffers=12, largest=40):
    buffers = []
    for index in range(draw(st.integers(0, most_buffers))):
        times = sorted(draw(st.sets(st.integers(0, 9), min_size=2, max_size=4)))
        lifetime = tuple(map(Interval, times[::2], times[1::2]))
        is_pinned = index == 0 and draw(st.booleans())
        size, alignment = draw(st.integers(0, largest)), draw(st.sampled_from([1, 1, 2, 4]))
        buffers.append(Buffer(str(index), size, lifetime, alignment, 8 if is_pinned else None))
    overlaps = []
    for second in range(1, len(buffers)):
        if draw(st.booleans()):
            least, extra = draw(st.just((0, 0)) | st.tuples(st.integers(-9, 9), st.integers(0, 9)))
            overlaps.append(Overlap(draw(st.integers(0, second - 1)), second, least, least + extra))
    blocked = draw(st.sampled_from([(), (Interval(2, 5),)]))
    ties = []
    if len(buffers) > 2 and buffers[1].size and buffers[2].size and draw(st.booleans()):
        distance = draw(st.sampled_from([-1, 1])) * 4 * draw(st.integers(largest // 4, largest))
        ties = [Tie(2, 1, distance)]
    return Problem(tuple(buffers), tuple(overlaps), blocked, ties=tuple(ties))


@given(problems())
def test_every_allocator_keeps_every_rule(problem):
    tops = {name: top(name, problem, max_iterations=50) for name in ALLOCATORS}
    assert lower_bound(problem) <= min(tops.values())
    assert tops["HillClimb"] <= tops["Greedy"]


@given(problems(most_buffers=3, largest=4))
def test_no_placement_at_all_is_below_the_lower_bound(problem):
    bound = lower_bound(problem)
    for offsets in product(range(bound), repeat=len(problem.buffers)):
        if problem.top(offsets) < bound:
            with pytest.raises(VerificationError):
                check_offsets(problem, offsets)


@pytest.mark.parametrize("name", ALLOCATORS)
def test_empty_problems_and_buffers_take_no_space(name):
    assert top(name, Problem(())) == 0
    assert (
        top(name, Problem((buffer(0, 0, 2, alignment=64), buffer(5, 0, 2), buffer(0, 1, 2)))) == 5
    )


@pytest.mark.parametrize(("name", "size"), [("HillClimb", 8), ("Greedy", 8), ("LinearAlloc", 24)])
def test_a_chain_in_place_shares_one_offset_unless_nothing_is_reused(name, size):
    buffers = buffer(8, 0, 2), buffer(8, 1, 3), buffer(8, 2, 4)
    problem = Problem(buffers, (Overlap(1, 0), Overlap(2, 1)))
    assert (lower_bound(problem), top(name, problem)) == (8, size)


def test_a_permitted_range_is_used():
    problem = Problem((buffer(10, 0, 2), buffer(9, 1, 3)), (Overlap(1, 0, 4, 20),))
    assert lower_bound(problem) == top("Greedy", problem) == 13


def test_either_of_two_permitted_ranges_may_be_used():
    """Each buffer may lie 2 below or 2 above the one before, so a chain need not drift."""
    buffers = tuple(buffer(10, n, n + 2) for n in range(6))
    below, above = ([Overlap(n + 1, n, *ends) for n in range(5)] for ends in ((-10, -2), (2, 10)))
    assert top("HillClimb", Problem(buffers, tuple(below))) == 20
    problem = Problem(buffers, (*below, *above))
    assert lower_bound(problem) == top("HillClimb", problem, max_iterations=0) == 12


@given(st.lists(st.tuples(st.integers(1, 99), st.integers(0, 30)), min_size=2, max_size=30))
def test_a_chain_of_layers_with_scratch_is_placed_at_its_bound_with_no_search(layers):
    buffers = [buffer(size, n, n + 2) for n, (size, _) in enumerate(layers)]
    buffers += [buffer(scratch, n, n + 1) for n, (_, scratch) in enumerate(layers)]
    problem = Problem(tuple(buffers))
    assert top("HillClimb", problem, max_iterations=0) == lower_bound(problem)


@pytest.mark.parametrize("name", ALLOCATORS)
def test_equal_constants_are_stored_once(name):
    problem = Problem(tuple(buffer(16, 0, 5, content=content) for content in (7, 8, 7, 7)))
    assert lower_bound(problem) == top(name, problem) == 32


# No starting order packs these at their bound of 10.
_ROWS = [(1, 0, 3), (1, 1, 4), (4, 3, 5), (5, 3, 4), (3, 4, 7), (5, 5, 6)]
_AWKWARD = Problem(tuple(buffer(*row) for row in _ROWS))
# The bound is 2, but alignment makes every placement take 17.
_HOPELESS = Problem((buffer(1, 0, 1, alignment=16),) * 2)


@pytest.fixture
def trials(monkeypatch):
    """Counts the orders that are tried after those that the search starts from."""

    def count(problem, **effort):
        calls = []
        place = FirstFit.place
        with monkeypatch.context() as patch:
            patch.setattr(FirstFit, "place", lambda *args: calls.append(1) or place(*args))
            top("HillClimb", problem, **{**effort, "max_iterations": 0})
            start = len(calls)
            top("HillClimb", problem, **effort)
        return len(calls) - 2 * start

    return count


def test_hill_climb_reaches_the_bound_and_stops_there(trials, monkeypatch):
    monkeypatch.setattr(hill_climb, "place_two_ended", lambda fit, _: fit.place(range(6)))
    assert top("HillClimb", _AWKWARD, max_iterations=0) > lower_bound(_AWKWARD)
    assert top("HillClimb", _AWKWARD) == lower_bound(_AWKWARD)
    assert 0 < trials(_AWKWARD) < hill_climb.PATIENCE


def test_hill_climb_keeps_to_its_limits(trials):
    assert trials(_HOPELESS, max_iterations=7) == 7
    assert trials(_HOPELESS, max_iterations=900, memory_limit=17) == hill_climb.PATIENCE
    assert trials(_HOPELESS, max_iterations=900, memory_limit=16) == 900
    assert trials(_HOPELESS, max_iterations=900, memory_limit=1) == hill_climb.PATIENCE
