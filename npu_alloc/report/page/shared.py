"""This module writes the page of a shared arena, whose map shows the models in running order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...records.findings import Verdict
from ...records.shared import SharedPlan
from ...support.text import counted
from ..explanation import Part
from ..shared import feeds_of, saving_rows, separate_remark
from ..summary import setting
from ..verdicts import figure
from .frame import address_map, buffer_table, frame, section, tile
from .markup import Content, Html, grid, tag
from .peaks import breakdown, peak_sections
from .sections import ESTIMATES, WORDING, difference_of, failures_of, margin, notes_of


def shared_body(shared: SharedPlan, verdicts: Sequence[Verdict]) -> Html:
    first = shared.plans[0]
    line = f"{first.target.accelerator.name}, {setting(first)}; {', then '.join(shared.names)}"
    # The model that takes the most sets the arena's size, so it is explained first.
    ranked = sorted(verdicts, key=lambda verdict: -verdict.plan.placement.sram.size)
    peaks = [
        part
        for one in ranked
        if one.explanation
        for part in peak_sections(one.plan, one.explanation, f" in {one.name}")
    ]
    drawn = address_map(WORDING), _sharing(shared), buffer_table(WORDING)
    return frame(
        (f"A shared arena for {counted(len(verdicts), 'model')}", line),
        _figures(shared),
        [failure for one in verdicts for failure in failures_of(one)],
        [_arena(shared), *peaks, notes_of(verdicts)],
        [*drawn, *map(difference_of, verdicts)],
        remark=ESTIMATES,
    )


def _figures(shared: SharedPlan) -> Iterator[Html]:
    for area, use in shared.memory.items():
        budget, saved = shared.plans[0].options.budget(area), use.separate - use.used
        remark = f"{saved:,} B less than separately" if saved > 0 else "for all the models"
        yield tile(area, f"{figure(use.used, use.exact)} B", remark)
        if use.total != use.used or budget is not None:
            remark = "for all the models" if budget is None else margin(use.total, budget)
            total = figure(use.total, shared.is_total_exact(area))
            yield tile(f"{area} in all", f"{total} B", remark)


def _arena(shared: SharedPlan) -> Html:
    """The models' planned bytes lie over one another, and the runtime's records do not."""
    bank, use = next(pair for pair in shared.banks if pair[0].is_arena)
    parts = [Part("planned tensors, the most of any model", use.used, use.exact)]
    parts += (
        Part(f"TFLite Micro's own, for {name}", plan.runtime_bytes, exact=False)
        for name, plan in zip(shared.names, shared.plans, strict=True)
    )
    title = f"TFLite Micro's whole arena, in {bank.area.value}"
    return section(title, breakdown("Part", parts, is_exact=False), class_="arena")


def _sharing(shared: SharedPlan) -> Html:
    columns, *savings = saving_rows(shared)
    models = [
        (
            name,
            f"{plan.placement.sram.size:,}",
            f"{alone.placement.sram.size:,}",
            "-" if plan.outcome.cycles is None else f"~{plan.outcome.cycles:,}",
            f"{plan.operators['cpu']:,}",
        )
        for name, plan, alone in zip(shared.names, shared.plans, shared.alone, strict=True)
    ]
    kept = [
        (k.name, shared.names[k.model], k.reason, k.memory, hex(k.offset), f"{k.size:,}")
        for k in shared.kept
    ]
    feeds = [
        (
            f"{feed['output']} of {feed['from_model']}",
            f"{feed['input']} of {feed['to_model']}",
            feed["memory"],
            hex(feed["offset"]),
        )
        for feed in feeds_of(shared)
    ]

    def listed(rows: Sequence[Sequence[str]], alignment: str, *columns: str) -> Content:
        return grid(columns, rows, alignment) if rows else None

    return section(
        "What the models share",
        grid(columns, savings, "<>>>"),
        tag("p", separate_remark(shared), class_="faint"),
        listed(models, "<>>>>", "Model", "Planned Sram", "By itself", "NPU cycles", "On the CPU"),
        listed(kept, "<<<<>>", "Kept while others run", "Model", "Why", "Memory", "Start", "Bytes"),
        listed(feeds, "<<<>", "Fed with no copy", "To", "Memory", "Start"),
        id="sharing",
    )
