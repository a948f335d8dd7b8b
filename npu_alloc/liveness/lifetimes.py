"""When each tensor holds a value, and who can see it."""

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
    """From first use to last use, once for each call of the tensor's subgraph.

    The runtime's hand-overs are passes too, so inputs are live from the start and outputs
    until the end. State is live throughout.
    """

    def __init__(self, program: Program, steps: Sequence[Sequence[Pass]]) -> None:
        self._program = program
        spans: dict[int, list[list[int]]] = defaultdict(list)
        is_open: set[int] = set()
        for step, passes in enumerate(steps):
            for item in passes:
                is_open -= item.renews
                for tensor in filter(program.needs_arena, item.operation.tensors):
                    if tensor not in is_open:
                        is_open.add(tensor)
                        spans[tensor].append([step, step])
                    spans[tensor][-1][1] = step + 1
        for tensor in program.state & spans.keys():
            spans[tensor] = [[0, len(steps)]]
        self.spans = {t: tuple(Interval(*span) for span in found) for t, found in spans.items()}
        self._starts = {(t, start) for t, found in spans.items() for start, _ in found}
        self._ends = {(t, stop - 1) for t, found in spans.items() for _, stop in found}

    def starts_at(self, tensor: int, step: int) -> bool:
        return (tensor, step) in self._starts

    def ends_at(self, tensor: int, step: int) -> bool:
        return (tensor, step) in self._ends

    def takeover(
        self, item: Pass, step: int, affinity: Callable[[int, int], int]
    ) -> tuple[int, int] | None:
        """The output of a pass that runs whole, and a dying input that it may overwrite: the
        one with which it has the most `affinity`, if that is above 0."""
        writes = item.operation.writes
        if not writes or not self.starts_at(output := writes[0].tensor, step):
            return None
        sources = overwritable_inputs(item.operation, self._program.tensors)
        ranks = {t: affinity(output, t) for t in sources if self.ends_at(t, step)}
        return (output, max(ranks, key=ranks.__getitem__)) if any(ranks.values()) else None


def held_in_parts(buffer: Buffer, parts: Sequence[tuple[Sequence[Interval], int, int]]) -> Buffer:
    """For a buffer of several tensors, each with its lifetime, offset and size. At any step it
    holds the bytes from the lowest of those that are live to the highest."""
    events = sorted(
        (step, begins, number)
        for number, (spans, _, _) in enumerate(parts)
        for span in spans
        for step, begins in ((span.start, True), (span.stop, False))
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
    """Tensors that live within one unbroken stretch of NPU passes. Each pass is a step.

    Any other is an input or output of an ethos-u operator or a CPU operator, so the runtime
    sees it: it must lie in the arena, as NHWC, at the CPU's alignment.
    """
    breaks = [0]
    for item in program.passes:
        breaks.append(breaks[-1] + (item.operation.engine is not Engine.NPU))
    return frozenset(
        tensor
        for tensor, spans in lifetimes.spans.items()
        if all(breaks[span.start] == breaks[span.stop] for span in spans)
    )
