"""This module ranks the candidates between two ends, so that more room never gives a worse one.

A scheduler is a heuristic, and a larger goal can give it a slower candidate. So it is never asked
for the user's own limit. Its goals come from halving the range between the ends, again and again,
which gives one tree of candidates whatever the limits are. Every choice is the best of that tree.

Only the branches that could hold a better candidate are placed. For that to be exact, each branch
has a bound on its speed, taken from the candidate at its upper end, and the rare candidate that
beats its bound is left out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import count

from tflite_frontend.model.frozen import frozen

from ...constraints.options import EQUAL_PERCENT
from ...target.memory import BUFFER_ALIGNMENT
from ..effort import attempts_for
from .candidate import NpuCandidate
from .chains import UNLIMITED
from .leanness import counted_bytes, most_lean_bytes

_MOST_HALVINGS = 8
_COST_OF_A_MISS = 3  # A goal that the allocator misses is slow, and uses up this many halvings.
_LEAST_AREA = 0.0005  # A range is halved while the relative spans of bytes and cycles give this.
_NEAR_ENOUGH = 1.1  # A range across the lean bound is halved until its ends have this ratio.
_WIDEST_RANGE = 16  # A range that starts near 0 is halved as if its ends had this ratio.

Order = Callable[[int, int], tuple[int, ...]]
"""An `Order` makes a sort key of a band of speed and a size, and never falls as either rises."""


@frozen
class _Range:
    """A `_Range` has the candidates of more than `low` and fewer than `high` bytes."""

    low: int
    high: int
    slow: int
    fast: int
    """The candidates at the two ends take these cycles."""
    best_band: int
    halvings: int
    lean_ends: tuple[bool, bool]
    """This says whether the file is within the bound at the lower end, and at the upper."""


class Front:
    def __init__(
        self,
        ends: tuple[NpuCandidate, NpuCandidate],
        candidates_for: Callable[[int], Sequence[NpuCandidate]],
        fastest: NpuCandidate,
    ) -> None:
        """Bands of speed, and the bound on a lean file, are counted from `fastest`."""
        self._ends, self._candidates_for, self._fastest = ends, candidates_for, fastest.cycles
        self._lean_bytes = most_lean_bytes(fastest)
        small, large = ends
        band = self.band(large.cycles)
        spans = small.sram, large.sram, small.cycles, large.cycles
        lean_ends = self.is_lean(small), self.is_lean(large)
        self._root = _Range(*spans, band, _MOST_HALVINGS, lean_ends)
        # Each candidate of a long program is slow to place, so its tree is coarser.
        self._least_area = _LEAST_AREA * (4 / attempts_for(small.program, 4)) ** 3

    def band(self, cycles: int) -> int:
        """Return the band of equal speed: 0 is within 2% of the fastest, and 1 the next 2%."""
        band, most = 0, self._fastest * (100 + EQUAL_PERCENT) // 100
        while cycles > most:
            band, most = band + 1, max(most * (100 + EQUAL_PERCENT) // 100, most + 1)
        return band

    def is_lean(self, candidate: NpuCandidate) -> bool:
        """Return whether a candidate's stripes add little enough to the file for Balanced."""
        return counted_bytes(candidate) <= self._lean_bytes

    def _may_be_lean(self, item: NpuCandidate | _Range) -> bool:
        return item.lean_ends[1] if isinstance(item, _Range) else self.is_lean(item)

    def ranked(
        self,
        order: Order,
        most_sram: int = UNLIMITED,
        most_cycles: int | None = None,
        only_lean: bool = False,
    ) -> Iterator[NpuCandidate]:
        """Yield the candidates within the limits, the best first."""
        heap: list[tuple[tuple[int, ...], int, NpuCandidate | _Range]] = []
        worst_band, number = UNLIMITED if most_cycles is None else self.band(most_cycles), count()
        found: Sequence[NpuCandidate | _Range] = (*self._ends, self._root)
        while True:
            for item in found:
                if only_lean and not self._may_be_lean(item):
                    continue
                if isinstance(item, _Range):
                    least = item.low + 1
                    if least <= most_sram and item.best_band <= worst_band:
                        heappush(heap, (order(item.best_band, least), next(number), item))
                elif item.sram <= most_sram and (most_cycles is None or item.cycles <= most_cycles):
                    key = *order(self.band(item.cycles), item.sram), item.cycles, item.spilled
                    heappush(heap, (key, next(number), item))
            if not heap:
                return
            item = heappop(heap)[-1]
            found = list(self._halved(item)) if isinstance(item, _Range) else ()
            if not isinstance(item, _Range):
                yield item

    def _halved(self, span: _Range) -> Iterator[NpuCandidate | _Range]:
        """Yield the candidates for the goal in the middle of a range, and its two halves."""
        goal = math.isqrt(max(span.low, span.high // _WIDEST_RANGE) * span.high)
        goal -= goal % BUFFER_ALIGNMENT
        area = (span.high - span.low) * (span.slow - span.fast)
        is_small = area < self._least_area * span.low * span.fast
        is_flat = self.band(span.slow) <= self.band(span.fast)
        # Where the file crosses its bound, Balanced needs a candidate however alike the speeds are.
        is_crossed = span.lean_ends == (False, True) and span.high > span.low * _NEAR_ENOUGH
        if span.halvings <= 0 or goal <= span.low or ((is_small or is_flat) and not is_crossed):
            return
        tried = self._candidates_for(goal)
        placed = [c for c in tried if c.sram <= goal and not c.overflow]
        kept = [c for c in placed if self.band(c.cycles) >= span.best_band]
        # One that misses its goal still counts, as a candidate of the upper half.
        usable = (c for c in tried if not c.overflow and self.band(c.cycles) >= span.best_band)
        yield from (candidate for candidate in usable if span.low < candidate.sram < span.high)
        size, cycles, band = goal, (span.slow + span.fast) // 2, span.best_band
        low_is_lean, high_is_lean = span.lean_ends
        is_lean = any(map(self.is_lean, tried))
        if best := min(kept, key=lambda c: (c.cycles, c.sram), default=None):
            size, cycles = best.sram, best.cycles
            # A smaller candidate may make up a third of what this one loses to the fastest.
            band = max(band, self.band((self._fastest + 2 * cycles) // 3))
        left = span.halvings - (1 if best and len(placed) == len(tried) else _COST_OF_A_MISS)
        if size > span.low:
            yield _Range(
                span.low, size, span.slow, cycles, band, left, (low_is_lean, is_lean or low_is_lean)
            )
        yield _Range(
            goal, span.high, cycles, span.fast, span.best_band, left, (is_lean, high_is_lean)
        )
