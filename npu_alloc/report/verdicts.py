"""This module gives a gate's figures as rows that the terminal, Markdown and JUnit all show."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tflite_frontend.model.frozen import frozen

from ..records.findings import CPU_OPERATORS, CYCLES, SMALLEST_SRAM, Excess, Failure, Verdict
from ..support.text import table

COLUMNS = ("Baseline", "Now", "Change", "In all", "Budget", "Result")
CYCLES_LEGEND = "Cycles are the NPU's alone, and leave out the operators on the CPU."
LEGEND = (
    "Sizes are bytes, and ~ marks an estimate. A budget holds the figure in all.",
    CYCLES_LEGEND,
)


@frozen
class Row:
    area: str
    cells: tuple[str, str, str, str, str, str]
    """The cells stand under `COLUMNS`."""
    excesses: tuple[Excess, ...]
    is_gated: bool


def rows_of(verdict: Verdict) -> Iterator[Row]:
    plan = verdict.plan
    changes = {c.area: c for c in verdict.comparison.changes} if verdict.comparison else {}
    figures = {area: (use.used, use.exact) for area, use in plan.memory.items()}
    if smallest := changes.get(SMALLEST_SRAM):
        figures[SMALLEST_SRAM] = smallest.after, smallest.exact
    if plan.outcome.cycles is not None:
        figures[CYCLES] = plan.outcome.cycles, False
    is_refresh = verdict.comparison and verdict.comparison.is_refresh
    for area, (used, exact) in (figures | {CPU_OPERATORS: (plan.operators["cpu"], True)}).items():
        before = difference = "-"
        change = changes.get(area)
        budget = plan.options.max_cycles if area == CYCLES else plan.options.budget(area)
        if change:
            before = figure(change.before, change.was_exact)
            difference = _difference(change.before, change.after, area != CPU_OPERATORS)
            if change.after != used:
                difference += f", compared at {change.after:,}"
        excesses = tuple(excess for excess in verdict.excesses if excess.area == area)
        is_gated = budget is not None or (change is not None and not is_refresh)
        failures = ("over budget" if e in verdict.over_budget else "grown" for e in excesses)
        total = _total(verdict, area)
        # A shared arena's miss is listed under one of its models.
        is_over = budget is not None and total is not None and total[0] > budget
        passed = "over, together" if is_over else "ok" if is_gated else "not gated"
        result, in_all = ", ".join(failures) or passed, figure(*total) if total else "-"
        limit = "-" if budget is None else f"{budget:,}"
        cells = before, figure(used, exact), difference, in_all, limit, result
        yield Row(area, cells, excesses, is_gated)


def _total(verdict: Verdict, area: str) -> tuple[int, bool] | None:
    """Give the figure that a budget holds, and whether it is exact."""
    if (use := verdict.plan.memory.get(area)) is None:
        return None
    if shared := verdict.shared:
        return shared.memory[area].total, shared.is_total_exact(area)
    return use.total, use.is_total_exact


def verdict_table(verdicts: Sequence[Verdict], failures: Sequence[Failure]) -> list[str]:
    rows: list[tuple[str, ...]] = [("Model", "Figure", *COLUMNS)]
    for verdict in verdicts:
        for number, row in enumerate(rows_of(verdict)):
            rows.append(("" if number else verdict.name, row.area, *row.cells))
    rows += [(failure.name, *"-" * len(COLUMNS), "error") for failure in failures]
    return [*table(rows, "<<>>>>><"), *LEGEND]


def figure(size: int, exact: bool) -> str:
    return f"{'' if exact else '~'}{size:,}"


def _difference(before: int, after: int, with_share: bool) -> str:
    if after == before:
        return "0"
    share = f" ({(after - before) / before:+.1%})" if before and with_share else ""
    return f"{after - before:+,}{share}"
