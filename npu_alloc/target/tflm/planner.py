"""This module replays the lifetimes and the greedy planner that lay out TFLite Micro's head."""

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

Lifetime = tuple[int, int]
"""A lifetime is the first and the last step, both included."""


class BufferRequest(NamedTuple):
    size: int
    lifetime: Lifetime
    offset: int = UNPLANNED


def lifetimes(model: Model) -> tuple[list[Lifetime], dict[tuple[int, int], Lifetime]]:
    """Return the lifetime of each tensor by id, and of each operator by subgraph and position."""
    starts = [0, *accumulate(len(graph.tensors) for graph in model.subgraphs)]
    first, last = [_NEVER] * starts[-1], [_NEVER] * starts[-1]
    of_operators = {
        (number, position): (_NEVER, _NEVER)
        for number, graph in enumerate(model.subgraphs)
        for position in range(len(graph.operators))
    }
    step = 0

    def walk(number: int) -> Iterator[int]:
        """Record the lifetimes in one subgraph, pausing to yield each subgraph that it calls."""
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
            began = of_operators[number, position][0]
            began = step if began == _NEVER else began
            create(op.outputs)
            for callee in callees(op):
                step += 1
                yield callee
            use(op.present_inputs + op.outputs)
            of_operators[number, position] = began, step
        create(graph.outputs)
        use(graph.outputs)

    running = {0: walk(0)}
    while running:
        callee = next(running[next(reversed(running))], None)
        if callee is None:
            running.popitem()
        elif callee not in running:  # The runtime cannot allocate a recursive model at all.
            running[callee] = walk(callee)
    return list(zip(first, last, strict=True)), of_operators


def place(requests: Sequence[BufferRequest]) -> list[int]:
    """Return the offsets. Unplanned requests take the lowest gap, largest and then latest first."""
    offsets = [request.offset for request in requests]
    if UNPLANNED not in offsets:
        return offsets
    steps = max(request.lifetime[1] for request in requests) + 1 - _NEVER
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
    """Return what the fixed tensors occupy. It is cached, as every build has the same ones."""
    taken = Occupancy(steps)
    for size, (first, last), offset in fixed:
        taken.hold(first - _NEVER, last + 1 - _NEVER, offset, offset + size)
    return taken
