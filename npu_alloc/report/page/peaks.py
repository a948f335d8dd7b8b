"""This module explains the peak of each memory, in rows that add up to its figure."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tflite_frontend.ir.operations import Engine

from ...records.findings import Explanation, Holder
from ...records.placement import Purpose, Region
from ...records.plan import Plan
from ...support.text import counted, shortened
from ...target.memory import Area
from ..entries import Entry, largest_first, live_at, peak_step, sharing
from ..explanation import Part, headline, next_peaks, parts_of
from ..verdicts import figure
from .drawing import memory_name
from .frame import amount, amounts, section
from .markup import Content, Html, grid, tag

_NAME_WIDTH = 41
_ROWS_OPEN, _ROWS_LISTED = 8, 200
_RAISED = " TFLite Micro takes the cache for a tensor, so the arena must be as large as that."


def peak_sections(plan: Plan, found: Explanation, of: str = "") -> Iterator[Html]:
    """Explain SRAM, and then each other memory that a run writes. `of` may name the model."""
    sram, live = Area.SRAM.value, live_at(plan.placement, found.step)
    use = plan.memory[sram]
    parts = parts_of(plan, found.composition)
    yield section(
        f"The peak of {sram}{of}",
        tag("p", headline(plan, found)),
        ledger(found.holders, live, found.peak.sram_bytes, found.step),
        breakdown(f"Where the bytes of {sram} go", parts, use.exact) if parts else None,
        tag("p", " ".join(found.cascade)),
        tag("p", " ".join(next_peaks(found))),
        class_="peak",
    )
    for region in plan.placement.working:
        if region.size and region.ranges.area is not Area.SRAM:
            yield _spilled(plan, region, of)


def ledger(holders: Sequence[Holder], held: Sequence[Entry], live: int, step: int) -> Content:
    """List a step's buffers, which `holders` describe, in rows that add up to its live bytes."""
    if not holders:
        return None
    rows = [
        amount(
            f"{holder.size:,} B",
            tag("span", shortened(holder.name, _NAME_WIDTH), title=holder.name),
            "; ".join(filter(None, (holder.storage, holder.reason))),
        )
        for holder in holders[:_ROWS_LISTED]
    ]

    def others(start: int) -> tuple[str, str]:
        rest = holders[start:]
        return f"{sum(one.size for one in rest):,} B", f"in {counted(len(rest), 'more buffer')}"

    if holders[_ROWS_LISTED:]:
        rows.append(amount(*others(_ROWS_LISTED)))
    if len(folded := rows[_ROWS_OPEN:]) > 1:
        size, text = others(_ROWS_OPEN)
        rows[_ROWS_OPEN:] = [amount(size, tag("details", tag("summary", text), amounts(folded)))]
    saved, mood = sharing(held, live)
    if saved:
        rows.append(amount(f"{-saved:,} B", f"{mood} between them"))
    return amounts([*rows, amount(f"{live:,} B", f"live at step {step}", class_="sum")])


def breakdown(title: str, parts: Sequence[Part], is_exact: bool) -> Html:
    """Build a table of the parts that take any bytes, and of their sum."""
    rows: list[tuple[Content, str]] = [
        (tag("span", part.name, title=part.meaning), figure(part.size, part.exact))
        for part in parts
        if part.size
    ]
    rows.append(("together", figure(sum(part.size for part in parts), is_exact)))
    return grid((title, "Bytes"), rows, "<>", class_="sums")


def _spilled(plan: Plan, region: Region, of: str) -> Html:
    placement, bank, area = plan.placement, region.ranges.bank, region.ranges.area.value
    step, use = peak_step(placement, region), plan.memory[area]
    live, peak = largest_first(live_at(placement, step, region)), region.live_bytes[step]
    passes = placement.schedule.program.passes
    seen = {t for p in passes if p.operation.engine is not Engine.NPU for t in p.operation.tensors}
    holders = [Holder(e.buffer.name, e.buffer.size, e.storage, _why(plan, e, seen)) for e in live]
    parts = [
        Part("live at the peak", peak),
        Part("free at the peak", region.size - peak),
        Part("up to the size of the cache", raised := placement.reserved(region) - region.size),
    ]
    constants = {one.ranges.bank.label for one in placement.constants}
    parts += (
        Part(f"constants, as {label}" if label in constants else label, other.used, other.exact)
        for label, other in use.types.items()
        if label != bank.label
    )
    what = "The arena" if bank.is_arena else bank.name
    return section(
        f"The peak of {memory_name(bank)}{of}",
        tag(
            "p",
            f"{what} lies in {area}, and takes {placement.reserved(region):,} B: the peak is at "
            f"{placement.schedule.steps[step].name}, with {peak:,} B live.",
            _RAISED if raised else None,
        ),
        ledger(holders, live, peak, step),
        breakdown(f"Where the bytes of {area} go", parts, use.exact),
        class_="peak",
    )


def _why(plan: Plan, entry: Entry, seen: set[int]) -> str:
    """Say why a buffer is not in SRAM. The CPU or the application uses the `seen` tensors."""
    sram = plan.memory[Area.SRAM.value]
    if entry.purpose in (Purpose.ARENA, Purpose.RESERVED):
        return ""
    if plan.target.has_dedicated_cache and not seen.isdisjoint(entry.owners):
        return "the CPU or the application uses it, and only the NPU reaches the cache"
    if sram.capacity is not None and entry.buffer.size > sram.capacity:
        return f"it is larger than the {sram.capacity:,} B that Sram has room for"
    ruled = ", or a rule puts it here" * bool(plan.options.stated_constraints)
    return f"it spills, as the plan keeps to {sram.used:,} B of Sram{ruled}"
