"""`TreeFit` is first fit for the crowded problems of very large models, in nearly linear time.

The placed pieces are kept in an `Occupancy`, so buffers that lie side by side are passed in one
hop. A group that has found no gap after some hops goes above all that is live with it. Until that
happens, the offsets are those of the other first fits. No buffer may have a `content`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..deadline import current_deadline
from ..groups import Grouping, Piece
from ..occupancy import Edges, Obstacle, Occupancy, include, lowest_clear
from .array_fit import ArrayFit

MOST_HOPS = 128


class TreeFit(ArrayFit):
    most_orders = 2

    def __init__(self, grouping: Grouping) -> None:
        super().__init__(grouping)
        self._sections = int(self._table[:, 1].max(initial=1))
        self._pieces_of: dict[int, list[Piece]] = {}
        for start, stop, low, high, member, _ in self._table.tolist():
            self._pieces_of.setdefault(member, []).append((start, stop, low, high))

    def place(self, order: Iterable[int]) -> list[int]:
        groups, deadline = self._grouping.groups, current_deadline()
        at, taken = self._grouping.unplaced(), Occupancy(self._sections)
        for piece in self._placed(self._pieces_of, at):
            taken.hold(*piece)
        for g in order:
            if at[g] < 0:
                deadline.check()
                # Buffers that may share bytes with the group leave the tree, to be checked singly.
                partners = self._partners_of(groups[g].members, at)
                for piece in self._placed(partners, at):
                    taken.release(*piece)
                for piece in self._placed(self._partners_of(partners, at) - partners, at):
                    taken.hold(*piece)
                obstacles = list(self._obstacles(g, partners, at, taken))
                at[g] = lowest_clear(obstacles, groups[g].alignment, MOST_HOPS)
                for piece in self._placed((*groups[g].members, *partners), at):
                    taken.hold(*piece)
        return at

    def _partners_of(self, buffers: Iterable[int], at: list[int]) -> set[int]:
        """Return the placed buffers that an overlap lets share bytes with any of `buffers`."""
        others = (other for n in buffers for other in self._grouping.permits.get(n, ()))
        return {n for n in others if n in self._pieces_of and at[self._group_of[n]] >= 0}

    def _placed(self, buffers: Iterable[int], at: list[int]) -> Iterator[Piece]:
        """Yield the pieces of those of the buffers that are placed, at their addresses."""
        for buffer in buffers:
            for start, stop, low, high in self._pieces_of.get(buffer, ()):
                if (offset := at[self._group_of[buffer]]) >= 0:
                    yield start, stop, offset + low, offset + high

    def _obstacles(
        self, g: int, partners: set[int], at: list[int], taken: Occupancy
    ) -> Iterator[Obstacle]:
        grouping, starts = self._grouping, Edges()
        for interval in grouping.barred(g):
            include(starts, *interval)
        for a in grouping.groups[g].members:
            for b in partners:
                base = at[self._group_of[b]] + grouping.shifts[b] - grouping.shifts[a]
                for low, high in grouping.forbidden_differences(a, b):
                    include(starts, base + low, base + high)
        yield starts, 0, 1
        for start, stop, low, high, _ in self._pieces[g]:
            yield from ((edges, low, high) for edges in taken.during(start, stop))
