"""Cuts a chain into cascades, by dynamic programming over where each one starts.

`least_peak` finds the fewest bytes that any cutting needs. `choose_cuts` then finds, for a
limit, the cutting that fetches least again, so only what has to be striped is, and in the
tallest stripes that fit. Both take time in proportion to passes times `MAX_CASCADE_PASSES`.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

from .chains import Chain

MAX_CASCADE_PASSES = 32


@dataclass(frozen=True, slots=True)
class Cut:
    """Passes `first` to `last` of a chain, both included, as one step."""

    first: int
    last: int
    stripe_height: int = 1


def _firsts(last: int) -> range:
    """From the shortest cascade to the longest, so that a tie goes to the shorter."""
    return range(last, max(last - MAX_CASCADE_PASSES, -1), -1)


def _least_rolling(chain: Chain, first: int, last: int) -> int:
    return chain.rolling_bytes(first, last, chain.heights(first, last)[0]) if first < last else 0


def _least_bytes(chain: Chain, first: int, last: int) -> int:
    return chain.whole_bytes(first, last) + _least_rolling(chain, first, last)


def least_peak(chain: Chain) -> int:
    peaks = [0]
    for last in range(len(chain.passes)):
        peaks.append(min(max(peaks[n], _least_bytes(chain, n, last)) for n in _firsts(last)))
    return peaks[-1]


def choose_cuts(chain: Chain, limit: int, tall: bool = True) -> list[Cut]:
    """Stay within `limit`; where nothing can, exceed it by as little in all as possible.

    Without `tall`, stripes are as low as they can be, which leaves the allocator more room.
    """
    singles = [Cut(n, n) for n in range(len(chain.passes))]
    if all(chain.whole_bytes(cut.first, cut.last) <= limit for cut in singles):
        return singles
    costs = [(0, 0)]  # For each prefix: bytes over the limit, then bytes fetched again.
    endings: list[Cut] = []
    for last in range(len(chain.passes)):
        choices = []
        for first in _firsts(last):
            rolling = _least_rolling(chain, first, last)
            if rolling > limit:
                break
            room = limit - chain.whole_bytes(first, last)
            over = max(rolling - room, 0)
            height, fetches = 1, 0
            if first < last:
                height = _best_height(chain, first, last, room if tall else 0)
                fetches = chain.extra_fetches(first, last, height)
            cost = costs[first][0] + over, costs[first][1] + fetches
            choices.append((cost, Cut(first, last, height)))
        cost, cut = min(choices, key=lambda choice: choice[0])
        costs.append(cost)
        endings.append(cut)
    cuts = [endings[-1]]
    while cuts[-1].first:
        cuts.append(endings[cuts[-1].first - 1])
    return cuts[::-1]


def _best_height(chain: Chain, first: int, last: int, room: int) -> int:
    """The fewest stripes whose rolling buffers fit `room`, at the lowest height that does it."""
    heights = chain.heights(first, last)
    fitting = bisect_right(heights, room, key=lambda h: chain.rolling_bytes(first, last, h))
    if fitting <= 1:
        return heights[0]
    tallest = heights[fitting - 1]
    fewest = chain.extra_fetches(first, last, tallest)
    return heights[
        bisect_left(heights, -fewest, key=lambda h: -chain.extra_fetches(first, last, h))
    ]
