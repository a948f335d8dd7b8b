"""Finds the fewest bytes that any cutting of a run into steps needs.

It walks from the run's end to its start by steps that stay within a peak, the shortest first, and
raises the peak only when no way is left. A cascade's stripes are worked out only if its sketch
leaves it a chance and it leads somewhere new, so most never are.

When it is stuck it goes back a few cascades' lengths and no further. On a longer run the answer
can therefore be above the least, but some cutting always has it.
"""

from __future__ import annotations

from collections.abc import Iterator
from heapq import heappop, heappush

from tflite_frontend.ir.striping import MAX_PASSES

from .chains import Chain, Cut

LONG_RUN = 4 * MAX_PASSES


def least_peak(run: Chain, enough: int) -> int:
    """Or `enough`, if that is more: a peak that something else sets anyway."""
    return tightest_step(run, range(len(run.passes)), enough)[0]


def quick_bound(run: Chain) -> int:
    """On the least peak: some step must hold the pass that needs the most when it runs whole.
    It is 0 for a run with stripes that is so short that the least peak is as quick to find."""
    count = len(run.passes)
    if run.has_stripes and count < LONG_RUN:
        return 0
    busiest = max(range(count), key=lambda at: run.bytes_needed(Cut(at, at)))
    best = run.bytes_needed(Cut(busiest, busiest))
    for last in range(busiest, min(busiest + MAX_PASSES, count)):
        best = min([best, *(s.least_bytes for s in run.sketches(last, best) if s.first <= busiest)])
    return best


def tightest_step(run: Chain, part: range, enough: int) -> tuple[int, Cut | None]:
    """The least peak of some of a run's passes, and the step that sets it unless `enough` does."""
    highest = max((run.bytes_needed(Cut(at, at)) for at in part), default=0)
    if highest <= enough:
        return enough, None
    size, cut = max(_lowest_steps(run, part, enough, highest), key=lambda step: step[0])
    return (size, cut) if size > enough else (enough, None)


def _lowest_steps(run: Chain, part: range, peak: int, highest: int) -> Iterator[tuple[int, Cut]]:
    """In order, each with its bytes. Running every pass whole would need `highest`."""
    onward: dict[int, tuple[int, Cut]] = {}  # From each pass that has a way to the end.
    untried = [(part.stop - 1, _endings(run, part.stop - 1, highest))]
    too_large: list[tuple[int, int, int, bool]] = []
    earliest = part.stop
    while earliest > part.start:
        if not untried:
            size, last, first, is_whole = heappop(too_large)
        elif untried[-1][0] <= earliest + LONG_RUN and (ending := next(untried[-1][1], None)):
            last, (size, first, is_whole) = untried[-1][0], ending
        else:
            untried.pop()
            continue
        if first in onward or first < part.start or last > earliest + LONG_RUN:
            continue
        if not untried:
            peak = max(peak, size)
        if size <= peak and not is_whole:
            size = max(size, run.least_bytes(first, last))
        if size > peak:
            heappush(too_large, (size, last, first, is_whole))
        else:
            onward[first], earliest = (size, Cut(first, last)), min(earliest, first)
            untried.append((first - 1, _endings(run, first - 1, highest)))
    while earliest < part.stop:
        yield onward[earliest]
        earliest = onward[earliest][1].last + 1


def _endings(run: Chain, last: int, limit: int) -> Iterator[tuple[int, int, bool]]:
    """The steps that end there: a bound on the bytes, the first pass, and whether it is whole."""
    yield run.bytes_needed(Cut(last, last)), last, True
    yield from ((s.least_bytes, s.first, False) for s in run.sketches(last, limit))
