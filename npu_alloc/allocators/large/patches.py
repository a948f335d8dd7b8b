"""HillClimb takes a large problem in parts, as even one whole placement of it takes seconds.

The *core*, the boxes around the fullest step, is fitted alone, to be placed first. The placement is
then improved in *patches*: the boxes around its highest spot are placed again, and the rest are
obstacles. That cannot move many long-lived boxes at once.
"""

from __future__ import annotations

import numpy as np

from ..deadline import current_deadline
from ..search.box_search import FAILURES_PER_ATTEMPT, Offer, search_whole
from ..search.boxes import BoxConverter, Boxes, Integers, Obstacles, sections_of, totals_of
from ..search.incumbent import Incumbent, SearchSteps, take_turns
from ..search.order_search import OrderSearch
from ..search.rng import Rng
from ..search.skyline import Skyline
from .lowest_floor import place_lowest_floor_first
from .tlsf import replay

_MOST_SEARCHED_WHOLE = 5000
_CORE_SIZE, _CORE_ATTEMPTS = 800, 9
_PATCH_SIZES = (30, 60, 120, 250, 500)
_FAILURES_PER_PATCH = 50
_PATIENCE = 300_000  # This counts the moves of `Skyline`.
_BOXES_SCANNED_PER_MOVE, _MOVES_PER_LOOSE_BOX = 100, 10  # These price a patch's set-up.


def climb_large(incumbent: Incumbent, share_of_time: float) -> None:
    """Improve the incumbent, starting with the methods that are likeliest to reach the goal."""
    boxing = BoxConverter(incumbent.grouping)
    boxes, must_scale = boxing.boxes, incumbent.effort.must_scale
    latest = np.zeros(len(boxes), np.int64)  # The patches improve these bottoms.

    def offer(bottoms: list[int]) -> None:
        latest[:] = bottoms
        incumbent.offer(boxing.placed(bottoms))

    offer(replay(boxes))  # This is quick, and gives the clock or Ctrl-C something to keep.
    if incumbent.is_done or not len(boxes):
        return
    with current_deadline().search(incumbent.status, share_of_time):
        offer(place_lowest_floor_first(boxes))
        if incumbent.is_done:
            return
        orders = OrderSearch(incumbent)
        if core := _core_order(boxes, incumbent.goal):
            orders.start_with([boxing.groups[box] for box in core])
        orders.start()
        searches = [_repair(boxes, latest, incumbent, offer)]
        if len(boxes) <= _MOST_SEARCHED_WHOLE and not must_scale:
            searches.append(search_whole(boxes.with_one_alignment(), incumbent, offer))
        if boxing.is_lossless and incumbent.placed:
            offer(incumbent.placed)
        elif not must_scale:
            searches.append(orders.climb())
        take_turns(searches, incumbent)


def _core_order(boxes: Boxes, goal: int) -> list[int]:
    """Return the core's boxes from the bottom up if they can be fitted in the goal, or else []."""
    first, last, sections = sections_of(boxes.start, boxes.stop)
    fullest = totals_of(first, last, boxes.size, sections).argmax()
    step = int(boxes.start[first == fullest].max())
    core = np.sort(_steps_away(boxes, step, step + 1).argsort(kind="stable")[:_CORE_SIZE])
    skyline = Skyline(_subset(boxes, core, boxes.obstacles), Rng())
    capacity = max(goal, max(skyline.totals))
    for ranking in range(_CORE_ATTEMPTS):
        if bottoms := skyline.fit(capacity, ranking, FAILURES_PER_ATTEMPT).bottoms:
            return [box for _, box in sorted(zip(bottoms, core.tolist(), strict=True))]
    return []


def _repair(boxes: Boxes, bottoms: Integers, incumbent: Incumbent, offer: Offer) -> SearchSteps:
    """Improve `bottoms` in place, a patch a turn. Other searches may overwrite it between turns."""
    rng, stalled = Rng(), 0
    first, last, sections = sections_of(boxes.start, boxes.stop)
    floor = max(incumbent.goal, int(totals_of(first, last, boxes.size, sections).max()))
    while (top := int((bottoms + boxes.size).max())) > floor:
        if stalled >= _PATIENCE and incumbent.may_give_up:
            return
        loose = _pick_patch(boxes, bottoms, rng)
        patch = _subset(boxes, loose, _obstacles_for(boxes, bottoms, loose))
        skyline = Skyline(patch.with_one_alignment() if rng.random() < 0.5 else patch, rng)
        moves = len(boxes) // _BOXES_SCANNED_PER_MOVE + _MOVES_PER_LOOSE_BOX * len(loose)
        for capacity in floor, (floor + top) // 2, top - 1:
            attempt = skyline.fit(capacity, rng.pick(range(6)), _FAILURES_PER_PATCH)
            moves += attempt.moves
            if attempt.bottoms is not None:
                bottoms[loose], stalled = attempt.bottoms, 0
                if (bottoms + boxes.size).max() < incumbent.top:
                    offer(bottoms.tolist())
                break
        stalled += moves
        yield moves / len(boxes)


def _pick_patch(boxes: Boxes, bottoms: Integers, rng: Rng) -> Integers:
    """Return the highest box and some near it in time. Random weights favour short, high boxes."""
    tops = bottoms + boxes.size
    highest = int(tops.argmax())
    start, stop = int(boxes.start[highest]), int(boxes.stop[highest])
    beyond = np.maximum(boxes.stop, stop) - np.minimum(boxes.start, start) - (stop - start)
    depth = (1 - tops / tops[highest]) * float(boxes.stop.max() - boxes.start.min())
    shortness, height = (rng.random() * rng.random() * rng.random() for _ in range(2))
    distance = _steps_away(boxes, start, stop) + shortness * beyond + height / 10 * depth
    distance[highest] = -1
    return np.sort(distance.argsort(kind="stable")[: rng.pick(_PATCH_SIZES)])


def _steps_away(boxes: Boxes, start: int, stop: int) -> Integers:
    """Return how many steps each box is from being live in [start, stop)."""
    return np.maximum(np.maximum(boxes.start - stop + 1, start - boxes.stop + 1), 0)


def _obstacles_for(boxes: Boxes, bottoms: Integers, loose: Integers) -> Obstacles:
    """Return the obstacles for the `loose` boxes: the problem's own, and the boxes that stay."""
    stays = (boxes.start < boxes.stop[loose].max()) & (boxes.stop > boxes.start[loose].min())
    stays[loose] = False
    others = boxes.start[stays], boxes.stop[stays], bottoms[stays], (bottoms + boxes.size)[stays]
    return Obstacles(*(np.concatenate(pair) for pair in zip(boxes.obstacles, others, strict=True)))


def _subset(boxes: Boxes, chosen: Integers, obstacles: Obstacles) -> Boxes:
    start, stop = boxes.start[chosen], boxes.stop[chosen]
    return Boxes(start, stop, boxes.size[chosen], boxes.alignment[chosen], obstacles)
