"""This module turns a schedule into a placement: a bank and an offset for every buffer.

The searches use it for trials, so placing a schedule changes nothing but caches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tflite_frontend.ir.cascades import CascadedPass

from ..allocators.banks.pool import Pool, PoolPlacement, Space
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
from .capacity import allocator_goal, limit_sram

Traffic = Callable[[Schedule, LiveRanges], Sequence[int]]
"""A `Traffic` function returns the bytes that a run moves for each buffer of the live ranges."""


class Placer:
    def __init__(self, target: Target, requirements: Requirements, traffic: Traffic) -> None:
        self.requirements = requirements
        self._solver = CachedAllocator(requirements.options)
        self._target = target
        self._traffic = traffic
        self._last_builder: LiveRangeBuilder | None = None
        self._has_several_srams = sum(bank.area is Area.SRAM for bank in requirements.banks) > 1

    def ranges(self, schedule: Schedule) -> list[LiveRanges]:
        return self._builder(schedule).by_bank()

    def place(
        self,
        schedule: Schedule,
        goal: int | None = None,
        twins: Mapping[CascadedPass, CascadedPass] | None = None,
        is_quick: bool = False,
        spills: bool = False,
    ) -> Placement:
        """Place the schedule, trying for `goal` bytes of SRAM. The result may overflow a bank.

        If `spills`, the tensors that do not fit in the goal go to DRAM.

        A step whose output grows downwards over its input moves the data down in memory, so a
        series of such steps would drift. `twins` maps a step to its twin, which runs from the
        bottom row up and moves the data up. The allocator is allowed both, and its offsets decide.
        """
        banks, options, twins = self.requirements.banks, self.requirements.options, twins or {}
        builder = self._builder(schedule)
        ranges = builder.together
        upward = {step: overlap_of(t.growth, ranges.slots) for step, t in twins.items() if t.growth}
        problem = replace(ranges.problem, overlaps=(*ranges.problem.overlaps, *upward.values()))
        pool = self._pool(builder, problem, spills)
        if spills and goal is not None:
            pool = limit_sram(goal, pool, banks)

        def solve(space: int, part: Problem) -> Offsets:
            if space == len(banks):
                return (0,) * len(part.buffers)
            aim = allocator_goal(banks[space], pool.spaces[space].size, goal, self._target, options)
            return self._solver.solve(part, aim, is_quick).offsets

        def placed_by(costs: Callable[[], Sequence[int]]) -> Placement:
            result = spread(pool, cache(costs), solve, options.reuses_bytes)
            steps = tuple(_with_directions(schedule.steps, twins, upward, problem, result))
            if len(banks) == 1 and steps == schedule.steps:
                return placement_of(schedule, builder.by_bank(), [result.offsets])
            return self._from_spread(replace(schedule, steps=steps), ranges, result)

        best = placed_by(lambda: self._traffic(schedule, ranges))
        is_over = best.overflow or (goal is not None and best.sram.size > goal)
        if is_over and not spills and self._has_several_srams:
            # What costs the least traffic is seldom what takes the fewest bytes.
            return min(best, placed_by(lambda: [b.size for b in problem.buffers]), key=size_key)
        return best

    def search(self, schedule: Schedule) -> Placement | None:
        """Backtrack for any placement that fits every bank, whatever its bytes and traffic."""
        from ..allocators.banks.backtracking import search  # Few plans come to this.

        builder = self._builder(schedule)
        result = search(self._pool(builder, builder.together.problem, spills=True))
        return result and self._from_spread(schedule, builder.together, result)

    def prove(self, placement: Placement) -> Placement:
        """Solve again each region that is above its lower bound, to shrink it or prove it least."""
        regions = []
        for region in placement.regions:
            if region.size > region.lower_bound:
                offsets, at_least = self._solver.solve(region.ranges.problem, None, False)
                retried = make_region(region.ranges, offsets, len(placement.schedule.steps))
                region = replace(retried if retried.size < region.size else region, proved=at_least)
            regions.append(region)
        return replace(placement, regions=tuple(regions))

    def with_offsets(self, schedule: Schedule, offsets: Sequence[Offsets]) -> Placement:
        """Return the placement of a schedule whose offsets, one tuple for each bank, are known."""
        return placement_of(schedule, self.ranges(schedule), offsets)

    def _builder(self, schedule: Schedule) -> LiveRangeBuilder:
        self._last_builder = LiveRangeBuilder(schedule, self.requirements, self._last_builder)
        return self._last_builder

    def _pool(self, builder: LiveRangeBuilder, problem: Problem, spills: bool) -> Pool:
        """Return the allocators' problem, with the banks that each buffer may lie in. With several
        banks, one more space takes the weight buffers that are dropped for lack of bytes."""
        banks, choices = self.requirements.banks, builder.choices
        spaces = tuple(map(space_of, banks))
        if len(banks) == 1:
            return Pool(problem, spaces, tuple(choices))
        tied = tied_groups(problem)
        weights = set(builder.together.weight_buffers.values())
        narrowed = []
        for index, (homes, buffer) in enumerate(zip(choices, problem.buffers, strict=True)):
            if index not in tied:
                homes = _large_enough(homes, spaces, buffer.size)
            if not spills and banks[homes[0]].area is not Area.DRAM:
                homes = tuple(n for n in homes if banks[n].area is Area.SRAM)
            if index in weights and (spills or self._has_several_srams):
                homes = (*homes, len(banks))
            narrowed.append(homes)
        return Pool(problem, (*spaces, Space()), tuple(narrowed))

    def _from_spread(
        self, schedule: Schedule, ranges: LiveRanges, result: PoolPlacement
    ) -> Placement:
        """Return the placement that has the banks and offsets that the allocator chose."""
        names = [bank.name for bank in self.requirements.banks]
        homes = {tensor: names[result.homes[slot.buffer]] for tensor, slot in ranges.slots.items()}
        staged = {
            item: replace(schedule.staged[item], home=names[result.homes[index]])
            for item, index in ranges.weight_buffers.items()
            if result.homes[index] < len(names)
        }
        offsets = [
            tuple(offset for home, offset in zip(*result, strict=True) if home == bank)
            for bank in range(len(names))
        ]
        return self.with_offsets(replace(schedule, homes=homes, staged=staged), offsets)


def make_region(ranges: LiveRanges, offsets: Offsets, steps: int) -> Region:
    problem = ranges.problem
    live = tuple(live_bytes(problem, steps))
    return Region(ranges, offsets, problem.top(offsets), lower_bound(problem, live), live)


def placement_of(
    schedule: Schedule, ranges: Sequence[LiveRanges], offsets: Sequence[Offsets]
) -> Placement:
    pairs = zip(ranges, offsets, strict=True)
    return Placement(schedule, tuple(make_region(*pair, len(schedule.steps)) for pair in pairs))


def with_constants(
    placement: Placement, target: Target, performance: Performance, file_bytes: int = 0
) -> Placement:
    """Add the regions of the constants. They never die, so LinearAlloc always places them."""
    steps = len(placement.schedule.steps)
    regions = tuple(
        make_region(ranges, allocate_linear(ranges.problem, Effort()), steps)
        for ranges in constant_ranges(placement.schedule, target, performance, file_bytes)
    )
    return replace(placement, regions=placement.regions + regions)


def size_key(placement: Placement) -> tuple[int, int]:
    """Return a sort key: the bytes over the banks' sizes, then the bytes of SRAM."""
    return placement.overflow, placement.sram.size


def _large_enough(choices: tuple[int, ...], spaces: Sequence[Space], size: int) -> tuple[int, ...]:
    """Return the choices that can hold `size` bytes, or else the largest, for a refusal to name."""
    sizes = {n: math.inf if (most := spaces[n].size) is None else most for n in choices}
    return tuple(n for n in choices if sizes[n] >= size) or (max(choices, key=sizes.__getitem__),)


def _with_directions(
    steps: Iterable[CascadedPass],
    twins: Mapping[CascadedPass, CascadedPass],
    upward: Mapping[CascadedPass, Overlap],
    problem: Problem,
    result: PoolPlacement,
) -> Iterator[CascadedPass]:
    """Yield each step, or its upward twin if only the twin allows the chosen offsets."""
    for step in steps:
        if step.growth and (overlap := upward.get(step)):
            difference = result.offsets[overlap.first] - result.offsets[overlap.second]
            is_together = result.homes[overlap.first] == result.homes[overlap.second]
            if is_together and step.growth.most < difference < problem.buffers[overlap.second].size:
                step = twins[step]
        yield step
