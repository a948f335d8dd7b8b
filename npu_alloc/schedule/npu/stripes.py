"""Prices one step of a run: picks the height of its stripes, and the weights that stay in SRAM.

Spare bytes go to taller stripes, or to resident weights, or some to each. A few heights are
tried, as the tallest may suit the blocks badly, and for each the weights that gain most for
their size are kept.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ...target.cost.cycles import WEIGHT_CHARGE
from ...target.cost.passes import Prices
from .chains import Chain, Cut, Sketch

UNLIMITED = 1 << 62
_NEAR_ENOUGH = 1.02  # Passes that run whole within this of their best are not worth striping.
_CYCLES_PER_STRIPE = 150  # For guesses: about what filling and draining the pipeline takes.
_ROWS_LOST_PER_STRIPE = 0.1


@dataclass(frozen=True, slots=True)
class StepChoice:
    cut: Cut
    excess: int
    """The bytes beyond its allowance."""
    charge: float
    resident: tuple[int, ...] = ()
    """The passes whose weights stay in SRAM while the stripes run."""


class StepPricer:
    """No step may need over `limit`. It should stay within the least of its passes' allowances."""

    def __init__(
        self,
        run: Chain,
        prices: Sequence[Prices | None],
        limit: int,
        allowances: Sequence[int],
        stages: bool,
        surcharges: Mapping[tuple[Chain, Cut], int],
    ) -> None:
        """`surcharges` count as excess. They are for cuts that took more when they were placed."""
        self._surcharges = surcharges
        self.run = run
        self.limit = limit
        self._prices = prices
        self._allowances = allowances
        self._stages = stages
        self.wholes = [self._whole(at) for at in range(len(prices))]
        """None for a pass that does not fit."""
        self._ideals = [p.best_way(UNLIMITED * stages).charge if p else 0.0 for p in prices]
        self._buffers = [0, *accumulate(p.buffer_bytes * stages if p else 0 for p in prices)]
        self._guesses: dict[int, tuple[list[float], list[float]]] = {}
        self._troubles = list(accumulate(map(self._trouble, range(len(prices))), max))

    def promising(self, last: int) -> list[Sketch]:
        """The cascades that might fit, and that hold a pass which is badly off when it is whole."""
        trouble = self._troubles[last]
        sketches = self.run.sketches(last, self.limit) if trouble >= 0 else ()
        return [sketch for sketch in sketches if sketch.first <= trouble]

    def guess(self, sketch: Sketch, last: int) -> tuple[int, float]:
        """Of the excess and the charge."""
        first, room = sketch.first, self._allowance(sketch.first, last) - sketch.least_bytes
        weights = self._buffers[last + 1] - self._buffers[first]
        tall, low = (self._guess_height(sketch, last, left) for left in (room, room - weights))
        best = math.inf
        for height in {tall, (tall + low) // 2, low}:
            direct, gains = self._guessed_totals(height)
            left = max(room - height * sketch.bytes_per_row, 0)
            share = 1 if left >= weights else math.sqrt(left / weights)
            gain = (gains[last + 1] - gains[first]) * share
            best = min(best, direct[last + 1] - direct[first] - gain)
        return max(-room, 0), best

    def striped(self, sketch: Sketch, last: int) -> StepChoice | None:
        run, first = self.run, sketch.first
        heights, allowance = run.heights(first, last), self._allowance(first, last)
        cuts = [Cut(first, last, height) for height in heights]

        def tallest(room: int) -> int:
            """The last that fits, or else the first."""
            likely = self._guess_height(sketch, last, room - sketch.least_bytes)
            at = max(bisect_right(heights, likely) - 1, 0)
            while at and run.bytes_needed(cuts[at]) > room:
                at -= 1
            while at + 1 < len(cuts) and run.bytes_needed(cuts[at]) < room:
                if run.bytes_needed(cuts[at + 1]) > room:
                    break
                at += 1
            return at

        tall = tallest(allowance)
        if run.bytes_needed(cuts[tall]) > self.limit:
            return None
        low = min(tallest(allowance - self._buffers[last + 1] + self._buffers[first]), tall)
        tried = (cuts[at] for at in dict.fromkeys((tall, max(tall - 1, 0), (tall + low) // 2, low)))
        choices = (self._at(cut, allowance) for cut in tried if run.bytes_needed(cut) <= self.limit)
        return min(choices, key=lambda choice: (choice.excess, choice.charge))

    def _allowance(self, first: int, last: int) -> int:
        return min(self._allowances[first : last + 1])

    def _whole(self, at: int) -> StepChoice | None:
        cut, price = Cut(at, at), self._prices[at]
        if (need := self.run.bytes_needed(cut)) > self.limit:
            return None
        room = self._allowances[at] - need
        return StepChoice(
            cut, max(-room, 0), price.best_way(room * self._stages).charge if price else 0
        )

    def _trouble(self, at: int) -> int:
        whole = self.wholes[at]
        is_fine = whole and not whole.excess and whole.charge <= self._ideals[at] * _NEAR_ENOUGH
        return -1 if is_fine else at

    def _at(self, cut: Cut, allowance: int) -> StepChoice:
        room, is_alone = allowance - self.run.bytes_needed(cut), cut.first == cut.last
        excess, total, gains = max(-room, 0) + self._surcharges.get((self.run, cut), 0), 0.0, []
        for at in range(cut.first, cut.last + 1):
            price, heights = self._prices[at], self.run.stripe_heights(cut, at)
            assert price
            total += price.striped(heights, False, is_alone)
            if self._stages and 0 < price.buffer_bytes <= room:
                gain = price.gain(heights, is_alone)
                gains.append((-gain / price.buffer_bytes, at, gain, price.buffer_bytes))
        resident = []
        for _, at, gain, size in sorted(gains):
            if gain > 0 and size <= room:
                room, total = room - size, total - gain
                resident.append(at)
        return StepChoice(cut, excess, total, tuple(resident))

    def _guess_height(self, sketch: Sketch, last: int, room: int) -> int:
        """Rounded to three bits, so that few heights need totals."""
        height = max(min(room // max(sketch.bytes_per_row, 1), (self.run.rows[last] + 1) // 2), 1)
        spare = max(height.bit_length() - 3, 0)
        return height >> spare << spare

    def _guessed_totals(self, height: int) -> tuple[list[float], list[float]]:
        """Running totals of the passes' charges, and of what resident weights would gain."""
        if height not in self._guesses:
            direct, gains = [0.0], [0.0]
            for price, ideal, rows in zip(self._prices, self._ideals, self.run.rows, strict=True):
                stripes, copy = -(-rows // height), price.copy_cycles if price else 0
                staged = ideal + stripes * (
                    _CYCLES_PER_STRIPE + _ROWS_LOST_PER_STRIPE * ideal / rows
                )
                charge = max(staged, stripes * copy) + WEIGHT_CHARGE * (stripes - 1) * copy
                direct.append(direct[-1] + charge)
                gains.append(gains[-1] + (charge - staged) * self._stages)
            self._guesses[height] = direct, gains
        return self._guesses[height]
