"""This module writes the text and tables of a model's page, which need no script."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from ...records.findings import Advice, Explanation, Verdict
from ...records.layer import Layer
from ...records.plan import Plan
from ...support.text import counted
from ...target.memory import Area
from ..arena import arena_remarks, arena_rows, extra_share, raw_in_short, rewrite_lines
from ..explanation import (
    advice_groups,
    advice_heading,
    flags_of,
    in_vain,
    notes_besides,
    result_of,
    saving_of,
)
from ..summary import setting, total_remark
from ..tradeoff import Sweep, cpu_caveat, duration, time_scope
from ..verdicts import COLUMNS, LEGEND, figure, rows_of
from .frame import Wording, address_map, amount, amounts, buffer_table, canvas, frame, section, tile
from .markup import Content, Html, grid, tag
from .peaks import peak_sections

ESTIMATES = " ~ marks an estimate."
WORDING = Wording(
    kinds={
        "tensor": "whole tensor",
        "rolling": "rolling buffer",
        "bands": "streamed bands",
        "slices": "channel slices",
        "weights": "weights",
        "state": "variable",
        "reserved": "reserved",
        "other": "other constant",
        "shared": "shared bytes",
    },
    bar_kinds={
        "live": "all that is live",
        "tensor": "a pass's own inputs and outputs",
        "cpu": "those of a CPU operator",
        "cascade": "cascade",
        "peak": "peak",
    },
    table="Tensors",
    search="Search a name, #5, step 5 or 0x2400",
)
_SRAM = Area.SRAM.value


def body_of(verdict: Verdict, sweep: Sweep) -> Html:
    plan, found = verdict.plan, verdict.explanation
    how = "compiled already" if plan.is_precompiled else f"optimised for {plan.outcome.optimise}"
    explained = [*peak_sections(plan, found), _advice(plan, found)] if found else []
    drawn = address_map(WORDING), buffer_table(WORDING), _front(plan, sweep)
    return frame(
        (plan.model_name, f"{plan.target.accelerator.name}, {setting(plan)}; {how}"),
        _figures(plan),
        failures_of(verdict),
        [*explained, notes_of([verdict])],
        [*drawn, _arena(plan), difference_of(verdict)],
        remark=ESTIMATES,
    )


def failures_of(verdict: Verdict) -> list[tuple[Html, Content]]:
    start = f"{verdict.name}: " if verdict.shared else ""
    return [(tag("strong", start + one.message), _list(one.causes)) for one in verdict.excesses]


def _figures(plan: Plan) -> Iterator[Html]:
    for area, use in plan.memory.items():
        remark = "exact" if use.exact else "estimate"
        budget = plan.options.budget(area)
        if use.capacity is not None and not (use.besides and use.capacity == budget):
            remark = margin(use.used, use.capacity)
        yield tile(area, f"{figure(use.used, use.exact)} B", remark)
        if use.besides:
            remark = total_remark(use) if budget is None else margin(use.total, budget)
            yield tile(f"{area} in all", f"{figure(use.total, use.is_total_exact)} B", remark)
    if (cycles := plan.outcome.cycles) is not None:
        time = f"{duration(plan, cycles, '~')} in {counted(plan.npu_calls, 'call')}"
        yield tile("NPU cycles", f"~{cycles:,}", time + cpu_caveat(plan))
    others = f"{plan.operators['npu']:,} on the NPU"
    if plan.rewrite:
        yield tile("Extra MACs", extra_share(plan, plan.outcome), f"{plan.outcome.extra_macs:,}")
        others = f"{plan.outcome.extra_operators:,} more for stripes"
    yield tile("On the CPU", counted(plan.operators["cpu"], "operator"), others)


def margin(used: int, limit: int) -> str:
    return f"{abs(limit - used):,} B {'under' if used <= limit else 'over'} {limit:,} B"


def _arena(plan: Plan) -> Content:
    where = f", in {plan.placement.arena.ranges.area.value}"
    if plan.target.is_raw:
        text = " ".join(raw_in_short(plan)) + "."
        return section(f"The scratch{where}", tag("p", text), class_="arena")
    columns, *rows = arena_rows(plan, plan.arena)
    texts = (*arena_remarks(plan.arena), *rewrite_lines(plan))
    return section(
        f"TFLite Micro's whole arena{where}",
        grid(columns, rows, "<" + ">" * (len(columns) - 2) + "<"),
        *(tag("p", text, class_="faint") for text in texts),
        class_="arena",
    )


def _advice(plan: Plan, found: Explanation) -> Content:
    if plan.is_precompiled or not found.holders:
        return None

    def row(advice: Advice) -> Html:
        saving, result = saving_of(advice, plan), f"Gives {result_of(advice, plan)}."
        if advice.changes_model:
            return amount(saving, advice.text, result)
        return amount(saving, tag("code", flags_of(advice)), f"{advice.text}.", result)

    groups = (
        (tag("h3", title), amounts(map(row, rows))) for title, rows in advice_groups(plan, found)
    )
    return section(
        f"Advice for {_SRAM}",
        tag("p", advice_heading(plan, found), class_="faint"),
        *chain.from_iterable(groups),
        *(tag("p", text, class_="faint") for text in in_vain(found)),
        class_="advice",
    )


def _front(plan: Plan, sweep: Sweep) -> Content:
    title = f"{_SRAM} against {'MACs' if plan.rewrite else 'cycles'}"
    if len(sweep.front) < 2:
        text = "The smallest plan that was found is also the fastest."
        return section(title, tag("p", text)) if sweep.front else None
    text = (
        "Each point is a plan that no other beats in both, and the ring is this plan. Choose a "
        "point to get the command for it."
    )
    caveat = (
        "Run it in the folder where this page was made. It has none of that run's limits, "
        "baseline or outputs: add -o FILE to write the model."
    )
    command = tag("code", id="command"), tag("button", "Copy", id="copy")
    return section(
        title,
        canvas("front", f"{title}; the arrows go from plan to plan"),
        tag("p", text, id="point", aria_live="polite"),
        tag("div", tag("div", *command), tag("p", caveat, class_="faint"), id="offer", hidden=""),
        None if plan.rewrite else tag("p", time_scope(plan), class_="faint"),
    )


def difference_of(verdict: Verdict) -> Content:
    if (comparison := verdict.comparison) is None:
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
    columns = ("Layer", "Was", "Is", "Output", f"At {_SRAM}'s peak", "~Constants")
    return section(
        "Difference from the baseline" + (f", for {verdict.name}" if verdict.shared else ""),
        grid(("Figure", *COLUMNS), figures, "<>>>>><"),
        tag("p", " ".join(LEGEND), class_="faint"),
        grid(columns, layers, "<<<>>>") if layers else None,
        class_="difference",
    )


def _growth(old: Layer | None, new: Layer | None, key: str) -> int:
    return int(getattr(new, key, 0) - getattr(old, key, 0))


def notes_of(verdicts: Sequence[Verdict]) -> Content:
    """Give each note once, with the names of its models unless it is for them all."""
    names: dict[str, list[str]] = {}
    on_cpu = []
    for verdict in verdicts:
        found, plan = verdict.explanation, verdict.plan
        own = (*notes_besides(plan, found), *found.notes) if found else plan.notes
        for text in dict.fromkeys((*verdict.warnings, *verdict.notes, *own)):
            names.setdefault(text, []).append(verdict.name)
        of = f" of {verdict.name}" if verdict.shared else ""
        on_cpu += [f"{one.name}{of}: {one.reason}" for one in plan.fallbacks or ()]
    texts = [
        f"{', '.join(some)}: " * (len(some) < len(verdicts)) + text for text, some in names.items()
    ]
    summary = tag("summary", f"Why the CPU runs {counted(len(on_cpu), 'operator')}")
    details = tag("details", summary, _list(on_cpu)) if on_cpu else None
    return section("Notes", _list(texts), details) if texts or on_cpu else None


def _list(texts: Sequence[str]) -> Content:
    return tag("ul", *(tag("li", text) for text in texts)) if texts else None
