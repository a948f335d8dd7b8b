"""How many bytes a plan may take in each area and each bank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..allocators.banks.pool import Pool
from ..allocators.bounds import lower_bound
from ..constraints.options import NO_REUSE, Options
from ..liveness.live_ranges import space_of
from ..liveness.requirements import Requirements
from ..records.placement import Placement, Region
from ..support.errors import DoesNotFitError
from ..support.sizes import least
from ..target.description import Target
from ..target.memory import Area, Bank
from .npu.stripes import UNLIMITED


def usable_sram(requirements: Requirements) -> list[int]:
    """For each bank of SRAM in turn, the most that a program could put there."""
    sizes = []
    for place, bank in enumerate(requirements.banks):
        if bank.area is Area.SRAM:
            held = (
                requirements.size(t) for t, homes in requirements.homes.items() if place in homes
            )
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
    return least(target.size_or_goal(bank), options.budget(bank.area.value))


def limit_sram(goal: int, pool: Pool, banks: Sequence[Bank]) -> Pool:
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
        why = f" For that schedule {explain_missed_limit(region, bank.size, options)}."
    return DoesNotFitError(
        f"no plan found that fits the memories: {bank.sized_by} gives {bank.name} "
        f"{bank.size:,} B, and the nearest plan needs {region.size:,} B "
        f"of it. The most is live at {placement.schedule.steps[step].name}: {live[step]:,} B, of "
        f"which {largest.name!r} takes {largest.size:,} B. "
        f"{', '.join(remedies[:-1])}, or {remedies[-1]}.{why}"
    )


def explain_missed_limit(region: Region, limit: int, options: Options) -> str:
    """For a limit that the live bytes allow, and the placement misses: why, and what to do."""
    bound = f"the lower bound is {region.lower_bound:,} B"
    if options.optimisation_level == NO_REUSE:
        return f"{bound}; try a higher --optimisation-level"
    if region.at_least > limit:
        return (
            f"{bound}: Exact proved that this schedule cannot fit in less than "
            f"{region.at_least:,} B. Raise the limit"
        )
    if options.proves:
        clock = " and --time-limit" * (options.time_limit is not None)
        return f"{bound}, and Exact did not finish. Raise --exact-max-work{clock}"
    sooner = "" if options.searches else "HillClimb, or "
    return (
        f"{bound}: {options.allocator_name} is a heuristic. Try {sooner}"
        "--tensor-allocator Exact, which fits this schedule or proves that it cannot"
    )
