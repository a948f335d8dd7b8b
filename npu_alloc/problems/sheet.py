"""A `Sheet` is a problem as a CSV file holds it."""

from __future__ import annotations

from tflite_frontend.model.frozen import frozen

from ..allocators.problem import Interval, Problem

REQUIRED_COLUMNS = "id", "lower", "upper", "size"
OPTIONAL_COLUMNS = (
    *("alignment", "hint", "gaps", "overlaps"),
    *("tie", "content", "blocked", "escaped", "offset"),
)


@frozen
class Sheet:
    problem: Problem
    """No two of the problem's buffers have one name."""
    ids: tuple[str, ...]
    """The ids spell the names in a file that we write."""
    spans: tuple[Interval, ...]
    """A span is a buffer's `lower` and `upper`. A gap may lie at either end."""
    hints: tuple[int | None, ...]
    """Hints are written back, and never used."""
    warnings: tuple[str, ...] = ()
