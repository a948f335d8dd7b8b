"""Holds a plan to its budgets."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..records.findings import Excess
from ..records.plan import Plan
from ..report.entries import largest_first, live_at, peak_step
from ..report.text import amount
from ..shortfalls import unplaced
from ..target.memory import RUNTIME, Area

if TYPE_CHECKING:
    from ..records.shared import SharedPlan

_LAYERS_SHOWN = 3


def check_budgets(plan: Plan | SharedPlan) -> list[Excess]:
    """The areas that exceed the budgets in the plan's options. Empty if all fit."""
    if not isinstance(plan, Plan):
        return [excess for one in plan.plans for excess in check_budgets(one)] + over_together(plan)
    found = []
    for area, use in plan.memory.items():
        budget = plan.options.budget(area)
        if budget is not None and use.used > budget:
            message = (
                f"{area} is over budget by {use.used - budget:,} B: it uses "
                f"{amount(use.used, use.exact)} of {budget:,} B. {_remedy(plan, area, budget)}"
            )
            found.append(Excess(area, use.used, budget, message, _largest(plan, area)))
    return found


def over_together(shared: SharedPlan) -> list[Excess]:
    """The budgets that each model of a shared arena meets, but not all of them together."""
    found = []
    for area, use in shared.memory.items():
        budget = shared.plans[0].options.budget(area)
        if (
            budget is not None
            and max(p.memory[area].used for p in shared.plans) <= budget < use.used
        ):
            message = (
                f"{area} is over budget by {use.used - budget:,} B: the models together use "
                f"{amount(use.used, use.exact)} of {budget:,} B. Raise the budget, or shrink one."
            )
            found.append(Excess(area, use.used, budget, message))
    return found


def budget_warnings(plan: Plan) -> list[str]:
    """What users should hear of, although it fails nothing."""
    found = []
    arena, size = plan.placement.arena, plan.target.arena_cache_size
    used = arena.size if plan.target.has_npu else plan.memory[Area.SRAM.value].used
    if size is not None and arena.ranges.area is Area.SRAM and used > size:
        found.append(
            f"{arena.ranges.bank.title} uses {used:,} B, which misses the arena cache size "
            f"of {size:,} B by {used - size:,} B. That size is only a target here; to fail "
            f"on it, pass --max Sram={size}."
        )
    for area in plan.options.budgets.keys() - plan.memory.keys():
        found.append(
            f"--max {area} has no effect: this target uses only {' and '.join(plan.memory)}."
        )
    return sorted(found)


def _largest(plan: Plan, area: str) -> tuple[str, ...]:
    """Of the constants, if that area holds them."""
    from ..layers import layers_of  # Planning alone should not pay for this import.

    layers = layers_of(plan) if area == plan.target.const_area.value else []
    return tuple(
        f"The constants of {layer} take about {layer.constants:,} B"
        for layer in sorted(layers, key=lambda layer: -layer.constants)[:_LAYERS_SHOWN]
        if layer.constants
    )


def _remedy(plan: Plan, area: str, budget: int) -> str:
    use = plan.memory[area]
    if plan.is_precompiled:
        return "The model is compiled already; plan the original to look for a smaller one."
    if len(plan.options.budgets) > 1 and min(end.used[area] for end in plan.ends) <= budget:
        return "No plan found that meets every budget: less SRAM takes more flash. Raise either."
    if area != Area.SRAM.value:
        return "No plan found that takes less. Raise the budget, or shrink the model."
    sram, options = plan.placement.sram, plan.options
    runtime = use.types[RUNTIME].used if RUNTIME in use.types else 0
    if use.lower_bound <= budget:
        others = ", or use fewer constraints" * bool(options.stated)
        return f"No plan found, though {unplaced(sram, budget - runtime, options)}{others}."
    step = peak_step(plan.placement)
    if not (live := live_at(plan.placement, step)):
        return f"No plan takes less, as none of that is tensors. Raise it to {use.used:,} B."
    largest = largest_first(live)[0].buffer
    besides = f" TFLite Micro needs {runtime:,} B besides." * bool(runtime)
    return (
        f"No plan found; this is the smallest. {plan.placement.schedule.steps[step].name} holds it "
        f"up, with {sram.live_bytes[step]:,} B live, of which {largest.name!r} takes "
        f"{largest.size:,} B.{besides} Raise the budget to {use.used:,} B, or shrink the tensors "
        "there."
    )
