"""This module holds a plan to its budgets."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from ..records.findings import CYCLES, Excess
from ..records.plan import FILE, MARGIN, PADDING, RUNTIME_SHARE, Plan
from ..report.entries import largest_first, live_at, peak_step
from ..report.tradeoff import cpu_caveat
from ..schedule.capacity import explain_missed_limit
from ..support.errors import how_to_install
from ..support.text import amount, shortened
from ..target.memory import RUNTIME, Area

if TYPE_CHECKING:
    from ..records.shared import SharedPlan

_LAYERS_SHOWN = 3
_NAME_WIDTH = 48
_PARTS = {RUNTIME_SHARE: "TFLite Micro's own share", FILE: "the file", PADDING: "whole cache lines"}


class _Figures(NamedTuple):
    """These figures are one area's, for one model or for all those of a shared arena."""

    total: int
    exact: bool
    besides: Mapping[str, int]
    budget: int


def check_budgets(plan: Plan | SharedPlan) -> list[Excess]:
    """List the areas whose totals exceed the plan's budgets, and its cycles if they are over."""
    if not isinstance(plan, Plan):
        return [excess for _, excess in over_together(plan)]
    found = []
    for area, use in plan.memory.items():
        budget = plan.options.budget(area)
        if budget is not None and use.total > budget:
            figures = _Figures(use.total, use.is_total_exact, use.besides, budget)
            message = _message(plan, area, "it uses", figures)
            found.append(Excess(area, use.total, budget, message, _largest(plan, area)))
    return [*found, *_too_slow(plan)]


def over_together(shared: SharedPlan) -> Iterator[tuple[Plan, Excess]]:
    """Give each budget that the models of a shared arena miss, with the model that takes most."""
    for area, use in shared.memory.items():
        budget = shared.plans[0].options.budget(area)
        if budget is not None and use.total > budget:
            place = max(range(len(shared.plans)), key=lambda n: shared.alone[n].memory[area].total)
            plan = shared.plans[place]
            figures = _Figures(use.total, shared.is_total_exact(area), shared.besides(area), budget)
            message = _message(plan, area, "the models together use", figures)
            yield plan, Excess(area, use.total, budget, message, _largest(plan, area))
    yield from ((plan, excess) for plan in shared.plans for excess in _too_slow(plan))


def _too_slow(plan: Plan) -> Iterator[Excess]:
    limit, cycles, fastest = plan.options.max_cycles, plan.outcome.cycles, plan.ends[1]
    if limit is None or cycles is None or cycles <= limit:
        return
    remedy = f"No faster plan was found. Raise the limit to {cycles}, or shrink the model."
    if plan.is_precompiled:
        remedy = "The model is compiled already; plan the original to look for a faster one."
    elif (fastest.cycles or 0) < cycles:
        remedy = (
            f"No faster plan was found within the budgets. The fastest of all takes "
            f"{fastest.cycles:,} cycles and {fastest.total[Area.SRAM.value]:,} B of Sram in all. "
            f"Raise the limit to {cycles}, or raise the budgets."
        )
    message = (
        f"The NPU takes an estimated {cycles:,} cycles{cpu_caveat(plan)}, which is "
        f"{cycles - limit:,} over --max-cycles {limit}. {remedy}"
    )
    yield Excess(CYCLES, cycles, limit, message)


def _message(plan: Plan, area: str, subject: str, figures: _Figures) -> str:
    total, budget = figures.total, figures.budget
    if MARGIN in figures.besides:
        return (
            f"{area} may be over its budget of {budget:,} B: {subject} an estimated "
            f"{total - figures.besides[MARGIN]:,} B, and at most {total:,} B. The exact figure "
            f"needs the weight codec in Arm's Vela 5. {how_to_install('ethos-u')}"
        )
    parts = [f"{size:,} B for {_PARTS[part]}" for part, size in figures.besides.items()]
    return (
        f"{area} is over budget by {total - budget:,} B: {subject} "
        f"{amount(total, figures.exact)} of {budget:,} B"
        f"{', with ' * bool(parts)}{' and '.join(parts)}. {_remedy(plan, area, figures)}"
    )


