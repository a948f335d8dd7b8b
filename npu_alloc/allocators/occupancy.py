"""The bytes that are taken at each step, in a form that stays quick however many are live at once.

It is a segment tree over the steps, whose nodes hold merged ranges of bytes. A question about some
steps reads a logarithmic number of nodes, and passes buffers that lie side by side in one hop.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heapreplace

Edges = list[int]
"""Ranges of bytes that do not touch, in order, each as its start and its stop."""

Obstacle = tuple[Edges, int, int]
"""Ranges that must not meet the bytes from offset + low to offset + high, and those two."""


class Occupancy:
    """Node n has the children 2n and 2n + 1. A holding belongs to the fewest nodes that make up
    its steps."""

    def __init__(self, steps: int) -> None:
        self._leaves = 1 << max(steps - 1, 0).bit_length()
        self._own: dict[int, Edges] = defaultdict(list)
        self._below: dict[int, Edges] = defaultdict(list)
        """A node's own and those of all its descendants."""

    def hold(self, start: int, stop: int, low: int, high: int) -> None:
        """The bytes [low, high) for the steps [start, stop)."""
        for node in self._nodes(start, stop) if low < high else ():
            include(self._own[node], low, high)
            while node and include(self._below[node], low, high):
                node >>= 1

    def release(self, start: int, stop: int, low: int, high: int) -> None:
        """Undoes a `hold`. Any other that shared bytes with it must then be held again."""
        for node in self._nodes(start, stop) if low < high else ():
            _replace(self._own[node], low, high, [])
            while node:
                kept: Edges = []
                for edges in self._own[node], self._below[2 * node], self._below[2 * node + 1]:
                    for at in range(bisect_right(edges, low) & ~1, bisect_left(edges, high), 2):
                        include(kept, max(edges[at], low), min(edges[at + 1], high))
                if kept == [low, high]:
                    break
                _replace(self._below[node], low, high, kept)
                node >>= 1

    def during(self, start: int, stop: int) -> list[Edges]:
        """Between them, the bytes that are taken at any of those steps."""
        found = [self._below.get(node) for node in self._nodes(start, stop)]
        first, last, own = start + self._leaves, stop - 1 + self._leaves, self._own
        while first > 1:
            first, last = first >> 1, last >> 1
            found += (own.get(first),) if first == last else (own.get(first), own.get(last))
        return list(filter(None, found))

    def _nodes(self, start: int, stop: int) -> Iterator[int]:
        start, stop = start + self._leaves, stop + self._leaves
        while start < stop:
            if start & 1:
                yield start
            if stop & 1:
                yield stop - 1
            start, stop = (start + 1) >> 1, stop >> 1


def include(edges: Edges, low: int, high: int) -> bool:
    """Adds a range, and says whether any of it was new."""
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    new = [low, high][first & 1 : 2 - (last & 1)]
    if edges[first:last] == new:
        return False
    edges[first:last] = new
    return True


def gaps(
    obstacles: Sequence[Obstacle], alignment: int, most_hops: int | None = None
) -> Iterator[tuple[int, int | None]]:
    """The free offsets from 0 up, as intervals that start aligned. The last has no end. After
    `most_hops` over ranges, it goes straight to that one."""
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
    """Puts those in the place of whatever it has from `low` to `high`."""
    first, last = bisect_left(edges, low), bisect_right(edges, high)
    edges[first:last] = [low, high][1 - (first & 1) : 1 + (last & 1)]
    for at in range(0, len(ranges), 2):
        include(edges, ranges[at], ranges[at + 1])
