"""The ways to run one span in stripes, with a forecast of what each would take.

A span's stripes have one height, but for one at an end, so a few of them stand for all. A forecast
takes the live bytes to pack without gaps; only a choice that has been placed is believed.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from functools import cache, reduce
from itertools import pairwise
from typing import NamedTuple

from .stripe_padding import RowOperator
from .stripe_rewrite import MOST_JOINED, StripedSpan, bands_of, hull
from .survey import Survey

_STRIPE_COUNTS = (*range(2, 13), 14, 16, 19, 22, 26, 32, 40, 48, 64)
_EFFORT = 120_000  # Operators and inputs, counted once for each stripe that is worked out.
_SHORT_SPAN = 4


class SpanOption(NamedTuple):
    peak: int
    records: int
    """What it adds to the runtime's own bytes."""
    macs: int
    """Those that it adds, scaled up from its subgraph to the model: a loop may repeat them."""
    span: StripedSpan


class _StripeCost(NamedTuple):
    own: list[int]
    """At each operator: the bytes of what the stripe has made and still needs, and of scratch."""
    taken: dict[int, range]
    """The rows of each of the span's inputs."""
    records: int
    macs: int


class Forecaster:
    """Works out spans that are alike once. When its effort is spent, it has ways only for those
    and for short ones."""

    def __init__(self, survey: Survey, most_macs: float) -> None:
        self._survey, self._most_macs = survey, most_macs
        self._spans_to = cache(self._forecasts)
        self._known: dict[Hashable, list[SpanOption]] = {}
        self._ways: dict[tuple[int, int], list[SpanOption]] = {}
        self._effort_left = _EFFORT

    def ways(self, start: int, stop: int, ceiling: int) -> Iterator[SpanOption]:
        """For each manner of padding, the one under the ceiling with the fewest stripes."""
        span = self._spans_to(stop).get(stop - start)
        if not span or span.least_peak > ceiling:
            return
        if (start, stop) not in self._ways:
            self._ways[start, stop] = [span.adopted(way) for way in self._ways_like(span)]
        seen = set()
        for way in self._ways[start, stop]:
            if way.peak <= ceiling and way.span.pads not in seen:
                seen.add(way.span.pads)
                yield way

    def _forecasts(self, stop: int) -> dict[int, SpanForecast]:
        return {len(s): SpanForecast(self._survey, stop, s) for s in self._survey.spans_to(stop)}

    def _ways_like(self, span: SpanForecast) -> list[SpanOption]:
        if (key := span.likeness()) not in self._known:
            if self._effort_left < 0 and span.length > _SHORT_SPAN:
                return []
            self._known[key] = list(span.ways(self._most_macs))
            self._effort_left -= span.effort
        return self._known[key]


