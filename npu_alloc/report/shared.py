"""This module adds to the reports for a shared arena."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from ..records.shared import ResolvedFeed, SharedPlan, SharedUse
from ..support.text import printable, shortened, table
from ..target.memory import Area
from .board import bank_json
from .verdicts import figure

_KEPT_SHOWN = 8
_NAME_WIDTH = 36


def saving_rows(shared: SharedPlan) -> list[list[str]]:
    """Return a heading, and a row for each memory with the bytes that sharing saves there."""
    rows = [["Memory, in bytes", "Shared", "Separate", "Saved"]]
    for area, total in shared.memory.items():
        uses = [(bank.name, use) for bank, use in shared.banks if bank.area.value == area]
        rows += [_row(f"{name} ({area})", use) for name, use in uses]
        if area == Area.SRAM.value and shared.runtime_bytes:
            rows.append(_row("The whole arena", total))
        elif len(uses) > 1 and area != shared.plans[0].target.const_area.value:
            rows.append(_row(f"All of {area}", total))
    return rows


def separate_remark(shared: SharedPlan) -> str:
    once = ", and the reserved bytes once" * bool(shared.reserved)
    return f"Separate is each model planned by itself with the same flags{once}."


def feeds_of(shared: SharedPlan) -> list[dict[str, Any]]:
    return [_feed(shared, link) for link in shared.links]


def shared_summary(shared: SharedPlan) -> list[str]:
    names, rows = shared.names, saving_rows(shared)
    lines = [printable(f"Shared arena, for {', then '.join(names)}"), "", *table(rows, "<>>>"), ""]
    kept = [
        (
            "",
            f"{k.size:,} B",
            f"at {k.offset:,} of {k.memory}",
            k.reason,
            _named(k.name, names[k.model]),
        )
        for k in shared.kept[:_KEPT_SHOWN]
    ]
    if rest := shared.kept[_KEPT_SHOWN:]:
        kept.append(("", f"{sum(k.size for k in rest):,} B", f"in {len(rest)} more", "", ""))
    if kept:
        lines += ["Kept while the other models run:", *table(kept, "<><<<"), ""]
    if feeds := feeds_of(shared):
        lines.append("Fed with no copy:")
        for feed in feeds:
            ends = (
                _named(feed["output"], feed["from_model"]),
                _named(feed["input"], feed["to_model"]),
            )
            lines.append(f"  {' -> '.join(ends)}, at {feed['offset']:,} of {feed['memory']}")
        lines.append("")
    for area, total in shared.memory.items():
        if total.total != total.used or area in shared.plans[0].target.file_areas:
            total_bytes = figure(total.total, shared.is_total_exact(area))
            lines.append(f"{area} in all, for every model: {total_bytes} B")
    return [*lines, separate_remark(shared)]


def shared_json(shared: SharedPlan) -> dict[str, Any]:
    """Return the keys that stand beside "models" in a shared arena's report."""
    return {
        "memory": {area: asdict(use) for area, use in shared.memory.items()},
        "operators": {
            engine: sum(plan.operators[engine] for plan in shared.plans)
            for engine in ("npu", "cpu")
        },
        "shared_arena": {
            "memories": [bank_json(bank) | asdict(use) for bank, use in shared.banks],
            "kept": [asdict(kept) | {"model": shared.names[kept.model]} for kept in shared.kept],
            "feeds": feeds_of(shared),
        },
    }


def _row(name: str, use: SharedUse) -> list[str]:
    saved = use.separate - use.used
    share = f" ({saved / use.separate:.0%})" if saved > 0 else ""
    return [name, figure(use.used, use.exact), figure(use.separate, use.exact), f"{saved:,}{share}"]


def _feed(shared: SharedPlan, link: ResolvedFeed) -> dict[str, Any]:
    source, target = shared.plans[link.source], shared.plans[link.target]
    place = source.placement.find(link.output)
    assert place
    return {
        "from_model": shared.names[link.source],
        "output": source.model.subgraphs[0].tensors[link.output].label(link.output),
        "to_model": shared.names[link.target],
        "input": target.model.subgraphs[0].tensors[link.input].label(link.input),
        "memory": place[0].name,
        "offset": place[1],
    }


def _named(tensor: str, model: str) -> str:
    return f"'{shortened(tensor, _NAME_WIDTH)}' of {printable(model)}"
