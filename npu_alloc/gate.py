"""Holds a plan to its budgets and to a baseline."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .baseline import Baseline, Tolerance, parse_tolerance, read_baseline
from .files import PathLike
from .records import Plan
from .report.as_json import settings
from .report.entries import entries, peak_step
from .report.text import amount
from .target.memory import Area


@dataclass(frozen=True, slots=True)
class Excess:
    """A memory area that uses more bytes than it may."""

    area: str
    used: int
    limit: int
    message: str

    def __str__(self) -> str:
        return self.message


def check_budgets(plan: Plan) -> list[Excess]:
    """The areas that exceed the budgets in the plan's options. Empty if all fit."""
    found = []
    for area, use in plan.memory.items():
        budget = plan.options.budget(area)
        if budget is not None and use.used > budget:
            message = (
                f"{area} is over budget by {use.used - budget:,} B: it uses "
                f"{amount(use.used, use.exact)} of {budget:,} B. {_remedy(plan, area, budget)}"
            )
            found.append(Excess(area, use.used, budget, message))
    return found


def check_baseline(
    plan: Plan, baseline: PathLike | Mapping[str, Any], tolerance: int | str = 0
) -> list[Excess]:
    """The areas that have grown since a JSON report by more than `tolerance`: "1%" or a size."""
    return growth(plan, read_baseline(baseline), parse_tolerance(tolerance))


def growth(plan: Plan, baseline: Baseline, tolerance: Tolerance) -> list[Excess]:
    found = []
    for area, use in plan.memory.items():
        before = baseline.used.get(area, 0)
        limit = before + tolerance.allowance(before)
        if use.used > limit:
            grown = use.used - before
            share = f" ({grown / before:.1%})" if before else ""
            beyond = f", {use.used - limit:,} B beyond the tolerance" if limit > before else ""
            message = (
                f"{area} grew by {grown:,} B{share}{beyond}: from {before:,} B to "
                f"{amount(use.used, use.exact)}. If that is intended, write a new baseline."
            )
            found.append(Excess(area, use.used, limit, message))
    return found


def warnings(plan: Plan, baseline: Baseline | None) -> list[str]:
    """What users should hear of, although it fails nothing."""
    found = []
    sram, size = plan.memory[Area.SRAM.value], plan.target.arena_cache_size
    if size is not None and sram.used > size:
        found.append(
            f"Sram uses {sram.used:,} B, which misses the arena cache size of {size:,} B by "
            f"{sram.used - size:,} B. That size is only a target here; to fail on it, pass "
            f"--max Sram={size}."
        )
    for area in plan.options.budgets.keys() - plan.memory.keys():
        found.append(
            f"--max {area} has no effect: this target uses only {' and '.join(plan.memory)}."
        )
    if differences := [
        f"{key} {baseline.settings[key]}, not {value}"
        for group in settings(plan).values()
        for key, value in group.items()
        if baseline and baseline.settings.get(key, value) != value
    ]:
        found.append(f"The baseline was made with {'; '.join(differences)}.")
    for area, use in plan.memory.items():
        if baseline and baseline.exact.get(area, use.exact) != use.exact:
            found.append(
                f"{area} is {'exact' if use.exact else 'an estimate'} here but not in the "
                "baseline. Flash is exact only with -o or --verify; use the same flags for both."
            )
    return [*plan.warnings, *sorted(found)]


def _remedy(plan: Plan, area: str, budget: int) -> str:
    use = plan.memory[area]
    if plan.is_precompiled:
        return "The model is compiled already; plan the original to look for a smaller one."
    if len(plan.options.budgets) > 1 and min(end.used[area] for end in plan.ends) <= budget:
        return "No plan found that meets every budget: less SRAM takes more flash. Raise either."
    if area != Area.SRAM.value:
        return "No plan found that takes less. Raise the budget, or shrink the model."
    if use.lower_bound <= budget:
        is_default = plan.options.tensor_allocator == "HillClimb"
        advice = "a higher --hillclimb-max-iterations" if is_default else "HillClimb"
        return f"No plan found, though the lower bound is {use.lower_bound:,} B; try {advice}."
    sram = plan.placement.sram
    step = peak_step(plan, sram)
    held = [entry.buffer for entry in entries(plan, sram) if entry.is_live(step)]
    largest = max(held, key=lambda buffer: buffer.size)
    return (
        f"No plan found; this is the smallest. {plan.placement.schedule.steps[step].name} holds it "
        f"up, with {sram.live_bytes[step]:,} B live, of which {largest.name!r} takes "
        f"{largest.size:,} B. Raise the budget to {use.used:,} B, or shrink the tensors there."
    )
