"""This module prints the default report, which fits one screen."""

from __future__ import annotations

from collections.abc import Iterator

from ..constraints.options import OVERLAPS
from ..records.placement import Region
from ..records.plan import MARGIN, AreaUse, MemoryUse, Plan
from ..support.text import counted, printable, shortened, table, wrapped
from ..target.memory import RUNTIME, Area
from .arena import KERNEL_NAMES, arena_in_short, arena_table, raw_in_short, rewrite_lines
from .board import board_lines
from .entries import largest_first, live_at, peak_step, sharing
from .interface import streaming_lines
from .tradeoff import duration, plans_table, time_scope

_PEAK_BUFFERS = 5
_NAME_WIDTH = 48


def summary(plan: Plan, lists_peak: bool = True) -> list[str]:
    """Without `lists_peak`, the peak of SRAM is left to the explanation that follows."""
    heading = f"{plan.model_name} on {plan.target.accelerator.name} ({setting(plan)})"
    if plan.is_precompiled:
        method = "Placed by the compiler that made the file, and checked between its operators"
    elif plan.is_left_to_runtime:
        method = "Left to TFLite Micro's own planner, which is replayed here"
    else:
        calls = "" if plan.rewrite else f", {counted(plan.npu_calls, 'NPU call')}"
        method = (
            f"Optimised for {plan.outcome.optimise}: {_cascades(plan)}{calls}; "
            f"{printable(plan.options.allocator_name)}'s addresses checked"
        )
        if (level := plan.options.optimisation_level) < OVERLAPS:
            method += f"; level {level} of {OVERLAPS}"
        method += "".join(f"; no {feature}" for feature in plan.options.disable)
    lines = [printable(heading), method, "", *_memory_table(plan), ""]
    for region in plan.placement.working:
        if region.size and (lists_peak or region is not plan.placement.sram):
            lines += [*_peak(plan, region), ""]
    if plan.target.sram_is_whole_arena:
        lines += [*arena_table(plan, plan.arena), ""]
    if not plan.is_precompiled and (plan.outcome.cycles or plan.ends[0].stripes or plan.front):
        lines += plans_table(plan)
    rewrites = (line for text in rewrite_lines(plan) for line in wrapped(text))
    if remarks := [*rewrites, *streaming_lines(plan), *board_lines(plan)]:
        lines += [*[""] * bool(lines[-1]), *remarks, ""]
    lines += _totals(plan)
    for note in plan.notes:
        lines += wrapped(f"Note: {note}")
    return lines


def setting(plan: Plan) -> str:
    target = plan.target
    if target.files:
        return f"{target.system_config}, {target.memory_mode}"
    return f"TFLite Micro with {KERNEL_NAMES[plan.options.kernels_on_cpu]}"


def _cascades(plan: Plan) -> str:
    outcome = plan.outcome
    if not outcome.cascades:
        return "no stripes" if plan.rewrite else "no cascades"
    spans = counted(outcome.cascades, "span" if plan.rewrite else "cascade")
    return f"{spans} in {counted(outcome.stripes, 'stripe')}"


def _memory_table(plan: Plan) -> list[str]:
    rows = [("Memory, in bytes", "Used", "Capacity", "Lower bound", "Saved by reuse", "")]
    for name, use in plan.memory.items():
        rows.append(_row(name, use, _capacity(use.used, use.capacity)))
        for bank in (r.ranges.bank for r in plan.placement.regions if r.ranges.area.value == name):
            share, label = use.types[bank.label], bank.label
            if bank.origin and not bank.is_further:
                label += f" ({bank.name})"
            capacity = _capacity(share.used, bank.size) if bank.origin else ""
            rows.append(_row(f"  {label}", share, capacity))
        if RUNTIME in use.types:
            rows.append(_row(f"  {RUNTIME}", use.types[RUNTIME], ""))
        # A total that is just the arena has a line of its own below.
        budget, arena = plan.options.budget(name), plan.arena.size.total
        if use.besides and (budget is not None or use.total != arena):
            capacity = _capacity(use.total, budget)
            rows.append((f"{name} in all", f"{use.total:,}", capacity, "", "", total_remark(use)))
    return table(rows, "<>>>><")


def total_remark(use: AreaUse) -> str:
    return "at most" if MARGIN in use.besides else "exact" if use.is_total_exact else "estimate"


def _row(name: str, use: MemoryUse, capacity: str) -> tuple[str, str, str, str, str, str]:
    saved = max(use.without_reuse - use.used, 0)
    return (
        name,
        f"{use.used:,}",
        capacity,
        f"{use.lower_bound:,}",
        f"{saved:,} ({saved / use.without_reuse:.0%})" if saved else "0",
        "exact" if use.exact else "estimate",
    )


def _capacity(used: int, capacity: int | None) -> str:
    if capacity is None:
        return "not set"
    if used > capacity:
        return f"{capacity:,} (over)"
    return f"{capacity:,} ({used / max(capacity, 1):.0%} full)"


def _peak(plan: Plan, region: Region) -> Iterator[str]:
    step = peak_step(plan.placement, region)
    name = shortened(plan.placement.schedule.steps[step].name, _NAME_WIDTH)
    area, live = region.ranges.bank.title, region.live_bytes[step]
    yield f"{area} peaks at step {step}, {name}: {live:,} B live"
    ranked = largest_first(live_at(plan.placement, step, region))
    shown = ranked if len(ranked) <= _PEAK_BUFFERS else ranked[: _PEAK_BUFFERS - 1]
    rows = [
        ("", f"{entry.buffer.size:,}", entry.storage, shortened(entry.buffer.name, _NAME_WIDTH))
        for entry in shown
    ]
    if rest := ranked[len(shown) :]:
        size = sum(entry.buffer.size for entry in rest)
        rows.append(("", f"{size:,}", f"in {len(rest)} more buffers", ""))
    shared, mood = sharing(ranked, live)
    if shared:
        growth = plan.placement.schedule.steps[step].growth
        how = "the output grows over the input" if growth and not growth.is_in_place else "in place"
        rows.append(("", f"-{shared:,}", f"{mood}: {how}", ""))
    yield from table(rows, "<><<")


def _totals(plan: Plan) -> Iterator[str]:
    """Yield the totals. The first three lines are worded as Vela's, which build scripts match."""
    total = max(sum(plan.operators.values()), 1)
    npu, cpu = plan.operators["npu"], plan.operators["cpu"]
    yield f"NPU operators = {npu} ({npu / total:.1%})"
    hint = "; --show-cpu-operations says why" if plan.fallbacks else ""
    yield f"CPU operators = {cpu} ({cpu / total:.1%}){hint}"
    sram, is_whole = plan.memory[Area.SRAM.value], plan.target.sram_is_whole_arena
    line = f"Total SRAM used {sram.used / 1024:.2f} KiB" + ("" if sram.exact else " (estimate)")
    if plan.placement.arena.ranges.area is Area.SRAM and not (is_whole or plan.target.is_raw):
        line += "; the runtime's own records and kernel scratch come on top"
    yield line
    if plan.target.is_raw:
        yield from raw_in_short(plan)
    elif not is_whole:
        yield from arena_in_short(plan.arena)
    if plan.is_precompiled and (cycles := plan.outcome.cycles):
        yield f"Its command streams take an estimated {cycles:,} cycles ({duration(plan, cycles)})"
        yield time_scope(plan)
