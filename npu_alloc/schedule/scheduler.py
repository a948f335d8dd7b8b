"""Schedules one program for a goal in bytes, by proposing schedules and trying to place them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tflite_frontend.cascades import CascadedPass
from tflite_frontend.operations import Engine
from tflite_frontend.passes import Pass
from tflite_frontend.program import Program

from ..liveness.lifetimes import Lifetimes, private_to_npu
from ..options import Options
from ..records import Performance, Placement, Schedule, Staging
from ..target.cost.cycles import WEIGHT_CHARGE, transfer_cycles
from ..target.cost.passes import CostModel, Home, Prices
from ..target.memory import Area, Layout
from .cascading import choose_cuts, least_peak
from .layout import brick_padding, with_bricks
from .performance import measure
from .placing import Placer
from .runs import Cut, Occupation, Run
from .spilling import fit_cache
from .staging import with_staged_weights
from .stripes import UNLIMITED, Choice, StepPricer

_TRIES = 6


@dataclass(frozen=True, slots=True)
class Proposal:
    """A placed and priced schedule."""

    placement: Placement
    performance: Performance
    charge: float

    @property
    def program(self) -> Program:
        return self.placement.schedule.program

    @property
    def sram(self) -> int:
        return self.placement.sram.size

    @property
    def cycles(self) -> int:
        return self.performance.cycles


class Forecast(NamedTuple):
    charge: int
    peak: int
    """Of live bytes, without weight buffers."""


@dataclass(frozen=True, slots=True)
class _Draft:
    schedule: Schedule
    origins: Mapping[CascadedPass, tuple[Run, Choice]]


class Scheduler:
    def __init__(self, program: Program, model: CostModel, options: Options) -> None:
        self.program = program
        self._model = model
        target = model.target
        lifetimes = Lifetimes(program, [(item,) for item in program.passes])
        private = private_to_npu(program, lifetimes)
        self._placer = Placer(target, options, private)
        self._stages = self._placer.reuses and not target.constants_occupy_sram
        self._padding = brick_padding(program, private)
        dedicated = target.has_dedicated_cache
        self._cacheable = private if dedicated else frozenset()
        in_sram = private.__contains__ if dedicated else lambda _: True
        self._runs = Occupation(program, lifetimes, in_sram, self._placer.reuses).runs()
        self._drafts: dict[tuple[int, int], _Draft] = {}
        self._twins: dict[CascadedPass, CascadedPass | None] = {}
        self._priced: dict[Pass, tuple[object, Prices]] = {}
        rigid = (run for run in self._runs if not run.has_stripes)
        self.rigid_peak = max(run.bytes_needed(Cut(0, 0)) for run in rigid)
        """Of the passes that cannot be striped, which is a quick lower bound on `floor`."""

    @cached_property
    def floor(self) -> int:
        """The least peak of live bytes that any cascades allow."""
        floor = self.rigid_peak
        for run in self._runs:
            floor = least_peak(run, floor)
        return floor

    def forecast(self, goal: int) -> Forecast:
        """With nothing placed."""
        goal = self._reachable(goal)
        choices = self._first_draft(goal, goal).origins.values()
        peak = max(run.bytes_needed(choice.cut) for run, choice in choices)
        return Forecast(round(math.fsum(choice.charge for _, choice in choices)), peak)

    def fit(self, goal: int, spends: bool) -> Proposal:
        """The fastest found within the goal, or else the smallest. Weight buffers only fill
        gaps, unless it `spends` all that the goal allows."""
        placement = self._fit_arena(goal)
        if self._cacheable and placement.sram.size > goal:
            return self.spill(goal, goal, stripes=True)
        return self._finish(placement, goal * spends)

    def spill(self, goal: int, kept: int, stripes: bool) -> Proposal:
        """Fit a dedicated cache by moving tensors to the arena until they take `kept` bytes of it,
        with or without cascades first. The rest of the goal is for weights."""
        limits = (self._reachable(goal), goal) if stripes else (UNLIMITED, UNLIMITED)
        draft = self._first_draft(*limits)
        placement = fit_cache(draft.schedule, self._placer, self._twins_of(draft), kept)
        return self._finish(placement, goal)

    def _reachable(self, goal: int) -> int:
        """No schedule exists below the floor, which is slow to find and not always needed."""
        return goal if goal == UNLIMITED else max(goal, self.floor)

    def _fit_arena(self, goal: int) -> Placement:
        """Placing can take more than the live bytes. If so, the steps around the trouble get a
        smaller allowance, and the search is repeated."""
        goal = self._reachable(goal)
        draft = self._first_draft(goal, goal)
        allowances: dict[Pass, int] = {}
        trials: list[tuple[Placement, _Draft]] = []
        for _ in range(_TRIES):
            placement = self._placer.place(draft.schedule, goal, self._twins_of(draft), True)
            if placement.sram.size <= goal:
                return placement
            trials.append((placement, draft))
            for step, allowance in self._tighter(draft, placement, goal):
                for item in step.passes:
                    allowances[item] = min(allowance, allowances.get(item, goal))
            draft = self._draft(goal, goal, allowances)
            if draft.schedule == trials[-1][1].schedule:
                break
        best, draft = min(trials, key=lambda trial: trial[0].sram.size)
        searched = self._placer.place(draft.schedule, twins=self._twins_of(draft))
        return min(best, searched, key=lambda placement: placement.sram.size)

    def _tighter(
        self, draft: _Draft, placement: Placement, goal: int
    ) -> Iterator[tuple[CascadedPass, int]]:
        sram = placement.sram
        for buffer, start in zip(sram.ranges.problem.buffers, sram.offsets, strict=True):
            if (excess := start + buffer.size - goal) > 0:
                first = buffer.lifetime[0].start
                yield draft.schedule.steps[first], sram.live_bytes[first] - excess

    def _first_draft(self, limit: int, allowance: int) -> _Draft:
        if (limit, allowance) not in self._drafts:
            self._drafts[limit, allowance] = self._draft(limit, allowance, {})
        return self._drafts[limit, allowance]

    def _draft(self, limit: int, allowance: int, exceptions: Mapping[Pass, int]) -> _Draft:
        origins: dict[CascadedPass, tuple[Run, Choice]] = {}
        staged: dict[Pass, Staging] = {}
        for run in self._runs:
            prices = [self._likely_prices.get(item) for item in run.passes]
            allowances = [exceptions.get(item, allowance) for item in run.passes]
            for choice in choose_cuts(StepPricer(run, prices, limit, allowances, self._stages)):
                origins[run.step(choice.cut)] = run, choice
                for item in (run.passes[at] for at in choice.resident):
                    staged[item] = Staging(self._likely_prices[item].buffer_bytes)
        by_first = {step.passes[0]: step for step in origins}
        steps = tuple(by_first[item] for item in self.program.passes if item in by_first)
        schedule = Schedule(self.program, steps, self._cacheable, staged=staged)
        return _Draft(schedule, origins)

    def _twins_of(self, draft: _Draft) -> dict[CascadedPass, CascadedPass]:
        for step, (run, choice) in draft.origins.items():
            if step not in self._twins:
                self._twins[step] = run.upward(choice.cut)
        return {step: twin for step in draft.origins if (twin := self._twins[step])}

    def _finish(self, placement: Placement, ceiling: int) -> Proposal:
        size = placement.sram.size
        if self._stages:
            prices = self._prices(self._home(placement.schedule.cached, self._free_bricks))
            placement = with_staged_weights(placement, self._placer, prices, max(size, ceiling))
        if placement.sram.size > max(size, placement.sram.lower_bound):
            tidied = self._placer.place(placement.schedule, placement.sram.size, is_quick=True)
            placement = min(placement, tidied, key=lambda choice: choice.sram.size)
        placement = with_bricks(placement, self._placer, self._padding)
        home = self._home(placement.schedule.cached, placement.schedule.bricked)
        performance = measure(placement.schedule, self._model, self._prices(home), home)
        target = self._model.target
        fetching = transfer_cycles(
            performance.traffic(target.const_area), target.const_area, target
        )
        charge = performance.cycles + WEIGHT_CHARGE * fetching
        return Proposal(self._placer.with_constants(placement, performance), performance, charge)

    @cached_property
    def _free_bricks(self) -> frozenset[int]:
        return frozenset(tensor for tensor, share in self._padding.items() if not share)

    @cached_property
    def _likely_prices(self) -> dict[Pass, Prices]:
        """Before anything is spilled, and with bricks wherever they cost no bytes."""
        return self._prices(self._home(self._cacheable, self._free_bricks))

    def _home(self, cached: frozenset[int], bricked: frozenset[int]) -> Home:
        arena = self._model.target.arena_area
        return lambda tensor: (
            Area.SRAM if tensor in cached else arena,
            Layout.NHCWB16 if tensor in bricked else Layout.NHWC,
        )

    def _prices(self, home: Home) -> dict[Pass, Prices]:
        for item in self.program.passes:
            operation = item.operation
            if operation.engine is Engine.NPU and operation.writes:
                homes = [home(view.tensor) for view in operation.reads + operation.writes]
                if item not in self._priced or self._priced[item][0] != homes:
                    prices = self._model.prices(operation, self.program.tensors, home)
                    self._priced[item] = homes, prices
        return {item: prices for item, (_, prices) in self._priced.items()}
