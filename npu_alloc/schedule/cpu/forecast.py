"""This module lists the ways to run one span in stripes, and forecasts the cost of each.

A span's stripes have one height, but for one at an end, so the first two and the last two stand for
all. A forecast assumes that the live bytes pack without gaps, so only a placed choice is believed.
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
_EFFORT = 120_000  # Each stripe that is worked out spends one for each operator and input.
_SHORT_SPAN = 4


class SpanOption(NamedTuple):
    peak: int
    records: int
    """The stripes add this many bytes to the runtime's records."""
    macs: int
    """The added MACs are scaled from the subgraph up to the model, as a loop may repeat them."""
    span: StripedSpan


class _StripeCost(NamedTuple):
    live: list[int]
    """At each operator, the stripe's own tensors and the scratch take this many bytes."""
    input_rows: dict[int, range]
    records: int
    macs: int


class Forecaster:
    """A `Forecaster` works out spans that are alike only once. When its effort is spent, it has
    options only for short spans, and for those like one that it has seen."""

    def __init__(self, survey: Survey, most_macs: float) -> None:
        self._survey, self._most_macs = survey, most_macs
        self._spans_to = cache(self._forecasts)
        self._known: dict[Hashable, list[SpanOption]] = {}
        self._options: dict[tuple[int, int], list[SpanOption]] = {}
        self._effort_left = _EFFORT

    def options_under(self, start: int, stop: int, ceiling: int) -> Iterator[SpanOption]:
        """Yield, for each way of padding, the option under the ceiling with the fewest stripes."""
        span = self._spans_to(stop).get(stop - start)
        if not span or span.least_peak > ceiling:
            return
        if (start, stop) not in self._options:
            self._options[start, stop] = list(map(span.adopt, self._shared_options(span)))
        seen = set()
        for option in self._options[start, stop]:
            if option.peak <= ceiling and option.span.pads not in seen:
                seen.add(option.span.pads)
                yield option

    def _forecasts(self, stop: int) -> dict[int, SpanForecast]:
        return {len(s): SpanForecast(self._survey, stop, s) for s in self._survey.spans_to(stop)}

    def _shared_options(self, span: SpanForecast) -> list[SpanOption]:
        if (key := span.cache_key()) not in self._known:
            if self._effort_left < 0 and span.length > _SHORT_SPAN:
                return []
            self._known[key] = list(span.options(self._most_macs))
            self._effort_left -= span.effort_spent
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
        self._dying = {t for t in self._last_reader.keys() - made if survey.dies_by(t, stop - 1)}
        self._freed = sum(tensors[tensor].size_bytes for tensor in self._dying)
        self._base = survey.carried_into(self._part.start) - self._freed
        copies = 1 if survey.requirements.may_nest(self._output) else 2
        self.least_peak = self._base + copies * tensors[self._output].size_bytes
        self.length = len(operators)
        self.effort_spent = 0
        self._in_place = [
            any(
                source in made and self._last_reader[source] == n < len(made) - 1
                for source in survey.overwritable(at)
            )
            for n, at in enumerate(range(stop - len(operators), stop))
        ]
        self._records = sum(survey.record_bytes[self._part])
        self._macs = survey.macs[self._part]
        self._slice_bytes, self._pad_bytes, self._join_bytes = survey.helper_records(self._output)

    def cache_key(self) -> Hashable:
        """Return all that the options depend on, so that spans with equal keys can share them."""
        survey, numbers = self._survey, {t: n for n, t in enumerate(self._row_bytes)}
        operators = (
            (
                *(o.operator.kind, o.slide, o.side_padding, o.needs_two_rows),
                *map(numbers.get, (o.output, *o.sources)),
            )
            for o in self._operators
        )
        tensors = (
            (survey.tensors[t].shape, size, t in self._dying, survey.is_view(t, 0))
            for t, size in self._row_bytes.items()
        )
        return (
            *(*operators, *tensors, *self._in_place, *self._macs, *survey.scratch[self._part]),
            *(self._records, self._slice_bytes, self._pad_bytes, self._join_bytes, self._base),
            *(self.least_peak, max(survey.live[self._part])),
            survey.macs_by_subgraph[self._passes[0].subgraph],
        )

    def adopt(self, option: SpanOption) -> SpanOption:
        """Return the option of a span that is alike, applied to this span's passes."""
        span = replace(option.span, passes=self._passes, operators=self._operators)
        return option._replace(span=span)

    def options(self, most_macs: float) -> Iterator[SpanOption]:
        """Yield options with ever more stripes, until they cost more bytes than they save."""
        alignment, rows = self._survey.options.cpu_tensor_alignment, self._rows
        unit = alignment // math.gcd(alignment, self._row_bytes[self._output])
        heights = dict.fromkeys(-(-rows // (count * unit)) * unit for count in _STRIPE_COUNTS)
        has_choice = any(operator.can_pad_either_way for operator in self._operators)
        for prefers_pad in (False, True) if has_choice else (False,):
            best, misses = max(self._survey.live[self._part]), 0
            for height in (height for height in heights if height < rows):
                option = self._option(self._split_rows(height, unit), prefers_pad)
                if not option or option.macs > most_macs or misses > 1:
                    break
                if option.peak + option.records < best:
                    best = option.peak + option.records
                    yield option
                else:
                    misses += 1

    def _split_rows(self, height: int, unit: int) -> tuple[range, ...]:
        """Return the stripes. The short one goes at the end where the most bytes are live."""
        rows, shrinks = self._rows, self._freed > self._survey.tensors[self._output].size_bytes
        first = height - (-rows % height // unit * unit if shrinks else 0)
        return tuple(range(*pair) for pair in pairwise([0, *range(first, rows, height), rows]))

    def _option(self, cuts: tuple[range, ...], prefers_pad: bool) -> SpanOption | None:
        count, totals = len(cuts), self._survey.macs_by_subgraph
        samples = {0, 1, count - 2, count - 1}
        stripes = {n: cost for n in samples if (cost := self._stripe_cost(cuts[n], prefers_pad))}
        if len(stripes) < len(samples):
            return None
        every = [stripes.get(n, stripes[1]) for n in range(count)]
        peak = max(self._peak(stripe, cuts[n]) for n, stripe in stripes.items())
        joins = -(-(count - 1) // (MOST_JOINED - 1))
        records = sum(stripe.records for stripe in every) + joins * self._join_bytes - self._records
        macs = max(sum(stripe.macs for stripe in every) - sum(self._macs), 0)
        macs = -(-macs * totals.total() // max(totals[self._passes[0].subgraph], 1))
        span = StripedSpan(self._passes, self._operators, cuts, prefers_pad)
        return SpanOption(peak, records, macs, span)

    def _stripe_cost(self, rows: range, prefers_pad: bool) -> _StripeCost | None:
        """Return the cost of making these rows, or None if an operator would read nothing."""
        self.effort_spent += len(self._row_bytes)
        if not (bands := bands_of(self._operators, rows, prefers_pad)):
            return None
        tensors, size = self._survey.tensors, self._row_bytes
        wanted: dict[int, dict[int, range]] = defaultdict(dict, {self._output: {-1: rows}})
        for n, (operator, band) in enumerate(zip(self._operators, bands, strict=True)):
            for tensor in operator.sources:
                wanted[tensor][n] = band.rows_in
        slices = sum([len(set(parts.values())) for parts in wanted.values()])
        made = {operator.output for operator in self._operators}
        taken = {t: reduce(hull, parts.values()) for t, parts in wanted.items() if t not in made}
        held: dict[int, int] = {}
        live, records, macs = [], self._records, 0
        for n, (operator, band) in enumerate(zip(self._operators, bands, strict=True)):
            output, before = operator.output, sum(held.values())
            for tensor in operator.sources:
                if tensor in held:
                    del wanted[tensor][n]
                    if wanted[tensor]:
                        held[tensor] = _height(wanted[tensor].values()) * size[tensor]
                    else:
                        del held[tensor]
            result = 0 if self._in_place[n] else len(band.rows_out) * size[output]
            if band.padding and operator.operator.kind != "PAD":
                columns = tensors[source := operator.sources[0]].shape[2]
                row = size[source] // columns * (columns + sum(operator.side_padding))
                padded = (len(band.rows_in) + sum(band.padding)) * row
                before = max(before - result, sum(held.values())) + padded
                records += self._pad_bytes
            live.append(before + result + self._survey.scratch[self._part.start + n])
            held[output] = _height(wanted[output].values()) * size[output]
            slices -= band.rows_out in wanted[output].values()
            macs += self._macs[n] * len(band.rows_out) // tensors[output].shape[1]
        if bands[-1].rows_out != rows:  # The rows that are right are copied to their place.
            live[-1] = max(live[-1], (len(bands[-1].rows_out) + len(rows)) * size[self._output])
        return _StripeCost(live, taken, records + slices * self._slice_bytes, macs)

    def _peak(self, stripe: _StripeCost, rows: range) -> int:
        """Return the most bytes that are live in the whole arena while the stripe runs."""
        survey, live = self._survey, list(stripe.live)
        for tensor, taken in stripe.input_rows.items():
            height, is_view = survey.tensors[tensor].shape[1], survey.is_view(tensor, taken.start)
            # These rows are live until the stripe's last reader of the input, and after it.
            now, later = 0 if is_view else len(taken), 0
            if tensor in self._dying and is_view:
                following = taken.start + len(rows) * height // self._rows
                now = height - taken.start
                later = height - min(following, taken.stop) if rows.stop < self._rows else 0
            elif tensor in self._dying:
                now, later = now + height, height
            for n in range(len(live)):
                held = later if n > self._last_reader[tensor] else now
                live[n] += held * self._row_bytes[tensor]
        done = rows.start * self._row_bytes[self._output]
        return max(self._base + max(live) + done, self.least_peak)


def _height(parts: Iterable[range]) -> int:
    return len(reduce(hull, parts)) if parts else 0
