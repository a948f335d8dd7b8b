"""A problem as a CSV file holds it."""

from __future__ import annotations

from dataclasses import dataclass

from ..allocators.problem import Interval, Problem


@dataclass(frozen=True, slots=True)
class Sheet:
    problem: Problem
    """No two of its buffers have one name."""
    ids: tuple[str, ...]
    """These spell the names in a file that we write."""
    spans: tuple[Interval, ...]
    """Each buffer's lower and upper. A gap may lie at either end."""
    hints: tuple[int | None, ...]
    """Only carried along."""
    warnings: tuple[str, ...] = ()
