"""Chooses the plans for an NPU that meet the budgets.

A budget holds more than the planned bytes that the schedulers aim for: the runtime's share of the
arena, and the file. Both depend on the plan, so each choice is weighed after it is made.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from tflite_frontend.ir.program import Program
from tflite_frontend.model.writer import CACHE_LINE_BYTES

from ...constraints.options import PERFORMANCE, SIZE, Options
from ...constraints.resolved import ResolvedConstraints
from ...records.plan import Lanes
from ...target.description import Target
from ...target.memory import Area
from .candidate import NpuCandidate
from .stripes import UNLIMITED
from .tradeoff import NpuTradeOff, unbeaten

_AIMS_FOR_A_BUDGET = 5
_SRAM = Area.SRAM.value


class Scales(Protocol):
    """Says how many bytes of each area a proposal takes in all."""

    def totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """Give the figures that budgets are held to, for which a file may have to be built."""

    def least_totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        """Give the least that those can be expected to be, without building anything."""


class Budgeter:
    def __init__(
        self,
        program: Program,
        constraints: ResolvedConstraints,
        target: Target,
        options: Options,
        scales: Scales,
    ) -> None:
        self._constraints, self._target, self._options, self._scales = (
            constraints,
            target,
            options,
            scales,
        )
        self._budget = options.budget(_SRAM)
        # Nothing but planned bytes lies in a dedicated cache, so its budget is a limit on those.
        # No other budget moves the two ends, so a total that one run names is there in the next.
        kept = [_SRAM] * target.has_dedicated_cache if options.counts_totals else options.budgets
        budgets = {area: size for area, size in options.budgets.items() if area in kept}
        if options.counts_totals:  # The firmware gives the cache whole lines.
            budgets = {a: int(size) - int(size) % CACHE_LINE_BYTES for a, size in budgets.items()}
        self.trade_off = NpuTradeOff(
            program, constraints, target, replace(options, budgets=budgets)
        )

    def strategies(self) -> dict[str, NpuCandidate]:
        """Stripes and slices take bytes of the file, so a budget can rule out either end."""
        trade_off, room = (
            self.trade_off,
            min(self._constraints.shared_arena_bytes or 0, self.trade_off.limit),
        )
        small = trade_off.within(room) if room > trade_off.smallest.sram else trade_off.smallest
        fast = trade_off.within(trade_off.limit)
        if self._budget is not None:
            fast = self._fastest_within(self._budget, is_thorough=True) or small
        if not self._options.budgets or not any(self._excess(small) + self._excess(fast)):
            return {SIZE: small, PERFORMANCE: fast}
        found = [small, fast, trade_off.smallest, *trade_off.between(self._most_worth_planning())]
        if trade_off.spills and self._excess(fast)[0]:
            found.append(trade_off.aimed_at(0).smallest)
        return {
            SIZE: self._best(found, lambda p: (max(p.sram, room), p.cycles)),
            PERFORMANCE: self._best(found, lambda p: (p.cycles, p.sram)),
        }

    def with_lanes(self, candidate: NpuCandidate) -> tuple[NpuCandidate, Lanes | None]:
        """They are taken if a budget leaves room for them, and they are no slower. Without one
        there are no spare bytes, as a plan for speed is then the smallest of the fastest."""
        if not candidate.placement.schedule.staged or not self._options.lanes:
            return candidate, None
        other, limit = self.trade_off.in_lanes(candidate), self.trade_off.limit
        extra, saved = other.sram - candidate.sram, candidate.cycles - other.cycles
        is_free, has_limit = extra == saved == 0, self._budget is not None or limit < UNLIMITED
        has_room = (is_free or (has_limit and other.sram <= limit)) and not other.overflow
        is_used = has_room and saved >= 0 and self._excess(other) <= self._excess(candidate)
        return other if is_used else candidate, Lanes(is_used, extra, saved)

    def front(self, chosen: NpuCandidate) -> list[NpuCandidate]:
        """List the plans from the smallest to the fastest. Each is what a budget of its own total
        gives or, where that holds the file, a target of its own planned bytes."""
        front = self.trade_off.front(chosen.sram)
        if self._target.constants_occupy_sram or self._target.has_dedicated_cache:
            return front
        found = []
        for candidate in front:
            while candidate.sram <= self.trade_off.limit:
                total = self._sram(candidate)
                candidate = self._fastest_within(total, is_thorough=False) or candidate
                if self._sram(candidate) == total:
                    break
            found.append(candidate)
        return unbeaten(found)

    def _fastest_within(self, budget: int, is_thorough: bool) -> NpuCandidate | None:
        """Aim for the planned bytes that the last plan's other bytes would leave. Where those
        differ from plan to plan, close in on the highest aim that fits."""
        trade_off = self.trade_off
        candidate = trade_off.within(trade_off.limit)
        if self._sram(candidate) <= budget:
            return candidate
        found, low, high = [], 0, candidate.sram
        goal = min(budget - self._unplanned(candidate), high - 1)
        for number in range(_AIMS_FOR_A_BUDGET):
            candidate = (trade_off.aimed_at(goal) if is_thorough else trade_off).within(goal)
            if fits := self._sram(candidate) <= budget:
                found.append(candidate)
            low, high = (goal, high) if fits else (low, min(goal, candidate.sram))
            wanted = budget - self._unplanned(candidate)
            if (wanted == goal and (not number or not fits)) or high <= low:
                break
            goal = wanted if low < wanted < high else (low + high) // 2
        found += [trade_off.smallest] * (self._sram(trade_off.smallest) <= budget)
        return min(found, key=lambda p: (p.cycles, p.spilled, p.sram), default=None)

    def _most_worth_planning(self) -> int:
        """A plan of more bytes could neither meet the budget for SRAM nor come nearer to it."""
        trade_off = self.trade_off
        if self._budget is None:
            return trade_off.limit
        least = min(map(self._unplanned, (trade_off.smallest, trade_off.within(trade_off.limit))))
        return min(max(self._budget, self._sram(trade_off.smallest)) - least, trade_off.limit)

    def _best(
        self, candidates: Sequence[NpuCandidate], key: Callable[[NpuCandidate], tuple[int, int]]
    ) -> NpuCandidate:
        """Take the first by `key` that meets the budgets, or else the one that comes nearest.
        Only those that could beat the best so far are weighed."""

        def at_best(candidate: NpuCandidate) -> tuple[int, ...]:
            return *self._over(candidate, self._scales.least_totals(candidate)), *key(candidate)

        def in_fact(candidate: NpuCandidate) -> tuple[int, ...]:
            return *self._excess(candidate), *key(candidate)

        best, *others = sorted(candidates, key=at_best)
        for candidate in others:
            if in_fact(best) > at_best(candidate):
                best = min(best, candidate, key=in_fact)
        return best

    def _excess(self, candidate: NpuCandidate) -> tuple[int, int]:
        return self._over(candidate, self._scales.totals(candidate))

    def _over(self, candidate: NpuCandidate, totals: Mapping[str, int]) -> tuple[int, int]:
        """Count the bytes over the budget for SRAM, and those over all the others."""
        over = {
            area: max(self._with_the_others(area, candidate, totals) - int(budget), 0)
            for area, budget in self._options.budgets.items()
            if area in totals
        }
        return over.pop(_SRAM, 0), sum(over.values())

    def _sram(self, candidate: NpuCandidate) -> int:
        scales = self._scales
        weigh = scales.totals if self._target.constants_occupy_sram else scales.least_totals
        return self._with_the_others(_SRAM, candidate, weigh(candidate))

    def _unplanned(self, candidate: NpuCandidate) -> int:
        return self._sram(candidate) - max(
            candidate.sram, self._constraints.shared_arena_bytes or 0
        )

    def _with_the_others(
        self, area: str, candidate: NpuCandidate, totals: Mapping[str, int]
    ) -> int:
        """In a shared arena the models' planned bytes lie over one another, and no others do."""
        idle = (
            max((self._constraints.shared_arena_bytes or 0) - candidate.sram, 0)
            if area == _SRAM
            else 0
        )
        return totals[area] + idle + self._constraints.other_models_bytes.get(area, 0)
