"""--verbose-schedule and --show-cpu-operations."""

from __future__ import annotations

from collections.abc import Iterator

from ..records import Plan
from .entries import entries, own_sram
from .text import counted, printable, table


def schedule_table(plan: Plan) -> list[str]:
    storage = {
        tensor: listed[slot.buffer].storage
        for region in plan.placement.regions
        if not region.ranges.memory_type.is_permanent
        for listed in [entries(plan, region)]
        for tensor, slot in region.ranges.slots.items()
    }
    rows = [("Step", "Engine", "SRAM live", "SRAM own", "Pass", "Output")]
    for number, step in enumerate(plan.placement.schedule.steps):
        live = f"{plan.placement.sram.live_bytes[number]:,}"
        if step.stripes:
            title = f"cascade, stripes of {counted(step.stripe_height or 0, 'row')}"
            rows.append((str(number), "NPU", live, "", title, ""))
        for item in step.passes:
            writes = item.operation.writes
            rows.append(
                (
                    "" if step.stripes else str(number),
                    item.operation.engine.value,
                    live,
                    f"{own_sram(plan, item):,}",
                    ("  " if step.stripes else "") + item.name,
                    storage.get(writes[0].tensor, "") if len(writes) == 1 else "",
                )
            )
    title = "Schedule. Live: all bytes in SRAM at that step. Own: the pass's inputs and outputs."
    return [title, *table(rows, "><>><<")]


def cpu_operator_list(plan: Plan) -> Iterator[str]:
    yield "Operators on the CPU:" + ("" if plan.cpu_operators else " none")
    for operator in plan.cpu_operators:
        yield printable(f"  {operator.name} -> {operator.output!r}")
        yield printable(f"    Reason: {operator.reason}")
