"""This module chooses the spans to stripe, for the least sum of peak and runtime's records.

It lowers a ceiling on the live bytes step by step. For each ceiling, dynamic programming along the
operators covers those above it with spans, which may start and end anywhere. It keeps every cover
that no other beats in both records and MACs. It stops once the records have clearly outgrown the
gain. A peak that hundreds of operators share is left as it is.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import NamedTuple

from .forecast import Forecaster
from .stripe_rewrite import StripedSpan
from .survey import LONGEST_SPAN, Survey

_MOST_ABOVE = 200  # At most this many operators may lie above the ceiling.
_MOST_COVERS = 12  # This many are kept for each position and ceiling.
_DROP = 64  # The ceiling drops by at least itself divided by this.
_CLEARLY_WORSE = 1.1


class Cover(NamedTuple):
    """A `Cover` is a set of striped spans, with the records and MACs it adds, and its peak."""

    records: int = 0
    macs: int = 0
    peak: int = 0
    spans: tuple[StripedSpan, ...] = ()

    @property
    def size(self) -> int:
        """Return the arena's bytes, without the records that the model has in any case."""
        return self.peak + self.records


def covers_of(survey: Survey) -> list[Cover]:
    """Return the covers that are forecast to need fewer bytes than the unstriped program."""
    most_macs = survey.macs_by_subgraph.total() * survey.options.max_extra_macs / 100
    forecaster, live = Forecaster(survey, most_macs), survey.live
    ranked = sorted(range(len(live)), key=lambda at: -live[at])
    lowest = max([survey.floor, *(live[at] for at in ranked[_MOST_ABOVE:][:1])])
    ranked = ranked[:_MOST_ABOVE]

    def covers_under(ceiling: int, most: float) -> list[Cover]:
        """Return the covers under a ceiling, or none once all are sure to exceed `most` bytes."""
        above = sorted(at for at in ranked if live[at] > ceiling)
        # Stripes at least double an operator's records.
        to_come = [0, *accumulate(survey.record_bytes[at] for at in reversed(above))][::-1]
        near = {at + n for at in above for n in range(1 - LONGEST_SPAN, LONGEST_SPAN + 1)}
        stops = sorted({0, len(live), *(at for at in near if 0 < at < len(live))})
        best, last_viable = {0: [Cover(peak=survey.floor)]}, 0
        for before, stop in pairwise(stops):
            passed, peak = bisect_left(above, stop), max(live[before:stop])
            covers = [c._replace(peak=max(c.peak, peak)) for c in best[before] if peak <= ceiling]
            starts = range(above[passed - 1], max(stop - LONGEST_SPAN, 0) - 1, -1) if passed else ()
            covers += [
                Cover(c.records + records, c.macs + macs, max(c.peak, top), (*c.spans, span))
                for start in starts
                if best[start]
                for top, records, macs, span in forecaster.options_under(start, stop, ceiling)
                for c in best[start]
                if c.macs + macs <= most_macs
            ]
            best[stop] = _unbeaten(covers)
            if any(cover.size + to_come[passed] <= most for cover in best[stop]):
                last_viable = stop
            elif stop - last_viable >= LONGEST_SPAN:
                return []
        return best[len(live)]

    unstriped = least = max([survey.floor, *live])
    ceiling, smaller = unstriped - 1, list[Cover]()
    while ceiling >= lowest:
        covers = covers_under(ceiling, least * _CLEARLY_WORSE)
        if not covers or min(cover.size for cover in covers) > least * _CLEARLY_WORSE:
            break
        smaller += [cover for cover in covers if cover.size < unstriped]
        least = min(least, *(cover.size for cover in covers))
        below = max(cover.peak for cover in covers) - 1
        # No ceiling is passed over at which one more operator would need stripes.
        next_peak = max((live[at] for at in ranked if live[at] <= below), default=lowest)
        ceiling = min(below, max(ceiling - ceiling // _DROP, next_peak))
    return smaller


def _unbeaten(covers: Iterable[Cover]) -> list[Cover]:
    """Return an even sample of the covers that no other beats in both records and MACs."""
    front: list[Cover] = []
    for cover in sorted(covers, key=lambda cover: cover[:3]):
        if not front or cover.macs < front[-1].macs:
            front.append(cover)
    if len(front) <= _MOST_COVERS:
        return front
    return [front[n * (len(front) - 1) // (_MOST_COVERS - 1)] for n in range(_MOST_COVERS)]
