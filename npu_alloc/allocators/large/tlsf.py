"""TLSF replays time through a two-level segregated fit, as a heap would at run time.

Holes are listed by class: the power of two of their size, then one of 32 equal steps within it.
Two levels of bitmaps give the next class that has any. A request takes a hole of exactly its size
if there is one, else one from the lowest class that serves, else new bytes at the top.

Each event costs constant time, so any number of buffers will do; only fixed buffers add a pass
over them to each request. It cannot look ahead, and it places `Boxes`, so its peak is often a half
above the lower bound.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ..groups import Grouping
from ..intervals import lowest_free
from ..problem import Effort, Offsets, Problem
from ..search.boxes import BoxConverter, Boxes

_STEP_BITS = 5
_HOLES_TRIED_PER_LIST = 16  # A hole can fail by its size, by alignment or by an obstacle.


def allocate_tlsf(problem: Problem, effort: Effort) -> Offsets:
    grouping = Grouping(problem)
    boxing = BoxConverter(grouping)
    return grouping.offsets(boxing.placed(replay(boxing.boxes)))


def replay(boxes: Boxes) -> list[int]:
    """Return each box's bottom. At each step, free first, then allocate from the largest down."""
    count, heap = len(boxes), _Heap()
    starts, stops, sizes = boxes.start.tolist(), boxes.stop.tolist(), boxes.size.tolist()
    alignments, bottoms = boxes.alignment.tolist(), [0] * count
    ending, freed = boxes.stop.argsort(kind="stable").tolist(), 0
    for box in np.lexsort((-boxes.size, boxes.start)).tolist():
        while stops[dead := ending[freed]] <= starts[box]:
            heap.free(bottoms[dead], bottoms[dead] + sizes[dead])
            freed += 1
        barred = boxes.obstacles.barred(starts[box], stops[box], sizes[box])
        bottoms[box] = heap.allocate(sizes[box], alignments[box], barred)
    return bottoms


def _class_of(size: int) -> tuple[int, int]:
    """Return the size class: a level for the power of two, and one of the 32 steps within it."""
    level = max(size.bit_length() - 1 - _STEP_BITS, -1)
    return (0, size) if level < 0 else (level + 1, (size >> level) - (1 << _STEP_BITS))


def _bits_from(bitmap: int, first: int) -> Iterator[int]:
    """Yield the positions of the set bits, from `first` up."""
    bitmap = bitmap >> first << first
    while bitmap:
        yield (bitmap & -bitmap).bit_length() - 1
        bitmap &= bitmap - 1


class _Heap:
    """A `_Heap` lists the holes below `_top`; all above is free. Its dicts act as ordered sets."""

    def __init__(self) -> None:
        self._top = 0
        self._stop_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}
        self._by_size: dict[int, dict[int, None]] = {}
        self._by_class: dict[tuple[int, int], dict[int, None]] = {}
        self._levels = 0
        self._steps = [0] * 64

    def allocate(self, size: int, alignment: int, barred: list[tuple[int, int]]) -> int:
        for start in self._holes_for(size):
            bottom = lowest_free(barred, alignment, start)
            if bottom + size <= self._stop_of[start]:
                self._add_hole(bottom + size, self._remove_hole(start))
                break
        else:
            start, bottom = self._top, lowest_free(barred, alignment, self._top)
            self._top = bottom + size
        self._add_hole(start, bottom)
        return bottom

    def free(self, start: int, stop: int) -> None:
        if start in self._start_of:
            self._remove_hole(start := self._start_of[start])
        if stop in self._stop_of:
            stop = self._remove_hole(stop)
        if stop == self._top:
            self._top = start
        else:
            self._add_hole(start, stop)

    def _holes_for(self, size: int) -> Iterator[int]:
        yield from islice(reversed(self._by_size.get(size, {})), _HOLES_TRIED_PER_LIST)
        first_level, first_step = _class_of(size)
        for level in _bits_from(self._levels, first_level):
            for step in _bits_from(self._steps[level], first_step if level == first_level else 0):
                yield from islice(reversed(self._by_class[level, step]), _HOLES_TRIED_PER_LIST)

    def _add_hole(self, start: int, stop: int) -> None:
        if start < stop:
            self._stop_of[start], self._start_of[stop] = stop, start
            level, step = _class_of(stop - start)
            self._by_size.setdefault(stop - start, {})[start] = None
            self._by_class.setdefault((level, step), {})[start] = None
            self._levels |= 1 << level
            self._steps[level] |= 1 << step

    def _remove_hole(self, start: int) -> int:
        """Remove the hole at `start` from the lists, and return its stop."""
        stop = self._stop_of.pop(start)
        level, step = _class_of(stop - start)
        del self._start_of[stop], self._by_size[stop - start][start]
        del self._by_class[level, step][start]
        if not self._by_size[stop - start]:
            del self._by_size[stop - start]
        if not self._by_class[level, step]:
            self._steps[level] &= ~(1 << step)
            if not self._steps[level]:
                self._levels &= ~(1 << level)
        return stop
