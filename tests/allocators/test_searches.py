"""These tests cover HillClimb's parts, and what ends a search."""

import time
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npu_alloc import Buffer, Interval, Problem, allocate, read_problem
from npu_alloc.allocators.bounds import lower_bound
from npu_alloc.allocators.deadline import Deadline, interrupt_keeps_best
from npu_alloc.allocators.first_fit import FirstFit
from npu_alloc.allocators.groups import Grouping
from npu_alloc.allocators.large import patches
from npu_alloc.allocators.large.lowest_floor import place_lowest_floor_first
from npu_alloc.allocators.problem import Effort
from npu_alloc.allocators.search import box_search, hill_climb, order_search, skyline
from npu_alloc.allocators.search.boxes import BoxConverter
from npu_alloc.allocators.search.rng import Rng
from tests.support.problems import (
    AWKWARD,
    GAPPED,
    buffer,
    cut_rectangle,
    fits_by_brute_force,
    is_valid,
    problems,
)
from tools.allocators.generated import generated_problem


def fit(problem, capacity, ranking=0):
    grouping = Grouping(problem)
    boxing = BoxConverter(grouping)
    attempt = skyline.Skyline(boxing.boxes, Rng()).fit(capacity, ranking, 10**9)
    return attempt.bottoms and grouping.offsets(boxing.placed(attempt.bottoms))


@given(problems(most_buffers=7, largest=4, steps=5), st.integers(0, 5))
def test_the_skyline_misses_no_placement_of_rectangles(problem, ranking):
    """Its pruning is sound with alignments, pins and blocked bytes."""
    plain = [
        replace(b, lifetime=b.lifetime[:1], windows=(), content=None)
        for b in problem.buffers
        if b.fixed_offset is None or b.name == "0"
    ]
    problem = Problem((*plain, buffer(1, 0, 1)), blocked=problem.blocked)
    capacity = max((b.fixed_offset or 0) + b.size for b in problem.buffers if b.size)
    while not (offsets := fit(problem, capacity, ranking)):
        capacity += 1
    assert is_valid(problem, offsets) and problem.top(offsets) == capacity
    assert capacity == lower_bound(problem) or not fits_by_brute_force(problem, capacity - 1)


def test_only_the_highest_buffer_goes_without_its_padding():
    problem = Problem(tuple(buffer(size, 0, 1, alignment=16) for size in (17, 31, 16)))
    assert problem.top(fit(problem, 65)) == 65 and not fit(problem, 64)


@given(problems())
def test_lowest_floor_first_keeps_every_rule(problem):
    boxing = BoxConverter(grouping := Grouping(problem))
    bottoms = place_lowest_floor_first(boxing.boxes)
    assert is_valid(problem, grouping.offsets(boxing.placed(bottoms)))


@given(problems())
def test_the_way_for_large_problems_keeps_every_rule(problem):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hill_climb, "MANY_PIECES", 0)
        patch.setattr(patches, "_PATCH_SIZES", (2, 5, 9))
        patch.setattr(patches, "_CORE_SIZE", 4)
        assert is_valid(problem, hill_climb.allocate_hill_climb(problem, Effort(100)))


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5])
def test_a_memory_that_was_cut_into_buffers_is_put_together_again(seed):
    problem = cut_rectangle(120, seed)
    assert allocate(problem, max_iterations=0).size > allocate(problem).size == 256


def test_a_large_problem_is_improved_in_parts():
    buffers = generated_problem(hill_climb.MANY_PIECES + 100, live=30).buffers
    problem = [replace(own, size=own.size % 4096 + 2048) for own in buffers]
    quick, searched = allocate(problem, max_iterations=0), allocate(problem, max_iterations=100)
    assert searched.lower_bound == searched.size < quick.size


def test_a_public_problem_fits_where_an_exact_search_puts_it(real_problem):
    """MiniMalloc's files carry a capacity in their names. The others reach their bound."""
    capacity = real_problem.suffixes[0][1:]
    solution = allocate(
        read_problem(real_problem), capacity=capacity if capacity.isdigit() else None
    )
    assert solution.fits if capacity.isdigit() else solution.is_optimal


# The bound is 2, but alignment and the blocked byte make every placement take 33.
_HOPELESS = Problem((buffer(1, 0, 1, alignment=16),) * 2, blocked=(Interval(0, 1),))


