"""This module counts the distinct live bytes at each step. No placement is below their peak.

Where buffers may share bytes, each counts what it must add to those before it in the problem.
That is exact for a pair or a chain. Among three that may all meet, it can be too low.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from .problem import Buffer, Problem, common_intervals, union


def lower_bound(problem: Problem, live: Iterable[int] | None = None) -> int:
    """Return the peak of the `live` bytes, which a caller may have worked out already."""
    if live is None:
        changes = _changes(problem)
        live = accumulate(changes[step] for step in sorted(changes))
    return max([0, *live, *(buffer.size for buffer in problem.buffers)])


def least_top(problem: Problem) -> int:
    """Return the lower bound, raised for blocked bytes and to the end of every fixed buffer."""
    top = lower_bound(problem)
    for span in union(problem.blocked):
        top += span.stop - span.start if span.start < top else 0
    ends = (b.fixed_offset + b.size for b in problem.buffers if b.fixed_offset and b.size)
    return max(top, max(ends, default=0))


def live_bytes_by_change(problem: Problem) -> list[tuple[int, int]]:
    """Return each step at which a buffer starts or ends, with the live bytes from then on."""
    changes = _changes(problem)
    constants = (buffer for buffer in problem.buffers if buffer.content is not None)
    edges = (step for b in constants for span in b.lifetime for step in (span.start, span.stop))
    steps = sorted({*changes, *edges})
    totals = accumulate(changes[step] for step in steps)
    return [(step, max(total, 0)) for step, total in zip(steps, totals, strict=True)]


def live_bytes(problem: Problem, steps: int) -> list[int]:
    changes = _changes(problem)
    totals = accumulate(map(changes.__getitem__, range(steps)))
    return [total if total > 0 else 0 for total in totals]


def _changes(problem: Problem) -> defaultdict[int, int]:
    """Return, by step, how much the live bytes grow or shrink there."""
    changes: defaultdict[int, int] = defaultdict(int)

    def hold(start: int, stop: int, size: int) -> None:
        if start < stop:
            changes[start] += size
            changes[stop] -= size

    constants: list[tuple[int, int, int, Buffer]] = []
    for buffer in problem.buffers:
        for span in buffer.lifetime:
            if buffer.content is None:
                hold(span.start, span.stop, buffer.size)
            else:
                constants.append((span.start, len(constants), span.stop, buffer))
    counted_until: dict[int | None, int] = {}
    for start, _, stop, buffer in sorted(constants):
        start = max(start, counted_until.get(buffer.content, 0))
        counted_until[buffer.content] = max(start, stop)
        hold(start, stop, buffer.size)
    for buffer in problem.buffers:
        for window in buffer.windows:
            unused = buffer.size - (window.held.stop - window.held.start)
            hold(window.steps.start, window.steps.stop, -unused)
    for start, stop, saved in _savings(problem):
        hold(start, stop, -saved)
    return changes


def _savings(problem: Problem) -> Iterator[tuple[int, int, int]]:
    """Yield (start, stop, bytes): what a buffer may share with earlier buffers in those steps."""
    buffers = problem.buffers
    partners: dict[int, dict[int, int]] = {}
    for overlap in problem.overlaps:
        first, second = buffers[overlap.first], buffers[overlap.second]
        closest = min(max(0, overlap.least), overlap.most)
        shared = max(min(closest + first.size, second.size) - max(closest, 0), 0)
        earlier, later = sorted((overlap.first, overlap.second))
        shared_with = partners.setdefault(later, {})
        shared_with[earlier] = max(shared, shared_with.get(earlier, 0))
    for later, shared_with in partners.items():
        changes: dict[int, int] = defaultdict(int)
        for earlier, shared in shared_with.items():
            for both in common_intervals(buffers[earlier].lifetime, buffers[later].lifetime):
                changes[both.start] += shared
                changes[both.stop] -= shared
        total = 0
        for start, stop in pairwise(sorted(changes)):
            total += changes[start]
            yield start, stop, min(total, buffers[later].size)
