"""Spilling spreads buffers over several memories. Each buffer starts in its first choice, and a
memory that is too full passes on the buffers that cost the least traffic.

Choosing them is a covering problem. A later memory has no say, so it can be handed more than it
holds although another choice would have fitted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..bounds import live_bytes
from ..groups import tied_groups
from ..problem import Interval, Offsets, Problem, union
from .covering import Counts, cover
from .pool import Pool, PoolPlacement

Solver = Callable[[int, Problem], Offsets]
"""A solver places a problem in the space that has the given index."""


def spread(
    pool: Pool, traffic: Callable[[], Sequence[int]], solve: Solver, reuses: bool
) -> PoolPlacement:
    """Place a pool, space by space. A space overflows if what cannot leave it does not fit.

    `traffic` gives the bytes that a run moves for each buffer. `reuses` is false if the solver
    gives each buffer bytes of its own.
    """
    homes = [choices[0] for choices in pool.choices]
    offsets = [0] * len(homes)
    for space in range(len(pool.spaces)):
        while True:
            members = [index for index, home in enumerate(homes) if home == space]
            problem, size = pool.part(space, members), pool.spaces[space].size
            can_leave = [pool.choices[index][-1] != space for index in members]
            if size is None or not any(can_leave):
                placed = solve(space, problem)
                break
            spiller = _Spiller(problem, can_leave, [traffic()[index] for index in members], reuses)
            leaving = spiller.cheapest(spiller.live_beyond(size))
            if not leaving:
                placed = solve(space, problem)
                leaving = spiller.cheapest(spiller.placed_beyond(size, placed))
                if not leaving:
                    break
            for index in (members[number] for number in leaving):
                homes[index] = min(choice for choice in pool.choices[index] if choice > space)
        for index, offset in zip(members, placed, strict=True):
            offsets[index] = offset
    return PoolPlacement(tuple(homes), tuple(offsets))


class _Spiller:
    """This class picks which buffers leave one space. Tied buffers leave together."""

    def __init__(
        self, problem: Problem, can_leave: Sequence[bool], traffic: Sequence[int], reuses: bool
    ) -> None:
        self._problem, self._reuses = problem, reuses
        buffers, tied = problem.buffers, tied_groups(problem)
        self._steps = max(buffer.lifetime[-1].stop for buffer in buffers) if reuses else 1
        self._lives = [buffer.lifetime if reuses else (Interval(0, 1),) for buffer in buffers]
        groups = (tied.get(index, [index]) for index in range(len(buffers)))
        self._movable = [g for index, g in enumerate(groups) if g[0] == index and can_leave[index]]
        self._costs = np.array([sum(traffic[index] for index in group) for group in self._movable])

    def live_beyond(self, size: int) -> Counts:
        """Return by how much the live bytes at each step exceed a space of that size."""
        problem = self._problem
        usable = size - sum(max(min(span.stop, size) - span.start, 0) for span in problem.blocked)
        if self._reuses:
            return np.array(live_bytes(problem, self._steps), np.int64) - usable
        return np.array([sum(buffer.size for buffer in problem.buffers) - usable], np.int64)

    def placed_beyond(self, size: int, offsets: Offsets) -> Counts:
        """Return the excess at each step, charging what a buffer sticks out above `size` to its
        fullest step. A step at which some buffer can leave counts as fuller than any other."""
        ranks, excess = self.live_beyond(size), np.zeros(self._steps, np.int64)
        is_movable = np.zeros(self._steps, bool)
        for span in union(s for group in self._movable for n in group for s in self._lives[n]):
            is_movable[span.start : span.stop] = True
        ranks[is_movable] += ranks.max() - ranks.min() + 1
        for buffer, start, life in zip(self._problem.buffers, offsets, self._lives, strict=True):
            if buffer.size and start + buffer.size > size:
                fullest = (s.start + int(ranks[s.start : s.stop].argmax()) for s in life)
                step = max(fullest, key=ranks.__getitem__)
                excess[step] = max(excess[step], start + buffer.size - size)
        return excess

    def cheapest(self, excess: Counts) -> list[int]:
        """Return the buffers that should leave to remove each step's excess, as far as any can."""
        buffers = self._problem.buffers
        savings = [
            [(span.start, span.stop, buffers[n].size) for n in group for span in self._lives[n]]
            for group in self._movable
        ]
        return [n for number in cover(excess, savings, self._costs) for n in self._movable[number]]
