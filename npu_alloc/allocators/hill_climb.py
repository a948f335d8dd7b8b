"""HillClimb: a search over first-fit orders, starting from the best of a few, one of which
comes from placing buffers at both ends of the memory.

Each iteration picks a group that reaches above the lower bound, walks a few steps through
its neighbours, and moves the group that it arrives at to a neighbour's place in the order.
The peak alone is too flat a guide, so a move is kept if it does not raise the sum of all
the excess over the bound. That also lets separate tight spots improve one at a time.

It stops at the lower bound, at the iteration limit, or after `PATIENCE` iterations with no
gain, unless it is above a memory limit that the bound allows. Every iteration places all
groups again, so it is slow on problems with many thousands of buffers.
"""

from __future__ import annotations

import random
from collections.abc import Sequence

from .bounds import lower_bound
from .first_fit import FirstFit
from .greedy import largest_first
from .problem import Effort, Offsets, Problem
from .two_ended import place_two_ended

PATIENCE = 400
_LONGEST_WALK = 3


def allocate_hill_climb(problem: Problem, effort: Effort) -> Offsets:
    fit = FirstFit(problem)
    ends = ((group.fixed_offset or 0) + group.size for group in fit.groups)
    bound = max([lower_bound(problem), *ends])
    limit = effort.memory_limit
    generator = random.Random(0)

    def pick(choices: Sequence[int]) -> int:
        # Only random() is promised to give the same stream in every version of Python.
        return choices[int(generator.random() * len(choices))]

    def excess(placed: list[int]) -> list[int]:
        return [max(at + g.size - bound, 0) for g, at in zip(fit.groups, placed, strict=True)]

    def score(placed: list[int]) -> tuple[int, int]:
        over = excess(placed)
        return max(over, default=0), sum(over)

    order = min(_starting_orders(fit), key=lambda start: score(fit.place(start)))
    best = current = fit.place(order)
    for capacity in dict.fromkeys((bound, limit)):
        if capacity is not None and bound <= capacity < bound + score(best)[0]:
            swept = place_two_ended(fit, capacity)
            rising = sorted(range(len(swept)), key=swept.__getitem__)
            if score(settled := fit.place(rising)) < score(current):
                order, current = rising, settled
            best = min(best, current, swept, key=score)
    best_score, current_score = score(best), score(current)
    stale = 0
    for _ in range(effort.max_iterations):
        must_improve = limit is not None and bound <= limit < bound + best_score[0]
        if not best_score[0] or (stale >= PATIENCE and not must_improve):
            break
        stale += 1
        mover = pick([g for g, over in enumerate(excess(current)) if over])
        for _ in range(pick(range(_LONGEST_WALK + 1))):
            mover = pick(fit.neighbours[mover] or [mover])
        place = order.index(pick(fit.neighbours[mover] or [mover]))
        trial_order = [g for g in order if g != mover]
        trial_order.insert(place, mover)
        trial = fit.place(trial_order)
        trial_score = score(trial)
        if trial_score[1] <= current_score[1]:
            order, current, current_score = trial_order, trial, trial_score
        if trial_score < best_score:
            best, best_score, stale = trial, trial_score, 0
    return fit.offsets(best)


def _starting_orders(fit: FirstFit) -> list[list[int]]:
    groups = fit.groups
    by_size = largest_first(groups)
    return [
        by_size,
        sorted(by_size, key=lambda g: groups[g].start - groups[g].stop),
        sorted(by_size, key=lambda g: (groups[g].start - groups[g].stop) * groups[g].size),
        sorted(by_size, key=lambda g: groups[g].start),
    ]
