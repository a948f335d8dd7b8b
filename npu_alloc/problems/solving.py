"""This module runs an allocator on a problem, and verifies the offsets."""

from __future__ import annotations

from dataclasses import replace

from ..allocators.bounds import least_top, live_bytes_by_change, lower_bound
from ..allocators.choices import HILL_CLIMB, allocator_named, check_limits
from ..allocators.deadline import deadline_after
from ..allocators.problem import DEFAULT_WORK, Answer, Effort, Problem, default_iterations
from ..allocators.registry import ALLOCATORS
from ..support.errors import VerificationError
from ..support.progress import Progress
from ..support.sizes import parse_size
from ..verify.plan.offsets import check_bound, check_offsets
from .solution import GIVEN, Solution
from .validation import Buffers, as_problem, with_ties_pinned


def allocate(
    problem: Problem | Buffers,
    allocator: str = HILL_CLIMB,
    *,
    capacity: int | str | None = None,
    time_limit: float | None = None,
    max_iterations: int | None = None,
    max_work: float | None = None,
    progress: Progress | None = None,
) -> Solution:
    """Place a `Problem`, or a list of `Buffer` records or of (size, start, stop).

    A search ends at the lower bound or within the capacity. Otherwise it has a budget of steps,
    so that its result is repeatable, or `time_limit` seconds in place of that. A solution that
    misses the capacity is still returned: see `Solution.fits`.
    """
    problem = as_problem(problem)
    if capacity is not None:
        problem = replace(problem, capacity=parse_size(capacity))
    return solve(problem, allocator, time_limit, max_iterations, max_work, progress)


def solve(
    problem: Problem,
    allocator: str,
    time_limit: float | None,
    max_iterations: int | None,
    max_work: float | None,
    progress: Progress | None,
) -> Solution:
    """Solve a problem that `check_problem` has passed."""
    check_limits(max_iterations, max_work, time_limit)
    if time_limit is None:
        max_iterations = default_iterations(problem) if max_iterations is None else max_iterations
        max_work = DEFAULT_WORK if max_work is None else max_work
    pinned = with_ties_pinned(problem)
    fixed = tuple(b.fixed_offset for b in pinned.buffers if b.fixed_offset is not None)
    is_given = bool(fixed) and len(fixed) == len(problem.buffers)
    name = GIVEN if is_given else allocator_named(allocator)
    with deadline_after(time_limit, progress) as deadline:
        effort = Effort(max_iterations, None, max_work)
        answer = Answer(fixed) if is_given else ALLOCATORS[name](pinned, effort)
    size, bound = problem.top(answer.offsets), lower_bound(problem)
    # Given offsets are not called the best just because they are fixed.
    at_least = bound if is_given else max(answer.at_least, least_top(pinned))
    check_offsets(replace(problem, capacity=None), answer.offsets)
    check_bound(problem, bound)
    if at_least > size:
        raise VerificationError("lower bound", f"{size} B were enough, not {at_least} B")
    is_settled = size <= max(at_least, problem.capacity or 0)
    return Solution(
        problem=problem,
        offsets=answer.offsets,
        size=size,
        lower_bound=bound,
        at_least=at_least,
        allocator=name,
        stopped_by=None if is_settled else deadline.stopped_by,
        live_bytes=tuple(live_bytes_by_change(problem)),
    )
