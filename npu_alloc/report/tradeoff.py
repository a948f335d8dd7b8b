"""Bytes against cycles: the two ends, the plan that was chosen, and what --sweep found between."""

from __future__ import annotations

from collections.abc import Iterator

from ..records.plan import Outcome, Plan
from ..target.memory import Area
from .arena import extra_share
from .text import table

_LABEL_WIDTH = 31
SLOW = 1.5
"""Writing a model that is this many times slower than the fastest is worth a note."""


def plans_table(plan: Plan) -> Iterator[str]:
    sram, flash = Area.SRAM.value, plan.target.const_area.value
    other = f"--optimise {plan.alternative.optimise}"
    labelled = [
        ("this plan", plan.outcome),
        *zip(("smallest", "fastest"), plan.ends, strict=True),
        (other, plan.alternative),
        *(("", outcome) for outcome in plan.front),
    ]
    labels: dict[tuple[int, int | None], tuple[Outcome, list[str]]] = {}
    for label, outcome in labelled:
        labels.setdefault((outcome.used[sram], outcome.cycles), (outcome, []))[1].append(label)
    title = "Plans (~ estimate)" if plan.front else "Plans (~ estimate; see --sweep)"
    has_npu = plan.target.has_npu
    prices = ("~Cycles", "~NPU time", "Slowdown") if has_npu else ("Extra ops", "Extra MACs", "")
    rows = [[title, "~" * (not has_npu) + sram, f"~{flash}", "Stripes", *prices]]
    for outcome, names in sorted(labels.values(), key=lambda pair: pair[0].used[sram]):
        first, *more = _in_lines([name for name in names if name])
        sizes = outcome.used[sram], outcome.used[flash], outcome.stripes
        rows.append([first, *(f"{size:,}" for size in sizes), *_price(plan, outcome)])
        rows += [[line, *[""] * 6] for line in more]
    yield from table(rows, "<>>>>>>")
    if plan.front:
        yield "  To pick a plan, pass its SRAM as --max Sram=SIZE."


def _price(plan: Plan, outcome: Outcome) -> tuple[str, str, str]:
    if outcome.cycles is None:
        return f"{outcome.extra_operators:,}", f"{outcome.extra_macs:,}", extra_share(plan, outcome)
    return f"{outcome.cycles:,}", duration(plan, outcome.cycles), f"{slowdown(plan, outcome):.2f}x"


def _in_lines(labels: list[str]) -> list[str]:
    if len(text := ", ".join(labels)) <= _LABEL_WIDTH:
        return [f"  {text}"]
    return [f"  {', '.join(labels[:-1])},", f"    {labels[-1]}"]


def slowdown(plan: Plan, outcome: Outcome) -> float:
    return max(outcome.cycles or 0, 1) / max(plan.ends[1].cycles or 0, 1)


def duration(plan: Plan, cycles: int, mark: str = "") -> str:
    """A system configuration need not give a clock."""
    hertz = plan.target.core_clock_hz
    return f"{mark}{1000 * cycles / hertz:,.2f} ms" if hertz > 1 else "-"


def slowdown_note(plan: Plan) -> str | None:
    factor, sram = slowdown(plan, plan.outcome), Area.SRAM.value
    if factor <= SLOW:
        return None
    fastest, flash = plan.ends[1].used, plan.target.const_area.value
    extra = plan.outcome.used[flash] - fastest[flash]
    saving = f", and about {extra:,} B less of {flash}" if extra > fastest[flash] // 10 else ""
    return (
        f"this plan is an estimated {factor:.1f} times slower than the fastest, which takes "
        f"{fastest[sram]:,} B of SRAM and not {plan.outcome.used[sram]:,} B{saving}. --sweep "
        "lists the plans between, and --max Sram=SIZE picks the fastest that fits."
    )
