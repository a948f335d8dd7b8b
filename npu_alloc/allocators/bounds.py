"""The distinct bytes that are live at each step. No placement can be smaller than their peak.

Where buffers may share bytes, each counts what it must add to those before it in the problem.
That is exact for a pair or a chain. Among three that may all meet, it can be too low.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise

from .problem import Problem, meetings, union


def lower_bound(problem: Problem) -> int:
    changes = _changes(problem)
    peak = max(accumulate(changes[step] for step in sorted(changes)), default=0)
    return max([0, peak, *(buffer.size for buffer in problem.buffers)])


def least_top(problem: Problem) -> int:
    """The lower bound, raised for blocked bytes and to the end of every fixed buffer."""
    top = lower_bound(problem)
    for span in union(problem.blocked):
        top += (span.stop - span.start) * (span.start < top)
    ends = (b.fixed_offset + b.size for b in problem.buffers if b.fixed_offset and b.size)
    return max(top, max(ends, default=0))


def live_bytes_by_change(problem: Problem) -> list[tuple[int, int]]:
    """Each step at which a buffer comes or goes, with the bytes that are live from then on."""
    changes = _changes(problem)
    twins = (buffer for buffer in problem.buffers if buffer.content is not None)
    edges = (step for twin in twins for span in twin.lifetime for step in (span.start, span.stop))
    steps = sorted({*changes, *edges})
    totals = accumulate(changes[step] for step in steps)
    return [(step, max(total, 0)) for step, total in zip(steps, totals, strict=True)]


def live_bytes(problem: Problem, steps: int) -> list[int]:
    changes = _changes(problem)
    return [max(total, 0) for total in accumulate(changes[step] for step in range(steps))]


def _changes(problem: Problem) -> Counter[int]:
    """Step -> the change in live bytes."""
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
    """Steps [start, stop), and the bytes that a buffer may then share with earlier ones."""
    buffers = problem.buffers
    partners: dict[int, dict[int, int]] = {}
    for overlap in problem.overlaps:
        first, second = buffers[overlap.first], buffers[overlap.second]
        closest = min(max(0, overlap.least), overlap.most)
        shared = max(min(closest + first.size, second.size) - max(closest, 0), 0)
        earlier, later = sorted((overlap.first, overlap.second))
        own = partners.setdefault(later, {})
        own[earlier] = max(shared, own.get(earlier, 0))
    for later, own in partners.items():
        changes: dict[int, int] = {}
        for earlier, shared in own.items():
            for both in meetings(buffers[earlier].lifetime, buffers[later].lifetime):
                changes[both.start] = changes.get(both.start, 0) + shared
                changes[both.stop] = changes.get(both.stop, 0) - shared
        total = 0
        for start, stop in pairwise(sorted(changes)):
            total += changes[start]
            yield start, stop, min(total, buffers[later].size)
