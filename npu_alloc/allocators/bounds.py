"""The distinct bytes that are live at each step. No placement can be smaller than their peak."""

from __future__ import annotations

from collections import Counter
from itertools import accumulate, product

from .problem import Problem


def lower_bound(problem: Problem) -> int:
    changes = _changes(problem)
    peak = max(accumulate(changes[step] for step in sorted(changes)), default=0)
    return max([peak, *(buffer.size for buffer in problem.buffers)])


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
    savings: dict[tuple[int, int], int] = {}
    for overlap in problem.overlaps:
        first, second = problem.buffers[overlap.first], problem.buffers[overlap.second]
        closest = min(max(0, overlap.least), overlap.most)
        shared = max(min(closest + first.size, second.size) - max(closest, 0), 0)
        pair = overlap.first, overlap.second
        savings[pair] = max(shared, savings.get(pair, 0))
    for pair, shared in savings.items():
        for a, b in product(*(problem.buffers[index].lifetime for index in pair)):
            hold(max(a.start, b.start), min(a.stop, b.stop), -shared)
    return changes
