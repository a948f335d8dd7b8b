"""This module lists what each pass of the NPU computes and moves, for --verbose-performance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from ..records.placement import Purpose
from ..records.plan import BufferTraffic, PassCost, Performance, Plan
from ..support.text import dimensions, shortened, table
from ..target.cost.jobs import Pattern
from ..target.memory import Area
from .tradeoff import time_scope

_NAME_WIDTH = 44
_MAPS = (Purpose.FEATURE_MAP, Purpose.ROLLING, Purpose.CONSTANT)


def performance_tables(plan: Plan) -> Iterator[str]:
    if plan.performance is None:
        yield "Performance: a compiled model has no passes to list. Give the original model."
        return
    if not plan.performance.passes:
        yield "Performance: nothing runs on the NPU, and the CPU's operators are not estimated."
        return
    for section in (_work, _traffic, _buffers):
        yield from section(plan, plan.performance)
        yield ""
    bits = plan.target.accelerator.address_bits
    highest = max(region.size for region in plan.placement.regions)
    yield f"Every offset is below {highest:#x}, and fits the accelerator's {bits}-bit addresses."


def reduction(cost: PassCost) -> str:
    """Name the axes that a pass sums over: channels are inner, and rows and columns outer."""
    work = cost.work
    is_outer = work.window.taps > 1 or cost.source.operation.accumulates
    axes = ["inner"] * (work.mixes_channels and work.input_depth > 1) + ["outer"] * is_outer
    return "+".join(axes) or "pointwise"


def _work(plan: Plan, performance: Performance) -> Iterator[str]:
    yield "Work. Cycles are estimates: NPU is its own work, and Total has its waits for memory too."
    yield time_scope(plan)
    yield "A pass is pointwise, or reduces over channels (inner) or over rows and columns (outer)."
    titles = "Pass, Kind, Output, Block, Kernels, MACs, Operations, NPU, Total, Share"
    rows = [titles.split(", ")]
    figures = [
        (c.kernels, c.macs, c.operations, c.npu_cycles, c.cycles) for c in performance.passes
    ]
    for cost, counts in zip(performance.passes, figures, strict=True):
        shapes = dimensions(cost.work.output), dimensions(cost.block)
        share = f"{cost.cycles / max(performance.cycles, 1):.1%}"
        rows.append([cost.source.name, reduction(cost), *shapes, *_numbers(counts), share])
    totals = [*(sum(counts[n] for counts in figures) for n in range(4)), performance.cycles]
    rows.append(["all", "", "", "", *_numbers(totals), "100.0%"])
    yield from table(rows, "<<<<>>>>>>")


def _traffic(plan: Plan, performance: Performance) -> Iterator[str]:
    yield "Traffic in bytes, each counted as often as it moves. Weights and commands are estimates."
    yield "Staged weights are copied to SRAM once. Others are read once, and again for each stripe"
    yield "and each further block."
    rows = [
        ["", "", "Read", "", "", "Written", "", "Weights", "", "", "Tables and", ""],
        [
            *("Pass", "Memory", "contiguous", "broadcast", "strided", "contiguous", "strided"),
            *("staged", "once", "again", "commands", "All"),
        ],
    ]
    totals: dict[Area, list[int]] = {}
    for cost in performance.passes:
        areas = [area for area in Area if any(flow.area is area for flow in cost.flows)]
        for area in areas:
            sizes = _columns(cost, [flow for flow in cost.flows if flow.area is area])
            totals[area] = [a + b for a, b in zip(totals.get(area, [0] * 10), sizes, strict=True)]
            rows.append([cost.source.name * (area is areas[0]), area.value, *_numbers(sizes)])
    rows += [["all", area.value, *_numbers(sizes)] for area, sizes in totals.items()]
    yield from table(rows, "<<" + ">" * 10)


def _columns(cost: PassCost, flows: list[BufferTraffic]) -> list[int]:
    is_staged = any(flow.purpose is Purpose.WEIGHT_BUFFER for flow in cost.flows)
    maps: Counter[tuple[bool, Pattern]] = Counter()
    staged = once = again = others = 0
    for flow in flows:
        if flow.purpose in _MAPS:
            maps[flow.is_write, flow.pattern] += flow.moved
        elif flow.purpose in (Purpose.TABLE, Purpose.COMMANDS):
            others += flow.moved
        elif flow.is_write or (is_staged and flow.purpose is Purpose.WEIGHTS):
            staged += flow.moved
        else:
            once, again = once + min(flow.size, flow.moved), again + max(flow.moved - flow.size, 0)
    sizes = [maps[False, pattern] for pattern in Pattern]
    sizes += [maps[True, Pattern.CONTIGUOUS], maps[True, Pattern.STRIDED]]
    return [*sizes, staged, once, again, others, sum(flow.moved for flow in flows)]


def _buffers(plan: Plan, performance: Performance) -> Iterator[str]:
    yield "Feature maps. Reads is the bytes that the NPU reads over the tensor's own."
    tensors = plan.placement.schedule.program.tensors
    flows: dict[int, list[BufferTraffic]] = {}
    for flow in (flow for cost in performance.passes for flow in cost.flows):
        if flow.tensor is not None and flow.purpose is not Purpose.CONSTANT:
            flows.setdefault(flow.tensor, []).append(flow)
    rows = [["Tensor", "Memory", "Bytes", "Written", "Read", "Reads", ""]]
    for tensor, found in flows.items():
        size = tensors[tensor].size_bytes
        written, read = (sum(f.moved for f in found if f.is_write == way) for way in (True, False))
        rows.append(
            [
                shortened(tensors[tensor].label(tensor), _NAME_WIDTH),
                found[0].area.value,
                *_numbers((size, written, read)),
                f"{read / size:.2f}",
                "never leaves its cascade" * (found[0].purpose is Purpose.ROLLING),
            ]
        )
    yield from table(rows, "<<>>>><")


def _numbers(values: Iterable[int]) -> list[str]:
    return [f"{value:,}" if value else "-" for value in values]
