"""This depth-first search is the last resort for a pool that the heuristics cannot fit.

It takes the group with the fewest places left, and tries each. The first round tries only the two
ends of each gap, and the second every offset, so a small problem is solved if it can be. Both have
a limit on their work, which a problem of more than a dozen buffers soon reaches.
"""

from __future__ import annotations

from collections.abc import Iterator

from ..first_fit import FirstFit
from ..groups import Grouping
from ..intervals import free_starts
from .pool import Pool, PoolPlacement, Space

MOST_BUFFERS = 200
_MOST_SCANS = 100_000  # A round lists the gaps for a group in a space at most this often.

_Gap = tuple[int, int, int]
"""A gap is a space, and the first and the last offset there at which a group can start."""


def search(pool: Pool) -> PoolPlacement | None:
    """Return a placement that fits every space, or None if the search finds none."""
    if len(pool.choices) > MOST_BUFFERS:
        return None
    return _Backtracker(pool, ends_only=True).run() or _Backtracker(pool, ends_only=False).run()


class _Backtracker:
    def __init__(self, pool: Pool, ends_only: bool) -> None:
        self._pool, self._ends_only = pool, ends_only
        everything = range(len(pool.choices))
        spaces = range(len(pool.spaces))
        self._fits = [FirstFit(Grouping(pool.part(n, everything), joins=False)) for n in spaces]
        self._groups = self._fits[0].groups
        self._sizes = [self._size(space) for space in pool.spaces]
        self._at = [[-1] * len(self._groups) for _ in spaces]
        self._scans = 0

    def run(self) -> PoolPlacement | None:
        if not self._place(list(range(len(self._groups)))):
            return None
        homes = [choices[0] for choices in self._pool.choices]
        for space, at in enumerate(self._at):
            for group, start in zip(self._groups, at, strict=True):
                for member in group.members if start >= 0 else ():
                    homes[member] = space
        offsets = [fit.grouping.offsets(at) for fit, at in zip(self._fits, self._at, strict=True)]
        return PoolPlacement(tuple(homes), tuple(offsets[home][n] for n, home in enumerate(homes)))

    def _place(self, left: list[int]) -> bool:
        """Place the groups that are `left`, recursively, and return whether all of them fit."""
        if not left:
            return True
        options = {g: list(self._gaps(g)) for g in left}
        g = min(left, key=lambda g: sum(last - first + 1 for _, first, last in options[g]))
        for space, offset in self._places(g, options[g]):
            self._at[space][g] = offset
            if self._place([other for other in left if other != g]):
                return True
            self._at[space][g] = -1
            if self._scans > _MOST_SCANS:
                break
        return False

    def _gaps(self, g: int) -> Iterator[_Gap]:
        for space in self._pool.choices[self._groups[g].members[0]]:
            self._scans += 1
            fit = self._fits[space]
            group, forbidden = fit.groups[g], fit.forbidden(g, self._at[space])
            highest = self._sizes[space] - group.size
            if group.fixed_offset is not None:
                forbidden.append((-1, group.fixed_offset))
                highest = min(highest, group.fixed_offset)
            yield from ((space, *gap) for gap in free_starts(forbidden, group.alignment, highest))

    def _places(self, g: int, gaps: list[_Gap]) -> Iterator[tuple[int, int]]:
        """Yield each (space, offset) in those gaps that this round tries for group `g`."""
        for space, first, last in gaps:
            if self._pool.spaces[space].size is None:
                last = min(last, first if self._ends_only else first + self._groups[g].size)
            step = self._fits[space].groups[g].alignment
            starts = range(first, last + 1, max(last - first, 1) if self._ends_only else step)
            yield from ((space, offset) for offset in starts)

    def _size(self, space: Space) -> int:
        """Return the space's size or, if it has none, enough for any placement by first fit."""
        if space.size is not None:
            return space.size
        problem = self._pool.problem
        ends = [span.stop for span in space.blocked]
        ends += [buffer.fixed_offset or 0 for buffer in problem.buffers]
        sizes = (buffer.size + buffer.alignment * space.alignment for buffer in problem.buffers)
        return max(ends, default=0) + sum(sizes) + sum(2 * abs(t.distance) for t in problem.ties)
