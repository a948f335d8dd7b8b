"""How many bytes a plan may take in each area and each bank."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..allocators.bounds import lower_bound
from ..allocators.pool import Pool
from ..errors import DoesNotFitError
from ..liveness.demands import Demands
from ..liveness.working import space_of
from ..options import Options
from ..records.placement import Placement
from ..shortfalls import unplaced
from ..sizes import least
from ..target.description import Target
from ..target.memory import Area, Bank
from .stripes import UNLIMITED


def capacity(area: Area, banks: Iterable[Bank], target: Target, options: Options) -> int | None:
    """The tightest of the area's budget and the sizes of its memories together."""
    sizes = [_wished(bank, target) for bank in banks if bank.area is area]
    is_sized = sizes and None not in sizes and area is not target.const_area
    return least(options.budget(area.value), sum(filter(None, sizes)) if is_sized else None)


def usable_sram(demands: Demands) -> list[int]:
    """For each bank of SRAM in turn, the most that a program could put there."""
    sizes = []
    for place, bank in enumerate(demands.banks):
        if bank.area is Area.SRAM:
            held = (demands.size(t) for t, homes in demands.homes.items() if place in homes)
            most = UNLIMITED if bank.takes_weights or bank.reserved else sum(held)
            blocked = sum(span.stop - span.start for span in space_of(bank).blocked)
            sizes.append(most if bank.size is None else min(most, max(bank.size - blocked, 0)))
    return sizes


def aim_for(
    bank: Bank, size: int | None, goal: int | None, target: Target, options: Options
) -> int | None:
    """What the allocator should try hard for in a bank, of which it may fill `size` bytes."""
    if bank.area is Area.SRAM and goal is not None:
        return least(size, None if goal == UNLIMITED else goal)
    return least(_wished(bank, target), options.budget(bank.area.value))


def shares_of(goal: int, pool: Pool, banks: Sequence[Bank]) -> Pool:
    """The pool with its SRAM cut down to `goal` bytes in all. Each bank gets what cannot lie
    elsewhere, and the preferred ones get the rest as far as they can use it."""
    places = [place for place, bank in enumerate(banks) if bank.area is Area.SRAM]

    def bound(place: int, is_confined: bool) -> int:
        members = [
            index
            for index, choices in enumerate(pool.choices)
            if place in choices and (len(choices) == 1 or not is_confined)
        ]
        return lower_bound(pool.part(place, members))

    needs = {place: bound(place, True) for place in places}
    spaces, left = list(pool.spaces), max(goal - sum(needs.values()), 0)
    for place in places:
        size = least(spaces[place].size, needs[place] + left) or 0
        spaces[place] = replace(spaces[place], size=size)
        if place != places[-1]:
            left -= max(min(size, bound(place, False)) - needs[place], 0)
    return replace(pool, spaces=tuple(spaces))


def does_not_fit(placement: Placement, options: Options) -> DoesNotFitError:
    """For the placement that came nearest."""
    region = max(placement.regions, key=lambda region: region.overflow)
    bank, live = region.ranges.bank, region.live_bytes
    step = live.index(max(live))
    held = [buffer for buffer in region.ranges.problem.buffers if step in buffer.steps()]
    largest = max(held, key=lambda buffer: buffer.size)
    remedies = [
        "Raise that size",
        "add a memory or loosen a rule, so that tensors can lie elsewhere",
    ]
    if not (options.searches and options.overlaps):
        remedies.append("use HillClimb with every saving turned on")
    why = ""
    if bank.size is not None and region.lower_bound <= bank.size:
        why = f" For that schedule {unplaced(region, bank.size, options)}."
    return DoesNotFitError(
        f"no plan found that fits the memories: {bank.sized_by} gives {bank.name} "
        f"{bank.size:,} B, and the nearest plan needs {region.size:,} B "
        f"of it. The most is live at {placement.schedule.steps[step].name}: {live[step]:,} B, of "
        f"which {largest.name!r} takes {largest.size:,} B. "
        f"{', '.join(remedies[:-1])}, or {remedies[-1]}.{why}"
    )


def _wished(bank: Bank, target: Target) -> int | None:
    """Without a dedicated cache, the arena cache size is a target for the arena."""
    is_aimed = bank.is_arena and not target.has_dedicated_cache
    return least(bank.size, target.arena_cache_size if is_aimed else None)
