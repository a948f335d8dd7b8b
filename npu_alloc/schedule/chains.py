"""Chains: runs of passes in which each output is read by the next pass and no other.

Any part of a chain can be a cascade. Chains do not affect each other, because the tensors
that cross from one to the next are whole whatever is chosen inside them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from itertools import accumulate, pairwise

from tflite_frontend.cascades import can_chain, rolling_rows
from tflite_frontend.passes import Pass
from tflite_frontend.program import Program

from ..liveness.lifetimes import Lifetimes
from ..liveness.working import storage_bytes
from ..target.estimates import COMMAND_BYTES_PER_STRIPE

MAX_STRIPES_PER_PASS = 1024
"""Keeps a long signal, such as audio laid out as rows, from filling a whole command stream."""


class Chain:
    """Prices a cascade of passes `first` to `last`, both included, in NHWC bytes of SRAM."""

    def __init__(self, timeline: _Timeline, start: int, stop: int) -> None:
        self._timeline = timeline
        self._start = start
        self._tensors = timeline.program.tensors
        self.passes = timeline.program.passes[start:stop]
        self._rows = [view.shape[0] for item in self.passes for view in item.operation.writes]
        self._by_height: dict[int, tuple[list[int], list[int]]] = {}

    def whole_bytes(self, first: int, last: int) -> int:
        """Whatever is live when the cascade starts, and its output."""
        timeline = self._timeline
        start, end = self._start + first, self._start + last
        pair = timeline.lifetimes.takeover(self.passes[first : last + 1], end, timeline.in_sram)
        shared = timeline.size(pair[0]) if pair else 0
        return timeline.live[start] - timeline.born[start] + timeline.born[end] - shared

    def rolling_bytes(self, first: int, last: int, height: int) -> int:
        totals = self._totals(height)[0]
        return totals[last] - totals[first]

    def extra_fetches(self, first: int, last: int, height: int) -> int:
        """Bytes of weights and commands that stripes fetch again. This stands in for cycles."""
        totals = self._totals(height)[1]
        return totals[last + 1] - totals[first]

    def heights(self, first: int, last: int) -> range:
        """The stripe heights that are worth a look."""
        rows = max(self._rows[first : last + 1])
        return range(-(-rows // MAX_STRIPES_PER_PASS), rows + 1)

    def _totals(self, height: int) -> tuple[list[int], list[int]]:
        if height not in self._by_height:
            operations = [item.operation for item in self.passes]
            rolling, fetches = [0], [0]
            for producer, reader in pairwise(operations):
                link = producer.writes[0]
                rows = rolling_rows(reader, link, height)
                rolling.append(storage_bytes(self._tensors[link.tensor], rolling_rows=rows))
            for op in operations:
                weights = 0 if op.weights is None else self._tensors[op.weights].elements
                repeats = (op.writes[0].shape[0] - 1) // height
                fetches.append(repeats * (weights + COMMAND_BYTES_PER_STRIPE))
            self._by_height[height] = list(accumulate(rolling)), list(accumulate(fetches))
        return self._by_height[height]


class _Timeline:
    """The bytes of SRAM at each pass if nothing is cascaded or shared."""

    def __init__(self, program: Program, in_sram: Callable[[int], bool]) -> None:
        self.program = program
        self.in_sram = in_sram
        self.lifetimes = Lifetimes(program, [(item,) for item in program.passes])
        self.born: Counter[int] = Counter()
        freed: Counter[int] = Counter()
        for tensor, spans in self.lifetimes.spans.items():
            size = self.size(tensor)
            for span in spans:
                self.born[span.start] += size
                freed[span.stop] += size
        self.live = list(accumulate(self.born[n] - freed[n] for n in range(len(program.passes))))

    def size(self, tensor: int) -> int:
        return storage_bytes(self.program.tensors[tensor]) if self.in_sram(tensor) else 0

    def links_to_next(self, step: int) -> bool:
        producer, reader = (item.operation for item in self.program.passes[step : step + 2])
        return (
            can_chain(producer, reader, self.program.tensors)
            and self.lifetimes.starts_at(producer.writes[0].tensor, step)
            and self.lifetimes.ends_at(producer.writes[0].tensor, step + 1)
        )


def find_chains(program: Program, in_sram: Callable[[int], bool]) -> list[Chain]:
    """Every pass is in one chain.

    A subgraph is compiled once, so if several places call it, its chains are priced at the
    call during which the most is live.
    """
    timeline = _Timeline(program, in_sram)
    count = len(program.passes)
    cuts = [0, *(step + 1 for step in range(count - 1) if not timeline.links_to_next(step)), count]
    tightest: dict[Pass, tuple[int, int]] = {}
    for start, stop in pairwise(cuts):
        known = tightest.get(program.passes[start])
        if known is None or timeline.live[start] > timeline.live[known[0]]:
            tightest[program.passes[start]] = start, stop
    return [Chain(timeline, start, stop) for start, stop in tightest.values()]
