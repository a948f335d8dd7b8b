"""This module guesses the charges of a chain's cascades, without working out their stripes.

For each height and thrift it keeps running totals over the passes, so a guess for any cascade takes
two look-ups. The totals hold for every limit on bytes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

from tflite_frontend.ir.storage import Part
from tflite_frontend.ir.striping import Thrift

from ...target.cost.cycles import WEIGHT_CHARGE
from ...target.cost.passes import PassPrices
from ...target.estimates import COMMAND_BYTES_PER_MOVE
from .chains import UNLIMITED, Chain
from .sizing import CascadeEstimate

_CYCLES_PER_STRIPE = 150  # A guess allows this much for filling and draining the pipeline.
_ROWS_LOST_PER_STRIPE = 0.1
_HALO_BYTES_PER_CYCLE = 4


class ChargeGuesser:
    def __init__(self, chain: Chain, prices: Sequence[PassPrices | None], stages: bool) -> None:
        """`stages` says whether weights may be copied to SRAM."""
        self.chain, self.prices, self.stages = chain, prices, stages
        self.ideals = [p.best_way(UNLIMITED * stages).charge if p else 0.0 for p in prices]
        """Each pass has its charge when it runs whole, with all the room that it can use."""
        self._weight_sums = [0, *accumulate(p.buffer_bytes if p and stages else 0 for p in prices)]
        self._totals: dict[tuple[int, Thrift], tuple[list[float], list[float]]] = {}

    def weight_bytes(self, first: int, last: int) -> int:
        """Return the bytes that it takes to keep all of a cascade's weights in SRAM."""
        return self._weight_sums[last + 1] - self._weight_sums[first]

    def height(self, estimate: CascadeEstimate, last: int, spare: int) -> int:
        """Guess the height that `spare` bytes allow, to three bits so that few need totals."""
        rows, height = self.chain.rows[last], spare // (estimate.bytes_per_row or 1)
        if height <= 1:
            return 1
        if estimate.thrift.slices and height >= rows:
            return rows
        height = min(height, (rows + 1) // 2)
        low_bits = (height >> 3).bit_length()
        return height >> low_bits << low_bits

    def charge(self, estimate: CascadeEstimate, last: int, spare: int) -> float:
        """Guess the charge of a cascade that has `spare` bytes more than its least."""
        first, _, bytes_per_row, thrift = estimate
        weights, best = self.weight_bytes(first, last), math.inf
        tall, low = self.height(estimate, last, spare), self.height(estimate, last, spare - weights)
        for height in {tall, (tall + low) // 2, low}:
            key = height * self.chain.divisors[last], thrift
            direct, gains = self._totals.get(key) or self._add_totals(*key)
            left = max(spare - height * bytes_per_row, 0)
            share = 1 if left >= weights else math.sqrt(left / weights)
            gain = (gains[last + 1] - gains[first]) * share
            best = min(best, direct[last + 1] - direct[first] - gain)
        return best

    def _add_totals(self, height: int, thrift: Thrift) -> tuple[list[float], list[float]]:
        """Return running totals of the passes' charges, and of the gains of resident weights. What
        a thrift adds for a tensor is charged to its reader."""
        direct, gains, chain = [0.0], [0.0], self.chain
        passes = zip(self.prices, self.ideals, chain.rows, chain.divisors, strict=True)
        for at, (price, ideal, rows, divisor) in enumerate(passes):
            stripes = -(-rows // max(height // divisor, 1))
            if thrift.slices and chain.members[at].slice_channels:
                stripes = -(-chain.rows[at + 1] // height)
            copy = price.copy_cycles if price else 0
            overhead = _CYCLES_PER_STRIPE + _ROWS_LOST_PER_STRIPE * ideal / rows
            staged = ideal + stripes * overhead
            charge = max(staged, stripes * copy) + WEIGHT_CHARGE * (stripes - 1) * copy
            extra = self._thrift_charge(at, height, thrift, stripes) if any(thrift) else 0
            direct.append(direct[-1] + charge + extra)
            gains.append(gains[-1] + (charge - staged) * self.stages)
        self._totals[height, thrift] = direct, gains
        return direct, gains

    def _thrift_charge(self, at: int, height: int, thrift: Thrift, stripes: int) -> float:
        """Guess what slices or a halo add to a pass's stripes, for the tensor that it reads."""
        members, price = self.chain.members, self.prices[at - 1]
        if not at or not price or not members[at].reads:
            return 0
        reach, width = members[at].reads[0], members[at - 1].slice_channels
        overlap = max(reach.window - reach.advance, 0)
        if thrift.slices and width:
            more = -(-price.job.work.output[2] // width) - 1
            again = overlap * max(self.ideals[at - 1] - price.copy_cycles, 0) / reach.height
            return stripes * more * 2 * _CYCLES_PER_STRIPE + (stripes - 1) * again
        if not overlap:
            return 0
        part = Part(height, 0, overlap + (reach.advance - 1) * height)
        return (stripes - 1) * reach.advance * turn_charge(part, height * reach.span)


def turn_charge(part: Part, size: int) -> float:
    """Return about what it takes to save a halo. `size` is that of the part's other rows."""
    commands = -(-part.halo // part.rows) * COMMAND_BYTES_PER_MOVE * (1 + WEIGHT_CHARGE)
    return commands + size * part.halo / part.rows / _HALO_BYTES_PER_CYCLE
