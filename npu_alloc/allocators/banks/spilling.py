"""Spreads buffers over several memories. Each starts in its first choice, and a memory that is
too full passes on those that cost the least traffic.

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
from .pool import Pool, Spread

Solver = Callable[[int, Problem], Offsets]
"""Places a problem in the space of that number."""


def spread(pool: Pool, traffic: Callable[[], Sequence[int]], solve: Solver, reuses: bool) -> Spread:
    """`traffic` gives the bytes that a run moves for each buffer. `reuses` is false if the solver
    gives each buffer bytes of its own. A space overflows if what cannot leave it does not fit."""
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
            crowd = _Crowd(problem, can_leave, [traffic()[index] for index in members], reuses)
            leaving = crowd.cheapest(crowd.live_beyond(size))
            if not leaving:
                placed = solve(space, problem)
                leaving = crowd.cheapest(crowd.placed_beyond(size, placed))
                if not leaving:
                    break
            for index in (members[number] for number in leaving):
                homes[index] = min(choice for choice in pool.choices[index] if choice > space)
        for index, offset in zip(members, placed, strict=True):
            offsets[index] = offset
    return Spread(tuple(homes), tuple(offsets))


class _Crowd:
    """The buffers of one space. Those that are tied leave together."""

    def __init__(
        self, problem: Problem, can_leave: Sequence[bool], traffic: Sequence[int], reuses: bool
    ) -> None:
        self._problem, self._reuses = problem, reuses
        buffers, tied = problem.buffers, tied_groups(problem)
        self._steps = max(buffer.lifetime[-1].stop for buffer in buffers) if reuses else 1
        self._lives = [buffer.lifetime if reuses else (Interval(0, 1),) for buffer in buffers]
        groups = (tied.get(index, [index]) for index in range(len(buffers)))
        self._parties = [g for index, g in enumerate(groups) if g[0] == index and can_leave[index]]
        self._costs = np.array([sum(traffic[index] for index in party) for party in self._parties])

    def live_beyond(self, size: int) -> Counts:
        """At each step, the bytes for which there is no room."""
        problem = self._problem
        room = size - sum(max(min(span.stop, size) - span.start, 0) for span in problem.blocked)
        if self._reuses:
            return np.array(live_bytes(problem, self._steps), np.int64) - room
        return np.array([sum(buffer.size for buffer in problem.buffers) - room], np.int64)

    def placed_beyond(self, size: int, offsets: Offsets) -> Counts:
        """How far each buffer sticks out, at the step of its life with the most live bytes. A
        step at which something can leave comes before any other."""
        ranks, excess = self.live_beyond(size), np.zeros(self._steps, np.int64)
        is_movable = np.zeros(self._steps, bool)
        for span in union(
            span for party in self._parties for n in party for span in self._lives[n]
        ):
            is_movable[span.start : span.stop] = True
        ranks[is_movable] += ranks.max() - ranks.min() + 1
        for buffer, start, life in zip(self._problem.buffers, offsets, self._lives, strict=True):
            if buffer.size and start + buffer.size > size:
                fullest = (s.start + int(ranks[s.start : s.stop].argmax()) for s in life)
                step = max(fullest, key=ranks.__getitem__)
                excess[step] = max(excess[step], start + buffer.size - size)
        return excess

    def cheapest(self, excess: Counts) -> list[int]:
        """The buffers to take out, so that each step loses its excess, as far as that can be."""
        buffers = self._problem.buffers
        reliefs = [
            [(span.start, span.stop, buffers[n].size) for n in party for span in self._lives[n]]
            for party in self._parties
        ]
        return [n for number in cover(excess, reliefs, self._costs) for n in self._parties[number]]
