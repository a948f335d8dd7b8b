"""This module turns a problem into plain rectangles, for the methods that know nothing else.

Each group that is free to move becomes the box around it: from its first step to its last, and
from its lowest byte to its highest. Fixed buffers and blocked bytes become obstacles. Every
placement of the boxes is one of the problem, but gaps, windows and permitted ranges go unused.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen

from ...support.sizes import round_up
from ..groups import Grouping

Integers = NDArray[np.int64]


class Obstacles(NamedTuple):
    start: Integers
    stop: Integers
    bottom: Integers
    top: Integers

    def barred(self, start: int, stop: int, size: int) -> list[tuple[int, int]]:
        """Return the sorted, disjoint intervals in which such a box's bottom cannot lie."""
        meets = ((self.start < stop) & (self.stop > start)).nonzero()[0] if len(self.top) else ()
        if not len(meets):
            return []
        meets = meets[self.bottom[meets].argsort(kind="stable")]
        lows, highs = self.bottom[meets] - (size - 1), np.maximum.accumulate(self.top[meets])
        breaks = (lows[1:] > highs[:-1]).nonzero()[0]
        firsts, lasts = [0, *(breaks + 1).tolist()], [*breaks.tolist(), -1]
        return list(zip(lows[firsts].tolist(), highs[lasts].tolist(), strict=True))


@frozen
class Boxes:
    """Each of these arrays has one entry for each box."""

    start: Integers
    stop: Integers
    size: Integers
    alignment: Integers
    obstacles: Obstacles

    def __len__(self) -> int:
        return len(self.size)

    def with_one_alignment(self) -> Boxes:
        """Give all boxes the widest alignment, if it suits all. That wastes bytes but is easier."""
        widest = self.alignment.max(initial=1)
        if (self.alignment == widest).all() or (widest % self.alignment).any():
            return self
        return replace(self, alignment=np.full_like(self.alignment, widest))


class BoxConverter:
    """A `BoxConverter` turns groups into boxes, and placed boxes back into placed groups."""

    def __init__(self, grouping: Grouping) -> None:
        self._grouping = grouping
        problem, groups = grouping.problem, grouping.groups
        self.groups = [g for g, group in enumerate(groups) if group.fixed_offset is None]
        """Box n holds the group `groups[n]`."""
        self._below = [0] * len(groups)  # A box starts this far below its group's offset.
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
    def is_lossless(self) -> bool:
        """Return whether the boxes state the whole problem, with one alignment and no obstacle."""
        problem, boxes = self._grouping.problem, self.boxes
        buffers = problem.buffers
        is_even = len(set(boxes.alignment.tolist())) == 1 and not len(boxes.obstacles.top)
        are_plain = (len(b.lifetime) == 1 and not b.windows and b.content is None for b in buffers)
        return is_even and not (problem.overlaps or problem.ties) and all(are_plain)

    def placed(self, bottoms: Sequence[int]) -> list[int]:
        """Return the offset of each group, given the bottom of each box."""
        placed = self._grouping.unplaced()
        for g, bottom in zip(self.groups, bottoms, strict=True):
            placed[g] = bottom + self._below[g]
        return placed


def sections_of(start: Integers, stop: Integers) -> tuple[Integers, Integers, int]:
    """Renumber steps as *sections*, and return the new starts, stops and number of sections. A
    section begins only where one lifetime starts after another has ended, so conflicts are kept."""
    starts = np.unique(start)
    ended = np.searchsorted(np.sort(stop), starts, "right")
    cuts = starts[np.diff(ended, prepend=-1) > 0]
    return np.searchsorted(cuts, start, "right") - 1, np.searchsorted(cuts, stop), len(cuts)


def totals_of(first: Integers, last: Integers, size: Integers, sections: int) -> Integers:
    """Return the live bytes in each section, for boxes that live in the sections [first, last)."""
    changes = np.zeros(sections + 1, np.int64)
    np.add.at(changes, first, size)
    np.subtract.at(changes, last, size)
    return changes.cumsum()[:-1]


def _columns(rows: list[tuple[int, int, int, int]]) -> Integers:
    return np.array(rows, np.int64).reshape(-1, 4).T.copy()
