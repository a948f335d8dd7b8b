"""Calls the allocator that the options name, ours or the user's, once for each problem."""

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

_ORDINARY_SIZE = 400  # Of a problem: the steps for which its buffers are live, in all.
_PATCHED_AS = 4000  # Buffers.


class CachedAllocator:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._solved: dict[tuple[Problem, Effort, str], Answer] = {}

    def solve(self, problem: Problem, aim: int | None, is_quick: bool) -> Answer:
        """The offsets may reach beyond `aim`. Exact leaves quick trials to HillClimb."""
        options = self._options
        name = HILL_CLIMB if is_quick and options.proves else options.allocator_name
        iterations = self._iterations(problem)
        effort = Effort(iterations, aim, options.exact_max_work, is_quick, must_scale=True)
        if (key := (problem, effort, name)) not in self._solved:
            if own := options.own_allocator:
                answer = Answer(self._checked(own, problem, aim) if problem.buffers else ())
            else:
                answer = ALLOCATORS[name](problem, effort)
            self._solved[key] = answer
        return self._solved[key]

    def _iterations(self, problem: Problem) -> int:
        """Fewer for a large problem, because each places every buffer again. The largest are
        mended in patches, of which they get a number in proportion to their buffers."""
        size = sum(span.stop - span.start for buffer in problem.buffers for span in buffer.lifetime)
        if len(problem.buffers) > MANY_PIECES:
            size = size * _PATCHED_AS // len(problem.buffers)
        return self._options.hillclimb_max_iterations * _ORDINARY_SIZE // max(size, _ORDINARY_SIZE)

    def _checked(self, allocate: OwnAllocator, problem: Problem, aim: int | None) -> Offsets:
        """At once, as the search would go wrong on a bad trial long before the verifier saw it."""
        given = allocate(replace(problem, capacity=aim))
        try:
            offsets = tuple(given) if isinstance(given, Iterable) else (given,)
            for offset in offsets:
                if not isinstance(offset, Integral):
                    raise VerificationError("offsets", f"{offset!r} is not a whole number")
            check_offsets(problem, offsets := tuple(map(int, offsets)))
        except VerificationError as error:
            name = self._options.allocator_name
            raise VerificationError(error.check, f"{error.evidence}, as {name} placed it") from None
        return offsets