class SpanForecast:
    def __init__(self, survey: Survey, stop: int, operators: tuple[RowOperator, ...]) -> None:
        self._survey, self._operators = survey, operators
        self._part = slice(stop - len(operators), stop)
        self._passes = tuple(survey.passes[self._part])
        tensors, made = survey.tensors, [operator.output for operator in operators]
        self._output, self._rows = made[-1], tensors[made[-1]].shape[1]
        self._last_reader = {t: n for n, other in enumerate(operators) for t in other.sources}
        self._row_bytes = {t: survey.row_bytes(t) for t in (*self._last_reader, *made)}
        self._dying = {
            t for t in self._last_reader if t not in made and survey.dies_by(t, stop - 1)
        }
        self._freed = sum(tensors[tensor].size_bytes for tensor in self._dying)
        self._base = survey.carried_into(self._part.start) - self._freed
        copies = 1 if survey.requirements.may_nest(self._output) else 2
        self.least_peak = self._base + copies * tensors[self._output].size_bytes
        self.length = len(operators)
        self.effort = 0
        """What it has spent."""
        self._in_place = [
            any(
                source in made and self._last_reader[source] == n < len(made) - 1
                for source in survey.overwritable(at)
            )
            for n, at in enumerate(range(stop - len(operators), stop))
        ]
        self._records = sum(survey.own_records[self._part])
        self._macs = survey.macs[self._part]
        self._slice, self._pad, self._join = survey.helper_records(self._output)

    def likeness(self) -> Hashable:
        """All that its ways depend on."""
        survey, numbers = self._survey, {t: n for n, t in enumerate(self._row_bytes)}
        operators = (
            (
                *(o.operator.kind, o.slide, o.columns, o.needs_two_rows),
                *map(numbers.get, (o.output, *o.sources)),
            )
            for o in self._operators
        )
        tensors = (
            (survey.tensors[t].shape, size, t in self._dying, survey.is_view(t, range(1)))
            for t, size in self._row_bytes.items()
        )
        return (
            *(*operators, *tensors, *self._in_place, *self._macs, *survey.scratch[self._part]),
            *(self._records, self._slice, self._pad, self._join, self._base, self.least_peak),
            max(survey.live[self._part]),
            survey.macs_by_subgraph[self._passes[0].subgraph],
        )

    def adopted(self, way: SpanOption) -> SpanOption:
        """That of a span which is alike."""
        return way._replace(span=replace(way.span, passes=self._passes, operators=self._operators))

    def ways(self, most_macs: float) -> Iterator[SpanOption]:
        """Ever more stripes, until they cost more bytes than they save."""
        alignment, rows = self._survey.options.cpu_tensor_alignment, self._rows
        unit = alignment // math.gcd(alignment, self._row_bytes[self._output])
        heights = dict.fromkeys(-(-rows // (count * unit)) * unit for count in _STRIPE_COUNTS)
        for pads in (False, True)[: 1 + any(operator.has_choice for operator in self._operators)]:
            best, misses = max(self._survey.live[self._part]), 0
            for height in (height for height in heights if height < rows):
                way = self._way(self._cut(height, unit), pads)
                if not way or way.macs > most_macs or misses > 1:
                    break
                if way.peak + way.records < best:
                    best = way.peak + way.records
                    yield way
                else:
                    misses += 1

    def _cut(self, height: int, unit: int) -> tuple[range, ...]:
        """The short stripe goes where the span's inputs and output leave the least room."""
        rows, shrinks = self._rows, self._freed > self._survey.tensors[self._output].size_bytes
        first = height - (-rows % height // unit * unit if shrinks else 0)
        return tuple(range(*pair) for pair in pairwise([0, *range(first, rows, height), rows]))

    def _way(self, cuts: tuple[range, ...], pads: bool) -> SpanOption | None:
        count, totals = len(cuts), self._survey.macs_by_subgraph
        samples = {0, 1, count - 2, count - 1}
        stripes = {n: stripe for n in samples if (stripe := self._stripe(cuts[n], pads))}
        if len(stripes) < len(samples):
            return None
        every = [stripes.get(n, stripes[1]) for n in range(count)]
        peak = max(self._peak(stripe, cuts[n]) for n, stripe in stripes.items())
        joins = -(-(count - 1) // (MOST_JOINED - 1))
        records = sum(stripe.records for stripe in every) + joins * self._join - self._records
        macs = max(sum(stripe.macs for stripe in every) - sum(self._macs), 0)
        macs = -(-macs * totals.total() // max(totals[self._passes[0].subgraph], 1))
        return SpanOption(
            peak, records, macs, StripedSpan(self._passes, self._operators, cuts, pads)
        )

    def _stripe(self, rows: range, pads: bool) -> _StripeCost | None:
        self.effort += len(self._row_bytes)
        if not (bands := bands_of(self._operators, rows, pads)):
            return None
        tensors, size = self._survey.tensors, self._row_bytes
        wanted: dict[int, dict[int, range]] = defaultdict(dict, {self._output: {-1: rows}})
        for n, (operator, band) in enumerate(zip(self._operators, bands, strict=True)):
            for tensor in operator.sources:
                wanted[tensor][n] = band.taken
        slices = sum(len(set(parts.values())) for parts in wanted.values())
        made = {operator.output for operator in self._operators}
        taken = {t: reduce(hull, parts.values()) for t, parts in wanted.items() if t not in made}
        held: dict[int, int] = {}
        own, records, macs = [], self._records, 0
        for n, (operator, band) in enumerate(zip(self._operators, bands, strict=True)):
            output, live = operator.output, sum(held.values())
            for tensor in (tensor for tensor in operator.sources if tensor in held):
                del wanted[tensor][n]
                held[tensor] = _height(wanted[tensor].values()) * size[tensor]
            result = len(band.made) * size[output] * (not self._in_place[n])
            if band.padding and operator.operator.kind != "PAD":
                columns = tensors[source := operator.sources[0]].shape[2]
                row = size[source] // columns * (columns + sum(operator.columns))
                padded = (len(band.taken) + sum(band.padding)) * row
                live = max(live - result, sum(held.values())) + padded
                records += self._pad
            own.append(live + result + self._survey.scratch[self._part.start + n])
            held[output] = _height(wanted[output].values()) * size[output]
            slices -= band.made in wanted[output].values()
            macs += self._macs[n] * len(band.made) // tensors[output].shape[1]
        if bands[-1].made != rows:  # The rows that are right are copied to their place.
            own[-1] = max(own[-1], (len(bands[-1].made) + len(rows)) * size[self._output])
        return _StripeCost(own, taken, records + slices * self._slice, macs)

    def _peak(self, stripe: _StripeCost, rows: range) -> int:
        survey, own = self._survey, list(stripe.own)
        for tensor, taken in stripe.taken.items():
            height, dies = survey.tensors[tensor].shape[1], tensor in self._dying
            if survey.is_view(tensor, taken):
                following = taken.start + len(rows) * height // self._rows
                now = (height - taken.start) * dies
                later = (height - min(following, taken.stop)) * (dies and rows.stop < self._rows)
            else:
                now, later = height * dies + len(taken), height * dies
            for n in range(len(own)):
                own[n] += self._row_bytes[tensor] * (
                    later if n > self._last_reader[tensor] else now
                )
        done = rows.start * self._row_bytes[self._output]
        return max(self._base + max(own) + done, self.least_peak)


def _height(parts: Iterable[range]) -> int:
    return len(reduce(hull, parts)) if parts else 0
