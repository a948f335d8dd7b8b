"""Problem -> offsets. An allocator never sees an operator, and changes nothing."""

from collections.abc import Callable
from numbers import Integral, Real

from ..errors import InputError, choose
from .exact import allocate_exact, require_solver
from .greedy import allocate_greedy
from .hill_climb import allocate_hill_climb
from .linear import allocate_linear
from .problem import Answer, Effort, Offsets, Problem

Allocator = Callable[[Problem, Effort], Answer]
HILL_CLIMB, EXACT = "HillClimb", "Exact"
_ENDLESS = 10**15


def _heuristic(allocate: Callable[[Problem, Effort], Offsets]) -> Allocator:
    return lambda problem, effort: Answer(allocate(problem, effort))


def _allocate_tlsf(problem: Problem, effort: Effort) -> Offsets:
    from .tlsf import allocate_tlsf  # Most runs should not pay for this import.

    return allocate_tlsf(problem, effort)


ALLOCATORS: dict[str, Allocator] = {
    HILL_CLIMB: _heuristic(allocate_hill_climb),
    "Greedy": _heuristic(allocate_greedy),
    "LinearAlloc": _heuristic(allocate_linear),
    "TLSF": _heuristic(_allocate_tlsf),
    EXACT: allocate_exact,
}


def allocator_named(name: str) -> str:
    """In its own spelling. Raises `InputError` unless it can be used."""
    if (name := choose(str(name), ALLOCATORS, "allocator")) == EXACT:
        require_solver()
    return name


def check_limits(iterations: object, work: object, seconds: object) -> None:
    """Of a search. Each may be None."""
    for what, limit, kind in (
        ("the HillClimb iteration limit", iterations, Integral),
        ("the work limit of Exact", work, Real),
        ("the time limit", seconds, Real),
    ):
        if limit is not None and not (isinstance(limit, kind) and 0 <= limit < _ENDLESS):  # type: ignore[operator]
            number = "whole number" if kind is Integral else "number"
            raise InputError(f"{what} is {limit!r:.40}. Give a {number}, 0 or more, below 10^15.")
