"""The page's text and tables, which need no script, and the places where the script draws."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...findings import Comparison, Explanation, Verdict
from ...layers import Layer
from ...records import Outcome, Plan
from ...version import VERSION
from ..explanation import advice_heading, headline, in_vain, next_peaks, parts_of, result_of
from ..text import counted, shortened
from ..tradeoff import duration
from ..verdicts import COLUMNS, LEGEND, figure, rows_of
from .markup import Content, Html, grid, tag

_ROWS_OPEN = 8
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
_KEYS = (
    "Arrows go from buffer to buffer, and Enter zooms to one. + and - zoom, Shift with an arrow "
    "pans, 0 shows all and / searches. With a mouse: drag, double-click, or Ctrl with the wheel."
)


def body_of(verdict: Verdict, front: Sequence[Outcome]) -> Html:
    plan, found = verdict.plan, verdict.explanation
    left = [_map(), _tensors(), _front(front), _difference(verdict, verdict.comparison)]
    right = [*(_explanation(plan, found) if found else ()), _notes(verdict)]
    return tag(
        "main",
        _heading(plan),
        tag("div", *_figures(plan), class_="figures"),
        *(
            tag("div", tag("strong", excess.message), _list(excess.causes), class_="failure")
            for excess in verdict.excesses
        ),
        tag("noscript", "The charts and the table of tensors need JavaScript."),
        tag("div", tag("div", *left), tag("div", *right), class_="columns"),
        tag("footer", f"Written by npu-alloc {VERSION}. ~ marks an estimate."),
        tag("div", id="tip", role="tooltip", hidden=""),
    )


def _heading(plan: Plan) -> Html:
    target = plan.target
    how = "compiled already" if plan.is_precompiled else f"optimised for {plan.outcome.optimise}"
    line = f"{target.accelerator.name}, {target.system_config}, {target.memory_mode}; {how}"
    title = tag("div", tag("h1", plan.model_name), tag("p", line, class_="faint"))
    return tag("header", title, tag("button", "Light or dark", id="theme"))


def _figures(plan: Plan) -> Iterator[Html]:
    def tile(name: str, value: str, remark: str) -> Html:
        return tag("div", tag("span", name), tag("strong", value), tag("span", remark))

    for area, use in plan.memory.items():
        remark = "exact" if use.exact else "an estimate"
        if use.capacity is not None:
            room = use.capacity - use.used
            remark = f"{abs(room):,} B {'under' if room >= 0 else 'over'} {use.capacity:,} B"
        yield tile(area, f"{figure(use.used, use.exact)} B", remark)
    if (cycles := plan.outcome.cycles) is not None:
        yield tile("NPU cycles", f"~{cycles:,}", duration(plan, cycles, "~"))
    yield tile(
        "On the CPU",
        counted(plan.operators["cpu"], "operator"),
        f"{plan.operators['npu']:,} on the NPU",
    )


def _map() -> Html:
    zoom = {
        "in": ("+", "Zoom in"),
        "out": ("\N{MINUS SIGN}", "Zoom out"),
        "all": ("All", "Show all"),
    }
    tools = (tag("button", t, id=f"zoom-{key}", aria_label=name) for key, (t, name) in zoom.items())
    return _section(
        "Addresses over time",
        tag("div", tag("div", id="memories"), tag("div", *tools), class_="tools"),
        _canvas("map", "Map of addresses over time", aria_describedby="keys"),
        _key(_KEY),
        tag(
            "div",
            tag("p", id="chosen", aria_live="polite"),
            tag("p", _KEYS, id="keys", class_="faint"),
            id="details",
        ),
        tag("h2", "SRAM for each pass"),
        _canvas("passes", "SRAM for each pass; the arrows go from pass to pass"),
        _key(_PASS_KEY),
    )


def _canvas(name: str, label: str, **more: str) -> Html:
    return tag("canvas", id=name, tabindex="0", role="application", aria_label=label, **more)


def _key(kinds: dict[str, str]) -> Html:
    items = (tag("li", tag("i", class_=kind), text, data_kind=kind) for kind, text in kinds.items())
    return tag("ul", *items, class_="key")


def _tensors() -> Html:
    hint = "Search names, shapes or an operator: #5"
    search = tag("input", id="search", type="search", placeholder=hint, aria_label=hint)
    pages = (
        tag("span", id="count", aria_live="polite"),
        tag("button", "Previous", id="previous"),
        tag("button", "Next", id="next"),
    )
    return _section(
        "Tensors",
        tag("div", search, tag("div", *pages), class_="tools"),
        tag("div", tag("table", tag("thead"), tag("tbody"), id="tensors"), class_="scrolls"),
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
        for name, size, meaning in parts_of(found.composition)
    ]
    yield _section(
        "Why the peak is what it is",
        tag("p", headline(plan, found)),
        tag("ul", *holders[:_ROWS_OPEN], class_="amounts"),
        _folded(counted(len(holders) - _ROWS_OPEN, "more buffer"), holders[_ROWS_OPEN:]),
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
        yield _section(
            "Advice",
            tag("p", advice_heading(plan, found), class_="faint"),
            tag("ul", *lines, class_="amounts"),
            *(tag("p", text, class_="faint") for text in in_vain(found)),
            id="advice",
        )


def _folded(summary: str, items: Sequence[Html]) -> Content:
    listed = tag("ul", *items, class_="amounts")
    return tag("details", tag("summary", summary), listed) if items else None


def _front(front: Sequence[Outcome]) -> Content:
    if len(front) < 2:
        text = "The smallest plan that was found is also the fastest."
        return _section("Bytes against cycles", tag("p", text)) if front else None
    text = "Each point is a plan that no other beats in both. The ring is this plan."
    canvas = _canvas("front", "SRAM against cycles; the arrows go from plan to plan")
    told = tag("p", text, id="point", aria_live="polite", class_="faint")
    return _section("Bytes against cycles", canvas, told)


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
    return _section(
        "Difference from the baseline",
        grid(("Figure", *COLUMNS), figures, "<>>>><"),
        tag("p", LEGEND, class_="faint"),
        grid(columns, layers, "<<<>>>") if layers else None,
        id="difference",
    )


def _growth(old: Layer | None, new: Layer | None, key: str) -> int:
    return int(getattr(new, key, 0) - getattr(old, key, 0))


def _notes(verdict: Verdict) -> Content:
    found, plan = verdict.explanation, verdict.plan
    texts = [*verdict.warnings, *verdict.notes, *plan.notes, *(found.notes if found else ())]
    on_cpu = [f"{operator.name}: {operator.reason}" for operator in plan.cpu_operators]
    summary = tag("summary", f"Why the CPU runs {counted(len(on_cpu), 'operator')}")
    details = tag("details", summary, _list(on_cpu)) if on_cpu else None
    return _section("Notes", _list(texts), details) if texts or on_cpu else None


def _list(texts: Sequence[str]) -> Content:
    return tag("ul", *(tag("li", text) for text in texts)) if texts else None


def _section(title: str, *contents: Content, id: str | None = None) -> Html:
    return tag("section", tag("h2", title), *contents, id=id)
