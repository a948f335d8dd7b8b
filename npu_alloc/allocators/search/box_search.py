"""Lowers the top of a placement of boxes, by asking `Skyline` to fit ever smaller capacities.

A tight capacity prunes best, so every second run aims at the lowest that is not ruled out. The
others aim between that and the best so far, nearer the best after each failure.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

from .boxes import Boxes
from .incumbent import Incumbent, SearchSteps
from .rng import Rng
from .skyline import Skyline

PATIENCE = 2500
FAILURES_PER_ATTEMPT = 200
_RETREAT = 0.7

Offer = Callable[[list[int]], None]


def search_whole(boxes: Boxes, record: Incumbent, offer: Offer) -> SearchSteps:
    skyline, stale, reach = Skyline(boxes, Rng()), 0.0, 0.5
    floor = max(record.goal, skyline.least_capacity)
    for turn in count():
        highest = record.top - 1
        if floor > highest or (stale >= PATIENCE and record.may_give_up):
            return
        if turn % 2:
            capacity = highest - int((highest - floor) * reach)
        else:
            capacity = max(floor, (record.missed_limit or 0) if turn % 4 else 0)
        patience = max(FAILURES_PER_ATTEMPT, len(boxes) // 2) + turn
        bottoms, is_hopeless, steps = skyline.fit(capacity, turn // 2, patience)
        stale += (cost := 1 + steps / len(boxes))
        if bottoms is not None:
            offer(bottoms)
            stale, reach = 0, 0.5
        elif is_hopeless:
            floor = capacity + 1
        elif turn % 2:
            reach = reach * _RETREAT if capacity < highest else 0.5
        yield cost
