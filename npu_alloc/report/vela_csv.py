"""This module writes Vela's two CSV files. A cell for which we have no figure stays empty."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tflite_frontend.ir.passes import Pass

from ..records.placement import Purpose
from ..records.plan import CompiledModel, Performance, Plan
from ..support.text import printable
from ..target.description import Target
from ..target.memory import Area, MemoryType, Timing

AREAS = {
    Area.SRAM: ("sram", "SRAM"),
    Area.DRAM: ("dram", "DRAM"),
    Area.ON_CHIP_FLASH: ("on_chip_flash", "On-chip Flash"),
    Area.OFF_CHIP_FLASH: ("off_chip_flash", "Off-chip Flash"),
}
"""Vela has these names for each area: in a column's, and in text."""
_PER_LAYER = (
    "Original Operator,NNG Operator,Target,Staging Usage,Peak% (Staging),Op Cycles,"
    "Network% (cycles),NPU,SRAM AC,DRAM AC,OnFlash AC,OffFlash AC,MAC Count,Network% (MAC),"
    "Util% (MAC),Name"
)
_SETTINGS = (
    *("experiment", "network", "accelerator_configuration", "system_config", "memory_mode"),
    *("core_clock", "arena_cache_size", "batch_size"),
)
_ESTIMATES = (
    *("inference_time", "inferences_per_second", "cycles_npu", "cycles_total"),
    *(f"{key}_total_bytes" for key, _ in AREAS.values()),
)
_PURPOSES = {
    "feature_map": (Purpose.FEATURE_MAP, Purpose.ROLLING, Purpose.CONSTANT),
    "weight": (Purpose.WEIGHTS, Purpose.WEIGHT_BUFFER),
}


def summary_csv(compiled: CompiledModel, network: str) -> str:
    """Write the summary of `npu-alloc`, whose sizes are those of its own report."""
    plan, figures = compiled.plan, velas_figures(compiled, network)
    used = {area: use.used for area, use in plan.memory.items()}
    macs = sum(cost.macs for cost in plan.performance.passes) if plan.performance else 0
    row = {
        **{key: figures[key] for key in _SETTINGS},
        **{f"{key}_memory_used": used.get(a.value, 0) / 1024 for a, (key, _) in AREAS.items()},
        "nn_macs": plan.rewrite.macs + plan.outcome.extra_macs if plan.rewrite else macs,
        **{key: figures[key] for key in _ESTIMATES},
        "estimated_columns": " ".join(_ESTIMATES),
    }
    return _csv([row.keys(), row.values()])


def velas_summary_csv(compiled: CompiledModel, network: str) -> str:
    row = velas_figures(compiled, network)
    return _csv([row.keys(), row.values()])


def velas_figures(compiled: CompiledModel, network: str) -> dict[str, Any]:
    """Return Vela's columns, in its order and with its meanings. One that we lack is None.

    Sizes are in KiB, traffic in bytes and bandwidths in GiB a second.
    """
    plan = compiled.plan
    target, performance = plan.target, plan.performance
    assert performance is not None
    seconds = performance.cycles / (target.core_clock_hz or 1)
    rate, cache = 1 / seconds if seconds else 0.0, target.arena_cache_size
    macs = sum(cost.operations for cost in performance.passes)
    used: Counter[Area] = Counter()
    for region in plan.placement.regions:  # Of the file, Vela counts only what the NPU reads.
        if region.ranges.memory_type is not MemoryType.PERMANENT_CPU:
            used[region.ranges.area] += region.size
    used[target.arena_area] -= plan.cpu_variable_bytes
    return {
        "experiment": "default",
        "network": network,
        "accelerator_configuration": target.accelerator.name.title().replace("-", "_"),
        "system_config": target.system_config,
        "memory_mode": target.memory_mode,
        "core_clock": target.core_clock_hz,
        "arena_cache_size": (1 << target.accelerator.address_bits if cache is None else cache)
        / 1024,
        **{f"{key}_bandwidth": _bandwidth(target, area) for area, (key, _) in AREAS.items()},
        "weights_storage_area": AREAS[target.const_area][1],
        "feature_map_storage_area": AREAS[target.arena_area][1],
        "inferences_per_second": rate,
        "batch_size": 1,
        "inference_time": seconds,
        "passes_before_fusing": None,
        "passes_after_fusing": len(performance.passes) + plan.operators["cpu"],
        **{f"{key}_memory_used": used[area] / 1024 for area, (key, _) in AREAS.items()},
        "total_original_weights": _original_weights(plan, performance),
        "total_npu_encoded_weights": None,
        **dict(pair for area in AREAS for pair in _traffic(performance, area)),
        "nn_macs": macs,
        "nn_tops": 2 * macs * rate / 1e12,
        "cycles_npu": sum(cost.npu_cycles for cost in performance.passes),
        **{
            f"cycles_{key}_access": sum(
                cost.access_cycles.get(area, 0) for cost in performance.passes
            )
            for area, (key, _) in AREAS.items()
        },
        "cycles_total": performance.cycles,
    }


def _bandwidth(target: Target, area: Area) -> float:
    timing = target.timing.get(area, Timing())
    width = target.accelerator.port_bytes * timing.ports_used
    return width * timing.clock_scale * target.core_clock_hz / (1 << 30)


def _original_weights(plan: Plan, performance: Performance) -> int:
    """Count the NPU's weights before they are encoded, which take a byte each in a model."""
    tensors = plan.placement.schedule.program.tensors
    weights = {cost.source.operation.weights for cost in performance.passes}
    return sum(tensors[tensor].elements for tensor in weights if tensor is not None)


def _traffic(performance: Performance, area: Area) -> Iterator[tuple[str, int]]:
    flows = [flow for cost in performance.passes for flow in cost.flows if flow.area is area]
    key = AREAS[area][0]
    for kind, purposes in _PURPOSES.items():
        for way, is_write in (("read", False), ("write", True)):
            moved = (f.moved for f in flows if f.purpose in purposes and f.is_write == is_write)
            yield f"{key}_{kind}_{way}_bytes", sum(moved)
    yield f"{key}_total_bytes", performance.traffic(area)


def per_layer_csv(plan: Plan) -> str:
    """Write a row for each pass of the NPU. "Staging Usage" is the SRAM live at its step."""
    assert plan.performance is not None
    costs, schedule, sram = plan.performance.passes, plan.placement.schedule, plan.placement.sram
    live: Counter[Pass] = Counter()
    for step, size in zip(schedule.steps, sram.live_bytes, strict=True):
        live |= Counter(dict.fromkeys(step.passes, size))
    peak, macs = max(sram.live_bytes, default=0), sum(cost.macs for cost in costs)
    rows: list[Iterable[object]] = [_PER_LAYER.split(",")]
    for cost in costs:
        item, most_macs = cost.source, cost.cycles * plan.target.accelerator.macs
        memory = live[item], _percent(live[item], peak)
        cycles = cost.cycles, _percent(cost.cycles, plan.performance.cycles), cost.npu_cycles
        work = cost.macs, _percent(cost.macs, macs), _percent(cost.macs, most_macs)
        output = schedule.program.tensors[item.operation.writes[0].tensor].name
        accesses = (cost.access_cycles.get(area, 0) for area in AREAS)
        rows.append([item.name, None, "NPU", *memory, *cycles, *accesses, *work, output])
    return _csv(rows)


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0


def _csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_text, row) for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """Keep a name from running as a formula in a spreadsheet, by a leading apostrophe."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)
