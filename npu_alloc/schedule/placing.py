"""Trial allocation: a schedule in, a placement out, and nothing changed on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tflite_frontend.ir.cascades import CascadedPass

from ..allocators.banks.pool import Pool, Space, Spread
from ..allocators.banks.spilling import spread
from ..allocators.bounds import live_bytes, lower_bound
from ..allocators.groups import tied_groups
from ..allocators.linear import allocate_linear
from ..allocators.problem import Effort, Offsets, Overlap, Problem
from ..liveness.constants import constant_ranges
from ..liveness.live_ranges import LiveRangeBuilder, overlap_of, space_of
from ..liveness.requirements import Requirements
from ..records.placement import LiveRanges, Placement, Region, Schedule
from ..records.plan import Performance
from ..target.description import Target
from ..target.memory import Area
from .allocation import CachedAllocator
from .capacity import aim_for, limit_sram

Traffic = Callable[[Schedule, LiveRanges], Sequence[int]]
"""The bytes that a run moves for each of those buffers."""


class Placer:
    def __init__(self, target: Target, requirements: Requirements, traffic: Traffic) -> None:
        self.requirements = requirements
        self._solver = CachedAllocator(requirements.options)
        self._target = target
        self._traffic = traffic
        self._has_several_srams = sum(bank.area is Area.SRAM for bank in requirements.banks) > 1

    def ranges(self, schedule: Schedule) -> list[LiveRanges]:
        return LiveRangeBuilder(schedule, self.requirements, self._target).by_bank()

    def place(
        self,
        schedule: Schedule,
        goal: int | None = None,
        twins: Mapping[CascadedPass, CascadedPass] | None = None,
        is_quick: bool = False,
        spills: bool = False,
    ) -> Placement:
        """The search tries hard for `goal` bytes of SRAM. If it `spills`, what does not fit in
        those goes to DRAM. A bank can be left with more than it holds.

        A step whose output grows downwards over its input moves the data down in memory, and a
        chain of them would drift. So a step may have a twin that runs from the bottom row up
        and moves the data up. The allocator is allowed both, and its offsets decide.
        """
        banks, options = self.requirements.banks, self.requirements.options
        working = LiveRangeBuilder(schedule, self.requirements, self._target)
        ranges = working.together
        upward = {
            step: overlap_of(twin.growth, ranges.slots)
            for step, twin in (twins or {}).items()
            if twin.growth
        }
        problem = replace(ranges.problem, overlaps=(*ranges.problem.overlaps, *upward.values()))
        pool = self._pool(working, problem, spills)
        if spills and goal is not None:
            pool = limit_sram(goal, pool, banks)

        def solve(space: int, part: Problem) -> Offsets:
            if space == len(banks):
                return (0,) * len(part.buffers)
            aim = aim_for(banks[space], pool.spaces[space].size, goal, self._target, options)
            return self._solver.solve(part, aim, is_quick).offsets

        def placed_by(costs: Callable[[], Sequence[int]]) -> Placement:
            found = spread(pool, cache(costs), solve, options.reuses_bytes)
            steps = tuple(_turned(schedule.steps, twins or {}, upward, problem, found))
            if len(banks) == 1 and steps == schedule.steps:
                return placement_of(schedule, working.by_bank(), [found.offsets])
            return self._settled(replace(schedule, steps=steps), ranges, found)

        best = placed_by(lambda: self._traffic(schedule, ranges))
        is_over = best.overflow or (goal is not None and best.sram.size > goal)
        if is_over and not spills and self._has_several_srams:
            # What costs the least traffic is seldom what takes the fewest bytes.
            return min(best, placed_by(lambda: [b.size for b in problem.buffers]), key=size_key)
        return best

    def search(self, schedule: Schedule) -> Placement | None:
        """Within the size of every bank, at whatever cost in bytes and traffic."""
        from ..allocators.banks.backtracking import search  # Few plans come to this.

        working = LiveRangeBuilder(schedule, self.requirements, self._target)
        found = search(self._pool(working, working.together.problem, spills=True))
        return found and self._settled(schedule, working.together, found)

    def proved(self, placement: Placement) -> Placement:
        """The same schedule. Each bank that is above its lower bound is solved again, for the
        last bytes or for the proof that there are none."""
        regions = []
        for region in placement.regions:
            if region.size > region.lower_bound:
                offsets, at_least = self._solver.solve(region.ranges.problem, None, False)
                better = make_region(region.ranges, offsets, len(placement.schedule.steps))
                region = replace(better if better.size < region.size else region, proved=at_least)
            regions.append(region)
        return replace(placement, regions=tuple(regions))

    def amended(self, schedule: Schedule, offsets: Sequence[Offsets]) -> Placement:
        """For offsets that are known: one tuple for each bank."""
        return placement_of(schedule, self.ranges(schedule), offsets)

    def _pool(self, working: LiveRangeBuilder, problem: Problem, spills: bool) -> Pool:
        """Among several banks, one more space stands for weights that are not staged after all."""
        banks, choices = self.requirements.banks, working.choices
        spaces = tuple(map(space_of, banks))
        if len(banks) == 1:
            return Pool(problem, spaces, tuple(choices))
        tied = tied_groups(problem)
        choices = [
            own if index in tied else _large_enough(own, spaces, buffer.size)
            for index, (own, buffer) in enumerate(zip(choices, problem.buffers, strict=True))
        ]
        if not spills:
            choices = [
                tuple(
                    n for n in own if banks[n].area is Area.SRAM or banks[own[0]].area is Area.DRAM
                )
                for own in choices
            ]
        if spills or self._has_several_srams:
            weights = set(working.together.weight_buffers.values())
            choices = [(*own, len(banks)) if n in weights else own for n, own in enumerate(choices)]
        return Pool(problem, (*spaces, Space()), tuple(choices))

    def _settled(self, schedule: Schedule, ranges: LiveRanges, found: Spread) -> Placement:
        names = [bank.name for bank in self.requirements.banks]
        homes = {tensor: names[found.homes[slot.buffer]] for tensor, slot in ranges.slots.items()}
        staged = {
            item: replace(schedule.staged[item], home=names[found.homes[index]])
            for item, index in ranges.weight_buffers.items()
            if found.homes[index] < len(names)
        }
        offsets = [
            tuple(offset for home, offset in zip(*found, strict=True) if home == place)
            for place in range(len(names))
        ]
        return self.amended(replace(schedule, homes=homes, staged=staged), offsets)


def placement_of(
    schedule: Schedule, ranges: Sequence[LiveRanges], offsets: Sequence[Offsets]
) -> Placement:
    pairs = zip(ranges, offsets, strict=True)
    return Placement(schedule, tuple(make_region(*pair, len(schedule.steps)) for pair in pairs))


def with_constants(
    placement: Placement, target: Target, performance: Performance, file_bytes: int = 0
) -> Placement:
    """Constants are never dead, so LinearAlloc places them whichever allocator is chosen."""
    steps = len(placement.schedule.steps)
    regions = tuple(
        make_region(ranges, allocate_linear(ranges.problem, Effort()), steps)
        for ranges in constant_ranges(placement.schedule, target, performance, file_bytes)
    )
    return replace(placement, regions=placement.regions + regions)


def size_key(placement: Placement) -> tuple[int, int]:
    """The less, the better."""
    return placement.overflow, placement.sram.size


def _large_enough(choices: tuple[int, ...], spaces: Sequence[Space], size: int) -> tuple[int, ...]:
    """Or else the largest, which is then the one that a refusal names."""
    rooms = {place: math.inf if (room := spaces[place].size) is None else room for place in choices}
    return tuple(p for p in choices if rooms[p] >= size) or (max(choices, key=rooms.__getitem__),)


def _turned(
    steps: Iterable[CascadedPass],
    twins: Mapping[CascadedPass, CascadedPass],
    upward: Mapping[CascadedPass, Overlap],
    problem: Problem,
    found: Spread,
) -> Iterator[CascadedPass]:
    """Each step, or its twin if the offsets are those that only the twin allows."""
    for step in steps:
        if step.growth and (overlap := upward.get(step)):
            difference = found.offsets[overlap.first] - found.offsets[overlap.second]
            is_together = found.homes[overlap.first] == found.homes[overlap.second]
            if is_together and step.growth.most < difference < problem.buffers[overlap.second].size:
                step = twins[step]
        yield step


def make_region(ranges: LiveRanges, offsets: Offsets, steps: int) -> Region:
    problem = ranges.problem
    live = tuple(live_bytes(problem, steps))
    return Region(ranges, offsets, problem.top(offsets), lower_bound(problem), live)
