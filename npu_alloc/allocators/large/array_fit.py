"""`ArrayFit` is first fit for problems with too many conflicting pairs to list.

The placed pieces are kept in arrays, sorted by address. For each new group, one pass over them
picks those that are live with it, and the running maximum of their ends shows every gap. So the
memory is in proportion to the buffers, and the time to their square, with a small factor.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..deadline import current_deadline
from ..groups import Grouping
from ..search.boxes import Integers, sections_of

_GROUPS_PER_CLOCK_CHECK = 256


class ArrayFit:
    most_orders: int | None = None

    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        buffers, rows = grouping.problem.buffers, grouping.group_pieces()
        table = np.array(rows, np.int64).reshape(-1, 6)
        table[:, 0], table[:, 1], sections = sections_of(table[:, 0], table[:, 1])
        self._table = table
        self._step_type = np.uint16 if sections < 1 << 16 else np.uint32
        self._pieces: list[list[list[int]]] = [[] for _ in grouping.groups]
        for *piece, g in table.tolist():
            self._pieces[g].append(piece)
        self._group_of = {member: g for *_, member, g in rows}
        numbers: dict[int | None, int] = {None: 0}
        self._contents = np.array([numbers.setdefault(b.content, len(numbers)) for b in buffers])
        self._marks = np.zeros(len(buffers), bool)

    def place(self, order: Iterable[int]) -> list[int]:
        grouping, deadline = self._grouping, current_deadline()
        at = grouping.unplaced()
        pieces = _SortedPieces(len(self._table), self._step_type)
        for g, offset in enumerate(at):
            if offset >= 0:
                pieces.add(self._pieces[g], offset)
        for count, g in enumerate(order):
            if at[g] < 0:
                at[g] = _lowest_free(*self._forbidden(g, at, pieces), grouping.groups[g].alignment)
                pieces.add(self._pieces[g], at[g])
            if count % _GROUPS_PER_CLOCK_CHECK == 0:
                deadline.check()
        return at

    def neighbours(self, g: int) -> Sequence[int]:
        table = self._table
        meets = np.zeros(len(table), bool)
        for start, stop, *_ in self._pieces[g]:
            meets |= (table[:, 0] < stop) & (table[:, 1] > start)
        return [other for other in np.unique(table[meets, 5]).tolist() if other != g]

    def _forbidden(self, g: int, at: list[int], pieces: _SortedPieces) -> tuple[Integers, Integers]:
        """Return the sorted lows, and the highs, of the intervals where group `g` cannot start."""
        grouping, listed = self._grouping, self._grouping.barred(g)
        lows, highs = [], []
        for start, stop, low, high, a in self._pieces[g]:
            bottoms, tops, rows = pieces.live(start, stop)
            partners: list[int] = []
            if a in grouping.permits or self._contents[a]:
                is_partner = self._are_partners(a, met := pieces.buffers.take(rows))
                if partners := list(dict.fromkeys(met[is_partner].tolist())):
                    bottoms, tops = bottoms[~is_partner], tops[~is_partner]
            for b in partners:
                base = at[self._group_of[b]] + grouping.shifts[b] - grouping.shifts[a]
                listed += [(base + x, base + y) for x, y in grouping.forbidden_differences(a, b)]
            lows.append(bottoms - (high - 1))
            highs.append(tops - low if low else tops)
        if len(lows) == 1 and not listed:
            return lows[0], highs[0]
        more = np.array(listed, np.int64).reshape(-1, 2)
        all_lows = np.concatenate([*lows, more[:, 0]])
        order = all_lows.argsort(kind="stable")
        return all_lows[order], np.concatenate([*highs, more[:, 1]])[order]

    def _are_partners(self, a: int, met: Integers) -> NDArray[np.bool_]:
        """Return, for each buffer in `met`, whether it may share bytes with buffer `a`."""
        permitted = list(self._grouping.permits.get(a, ()))
        self._marks[permitted] = True
        may_share = self._marks.take(met)
        self._marks[permitted] = False
        if content := self._contents[a]:
            may_share |= self._contents.take(met) == content
        return may_share


class _SortedPieces:
    """These arrays hold the placed pieces. Only narrow ones are sorted, as inserts move them."""

    def __init__(self, count: int, step_type: type[np.unsignedinteger[Any]]) -> None:
        self._keys: list[int] = []  # These are the bottoms, in order.
        self._starts, self._stops = np.empty(count, step_type), np.empty(count, step_type)
        self._rows = np.empty(count, np.int32)
        self._bottoms, self._tops, self.buffers = np.empty((3, count), np.int64)

    def add(self, pieces: list[list[int]], offset: int) -> None:
        for start, stop, low, high, buffer in pieces:
            count, place = len(self._keys), bisect_right(self._keys, offset + low)
            self._keys.insert(place, offset + low)
            for column, value in (self._starts, start), (self._stops, stop), (self._rows, count):
                column[place + 1 : count + 1] = column[place:count]
                column[place] = value
            self._bottoms[count], self._tops[count] = offset + low, offset + high
            self.buffers[count] = buffer

    def live(self, start: int, stop: int) -> tuple[Integers, Integers, Integers]:
        """Return the sorted bottoms, the tops and the rows of the pieces live in [start, stop)."""
        count = len(self._keys)
        meets = (self._starts[:count] < stop) & (self._stops[:count] > start)
        rows = self._rows.take(meets.nonzero()[0]).astype(np.int64)
        return self._bottoms.take(rows), self._tops.take(rows), rows


def _lowest_free(lows: Integers, highs: Integers, alignment: int) -> int:
    """Return the lowest aligned offset outside the intervals, whose `lows` are sorted."""
    if not len(lows) or lows[0] > 0:
        return 0
    reach = np.maximum.accumulate(highs)
    if reach[0] < 0:
        np.maximum(reach, 0, out=reach)
    if alignment > 1:
        reach += -reach % alignment
    gaps = (reach[:-1] < lows[1:]).nonzero()[0]
    return int(reach[gaps[0] if len(gaps) else -1])
