"""This module maps each allocator's name to its function. No allocator changes its problem."""

from collections.abc import Callable

from .choices import EXACT, GREEDY, HILL_CLIMB, LINEAR, TLSF
from .greedy import allocate_greedy
from .linear import allocate_linear
from .problem import Answer, Effort, Offsets, Problem
from .search.exact import allocate_exact
from .search.hill_climb import allocate_hill_climb

Allocator = Callable[[Problem, Effort], Answer]


def _heuristic(allocate: Callable[[Problem, Effort], Offsets]) -> Allocator:
    return lambda problem, effort: Answer(allocate(problem, effort))


def _allocate_tlsf(problem: Problem, effort: Effort) -> Offsets:
    from .large.tlsf import allocate_tlsf  # Most runs should not pay for this import.

    return allocate_tlsf(problem, effort)


ALLOCATORS: dict[str, Allocator] = {
    HILL_CLIMB: _heuristic(allocate_hill_climb),
    GREEDY: _heuristic(allocate_greedy),
    LINEAR: _heuristic(allocate_linear),
    TLSF: _heuristic(_allocate_tlsf),
    EXACT: allocate_exact,
}
