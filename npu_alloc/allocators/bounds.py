"""This module counts the distinct live bytes at each step. No placement is below their peak.

Where buffers may share bytes, each counts what it must add to those before it in the problem.
That is exact for a pair or a chain. Among three that may all meet, it can be too low.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from .problem import Problem, common_intervals, union


def lower_bound(problem: Problem) -> int:
    changes = _changes(problem)
    peak = max(accumulate(changes[step] for step in sorted(changes)), default=0)
    return max([0, peak, *(buffer.size for buffer in problem.buffers)])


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
    return [max(total, 0) for total in accumulate(changes[step] for step in range(steps))]


def _changes(problem: Problem) -> Counter[int]:
    """Return, by step, how much the live bytes grow or shrink there."""
    changes: Counter[int] = Counter()

    def hold(start: int, stop: int, size: int) -> None:
        if start < stop:
            changes[start] += size
            changes[stop] -= size

    counted_until: dict[int, int] = {}
    spans = [(span, buffer) for buffer in problem.buffers for span in buffer.lifetime]
    for span, buffer in sorted(spans, key=lambda pair: pair[0].start):
        start = span.start
        if buffer.content is not None:
            start = max(start, counted_until.get(buffer.content, 0))
            counted_until[buffer.content] = max(start, span.stop)
        hold(start, span.stop, buffer.size)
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
