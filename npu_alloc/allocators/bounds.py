"""The distinct bytes that are live at each step. No placement can be smaller than their peak."""

from __future__ import annotations

from collections import Counter
from itertools import accumulate, product

from .problem import Problem


def lower_bound(problem: Problem) -> int:
    changes = _changes(problem)
    peak = max(accumulate(changes[step] for step in sorted(changes)), default=0)
    return max([peak, *(buffer.size for buffer in problem.buffers)])


def least_top(problem: Problem) -> int:
    """The lower bound, or the end of a fixed buffer if that is higher."""
    ends = (b.fixed_offset + b.size for b in problem.buffers if b.fixed_offset and b.size)
    return max(lower_bound(problem), max(ends, default=0))


def live_bytes_by_change(problem: Problem) -> list[tuple[int, int]]:
    """Each step at which a buffer comes or goes, with the bytes that are live from then on."""
    changes = _changes(problem)
    twins = (buffer for buffer in problem.buffers if buffer.content is not None)
    edges = (step for twin in twins for span in twin.lifetime for step in (span.start, span.stop))
    steps = sorted({*changes, *edges})
    return list(zip(steps, accumulate(changes[step] for step in steps), strict=True))


def live_bytes(problem: Problem, steps: int) -> list[int]:
    changes = _changes(problem)
    return list(accumulate(changes[step] for step in range(steps)))


def _changes(problem: Problem) -> Counter[int]:
    """Step -> the change in live bytes. Bytes that two buffers may share count once."""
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
    savings: dict[tuple[int, int], int] = {}
    for overlap in problem.overlaps:
        first, second = problem.buffers[overlap.first], problem.buffers[overlap.second]
        closest = min(max(0, overlap.least), overlap.most)
        shared = max(min(closest + first.size, second.size) - max(closest, 0), 0)
        pair = min(overlap.first, overlap.second), max(overlap.first, overlap.second)
        savings[pair] = max(shared, savings.get(pair, 0))
    for pair, shared in savings.items():
        for a, b in product(*(problem.buffers[index].lifetime for index in pair)):
            hold(max(a.start, b.start), min(a.stop, b.stop), -shared)
    return changes
