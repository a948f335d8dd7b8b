"""This module chooses items, at a low total cost, that together save enough bytes at every step.

It is greedy: it picks by least cost for each byte saved, and then whatever has become needless
is taken back. Weighing every item at every pick takes a table of items by steps. Where that would
be large, it walks through the steps instead, and weighs each item once.
"""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.int64]
Saving = Sequence[tuple[int, int, int]]
"""A saving lists (start, stop, bytes): what one item frees in the steps [start, stop)."""

MOST_CELLS = 100_000


def cover(excess: Counts, savings: Sequence[Saving], costs: Counts) -> list[int]:
    """Return the items that remove each step's excess, as far as all of them together could."""
    crowded = np.flatnonzero(excess > 0)
    column = [0, *(excess > 0).cumsum().tolist()]
    items = [
        [(column[a], column[b], size) for a, b, size in saving if size and column[a] < column[b]]
        for saving in savings
    ]
    need = np.minimum(excess[crowded], _total(items, len(crowded)))
    if sum(map(bool, items)) * len(need) > MOST_CELLS:
        covers = [_by_walking(need, items, costs.tolist())]
    else:
        covers = _by_table(need, items, costs)
    pruned = (_pruned(chosen, need, items, costs) for chosen in covers)
    return min(pruned, key=lambda chosen: costs[chosen].sum())


def _total(items: Sequence[Saving], steps: int) -> Counts:
    """Return the bytes that the items together save at each step."""
    changes = [0] * (steps + 1)
    for start, stop, size in (part for item in items for part in item):
        changes[start] += size
        changes[stop] -= size
    return np.cumsum(changes[:-1], dtype=np.int64)


def _by_table(need: Counts, items: Sequence[Saving], costs: Counts) -> list[list[int]]:
    """Return several covers. A greedy one can end on a dear item for the last few bytes, so before
    each pick, also try stopping with the cheapest item that does all the rest."""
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


def _by_walking(need: Counts, items: Sequence[Saving], costs: Sequence[int]) -> list[int]:
    """Return one cover, adding the live items of best value wherever a step is still short."""
    most = int(need.max())
    offers: list[list[tuple[float, int, int]]] = [[] for _ in need]
    for number, item in enumerate(items):
        gain = sum((stop - start) * min(size, most) for start, stop, size in item)
        for start, stop, _ in item if gain else ():
            offers[start].append((costs[number] / gain, number, stop))
    live: list[tuple[float, int, int]] = []
    chosen: dict[int, None] = {}
    changes, saved = [0] * (len(need) + 1), 0
    for step, wanted in enumerate(need.tolist()):
        saved += changes[step]
        for offer in offers[step]:
            heappush(live, offer)
        while saved < wanted:
            _, number, until = heappop(live)
            if until > step and number not in chosen:
                chosen[number] = None
                for start, stop, size in items[number]:
                    saved += size if start <= step < stop else 0
                    changes[start] += size
                    changes[stop] -= size
    return list(chosen)


def _pruned(chosen: list[int], need: Counts, items: Sequence[Saving], costs: Counts) -> list[int]:
    """Return the cover without the items that it can spare, dropping the dearest first."""
    spare, kept = _total([items[number] for number in chosen], len(need)) - need, []
    for number in sorted(chosen, key=lambda number: -costs[number]):
        for start, stop, size in items[number]:
            spare[start:stop] -= size
        if any(spare[start:stop].min() < 0 for start, stop, _ in items[number]):
            kept.append(number)
            for start, stop, size in items[number]:
                spare[start:stop] += size
    return kept
