"""This search lowers a placement of boxes by asking `Skyline` to fit ever smaller capacities.

A tight capacity prunes best, so every second attempt aims at the lowest that is not ruled out. The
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
_CUT_DECAY = 0.7

Offer = Callable[[list[int]], None]
"""A search hands the bottoms of each placement that it finds to such a function."""


def search_whole(boxes: Boxes, incumbent: Incumbent, offer: Offer) -> SearchSteps:
    """Try to fit all the boxes below the incumbent's top, with one attempt in each turn."""
    skyline, stalled, cut = Skyline(boxes, Rng()), 0.0, 0.5
    floor = max(incumbent.goal, skyline.least_capacity)
    for turn in count():
        highest = incumbent.top - 1
        if floor > highest or (stalled >= PATIENCE and incumbent.may_give_up):
            return
        if turn % 2:
            capacity = highest - int((highest - floor) * cut)
        else:
            capacity = max(floor, (incumbent.missed_limit or 0) if turn % 4 else 0)
        patience = max(FAILURES_PER_ATTEMPT, len(boxes) // 2) + turn
        bottoms, is_exhausted, moves = skyline.fit(capacity, turn // 2, patience)
        stalled += (cost := 1 + moves / len(boxes))
        if bottoms is not None:
            offer(bottoms)
            stalled, cut = 0, 0.5
        elif is_exhausted:
            floor = capacity + 1
        elif turn % 2:
            cut = cut * _CUT_DECAY if capacity < highest else 0.5
        yield cost
