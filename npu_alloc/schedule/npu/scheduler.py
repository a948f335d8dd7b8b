"""This module schedules one program for a goal in bytes of SRAM.

It drafts a schedule by cutting each chain into the fastest steps whose live bytes fit the goal. It
then places the draft. If the allocator needs more than the goal, the steps at fault get a smaller
allowance, and the program is drafted again. Last, weight buffers and bricks fill the gaps of the
placement, and the result is priced.

Along a chain, cascades whose outputs grow over their inputs run down and up in turn, so that their
addresses do not drift. The allocator's offsets decide which way each runs.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Engine
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program
from tflite_frontend.model.frozen import frozen

from ...constraints.options import Options
from ...liveness.requirements import Requirements
from ...records.placement import LiveRanges, Placement, Schedule, Staging
from ...records.plan import Lanes
from ...target.cost.cycles import WEIGHT_CHARGE, transfer_cycles
from ...target.cost.passes import CostModel, Home, PassPrices
from ...target.memory import Area, Layout
from ..capacity import usable_sram
from ..effort import attempts_for
from ..placing import Placer, size_key, with_constants
from .candidate import NpuCandidate
from .cascading import choose_cuts
from .chains import UNLIMITED, Chain, Cut, chains_of
from .floor import least_peak, quick_bound
from .guessing import ChargeGuesser
from .lanes import with_lanes
from .layout import brick_padding, with_bricks
from .performance import Stopwatch
from .profile import SramProfile
from .staging import with_staged_weights
from .streaming import check_can_stream
from .stripes import StepPricer
from .traffic import traffic_of

_ATTEMPTS = 6
_FAR_FROM_THE_GOAL = 1.05  # This far above the goal, even the longest program gets a second try.
_NEAR_THE_GOAL = 1.01  # This near the goal, the longest programs stop, unless they have a budget.
_CLOSE_ENOUGH, _NOT_WORTH_A_SEARCH = 1.005, 1.015
_CHARGE_PER_CPU_STRIPE = 1  # The CPU's time is not estimated, so this only breaks a tie.
_SHARES_WITH_SLACK = (0.95, 0.9, 0.7)


class Forecast(NamedTuple):
    charge: int
    peak: int
    """The peak counts live bytes, without weight buffers."""


@frozen
class _Draft:
    schedule: Schedule
    origins: Mapping[CascadedPass, tuple[Chain, Cut]]
    charge: float


class Scheduler:
    def __init__(self, requirements: Requirements, model: CostModel) -> None:
        self.program = requirements.program
        self._requirements = requirements
        self._model, self._stopwatch = model, Stopwatch(model)
        self._attempts = attempts_for(self.program, _ATTEMPTS)
        target, options, banks = model.target, requirements.options, requirements.banks
        self._placer = Placer(target, requirements, self._traffic)
        can_stage = any(bank.takes_weights for bank in banks) and not target.constants_occupy_sram
        self._stages = can_stage and options.stages_weights and options.reuses_bytes
        self._brick_padding = brick_padding(requirements)
        self._free_bricks = frozenset(t for t, share in self._brick_padding.items() if not share)
        self._can_spill = any(
            len({banks[n].area for n in homes}) > 1 for homes in set(requirements.homes.values())
        )
        self._sram_sizes = usable_sram(requirements)
        self.max_sram = min(sum(self._sram_sizes), UNLIMITED)
        """The banks could give the program at most this much SRAM."""
        self._profile = SramProfile(requirements, requirements.in_sram)
        self._chains = chains_of(self._profile)
        check_can_stream(self._chains, requirements)
        self._drafts: dict[tuple[int, int], _Draft] = {}
        self._fitted: dict[int, Placement] = {}
        self._twins: dict[CascadedPass, CascadedPass | None] = {}
        self._known_prices: dict[Hashable, PassPrices] = {}
        self.rigid_peak = max(requirements.pinned_sram, *map(quick_bound, self._chains))
        """No stripes can lower this peak, so it is a quick lower bound on `floor`."""

    @cached_property
    def floor(self) -> int:
        """Return the least peak of live bytes that any cascades allow."""
        floor = self.rigid_peak
        for chain in self._chains:
            floor = least_peak(chain, floor)
        return floor

    def with_cpu_stripes(self) -> Program:
        """Return the program with the CPU's operators in stripes, if they set the floor."""
        kinds = [(chain, chain.passes[0].operation.engine) for chain in self._chains]
        on_npu = [chain for chain, engine in kinds if engine is Engine.NPU]
        whole = [quick_bound(chain) for chain, engine in kinds if engine is Engine.CPU]
        if not on_npu or max(whole, default=0) < self.floor:
            return self.program
        ends = (quick_bound(chain) for chain, engine in kinds if engine is Engine.RUNTIME)
        if (floor := max(self._requirements.pinned_sram, *ends)) < self.floor:
            from .cpu_stripes import with_cpu_stripes  # Few plans need the CPU's modules.

            for chain in on_npu:
                floor = least_peak(chain, floor)
            return with_cpu_stripes(self._requirements, self._profile, floor)
        return self.program

    def with_budgets_of(self, options: Options) -> Scheduler:
        """Return a scheduler that shares these drafts and prices, but places for other budgets."""
        other, requirements = copy(self), copy(self._requirements)
        requirements.options = options
        other._requirements, other._fitted = requirements, {}
        other._placer = Placer(self._model.target, requirements, self._traffic)
        return other

    def forecast(self, goal: int) -> Forecast:
        """Return the charge and the peak of the draft for a goal, without placing it."""
        goal = self._reachable(goal)
        draft = self._first_draft(goal, goal)
        peak = max(chain.bytes_needed(cut) for chain, cut in draft.origins.values())
        return Forecast(round(draft.charge), peak)

    def fit(self, goal: int, spends: bool) -> NpuCandidate:
        """Return the fastest candidate found within the goal, or else the smallest. Weight buffers
        may take all that the goal allows if `spends`, and otherwise only fill gaps."""
        if goal not in self._fitted:
            self._fitted[goal] = self._fit_arena(goal)
        placement = self._fitted[goal]
        if self._can_spill and (placement.sram.size > goal or placement.overflow):
            return self.spill(goal, goal, stripes=True)
        return self._finish(placement, goal if spends else 0)

    def spill(self, goal: int, kept: int, stripes: bool) -> NpuCandidate:
        """Move tensors to DRAM until they take `kept` bytes of SRAM, and leave the rest of the goal
        to weights. With `stripes`, cascades shrink the tensors first."""
        limits = (self._reachable(goal), goal) if stripes else (UNLIMITED, UNLIMITED)
        draft = self._first_draft(*limits)
        twins = self._twins_of(draft)
        placement = self._placer.place(draft.schedule, kept, twins, is_quick=True, spills=True)
        return self._finish(placement, goal)

    def last_resorts(self) -> Iterator[NpuCandidate]:
        """Yield the smallest and the plainest schedule, each placed with every effort to fit."""
        steps = {item: CascadedPass((item,)) for item in self.program.passes}
        whole = tuple(steps[item] for item in self.program.passes)
        plainest = Schedule(self.program, whole, nests=self._profile.nests)
        smallest = replace(self._first_draft(self.floor, self.floor).schedule, staged={})
        options = self._requirements.options
        is_streamed = options.stream_input is not False
        for schedule in [smallest] * options.cascades + [plainest] * (not is_streamed):
            placement = self._placer.place(schedule, spills=True)
            if placement.overflow and options.searches:
                placement = self._placer.search(schedule) or placement
            yield self._finish(placement, 0)

    def in_lanes(self, candidate: NpuCandidate, most_sram: int) -> NpuCandidate | None:
        """Return the candidate with its weight buffers in lanes, unless that takes too much SRAM.
        It may overflow a bank."""
        placement = with_lanes(candidate.placement, self._placer)
        if placement.sram.size > most_sram:
            return None
        twin = self._priced(placement)
        lanes = Lanes(True, twin.sram - candidate.sram, candidate.cycles - twin.cycles)
        return replace(twin, lanes=lanes, before_lanes=candidate.placement)

    def _reachable(self, goal: int) -> int:
        """Raise the goal to the floor, which is slow to find, unless the goal is unlimited."""
        return goal if goal == UNLIMITED else max(goal, self.floor)

    def _fit_arena(self, goal: int) -> Placement:
        """Draft and place until the goal is met, and return the smallest placement if it never is.

        Several banks take the sum of their peaks, which need not come at one step. So with several,
        a second series of drafts keeps every step that it can within the preferred banks.
        """
        goal = self._reachable(goal)
        trials: list[tuple[Placement, _Draft]] = []
        preferred = [size for size in accumulate(self._sram_sizes[:-1]) if 0 < size < goal]
        for usual in (goal, *preferred[-1:]):
            draft, allowances = self._first_draft(goal, usual), dict[Pass, int]()
            for number in range(1, _ATTEMPTS + 1):
                placement = self._placer.place(draft.schedule, goal, self._twins_of(draft), True)
                if placement.sram.size <= goal and not placement.overflow:
                    return placement
                trials.append((placement, draft))
                if number >= self._attempts_allowed(placement, goal):
                    break
                for step, allowance in self._lower_allowances(draft, placement, goal):
                    for item in step.passes:
                        allowances[item] = min(allowance, allowances.get(item, usual))
                draft = self._draft(goal, usual, allowances, {})
                if draft.schedule == trials[-1][1].schedule:
                    break
        best, draft = min(trials, key=lambda trial: size_key(trial[0]))
        is_near = not best.overflow and best.sram.size <= goal * _NEAR_THE_GOAL
        if is_near and self._attempts == 1 and not self._requirements.options.budgets:
            return best
        searched = self._placer.place(draft.schedule, twins=self._twins_of(draft))
        best = min(best, searched, key=size_key)
        best = min([best, *self._recut_upward_steps(draft, best, goal)], key=size_key)
        is_least = goal == self.floor and not self._requirements.options.as_first_release
        shares = _SHARES_WITH_SLACK[: attempts_for(self.program, len(_SHARES_WITH_SLACK))]
        for share in shares if is_least else ():
            if best.sram.size > goal * _CLOSE_ENOUGH:
                is_quick = best.sram.size <= goal * _NOT_WORTH_A_SEARCH
                best = min(best, self._place_with_slack(goal, share, is_quick), key=size_key)
        return best

    def _place_with_slack(self, goal: int, share: float, is_quick: bool) -> Placement:
        """Place a draft whose steps keep within a share of the goal where they can, and have no
        weight buffers. Steps that all fill the goal leave no way to lay them round the tensors that
        outlast them, as on the skips of a feature pyramid. Weights then get the gaps."""
        draft = self._first_draft(goal, int(goal * share))
        bare = replace(draft.schedule, staged={})
        return self._placer.place(bare, goal, self._twins_of(draft), is_quick)

    def _recut_upward_steps(
        self, draft: _Draft, placement: Placement, goal: int
    ) -> Iterator[Placement]:
        """Yield placements that avoid the cuts which exceed the goal when they run upwards.

        Cuts are chosen by the bytes that they need downwards, but the allocator may turn one round.
        Such a cut gets a surcharge, and so do its neighbours, whose drift it makes up for.
        """
        surcharges: dict[tuple[Chain, Cut], int] = {}
        for _ in range(self._attempts):
            placed = zip(placement.schedule.steps, placement.sram.live_bytes, strict=True)
            turned = {
                draft.origins[near]: live - goal
                for at, (step, live) in enumerate(placed)
                if step.is_upward and live > goal
                for near in draft.schedule.steps[at - 1 : at + 2]
                if near.growth
            }
            if turned.keys() <= surcharges.keys():
                return
            surcharges |= turned
            draft = self._draft(goal, goal, {}, surcharges)
            placement = self._placer.place(draft.schedule, goal, self._twins_of(draft), True)
            yield placement

    def _attempts_allowed(self, placement: Placement, goal: int) -> int:
        """Return how many drafts to place: few for a long program, unless a limit hangs on it."""
        size, budget = placement.sram.size, self._requirements.options.budget(Area.SRAM.value)
        if placement.overflow or (budget is not None and goal == self.floor <= budget < size):
            return _ATTEMPTS
        return max(self._attempts, 1 + (size > goal * _FAR_FROM_THE_GOAL))

    def _lower_allowances(
        self, draft: _Draft, placement: Placement, goal: int
    ) -> Iterator[tuple[CascadedPass, int]]:
        """Yield each step whose new buffer ends above a limit, with its bytes less that excess."""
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
        """Cut every chain into steps. `exceptions` has the passes with a different allowance."""
        origins, staged, charges = {}, {}, []
        for chain, guesser in zip(self._chains, self._guessers, strict=True):
            allowances = [exceptions.get(item, allowance) for item in chain.passes]
            for choice in choose_cuts(StepPricer(guesser, limit, allowances, surcharges)):
                origins[chain.step(choice.cut)] = chain, choice.cut
                charges.append(choice.charge)
                for item in (chain.passes[at] for at in choice.resident):
                    staged[item] = Staging(self._likely_prices[item].buffer_bytes)
        by_first = {step.passes[0]: step for step in origins}
        steps = tuple(by_first[item] for item in self.program.passes if item in by_first)
        charges += [_CHARGE_PER_CPU_STRIPE for item in self.program.passes if item.is_stripe]
        schedule = Schedule(self.program, steps, staged=staged, nests=self._profile.nests)
        return _Draft(schedule, origins, math.fsum(charges))

    def _twins_of(self, draft: _Draft) -> dict[CascadedPass, CascadedPass]:
        for step, (chain, cut) in draft.origins.items():
            if step not in self._twins:
                self._twins[step] = chain.upward(cut)
        return {step: twin for step in draft.origins if (twin := self._twins[step])}

    def _finish(self, placement: Placement, ceiling: int) -> NpuCandidate:
        """Add weight buffers, up to `ceiling` bytes of SRAM, and bricks. Then price the result."""
        size = placement.sram.size
        if self._stages and not placement.overflow:
            prices = self._prices(self._locator(placement.schedule.homes, self._free_bricks))
            placement = with_staged_weights(placement, self._placer, prices, max(size, ceiling))
        if placement.sram.size > max(size, placement.sram.lower_bound):
            tidied = self._placer.place(placement.schedule, placement.sram.size, is_quick=True)
            placement = min(placement, tidied, key=size_key)
        placement = with_bricks(placement, self._placer, self._brick_padding)
        if self._requirements.options.proves:
            placement = self._placer.prove(placement)
        return self._priced(placement)

    def _priced(self, placement: Placement) -> NpuCandidate:
        home = self._locator(placement.schedule.homes, placement.schedule.bricked)
        performance = self._stopwatch.measure(placement.schedule, self._prices(home), home)
        target, constants = self._model.target, self._model.target.const_area
        fetching = transfer_cycles(performance.traffic(constants), constants, target)
        charge = performance.cycles + WEIGHT_CHARGE * fetching
        spilled = self._spilled_traffic(placement) if len(self._sram_sizes) > 1 else 0
        placement = with_constants(placement, target, performance)
        return NpuCandidate(placement, performance, charge, spilled)

    def _spilled_traffic(self, placement: Placement) -> int:
        """Return the traffic of the SRAM's tensors that are not in their preferred bank."""
        ranges, homes = placement.sram.ranges, placement.schedule.homes
        banks, choices = self._requirements.banks, self._requirements.homes
        moved = {s.buffer for t, s in ranges.slots.items() if homes[t] != banks[choices[t][0]].name}
        traffic = self._traffic(placement.schedule, ranges)
        return sum(traffic[index] for index in moved)

    @cached_property
    def _likely_prices(self) -> dict[Pass, PassPrices]:
        """Return the prices with nothing spilled, and with bricks wherever they cost no bytes."""
        return self._prices(self._locator({}, self._free_bricks))

    @cached_property
    def _guessers(self) -> list[ChargeGuesser]:
        prices = self._likely_prices
        return [
            ChargeGuesser(chain, [prices.get(item) for item in chain.passes], self._stages)
            for chain in self._chains
        ]

    def _traffic(self, schedule: Schedule, ranges: LiveRanges) -> list[int]:
        return traffic_of(schedule, ranges, self._likely_prices)

    def _locator(self, homes: Mapping[int, str], bricked: frozenset[int]) -> Home:
        """Return a look-up of a tensor's area and layout. External tensors get the arena's area."""
        banks, choices = self._requirements.banks, self._requirements.homes
        areas, arena = {bank.name: bank.area for bank in banks}, self._model.target.arena_area

        @cache
        def home(tensor: int) -> tuple[Area, Layout]:
            first = banks[choices[tensor][0]].area if choices.get(tensor) else arena
            area = areas[homes[tensor]] if tensor in homes else first
            return area, Layout.NHCWB16 if tensor in bricked else Layout.NHWC

        return home

    def _prices(self, home: Home) -> dict[Pass, PassPrices]:
        prices, known = {}, self._known_prices
        for item, tensors in self._viewed.items():
            if (key := (item, *map(home, tensors))) not in known:
                known[key] = self._model.prices(item.operation, self.program.tensors, home)
            prices[item] = known[key]
        return prices

    @cached_property
    def _viewed(self) -> dict[Pass, list[int]]:
        """Map each pass that has kernels to the tensors whose homes its prices depend on."""
        return {
            item: [view.tensor for view in operation.reads + operation.writes]
            for item in self.program.passes
            if (operation := item.operation).engine is Engine.NPU
            if operation.writes and not operation.receives
        }
