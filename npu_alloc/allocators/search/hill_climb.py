"""HillClimb: takes the best of some quick placements, and lets two searches improve it.

`box_search` is much the stronger, but sees only rectangles. `order_search` can use gaps, windows,
permitted overlaps and the holes that alignment leaves. Where a problem has any of those, the two
take turns of equal cost.

It stops at the lower bound, within the problem's capacity, or at the iteration limit. Each search
also gives up after a while with no gain, unless it is above a limit that the bound allows.
"""

from __future__ import annotations

from ..deadline import current_deadline
from ..groups import Grouping
from ..problem import Effort, Offsets, Problem
from .incumbent import Incumbent, SearchSteps, take_turns
from .order_search import OrderSearch

MANY_PIECES = 1500


def allocate_hill_climb(problem: Problem, effort: Effort, share_of_time: float = 1) -> Offsets:
    record = Incumbent(grouping := Grouping(problem), effort)
    if effort.is_trial:
        OrderSearch(record).start()
    elif sum(map(len, grouping.pieces)) > MANY_PIECES:
        from ..large.patches import climb_large  # Few models need this import.

        climb_large(record, share_of_time)
    else:
        orders = OrderSearch(record)
        orders.start_with([])  # So that the clock or Ctrl-C has something to keep.
        if not record.is_done:
            with current_deadline().search(record.standing, share_of_time):
                orders.start()
                if not record.is_done:
                    take_turns(_searches(record, orders), record)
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
