"""This module gives the page's script what it draws. A span is a half-open pair of passes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from ...allocators.problem import Buffer, Offsets, Problem, common_intervals
from ...records.placement import Purpose, Region
from ...records.plan import Outcome, Plan
from ...support.text import printable
from ...target.memory import RUNTIME, Area
from ..entries import Entry, entries, own_sram, peak_step, storage, time_axis
from ..tradeoff import flag_for

_KINDS = {
    Purpose.FEATURE_MAP: "tensor",
    Purpose.ARENA: "tensor",
    Purpose.ROLLING: "rolling",
    Purpose.VARIABLE: "state",
    Purpose.WEIGHT_BUFFER: "weights",
    Purpose.WEIGHTS: "weights",
}


def drawing_data(plan: Plan, front: Sequence[Outcome]) -> dict[str, Any]:
    placement = plan.placement
    steps = placement.schedule.steps
    edges = [0, *accumulate(len(step.passes) for step in steps)]
    regions = sorted(placement.regions, key=lambda region: region.ranges.area is not Area.SRAM)
    return {
        "passes": [
            {
                "name": printable(item.name),
                "engine": item.operation.engine.value,
                "step": number,
                "own": own_sram(plan, item),
            }
            for number, step in enumerate(steps)
            for item in step.passes
        ],
        "steps": [
            {"start": edges[n], "stop": edges[n + 1], "live": live, "rows": step.stripe_height}
            for n, (step, live) in enumerate(zip(steps, placement.sram.live_bytes, strict=True))
        ],
        "axis": [round(time, 5) for time in time_axis(placement)],
        "peak": peak_step(placement),
        "limit": _limit(plan, placement.sram),
        "memories": [_memory(plan, region, edges) for region in regions],
        "macs": plan.rewrite and plan.rewrite.macs,
        "front": [_point(plan, front, outcome) for outcome in front],
        "plan": _point(plan, front, plan.outcome),
    }


def _limit(plan: Plan, region: Region) -> dict[str, Any] | None:
    """Return the line that is drawn across a map. SRAM in one piece gets its area's limit."""
    if region is not plan.placement.sram:
        size = region.ranges.bank.size
        return None if size is None else {"bytes": size, "name": "size"}
    use, budget = plan.memory[Area.SRAM.value], plan.options.budget(Area.SRAM.value)
    if (limit := use.capacity) is None:
        return None
    if budget is not None and (left := budget - (use.total - use.used)) < limit:
        return {"bytes": max(left, 0), "name": "budget for planned bytes"}
    names = {plan.target.arena_cache_size: "arena cache size", budget: "budget"}
    name = names.get(limit, "size")
    if runtime := use.types.get(RUNTIME):
        left = max(limit - runtime.used, 0)
        return {"bytes": left, "name": f"{name}, less the runtime's share", "whole": [limit, name]}
    return {"bytes": limit, "name": name}


def _memory(plan: Plan, region: Region, edges: Sequence[int]) -> dict[str, Any]:
    placement, bank = plan.placement, region.ranges.bank
    listed, ranges = entries(placement, region), region.ranges
    return {
        "name": f"{bank.area.value} ({bank.name if bank.origin else bank.label})",
        "title": bank.title,
        "limit": _limit(plan, region),
        "size": region.size,
        "exact": not ranges.is_estimate,
        "peak": None if ranges.memory_type.is_permanent else peak_step(placement, region),
        "buffers": [_buffer(entry, edges, ranges.memory_type.is_permanent) for entry in listed],
        "shared": list(shared_parts(ranges.problem, region.offsets, edges)),
    }


def _buffer(entry: Entry, edges: Sequence[int], is_constant: bool) -> dict[str, Any]:
    """Describe a buffer. A constant is encoded, so its type and shape are left out."""
    return {
        "name": printable(entry.buffer.name),
        "purpose": entry.purpose.value,
        "kind": _KINDS.get(entry.purpose, "other"),
        "offset": entry.offset,
        "size": entry.buffer.size,
        "spans": [[edges[span.start], edges[span.stop]] for span in entry.buffer.lifetime],
        "tensors": [
            [printable(tensor.name), storage(tensor, slot), entry.offset + slot.offset]
            for tensor, slot in entry.tensors
            if not is_constant
        ],
    } | windows_of(entry.buffer, edges)


def windows_of(buffer: Buffer, edges: Sequence[int] | Mapping[int, int]) -> dict[str, Any]:
    windows = [
        [edges[w.steps.start], edges[w.steps.stop], w.held.start, w.held.stop - w.held.start]
        for w in buffer.windows
    ]
    return {"windows": windows} if windows else {}


def shared_parts(
    problem: Problem, offsets: Offsets, edges: Sequence[int] | Mapping[int, int]
) -> Iterator[dict[str, Any]]:
    """Yield the rectangles that two buffers share, which only an `Overlap` allows."""
    pairs = (sorted((o.first, o.second)) for o in problem.overlaps)
    for pair in dict.fromkeys(map(tuple, pairs)):
        low = max(offsets[index] for index in pair)
        high = min(offsets[index] + problem.buffers[index].size for index in pair)
        for both in common_intervals(*(problem.buffers[index].lifetime for index in pair)):
            if low < high:
                span = [edges[both.start], edges[both.stop]]
                yield {"buffers": pair, "span": span, "offset": low, "size": high - low}


def _point(plan: Plan, front: Sequence[Outcome], outcome: Outcome) -> dict[str, Any]:
    others = {area: size for area, size in outcome.used.items() if area != Area.SRAM.value}
    return {
        "sram": outcome.used[Area.SRAM.value],
        "flag": flag_for(plan, front, outcome),
        "cost": outcome.extra_macs if outcome.cycles is None else outcome.cycles,
        "stripes": outcome.stripes,
        "others": others,
    }
