"""Fits boxes into a capacity by a depth-first search that fills the memory from the bottom up.

Time is cut into sections, each with a height and a slack: the bytes that it can still afford to
waste. The search takes the lowest *valley*, a run of sections of one height. There it picks the
section with the fewest choices, and either puts the best-ranked box on it or, on coming back,
puts that box to sleep until something is placed under it. A valley where nothing can go is lifted
to its lower wall, and pays for that with slack. It fails if it cannot pay, or if a whole box
would fit in the waste.

A failure goes back to the last choice that touched the sections at fault, not just to the last
one. A run is short, and the next has other ranks. Sections that failed often are served first
in later runs, which is what solves the hard problems.

Sets of boxes are integers, with a bit for each in order of rank. A step costs time in proportion
to the sections and the boxes, so it suits up to a few thousand.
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

_SKY = 1 << 70  # Higher than any wall.
_NOISE = 0.3
_MEMORY_OF_FAILURES = 0.9
_BETWEEN_LOOKS = 128  # At the clock, in steps.


class Attempt(NamedTuple):
    bottoms: list[int] | None
    is_hopeless: bool
    """It ran out of choices, and not out of patience."""
    steps: int


class _Box(NamedTuple):
    first: int
    last: int
    """Its sections are [first, last)."""
    height: int
    """Its size, rounded up to what every offset is a multiple of."""
    size: int
    alignment: int
    barred: tuple[tuple[int, int], ...]


class _Taken:
    """The bytes of one section that obstacles hold."""

    def __init__(self, spans: list[tuple[int, int]]) -> None:
        self._edges = [edge for span in spans for edge in span]
        self._sums = [0, *accumulate(high - low for low, high in spans)]

    def below(self, height: int) -> int:
        edges = bisect_right(self._edges, height)
        return self._sums[edges // 2] + (height - self._edges[edges - 1] if edges % 2 else 0)


class Skyline:
    """What the runs on one problem share."""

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
            own = paddings[box.first : box.last]
            paddings[box.first : box.last] = [max(most, box.height - box.size) for most in own]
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
        """One run, which gives up after `patience` failures. Each `ranking` is another order."""
        self.failures = [1 + (count - 1) * _MEMORY_OF_FAILURES for count in self.failures]
        order = self._order(ranking)
        found = _Descent(self, [self.boxes[box] for box in order], capacity).search(patience)
        if found.bottoms is None:
            return found
        by_box = sorted(zip(order, found.bottoms, strict=True))
        return found._replace(bottoms=[bottom for _, bottom in by_box])

    def _order(self, ranking: int) -> list[int]:
        """Three kinds take turns: by length, by load and area, and by load and length. The load
        is that of a box's fullest section. After one turn each, they are blurred."""
        noise, share, kind = _NOISE * (ranking >= 3), self._rng.share, ranking % 3
        keys: list[tuple[float, float, float]] = []
        for box, length, load in zip(self.boxes, self._lengths, self._loads, strict=True):
            area, blur = length * box.size, 1 + noise * (2 * share() - 1)
            if kind == 0:
                keys.append((length * blur, area, load))
            else:
                keys.append(
                    (load, area * blur, length) if kind == 1 else (load, length * blur, area)
                )
        return sorted(range(len(keys)), key=keys.__getitem__, reverse=True)


class _Move(NamedTuple):
    """One step of a run, with what undoes it."""

    first: int
    heights: list[int]
    """Of the sections that it touched, from the first, as they were."""
    slack: list[int]
    left: int
    awake: int
    causes: int
    """The sections that forced it, as a set. 0 for a choice, which has another way."""
    box: int = -1
    """The one that was chosen."""


