"""LinearAlloc lays buffers end to end. It reuses nothing, but stores equal constants once.

A buffer goes into the first hole that is large enough, among fixed buffers and blocked bytes.
"""

from __future__ import annotations

import math

from .groups import forbidden_starts, shifts_of, tied_groups
from .intervals import lowest_free
from .problem import Effort, Interval, Offsets, Problem


def allocate_linear(problem: Problem, effort: Effort) -> Offsets:
    buffers, shifts, tied = problem.buffers, shifts_of(problem), tied_groups(problem)
    offsets = {
        index: buffer.fixed_offset or 0
        for index, buffer in enumerate(buffers)
        if buffer.fixed_offset is not None or not (buffer.size or index in tied)
    }
    taken = list(problem.blocked)
    for index, offset in offsets.items():
        _take(taken, offset, buffers[index].size, 1)
    stored: dict[int | None, int] = {}
    for index, buffer in enumerate(buffers):
        if index in offsets:
            continue
        equal_at = None if index in tied else stored.get(buffer.content)
        if equal_at is not None and equal_at % buffer.alignment == 0:
            offsets[index] = equal_at
            continue
        members = tied.get(index, [index])
        alignment = math.lcm(*(buffers[member].alignment for member in members))
        start = lowest_free(forbidden_starts(problem, members, shifts, taken), alignment)
        for member in members:
            offsets[member] = start + shifts[member]
            _take(taken, offsets[member], buffers[member].size, alignment)
        if buffer.content is not None and index not in tied:
            stored[buffer.content] = offsets[index]
    return tuple(offsets[index] for index in range(len(buffers)))


def _take(taken: list[Interval], start: int, size: int, alignment: int) -> None:
    """Mark bytes as taken. To keep the list short, extend its last interval if they follow it,
    giving up any hole that alignment leaves between the two."""
    if taken and size > 0 and 0 <= start - taken[-1].stop < alignment:
        taken[-1] = Interval(taken[-1].start, start + size)
    elif size > 0:
        taken.append(Interval(start, start + size))
