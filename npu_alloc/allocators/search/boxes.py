"""A problem as plain rectangles, for the methods that know nothing else.

Each group that is free to move becomes the box around it: from its first step to its last, and
from its lowest byte to its highest. Fixed buffers and blocked bytes become obstacles. Every
placement of the boxes is one of the problem, but gaps, windows and permitted ranges go unused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...support.sizes import round_up
from ..groups import Grouping

Integers = NDArray[np.int64]


class Obstacles(NamedTuple):
    start: Integers
    stop: Integers
    bottom: Integers
    top: Integers

    def barred(self, start: int, stop: int, size: int) -> list[tuple[int, int]]:
        """The intervals in which such a box cannot begin: in order, and apart."""
        meets = ((self.start < stop) & (self.stop > start)).nonzero()[0] if len(self.top) else ()
        if not len(meets):
            return []
        meets = meets[self.bottom[meets].argsort(kind="stable")]
        lows, highs = self.bottom[meets] - (size - 1), np.maximum.accumulate(self.top[meets])
        breaks = (lows[1:] > highs[:-1]).nonzero()[0]
        firsts, lasts = [0, *(breaks + 1).tolist()], [*breaks.tolist(), -1]
        return list(zip(lows[firsts].tolist(), highs[lasts].tolist(), strict=True))


@dataclass(frozen=True, slots=True)
class Boxes:
    """One entry for each box in every array."""

    start: Integers
    stop: Integers
    size: Integers
    alignment: Integers
    obstacles: Obstacles

    def __len__(self) -> int:
        return len(self.size)

    def evened(self) -> Boxes:
        """All with the widest alignment, if that suits all. It wastes bytes, but is easier."""
        widest = self.alignment.max(initial=1)
        if (self.alignment == widest).all() or (widest % self.alignment).any():
            return self
        return replace(self, alignment=np.full_like(self.alignment, widest))


class Boxing:
    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        problem, groups = grouping.problem, grouping.groups
        self.groups = [g for g, group in enumerate(groups) if group.fixed_offset is None]
        """The one in each box."""
        self._below = [0] * len(groups)  # The bytes of a box that lie under its group's offset.
        rows = []
        for g in self.groups:
            members, size, alignment, _, start, stop = groups[g]
            if problem.ties:
                self._below[g] = round_up(-min(grouping.shifts[n] for n in members), alignment)
            rows.append((start, stop, max(self._below[g] + size, 1), alignment))
        end = max((group.stop for group in groups), default=1)
        fixed = [(0, end, span.start, span.stop) for span in problem.blocked] + [
            (start, stop, group.fixed_offset + low, group.fixed_offset + high)
            for group in groups
            if group.fixed_offset is not None
            for start, stop, low, high in grouping.pieces[group.members[0]]
        ]
        start, stop, size, alignment = _columns(rows)
        self.boxes = Boxes(start, stop, size, alignment, Obstacles(*_columns(fixed)))

    @property
    def is_faithful(self) -> bool:
        """Whether the boxes say all, and have one alignment and no obstacle."""
        problem, boxes = self._grouping.problem, self.boxes
        is_even = len(set(boxes.alignment.tolist())) == 1 and not len(boxes.obstacles.top)
        return (
            is_even
            and not (problem.overlaps or problem.ties)
            and all(
                len(buffer.lifetime) == 1 and not buffer.windows and buffer.content is None
                for buffer in problem.buffers
            )
        )

    def placed(self, bottoms: Sequence[int]) -> list[int]:
        """The offset of each group, from that of each box."""
        at = self._grouping.unplaced()
        for g, bottom in zip(self.groups, bottoms, strict=True):
            at[g] = bottom + self._below[g]
        return at


def sections_of(start: Integers, stop: Integers) -> tuple[Integers, Integers, int]:
    """Renumbers time as coarsely as keeps every conflict: a new section begins only where one
    lifetime starts after another has ended. Gives the new starts and stops, and their range."""
    starts = np.unique(start)
    ended = np.searchsorted(np.sort(stop), starts, "right")
    cuts = starts[np.diff(ended, prepend=-1) > 0]
    return np.searchsorted(cuts, start, "right") - 1, np.searchsorted(cuts, stop), len(cuts)


def totals_of(first: Integers, last: Integers, size: Integers, sections: int) -> Integers:
    changes = np.zeros(sections + 1, np.int64)
    np.add.at(changes, first, size)
    np.subtract.at(changes, last, size)
    return changes.cumsum()[:-1]


def _columns(rows: list[tuple[int, int, int, int]]) -> Integers:
    return np.array(rows, np.int64).reshape(-1, 4).T.copy()