@given(problems(), st.randoms(use_true_random=False))
def test_placing_again_after_a_move_equals_placing_anew(problem, random):
    first_fit = FirstFit(Grouping(problem))
    order = list(range(len(first_fit.groups)))
    placed = first_fit.place(order)
    for _ in range(3 * len(order)):
        mover = order.pop(random.randrange(len(order)))
        order.insert(random.randint(0, len(order)), mover)
        placed = first_fit.place_again(order, placed, mover)
        assert placed == first_fit.place(order)


def test_the_order_search_keeps_to_its_limits(monkeypatch):
    calls, place = [], FirstFit.place_again
    monkeypatch.setattr(FirstFit, "place_again", lambda *args: calls.append(1) or place(*args))
    monkeypatch.setattr(box_search, "search_whole", lambda *_: iter(()))

    def trials(*effort):
        calls.clear()
        hill_climb.allocate_hill_climb(_HOPELESS, Effort(*effort))
        return len(calls)

    assert trials(7) == 7
    assert trials(900, 33) == trials(900, 1) == order_search.PATIENCE
    assert trials(900, 32) == 900


def test_the_order_search_alone_reaches_the_bound(monkeypatch):
    monkeypatch.setattr(order_search, "place_two_ended", lambda fit, _: fit.place(range(6)))
    monkeypatch.setattr(hill_climb, "_searches", lambda _, orders: [orders.climb()])
    assert allocate(AWKWARD, max_iterations=0).size > allocate(AWKWARD).size == 10


def test_a_search_ends_when_it_has_tried_everything_although_time_is_left():
    solution = allocate(GAPPED, time_limit=3600)
    assert (solution.size, solution.lower_bound, solution.stopped_by) == (5, 4, None)


def test_a_search_ends_within_the_capacity():
    problem = cut_rectangle(120, 0)
    assert 256 < allocate(problem, capacity=1000).size <= 1000
    assert allocate(problem, capacity=256, max_iterations=0).stopped_by == "iteration limit"


def test_blocked_bytes_below_the_top_raise_the_proved_bound():
    problem = Problem((buffer(10, 0, 1),), blocked=(Interval(0, 10), Interval(20, 30)))
    assert allocate(problem).at_least == 20


def test_the_same_problem_gives_the_same_offsets():
    assert len({allocate(cut_rectangle(120, 1)).offsets for _ in range(2)}) == 1


@pytest.mark.parametrize("count", [120, hill_climb.MANY_PIECES + 100])
def test_with_no_time_there_is_still_a_placement(count):
    solution = allocate(cut_rectangle(count, 0, 1000, 1000), time_limit=0)
    assert solution.stopped_by == "time limit" and not solution.is_optimal


def test_a_few_buffers_with_many_gaps_are_a_large_problem(monkeypatch):
    """Their first placement must be the quick one, or no clock could stop it."""
    monkeypatch.delattr(hill_climb, "OrderSearch")
    monkeypatch.delattr(patches, "OrderSearch")
    lifetimes = ([(n + 4 * k, n + 4 * k + 2) for k in range(50)] for n in range(40))
    buffers = [Buffer("", 8, lifetime) for lifetime in lifetimes]
    assert allocate(buffers, time_limit=0).stopped_by == "time limit"


def test_a_time_limit_takes_the_place_of_the_step_budget(monkeypatch):
    """The clock here ticks when it is read, so each look at it is a second."""
    clock, heard = iter(range(10**9)), []
    monkeypatch.setattr(time, "monotonic", lambda: next(clock))
    solution = allocate(_HOPELESS, time_limit=6000, progress=heard.append)
    assert solution.stopped_by == "time limit" and len(heard) > 5900
    assert heard[-1] == "searching: the best placement takes 33 B, the bound 3 B"


def test_ctrl_c_ends_a_search_only_where_that_is_asked_for(monkeypatch):
    def look(deadline):
        if deadline._status:
            raise KeyboardInterrupt

    monkeypatch.setattr(Deadline, "check", look)
    with pytest.raises(KeyboardInterrupt):
        allocate(GAPPED)
    with interrupt_keeps_best():
        assert allocate(GAPPED).stopped_by == "interrupt"
