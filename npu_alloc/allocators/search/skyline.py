"""`Skyline` fits boxes into a capacity by a depth-first search that fills memory from the bottom.

Time is cut into sections, each with a height and a slack: the bytes that it can still afford to
waste. The search takes the lowest *valley*, adjacent sections of one height. There it picks the
section with the fewest choices, and either puts the best-ranked box on it or, on backtracking,
defers that box until something is placed under it. A valley where nothing can go is lifted to its
lower wall, and pays for that with slack. It fails if it cannot pay, or if a whole box would fit in
the waste.

A failure goes back to the last choice that touched the sections at fault, not just to the last one.
An attempt is short, and the next has other ranks. Sections that failed often are served first in
later attempts, which is what solves the hard problems.

Sets of boxes are integers, with a bit for each in order of rank. A move costs time in proportion to
the sections and the boxes, so it suits up to a few thousand.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from itertools import accumulate
from operator import or_, sub
from typing import NamedTuple

import numpy as np

from ...support.sizes import round_up
from ..deadline import current_deadline
from ..intervals import lowest_free
from .boxes import Boxes, sections_of, totals_of
from .rng import Rng

_INFINITE = 1 << 70  # This height is above any wall.
_NOISE = 0.3
_FAILURE_DECAY = 0.9
_MOVES_PER_CLOCK_CHECK = 128


class Attempt(NamedTuple):
    bottoms: list[int] | None
    is_exhausted: bool
    """The attempt tried every choice, so no placement of the boxes fits."""
    moves: int


class _Box(NamedTuple):
    first: int
    last: int
    """The box lives in the sections [first, last)."""
    height: int
    """The height is the size, rounded up to the unit that every offset is a multiple of."""
    size: int
    alignment: int
    barred: tuple[tuple[int, int], ...]


class _Taken:
    """A `_Taken` counts the bytes of one section that obstacles hold below a given height."""

    def __init__(self, spans: list[tuple[int, int]]) -> None:
        self._edges = [edge for span in spans for edge in span]
        self._sums = [0, *accumulate(high - low for low, high in spans)]

    def below(self, height: int) -> int:
        edges = bisect_right(self._edges, height)
        return self._sums[edges // 2] + (height - self._edges[edges - 1] if edges % 2 else 0)


class Skyline:
    """A `Skyline` holds what all attempts on one set of boxes share."""

    def __init__(self, boxes: Boxes, rng: Rng) -> None:
        self.unit = unit = math.gcd(*boxes.alignment.tolist())
        first, last, self.sections = sections_of(boxes.start, boxes.stop)
        heights = boxes.size + -boxes.size % unit
        obstacles = boxes.obstacles._replace(
            bottom=boxes.obstacles.bottom // unit * unit,
            top=boxes.obstacles.top + -boxes.obstacles.top % unit,
        )
        columns = first, last, heights, boxes.size, boxes.alignment, boxes.start, boxes.stop
        self.boxes = [
            _Box(a, b, height, size, alignment, tuple(obstacles.barred(start, stop, height)))
            for a, b, height, size, alignment, start, stop in np.stack(columns, 1).tolist()
        ]
        self.totals: list[int] = totals_of(first, last, heights, self.sections).tolist()
        paddings = [0] * self.sections  # Only the highest box of a section needs none.
        for box in self.boxes if unit > 1 else ():
            so_far = paddings[box.first : box.last]
            paddings[box.first : box.last] = [max(most, box.height - box.size) for most in so_far]
        self.least_capacity: int = max(map(sub, self.totals, paddings))
        self.taken: list[_Taken] = []
        if len(obstacles.top):
            # An obstacle counts in a section if it is live with all the boxes there.
            starts, stops = np.zeros(self.sections, np.int64), np.full(self.sections, -1 + 2**63)
            np.maximum.at(starts, first, boxes.start)
            np.minimum.at(stops, last - 1, boxes.stop)
            times = zip(starts.tolist(), stops.tolist(), strict=True)
            self.taken = [_Taken(obstacles.barred(start, stop, 1)) for start, stop in times]
        self.failures = [1.0] * self.sections
        self._lengths: list[int] = (boxes.stop - boxes.start).tolist()
        self._loads = [max(self.totals[box.first : box.last]) for box in self.boxes]
        self._rng = rng

    def fit(self, capacity: int, ranking: int, patience: int) -> Attempt:
        """Make one attempt, of up to `patience` failures. `ranking` picks the boxes' order."""
        self.failures = [1 + (count - 1) * _FAILURE_DECAY for count in self.failures]
        order = self._order(ranking)
        attempt = _Descent(self, [self.boxes[box] for box in order], capacity).search(patience)
        if attempt.bottoms is None:
            return attempt
        by_box = sorted(zip(order, attempt.bottoms, strict=True))
        return attempt._replace(bottoms=[bottom for _, bottom in by_box])

    def _order(self, ranking: int) -> list[int]:
        """Return the boxes, best first: by length, by load and area, or by load and length, in
        turn. The load is that of a box's fullest section. From the fourth ranking on, noise is
        added."""
        noise, random, kind = _NOISE if ranking >= 3 else 0, self._rng.random, ranking % 3
        keys: list[tuple[float, float, float]] = []
        for box, length, load in zip(self.boxes, self._lengths, self._loads, strict=True):
            area, blur = length * box.size, 1 + noise * (2 * random() - 1)
            if kind == 0:
                keys.append((length * blur, area, load))
            elif kind == 1:
                keys.append((load, area * blur, length))
            else:
                keys.append((load, length * blur, area))
        return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


