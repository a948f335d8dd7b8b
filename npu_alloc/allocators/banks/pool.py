"""These records state the placement problem for several memories."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tflite_frontend.model.frozen import frozen

from ..problem import Interval, Offsets, Problem


@frozen
class Space:
    """A `Space` is one memory, as the allocators see it."""

    size: int | None = None
    alignment: int = 1
    """This alignment applies to the buffers that have no fixed offset."""
    blocked: tuple[Interval, ...] = ()


@frozen
class Pool:
    problem: Problem
    """The problem has all the buffers. A fixed offset counts within the buffer's own space."""
    spaces: tuple[Space, ...]
    """The spaces go from the most preferred to the least."""
    choices: tuple[tuple[int, ...], ...]
    """Each buffer has the spaces that may hold it, in order. Tied buffers have the same."""

    def part(self, space: int, members: Sequence[int]) -> Problem:
        return part_of(self.problem, self.spaces[space], members)


class PoolPlacement(NamedTuple):
    """A `PoolPlacement` is a placement of a pool: each buffer's space, and its offset there."""

    homes: tuple[int, ...]
    offsets: Offsets


def part_of(problem: Problem, space: Space, members: Sequence[int]) -> Problem:
    """Return the problem of placing `members`, which are sorted buffer indices, in `space`."""
    if len(members) == len(problem.buffers) and space.alignment == 1 and not space.blocked:
        return problem
    new = {old: index for index, old in enumerate(members)}
    buffers = (problem.buffers[index] for index in members)
    return Problem(
        buffers=tuple(
            replace(buffer, alignment=math.lcm(buffer.alignment, space.alignment))
            if buffer.alignment % space.alignment and buffer.fixed_offset is None
            else buffer
            for buffer in buffers
        ),
        overlaps=tuple(
            replace(overlap, first=new[overlap.first], second=new[overlap.second])
            for overlap in problem.overlaps
            if overlap.first in new and overlap.second in new
        ),
        blocked=space.blocked,
        ties=tuple(
            replace(tie, buffer=new[tie.buffer], source=new[tie.source])
            for tie in problem.ties
            if tie.buffer in new
        ),
    )
