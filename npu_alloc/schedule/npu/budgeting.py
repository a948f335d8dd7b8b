"""This module finds the candidates for an NPU that meet the user's budgets.

A budget holds more than the planned bytes that the schedulers aim for: the runtime's share of the
arena, and the file. Both depend on the candidate, so each is totalled up after it is made.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from tflite_frontend.ir.program import Program
from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ...records.plan import Lanes
from ...records.request import Request
from ...target.memory import Area
from ..search import Search, pareto_front, sweep
from .candidate import NpuCandidate
from .stripes import UNLIMITED
from .tradeoff import NpuTradeOff

_AIMS_FOR_A_BUDGET = 5
_SRAM = Area.SRAM.value


class NpuSearch(Search[NpuCandidate]):
    """A subclass gives the totals, which take a container and an encoder to work out."""

    trade_off: NpuTradeOff

    def __init__(self, request: Request, program: Program) -> None:
        self._request = request
        target, options = request.target, request.options
        self._budget = options.budget(_SRAM)
        self._shared_bytes = request.constraints.shared_arena_bytes or 0
        budgets = options.budgets
        if options.counts_totals:
            # Only planned bytes lie in a dedicated cache, in whole lines, so its budget limits
            # those. No other budget moves the two ends, so a total that --sweep lists stays there.
            budgets = {}
            if target.has_dedicated_cache and self._budget is not None:
                budgets[_SRAM] = self._budget - self._budget % CACHE_LINE_BYTES
        options = replace(options, budgets=budgets)
        self.trade_off = NpuTradeOff(replace(request, options=options), program)
        self.free_sram = min(self._shared_bytes, self.trade_off.limit)

    @abstractmethod
    def totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """Return the bytes that budgets hold, by area. A file may have to be built for that."""

    @abstractmethod
    def least_totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """Return the least that the totals can be expected to be, without building a file."""

    def first_choices(self) -> tuple[NpuCandidate, NpuCandidate]:
        trade_off, small = self.trade_off, self.trade_off.smallest
        if self.free_sram > small.sram:
            small = trade_off.within(self.free_sram)
        if self._budget is None:
            return small, trade_off.within(trade_off.limit)
        return small, self._fastest_within(self._budget, is_thorough=True) or small

    def excess(self, candidate: NpuCandidate) -> tuple[int, int]:
        return self._over_budgets(candidate, self.totals(candidate))

    def least_excess(self, candidate: NpuCandidate) -> tuple[int, int]:
        return self._over_budgets(candidate, self.least_totals(candidate))

    def compromises(self, fast: NpuCandidate) -> list[NpuCandidate]:
        trade_off = self.trade_off
        offered = [trade_off.smallest, *trade_off.all_within(self._most_worth_planning())]
        if trade_off.spills and self.excess(fast)[0]:
            offered.append(trade_off.aimed_at(0).smallest)
        return offered

    def refined(self, fast: NpuCandidate) -> NpuCandidate:
        """Put the weight buffers in lanes, if that is no slower and a limit leaves room for it.

        Without a limit no bytes are spare, as a plan for speed is then the smallest of the fastest.
        """
        if not fast.placement.schedule.staged or not self._request.options.lanes:
            return fast
        other, limit = self.trade_off.in_lanes(fast), self.trade_off.limit
        extra, saved = other.sram - fast.sram, fast.cycles - other.cycles
        is_free, has_limit = extra == saved == 0, self._budget is not None or limit < UNLIMITED
        fits = (is_free or (has_limit and other.sram <= limit)) and not other.overflow
        is_used = fits and saved >= 0 and self.excess(other) <= self.excess(fast)
        lanes = Lanes(is_used, extra, saved)
        return replace(other if is_used else fast, lanes=lanes, before_lanes=fast.placement)

    def ends(self, small: NpuCandidate, fast: NpuCandidate) -> tuple[NpuCandidate, NpuCandidate]:
        """A search for a budget may have found fewer bytes than the first one did. With DRAM to
        spill to, though, a candidate with less SRAM is no smaller."""
        trade_off, smallest = self.trade_off, self.trade_off.smallest
        if self._request.options.counts_totals and not trade_off.spills:
            smallest = min(smallest, small, fast, key=lambda candidate: candidate.sram)
        return smallest, trade_off.within(trade_off.fastest.sram)

    def front(self, fast: NpuCandidate) -> list[NpuCandidate]:
        """Each candidate is what a budget of its own total gives. Where the total holds the file,
        it is what a target of its own planned bytes gives."""
        front, target = sweep(self.trade_off, fast.sram), self._request.target
        if target.constants_occupy_sram or target.has_dedicated_cache:
            return front
        settled = []
        for candidate in front:
            while candidate.sram <= self.trade_off.limit:
                total = self._total_sram(candidate)
                candidate = self._fastest_within(total, is_thorough=False) or candidate
                if self._total_sram(candidate) == total:
                    break
            settled.append(candidate)
        return pareto_front(settled)

    def _fastest_within(self, budget: int, is_thorough: bool) -> NpuCandidate | None:
        """Return the fastest candidate whose total of SRAM is within the budget, if any is found.

        Each attempt aims for the planned bytes that the last candidate's other bytes would leave.
        Where those differ between candidates, the attempts close in on the highest goal that fits.
        """
        trade_off = self.trade_off
        candidate = trade_off.within(trade_off.limit)
        if self._total_sram(candidate) <= budget:
            return candidate
        fitting, low, high = [], 0, candidate.sram
        goal = min(budget - self._unplanned_sram(candidate), high - 1)
        for number in range(_AIMS_FOR_A_BUDGET):
            candidate = (trade_off.aimed_at(goal) if is_thorough else trade_off).within(goal)
            if fits := self._total_sram(candidate) <= budget:
                fitting.append(candidate)
            low, high = (goal, high) if fits else (low, min(goal, candidate.sram))
            wanted = budget - self._unplanned_sram(candidate)
            if (wanted == goal and (not number or not fits)) or high <= low:
                break
            goal = wanted if low < wanted < high else (low + high) // 2
        if self._total_sram(trade_off.smallest) <= budget:
            fitting.append(trade_off.smallest)
        return min(fitting, key=lambda c: (c.cycles, c.spilled, c.sram), default=None)

    def _most_worth_planning(self) -> int:
        """Return the planned bytes above which no candidate comes nearer to the budget for SRAM."""
        trade_off, smallest = self.trade_off, self.trade_off.smallest
        if self._budget is None:
            return trade_off.limit
        least = min(map(self._unplanned_sram, (smallest, trade_off.within(trade_off.limit))))
        return min(max(self._budget, self._total_sram(smallest)) - least, trade_off.limit)

    def _over_budgets(self, candidate: NpuCandidate, totals: Mapping[str, int]) -> tuple[int, int]:
        """Count the bytes over the budget for SRAM, and those over all the other budgets."""
        over = {
            area: max(totals[area] + self._other_models(area, candidate) - int(budget), 0)
            for area, budget in self._request.options.budgets.items()
            if area in totals
        }
        return over.pop(_SRAM, 0), sum(over.values())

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
