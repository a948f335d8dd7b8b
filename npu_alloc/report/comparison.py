"""One model on every accelerator, in one table."""

from __future__ import annotations

from collections.abc import Sequence

from ..records import Plan
from ..target.memory import Area
from .text import printable, table


def comparison_table(plans: Sequence[Plan]) -> str:
    areas = [area.value for area in Area if any(area.value in plan.memory for plan in plans)]
    rows = [("Accelerator", "System config", "Memory mode", "Optimised", *areas, "NPU", "CPU")]
    for plan in plans:
        target = plan.target
        uses = (plan.memory.get(area) for area in areas)
        rows.append(
            (
                target.accelerator.name,
                target.system_config,
                target.memory_mode,
                plan.outcome.optimise,
                *(f"{'' if use.exact else '~'}{use.used:,}" if use else "-" for use in uses),
                str(plan.operators["npu"]),
                str(plan.operators["cpu"]),
            )
        )
    lines = [
        printable(f"{plans[0].model_name} on every accelerator"),
        "",
        *table(rows, "<<<<" + ">" * (len(areas) + 2)),
        "",
        "Sizes are bytes, and ~ marks an estimate. NPU and CPU count the model's operators.",
    ]
    return "\n".join(lines) + "\n"