def budget_warnings(plan: Plan) -> list[str]:
    """List the warnings about budgets, none of which fails the run."""
    found = []
    arena, size = plan.placement.arena, plan.target.arena_cache_size
    used = plan.memory[Area.SRAM.value].used if plan.target.sram_is_whole_arena else arena.size
    if size is not None and arena.ranges.area is Area.SRAM and used > size:
        found.append(
            f"{arena.ranges.bank.title} uses {used:,} B, which misses the arena cache size "
            f"of {size:,} B by {used - size:,} B. That size is only a target here; to fail "
            f"on it, pass --max Sram={size}, which holds all of the arena."
        )
    if not plan.most_file_bytes and any(r.ranges.is_estimate for r in plan.placement.constants):
        found += (
            f"npu-alloc cannot write this plan, so --max {area} is held to an estimate of the file."
            for area in plan.options.budgets.keys() & plan.target.file_areas
        )
    for area in plan.options.budgets.keys() - plan.memory.keys():
        found.append(
            f"--max {area} has no effect: this target uses only {' and '.join(plan.memory)}."
        )
    return sorted(found)


def _largest(plan: Plan, area: str) -> tuple[str, ...]:
    """Name the layers with the largest constants, if this area holds the constants."""
    from ..report.layers import layers_of  # Planning alone should not pay for this import.

    layers = layers_of(plan) if area == plan.target.const_area.value else []
    return tuple(
        f"The constants of {layer} take about {layer.constants:,} B"
        for layer in sorted(layers, key=lambda layer: -layer.constants)[:_LAYERS_SHOWN]
        if layer.constants
    )


def _remedy(plan: Plan, area: str, figures: _Figures) -> str:
    use, total, budget = plan.memory[area], figures.total, figures.budget
    if plan.is_precompiled:
        return "The model is compiled already; plan the original to look for a smaller one."
    # What this plan takes beyond its own estimate, the two ends would take as well.
    others = total - use.total + use.used - (use.estimate or use.used)
    least = min(end.total[area] for end in plan.ends) + others
    if area != Area.SRAM.value:
        if plan.options.budget(Area.SRAM.value) is not None and least <= budget:
            return (
                "No plan found that meets every budget: less SRAM takes more flash. Raise either."
            )
        return (
            f"No plan found that takes less. Raise the budget to {total:,} B, or shrink the model."
        )
    if FILE in figures.besides:
        return (
            f"No plan found that takes less in all. Raise the budget to {total:,} B, shrink the "
            "model, or keep the file in flash with another --memory-mode."
        )
    sram, options = plan.placement.sram, plan.options
    runtime = use.types[RUNTIME].used if RUNTIME in use.types else 0
    # With no NPU a placement also leaves gaps for the kernels' scratch, which the bound omits.
    gaps = plan.arena.size.largest_scratch if runtime else 0
    if sram.lower_bound + gaps <= (left := budget - (total - sram.size)):
        fewer = ", or use fewer constraints" * bool(options.stated_constraints)
        return f"No plan found, though {explain_missed_limit(sram, left, options)}{fewer}."
    step = peak_step(plan.placement)
    if not (live := live_at(plan.placement, step)):
        return f"No plan takes less, as none of that is tensors. Raise it to {total:,} B."
    largest = largest_first(live)[0].buffer
    name = shortened(largest.name, _NAME_WIDTH)
    besides = f" TFLite Micro needs {runtime:,} B besides." * bool(runtime)
    return (
        f"No plan found; this is the smallest. {plan.placement.schedule.steps[step].name} holds it "
        f"up, with {sram.live_bytes[step]:,} B live, of which '{name}' takes "
        f"{largest.size:,} B.{besides} Raise the budget to {total:,} B, or lower that peak."
    )
