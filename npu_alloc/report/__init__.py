"""This package formats a finished plan, and decides nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from ..records.plan import Plan
from .summary import summary

if TYPE_CHECKING:
    from ..records.shared import SharedPlan


def format_report(
    plan: Plan | SharedPlan,
    *,
    verbose_config: bool = False,
    verbose_schedule: bool = False,
    verbose_allocation: bool = False,
    verbose_performance: bool = False,
    show_cpu_operations: bool = False,
    memory_map: bool = False,
    colour: bool = False,
) -> str:
    """Return what the command prints. The summary comes last, where it stays in sight."""
    flags = {
        "verbose_config": verbose_config,
        "verbose_schedule": verbose_schedule,
        "verbose_allocation": verbose_allocation,
        "verbose_performance": verbose_performance,
        "show_cpu_operations": show_cpu_operations,
        "memory_map": memory_map,
    }
    plans = [plan] if isinstance(plan, Plan) else plan.plans
    parts = [format_listings(one, colour, **flags) + "\n".join(summary(one)) for one in plans]
    if not isinstance(plan, Plan):
        from .shared import shared_summary  # One model should not pay for this import.

        parts.append("\n".join(shared_summary(plan)))
    return "\n\n".join(parts) + "\n"


def format_listings(plan: Plan, colour: bool, **flags: bool) -> str:
    """Return the listings whose flags are set, each with an empty line after it."""
    if not any(flags.values()):
        return ""  # Most runs should not pay for these imports.
    from .allocation import allocation_tables
    from .configuration import configuration
    from .memory_map import memory_maps
    from .performance import performance_tables
    from .schedule import cpu_operator_list, schedule_table

    listings: dict[str, Callable[[Plan], Iterable[str]]] = {
        "verbose_config": configuration,
        "verbose_schedule": partial(schedule_table, colour=colour),
        "verbose_allocation": allocation_tables,
        "verbose_performance": performance_tables,
        "show_cpu_operations": cpu_operator_list,
        "memory_map": memory_maps,
    }
    return "".join("\n".join(lines(plan)) + "\n\n" for f, lines in listings.items() if flags[f])
