"""First fit takes groups in a given order, and gives each the lowest offset that is allowed.

Each pair of groups that are live together has some forbidden differences between their offsets.
`FirstFit` lists those, which is quickest while few are live at once. Where many are, `first_fit`
gives an `ArrayFit` instead, which lists none and finds the same offsets. Its time grows with the
square of the buffers, so the largest models get a `TreeFit`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from itertools import count
from typing import Protocol

from .groups import Grouping, GroupPiece
from .intervals import lowest_free, without

_MOST_PAIRS_PER_PIECE = 60
_MOST_PAIRS = 300_000
MOST_PIECES_IN_ARRAYS = 4000


class Fit(Protocol):
    most_orders: int | None
    """A search starts from at most this many orders, if the method is too slow to try all."""

    def place(self, order: Iterable[int]) -> list[int]:
        """Place the groups in that order, and return the offset of each group."""

    def neighbours(self, g: int) -> Sequence[int]:
        """Return the groups that can be in the way of group `g`, in order."""


def first_fit(grouping: Grouping, must_scale: bool = False) -> Fit:
    """Return the implementation of first fit that suits how crowded the problem is."""
    pieces = [piece for of_buffer in grouping.pieces for piece in of_buffer]
    if len(pieces) > 2 * _MOST_PAIRS_PER_PIECE:
        stops = sorted(piece[1] for piece in pieces)
        apart = sum(bisect_right(stops, piece[0]) for piece in pieces)
        pairs = len(pieces) * (len(pieces) - 1) // 2 - apart
        most = _MOST_PAIRS_PER_PIECE * len(pieces)
        if pairs > (most if must_scale else min(most, _MOST_PAIRS)):
            from .large.array_fit import ArrayFit  # Few models need these imports.
            from .large.tree_fit import TreeFit

            is_huge = must_scale and len(pieces) > MOST_PIECES_IN_ARRAYS
            has_content = any(buffer.content is not None for buffer in grouping.problem.buffers)
            return TreeFit(grouping) if is_huge and not has_content else ArrayFit(grouping)
    return FirstFit(grouping)


class FirstFit:
    most_orders: int | None = None

    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self.groups = grouping.groups
        self._conflicts = [sorted(conflicts) for conflicts in _conflicts(grouping)]
        self._barred = [grouping.barred(g) for g in range(len(self.groups))]
        self._neighbours: dict[int, list[int]] = {}
        self._fixed = [g for g, offset in enumerate(grouping.unplaced()) if offset >= 0]

    def place(self, order: Iterable[int]) -> list[int]:
        placed = self.grouping.unplaced()
        for g in order:
            if placed[g] < 0:
                placed[g] = lowest_free(self.forbidden(g, placed), self.groups[g].alignment)
        return placed

    def place_again(self, order: Sequence[int], before: Sequence[int], mover: int) -> list[int]:
        """Return `place(order)`, given the offsets from `before` the `mover` took its new place in
        the order. Only the groups that this disturbs are placed."""
        ranks, placed = dict(zip(order, count())), list(before)
        ranks.update(dict.fromkeys(self._fixed, -1))
        waiting = sorted({ranks[g] for g in (mover, *self.neighbours(mover))} - {-1})
        seen = set(waiting)
        while waiting:
            g = order[rank := heappop(waiting)]
            conflicts = self._conflicts[g]
            taken = [(placed[n] + lo, placed[n] + hi) for n, lo, hi in conflicts if ranks[n] < rank]
            offset = lowest_free(taken + self._barred[g], self.groups[g].alignment)
            if offset != placed[g]:
                placed[g] = offset
                for other, _, _ in conflicts:
                    if (later := ranks[other]) > rank and later not in seen:
                        seen.add(later)
                        heappush(waiting, later)
        return placed

    def neighbours(self, g: int) -> Sequence[int]:
        if g not in self._neighbours:
            self._neighbours[g] = list(dict.fromkeys(other for other, _, _ in self._conflicts[g]))
        return self._neighbours[g]

    def forbidden(self, g: int, placed: Sequence[int]) -> list[tuple[int, int]]:
        """Return the intervals in which group `g` cannot start, given the groups placed so far."""
        conflicts = self._conflicts[g]
        taken = [(placed[n] + lo, placed[n] + hi) for n, lo, hi in conflicts if placed[n] >= 0]
        return taken + self._barred[g]


def _conflicts(grouping: Grouping) -> list[set[tuple[int, int, int]]]:
    """Return each group's (other, low, high), which bar offset - offset(other) in [low, high)."""
    shifts = grouping.shifts
    conflicts: list[set[tuple[int, int, int]]] = [set() for _ in grouping.groups]
    live: list[GroupPiece] = []
    for piece in sorted(grouping.group_pieces()):
        start, _, low, high, a, g = piece
        live = [entry for entry in live if entry[1] > start]
        may_share = a in grouping.permits or grouping.problem.buffers[a].content is not None
        for _, _, other_low, other_high, b, other in live:
            if other == g:
                continue
            intervals = [(other_low - high + 1, other_high - low)]
            if may_share and (allowed := grouping.allowed(a, b)):
                shift = shifts[b] - shifts[a]
                intervals = without(*intervals[0], ((x + shift, y + shift) for x, y in allowed))
            for first, last in intervals:
                conflicts[g].add((other, first, last))
                conflicts[other].add((g, 1 - last, 1 - first))
        live.append(piece)
    return conflicts
