"""HillClimb takes the best of some quick placements, and lets two searches improve it.

`box_search` is much the stronger, but sees only rectangles. `order_search` can use gaps, windows,
permitted overlaps and the holes that alignment leaves. Where a problem has any of those, the two
take turns of equal cost. A problem of more than `MANY_PIECES` goes to `large.patches` instead.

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
    incumbent = Incumbent(grouping := Grouping(problem), effort)
    if effort.is_trial:
        OrderSearch(incumbent).start()
    elif sum(map(len, grouping.pieces)) > MANY_PIECES:
        from ..large.patches import climb_large  # Few models need this import.

        climb_large(incumbent, share_of_time)
    else:
        orders = OrderSearch(incumbent)
        orders.start_with([])  # This gives the clock or Ctrl-C something to keep.
        if not incumbent.is_done:
            with current_deadline().search(incumbent.status, share_of_time):
                orders.start()
                if not incumbent.is_done:
                    take_turns(_searches(incumbent, orders), incumbent)
    assert incumbent.placed is not None
    return grouping.offsets(incumbent.placed)


def _searches(incumbent: Incumbent, orders: OrderSearch) -> list[SearchSteps]:
    """Return the searches over boxes, and the one over orders if boxes lose any of the problem."""
    from .box_search import search_whole  # Most models should not pay for these imports.
    from .boxes import BoxConverter

    boxing = BoxConverter(incumbent.grouping)
    boxes, is_lossless = boxing.boxes, boxing.is_lossless

    def offer(bottoms: list[int]) -> None:
        incumbent.offer(placed := boxing.placed(bottoms))
        if not is_lossless:
            orders.settle(placed)

    forms = [boxes] if (aligned := boxes.with_one_alignment()) is boxes else [boxes, aligned]
    searches = [search_whole(form, incumbent, offer) for form in forms if len(boxes)]
    return searches if is_lossless else [*searches, orders.climb()]
