"""Chooses the spans that run in stripes, for the least of the peak and the runtime's records.

It lowers a ceiling on the live bytes step by step. For each ceiling, a walk along the operators
covers those above it with spans, and keeps every cover that no other beats in both records and
MACs. So a span may start and end anywhere. It stops once the records have clearly outgrown the
gain. A peak that hundreds of operators share is left as it is.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from typing import NamedTuple

from tflite_frontend.stock_stripes import StripedSpan

from .forecast import Forecast, Way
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

    @cache
    def ways_to(stop: int) -> list[Way]:
        spans = survey.spans_to(stop)
        return [way for span in spans for way in Forecast(survey, stop, span).ways(most_macs)]

    def covers_under(ceiling: int) -> list[Cover]:
        above = [0, *accumulate(live > ceiling for live in survey.live)]
        best = [[Cover(peak=survey.floor)]]
        for stop, live in enumerate(survey.live, 1):
            found = [c._replace(peak=max(c.peak, live)) for c in best[-1] if live <= ceiling]
            is_near = above[stop] > above[max(stop - LONGEST_SPAN, 0)]
            seen = set()
            for peak, records, macs, span in ways_to(stop) if is_near else ():
                start = stop - len(span.passes)
                # Of one span's ways, the first that is low enough has the fewest stripes.
                if (
                    peak <= ceiling
                    and above[stop] > above[start]
                    and (start, span.pads) not in seen
                ):
                    seen.add((start, span.pads))
                    found += [
                        Cover(
                            c.records + records, c.macs + macs, max(c.peak, peak), (*c.spans, span)
                        )
                        for c in best[start]
                        if c.macs + macs <= most_macs
                    ]
            best.append(_unbeaten(found))
        return best[-1]

    ranked = sorted(survey.live, reverse=True)
    plain = least = max([survey.floor, *ranked[:1]])
    ceiling, found = plain - 1, list[Cover]()
    while ceiling >= max([survey.floor, *ranked[_MOST_ABOVE:][:1]]):
        covers = covers_under(ceiling)
        if not covers or min(cover.size for cover in covers) > least * _CLEARLY_WORSE:
            break
        found += [cover for cover in covers if cover.size < plain]
        least = min(least, *(cover.size for cover in covers))
        below = max(cover.peak for cover in covers) - 1
        # No ceiling is passed over at which one more operator would need stripes.
        ceiling = min(below, max([ceiling - ceiling // _STEP, *(n for n in ranked if n <= below)]))
    return found


def _unbeaten(covers: Iterable[Cover]) -> list[Cover]:
    front: list[Cover] = []
    for cover in sorted(covers, key=lambda cover: cover[:3]):
        if not front or cover.macs < front[-1].macs:
            front.append(cover)
    if len(front) <= _MOST_COVERS:
        return front
    return [front[n * (len(front) - 1) // (_MOST_COVERS - 1)] for n in range(_MOST_COVERS)]
