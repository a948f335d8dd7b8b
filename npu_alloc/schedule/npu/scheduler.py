"""Schedules one program for a goal in bytes, by proposing schedules and trying to place them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass

from ...constraints.options import Options
from ...liveness.requirements import Requirements
from ...records.placement import LiveRanges, Placement, Schedule, Staging
from ...target.cost.cycles import WEIGHT_CHARGE, transfer_cycles
from ...target.cost.passes import CostModel, Home, Prices
from ...target.memory import Area, Layout
from ..capacity import usable_sram
from ..effort import attempts_for
from ..placing import Placer, size_key, with_constants
from .candidate import NpuCandidate
from .cascading import choose_cuts
from .chains import Chain, Cut, Occupation
from .floor import least_peak, quick_bound
from .lanes import with_lanes
from .layout import brick_padding, with_bricks
from .performance import measure
from .staging import with_staged_weights
from .stripes import UNLIMITED, StepChoice, StepPricer
from .traffic import traffic_of

_TRIES = 6
_FAR_FROM_THE_GOAL = 1.05  # Then even the longest program gets a second try.
_NEAR_THE_GOAL = 1.01  # For the longest programs, not worth a search unless a budget hangs on it.


class Forecast(NamedTuple):
    charge: int
    peak: int
    """Of live bytes, without weight buffers."""


@dataclass(frozen=True, slots=True)
class _Draft:
    schedule: Schedule
    origins: Mapping[CascadedPass, tuple[Chain, StepChoice]]


class Scheduler:
    def __init__(self, requirements: Requirements, model: CostModel) -> None:
        self.program = requirements.program
        self._requirements = requirements
        self._model = model
        target, options, banks = model.target, requirements.options, requirements.banks
        self._placer = Placer(target, requirements, self._traffic)
        has_room = any(bank.takes_weights for bank in banks) and not target.constants_occupy_sram
        self._stages = has_room and options.stages_weights and options.reuses_bytes
        self._padding = brick_padding(requirements)
        self._can_spill = any(
            len({banks[place].area for place in homes}) > 1
            for homes in set(requirements.homes.values())
        )
        self._sram_sizes = usable_sram(requirements)
        self.max_sram = min(sum(self._sram_sizes), UNLIMITED)
        """The most SRAM that the banks could give it."""
        self._runs = Occupation(requirements, requirements.in_sram).runs()
        self._drafts: dict[tuple[int, int], _Draft] = {}
        self._fitted: dict[int, Placement] = {}
        self._twins: dict[CascadedPass, CascadedPass | None] = {}
        self._known: dict[Pass, tuple[object, Prices]] = {}
        self.rigid_peak = max(requirements.pinned_sram, *map(quick_bound, self._runs))
        """What no stripes can lower: a quick lower bound on `floor`."""

    @cached_property
    def floor(self) -> int:
        """The least peak of live bytes that any cascades allow."""
        floor = self.rigid_peak
        for run in self._runs:
            floor = least_peak(run, floor)
        return floor

    def with_budgets_of(self, options: Options) -> Scheduler:
        """Make one that shares these drafts and prices, and places them for other budgets."""
        other, requirements = copy(self), copy(self._requirements)
        requirements.options = options
        other._requirements, other._fitted = requirements, {}
        other._placer = Placer(self._model.target, requirements, self._traffic)
        return other

    def forecast(self, goal: int) -> Forecast:
        """With nothing placed."""
        goal = self._reachable(goal)
        choices = self._first_draft(goal, goal).origins.values()
        peak = max(run.bytes_needed(choice.cut) for run, choice in choices)
        return Forecast(round(math.fsum(choice.charge for _, choice in choices)), peak)

    def fit(self, goal: int, spends: bool) -> NpuCandidate:
        """The fastest found within the goal, or else the smallest. Weight buffers only fill
        gaps, unless it `spends` all that the goal allows."""
        if goal not in self._fitted:
            self._fitted[goal] = self._fit_arena(goal)
        placement = self._fitted[goal]
        if self._can_spill and (placement.sram.size > goal or placement.overflow):
            return self.spill(goal, goal, stripes=True)
        return self._finish(placement, goal * spends)

    def spill(self, goal: int, kept: int, stripes: bool) -> NpuCandidate:
        """Move tensors to DRAM until they take `kept` bytes of SRAM, with or without cascades
        first. The rest of the goal is for weights."""
        limits = (self._reachable(goal), goal) if stripes else (UNLIMITED, UNLIMITED)
        draft = self._first_draft(*limits)
        twins = self._twins_of(draft)
        placement = self._placer.place(draft.schedule, kept, twins, is_quick=True, spills=True)
        return self._finish(placement, goal)

    def last_resorts(self) -> Iterator[NpuCandidate]:
        """For when all else overflows a bank: the smallest schedule and the plainest, placed with
        every effort."""
        steps = {item: CascadedPass((item,)) for item in self.program.passes}
        plainest = Schedule(self.program, tuple(steps[item] for item in self.program.passes))
        smallest = replace(self._first_draft(self.floor, self.floor).schedule, staged={})
        for schedule in (
            (smallest, plainest) if self._requirements.options.cascades else (plainest,)
        ):
            placement = self._placer.place(schedule, spills=True)
            if placement.overflow and self._requirements.options.searches:
                placement = self._placer.search(schedule) or placement
            yield self._finish(placement, 0)

    def in_lanes(self, candidate: NpuCandidate) -> NpuCandidate:
        """The same schedule. It may overflow a bank."""
        return self._priced(with_lanes(candidate.placement, self._placer))

    def _reachable(self, goal: int) -> int:
        """No schedule exists below the floor, which is slow to find and not always needed."""
        return goal if goal == UNLIMITED else max(goal, self.floor)

    def _fit_arena(self, goal: int) -> Placement:
        """Placing can take more than the live bytes. If so, the steps around the trouble get a
        smaller allowance, and the search is repeated.

        Several banks take the sum of their peaks, which need not come at one step. So there it is
        also tried to keep every step that can be kept to the preferred banks.
        """
        goal = self._reachable(goal)
        trials: list[tuple[Placement, _Draft]] = []
        firsts = [size for size in accumulate(self._sram_sizes[:-1]) if 0 < size < goal]
        for usual in (goal, *firsts[-1:]):
            draft, allowances = self._first_draft(goal, usual), dict[Pass, int]()
            for number in range(1, _TRIES + 1):
                placement = self._placer.place(draft.schedule, goal, self._twins_of(draft), True)
                if placement.sram.size <= goal and not placement.overflow:
                    return placement
                trials.append((placement, draft))
                if number >= self._tries_deserved(placement, goal):
                    break
                for step, allowance in self._tighter(draft, placement, goal):
                    for item in step.passes:
                        allowances[item] = min(allowance, allowances.get(item, usual))
                draft = self._draft(goal, usual, allowances, {})
                if draft.schedule == trials[-1][1].schedule:
                    break
        best, draft = min(trials, key=lambda trial: size_key(trial[0]))
        is_near = not best.overflow and best.sram.size <= goal * _NEAR_THE_GOAL
        if (
            is_near
            and attempts_for(self.program, _TRIES) == 1
            and not self._requirements.options.budgets
        ):
            return best
        searched = self._placer.place(draft.schedule, twins=self._twins_of(draft))
        best = min(best, searched, key=size_key)
        return min([best, *self._without_bad_turns(draft, best, goal)], key=size_key)

    def _without_bad_turns(
        self, draft: _Draft, placement: Placement, goal: int
    ) -> Iterator[Placement]:
        """Cuts are chosen by the bytes that they need downwards, and one that the allocator turns
        round can need more. Where that is over the goal, other cuts are tried for it, and for the
        steps beside it whose drift it makes up for."""
        surcharges: dict[tuple[Chain, Cut], int] = {}
        for _ in range(attempts_for(self.program, _TRIES)):
            placed = zip(placement.schedule.steps, placement.sram.live_bytes, strict=True)
            found = {
                (run, choice.cut): live - goal
                for at, (step, live) in enumerate(placed)
                if step.is_upward and live > goal
                for near in draft.schedule.steps[at - 1 : at + 2]
                if near.growth
                for run, choice in [draft.origins[near]]
            }
            if found.keys() <= surcharges.keys():
                return
            surcharges |= found
            draft = self._draft(goal, goal, {}, surcharges)
            placement = self._placer.place(draft.schedule, goal, self._twins_of(draft), True)
            yield placement

    def _tries_deserved(self, placement: Placement, goal: int) -> int:
        """A long program gets few, unless a budget or a bank that could be met hangs on them."""
        size, budget = placement.sram.size, self._requirements.options.budget(Area.SRAM.value)
        if placement.overflow or (budget is not None and goal == self.floor <= budget < size):
            return _TRIES
        return max(attempts_for(self.program, _TRIES), 1 + (size > goal * _FAR_FROM_THE_GOAL))

    def _tighter(
        self, draft: _Draft, placement: Placement, goal: int
    ) -> Iterator[tuple[CascadedPass, int]]:
        sram = placement.sram
        sizes = [(r, r.size - r.overflow) for r in placement.regions if r.overflow]
        for region, limit in (sram, goal), *sizes:
            for buffer, start in zip(region.ranges.problem.buffers, region.offsets, strict=True):
                if (excess := start + buffer.size - limit) > 0:
                    first = buffer.lifetime[0].start
                    yield draft.schedule.steps[first], sram.live_bytes[first] - excess

    def _first_draft(self, limit: int, allowance: int) -> _Draft:
        if (limit, allowance) not in self._drafts:
            self._drafts[limit, allowance] = self._draft(limit, allowance, {}, {})
        return self._drafts[limit, allowance]

    def _draft(
        self,
        limit: int,
        allowance: int,
        exceptions: Mapping[Pass, int],
        surcharges: Mapping[tuple[Chain, Cut], int],
    ) -> _Draft:
        origins: dict[CascadedPass, tuple[Chain, StepChoice]] = {}
        staged: dict[Pass, Staging] = {}
        for run in self._runs:
            prices = [self._likely_prices.get(item) for item in run.passes]
            allowances = [exceptions.get(item, allowance) for item in run.passes]
            pricer = StepPricer(run, prices, limit, allowances, self._stages, surcharges)
            for choice in choose_cuts(pricer):
                origins[run.step(choice.cut)] = run, choice
                for item in (run.passes[at] for at in choice.resident):
                    staged[item] = Staging(self._likely_prices[item].buffer_bytes)
        by_first = {step.passes[0]: step for step in origins}
        steps = tuple(by_first[item] for item in self.program.passes if item in by_first)
        schedule = Schedule(self.program, steps, staged=staged)
        return _Draft(schedule, origins)

    def _twins_of(self, draft: _Draft) -> dict[CascadedPass, CascadedPass]:
        for step, (run, choice) in draft.origins.items():
            if step not in self._twins:
                self._twins[step] = run.upward(choice.cut)
        return {step: twin for step in draft.origins if (twin := self._twins[step])}

    def _finish(self, placement: Placement, ceiling: int) -> NpuCandidate:
        size = placement.sram.size
        if self._stages and not placement.overflow:
            prices = self._prices(self._home(placement.schedule.homes, self._free_bricks))
            placement = with_staged_weights(placement, self._placer, prices, max(size, ceiling))
        if placement.sram.size > max(size, placement.sram.lower_bound):
            tidied = self._placer.place(placement.schedule, placement.sram.size, is_quick=True)
            placement = min(placement, tidied, key=size_key)
        placement = with_bricks(placement, self._placer, self._padding)
        if self._requirements.options.proves:
            placement = self._placer.proved(placement)
        return self._priced(placement)

    def _priced(self, placement: Placement) -> NpuCandidate:
        home = self._home(placement.schedule.homes, placement.schedule.bricked)
        performance = measure(placement.schedule, self._model, self._prices(home), home)
        target = self._model.target
        fetching = transfer_cycles(
            performance.traffic(target.const_area), target.const_area, target
        )
        charge = performance.cycles + WEIGHT_CHARGE * fetching
        spilled = self._spilled(placement) if len(self._sram_sizes) > 1 else 0
        placement = with_constants(placement, target, performance)
        return NpuCandidate(placement, performance, charge, spilled)

    def _spilled(self, placement: Placement) -> int:
        ranges, homes = placement.sram.ranges, placement.schedule.homes
        banks, choices = self._requirements.banks, self._requirements.homes
        moved = {s.buffer for t, s in ranges.slots.items() if homes[t] != banks[choices[t][0]].name}
        traffic = self._traffic(placement.schedule, ranges)
        return sum(traffic[index] for index in moved)

    @cached_property
    def _free_bricks(self) -> frozenset[int]:
        return frozenset(tensor for tensor, share in self._padding.items() if not share)

    @cached_property
    def _likely_prices(self) -> dict[Pass, Prices]:
        """Before anything is spilled, and with bricks wherever they cost no bytes."""
        return self._prices(self._home({}, self._free_bricks))

    def _traffic(self, schedule: Schedule, ranges: LiveRanges) -> list[int]:
        return traffic_of(schedule, ranges, self._likely_prices)

    def _home(self, homes: Mapping[int, str], bricked: frozenset[int]) -> Home:
        """An external tensor is taken to lie in the same kind of memory as the arena."""
        banks, choices = self._requirements.banks, self._requirements.homes
        areas, arena = {bank.name: bank.area for bank in banks}, self._model.target.arena_area

        def home(tensor: int) -> tuple[Area, Layout]:
            first = banks[choices[tensor][0]].area if choices.get(tensor) else arena
            area = areas[homes[tensor]] if tensor in homes else first
            return area, Layout.NHCWB16 if tensor in bricked else Layout.NHWC

        return home

    def _prices(self, home: Home) -> dict[Pass, Prices]:
        for item in self.program.passes:
            operation = item.operation
            if operation.engine is Engine.NPU and operation.writes:
                homes = [home(view.tensor) for view in operation.reads + operation.writes]
                if item not in self._known or self._known[item][0] != homes:
                    prices = self._model.prices(operation, self.program.tensors, home)
                    self._known[item] = homes, prices
        return {item: prices for item, (_, prices) in self._known.items()}
