"""Bytes against cycles: finds the plans at the two ends, within a budget, and in between.

A model can be run as several programs: in another order, without its plain copies, or with
running sums. None always wins, so each has a scheduler, and the best for a goal is placed.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from tflite_frontend.program import Program

from ..options import PERFORMANCE, SIZE, Options
from ..sizes import round_up
from ..target.cost.passes import CostModel
from ..target.description import Target
from ..target.lowering.accumulation import with_running_sums
from ..target.lowering.plain_copies import without_plain_copies
from ..target.memory import BUFFER_ALIGNMENT, Area
from .ordering import reordered
from .placing import capacity
from .scheduler import Proposal, Scheduler
from .stripes import UNLIMITED

_GOALS_IN_A_SWEEP = 16


class TradeOff:
    def __init__(self, program: Program, target: Target, options: Options) -> None:
        self._model = CostModel(target)
        self._options = options
        self._schedulers: list[Scheduler] = []
        self._originals: dict[int, Program] = {}
        self._add_forms(program)
        # A tensor well below the floor would not lower it by rolling.
        summed = with_running_sums(program, self._floor() // 4)
        if summed is not program:
            self._add_forms(summed)
        limit = capacity(Area.SRAM, target, options)
        self._limit = UNLIMITED if limit is None else limit
        self._is_dedicated = target.has_dedicated_cache
        self._within: dict[int, Proposal] = {}

    @cached_property
    def smallest(self) -> Proposal:
        """The least SRAM, then the fewest cycles."""
        floor = self._floor()
        goal = min(floor, self._limit) if self._is_dedicated else floor
        found = [self._quickest(floor).fit(goal, spends=False)]
        if found[0].sram > goal:  # An allocator can be unlucky with one schedule.
            found += [self._quickest(found[0].sram - 1, found[0]).fit(goal, spends=False)]
            found += [self.fastest]
        return min(found, key=lambda proposal: (proposal.sram, proposal.cycles))

    @cached_property
    def fastest(self) -> Proposal:
        """With all the SRAM that it can use. A dedicated cache has no more than its size."""
        goal = self._limit if self._is_dedicated else UNLIMITED
        return self._quickest(goal).fit(goal, spends=True)

    def within(self, goal: int) -> Proposal:
        """The fewest cycles, then the least SRAM. If nothing fits, the smallest."""
        if goal not in self._within:
            found = [self.fastest, self.smallest]
            if self.smallest.sram < goal < self.fastest.sram:
                found.append(self._quickest(goal).fit(goal, spends=True))
            fitting = [proposal for proposal in found if proposal.sram <= goal] or [self.smallest]
            self._within[goal] = min(fitting, key=lambda p: (p.cycles, p.sram))
        return self._within[goal]

    def front(self) -> list[Proposal]:
        """From the smallest to the fastest, for goals that grow by a constant factor."""
        low, high = max(self.smallest.sram, 1), self.fastest.sram
        shares = (n / _GOALS_IN_A_SWEEP for n in range(1, _GOALS_IN_A_SWEEP))
        goals = (round_up(int(low * (high / low) ** share), BUFFER_ALIGNMENT) for share in shares)
        found = [self.within(goal) for goal in (*goals, self._limit)]
        return unbeaten([self.smallest, *found, self.fastest])

    def strategies(self) -> dict[str, Proposal]:
        """Stripes and slices take flash, so a budget for that can rule out either end."""
        small, fast = self.smallest, self.within(self._limit)
        if self._excess(small) or self._excess(fast):
            able = [p for p in self.front() if p.sram <= max(self._limit, small.sram)]
            small, fast = min(able, key=self._excess), min(reversed(able), key=self._excess)
        return {SIZE: small, PERFORMANCE: fast}

    def original_of(self, proposal: Proposal) -> Program:
        """Its program as it was before any pass was moved or any copy left out."""
        return self._originals[id(proposal.placement.schedule.program)]

    def _add_forms(self, original: Program) -> None:
        """The rewritten ones come first, to win ties: they have fewer kernels or operators."""
        plainer = without_plain_copies(original)
        forms = [reordered(plainer), plainer]
        forms += [] if plainer is original else [reordered(original), original]
        for form in forms:
            if id(form) not in self._originals:
                self._originals[id(form)] = original
                self._schedulers.append(Scheduler(form, self._model, self._options))

    def _excess(self, proposal: Proposal) -> int:
        """Over the budgets for memories other than SRAM."""
        budgets, used = self._options.budgets, proposal.placement.used()
        others = (area for area in used if area in budgets and area != Area.SRAM.value)
        return sum(max(used[area] - int(budgets[area]), 0) for area in others)

    def _floor(self) -> int:
        floor = UNLIMITED
        for scheduler in sorted(self._schedulers, key=lambda s: s.rigid_peak):
            floor = min(floor, scheduler.floor) if scheduler.rigid_peak < floor else floor
        return floor

    def _quickest(self, goal: int, failed: Proposal | None = None) -> Scheduler:
        """Of those that could meet the goal, or else the one that comes nearest."""
        rivals = [
            scheduler
            for scheduler in self._schedulers
            if not failed or scheduler.program is not failed.placement.schedule.program
        ]
        able = [
            s for s in rivals if s.rigid_peak <= goal and (goal == UNLIMITED or s.floor <= goal)
        ]
        if len(able) > 1:
            return min(able, key=lambda scheduler: scheduler.forecast(goal))
        return able[0] if able else min(self._schedulers, key=lambda scheduler: scheduler.floor)


def unbeaten(proposals: Iterable[Proposal]) -> list[Proposal]:
    """In order of SRAM, each faster than the one before."""
    front: list[Proposal] = []
    for proposal in sorted(proposals, key=lambda p: (p.sram, p.cycles)):
        if not front or proposal.cycles < front[-1].cycles:
            front.append(proposal)
    return front
