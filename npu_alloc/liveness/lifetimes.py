"""This module finds when each tensor holds a value, and which tensors only the NPU sees."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from heapq import heappop, heappush
from itertools import pairwise

from tflite_frontend.ir.cascades import overwritable_inputs
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program

from ..allocators.problem import Buffer, Interval, Window, union


class Lifetimes:
    """A tensor is live from its first use to its last, once for each call of its subgraph.

    The runtime's hand-overs are passes too, so inputs are live from the start and outputs
    until the end. State is live throughout.
    """

    def __init__(self, program: Program, steps: Sequence[Sequence[Pass]]) -> None:
        self._program = program
        uses: dict[int, list[list[int]]] = defaultdict(list)
        live: set[int] = set()
        for step, passes in enumerate(steps):
            for item in passes:
                live -= item.renews
                for tensor in item.operation.tensors:
                    if tensor not in live:
                        if not program.needs_arena(tensor):
                            continue
                        live.add(tensor)
                        uses[tensor].append([step, step])
                    uses[tensor][-1][1] = step + 1
        for tensor in program.state & uses.keys():
            uses[tensor] = [[0, len(steps)]]
        self.by_tensor = {t: tuple(Interval(*pair) for pair in pairs) for t, pairs in uses.items()}
        self._starts = {(t, start) for t, pairs in uses.items() for start, _ in pairs}
        self._ends = {(t, stop - 1) for t, pairs in uses.items() for _, stop in pairs}

    def takeover(
        self, item: Pass, step: int, affinity: Callable[[int, int], int]
    ) -> tuple[int, int] | None:
        """Return the output of a pass that runs whole, and a dying input that it may overwrite: the
        one with which it has the most `affinity`, if that is above 0."""
        writes = item.operation.writes
        if not writes or (output := writes[0].tensor, step) not in self._starts:
            return None
        if not (sources := list(overwritable_inputs(item.operation, self._program.tensors))):
            return None
        ranks = {t: affinity(output, t) for t in sources if (t, step) in self._ends}
        return (output, max(ranks, key=ranks.__getitem__)) if any(ranks.values()) else None


def held_in_parts(buffer: Buffer, parts: Sequence[tuple[Sequence[Interval], int, int]]) -> Buffer:
    """Return the buffer with the lifetime and windows of its `parts`, each a tensor's lifetime,
    offset and size. At any step it holds the bytes from the lowest live part to the highest."""
    events = sorted(
        (step, begins, number)
        for number, (lifetime, _, _) in enumerate(parts)
        for interval in lifetime
        for step, begins in ((interval.start, True), (interval.stop, False))
    )
    live: set[int] = set()
    lows, highs = list[tuple[int, int]](), list[tuple[int, int]]()
    windows: list[Window] = []
    for (start, _, number), (stop, _, _) in pairwise(events):
        live ^= {number}
        if number in live:
            _, offset, size = parts[number]
            heappush(lows, (offset, number))
            heappush(highs, (-offset - size, number))
        if live and start < stop:
            for heap in lows, highs:
                while heap[0][1] not in live:
                    heappop(heap)
            held = Interval(lows[0][0], min(-highs[0][0], buffer.size))
            if windows and (windows[-1].held, windows[-1].steps.stop) == (held, start):
                start = windows.pop().steps.start
            windows.append(Window(Interval(start, stop), held))
    partial = (window for window in windows if window.held != Interval(0, buffer.size))
    return replace(buffer, lifetime=union(w.steps for w in windows), windows=tuple(partial))


def private_to_npu(program: Program, lifetimes: Lifetimes) -> frozenset[int]:
    """Return the tensors that live within one stretch of NPU passes. Each pass is a step.

    Any other tensor is an input or output of an ethos-u or CPU operator, so the runtime
    sees it: it must lie in the arena, as NHWC, at the CPU's alignment. So must a streamed input.
    """
    breaks = [0]
    streamed = {p.operation.writes[0].tensor for p in program.passes if p.operation.receives}
    for item in program.passes:
        breaks.append(breaks[-1] + (item.operation.engine is not Engine.NPU))
    return frozenset(
        tensor
        for tensor, lifetime in lifetimes.by_tensor.items()
        if tensor not in streamed
        and all(breaks[interval.start] == breaks[interval.stop] for interval in lifetime)
    )
