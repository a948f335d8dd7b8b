"""Trial allocation: a schedule in, a placement out, and nothing changed on the way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tflite_frontend.cascades import CascadedPass

from ..allocators import ALLOCATORS
from ..allocators.bounds import live_bytes, lower_bound
from ..allocators.linear import allocate_linear
from ..allocators.problem import Effort, Offsets, Problem
from ..liveness.constants import constant_ranges
from ..liveness.working import overlap_of, working_ranges
from ..options import Options
from ..records import LiveRanges, Performance, Placement, Region, Schedule
from ..target.description import Target
from ..target.memory import Area

_ORDINARY_SIZE = 400  # Of a problem: the steps for which its buffers are live, in all.


def capacity(area: Area, target: Target, options: Options) -> int | None:
    """The tightest of the area's budget and, for SRAM, the arena cache size."""
    limits = options.budget(area.value), target.arena_cache_size if area is Area.SRAM else None
    return min((limit for limit in limits if limit is not None), default=None)


class Placer:
    def __init__(self, target: Target, options: Options, private: frozenset[int]) -> None:
        self._target = target
        self._options = options
        self.private = private
        """The tensors that only the NPU sees."""
        self.reuses = options.reuses_bytes
        self._solved: dict[tuple[Problem, Effort], Offsets] = {}

    def ranges(self, schedule: Schedule) -> list[LiveRanges]:
        alignment = self._options.cpu_tensor_alignment
        return working_ranges(schedule, self._target, self.private, alignment)

    def place(
        self,
        schedule: Schedule,
        goal: int | None = None,
        twins: Mapping[CascadedPass, CascadedPass] | None = None,
        is_quick: bool = False,
    ) -> Placement:
        """Place the arena and the cache. The search tries hard for `goal` bytes of SRAM.

        A step whose output grows downwards over its input moves the data down in memory, and a
        chain of them would drift. So a step may have a twin that runs from the bottom row up
        and moves the data up. The allocator is allowed both, and its offsets decide.
        """
        everything, solutions = self.ranges(schedule), []
        turned = {}
        for ranges in everything:
            upward = {
                step: overlap
                for step, twin in (twins or {}).items()
                if twin.growth and (overlap := overlap_of(twin.growth, ranges.slots))
            }
            problem = ranges.problem
            problem = replace(problem, overlaps=(*problem.overlaps, *upward.values()))
            limit = capacity(ranges.area, self._target, self._options)
            limit = goal if goal is not None and ranges.area is Area.SRAM else limit
            iterations = 0 if is_quick else self._iterations(problem)
            offsets = self._solve(problem, Effort(iterations, limit))
            solutions.append(offsets)
            for step, overlap in upward.items():
                difference = offsets[overlap.first] - offsets[overlap.second]
                if twins and step.growth and step.growth.most < difference < overlap.most:
                    turned[step] = twins[step]
        if turned:
            schedule = replace(schedule, steps=tuple(turned.get(s, s) for s in schedule.steps))
            everything = self.ranges(schedule)
        steps = len(schedule.steps)
        pairs = zip(everything, solutions, strict=True)
        return Placement(schedule, tuple(placed(*pair, steps) for pair in pairs))

    def amended(self, schedule: Schedule, offsets: Sequence[Offsets]) -> Placement:
        """For offsets that are known: one tuple for each region."""
        pairs = zip(self.ranges(schedule), offsets, strict=True)
        return Placement(schedule, tuple(placed(*pair, len(schedule.steps)) for pair in pairs))

    def with_constants(self, placement: Placement, performance: Performance) -> Placement:
        """Constants are never dead, so LinearAlloc places them whichever allocator is chosen."""
        steps = len(placement.schedule.steps)
        regions = tuple(
            placed(ranges, allocate_linear(ranges.problem, Effort()), steps)
            for ranges in constant_ranges(placement.schedule, self._target, performance)
        )
        return replace(placement, regions=placement.regions + regions)

    def _iterations(self, problem: Problem) -> int:
        """Fewer for a large problem, because each places every buffer again."""
        size = sum(span.stop - span.start for buffer in problem.buffers for span in buffer.lifetime)
        return self._options.hillclimb_max_iterations * _ORDINARY_SIZE // max(size, _ORDINARY_SIZE)

    def _solve(self, problem: Problem, effort: Effort) -> Offsets:
        if (problem, effort) not in self._solved:
            allocate = ALLOCATORS[self._options.tensor_allocator]
            self._solved[problem, effort] = allocate(problem, effort)
        return self._solved[problem, effort]


def placed(ranges: LiveRanges, offsets: Offsets, steps: int) -> Region:
    problem = ranges.problem
    live = tuple(live_bytes(problem, steps))
    return Region(ranges, offsets, problem.top(offsets), lower_bound(problem), live)