class _Move(NamedTuple):
    """A `_Move` is one change that an attempt made, with the state that undoes it."""

    first: int
    heights: list[int]
    """These were the heights of the sections that the move touched, from `first` on."""
    slack: list[int]
    left: int
    eligible: int
    causes: int
    """This bit set has the sections that forced the move. It is 0 for a free choice."""
    box: int = -1
    """A free choice placed this box."""


class _Descent:
    def __init__(self, skyline: Skyline, boxes: list[_Box], capacity: int) -> None:
        self._boxes, self._capacity = boxes, capacity
        self._failures, self._taken = skyline.failures, skyline.taken
        self._ceiling = round_up(capacity, skyline.unit)
        beginning, ending = [0] * (skyline.sections + 1), [0] * (skyline.sections + 1)
        self._identical: dict[_Box, int] = {}
        self._restricted = 0  # These boxes cannot lie at every height.
        for number, box in enumerate(boxes):
            beginning[box.first] |= 1 << number
            ending[box.last] |= 1 << number
            self._identical[box] = self._identical.get(box, 0) | 1 << number
            self._restricted |= (box.alignment != skyline.unit or bool(box.barred)) << number
        # Each boundary between sections has the boxes begun before it, and those not ended by it.
        self._begun = [0, *accumulate(beginning, or_)]
        self._unended = [~ended for ended in accumulate(ending, or_)]
        self._across = [a & b for a, b in zip(self._begun, self._unended, strict=False)]
        self._live = [a & b for a, b in zip(self._begun[1:], self._unended, strict=True)]
        self._left = self._eligible = (1 << len(boxes)) - 1
        self._heights = [0] * skyline.sections
        self._slack = [self._ceiling - total for total in skyline.totals]
        for section, taken in enumerate(self._taken):
            self._slack[section] -= taken.below(self._ceiling)
        self._bottoms = [0] * len(boxes)
        self._trail: list[_Move] = []

    def search(self, patience: int) -> Attempt:
        if min(self._slack) < 0:
            return Attempt(None, True, 1)
        deadline, heights, across, moves = current_deadline(), self._heights, self._across, 0
        while left := self._left:
            moves += 1
            if moves % _MOVES_PER_CLOCK_CHECK == 0:
                deadline.check()
            height = min(heights)
            first = heights.index(height)
            last = first + 1
            if not self._live[first] & left:
                self._finish(first)
                continue
            while across[last] & left and heights[last] == height:
                last += 1
            if self._advance(first, last, height):
                continue
            self._failures[first:last] = [count + 1 for count in self._failures[first:last]]
            patience -= 1
            if not self._backtrack(self._with_walls(first, last)):
                return Attempt(None, True, moves)
            if patience <= 0:
                return Attempt(None, False, moves)
        return Attempt(self._bottoms, False, moves)

    def _advance(self, first: int, last: int, height: int) -> bool:
        """Place a box in the valley, or lift the valley. Return False if neither can succeed."""
        left, heights = self._left, self._heights
        before = heights[first - 1] if self._across[first] & left else _INFINITE
        wall = min(before, heights[last] if self._across[last] & left else _INFINITE)
        inside = left & ~(self._begun[first] | self._unended[last])
        candidates = rest = inside & self._eligible
        smallest = _INFINITE
        while rest:
            bit = rest & -rest
            rest ^= bit
            box = self._boxes[bit.bit_length() - 1]
            floor = lowest_free(box.barred, box.alignment, height) if bit & self._restricted else 0
            if floor > height:
                candidates, wall = candidates ^ bit, min(wall, floor)
            elif box.height < smallest:
                smallest = box.height
        if not candidates:
            return self._lift(first, last, wall, inside & ~self._restricted)
        section = self._pick_section(first, last, candidates, min(wall - height, smallest))
        return section is not None and self._place(candidates & self._live[section], height)

    def _pick_section(self, first: int, last: int, candidates: int, least_waste: int) -> int | None:
        """Return the section with the fewest choices per failure, or None if one has no choice."""
        live, slack, failures = self._live, self._slack, self._failures
        best, fewest = None, math.inf
        for section in range(first, last):
            choices = (live[section] & candidates).bit_count()
            can_waste = slack[section] >= least_waste or (
                bool(self._taken) and slack[section] >= self._waste(section, least_waste)
            )
            if choices:
                choices += can_waste
                if (weighed := choices / failures[section] if choices > 1 else 0) < fewest:
                    best, fewest = section, weighed
            elif not can_waste:
                return None
        return best

    def _waste(self, section: int, rise: int) -> int:
        """Return the bytes, other than obstacles', that lifting a section by `rise` wastes."""
        taken, height = self._taken[section], self._heights[section]
        return rise - taken.below(min(height + rise, self._ceiling)) + taken.below(height)

    def _place(self, candidates: int, height: int) -> bool:
        """Put the best-ranked of the candidates at that height, and return whether it fits."""
        number = (candidates & -candidates).bit_length() - 1
        first, last, rise, size, _, _ = self._boxes[number]
        if height + size > self._capacity:
            return False
        before = self._heights[first:last]
        self._trail.append(_Move(first, before, [], self._left, self._eligible, 0, number))
        self._heights[first:last] = [height + rise] * (last - first)
        self._bottoms[number] = height
        self._left ^= 1 << number
        self._eligible |= self._begun[last] & self._unended[first]
        return True

    def _lift(self, first: int, last: int, wall: int, deferred: int) -> bool:
        """Lift a valley to `wall`, unless slack is short or a deferred box fits in the waste."""
        rise, before = wall - self._heights[first], self._slack[first:last]
        if self._taken:
            after = [self._slack[n] - self._waste(n, rise) for n in range(first, last)]
        else:
            after = [slack - rise for slack in before]
        if min(after) < 0:
            return False
        while deferred:
            if self._boxes[deferred.bit_length() - 1].height <= rise:
                return False
            deferred ^= 1 << deferred.bit_length() - 1
        heights, causes = self._heights[first:last], self._with_walls(first, last)
        self._trail.append(_Move(first, heights, before, self._left, self._eligible, causes))
        self._heights[first:last], self._slack[first:last] = [wall] * (last - first), after
        return True

    def _finish(self, first: int) -> None:
        """Take the sections from `first` on that have no boxes left out of the search."""
        last = first + 1
        while last < len(self._heights) and not self._live[last] & self._left:
            last += 1
        before = self._heights[first:last]
        self._trail.append(_Move(first, before, [], self._left, self._eligible, 0))
        self._heights[first:last] = [_INFINITE] * (last - first)

    def _with_walls(self, first: int, last: int) -> int:
        """Return a valley's sections as a bit set, with each neighbour that a box crosses into."""
        first -= bool(self._across[first] & self._left)
        last += bool(self._across[last] & self._left)
        return (1 << last) - (1 << first)

    def _backtrack(self, at_fault: int) -> bool:
        """Undo moves back to the last choice that touched the sections `at_fault`, and defer its
        box instead. Return False if there is no such choice."""
        while self._trail:
            move = self._trail.pop()
            first, count = move.first, len(move.heights)
            self._heights[first : first + count] = move.heights
            self._slack[first : first + len(move.slack)] = move.slack
            self._left, self._eligible = move.left, move.eligible
            if not at_fault >> first & (1 << count) - 1:
                continue
            if move.box >= 0:
                self._trail.append(move._replace(causes=at_fault, box=-1))
                self._eligible &= ~self._identical[self._boxes[move.box]]
                return True
            at_fault |= move.causes
        return False