class _Descent:
    def __init__(self, skyline: Skyline, boxes: list[_Box], capacity: int) -> None:
        self._boxes, self._capacity = boxes, capacity
        self._failures, self._taken = skyline.failures, skyline.taken
        self._ceiling = round_up(capacity, skyline.unit)
        beginning, ending = [0] * (skyline.sections + 1), [0] * (skyline.sections + 1)
        self._alike: dict[_Box, int] = {}
        self._awkward = 0  # Those that cannot lie at every height.
        for number, box in enumerate(boxes):
            beginning[box.first] |= 1 << number
            ending[box.last] |= 1 << number
            self._alike[box] = self._alike.get(box, 0) | 1 << number
            self._awkward |= (box.alignment != skyline.unit or bool(box.barred)) << number
        # For each boundary between sections: those begun before it, and those not ended by it.
        self._begun = [0, *accumulate(beginning, or_)]
        self._unended = [~ended for ended in accumulate(ending, or_)]
        self._across = [a & b for a, b in zip(self._begun, self._unended, strict=False)]
        self._live = [a & b for a, b in zip(self._begun[1:], self._unended, strict=True)]
        self._left = self._awake = (1 << len(boxes)) - 1
        self._heights = [0] * skyline.sections
        self._slack = [self._ceiling - total for total in skyline.totals]
        for section, taken in enumerate(self._taken):
            self._slack[section] -= taken.below(self._ceiling)
        self._bottoms = [0] * len(boxes)
        self._trail: list[_Move] = []

    def search(self, patience: int) -> Attempt:
        if min(self._slack) < 0:
            return Attempt(None, True, 1)
        watch, heights, across, steps = current_deadline(), self._heights, self._across, 0
        while left := self._left:
            steps += 1
            if steps % _BETWEEN_LOOKS == 0:
                watch.check()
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
            if not self._go_back(self._with_walls(first, last)):
                return Attempt(None, True, steps)
            if patience <= 0:
                return Attempt(None, False, steps)
        return Attempt(self._bottoms, False, steps)

    def _advance(self, first: int, last: int, height: int) -> bool:
        """Places a box in the valley, or lifts it. False if neither can lead anywhere."""
        left, heights = self._left, self._heights
        wall = min(
            heights[first - 1] if self._across[first] & left else _SKY,
            heights[last] if self._across[last] & left else _SKY,
        )
        inside = left & ~(self._begun[first] | self._unended[last])
        candidates = rest = inside & self._awake
        smallest = _SKY
        while rest:
            bit = rest & -rest
            rest ^= bit
            box = self._boxes[bit.bit_length() - 1]
            floor = lowest_free(box.barred, box.alignment, height) if bit & self._awkward else 0
            if floor > height:
                candidates, wall = candidates ^ bit, min(wall, floor)
            elif box.height < smallest:
                smallest = box.height
        if not candidates:
            return self._lift(first, last, wall, inside & ~self._awkward)
        section = self._hardest(first, last, candidates, min(wall - height, smallest))
        return section is not None and self._place(candidates & self._live[section], height)

    def _hardest(self, first: int, last: int, candidates: int, least_waste: int) -> int | None:
        """The section with the fewest choices for its failures. None if one has no choice."""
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
        taken, height = self._taken[section], self._heights[section]
        return rise - taken.below(min(height + rise, self._ceiling)) + taken.below(height)

    def _place(self, candidates: int, height: int) -> bool:
        number = (candidates & -candidates).bit_length() - 1
        first, last, rise, size, _, _ = self._boxes[number]
        if height + size > self._capacity:
            return False
        before = self._heights[first:last]
        self._trail.append(_Move(first, before, [], self._left, self._awake, 0, number))
        self._heights[first:last] = [height + rise] * (last - first)
        self._bottoms[number] = height
        self._left ^= 1 << number
        self._awake |= self._begun[last] & self._unended[first]
        return True

    def _lift(self, first: int, last: int, wall: int, sleepers: int) -> bool:
        rise, before = wall - self._heights[first], self._slack[first:last]
        if self._taken:
            after = [self._slack[n] - self._waste(n, rise) for n in range(first, last)]
        else:
            after = [slack - rise for slack in before]
        if min(after) < 0:
            return False
        while sleepers:
            if self._boxes[sleepers.bit_length() - 1].height <= rise:
                return False
            sleepers ^= 1 << sleepers.bit_length() - 1
        heights, causes = self._heights[first:last], self._with_walls(first, last)
        self._trail.append(_Move(first, heights, before, self._left, self._awake, causes))
        self._heights[first:last], self._slack[first:last] = [wall] * (last - first), after
        return True

    def _finish(self, first: int) -> None:
        """Takes sections that have no boxes left out of the way."""
        last = first + 1
        while last < len(self._heights) and not self._live[last] & self._left:
            last += 1
        before = self._heights[first:last]
        self._trail.append(_Move(first, before, [], self._left, self._awake, 0))
        self._heights[first:last] = [_SKY] * (last - first)

    def _with_walls(self, first: int, last: int) -> int:
        first -= bool(self._across[first] & self._left)
        last += bool(self._across[last] & self._left)
        return (1 << last) - (1 << first)

    def _go_back(self, at_fault: int) -> bool:
        """To the last choice that touched those sections, and takes its other way."""
        while self._trail:
            change = self._trail.pop()
            first, count = change.first, len(change.heights)
            self._heights[first : first + count] = change.heights
            self._slack[first : first + len(change.slack)] = change.slack
            self._left, self._awake = change.left, change.awake
            if not at_fault >> first & (1 << count) - 1:
                continue
            if change.box >= 0:
                self._trail.append(change._replace(causes=at_fault, box=-1))
                self._awake &= ~self._alike[self._boxes[change.box]]
                return True
            at_fault |= change.causes
        return False
