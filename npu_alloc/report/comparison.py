"""This module compares one model on every accelerator, in one table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..records.plan import Plan
from ..support.text import printable, table
from ..target.memory import Area
from .verdicts import CYCLES_LEGEND, figure


def comparison_table(plans: Sequence[Plan], refused: Mapping[str, str]) -> str:
    """`refused` gives the reason for each accelerator that has no plan."""
    areas = [area.value for area in Area if any(area.value in plan.memory for plan in plans)]
    rows = [
        ("Accelerator", "System config", "Memory mode", "Optimised", *areas, "Cycles", "NPU", "CPU")
    ]
    for plan in plans:
        target = plan.target
        uses = (plan.memory.get(area) for area in areas)
        rows.append(
            (
                target.accelerator.name,
                target.system_config,
                target.memory_mode,
                plan.outcome.optimise,
                *(figure(use.used, use.exact) if use else "-" for use in uses),
                f"~{plan.outcome.cycles:,}" if plan.outcome.cycles else "-",
                str(plan.operators["npu"]),
                str(plan.operators["cpu"]),
            )
        )
    lines = [
        printable(f"{plans[0].model_name} on every accelerator"),
        "",
        *table(rows, "<<<<" + ">" * (len(areas) + 3)),
        "",
        "Sizes are bytes, and ~ marks an estimate. NPU and CPU count the model's operators.",
        CYCLES_LEGEND,
        *["For cpu, Sram is TFLite Micro's whole arena; for the others, its planned bytes."]
        * any(plan.rewrite is not None for plan in plans),
    ]
    for reason in dict.fromkeys(refused.values()):
        names = ", ".join(name for name in refused if refused[name] == reason)
        lines += ["", f"No plan for {names}:", printable(f"  {reason}")]
    return "\n".join(lines) + "\n"
