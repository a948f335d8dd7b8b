"""Spends the free bytes of a finished placement on copies of weights, where that is faster.

A pass that runs whole can use a gap of almost any size, because its weights come in slices. If
the gap is free during the step before as well, the first copy overlaps that step's work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.passes import Pass

from ...allocators.problem import Interval
from ...records.placement import Placement, Staging
from ...target.cost.passes import Prices
from ..placing import Placer
from .gaps import Gaps


def with_staged_weights(
    placement: Placement, placer: Placer, prices: Mapping[Pass, Prices], ceiling: int
) -> Placement:
    """The banks of SRAM together take no more than `ceiling`. The preferred ones grow first."""
    schedule, spare = placement.schedule, ceiling - placement.sram.size
    numbers: dict[CascadedPass, list[Interval]] = defaultdict(list)
    for number, step in enumerate(schedule.steps):
        numbers[step].append(Interval(number, number + 1))
    staged, offsets = (
        dict(schedule.staged),
        {r.ranges.bank: list(r.offsets) for r in placement.regions},
    )
    banks = []
    for region in (region for region in placement.regions if region.ranges.bank.takes_weights):
        banks.append(Gaps(region, region.size + spare))
        spare -= max(banks[-1].ceiling - region.size, 0)

    def stage(item: Pass, steps: list[Interval], staging: Staging) -> None:
        for gaps in banks:
            if (start := gaps.take(steps, staging.size)) is not None:
                staged[item] = replace(staging, home=gaps.bank.name)
                offsets[gaps.bank].append(start)
                return

    def largest(steps: list[Interval], price: Prices) -> int:
        """No way needs more than two buffers of all its weights."""
        enough = 2 * price.buffer_bytes
        return max(gaps.largest(steps, enough) for gaps in banks) if enough else 0

    idle = 0.0
    for step, steps in numbers.items():
        item, hidden, idle = step.passes[0], idle, 0.0
        if step.stripes:
            for item in _by_gain(step, prices, staged):
                stage(item, steps, Staging(prices[item].buffer_bytes))
        elif price := prices.get(item):
            longer = [Interval(max(span.start - 1, 0), span.stop) for span in steps]
            late = price.best_way(largest(steps, price))
            early = price.best_way(largest(longer, price), hidden) if hidden else late
            is_early = hidden > 0 and early.charge - min(early.lead_in, hidden) < late.charge
            way = early if is_early else late
            if way.buffer_bytes:
                staging = Staging(way.buffer_bytes, way.slice_channels, is_early)
                stage(item, longer if is_early else steps, staging)
            idle = way.idle
    if len(staged) == len(schedule.staged):
        return placement
    return placer.amended(replace(schedule, staged=staged), list(map(tuple, offsets.values())))


def _by_gain(
    step: CascadedPass, prices: Mapping[Pass, Prices], staged: Mapping[Pass, Staging]
) -> Iterator[Pass]:
    """The passes that would gain by resident weights, with the most for each byte first."""
    heights: list[Counter[int]] = [Counter() for _ in step.passes]
    for position, start, stop in step.stripes:
        heights[position][stop - start] += 1
    gains = [
        (prices[item].gain(found, len(step.passes) == 1) / prices[item].buffer_bytes, item)
        for item, found in zip(step.passes, heights, strict=True)
        if prices[item].buffer_bytes and item not in staged
    ]
    return (item for gain, item in sorted(gains, key=lambda pair: -pair[0]) if gain > 0)
