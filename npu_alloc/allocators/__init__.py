"""Problem -> offsets. An allocator never sees an operator, and changes nothing."""

from collections.abc import Callable

from .greedy import allocate_greedy
from .hill_climb import allocate_hill_climb
from .linear import allocate_linear
from .problem import Effort, Offsets, Problem

Allocator = Callable[[Problem, Effort], Offsets]

ALLOCATORS: dict[str, Allocator] = {
    "HillClimb": allocate_hill_climb,
    "Greedy": allocate_greedy,
    "LinearAlloc": allocate_linear,
}
