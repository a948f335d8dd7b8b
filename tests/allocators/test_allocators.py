from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import Buffer, Interval, Overlap, Problem, Tie, Window
from npu_alloc.allocators.bounds import lower_bound
from npu_alloc.allocators.first_fit import MOST_PIECES_IN_ARRAYS, FirstFit, first_fit
from npu_alloc.allocators.groups import Grouping
from npu_alloc.allocators.large import tree_fit
from npu_alloc.allocators.large.array_fit import ArrayFit
from npu_alloc.allocators.large.tree_fit import TreeFit
from npu_alloc.allocators.problem import Effort
from npu_alloc.allocators.registry import ALLOCATORS
from npu_alloc.verify.plan.offsets import check_bound, check_offsets
from tests.support.problems import buffer, fits_by_brute_force, is_valid, problem_of, problems

HEURISTICS = [name for name in ALLOCATORS if name != "Exact"]


def top(name, problem, **effort):
    offsets = ALLOCATORS[name](problem, Effort(**effort)).offsets
    check_offsets(problem, offsets)
    return problem.top(offsets)


@given(problems())
def test_every_allocator_keeps_every_rule(problem):
    found = {name: ALLOCATORS[name](problem, Effort(50)).offsets for name in HEURISTICS}
    assert all(is_valid(problem, offsets) for offsets in found.values())
    tops = {name: problem.top(offsets) for name, offsets in found.items()}
    assert lower_bound(problem) <= min(tops.values())
    assert tops["HillClimb"] <= tops["Greedy"]


@given(problems(most_buffers=4, largest=4))
def test_no_placement_at_all_is_below_the_lower_bound(problem):
    bound = lower_bound(problem)
    check_bound(problem, bound)
    assert not bound or not fits_by_brute_force(problem, bound - 1)


@pytest.mark.parametrize("name", HEURISTICS)
def test_empty_problems_and_buffers_take_no_space(name):
    assert top(name, Problem(())) == 0
    assert (
        top(name, Problem((buffer(0, 0, 2, alignment=64), buffer(5, 0, 2), buffer(0, 1, 2)))) == 5
    )


@pytest.mark.parametrize(
    ("name", "size"), [("HillClimb", 8), ("Greedy", 8), ("TLSF", 8), ("LinearAlloc", 24)]
)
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


@pytest.mark.parametrize("name", HEURISTICS)
def test_equal_constants_are_stored_once(name):
    problem = Problem(tuple(buffer(16, 0, 5, content=content) for content in (7, 8, 7, 7)))
    assert lower_bound(problem) == top(name, problem) == 32


@pytest.mark.parametrize("name", ["HillClimb", "Greedy", "TLSF"])
def test_leave_to_share_costs_nothing_where_buffers_never_meet(name):
    buffers = tuple(buffer(8, n, n + 1, content=n % 5) for n in range(10))
    assert top(name, Problem(buffers, (Overlap(0, 9), Overlap(1, 8)))) == 8


def test_equal_constants_are_not_compared_pair_by_pair(monkeypatch):
    monkeypatch.delattr(Grouping, "forbidden_differences")
    assert top("Greedy", Problem((buffer(8, 0, 9, content=1),) * 20_000)) == 8


def test_buffers_that_may_all_lie_at_one_offset_count_once():
    overlaps = tuple(Overlap(a, b) for a in range(4) for b in range(a))
    problem = Problem((*[buffer(100, 0, 1)] * 4, buffer(50, 0, 1)), overlaps)
    assert lower_bound(problem) == top("HillClimb", problem) == 150


def test_a_constant_is_not_stored_with_a_twin_whose_bytes_a_tie_shares():
    buffers = buffer(2, 1, 2, content=2), buffer(1, 0, 1), buffer(2, 0, 1, content=2)
    assert top("LinearAlloc", Problem(buffers, ties=(Tie(1, 0, 0),))) == 4


@given(problems(), st.randoms(use_true_random=False))
def test_first_fit_gives_the_same_with_arrays_as_with_lists(problem, generator):
    grouping = Grouping(problem)
    order = generator.sample(range(len(grouping.groups)), len(grouping.groups))
    listed, swept = FirstFit(grouping), ArrayFit(grouping)
    assert listed.place(order) == swept.place(order)
    assert all(set(listed.neighbours(g)) <= set(swept.neighbours(g)) for g in order)


