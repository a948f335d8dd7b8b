"""What to tell users where a placement is above its lower bound, or a search was cut short."""

from __future__ import annotations

from collections.abc import Iterator

from .allocators.watch import INTERRUPT, TIME_LIMIT, current_watch
from .options import NO_REUSE, Options
from .records.placement import Placement, Region
from .records.plan import Plan


def search_notes(placement: Placement, options: Options, gets_lanes: bool) -> Iterator[str]:
    """Of the placement as it was before any lanes, which are in no problem that Exact solves."""
    if (cause := current_watch().stopped_by) in (TIME_LIMIT, INTERRUPT):
        yield f"The {cause} cut a search short, so another run may give another plan."
    schedule = "this schedule, without its lanes," if gets_lanes else "this schedule"
    for region in placement.working if options.proves else ():
        title, size = region.ranges.bank.title, region.size
        if region.at_least == size > region.lower_bound:
            yield f"Exact proved that {schedule} needs all {size:,} B of {title}."
        elif size > region.lower_bound:
            yield (
                f"Exact stopped with a gap of {size - region.at_least:,} B in {title}: {schedule} "
                f"needs at least {region.at_least:,} B."
            )


def size_notes(plan: Plan) -> Iterator[str]:
    """Beside an NPU a memory's size limits the planned bytes, and the arena takes more."""
    bank = plan.terms.arena
    total = plan.placement.reserved(plan.placement.arena) + plan.runtime_bytes
    if bank.size is not None and total > bank.size:
        yield (
            f"The size of {bank.name}, {bank.size:,} B, limits only the planned bytes, and the "
            f"arena takes an estimated {total:,} B. If {bank.name} has no more than that size, "
            f"take the runtime's {plan.runtime_bytes:,} B off it."
        )


def unplaced(region: Region, limit: int, options: Options) -> str:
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
