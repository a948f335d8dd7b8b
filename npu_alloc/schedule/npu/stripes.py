"""This module prices one step of a chain, and picks its stripes' height and resident weights.

Spare bytes go to taller stripes, to weights that stay in SRAM, or some to each. A few heights are
tried, as the tallest may suit the blocks badly. For each height, the weights that gain most for
their size are kept. A price is a *charge*: cycles, plus a penalty for using the constants' bus.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

from tflite_frontend.ir.striping import Thrift
from tflite_frontend.model.frozen import frozen

from ...target.cost.cycles import CYCLES_PER_CALL
from .chains import UNLIMITED, Chain, Cut
from .guessing import ChargeGuesser, turn_charge
from .sizing import CascadeEstimate

_NEAR_IDEAL = 1.02  # A pass that runs whole this near its best charge is not worth striping.


@frozen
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
        guesser: ChargeGuesser,
        limit: int,
        allowances: Sequence[int],
        surcharges: Mapping[tuple[Chain, Cut], int],
    ) -> None:
        self.chain, self.limit = guesser.chain, limit
        self._guesser, self._prices, self._stages = guesser, guesser.prices, guesser.stages
        self._allowances, self._surcharges = allowances, surcharges
        self._is_even = len(set(allowances)) == 1
        self.whole_steps = [self._whole(at) for at in range(len(allowances))]
        """Each pass has its price when it runs whole, or None if it then exceeds the limit."""
        poor = (at if self._is_poor(at) else -1 for at in range(len(allowances)))
        self._last_poor = list(accumulate(poor, max))
        self._least_within: dict[tuple[int, int, Thrift], int] = {}

    def guesses(self, last: int) -> Iterator[tuple[CascadeEstimate, int, float]]:
        """Yield the cascades that end at `last`, might fit, and hold a pass that is poor whole,
        each with a guess of its excess and charge. Ask for each `last` in order.

        A cascade is a last resort if it needs no fewer bytes than one inside it, which leaves out
        only passes that are good whole.
        """
        poor, least = self._last_poor, self._least_within
        for estimate in self.chain.estimates(last, self.limit) if poor[last] >= 0 else ():
            first, size, _, thrift = estimate
            if first > poor[last]:
                continue
            inner = UNLIMITED
            if poor[first] != first:
                inner = least.get((first + 1, last, thrift), inner)
            if poor[last] != last:
                inner = min(inner, least.get((first, last - 1, thrift), inner))
            least[first, last, thrift] = inner if inner < size else size
            spare = self._allowance(first, last) - size
            charge = self._guesser.charge(estimate, last, spare) if size < inner else UNLIMITED
            yield estimate, -spare if spare < 0 else 0, charge

    def striped(self, estimate: CascadeEstimate, last: int) -> StepChoice | None:
        """Return the best way found to stripe a cascade, or None if it exceeds the limit."""
        chain, first, thrift = self.chain, estimate.first, estimate.thrift
        heights, allowance = chain.heights(first, last, thrift), self._allowance(first, last)
        cuts = [Cut(first, last, height, thrift) for height in heights]

        def tallest(size: int) -> int:
            """Return the index of the tallest cut that fits in `size` bytes, or else 0."""
            likely = self._guesser.height(estimate, last, size - estimate.least_bytes)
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
        weights = self._guesser.weight_bytes(first, last)
        low = min(tallest(allowance - weights), tall)
        tried = [cuts[at] for at in dict.fromkeys((tall, max(tall - 1, 0), (tall + low) // 2, low))]
        if thrift.halos and thrift.slices:
            tried += [cut._replace(thrift=Thrift(slices=True)) for cut in tried]
        choices = (self._priced(c, allowance) for c in tried if chain.bytes_needed(c) <= self.limit)
        return min(choices, key=lambda choice: (choice.excess, choice.charge))

    def _allowance(self, first: int, last: int) -> int:
        allowances = self._allowances
        return allowances[0] if self._is_even else min(allowances[first : last + 1])

    def _whole(self, at: int) -> StepChoice | None:
        cut, price = Cut(at, at), self._prices[at]
        if (need := self.chain.bytes_needed(cut)) > self.limit:
            return None
        spare = self._allowances[at] - need
        charge = price.best_way(spare if self._stages else 0).charge if price else 0
        return StepChoice(cut, max(-spare, 0), charge)

    def _is_poor(self, at: int) -> bool:
        """Tell whether a pass is too large or too slow when it runs whole."""
        whole, ideal = self.whole_steps[at], self._guesser.ideals[at]
        return not whole or whole.excess > 0 or whole.charge > ideal * _NEAR_IDEAL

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
            total += (len(buffer.turns) - 1) * turn_charge(buffer.part, buffer.size)
        resident = []
        for _, at, gain, size in sorted(gains):
            if gain > 0 and size <= spare:
                spare, total = spare - size, total - gain
                resident.append(at)
        return StepChoice(cut, excess, total, tuple(resident))
