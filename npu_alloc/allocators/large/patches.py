"""HillClimb for large problems, in parts."""

from __future__ import annotations

import numpy as np

from ..deadline import current_deadline
from ..search.box_search import FAILURES_PER_ATTEMPT, Offer, search_whole
from ..search.boxes import Boxes, Boxing, Integers, Obstacles, sections_of, totals_of
from ..search.incumbent import Incumbent, SearchSteps, take_turns
from ..search.order_search import OrderSearch
from ..search.rng import Rng
from ..search.skyline import Skyline
from .lowest_floor import place_lowest_floor_first
from .tlsf import replay

_MOST_SEARCHED_WHOLE = 5000
_CORE_SIZE, _RUNS_ON_THE_CORE = 800, 9
_PATCH_SIZES = (30, 60, 120, 250, 500)
_FAILURES_IN_A_PATCH = 50
_PATIENCE_WITH_PATCHES = 300_000  # In steps.
_SCANNED_IN_A_STEP, _STEPS_TO_PREPARE = 100, 10  # What a patch costs: by all boxes, by its own.


def climb_large(record: Incumbent, share_of_time: float) -> None:
    """Here even one placement takes seconds, so the likeliest come first."""
    boxing = Boxing(record.grouping)
    boxes, must_scale = boxing.boxes, record.effort.must_scale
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
        if len(boxes) <= _MOST_SEARCHED_WHOLE and not must_scale:
            searches.append(search_whole(boxes.evened(), record, offer))
        if boxing.is_faithful and record.placed:
            offer(record.placed)
        elif not must_scale:
            searches.append(orders.climb())
        take_turns(searches, record)


def core_from_the_bottom(boxes: Boxes, goal: int) -> list[int]:
    """The boxes of the core, in the order of a placement within the goal, if one is found."""
    first, last, sections = sections_of(boxes.start, boxes.stop)
    fullest = totals_of(first, last, boxes.size, sections).argmax()
    step = int(boxes.start[first == fullest].max())
    core = np.sort(_apart(boxes, step, step + 1).argsort(kind="stable")[:_CORE_SIZE])
    skyline = Skyline(_subset(boxes, core, boxes.obstacles), Rng())
    capacity = max(goal, max(skyline.totals))
    for ranking in range(_RUNS_ON_THE_CORE):
        if bottoms := skyline.fit(capacity, ranking, FAILURES_PER_ATTEMPT).bottoms:
            return [box for _, box in sorted(zip(bottoms, core.tolist(), strict=True))]
    return []


def search_patches(boxes: Boxes, bottoms: Integers, record: Incumbent, offer: Offer) -> SearchSteps:
    """It mends `bottoms` in place, and others may replace them between its turns."""
    rng, stale = Rng(), 0
    first, last, sections = sections_of(boxes.start, boxes.stop)
    floor = max(record.goal, int(totals_of(first, last, boxes.size, sections).max()))
    while (top := int((bottoms + boxes.size).max())) > floor:
        if stale >= _PATIENCE_WITH_PATCHES and record.may_give_up:
            return
        loose = _patch(boxes, bottoms, rng)
        patch = _subset(boxes, loose, _around(boxes, bottoms, loose))
        skyline = Skyline(patch.evened() if rng.share() < 0.5 else patch, rng)
        steps = len(boxes) // _SCANNED_IN_A_STEP + _STEPS_TO_PREPARE * len(loose)
        for capacity in floor, (floor + top) // 2, top - 1:
            found = skyline.fit(capacity, rng.pick(range(6)), _FAILURES_IN_A_PATCH)
            steps += found.steps
            if found.bottoms is not None:
                bottoms[loose], stale = found.bottoms, 0
                if (bottoms + boxes.size).max() < record.top:
                    offer(bottoms.tolist())
                break
        stale += steps
        yield steps / len(boxes)


def _patch(boxes: Boxes, bottoms: Integers, rng: Rng) -> Integers:
    """The highest box and some that are near it in time. Chance decides how far it matters that
    they are short, and high up."""
    tops = bottoms + boxes.size
    highest = int(tops.argmax())
    start, stop = int(boxes.start[highest]), int(boxes.stop[highest])
    beyond = np.maximum(boxes.stop, stop) - np.minimum(boxes.start, start) - (stop - start)
    depth = (1 - tops / tops[highest]) * float(boxes.stop.max() - boxes.start.min())
    shortness, height = (rng.share() * rng.share() * rng.share() for _ in range(2))
    distance = _apart(boxes, start, stop) + shortness * beyond + height / 10 * depth
    distance[highest] = -1
    return np.sort(distance.argsort(kind="stable")[: rng.pick(_PATCH_SIZES)])


def _apart(boxes: Boxes, start: int, stop: int) -> Integers:
    """How many steps each box is from being live in that time."""
    return np.maximum(np.maximum(boxes.start - stop + 1, start - boxes.stop + 1), 0)


def _around(boxes: Boxes, bottoms: Integers, loose: Integers) -> Obstacles:
    stays = (boxes.start < boxes.stop[loose].max()) & (boxes.stop > boxes.start[loose].min())
    stays[loose] = False
    others = boxes.start[stays], boxes.stop[stays], bottoms[stays], (bottoms + boxes.size)[stays]
    return Obstacles(*(np.concatenate(pair) for pair in zip(boxes.obstacles, others, strict=True)))


def _subset(boxes: Boxes, chosen: Integers, obstacles: Obstacles) -> Boxes:
    start, stop = boxes.start[chosen], boxes.stop[chosen]
    return Boxes(start, stop, boxes.size[chosen], boxes.alignment[chosen], obstacles)
