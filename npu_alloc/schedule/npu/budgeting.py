"""This module offers the candidates for an NPU that suit the user's strategy and budgets.

A budget holds more than the planned bytes that the schedulers aim for: the runtime's share of the
arena, and the file. Both depend on the candidate, so each is totalled up after it is made.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from tflite_frontend.ir.program import Program
from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ...constraints.options import BALANCED, BALANCED_SLOWDOWN, PERFORMANCE
from ...records.request import Request
from ...support.sizes import least
from ...target.memory import Area
from ..search import Search, goals_between_ends, pareto_front
from .candidate import NpuCandidate
from .chains import UNLIMITED
from .front import Order
from .tradeoff import NpuTradeOff

_SRAM = Area.SRAM.value
_SURE_PERCENT = 75  # Any candidate has this much of the unplanned bytes that both ends have.


class NpuSearch(Search[NpuCandidate]):
    """A subclass gives the totals, which take a container and an encoder to work out."""

    default_strategy = BALANCED

    def __init__(self, request: Request, program: Program) -> None:
        self._request = request
        self._budget = request.options.budget(_SRAM)
        self._shared_bytes = request.constraints.shared_arena_bytes or 0
        self._limit = UNLIMITED if request.sram_limit is None else request.sram_limit
        """The planned bytes should be within this. It is only a target for a shared SRAM."""
        self.trade_off = self._trade_off_for(request, program)
        if request.target.has_dedicated_cache and self._budget is not None:
            # Only planned bytes lie in a dedicated cache, in whole lines.
            self._limit = min(self._limit, self._budget - self._budget % CACHE_LINE_BYTES)

    @abstractmethod
    def totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """Return the bytes that budgets hold, by area. A file may have to be built for that."""

    @abstractmethod
    def least_totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """Return the least that the totals can be expected to be, without building a file."""

    def smallest(self) -> NpuCandidate:
        return self._fastest_within(self._limit) if self._must_spill else self._squeezed

    def offers(self, strategy: str) -> Iterator[NpuCandidate]:
        deadline, most = self._request.options.max_cycles, self._most_worth_planning
        cycles = least(deadline, self._balanced_cycles) if strategy == BALANCED else deadline
        is_for_speed = strategy == PERFORMANCE or self._must_spill
        order, only_lean = _by_speed if is_for_speed else self._by_size, strategy == BALANCED
        for candidate in self._ranked(order, most, cycles, only_lean):
            # Cycles do not show the traffic to a less preferred bank, so that breaks their tie.
            is_better = self._fastest.spilled < candidate.spilled and self._fastest.sram <= most
            yield from [self._fastest, candidate] if is_for_speed and is_better else [candidate]
        if deadline is not None and not self.trade_off.spills:
            # A limit on cycles is hard, and so it outweighs a target for the planned bytes.
            yield from self._ranked(self._by_size, self._most_in_budget, deadline)
        for candidate in self._ranked(_by_speed, most):
            yield candidate
            if not any(self.least_excess(candidate)[:-1]) and not any(self.excess(candidate)[:-1]):
                break
        yield self.smallest()
        if deadline is not None and self._fastest.sram <= self._limit:
            yield self._fastest

    def excess(self, candidate: NpuCandidate) -> tuple[int, int, int]:
        return self._over_budgets(candidate, self.totals(candidate))

    def least_excess(self, candidate: NpuCandidate) -> tuple[int, int, int]:
        return self._over_budgets(candidate, self.least_totals(candidate))

    def refined(self, fast: NpuCandidate) -> NpuCandidate:
        """Put the weight buffers in lanes, if that is no slower, and is free or asked for."""
        if fast.lanes or not (other := self.trade_off.in_lanes(fast)):
            return fast
        fits = other.sram <= max(self._limit, fast.sram) and not other.overflow
        is_wanted = fits and other.cycles <= fast.cycles and self._wants_lanes(fast, other)
        if is_wanted and self.excess(other) <= self.excess(fast):
            return other
        return replace(fast, lanes=other.lanes and replace(other.lanes, used=False))

    def ends(self, found: Sequence[NpuCandidate]) -> tuple[NpuCandidate, NpuCandidate]:
        return self.smallest(), min(self._fastest, *found, key=lambda c: (c.cycles, c.sram))

    def front(self) -> list[NpuCandidate]:
        """Each candidate but the fastest is what a budget of its own total gives. Where the total
        holds the file, it is what a target of its own planned bytes gives."""
        target, top = self._request.target, self._fastest.sram
        goals = [goal for goal in goals_between_ends(self.smallest().sram, top) if goal < top]
        balanced = self._ranked(_by_size, top, self._balanced_cycles, only_lean=True)
        goals += [candidate.sram for candidate in islice(balanced, 1)]
        found = [self.smallest(), *map(self._fastest_within, (*goals, top))]
        if not target.constants_occupy_sram and not target.has_dedicated_cache:
            found = [self._fastest_in_all(self._total_sram(one)) or one for one in found]
        found += islice(self._ranked(_by_speed, top, self._fastest.cycles), 1)
        return pareto_front([*found, self._fastest])

    def _trade_off_for(self, request: Request, program: Program) -> NpuTradeOff:
        """Search without the user's limits on SRAM, so that none changes a candidate. The
        sizes that constraints give to a board's memories stay, as its rules may depend on them."""
        options, banks = replace(request.options, budgets={}), request.banks_to_fill
        if not options.stated_constraints:
            banks = tuple(replace(bank, size=None) for bank in banks)
        constraints = replace(request.constraints, banks=banks)
        target = replace(request.target, arena_cache_size=None)
        searched = replace(request, target=target, options=options, constraints=constraints)
        return NpuTradeOff(searched, program)

    def _wants_lanes(self, plain: NpuCandidate, in_lanes: NpuCandidate) -> bool:
        """Unasked, lanes may add no bytes, nor overtake the plans that more room would give."""
        band = self.trade_off.front.band
        is_free = in_lanes.sram <= plain.sram and band(in_lanes.cycles) == band(plain.cycles)
        return bool(self._request.options.lanes) or is_free

    @cached_property
    def _must_spill(self) -> bool:
        return self.trade_off.spills and self._limit < self.trade_off.smallest.sram

    @cached_property
    def _squeezed(self) -> NpuCandidate:
        smallest, limit = self.trade_off.smallest, self._limit
        if self._budget is not None:
            limit = min(limit, self._budget - self._unplanned_sram(smallest))
        return self.trade_off.squeezed(limit)

    @cached_property
    def _fastest(self) -> NpuCandidate:
        """Return the fastest candidate. With DRAM to spill to, it keeps to the limit."""
        fastest = self.trade_off.fastest
        is_over = self.trade_off.spills and fastest.sram > self._limit
        return self._fastest_within(self._limit) if is_over else fastest

    @property
    def _balanced_cycles(self) -> int:
        return int(self._fastest.cycles * BALANCED_SLOWDOWN)

    def _ranked(
        self, order: Order, sram: int, cycles: int | None = None, only_lean: bool = False
    ) -> Iterator[NpuCandidate]:
        front = self.trade_off.spilling_front if self._must_spill else self.trade_off.front
        return front.ranked(order, sram, cycles, only_lean)

    def _by_size(self, band: int, sram: int) -> tuple[int, ...]:
        """The bytes that the other models of a shared arena need anyway cost nothing."""
        return max(sram, self._shared_bytes), band, sram

    def _fastest_within(self, sram: int) -> NpuCandidate:
        """Return the candidate that is chosen for speed in so many bytes, or else the least."""
        return next(self._ranked(_by_speed, sram), None) or next(self._ranked(_by_size, UNLIMITED))

    def _fastest_in_all(self, budget: int) -> NpuCandidate | None:
        ranked = self._ranked(_by_speed, self._planned_bytes_in(budget))
        return next((one for one in ranked if self._total_sram(one) <= budget), None)

    @cached_property
    def _most_worth_planning(self) -> int:
        return min(self._limit, self._most_in_budget)

    @cached_property
    def _most_in_budget(self) -> int:
        """Return the planned bytes above which no candidate comes nearer to the budget for SRAM."""
        if self._budget is None or self._request.target.has_dedicated_cache:
            return UNLIMITED
        return self._planned_bytes_in(max(self._budget, self._total_sram(self.trade_off.smallest)))

    def _planned_bytes_in(self, total: int) -> int:
        """Return the most planned bytes that a total can hold, going by the two ends."""
        ends = self.trade_off.smallest, self.trade_off.fastest
        return total - min(map(self._unplanned_sram, ends)) * _SURE_PERCENT // 100

    def _over_budgets(
        self, candidate: NpuCandidate, totals: Mapping[str, int]
    ) -> tuple[int, int, int]:
        """Count the bytes over the budget for SRAM, those over the others, and the cycles over."""
        options = self._request.options
        over = {
            area: max(totals[area] + self._other_models(area, candidate) - int(budget), 0)
            for area, budget in options.budgets.items()
            if area in totals
        }
        late = max(candidate.cycles - (options.max_cycles or UNLIMITED), 0)
        return over.pop(_SRAM, 0), sum(over.values()), late

    def _total_sram(self, candidate: NpuCandidate) -> int:
        totals = self.totals if self._request.target.constants_occupy_sram else self.least_totals
        return totals(candidate)[_SRAM] + self._other_models(_SRAM, candidate)

    def _unplanned_sram(self, candidate: NpuCandidate) -> int:
        return self._total_sram(candidate) - max(candidate.sram, self._shared_bytes)

    def _other_models(self, area: str, candidate: NpuCandidate) -> int:
        """Count what the other models of a shared arena add to an area. Their planned bytes lie
        over this model's, so those count only where they reach higher."""
        higher = max(self._shared_bytes - candidate.sram, 0) if area == _SRAM else 0
        return higher + self._request.constraints.other_models_bytes.get(area, 0)


def _by_speed(band: int, sram: int) -> tuple[int, ...]:
    return band, sram


def _by_size(band: int, sram: int) -> tuple[int, ...]:
    return sram, band
