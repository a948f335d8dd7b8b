"""Replays how TFLite Micro lays out the head of its arena: its lifetimes and its greedy planner."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from tflite_frontend.model.graph import Model
from tflite_frontend.model.operators import callees

from ...allocators.occupancy import Occupancy, lowest_clear

UNPLANNED = -1
_NEVER = -1  # The runtime treats this as a step like any other, before the first.

Span = tuple[int, int]
"""The first and the last step, both included."""


class BufferRequest(NamedTuple):
    size: int
    span: Span
    offset: int = UNPLANNED


def lifetimes(model: Model) -> tuple[list[Span], dict[tuple[int, int], Span]]:
    """The span of each tensor id, and of each operator by its subgraph and position."""
    starts = [0, *accumulate(len(graph.tensors) for graph in model.subgraphs)]
    first, last = [_NEVER] * starts[-1], [_NEVER] * starts[-1]
    spans = {
        (number, position): (_NEVER, _NEVER)
        for number, graph in enumerate(model.subgraphs)
        for position in range(len(graph.operators))
    }
    step = 0

    def walk(number: int) -> Iterator[int]:
        """Pauses at each subgraph that it calls."""
        nonlocal step
        graph, start = model.subgraphs[number], starts[number]

        def create(indices: Sequence[int]) -> None:
            for index in indices:
                if first[start + index] == _NEVER:
                    first[start + index] = step

        def use(indices: Sequence[int]) -> None:
            for index in indices:
                last[start + index] = step

        create(graph.inputs)
        use(graph.inputs)
        for position, op in enumerate(graph.operators):
            step += 1
            began = spans[number, position][0]
            began = step if began == _NEVER else began
            create(op.outputs)
            for callee in callees(op):
                step += 1
                yield callee
            use(op.present_inputs + op.outputs)
            spans[number, position] = began, step
        create(graph.outputs)
        use(graph.outputs)

    running = {0: walk(0)}
    while running:
        callee = next(running[next(reversed(running))], None)
        if callee is None:
            running.popitem()
        elif callee not in running:  # The runtime cannot allocate a recursive model at all.
            running[callee] = walk(callee)
    return list(zip(first, last, strict=True)), spans


def place(requests: Sequence[BufferRequest]) -> list[int]:
    """Fixed requests stay. The rest go to the lowest gap, the largest and then the latest first."""
    offsets = [request.offset for request in requests]
    if UNPLANNED not in offsets:
        return offsets
    steps = max(request.span[1] for request in requests) + 1 - _NEVER
    fixed = _taken_by(tuple(r for r in requests if r.offset != UNPLANNED), steps)
    loose, taken = [n for n, offset in enumerate(offsets) if offset == UNPLANNED], Occupancy(steps)
    for number in sorted(loose, key=lambda n: (-requests[n].size, -n)):
        size, (first, last), _ = requests[number]
        start, stop = first - _NEVER, last + 1 - _NEVER
        obstacles = (*fixed.during(start, stop), *taken.during(start, stop))
        offset = offsets[number] = lowest_clear([(edges, 0, size) for edges in obstacles])
        taken.hold(start, stop, offset, offset + size)
    return offsets


@lru_cache(maxsize=1)
def _taken_by(fixed: tuple[BufferRequest, ...], steps: int) -> Occupancy:
    """Each set of kernels places its scratch round the same fixed tensors."""
    taken = Occupancy(steps)
    for size, (first, last), offset in fixed:
        taken.hold(first - _NEVER, last + 1 - _NEVER, offset, offset + size)
    return taken
