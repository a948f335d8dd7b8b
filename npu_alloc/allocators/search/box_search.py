"""Lowers the top of a placement of boxes, by asking `Skyline` to fit ever smaller capacities.

A tight capacity prunes best, so every second run aims at the lowest that is not ruled out. The
others aim between that and the best so far, nearer the best after each failure.

A large problem is taken in parts. Its *core*, the boxes around the fullest step, is fitted alone,
to be placed first. Later it is mended in *patches*: the boxes around its highest spot are placed
again, and the rest are obstacles. That cannot move many long-lived boxes at once.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import count

import numpy as np

from .boxes import Boxes, Integers, Obstacles
from .incumbent import Incumbent, SearchSteps
from .rng import Rng
from .skyline import Skyline

PATIENCE = 2500
_PATIENCE_WITH_PATCHES = 300_000  # In steps.
_FAILURES_IN_A_RUN = 200
_FAILURES_IN_A_PATCH = 50
_RETREAT = 0.7
_CORE_SIZE, _RUNS_ON_THE_CORE = 800, 9
_PATCH_SIZES = (30, 60, 120, 250, 500)
_SCANNED_IN_A_STEP, _STEPS_TO_PREPARE = 100, 10  # What a patch costs: by all boxes, by its own.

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
        patience = max(_FAILURES_IN_A_RUN, len(boxes) // 2) + turn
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


def core_from_the_bottom(boxes: Boxes, goal: int) -> list[int]:
    """The boxes of the core, in the order of a placement within the goal, if one is found."""
    step = boxes.fullest_step()
    core = np.sort(_apart(boxes, step, step + 1).argsort(kind="stable")[:_CORE_SIZE])
    skyline = Skyline(boxes.only(core, boxes.obstacles), Rng())
    capacity = max(goal, max(skyline.totals))
    for ranking in range(_RUNS_ON_THE_CORE):
        if bottoms := skyline.fit(capacity, ranking, _FAILURES_IN_A_RUN).bottoms:
            return [box for _, box in sorted(zip(bottoms, core.tolist(), strict=True))]
    return []


def search_patches(boxes: Boxes, bottoms: Integers, record: Incumbent, offer: Offer) -> SearchSteps:
    """It mends `bottoms` in place, and others may replace them between its turns."""
    rng, stale = Rng(), 0
    floor = max(record.goal, int(boxes.totals().max()))
    while (top := int((bottoms + boxes.size).max())) > floor:
        if stale >= _PATIENCE_WITH_PATCHES and record.may_give_up:
            return
        loose = _patch(boxes, bottoms, rng)
        patch = boxes.only(loose, _around(boxes, bottoms, loose))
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
