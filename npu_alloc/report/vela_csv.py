"""The summary CSV, with those of Vela's columns that build scripts read."""

from __future__ import annotations

import csv
import io

from ..records import CompiledModel
from ..target.memory import Area
from .text import printable

_AREAS = {
    "sram": Area.SRAM,
    "dram": Area.DRAM,
    "on_chip_flash": Area.ON_CHIP_FLASH,
    "off_chip_flash": Area.OFF_CHIP_FLASH,
}


def summary_csv(compiled: CompiledModel, network: str) -> str:
    """As in Vela, sizes are KiB and traffic is bytes."""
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
    text = io.StringIO()
    csv.writer(text).writerows([row.keys(), row.values()])
    return text.getvalue()


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula, unless an apostrophe leads."""
    return "'" * name.lstrip().startswith(("=", "+", "-", "@")) + printable(name)
