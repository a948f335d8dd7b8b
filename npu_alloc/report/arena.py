"""This module reports TFLite Micro's whole arena, and what was changed for a part with no NPU."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tflite_frontend.model.offline_plan import read_offline_plan

from ..records.plan import Arena, Outcome, Plan
from ..support.text import counted, table, wrapped
from ..target.tflm.builds import ANY, DSP, HELIUM, REFERENCE, ArenaSize

KERNEL_NAMES = {
    REFERENCE: "reference kernels",
    DSP: "CMSIS-NN on DSP",
    HELIUM: "CMSIS-NN on Helium",
    ANY: "any kernels",
}
_PARTS = {
    "planned": "planned tensors",
    "scratch": "kernels' scratch, beyond those",
    "persistent": "persistent records and variables",
    "start_up": "more while it allocates",
}
_SPANS_SHOWN = 6


def arena_rows(plan: Plan, arena: Arena) -> list[tuple[str, ...]]:
    """Return a heading, and a row for each part of the arena."""
    sizes = [arena.size, *filter(None, [arena.before])]
    before = "Original" if read_offline_plan(plan.model) is None else "With no plan"
    rows = [(f"Arena, with {KERNEL_NAMES[arena.kernels]}", "Bytes", before, "")]
    for key, title in (*_PARTS.items(), ("total", "in all")):
        figures = [getattr(size, key) for size in sizes]
        is_exact = key == "planned" and _is_planned_exactly(plan)
        if key != "start_up" or any(figures):
            remark = "estimate, on the safe side" if key == "total" else "estimate"
            cells = [f"{figure:,}" for figure in figures]
            rows.append((f"  {title}", cells[0], cells[-1], "exact" if is_exact else remark))
    if arena.measured and arena.measured_before:
        now, before = (f"{m.smallest:,}" for m in (arena.measured, arena.measured_before))
        rows.append(("  the least that allocates here", now, before, "measured, reference kernels"))
    return [row if arena.before else (*row[:2], row[3]) for row in rows]


def arena_table(plan: Plan, arena: Arena) -> Iterator[str]:
    yield from table(arena_rows(plan, arena), "<>><")
    yield from _remark_lines(arena)


def arena_in_short(arena: Arena) -> Iterator[str]:
    """Give the arena in one sentence, for an NPU, where the runtime's share is small."""
    size = arena.size
    parts = f"{size.planned:,} planned, ~{size.scratch:,} scratch, ~{size.persistent:,} persistent"
    parts += f", ~{size.start_up:,} while it allocates" * bool(size.start_up)
    kernels = KERNEL_NAMES[arena.kernels]
    yield from wrapped(f"Arena with {kernels}: an estimated {size.total:,} B ({parts})")
    yield from _remark_lines(arena)


def _remark_lines(arena: Arena) -> Iterator[str]:
    for remark in arena_remarks(arena):
        yield from wrapped(remark, "  ", "    ")


def arena_remarks(arena: Arena) -> Iterator[str]:
    """Say what the arena's figure may not cover: other builds of the kernels, and unknown ones."""
    if others := [f"~{size:,} B with {name}" for name, size in arena.with_others.items()]:
        yield f"This file needs {', '.join(others)}; --kernels plans for those."
    if unknown := ", ".join(arena.size.unknown):
        yield f"The needs of {unknown} are not known. Add what its kernel asks for."


def rewrite_lines(plan: Plan) -> Iterator[str]:
    if not (rewrite := plan.rewrite):
        return
    outcome, spans = plan.outcome, rewrite.spans
    if spans:
        listed = [
            f"{' to '.join(dict.fromkeys((span.first, span.last)))} in {span.stripes}"
            for span in spans[:_SPANS_SHOWN]
        ]
        listed += [counted(len(spans) - _SPANS_SHOWN, "more span")] * (len(spans) > _SPANS_SHOWN)
        yield f"Stripes: {', '.join(listed)}."
        yield (
            f"They add {counted(outcome.extra_operators, 'operator')} and "
            f"{outcome.extra_macs:,} MACs ({extra_share(plan, outcome)}); see --max-extra-macs."
        )
    if rewrite.is_reordered:
        yield "The operators run in another order."
    if rewrite.new_kernels:
        kernels = ", ".join(rewrite.new_kernels)
        yield f"The resolver now also needs: {kernels}." + " --keep-graph adds none." * bool(spans)


def extra_share(plan: Plan, outcome: Outcome) -> str:
    return f"+{outcome.extra_macs / max(plan.rewrite.macs if plan.rewrite else 0, 1):.1%}"


def raw_in_short(plan: Plan) -> Iterator[str]:
    """Say what the runtime of a raw file must provide, and what the figures leave out."""
    placement, (inputs, outputs, state) = plan.placement, plan.request.ends
    text = f"The runtime needs a scratch of {placement.arena.size:,} B"
    text += f" and a fast scratch of {placement.cache_bytes:,} B" * bool(placement.cache_bytes)
    if state:
        text += ", in which the variables must last from run to run, starting at their zero points"
    size = sum(tensor.size_bytes for tensor in (*inputs, *outputs))
    yield from wrapped(f"{text}. Any copies of the inputs and outputs, {size:,} B, come on top")


def arena_json(plan: Plan) -> dict[str, Any]:
    arena, rewrite = plan.arena, plan.rewrite
    return {
        "arena": {
            "kernels": arena.kernels,
            "exact": plan.target.is_raw,
            **_size_json(arena.size),
            "unknown": list(arena.size.unknown),
            "with_other_kernels": dict(arena.with_others),
            "measured": arena.measured and asdict(arena.measured),
            "original": arena.before
            and _size_json(arena.before)
            | {"measured": arena.measured_before and asdict(arena.measured_before)},
        },
        "rewrite": rewrite
        and {
            "offline_plan": rewrite.has_offline_plan,
            "reordered": rewrite.is_reordered,
            "spans": [asdict(span) for span in rewrite.spans],
            "macs": rewrite.macs,
            "extra_macs": plan.outcome.extra_macs,
            "extra_operators": plan.outcome.extra_operators,
            "new_kernels": list(rewrite.new_kernels),
        },
    }


def _size_json(size: ArenaSize) -> dict[str, Any]:
    return {key: getattr(size, key) for key in ("total", *_PARTS, "largest_scratch")}


def _is_planned_exactly(plan: Plan) -> bool:
    """Tell whether the planned bytes are exact. The runtime's offsets vary with its kernels."""
    bank = plan.placement.arena.ranges.bank
    return not plan.is_left_to_runtime and plan.memory[bank.area.value].types[bank.label].exact
