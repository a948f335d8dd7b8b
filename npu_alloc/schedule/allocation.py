"""This module calls the allocator that the options name, and caches its answers."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral

from ..allocators.choices import HILL_CLIMB
from ..allocators.problem import Answer, Effort, Offsets, Problem
from ..allocators.registry import ALLOCATORS
from ..allocators.search.hill_climb import MANY_PIECES
from ..constraints.options import Options, OwnAllocator
from ..support.errors import VerificationError
from ..verify.plan.offsets import check_offsets

_ORDINARY_SIZE = 400  # A problem's size is the sum of its buffers' lifetimes, in steps.
_REFERENCE_BUFFERS = 4000  # The size of a very large problem is scaled to this many buffers.


class CachedAllocator:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._solved: dict[tuple[Problem, Effort, str], Answer] = {}

    def solve(self, problem: Problem, aim: int | None, is_quick: bool) -> Answer:
        """Place the buffers, trying for `aim` bytes. Exact leaves quick trials to HillClimb."""
        options = self._options
        name = HILL_CLIMB if is_quick and options.proves else options.allocator_name
        iterations = self._iterations(problem)
        effort = Effort(iterations, aim, options.exact_max_work, is_quick, must_scale=True)
        if (key := (problem, effort, name)) not in self._solved:
            if custom := options.own_allocator:
                answer = Answer(self._call_custom(custom, problem, aim) if problem.buffers else ())
            else:
                answer = ALLOCATORS[name](problem, effort)
            self._solved[key] = answer
        return self._solved[key]

    def _iterations(self, problem: Problem) -> int:
        """Return HillClimb's iterations: fewer for a large problem, as each places every buffer.
        The largest are mended in patches, and get iterations in proportion to their buffers."""
        size = sum(life.stop - life.start for buffer in problem.buffers for life in buffer.lifetime)
        if len(problem.buffers) > MANY_PIECES:
            size = size * _REFERENCE_BUFFERS // len(problem.buffers)
        return self._options.hillclimb_max_iterations * _ORDINARY_SIZE // max(size, _ORDINARY_SIZE)

    def _call_custom(self, allocate: OwnAllocator, problem: Problem, aim: int | None) -> Offsets:
        """Call the user's allocator, and check its offsets before they can mislead the search."""
        returned = allocate(replace(problem, capacity=aim))
        try:
            offsets = tuple(returned) if isinstance(returned, Iterable) else (returned,)
            for offset in offsets:
                if not isinstance(offset, Integral):
                    raise VerificationError("offsets", f"{offset!r} is not a whole number")
            check_offsets(problem, offsets := tuple(map(int, offsets)))
        except VerificationError as error:
            name = self._options.allocator_name
            raise VerificationError(error.check, f"{error.evidence}, as {name} placed it") from None
        return offsets
