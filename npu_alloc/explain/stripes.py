"""This module says why the peak on a part with no NPU runs in stripes, or does not."""

from __future__ import annotations

from collections.abc import Iterator

from tflite_frontend.ir.operations import Engine

from ..records.plan import Plan
from ..schedule.cpu.stripe_padding import row_operator
from ..target.memory import Area


def stripe_reasons(plan: Plan, step: int) -> Iterator[str]:
    program, options = plan.placement.schedule.program, plan.options
    item, own = program.passes[step], len(plan.model.tensors_by_id())
    if item.operation.engine is Engine.RUNTIME or not item.stock:
        yield "The runtime hands these tensors over whole."
    elif plan.rewrite and plan.rewrite.has_refused_plan:
        yield "A smaller plan was passed over, as it loses with some kernels. See --kernels."
    elif any(tensor >= own for tensor in item.operation.tensors):
        yield (
            "It runs in stripes. Shorter ones would add more records than they save, exceed "
            f"--max-extra-macs {options.max_extra_macs:g}, or leave another step as the peak."
        )
    elif not row_operator(item.stock, program.tensors):
        yield f"Its tensors are whole: {item.name} cannot be cut into rows."
    elif options.keep_graph or not options.cascades:
        flag = "--keep-graph" if options.keep_graph else options.what_bars_cascades
        yield f"Its tensors are whole, as {flag} allows no stripes."
    elif plan.outcome.used[Area.SRAM.value] > plan.ends[0].used[Area.SRAM.value]:
        yield "Its tensors are whole, as this plan spends bytes to save MACs."
    else:
        yield (
            "Its tensors are whole: no stripes were found that save more than their records cost, "
            f"within --max-extra-macs {options.max_extra_macs:g} and the runtime's kernels."
        )
