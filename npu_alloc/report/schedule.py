"""This module prints --verbose-schedule and --show-cpu-operations."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass

from ..records.plan import Plan
from ..support.text import counted, dimensions, printable, table
from .entries import own_bytes, peak_step, storage

_PEAK, _CASCADE, _CPU, _RESET = "\x1b[1;31m", "\x1b[36m", "\x1b[33m", "\x1b[0m"


def schedule_table(plan: Plan, colour: bool) -> Iterator[str]:
    """List every step and pass. In colour, the peak is red, a cascade cyan and the CPU yellow."""
    yield "Schedule. Live: all bytes in SRAM at that step. Own: the pass's inputs and outputs."
    titles = "Step, Engine, SRAM live, SRAM own, Pass, Stripes, Inputs, Output, Weight buffer"
    rows, styles, notes = [titles.split(", ")], [""], {}
    peak = peak_step(plan.placement)
    for number, step in enumerate(plan.placement.schedule.steps):
        live, engine = (
            f"{plan.placement.sram.live_bytes[number]:,}",
            step.passes[0].operation.engine,
        )
        style = _CASCADE if step.stripes else _CPU if engine is Engine.CPU else ""
        counts = Counter(stripe.position for stripe in step.stripes)
        if step.stripes:
            notes[len(rows)] = _cascade(step)
            rows.append([str(number), "NPU", live, "", "", "", "", "", ""])
        for position, item in enumerate(step.passes):
            first = ["", ""] if step.stripes else [str(number), engine.value]
            name = ("  " if step.stripes else "") + item.name
            stripes = f"{counts[position]:,}" if step.stripes else ""
            own = f"{own_bytes(plan, item):,}"
            rows.append([*first, live, own, name, stripes, *_data(plan, item)])
        styles += [_PEAK if number == peak else style] * (len(rows) - len(styles))
    lines = table(rows, "><>><><<<")
    for at, (line, style) in enumerate(zip(lines, styles, strict=True)):
        if at in notes:
            line = line.ljust(lines[0].index("Pass")) + notes[at]
        yield f"{style}{line}{_RESET}" if colour and style else line


def _cascade(step: CascadedPass) -> str:
    text = f"cascade, stripes of {counted(step.stripe_height or 0, 'row')}"
    text += ", from the bottom up" * step.is_upward
    if turns := sum(len(group) for group in step.sharing if len(group) > 1):
        text += f"; {turns} tensors take turns in buffers"
    if step.slices:
        text += f"; {len(step.slices)} passes work in channel slices"
    if halos := sum(bool(part.halo) for part in step.parts.values()):
        text += f"; {counted(halos, 'halo store')}"
    if step.growth:
        text += f"; its output may overwrite {step.growth.shared:,} B of its input"
    return text


def _data(plan: Plan, item: Pass) -> tuple[str, str, str]:
    schedule, operation = plan.placement.schedule, item.operation
    tensors, output, weights = schedule.program.tensors, "", ""
    inputs = (
        dimensions(view.shape if operation.engine is Engine.NPU else tensors[view.tensor].shape)
        for view in operation.reads
        if not tensors[view.tensor].is_constant
    )
    for region in plan.placement.regions if len(operation.writes) == 1 else ():
        if slot := region.ranges.slots.get(operation.writes[0].tensor):
            output = storage(tensors[operation.writes[0].tensor], slot)
    if staging := schedule.staged.get(item):
        weights = f"{staging.size:,} B"
        weights += f", slices of {staging.slice_channels}" * bool(staging.slice_channels)
        weights += ", filled early" * staging.is_early + ", in a lane" * staging.in_lane
    return ", ".join(inputs), output, weights


def cpu_operator_list(plan: Plan) -> Iterator[str]:
    yield "Operators on the CPU:" + ("" if plan.cpu_operators else " none")
    for operator in plan.cpu_operators:
        yield printable(f"  {operator.name} -> {operator.output!r}")
        yield printable(f"    Reason: {operator.reason}")
