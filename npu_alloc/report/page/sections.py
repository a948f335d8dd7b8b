"""This module writes the text and tables of a model's page, which need no script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...records.findings import Comparison, Explanation, Verdict
from ...records.layer import Layer
from ...records.plan import Outcome, Plan
from ...support.text import counted, shortened
from ..arena import arena_remarks, arena_rows, extra_share, raw_in_short, rewrite_lines
from ..explanation import advice_heading, headline, in_vain, next_peaks, parts_of, result_of
from ..summary import setting, total_remark
from ..tradeoff import cpu_caveat, duration, time_scope
from ..verdicts import COLUMNS, LEGEND, figure, rows_of
from .frame import Wording, address_map, amounts, buffer_table, canvas, frame, section, tile
from .markup import Content, Html, grid, tag

_NAME_WIDTH = 44
_KEY = {
    "tensor": "whole tensor",
    "rolling": "rolling buffer",
    "weights": "weights",
    "state": "variable",
    "other": "other constant",
    "shared": "shared bytes",
}
_PASS_KEY = {
    "live": "all that is live",
    "tensor": "its own inputs and outputs",
    "cpu": "those of a CPU operator",
    "cascade": "cascade",
    "peak": "peak",
}
_WORDING = Wording(
    _KEY, "SRAM for each pass", _PASS_KEY, "Tensors", "Search names, shapes or an operator: #5"
)


def body_of(verdict: Verdict, front: Sequence[Outcome]) -> Html:
    plan, found, target = verdict.plan, verdict.explanation, verdict.plan.target
    how = "compiled already" if plan.is_precompiled else f"optimised for {plan.outcome.optimise}"
    line = f"{target.accelerator.name}, {setting(plan)}; {how}"
    drawn = address_map(_WORDING), buffer_table(_WORDING), _front(plan, front)
    return frame(
        (plan.model_name, line),
        _figures(plan),
        [(tag("strong", excess.message), _list(excess.causes)) for excess in verdict.excesses],
        [*drawn, _arena(plan), _difference(verdict, verdict.comparison)],
        [*(_explanation(plan, found) if found else ()), _notes(verdict)],
        remark=" ~ marks an estimate.",
    )


def _figures(plan: Plan) -> Iterator[Html]:
    for area, use in plan.memory.items():
        remark = "exact" if use.exact else "an estimate"
        budget = plan.options.budget(area)
        if use.capacity is not None and not (use.besides and use.capacity == budget):
            remark = _margin(use.used, use.capacity)
        yield tile(area, f"{figure(use.used, use.exact)} B", remark)
        if use.besides:
            remark = total_remark(use) if budget is None else _margin(use.total, budget)
            yield tile(f"{area} in all", f"{figure(use.total, use.is_total_exact)} B", remark)
    if (cycles := plan.outcome.cycles) is not None:
        time = f"{duration(plan, cycles, '~')} in {counted(plan.npu_calls, 'call')}"
        yield tile("NPU cycles", f"~{cycles:,}", time + cpu_caveat(plan))
    others = f"{plan.operators['npu']:,} on the NPU"
    if plan.rewrite:
        yield tile("Extra MACs", extra_share(plan, plan.outcome), f"{plan.outcome.extra_macs:,}")
        others = f"{plan.outcome.extra_operators:,} more for stripes"
    yield tile("On the CPU", counted(plan.operators["cpu"], "operator"), others)


def _margin(used: int, limit: int) -> str:
    return f"{abs(limit - used):,} B {'under' if used <= limit else 'over'} {limit:,} B"


def _arena(plan: Plan) -> Content:
    if plan.target.is_raw:
        return section("The scratch", tag("p", " ".join(raw_in_short(plan)) + "."), id="arena")
    columns, *rows = arena_rows(plan, plan.arena)
    texts = (*arena_remarks(plan.arena), *rewrite_lines(plan))
    return section(
        "TFLite Micro's whole arena",
        grid(columns, rows, "<" + ">" * (len(columns) - 2) + "<"),
        *(tag("p", text, class_="faint") for text in texts),
        id="arena",
    )


def _explanation(plan: Plan, found: Explanation) -> Iterator[Html]:
    holders = [
        tag(
            "li",
            tag("b", f"{holder.size:,} B"),
            tag(
                "div",
                tag("span", shortened(holder.name, _NAME_WIDTH), title=holder.name),
                tag("small", "; ".join(filter(None, (holder.storage, holder.reason)))),
            ),
        )
        for holder in found.holders
    ]
    parts = [
        (tag("span", name, title=meaning), f"{size:,}")
        for name, size, meaning in parts_of(plan, found.composition)
    ]
    yield section(
        "Why the peak is what it is",
        tag("p", headline(plan, found)),
        *amounts(holders),
        tag("p", " ".join(found.cascade)),
        tag("p", " ".join(next_peaks(found))),
        grid(("Where the bytes go", "Bytes"), parts, "<>"),
        id="peak",
    )
    lines = (
        tag(
            "li",
            tag("b", f"-{a.saving:,} B"),
            tag("div", a.text, tag("small", f"gives {result_of(a)}")),
        )
        for a in found.advice
        if a.saving > 0
    )
    if not plan.is_precompiled:
        yield section(
            "Advice",
            tag("p", advice_heading(plan, found), class_="faint"),
            tag("ul", *lines, class_="amounts"),
            *(tag("p", text, class_="faint") for text in in_vain(found)),
            id="advice",
        )


def _front(plan: Plan, front: Sequence[Outcome]) -> Content:
    cost = "MACs" if plan.rewrite else "cycles"
    if len(front) < 2:
        text = "The smallest plan that was found is also the fastest."
        return section(f"Bytes against {cost}", tag("p", text)) if front else None
    text = "Each point is a plan that no other beats in both. The ring is this plan."
    drawn = canvas("front", f"SRAM against {cost}; the arrows go from plan to plan")
    told = tag("p", text, id="point", aria_live="polite", class_="faint")
    scope = None if plan.rewrite else tag("p", time_scope(plan), class_="faint")
    return section(f"Bytes against {cost}", drawn, told, scope)


def _difference(verdict: Verdict, comparison: Comparison | None) -> Content:
    if comparison is None:
        return None
    figures = ((row.area, *row.cells) for row in rows_of(verdict))
    pairs = sorted(comparison.layers, key=lambda pair: -abs(_growth(pair[0], pair[1], "size")))
    layers = [
        (
            str(new or old),
            *(f"{x.output}{' on the CPU' * x.on_cpu}" if x else "none" for x in (old, new)),
            *(
                f"{n:+,}" if (n := _growth(old, new, key)) else ""
                for key in ("size", "at_peak", "constants")
            ),
        )
        for old, new in pairs
    ]
    columns = ("Layer", "Was", "Is", "Output", "At the peak", "~Constants")
    return section(
        "Difference from the baseline",
        grid(("Figure", *COLUMNS), figures, "<>>>>><"),
        tag("p", " ".join(LEGEND), class_="faint"),
        grid(columns, layers, "<<<>>>") if layers else None,
        id="difference",
    )


def _growth(old: Layer | None, new: Layer | None, key: str) -> int:
    return int(getattr(new, key, 0) - getattr(old, key, 0))


def _notes(verdict: Verdict) -> Content:
    found, plan = verdict.explanation, verdict.plan
    texts = [*verdict.warnings, *verdict.notes, *plan.notes, *(found.notes if found else ())]
    on_cpu = [f"{operator.name}: {operator.reason}" for operator in plan.fallbacks or ()]
    summary = tag("summary", f"Why the CPU runs {counted(len(on_cpu), 'operator')}")
    details = tag("details", summary, _list(on_cpu)) if on_cpu else None
    return section("Notes", _list(texts), details) if texts or on_cpu else None


def _list(texts: Sequence[str]) -> Content:
    return tag("ul", *(tag("li", text) for text in texts)) if texts else None
