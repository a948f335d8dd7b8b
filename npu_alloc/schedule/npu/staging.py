"""This module stages weights: it fills the gaps of a finished placement with copies of them.

A pass that runs whole can use a gap of almost any size, because its weights come in slices. If the
gap is free during the step before as well, the first copy overlaps that step's work.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.passes import Pass

from ...allocators.problem import Interval
from ...records.placement import Placement, Staging
from ...target.cost.passes import PassPrices
from ..placing import Placer
from .gaps import Gaps


def with_staged_weights(
    placement: Placement, placer: Placer, prices: Mapping[Pass, PassPrices], ceiling: int
) -> Placement:
    """Add weight buffers where they save cycles, growing the SRAM to at most `ceiling` bytes in
    all. The preferred banks grow first."""
    schedule, spare = placement.schedule, ceiling - placement.sram.size
    lifetimes: dict[CascadedPass, list[Interval]] = defaultdict(list)
    for number, step in enumerate(schedule.steps):
        lifetimes[step].append(Interval(number, number + 1))
    staged = dict(schedule.staged)
    offsets = {region.ranges.bank: list(region.offsets) for region in placement.regions}
    banks = []
    for region in (region for region in placement.regions if region.ranges.bank.takes_weights):
        banks.append(Gaps(region, region.size + spare))
        spare -= max(banks[-1].ceiling - region.size, 0)

    def stage(item: Pass, lifetime: list[Interval], staging: Staging) -> None:
        for gaps in banks:
            if (start := gaps.take(lifetime, staging.size)) is not None:
                staged[item] = replace(staging, home=gaps.bank.name)
                offsets[gaps.bank].append(start)
                return

    def largest_gap(lifetime: list[Interval], price: PassPrices) -> int:
        """Return the largest gap, but look no further than twice the weights: no pass uses more."""
        enough = 2 * price.buffer_bytes
        return max(gaps.largest(lifetime, enough) for gaps in banks) if enough else 0

    idle = 0.0  # The last step leaves the constants' bus free for this many cycles.
    for step, lifetime in lifetimes.items():
        item, hidden, idle = step.passes[0], idle, 0.0
        if step.stripes:
            for item in _by_gain(step, prices, staged):
                stage(item, lifetime, Staging(prices[item].buffer_bytes))
        elif price := prices.get(item):
            longer = [Interval(max(life.start - 1, 0), life.stop) for life in lifetime]
            late = price.best_way(largest_gap(lifetime, price))
            early = price.best_way(largest_gap(longer, price), hidden) if hidden else late
            is_early = hidden > 0 and early.charge - min(early.lead_in, hidden) < late.charge
            supply = early if is_early else late
            if supply.buffer_bytes:
                staging = Staging(supply.buffer_bytes, supply.slice_channels, is_early)
                stage(item, longer if is_early else lifetime, staging)
            idle = supply.idle
    if len(staged) == len(schedule.staged):
        return placement
    return placer.with_offsets(replace(schedule, staged=staged), list(map(tuple, offsets.values())))


def _by_gain(
    step: CascadedPass, prices: Mapping[Pass, PassPrices], staged: Mapping[Pass, Staging]
) -> Iterator[Pass]:
    """Yield the passes that would gain by resident weights, the most gain for each byte first."""
    heights: list[Counter[int]] = [Counter() for _ in step.passes]
    for position, box in step.stripes:
        heights[position][len(box.rows)] += not box.channels.start
    gains = [
        (price.gain(counts, len(heights) == 1, step.slices.get(at)) / price.buffer_bytes, item)
        for at, (item, counts) in enumerate(zip(step.passes, heights, strict=True))
        if (price := prices.get(item)) and price.buffer_bytes and item not in staged
    ]
    return (item for gain, item in sorted(gains, key=lambda pair: -pair[0]) if gain > 0)
