"""This module writes Vela's two CSV files, with the columns that build scripts read."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterable

from tflite_frontend.ir.passes import Pass

from ..records.plan import CompiledModel, Plan
from ..support.text import printable
from ..target.memory import Area

_PER_LAYER = (
    "Original Operator,Target,Staging Usage,Peak% (Staging),Op Cycles,Network% (cycles),NPU,"
    "MAC Count,Network% (MAC),Util% (MAC),Name"
)
_AREAS = {
    "sram": Area.SRAM,
    "dram": Area.DRAM,
    "on_chip_flash": Area.ON_CHIP_FLASH,
    "off_chip_flash": Area.OFF_CHIP_FLASH,
}


def summary_csv(compiled: CompiledModel, network: str) -> str:
    """Write the summary. As in Vela, sizes are in KiB and traffic is in bytes."""
    plan = compiled.plan
    target, performance = plan.target, plan.performance
    assert performance is not None
    used = {area: use.used for area, use in plan.memory.items()}
    seconds = performance.cycles / (target.core_clock_hz or 1)
    cache = target.arena_cache_size
    estimates = {
        "inference_time": seconds,
        "inferences_per_second": 1 / seconds if seconds else 0.0,
        "cycles_npu": sum(cost.npu_cycles for cost in performance.passes),
        "cycles_total": performance.cycles,
        **{f"{name}_total_bytes": performance.traffic(a) for name, a in _AREAS.items()},
    }
    row = {
        "experiment": "default",
        "network": _as_text(network),
        "accelerator_configuration": target.accelerator.name.title().replace("-", "_"),
        "system_config": _as_text(target.system_config),
        "memory_mode": _as_text(target.memory_mode),
        "core_clock": target.core_clock_hz,
        "arena_cache_size": (1 << target.accelerator.address_bits if cache is None else cache)
        / 1024,
        "batch_size": 1,
        **{f"{name}_memory_used": used.get(a.value, 0) / 1024 for name, a in _AREAS.items()},
        "nn_macs": plan.rewrite.macs + plan.outcome.extra_macs
        if plan.rewrite
        else sum(cost.macs for cost in performance.passes),
        **estimates,
        "estimated_columns": " ".join(estimates),
    }
    return _csv([row.keys(), row.values()])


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
        rows.append([_as_text(item.name), "NPU", *memory, *cycles, *work, _as_text(output)])
    return _csv(rows)


def _percent(part: int, whole: int) -> float:
    return round(100 * part / whole, 2) if whole else 0.0


def _csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def _as_text(name: str) -> str:
    """Keep a name from running as a formula in a spreadsheet, by a leading apostrophe."""
    return "'" * name.lstrip().startswith(("=", "+", "-", "@")) + printable(name)
