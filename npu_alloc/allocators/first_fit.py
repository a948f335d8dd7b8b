"""First fit: take groups in some order and give each the lowest offset that is allowed.

Each pair of groups that are live together has some forbidden differences between their offsets.
`FirstFit` lists those, which is quickest while few are live at once. Where many are, `first_fit`
gives an `ArrayFit` instead, which lists none and finds the same offsets. Its time grows with the
square of the buffers, so the largest models get a `TreeFit`.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Protocol

from .groups import Grouping
from .intervals import lowest_free, without

_MOST_PAIRS_A_PIECE = 60
_MOST_PAIRS = 300_000
MOST_PIECES_IN_ARRAYS = 4000


class Fit(Protocol):
    most_orders: int | None
    """How many a search should start from, if they are so slow that it cannot try all."""

    def place(self, order: Iterable[int]) -> list[int]:
        """The offset of each group."""

    def neighbours(self, g: int) -> Sequence[int]:
        """The groups that can be in its way, in order."""


def first_fit(grouping: Grouping, must_scale: bool = False) -> Fit:
    pieces = [piece for own in grouping.pieces for piece in own]
    if len(pieces) > 2 * _MOST_PAIRS_A_PIECE:
        stops = sorted(piece[1] for piece in pieces)
        apart = sum(bisect_right(stops, piece[0]) for piece in pieces)
        pairs = len(pieces) * (len(pieces) - 1) // 2 - apart
        most = _MOST_PAIRS_A_PIECE * len(pieces)
        if pairs > (most if must_scale else min(most, _MOST_PAIRS)):
            from .large.array_fit import ArrayFit  # Few models come to this.
            from .large.tree_fit import TreeFit

            is_huge = must_scale and len(pieces) > MOST_PIECES_IN_ARRAYS
            has_twins = any(buffer.content is not None for buffer in grouping.problem.buffers)
            return TreeFit(grouping) if is_huge and not has_twins else ArrayFit(grouping)
    return FirstFit(grouping)


class FirstFit:
    most_orders: int | None = None

    def __init__(self, grouping: Grouping) -> None:
        self.grouping = grouping
        self.groups = grouping.groups
        self._rules = [sorted(rules) for rules in _rules(grouping)]
        self._barred = [grouping.barred(g) for g in range(len(self.groups))]

    def place(self, order: Iterable[int]) -> list[int]:
        at = self.grouping.unplaced()
        for g in order:
            if at[g] < 0:
                at[g] = lowest_free(self.forbidden(g, at), self.groups[g].alignment)
        return at

    def neighbours(self, g: int) -> Sequence[int]:
        return list(dict.fromkeys(rule[0] for rule in self._rules[g]))

    def forbidden(self, g: int, at: Sequence[int]) -> list[tuple[int, int]]:
        """The intervals in which a group cannot start, given those that are placed."""
        taken = [(at[n] + lo, at[n] + hi) for n, lo, hi in self._rules[g] if at[n] >= 0]
        return taken + self._barred[g]


def _rules(grouping: Grouping) -> list[set[tuple[int, int, int]]]:
    """For each group: (other, low, high) forbids offset - offset(other) in [low, high)."""
    shifts = grouping.shifts
    pieces = sorted(
        (start, stop, low + shifts[member], high + shifts[member], member, g)
        for g, group in enumerate(grouping.groups)
        for member in group.members
        for start, stop, low, high in grouping.pieces[member]
    )
    rules: list[set[tuple[int, int, int]]] = [set() for _ in grouping.groups]
    live: list[tuple[int, int, int, int, int, int]] = []
    for piece in pieces:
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
                rules[g].add((other, first, last))
                rules[other].add((g, 1 - last, 1 - first))
        live.append(piece)
    return rules
