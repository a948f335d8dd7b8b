"""This module prices one step of a chain, and picks its stripes' height and resident weights.

Spare bytes go to taller stripes, to weights that stay in SRAM, or some to each. A few heights are
tried, as the tallest may suit the blocks badly. For each height, the weights that gain most for
their size are kept. A price is a *charge*: cycles, plus a penalty for using the constants' bus.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from tflite_frontend.ir.storage import Part
from tflite_frontend.ir.striping import Thrift

from ...target.cost.cycles import CYCLES_PER_CALL, WEIGHT_CHARGE
from ...target.cost.passes import PassPrices
from ...target.estimates import COMMAND_BYTES_PER_MOVE
from .chains import UNLIMITED, Chain, Cut
from .sizing import CascadeEstimate

_NEAR_IDEAL = 1.02  # A pass that runs whole this near its best charge is not worth striping.
_CYCLES_PER_STRIPE = 150  # A guess allows this much for filling and draining the pipeline.
_ROWS_LOST_PER_STRIPE = 0.1
_HALO_BYTES_PER_CYCLE = 4


@dataclass(frozen=True, slots=True)
class StepChoice:
    cut: Cut
    excess: int
    """The step needs this many bytes beyond its allowance."""
    charge: float
    resident: tuple[int, ...] = ()
    """The weights of these passes stay in SRAM while the stripes run."""


class StepPricer:
    """A `StepPricer` holds each step to a hard `limit` on bytes, and to a soft allowance: the least
    of its passes' `allowances`. `surcharges` add excess to cuts that took more when placed."""

    def __init__(
        self,
        chain: Chain,
        prices: Sequence[PassPrices | None],
        limit: int,
        allowances: Sequence[int],
        stages: bool,
        surcharges: Mapping[tuple[Chain, Cut], int],
    ) -> None:
        self._surcharges = surcharges
        self.chain = chain
        self.limit = limit
        self._prices = prices
        self._allowances = allowances
        self._stages = stages
        self.whole_steps = [self._whole(at) for at in range(len(prices))]
        """Each pass has its price when it runs whole, or None if it then exceeds the limit."""
        buffer_limit = UNLIMITED if stages else 0
        self._ideals = [p.best_way(buffer_limit).charge if p else 0.0 for p in prices]
        self._weight_sums = [0, *accumulate(p.buffer_bytes if p and stages else 0 for p in prices)]
        self._guesses: dict[tuple[int, Thrift], tuple[list[float], list[float]]] = {}
        poor = (at if self._is_poor(at) else -1 for at in range(len(prices)))
        self._last_poor = list(accumulate(poor, max))

    def promising(self, last: int) -> list[CascadeEstimate]:
        """Return the cascades that end at `last`, might fit, and hold a pass that is poor whole."""
        poor = self._last_poor[last]
        estimates = self.chain.estimates(last, self.limit) if poor >= 0 else ()
        return [estimate for estimate in estimates if estimate.first <= poor]

    def guess(self, estimate: CascadeEstimate, last: int) -> tuple[int, float]:
        """Guess a cascade's excess and charge, without working out its stripes."""
        first = estimate.first
        spare = self._allowance(first, last) - estimate.least_bytes
        weights = self._weight_sums[last + 1] - self._weight_sums[first]
        tall, low = (self._guess_height(estimate, last, left) for left in (spare, spare - weights))
        best = math.inf
        for height in {tall, (tall + low) // 2, low}:
            direct, gains = self._guessed_totals(
                height * self.chain.divisors[last], estimate.thrift
            )
            left = max(spare - height * estimate.bytes_per_row, 0)
            share = 1 if left >= weights else math.sqrt(left / weights)
            gain = (gains[last + 1] - gains[first]) * share
            best = min(best, direct[last + 1] - direct[first] - gain)
        return max(-spare, 0), best

    def striped(self, estimate: CascadeEstimate, last: int) -> StepChoice | None:
        """Return the best way found to stripe a cascade, or None if it exceeds the limit."""
        chain, first, thrift = self.chain, estimate.first, estimate.thrift
        heights, allowance = chain.heights(first, last, thrift), self._allowance(first, last)
        cuts = [Cut(first, last, height, thrift) for height in heights]

        def tallest(size: int) -> int:
            """Return the index of the tallest cut that fits in `size` bytes, or else 0."""
            likely = self._guess_height(estimate, last, size - estimate.least_bytes)
            at = max(bisect_right(heights, likely) - 1, 0)
            while at and chain.bytes_needed(cuts[at]) > size:
                at -= 1
            while at + 1 < len(cuts) and chain.bytes_needed(cuts[at]) < size:
                if chain.bytes_needed(cuts[at + 1]) > size:
                    break
                at += 1
            return at

        tall = tallest(allowance)
        if chain.bytes_needed(cuts[tall]) > self.limit:
            return None
        weights = self._weight_sums[last + 1] - self._weight_sums[first]
        low = min(tallest(allowance - weights), tall)
        tried = [cuts[at] for at in dict.fromkeys((tall, max(tall - 1, 0), (tall + low) // 2, low))]
        if thrift.halos and thrift.slices:
            tried += [cut._replace(thrift=Thrift(slices=True)) for cut in tried]
        choices = (self._priced(c, allowance) for c in tried if chain.bytes_needed(c) <= self.limit)
        return min(choices, key=lambda choice: (choice.excess, choice.charge))

    def _allowance(self, first: int, last: int) -> int:
        return min(self._allowances[first : last + 1])

    def _whole(self, at: int) -> StepChoice | None:
        cut, price = Cut(at, at), self._prices[at]
        if (need := self.chain.bytes_needed(cut)) > self.limit:
            return None
        spare = self._allowances[at] - need
        charge = price.best_way(spare if self._stages else 0).charge if price else 0
        return StepChoice(cut, max(-spare, 0), charge)

    def _is_poor(self, at: int) -> bool:
        """Tell whether a pass is too large or too slow when it runs whole."""
        whole = self.whole_steps[at]
        return not whole or whole.excess > 0 or whole.charge > self._ideals[at] * _NEAR_IDEAL

    def _priced(self, cut: Cut, allowance: int) -> StepChoice:
        """Price a striped cut, and spend the rest of the allowance on resident weights."""
        spare, is_alone = allowance - self.chain.bytes_needed(cut), cut.first == cut.last
        excess, total, gains = max(-spare, 0) + self._surcharges.get((self.chain, cut), 0), 0.0, []
        slices = self.chain.slices(cut) if cut.thrift.slices else {}
        for at in range(cut.first, cut.last + 1):
            price, heights = self._prices[at], self.chain.stripe_heights(cut, at)
            if not price:
                total += heights.total() * CYCLES_PER_CALL
                continue
            total += price.striped(heights, False, is_alone, slices.get(at))
            if self._stages and 0 < price.buffer_bytes <= spare:
                gain = price.gain(heights, is_alone, slices.get(at))
                gains.append((-gain / price.buffer_bytes, at, gain, price.buffer_bytes))
        for buffer in self.chain.halos(cut) if cut.thrift.halos else ():
            total += (len(buffer.turns) - 1) * _turn_charge(buffer.part, buffer.size)
        resident = []
        for _, at, gain, size in sorted(gains):
            if gain > 0 and size <= spare:
                spare, total = spare - size, total - gain
                resident.append(at)
        return StepChoice(cut, excess, total, tuple(resident))

    def _guess_height(self, estimate: CascadeEstimate, last: int, spare: int) -> int:
        """Guess the height that `spare` bytes allow, to three bits so that few need totals."""
        rows = self.chain.rows[last]
        height = spare // max(estimate.bytes_per_row, 1)
        if estimate.thrift.slices and height >= rows:
            return rows
        height = max(min(height, (rows + 1) // 2), 1)
        low_bits = max(height.bit_length() - 3, 0)
        return height >> low_bits << low_bits

    def _guessed_totals(self, height: int, thrift: Thrift) -> tuple[list[float], list[float]]:
        """Return running totals of the passes' charges, and of the gains of resident weights. What
        a thrift adds for a tensor is charged to its reader."""
        if (height, thrift) not in self._guesses:
            direct, gains, chain = [0.0], [0.0], self.chain
            passes = zip(self._prices, self._ideals, chain.rows, chain.divisors, strict=True)
            for at, (price, ideal, rows, divisor) in enumerate(passes):
                stripes = -(-rows // max(height // divisor, 1))
                if thrift.slices and chain.members[at].slice_channels:
                    stripes = -(-chain.rows[at + 1] // height)
                copy = price.copy_cycles if price else 0
                overhead = _CYCLES_PER_STRIPE + _ROWS_LOST_PER_STRIPE * ideal / rows
                staged = ideal + stripes * overhead
                charge = max(staged, stripes * copy) + WEIGHT_CHARGE * (stripes - 1) * copy
                extra = self._guess_thrift(at, height, thrift, stripes) if any(thrift) else 0
                direct.append(direct[-1] + charge + extra)
                gains.append(gains[-1] + (charge - staged) * self._stages)
            self._guesses[height, thrift] = direct, gains
        return self._guesses[height, thrift]

    def _guess_thrift(self, at: int, height: int, thrift: Thrift, stripes: int) -> float:
        """Guess what slices or a halo add to a pass's stripes, for the tensor that it reads."""
        members, price = self.chain.members, self._prices[at - 1]
        if not at or not price or not members[at].reads:
            return 0
        reach, width = members[at].reads[0], members[at - 1].slice_channels
        overlap = max(reach.window - reach.stride, 0)
        if thrift.slices and width:
            more = -(-price.job.work.output[2] // width) - 1
            again = overlap * max(self._ideals[at - 1] - price.copy_cycles, 0) / reach.height
            return stripes * more * 2 * _CYCLES_PER_STRIPE + (stripes - 1) * again
        part = Part(height, 0, overlap + (reach.stride - 1) * height)
        turns = (stripes - 1) * reach.stride
        return turns * _turn_charge(part, height * reach.span) if overlap else 0


def _turn_charge(part: Part, size: int) -> float:
    """Return about what it takes to save a halo. `size` is that of the part's other rows."""
    commands = -(-part.halo // part.rows) * COMMAND_BYTES_PER_MOVE * (1 + WEIGHT_CHARGE)
    return commands + size * part.halo / part.rows / _HALO_BYTES_PER_CYCLE
