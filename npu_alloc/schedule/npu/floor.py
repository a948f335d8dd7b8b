"""This module finds a chain's floor: the least peak over all ways to cut it into steps.

It walks from the chain's end to its start by steps that stay within a peak, the shortest first, and
raises the peak only when no such step is left. A cascade's stripes are worked out only if its
estimate fits and it reaches a new pass, so most never are.

When the walk is stuck, it backs up by at most `LONG_CHAIN` passes. For a longer chain the answer
can therefore be above the least, but some cutting always reaches it.

The walk is for stripes that run downwards. Upward ones can sometimes do with less, and so can a
cascade through a stride that skips rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush

from tflite_frontend.ir.striping import MAX_PASSES, Thrift

from .chains import Chain, Cut

LONG_CHAIN = 4 * MAX_PASSES


def least_peak(chain: Chain, enough: int) -> int:
    """Return the chain's floor, but at least `enough`: a peak that something else sets anyway."""
    return tightest_step(chain, range(len(chain.passes)), enough)[0]


def quick_bound(chain: Chain) -> int:
    """Return a lower bound on the floor, from the steps that could hold the largest whole pass. The
    bound is 0 for a chain with stripes that is so short that its floor is as quick to find."""
    count = len(chain.passes)
    if chain.has_stripes and count < LONG_CHAIN:
        return 0
    busiest = max(range(count), key=lambda at: chain.bytes_needed(Cut(at, at)))
    best = chain.bytes_needed(Cut(busiest, busiest))
    for last in range(busiest, min(busiest + MAX_PASSES, count)):
        sizes = [e.least_bytes for e in chain.estimates(last, best) if e.first <= busiest]
        best = min([best, *sizes])
    return best


def tightest_step(chain: Chain, part: range, enough: int) -> tuple[int, Cut | None]:
    """Return the floor of a part of the chain and the step that sets it, or `(enough, None)`."""
    highest = max((chain.bytes_needed(Cut(at, at)) for at in part), default=0)
    if highest <= enough:
        return enough, None
    size, cut = max(_lowest_steps(chain, part, enough, highest), key=lambda step: step[0])
    return (size, cut) if size > enough else (enough, None)


def _lowest_steps(chain: Chain, part: range, peak: int, highest: int) -> Iterator[tuple[int, Cut]]:
    """Yield the bytes and the cut of each step of the lowest cutting, in order. The walk starts
    with `peak` as its limit. Running every pass whole would need `highest`."""
    onward: dict[int, tuple[int, Cut]] = {}  # A pass that reaches the end maps to its next step.
    untried = [(part.stop - 1, _endings(chain, part.stop - 1, highest))]
    too_large: list[tuple[int, int, int, tuple[Thrift, ...]]] = []
    earliest = part.stop
    while earliest > part.start:
        if not untried:
            size, last, first, thrifts = heappop(too_large)
        elif untried[-1][0] <= earliest + LONG_CHAIN and (ending := next(untried[-1][1], None)):
            last, (size, first, thrifts) = untried[-1][0], ending
        else:
            untried.pop()
            continue
        if first in onward or first < part.start or last > earliest + LONG_CHAIN:
            continue
        if not untried:
            peak = max(peak, size)
        if size <= peak and thrifts:
            size = max(size, chain.least_bytes(first, last, *thrifts))
        if size > peak:
            heappush(too_large, (size, last, first, thrifts))
        else:
            onward[first], earliest = (size, Cut(first, last)), min(earliest, first)
            untried.append((first - 1, _endings(chain, first - 1, highest)))
    while earliest < part.stop:
        yield onward[earliest]
        earliest = onward[earliest][1].last + 1


def _endings(chain: Chain, last: int, limit: int) -> Iterator[tuple[int, int, tuple[Thrift, ...]]]:
    """Yield a bound on the bytes and the first pass of each step that ends at `last`. A cascade's
    thrift comes with them."""
    yield chain.bytes_needed(Cut(last, last)), last, ()
    yield from ((e.least_bytes, e.first, (e.thrift,)) for e in chain.estimates(last, limit))
