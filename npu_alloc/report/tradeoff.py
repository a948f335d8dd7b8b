"""This module lists the smallest, the fastest and the chosen plan, and those of --sweep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..constraints.options import BALANCED_SLOWDOWN, EQUAL_PERCENT, PERFORMANCE
from ..records.plan import Outcome, Plan
from ..support.text import counted, table, wrapped
from ..target.memory import Area
from .arena import extra_share

_LABEL_WIDTH = 31


class Sweep(NamedTuple):
    front: Sequence[Outcome]
    command: str
    """This command gives any plan of the front, once the flags from `flag_for` are added."""


def plans_table(plan: Plan) -> Iterator[str]:
    sram, flash = Area.SRAM.value, plan.target.const_area.value
    other = f"--optimise {plan.alternative.optimise}"
    labelled = [
        ("this plan", plan.outcome),
        *zip(("smallest", "fastest"), plan.ends, strict=True),
        (other * (plan.alternative.used[sram] != plan.outcome.used[sram]), plan.alternative),
        *(("", outcome) for outcome in plan.front),
    ]
    labels: dict[tuple[int, int | None], tuple[Outcome, list[str]]] = {}
    for label, outcome in labelled:
        labels.setdefault((outcome.used[sram], outcome.cycles), (outcome, []))[1].append(label)
    title = "Plans (~ estimate)" if plan.front else "Plans (~ estimate; see --sweep)"
    prices = ("~Cycles", "~NPU time", "Slowdown")
    if plan.rewrite:
        prices = ("Extra ops", "Extra MACs", "")
    has_more = bool(plan.front and plan.memory[sram].besides)  # A sweep's totals are for pasting.
    sram_heading = f"~{sram}" if plan.target.sram_is_whole_arena else sram
    headings = [sram_heading, *["~In all"] * has_more, f"~{flash}", "Stripes"]
    rows = [[title, *headings, *prices]]
    for outcome, names in sorted(labels.values(), key=lambda pair: pair[0].used[sram]):
        first, *more = _in_lines([name for name in names if name], _LABEL_WIDTH - 9 * has_more)
        in_all = [outcome.total[sram]] * has_more
        sizes = outcome.used[sram], *in_all, outcome.used[flash], outcome.stripes
        rows.append([first, *(f"{size:,}" for size in sizes), *_price(plan, outcome)])
        rows += [[line, *[""] * (len(rows[0]) - 1)] for line in more]
    yield from table(rows, "<" + ">" * (len(rows[0]) - 1))
    if plan.operators["cpu"] and not plan.rewrite:
        yield f"  {time_scope(plan)}"
    if plan.front:
        how = f"its {'figure in all' if has_more else 'SRAM'} as --max Sram=SIZE"
        if plan.target.constants_occupy_sram:
            how = "its Sram as --arena-cache-size SIZE"
        last = ", or for the fastest its cycles as --max-cycles N" * _ends_in_a_tie(plan.front)
        options = plan.options
        is_steered = options.optimise or options.budgets or options.max_cycles
        is_aimed = plan.target.arena_cache_size and not plan.target.has_dedicated_cache
        alone = " Leave out this run's own limits and --optimise." * bool(is_steered or is_aimed)
        yield from wrapped(f"To pick a plan, pass {how}{last}.{alone}", "  ", "    ")


def flag_for(plan: Plan, front: Sequence[Outcome], outcome: Outcome) -> str:
    """Give the flags that pick a plan of a sweep, in a run that has no other limit or strategy.

    A total that holds a file is only estimated, and one of a cache is rounded up, so those go by
    the planned bytes. So does a target, which may come from the memory mode and must be replaced.
    """
    target, sram = plan.target, Area.SRAM.value
    planned, in_all = (
        f"--arena-cache-size {outcome.used[sram]}",
        f"--max Sram={outcome.total[sram]}",
    )
    by_cycles = _ends_in_a_tie(front) and outcome is front[-1]
    if needs_cache_size(plan):
        limits = [in_all]
    elif by_cycles or target.constants_occupy_sram or target.has_dedicated_cache:
        limits = [planned]
    else:
        limits = [in_all] if target.arena_cache_size is None else [planned, in_all]
    limits += [f"--max-cycles {outcome.cycles}"] * by_cycles
    return " ".join([f"--optimise {PERFORMANCE}", *limits])


def needs_cache_size(plan: Plan) -> bool:
    """Tell whether the cache's size shapes the search, as it does for a board with constraints."""
    return plan.target.has_dedicated_cache and bool(plan.options.stated_constraints)


def _ends_in_a_tie(front: Sequence[Outcome]) -> bool:
    """Tell whether a budget would pass the fastest plan over, for a smaller one that is as good."""
    *_, second, first = 0, 0, *(outcome.cycles or 0 for outcome in front)
    return 0 < second * 100 <= first * (100 + EQUAL_PERCENT)


def time_scope(plan: Plan) -> str:
    """Say what the plan's cycles and times cover."""
    return f"Times are the NPU's alone, in {counted(plan.npu_calls, 'call')}{cpu_caveat(plan)}."


def cpu_caveat(plan: Plan) -> str:
    """Give the words that follow a figure of time, if any operator runs on the CPU."""
    count = plan.operators["cpu"]
    return f", without the {counted(count, 'CPU operator')}" if count else ""


def _price(plan: Plan, outcome: Outcome) -> tuple[str, str, str]:
    if outcome.cycles is None:
        return f"{outcome.extra_operators:,}", f"{outcome.extra_macs:,}", extra_share(plan, outcome)
    return f"{outcome.cycles:,}", duration(plan, outcome.cycles), f"{slowdown(plan, outcome):.2f}x"


def _in_lines(labels: list[str], width: int) -> list[str]:
    if len(text := ", ".join(labels)) <= width or len(labels) == 1:
        return [f"  {text}"]
    return [f"  {', '.join(labels[:-1])},", f"    {labels[-1]}"]


def slowdown(plan: Plan, outcome: Outcome) -> float:
    return max(outcome.cycles or 0, 1) / max(plan.ends[1].cycles or 0, 1)


def duration(plan: Plan, cycles: int, mark: str = "") -> str:
    """Give cycles as milliseconds, or "-" if the system configuration has no clock."""
    hertz = plan.target.core_clock_hz
    return f"{mark}{1000 * cycles / hertz:,.2f} ms" if hertz > 1 else "-"


def slowdown_note(plan: Plan) -> str | None:
    factor, sram = slowdown(plan, plan.outcome), Area.SRAM.value
    if factor <= BALANCED_SLOWDOWN:
        return None
    fastest, flash = plan.ends[1].used, plan.target.const_area.value
    extra = plan.outcome.used[flash] - fastest[flash]
    saving = f", and about {extra:,} B less of {flash}" if extra > fastest[flash] // 10 else ""
    return (
        f"this plan is an estimated {factor:.1f} times slower than the fastest, which takes "
        f"{fastest[sram]:,} B of SRAM and not {plan.outcome.used[sram]:,} B{saving}. --sweep "
        "lists the plans between, and --max Sram=SIZE picks the fastest that fits."
        + f" {time_scope(plan)}"
        * bool(plan.operators["cpu"])
    )
