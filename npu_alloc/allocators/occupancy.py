"""An `Occupancy` records the bytes taken at each step, and stays quick however many are live.

It is a segment tree over the steps, whose nodes hold merged ranges of bytes. A question about some
steps reads a logarithmic number of nodes, and passes buffers that lie side by side in one hop.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heapreplace

Edges = list[int]
"""Edges are sorted ranges of bytes that do not touch, flattened to start, stop, start, stop, ..."""

Obstacle = tuple[Edges, int, int]
"""An obstacle (edges, low, high) keeps the bytes [offset + low, offset + high) off those ranges."""


class Occupancy:
    """Node n has children 2n and 2n + 1. A range goes in the fewest nodes that cover its steps."""

    def __init__(self, steps: int) -> None:
        self._leaves = 1 << max(steps - 1, 0).bit_length()
        self._ranges: dict[int, Edges] = defaultdict(list)
        self._below: dict[int, Edges] = defaultdict(list)
        """These are the ranges of a node and of all its descendants, merged."""

    def hold(self, start: int, stop: int, low: int, high: int) -> None:
        """Mark the bytes [low, high) as taken for the steps [start, stop)."""
        for node in self._nodes(start, stop) if low < high else ():
            include(self._ranges[node], low, high)
            while node and include(self._below[node], low, high):
                node >>= 1

    def release(self, start: int, stop: int, low: int, high: int) -> None:
        """Undo a `hold`. Any other range that shared bytes with it must then be held again."""
        for node in self._nodes(start, stop) if low < high else ():
            _replace(self._ranges[node], low, high, [])
            while node:
                kept: Edges = []
                for edges in self._ranges[node], self._below[2 * node], self._below[2 * node + 1]:
                    for at in range(bisect_right(edges, low) & ~1, bisect_left(edges, high), 2):
                        include(kept, max(edges[at], low), min(edges[at + 1], high))
                if kept == [low, high]:
                    break
                _replace(self._below[node], low, high, kept)
                node >>= 1

    def during(self, start: int, stop: int) -> list[Edges]:
        """Return lists of ranges whose union is the bytes taken at any step in [start, stop)."""
        lists = [self._below.get(node) for node in self._nodes(start, stop)]
        first, last, held = start + self._leaves, stop - 1 + self._leaves, self._ranges
        while first > 1:  # What an ancestor of either end holds covers some of these steps too.
            first, last = first >> 1, last >> 1
            lists += (held.get(first),) if first == last else (held.get(first), held.get(last))
        return list(filter(None, lists))

    def _nodes(self, start: int, stop: int) -> Iterator[int]:
        """Yield the fewest nodes that cover the steps [start, stop)."""
        start, stop = start + self._leaves, stop + self._leaves
        while start < stop:
            if start & 1:
                yield start
            if stop & 1:
                yield stop - 1
            start, stop = (start + 1) >> 1, stop >> 1


def include(edges: Edges, low: int, high: int) -> bool:
    """Merge the range [low, high) into `edges`, and return whether any of it was new."""
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    new = [low, high][first & 1 : 2 - (last & 1)]  # An odd index is inside a range.
    if edges[first:last] == new:
        return False
    edges[first:last] = new
    return True


def gaps(
    obstacles: Sequence[Obstacle], alignment: int, most_hops: int | None = None
) -> Iterator[tuple[int, int | None]]:
    """Yield the intervals of offsets that clear all obstacles, from 0 up. Each starts aligned, and
    the last has no end. After hopping over `most_hops` ranges, go straight to the last."""
    ahead = [
        (edges[0] - high + 1, edges[1] - low, number, edges, low, high)
        for number, (edges, low, high) in enumerate(obstacles)
        if edges
    ]
    heapify(ahead)
    offset = hops = 0
    while ahead and hops != most_hops:
        first, end, number, edges, low, high = ahead[0]
        if end > offset:
            if offset < first:
                yield offset, first
            offset, hops = end + -end % alignment, hops + 1
        if (at := bisect_right(edges, offset + low) & ~1) < len(edges):
            following = edges[at] - high + 1, edges[at + 1] - low, number, edges, low, high
            heapreplace(ahead, following)
        else:
            heappop(ahead)
    top = max([offset, *(edges[-1] - low for *_, edges, low, _ in ahead)])
    yield top + -top % alignment, None


def lowest_clear(
    obstacles: Sequence[Obstacle], alignment: int = 1, most_hops: int | None = None
) -> int:
    return next(gaps(obstacles, alignment, most_hops))[0]


def _replace(edges: Edges, low: int, high: int, ranges: Edges) -> None:
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    edges[first:last] = [low, high][1 - (first & 1) : 1 + (last & 1)]
    for at in range(0, len(ranges), 2):
        include(edges, ranges[at], ranges[at + 1])
