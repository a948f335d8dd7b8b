"""Moves tensors out of a dedicated cache, into the arena, until the rest fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from tflite_frontend.cascades import CascadedPass

from ..allocators.bounds import live_bytes
from ..records import LiveRanges, Placement, Purpose, Schedule
from .placing import Placer


def fit_cache(
    schedule: Schedule, placer: Placer, twins: Mapping[CascadedPass, CascadedPass], limit: int
) -> Placement:
    """Each round takes out some buffers, and an empty cache always fits."""
    while True:
        _, cache = placer.ranges(schedule)
        spilled = _over_the_limit(cache, len(schedule.steps), limit)
        if not spilled:
            placement = placer.place(schedule, limit, twins, is_quick=True)
            placings = enumerate(zip(placement.sram.offsets, cache.problem.buffers, strict=True))
            spilled = {n for n, (at, buffer) in placings if at + buffer.size > limit}
            if not spilled:
                return placement
        schedule = _without(schedule, cache, spilled)


def _without(schedule: Schedule, cache: LiveRanges, buffers: Collection[int]) -> Schedule:
    spilled = {tensor for tensor, slot in cache.slots.items() if slot.buffer in buffers}
    staged = {
        item: staging
        for item, staging in schedule.staged.items()
        if cache.weight_buffers[item] not in buffers
    }
    return replace(schedule, cached=schedule.cached - spilled, staged=staged)


def _over_the_limit(cache: LiveRanges, steps: int, limit: int) -> set[int]:
    """At each step that is too full: the smallest buffer that is enough, or else the largest.

    Rolling buffers go last, because a cascade is there to keep them on the chip.
    """
    buffers = cache.problem.buffers
    live = live_bytes(cache.problem, steps)
    crowds: dict[int, list[int]] = {step: [] for step in range(steps) if live[step] > limit}
    lives = [buffer.steps() for buffer in buffers]
    for index, life in enumerate(lives):
        for step in crowds.keys() & life:
            crowds[step].append(index)
    sizes = [buffer.size for buffer in buffers]
    spilled: set[int] = set()
    for step, crowd in crowds.items():
        while (excess := live[step] - limit) > 0:
            left = [index for index in crowd if index not in spilled]
            left = [n for n in left if cache.purposes[n] is not Purpose.ROLLING] or left
            enough = [index for index in left if sizes[index] >= excess]
            victim = (
                min(enough, key=sizes.__getitem__) if enough else max(left, key=sizes.__getitem__)
            )
            spilled.add(victim)
            for n in lives[victim]:
                live[n] -= sizes[victim]
    return spilled
