"""A problem as a CSV file holds it."""

from __future__ import annotations

from dataclasses import dataclass

from ..allocators.problem import Interval, Problem


@dataclass(frozen=True, slots=True)
class Sheet:
    problem: Problem
    """Its buffers' names are the ids, so no two are equal."""
    spans: tuple[Interval, ...]
    """Each buffer's lower and upper. A gap may lie at either end."""
    hints: tuple[int | None, ...]
    """Only carried along."""
    warnings: tuple[str, ...] = ()
