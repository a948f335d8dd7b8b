"""Trial allocation: a schedule in, a placement out, and nothing changed on the way."""

from __future__ import annotations

from dataclasses import replace

from ..allocators import ALLOCATORS
from ..allocators.bounds import live_bytes, lower_bound
from ..allocators.linear import allocate_linear
from ..allocators.problem import Effort, Offsets, Problem
from ..liveness.constants import constant_ranges
from ..liveness.working import working_ranges
from ..options import Options
from ..records import LiveRanges, Placement, Region, Schedule
from ..target.description import Target
from ..target.memory import Area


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
        self._solved: dict[Problem, Offsets] = {}

    def ranges(self, schedule: Schedule) -> list[LiveRanges]:
        alignment = self._options.cpu_tensor_alignment
        return working_ranges(schedule, self._target, self.private, alignment)

    def place(self, schedule: Schedule) -> Placement:
        """Place the arena and the cache."""
        regions = []
        for ranges in self.ranges(schedule):
            if ranges.problem not in self._solved:
                limit = capacity(ranges.area, self._target, self._options)
                effort = Effort(self._options.hillclimb_max_iterations, limit)
                allocate = ALLOCATORS[self._options.tensor_allocator]
                self._solved[ranges.problem] = allocate(ranges.problem, effort)
            regions.append(placed(ranges, self._solved[ranges.problem], len(schedule.steps)))
        return Placement(schedule, tuple(regions))

    def with_constants(self, placement: Placement) -> Placement:
        """Constants are never dead, so LinearAlloc places them whichever allocator is chosen."""
        steps = len(placement.schedule.steps)
        regions = tuple(
            placed(ranges, allocate_linear(ranges.problem, Effort()), steps)
            for ranges in constant_ranges(placement.schedule, self._target)
        )
        return replace(placement, regions=placement.regions + regions)


def placed(ranges: LiveRanges, offsets: Offsets, steps: int) -> Region:
    problem = ranges.problem
    live = tuple(live_bytes(problem, steps))
    return Region(ranges, offsets, problem.top(offsets), lower_bound(problem), live)
