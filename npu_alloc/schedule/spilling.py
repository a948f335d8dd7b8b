"""Moves tensors out of a dedicated cache, into the arena, until the rest fit."""

from __future__ import annotations

from dataclasses import replace

from ..allocators.bounds import live_bytes
from ..records import LiveRanges, Placement, Schedule
from .placing import Placer


def fit_cache(schedule: Schedule, placer: Placer, limit: int) -> Placement:
    """Each round spills something, and an empty cache always fits."""
    while True:
        _, cache = placer.ranges(schedule)
        spilled = _over_the_limit(cache, len(schedule.steps), limit)
        if not spilled:
            placement = placer.place(schedule)
            offsets, buffers = placement.sram.offsets, cache.problem.buffers
            spilled = {
                tensor
                for tensor, slot in cache.slots.items()
                if offsets[slot.buffer] + buffers[slot.buffer].size > limit
            }
            if not spilled:
                return placement
        schedule = replace(schedule, cached=schedule.cached - spilled)


def _over_the_limit(cache: LiveRanges, steps: int, limit: int) -> set[int]:
    """At each step that is too full: the smallest tensor that is enough, or else the largest.

    Rolling buffers go last, because a cascade is there to keep them on the chip.
    """
    buffers = cache.problem.buffers
    live = live_bytes(cache.problem, steps)
    crowds: dict[int, list[int]] = {step: [] for step in range(steps) if live[step] > limit}
    lives = {
        tensor: [n for span in buffers[slot.buffer].lifetime for n in range(span.start, span.stop)]
        for tensor, slot in cache.slots.items()
    }
    for tensor, life in lives.items():
        for step in crowds.keys() & life:
            crowds[step].append(tensor)
    sizes = {tensor: buffers[slot.buffer].size for tensor, slot in cache.slots.items()}
    spilled: set[int] = set()
    for step, crowd in crowds.items():
        while (excess := live[step] - limit) > 0:
            left = [tensor for tensor in crowd if tensor not in spilled]
            left = [t for t in left if not cache.slots[t].rolling_rows] or left
            enough = [tensor for tensor in left if sizes[tensor] >= excess]
            victim = (
                min(enough, key=sizes.__getitem__) if enough else max(left, key=sizes.__getitem__)
            )
            spilled.add(victim)
            for n in lives[victim]:
                live[n] -= sizes[victim]
    return spilled
