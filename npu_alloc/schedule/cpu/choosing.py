"""Chooses the spans that run in stripes, for the least of the peak and the runtime's records.

It lowers a ceiling on the live bytes step by step. For each ceiling, a walk along the operators
covers those above it with spans, and keeps every cover that no other beats in both records and
MACs. So a span may start and end anywhere. It stops once the records have clearly outgrown the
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

_MOST_ABOVE = 200  # Operators above the ceiling.
_MOST_COVERS = 12  # For each place and ceiling.
_STEP = 64  # The ceiling drops by at least this part of itself.
_CLEARLY_WORSE = 1.1


class Cover(NamedTuple):
    records: int = 0
    macs: int = 0
    peak: int = 0
    spans: tuple[StripedSpan, ...] = ()

    @property
    def size(self) -> int:
        """Without the records that the model has in any case."""
        return self.peak + self.records


def covers_of(survey: Survey) -> list[Cover]:
    """Those that are smaller than no stripes at all."""
    most_macs = survey.macs_by_subgraph.total() * survey.options.max_extra_macs / 100
    forecaster, live = Forecaster(survey, most_macs), survey.live
    ranked = sorted(range(len(live)), key=lambda at: -live[at])
    lowest = max([survey.floor, *(live[at] for at in ranked[_MOST_ABOVE:][:1])])
    ranked = ranked[:_MOST_ABOVE]

    def covers_under(ceiling: int, most: float) -> list[Cover]:
        """None at all as soon as it is clear that each would be larger than `most`."""
        above = sorted(at for at in ranked if live[at] > ceiling)
        # Stripes at least double an operator's records.
        owed = [0, *accumulate(survey.own_records[at] for at in reversed(above))][::-1]
        near = {at + n for at in above for n in range(1 - LONGEST_SPAN, LONGEST_SPAN + 1)}
        places = sorted({0, len(live), *(at for at in near if 0 < at < len(live))})
        best, hopeful = {0: [Cover(peak=survey.floor)]}, 0
        for before, stop in pairwise(places):
            passed, whole = bisect_left(above, stop), max(live[before:stop])
            found = [c._replace(peak=max(c.peak, whole)) for c in best[before] if whole <= ceiling]
            starts = range(above[passed - 1], max(stop - LONGEST_SPAN, 0) - 1, -1) if passed else ()
            found += [
                Cover(c.records + records, c.macs + macs, max(c.peak, peak), (*c.spans, span))
                for start in starts
                if best[start]
                for peak, records, macs, span in forecaster.ways(start, stop, ceiling)
                for c in best[start]
                if c.macs + macs <= most_macs
            ]
            best[stop] = _unbeaten(found)
            if any(cover.size + owed[passed] <= most for cover in best[stop]):
                hopeful = stop
            elif stop - hopeful >= LONGEST_SPAN:
                return []
        return best[len(live)]

    plain = least = max([survey.floor, *live])
    ceiling, found = plain - 1, list[Cover]()
    while ceiling >= lowest:
        covers = covers_under(ceiling, least * _CLEARLY_WORSE)
        if not covers or min(cover.size for cover in covers) > least * _CLEARLY_WORSE:
            break
        found += [cover for cover in covers if cover.size < plain]
        least = min(least, *(cover.size for cover in covers))
        below = max(cover.peak for cover in covers) - 1
        # No ceiling is passed over at which one more operator would need stripes.
        next_peak = max((live[at] for at in ranked if live[at] <= below), default=lowest)
        ceiling = min(below, max(ceiling - ceiling // _STEP, next_peak))
    return found


def _unbeaten(covers: Iterable[Cover]) -> list[Cover]:
    front: list[Cover] = []
    for cover in sorted(covers, key=lambda cover: cover[:3]):
        if not front or cover.macs < front[-1].macs:
            front.append(cover)
    if len(front) <= _MOST_COVERS:
        return front
    return [front[n * (len(front) - 1) // (_MOST_COVERS - 1)] for n in range(_MOST_COVERS)]
