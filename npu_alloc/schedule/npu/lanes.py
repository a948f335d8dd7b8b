"""This module moves the weight buffers into a lane: addresses that no kernel ever writes.

A copy into bytes that the running kernel uses must wait for that kernel, and the next kernel for
the copy. In a lane, each buffer is also held while the next step runs, so the weights of that step
get other bytes, and every copy can overlap the kernel before it.
"""

from __future__ import annotations

from dataclasses import replace

from ...allocators.banks.pool import Space, part_of
from ...allocators.problem import Effort, Interval, Offsets, union
from ...allocators.search.hill_climb import allocate_hill_climb
from ...records.placement import LiveRanges, Placement, Region
from ..placing import Placer, placement_of


def with_lanes(placement: Placement, placer: Placer) -> Placement:
    """Return the placement with its weight buffers in lanes. It may overflow a bank."""
    schedule = placement.schedule
    staged = {
        item: replace(staging, is_early=False, in_lane=True)
        for item, staging in schedule.staged.items()
    }
    schedule = replace(schedule, staged=staged)
    ranges = placer.ranges(schedule)
    pairs = zip(placement.working, ranges, strict=True)
    return placement_of(schedule, ranges, [_offsets(*pair) for pair in pairs])


def _offsets(before: Region, ranges: LiveRanges) -> Offsets:
    """Place the weight buffers, which come last in a problem, clear of all the other buffers."""
    if not ranges.weight_buffers:
        return before.offsets
    problem, count = ranges.problem, len(before.offsets) - len(ranges.weight_buffers)
    pairs = zip(problem.buffers[:count], before.offsets, strict=False)
    taken = union(Interval(start, start + buffer.size) for buffer, start in pairs if buffer.size)
    space = Space(blocked=(*problem.blocked, *taken))
    lane = part_of(problem, space, range(count, len(problem.buffers)))
    effort = Effort(is_trial=True, must_scale=True)
    return (*before.offsets[:count], *allocate_hill_climb(lane, effort))
