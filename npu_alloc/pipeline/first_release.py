"""This module plans for an NPU as npu-alloc 0.1.0 did, so that its baselines keep their meaning.

That release aimed its schedulers at the limit itself, took the fewest cycles however small the
gain, used lanes wherever they fitted, and held budgets to planned bytes and estimates.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tflite_frontend.ir.program import Program

from ..constraints.options import SIZE
from ..records.request import Request
from ..schedule.npu.candidate import NpuCandidate
from ..schedule.npu.tradeoff import NpuTradeOff, best_of
from ..schedule.search import goals_between_ends, sweep
from .ethos_u import NpuPlanner


class _AimedTradeOff(NpuTradeOff):
    _shares_of_the_floor = ()

    def within(self, goal: int) -> NpuCandidate:
        """Return the fastest candidate that meets the goal, or else the smallest."""
        found = [self.fastest, self.smallest]
        if self.smallest.sram < goal < self.fastest.sram:
            found += self._candidates_for(goal)
        return best_of([p for p in found if p.sram <= goal and not p.overflow] or [self.smallest])

    def need(self, candidate: NpuCandidate) -> int:
        return candidate.sram

    def all_within(self, limit: int) -> list[NpuCandidate]:
        """Return every candidate that a sweep tries, up to a limit on the planned bytes."""
        goals = goals_between_ends(self.smallest.sram, self.fastest.sram)
        tried = (candidate for goal in goals for candidate in self._candidates_for(goal))
        return [one for one in tried if one.sram <= limit and not one.overflow]


class FirstReleasePlanner(NpuPlanner):
    trade_off: _AimedTradeOff
    default_strategy = SIZE

    def smallest(self) -> NpuCandidate:
        return self.trade_off.smallest

    def offers(self, strategy: str) -> Iterator[NpuCandidate]:
        trade_off, limit = self.trade_off, self.trade_off.limit
        free = min(self._shared_bytes, limit)
        small, fast = trade_off.within(free), trade_off.within(limit)
        yield small if strategy == SIZE else fast
        others = small, fast, trade_off.smallest, *trade_off.all_within(limit)
        if strategy == SIZE:
            yield from sorted(others, key=lambda one: (max(one.sram, free), one.cycles))
        else:
            yield from sorted(others, key=lambda one: (one.cycles, one.sram))

    def ends(self, found: Sequence[NpuCandidate]) -> tuple[NpuCandidate, NpuCandidate]:
        return self.smallest(), self.trade_off.within(self.trade_off.fastest.sram)

    def front(self) -> list[NpuCandidate]:
        return sweep(self.trade_off, self.trade_off.limit)

    def totals(self, candidate: NpuCandidate) -> Mapping[str, int]:
        return candidate.placement.used()

    least_totals = totals

    def _trade_off_for(self, request: Request, program: Program) -> _AimedTradeOff:
        return _AimedTradeOff(request, program)

    def _wants_lanes(self, plain: NpuCandidate, in_lanes: NpuCandidate) -> bool:
        is_free = (in_lanes.sram, in_lanes.cycles) == (plain.sram, plain.cycles)
        request = self._request
        return is_free or request.sram_limit is not None or bool(request.options.lanes)
