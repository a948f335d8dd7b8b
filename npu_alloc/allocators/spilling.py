"""Spreads buffers over several memories. Each starts in its first choice, and a memory that is
too full passes on those that cost the least traffic.

Choosing them is a covering problem, which is solved greedily: the least traffic for each byte of
relief first, and then whatever has become needless is taken back. A later memory has no say, so
it can be handed more than it holds although another choice would have fitted.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from .bounds import live_bytes
from .groups import tied_groups
from .pool import Pool, Spread
from .problem import Offsets, Problem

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
        self._lives = [buffer.steps() if reuses else [0] for buffer in buffers]
        groups = (tied.get(index, [index]) for index in range(len(buffers)))
        self._parties = [g for index, g in enumerate(groups) if g[0] == index and can_leave[index]]
        self._costs = np.array([sum(traffic[index] for index in party) for party in self._parties])

    def live_beyond(self, size: int) -> NDArray[np.int64]:
        """At each step, the bytes for which there is no room."""
        problem = self._problem
        room = size - sum(max(min(span.stop, size) - span.start, 0) for span in problem.blocked)
        if self._reuses:
            return np.array(live_bytes(problem, self._steps), np.int64) - room
        return np.array([sum(buffer.size for buffer in problem.buffers) - room], np.int64)

    def placed_beyond(self, size: int, offsets: Offsets) -> NDArray[np.int64]:
        """How far each buffer sticks out, at the step of its life with the most live bytes."""
        live, excess = self.live_beyond(size), np.zeros(self._steps, np.int64)
        movable = {step for party in self._parties for n in party for step in self._lives[n]}
        for buffer, start, life in zip(self._problem.buffers, offsets, self._lives, strict=True):
            if buffer.size and start + buffer.size > size:
                step = max(sorted(movable.intersection(life)) or life, key=live.__getitem__)
                excess[step] = max(excess[step], start + buffer.size - size)
        return excess

    def cheapest(self, excess: NDArray[np.int64]) -> list[int]:
        """The buffers to take out, so that each step loses its excess, as far as that can be."""
        crowded = np.flatnonzero(excess > 0)
        column = {int(step): number for number, step in enumerate(crowded)}
        reliefs = np.zeros((len(self._parties), len(crowded)), np.int64)
        for row, party in zip(reliefs, self._parties, strict=True):
            for index in party:
                columns = [column[step] for step in self._lives[index] if step in column]
                row[columns] += self._problem.buffers[index].size
        chosen = _cover(np.minimum(excess[crowded], reliefs.sum(0)), reliefs, self._costs)
        return [index for number in chosen for index in self._parties[number]]


def _cover(need: NDArray[np.int64], rows: NDArray[np.int64], costs: NDArray[np.int64]) -> list[int]:
    """Some rows whose sum reaches `need` in every column, at a low cost.

    Greed can end on a dear row for the last few bytes. So before each pick, it also tries
    stopping with the cheapest row that does all the rest.
    """
    left, is_free = need.copy(), np.ones(len(rows), bool)
    chosen: list[int] = []
    covers = []
    while (left > 0).any():
        gains = np.minimum(rows, np.maximum(left, 0)).sum(1) * is_free
        if (enough := np.flatnonzero(gains == left[left > 0].sum())).size:
            covers.append([*chosen, int(enough[costs[enough].argmin()])])
        useful = np.flatnonzero(gains)
        chosen.append(int(useful[(costs[useful] / gains[useful]).argmin()]))
        left -= rows[chosen[-1]]
        is_free[chosen[-1]] = False

    def pruned(cover: list[int]) -> list[int]:
        spare, kept = rows[cover].sum(0) - need, []
        for number in sorted(cover, key=lambda number: -costs[number]):
            if (rows[number] <= spare).all():
                spare -= rows[number]
            else:
                kept.append(number)
        return kept

    return min(map(pruned, [*covers, chosen]), key=lambda cover: costs[cover].sum())
