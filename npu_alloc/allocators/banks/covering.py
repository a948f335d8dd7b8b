"""Chooses items, at a low cost, whose bytes together meet a need at every step.

It is greedy: the least cost for each byte of relief first, and then whatever has become needless
is taken back. Weighing every item at every pick takes a table of items by steps. Where that would
be large, it walks through the steps instead, and weighs each item once.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Relief = Sequence[tuple[int, int, int]]
"""What one item gives: for the steps [start, stop), some bytes."""

MOST_CELLS = 100_000


def cover(excess: Counts, reliefs: Sequence[Relief], costs: Counts) -> list[int]:
    """The items that take away each step's excess, as far as all together could."""
    crowded = np.flatnonzero(excess > 0)
    column = [0, *(excess > 0).cumsum().tolist()]
    items = [
        [(column[a], column[b], size) for a, b, size in relief if size and column[a] < column[b]]
        for relief in reliefs
    ]
    need = np.minimum(excess[crowded], _total(items, len(crowded)))
    if sum(map(bool, items)) * len(need) > MOST_CELLS:
        covers = [_by_walking(need, items, costs.tolist())]
    else:
        covers = _by_table(need, items, costs)
    pruned = (_pruned(found, need, items, costs) for found in covers)
    return min(pruned, key=lambda found: costs[found].sum())


def _total(items: Sequence[Relief], steps: int) -> Counts:
    changes = [0] * (steps + 1)
    for start, stop, size in (part for item in items for part in item):
        changes[start] += size
        changes[stop] -= size
    return np.cumsum(changes[:-1], dtype=np.int64)


def _by_table(need: Counts, items: Sequence[Relief], costs: Counts) -> list[list[int]]:
    """Greed can end on a dear item for the last few bytes. So before each pick, it also tries
    stopping with the cheapest item that does all the rest."""
    numbers = [number for number, item in enumerate(items) if item]
    rows, costs = np.zeros((len(numbers), len(need)), np.int64), costs[numbers]
    for row, number in zip(rows, numbers, strict=True):
        for start, stop, size in items[number]:
            row[start:stop] += size
    left, is_free = need.copy(), np.ones(len(rows), bool)
    chosen: list[int] = []
    covers = []
    while (left > 0).any():
        gains = np.minimum(rows, np.maximum(left, 0)).sum(1) * is_free
        if (enough := np.flatnonzero(gains == left[left > 0].sum())).size:
            covers.append([*chosen, numbers[enough[costs[enough].argmin()]]])
        useful = np.flatnonzero(gains)
        best = useful[(costs[useful] / gains[useful]).argmin()]
        chosen.append(numbers[best])
        left -= rows[best]
        is_free[best] = False
    return [*covers, chosen]


def _by_walking(need: Counts, items: Sequence[Relief], costs: Sequence[int]) -> list[int]:
    most = int(need.max())
    offers: list[list[tuple[float, int, int]]] = [[] for _ in need]
    for number, item in enumerate(items):
        gain = sum((stop - start) * min(size, most) for start, stop, size in item)
        for start, stop, _ in item if gain else ():
            offers[start].append((costs[number] / gain, number, stop))
    live: list[tuple[float, int, int]] = []
    chosen: dict[int, None] = {}
    changes, given = [0] * (len(need) + 1), 0
    for step, wanted in enumerate(need.tolist()):
        given += changes[step]
        for offer in offers[step]:
            heappush(live, offer)
        while given < wanted:
            _, number, until = heappop(live)
            if until > step and number not in chosen:
                chosen[number] = None
                for start, stop, size in items[number]:
                    given += size * (start <= step < stop)
                    changes[start] += size
                    changes[stop] -= size
    return list(chosen)


def _pruned(found: list[int], need: Counts, items: Sequence[Relief], costs: Counts) -> list[int]:
    spare, kept = _total([items[number] for number in found], len(need)) - need, []
    for number in sorted(found, key=lambda number: -costs[number]):
        for start, stop, size in items[number]:
            spare[start:stop] -= size
        if any(spare[start:stop].min() < 0 for start, stop, _ in items[number]):
            kept.append(number)
            for start, stop, size in items[number]:
                spare[start:stop] += size
    return kept
