"""These functions find free offsets between forbidden intervals, which are [low, high)."""

from __future__ import annotations

from collections.abc import Iterable


def lowest_free(forbidden: Iterable[tuple[int, int]], alignment: int, start: int = 0) -> int:
    """Return the lowest aligned offset from `start` up that lies in none of the intervals."""
    offset = start + -start % alignment
    for low, high in sorted(forbidden):
        if offset < low:
            break
        if offset < high:
            offset = high + -high % alignment
    return offset


def free_starts(
    forbidden: Iterable[tuple[int, int]], alignment: int, highest: int
) -> list[tuple[int, int]]:
    """Return the first and last aligned offset of each gap between intervals, up to `highest`."""
    gaps, start = [], 0
    for low, high in [*sorted(forbidden), (highest + 1, highest + 1)]:
        if start < low:
            first, last = start + -start % alignment, min(low - 1, highest) // alignment * alignment
            if first <= last:
                gaps.append((first, last))
        if high > start:
            start = high
    return gaps


def without(low: int, high: int, allowed: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return [low, high) less the `allowed` ranges, which are in order and include both ends."""
    left = []
    for least, most in allowed:
        left.append((low, min(least, high)))
        low = max(most + 1, low)
    return [(start, stop) for start, stop in (*left, (low, high)) if start < stop]