@given(problems(), st.randoms(use_true_random=False))
def test_first_fit_gives_the_same_with_a_tree_and_a_valid_placement_in_a_hurry(problem, generator):
    problem = replace(problem, buffers=tuple(replace(b, content=None) for b in problem.buffers))
    grouping = Grouping(problem)
    order = generator.sample(range(len(grouping.groups)), len(grouping.groups))
    placed = FirstFit(grouping).place(order)
    assert TreeFit(grouping).place(order) == placed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tree_fit, "MOST_HOPS", 1)
        hurried = TreeFit(grouping).place(order)
    assert is_valid(problem, grouping.offsets(hurried)) == is_valid(
        problem, grouping.offsets(placed)
    )


def test_only_a_huge_crowd_that_must_scale_gets_the_tree():
    crowd = problem_of(*((8, n, 5000) for n in range(MOST_PIECES_IN_ARRAYS + 1)))
    twins = Problem(tuple(replace(own, content=1) for own in crowd.buffers))
    assert type(first_fit(Grouping(crowd), must_scale=True)) is TreeFit
    assert type(first_fit(Grouping(crowd))) is ArrayFit
    assert type(first_fit(Grouping(twins), must_scale=True)) is ArrayFit


def test_pairs_are_listed_only_where_they_are_few():
    chain = problem_of(*((8, n, n + 2) for n in range(500)))
    crowd = problem_of(*((8, n, 500) for n in range(500)))
    assert isinstance(first_fit(Grouping(chain)), FirstFit)
    assert isinstance(first_fit(Grouping(crowd)), ArrayFit)


@pytest.mark.parametrize("name", ["HillClimb", "Greedy"])
def test_gaps_and_windows_are_used(name):
    resting = Buffer("resting", 8, (Interval(0, 1), Interval(2, 3)))
    assert top(name, Problem((resting, buffer(8, 1, 2)))) == 8
    shrinking = buffer(8, 0, 3, windows=(Window(Interval(1, 2), Interval(0, 2)),))
    assert top(name, Problem((shrinking, buffer(6, 1, 2)))) == 8


@pytest.mark.parametrize("name", HEURISTICS)
def test_a_buffer_that_is_never_live_still_lies_within_the_top(name):
    assert top(name, Problem((Buffer("idle", 9, ()),))) == 9


@pytest.mark.parametrize("size", [1, 33, 1000, 4097, (1 << 40) + 1])
def test_tlsf_takes_a_hole_that_fits_exactly(size):
    problem = problem_of((size, 0, 1), (1, 0, 3), (size, 1, 3))
    assert top("TLSF", problem) == size + 1


def test_tlsf_finds_the_exact_hole_among_many_of_its_class():
    sizes = range(4096 + 60, 4096, -1)
    rows = [row for n, size in enumerate(sizes) for row in ((size, n, 99), (1, n, 101))]
    problem = problem_of(*rows, *((size, 99, 101) for size in sizes))
    assert top("TLSF", problem) == lower_bound(problem)


def test_tlsf_joins_a_hole_with_both_neighbours():
    problem = problem_of((4, 0, 1), (3, 0, 2), (2, 0, 1), (1, 0, 3), (9, 2, 3))
    assert top("TLSF", problem) == 10


def test_tlsf_keeps_off_a_pin_that_starts_later_and_uses_its_bytes_before():
    pin = buffer(8, 2, 3, fixed_offset=0)
    assert top("TLSF", Problem((buffer(8, 0, 3), pin))) == 16
    assert top("TLSF", Problem((buffer(8, 0, 2), pin))) == 8


@pytest.mark.parametrize("name", HEURISTICS)
def test_figures_beyond_53_bits_stay_exact(name):
    huge, late = (1 << 58) + 1, 1 << 62
    problem = problem_of((huge, late, late + 2), (huge + 2, late + 1, late + 3))
    assert top(name, replace(problem, blocked=(Interval(0, 1),))) == 2 * huge + 3
