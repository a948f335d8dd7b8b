"""HillClimb: takes the best of some quick placements, and lets two searches improve it.

`box_search` is much the stronger, but sees only rectangles. `order_search` can use gaps, windows,
permitted overlaps and the holes that alignment leaves. Where a problem has any of those, the two
take turns of equal cost.

It stops at the lower bound, within the problem's capacity, or at the iteration limit. Each search
also gives up after a while with no gain, unless it is above a limit that the bound allows.
"""

from __future__ import annotations

import math

import numpy as np

from ..deadline import ITERATION_LIMIT, current_deadline
from ..groups import Grouping
from ..problem import Effort, Offsets, Problem
from .incumbent import Incumbent, SearchSteps
from .order_search import OrderSearch

MANY_PIECES = 1500
_MOST_SEARCHED_WHOLE = 5000


def allocate_hill_climb(problem: Problem, effort: Effort, share_of_time: float = 1) -> Offsets:
    record = Incumbent(grouping := Grouping(problem), effort)
    if effort.is_trial:
        OrderSearch(record).start()
    elif sum(map(len, grouping.pieces)) > MANY_PIECES:
        _climb_large(record, effort, share_of_time)
    else:
        orders = OrderSearch(record)
        orders.start_with([])  # So that the clock or Ctrl-C has something to keep.
        if not record.is_done:
            with current_deadline().search(record.standing, share_of_time):
                orders.start()
                if not record.is_done:
                    _take_turns(_searches(record, orders), record, effort)
    assert record.placed is not None
    return grouping.offsets(record.placed)


def _searches(record: Incumbent, orders: OrderSearch) -> list[SearchSteps]:
    from .box_search import search_whole  # Most models should not pay for these imports.
    from .boxes import Boxing

    boxing = Boxing(record.grouping)
    boxes, is_plain = boxing.boxes, boxing.is_faithful

    def offer(bottoms: list[int]) -> None:
        record.offer(placed := boxing.placed(bottoms))
        if not is_plain:
            orders.settle(placed)

    forms = [boxes] if (evened := boxes.evened()) is boxes else [boxes, evened]
    searches = [search_whole(form, record, offer) for form in forms if len(boxes)]
    return searches if is_plain else [*searches, orders.climb()]


def _climb_large(record: Incumbent, effort: Effort, share_of_time: float) -> None:
    """Here even one placement takes seconds, so the likeliest come first."""
    from ..large.lowest_floor import place_lowest_floor_first
    from ..large.tlsf import replay
    from .box_search import core_from_the_bottom, search_patches, search_whole
    from .boxes import Boxing

    boxing = Boxing(record.grouping)
    boxes = boxing.boxes
    latest = np.zeros(len(boxes), np.int64)  # What the patches mend.

    def offer(bottoms: list[int]) -> None:
        latest[:] = bottoms
        record.offer(boxing.placed(bottoms))

    offer(replay(boxes))  # At once, so that the clock or Ctrl-C has something to keep.
    if record.is_done or not len(boxes):
        return
    with current_deadline().search(record.standing, share_of_time):
        offer(place_lowest_floor_first(boxes))
        if record.is_done:
            return
        orders = OrderSearch(record)
        if core := core_from_the_bottom(boxes, record.goal):
            orders.start_with([boxing.groups[box] for box in core])
        orders.start()
        searches = [search_patches(boxes, latest, record, offer)]
        if len(boxes) <= _MOST_SEARCHED_WHOLE and not effort.must_scale:
            searches.append(search_whole(boxes.evened(), record, offer))
        if boxing.is_faithful and record.placed:
            offer(record.placed)
        elif not effort.must_scale:
            searches.append(orders.climb())
        _take_turns(searches, record, effort)


def _take_turns(searches: list[SearchSteps], record: Incumbent, effort: Effort) -> None:
    watch, spent = current_deadline(), dict.fromkeys(searches, 0.0)
    left = math.inf if effort.max_iterations is None else effort.max_iterations
    while spent and left > 0 and not record.is_done:
        watch.check()
        search = min(spent, key=spent.__getitem__)
        if (cost := next(search, None)) is None:
            del spent[search]
        else:
            spent[search] += cost
            left -= cost
    if left <= 0 and not record.is_done:
        watch.note(ITERATION_LIMIT)
