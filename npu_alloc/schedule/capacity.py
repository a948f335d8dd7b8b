"""This module says how many bytes a plan may take in each bank, and why a plan does not fit."""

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
from .npu.chains import UNLIMITED


def usable_sram(requirements: Requirements) -> list[int]:
    """Return, for each bank of SRAM, the most bytes that the program could put there."""
    sizes = []
    for index, bank in enumerate(requirements.banks):
        if bank.area is Area.SRAM:
            tensors = (t for t, homes in requirements.homes.items() if index in homes)
            is_open_ended = bank.takes_weights or bank.reserved
            most = UNLIMITED if is_open_ended else sum(map(requirements.size, tensors))
            blocked = sum(part.stop - part.start for part in space_of(bank).blocked)
            sizes.append(most if bank.size is None else min(most, max(bank.size - blocked, 0)))
    return sizes


def allocator_goal(
    bank: Bank, size: int | None, goal: int | None, target: Target, options: Options
) -> int | None:
    """Return the bytes that the allocator should try for in a bank that has `size` to fill."""
    if bank.area is Area.SRAM and goal is not None:
        return least(size, None if goal == UNLIMITED else goal)
    return least(target.size_or_goal(bank), options.budget(bank.area.value))


def limit_sram(goal: int, pool: Pool, banks: Sequence[Bank]) -> Pool:
    """Return the pool with its banks of SRAM cut down to `goal` bytes in all. Each bank gets what
    cannot lie elsewhere, and the preferred banks get the rest as far as they can use it."""
    srams = [index for index, bank in enumerate(banks) if bank.area is Area.SRAM]

    def bound(bank: int, only_confined: bool) -> int:
        members = [n for n, choices in enumerate(pool.choices) if bank in choices]
        members = [n for n in members if len(pool.choices[n]) == 1 or not only_confined]
        return lower_bound(pool.part(bank, members))

    needs = {bank: bound(bank, only_confined=True) for bank in srams}
    spaces, spare = list(pool.spaces), max(goal - sum(needs.values()), 0)
    for bank in srams:
        size = least(spaces[bank].size, needs[bank] + spare) or 0
        spaces[bank] = replace(spaces[bank], size=size)
        if bank != srams[-1]:
            spare -= max(min(size, bound(bank, only_confined=False)) - needs[bank], 0)
    return replace(pool, spaces=tuple(spaces))


def does_not_fit(
    placement: Placement, options: Options, room: int, runtime: int
) -> DoesNotFitError:
    """Return the error that says which bank the best placement overflows, and what to do. The
    arena's size lacks the `room` that was left to the runtime, which needs `runtime` bytes."""
    region = max(placement.regions, key=lambda region: region.overflow)
    bank, live = region.ranges.bank, region.live_bytes
    assert bank.size is not None
    room, runtime = (room, max(room, runtime)) if bank.is_arena else (0, 0)
    whole = replace(bank, size=bank.size + room)
    for buffer in region.ranges.problem.buffers if room else ():
        if (start := buffer.fixed_offset) is not None and start + buffer.size > bank.size:
            return whole.too_small(
                f"TFLite Micro keeps an estimated {runtime:,} B of its own at the top of that, "
                f"where {buffer.name!r} lies from byte {start:,}. Put that lower, or leave those "
                f"bytes out of the arena, with size = {start}."
            )
    step = live.index(max(live))
    held = [buffer for buffer in region.ranges.problem.buffers if step in buffer.steps()]
    largest = max(held, key=lambda buffer: buffer.size)
    remedies = "add a memory or loosen a rule, so that tensors can lie elsewhere"
    if options.searches and options.overlaps:
        remedies = f"or {remedies}"
    else:
        remedies += ", or use HillClimb with every saving turned on"
    why = ""
    if region.lower_bound <= bank.size:
        why = f" For that schedule {explain_missed_limit(region, bank.size, options)}."
    share = f", with an estimated {runtime:,} B for TFLite Micro" * bool(runtime)
    advice = " For advice, give that size as --max Sram=SIZE instead." * (
        len(placement.working) == 1
    )
    return whole.too_small(
        f"the nearest plan needs {region.size + runtime:,} B of it{share}. The most is live at "
        f"{placement.schedule.steps[step].name}: {live[step]:,} B, of which "
        f"{largest.name!r} takes {largest.size:,} B. Raise that size, {remedies}.{why}{advice}"
    )


def explain_missed_limit(region: Region, limit: int, options: Options) -> str:
    """Say why a placement misses a limit that its live bytes allow, and what to do."""
    bound = f"the lower bound is {region.lower_bound:,} B"
    if options.optimisation_level == NO_REUSE:
        return f"{bound}; try a higher --optimisation-level"
    if region.at_least > limit:
        return (
            f"{bound}: Exact proved that this schedule cannot fit in less than "
            f"{region.at_least:,} B. Raise the limit"
        )
    if options.proves:
        clock = "" if options.time_limit is None else " and --time-limit"
        return f"{bound}, and Exact did not finish. Raise --exact-max-work{clock}"
    hill_climb = "" if options.searches else "HillClimb, or "
    return (
        f"{bound}: {options.allocator_name} is a heuristic. Try {hill_climb}"
        "--tensor-allocator Exact, which fits this schedule or proves that it cannot"
    )
