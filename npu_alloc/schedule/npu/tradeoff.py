"""This module trades SRAM against cycles: it finds the two ends, and the best for any goal.

A model can be run as several programs: in another order, without its plain copies, with running
sums, with its sequences or wide maps turned, with its dilations interleaved, or with the CPU's
operators in stripes. None always wins, so each has a scheduler, and the best for a goal is placed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import cached_property

from tflite_frontend.ir.program import Program

from ...liveness.requirements import Requirements
from ...lowering.accumulation import with_running_sums
from ...lowering.heads import with_heads_apart
from ...lowering.interleaving import with_dilations_interleaved
from ...lowering.plain_copies import without_plain_copies
from ...lowering.upright import with_maps_turned, with_rows_upright
from ...records.request import Request
from ...support.errors import InputError
from ...support.sizes import round_up
from ...target.cost.passes import CostModel
from ...target.memory import BUFFER_ALIGNMENT, Area
from ..capacity import does_not_fit
from ..effort import attempts_for
from ..ordering import reordered
from ..variables import with_variables_gathered
from .candidate import NpuCandidate
from .chains import UNLIMITED
from .front import Front
from .scheduler import Scheduler

_AIMS_FOR_A_GOAL = 4
_HALVINGS = 4
_LONG_PROGRAM = 1000
_FORMS_PLACED = 2
_NEAR_THE_FORECAST = 1.02


class NpuTradeOff:
    _shares_of_the_floor: tuple[float, ...] = (0, 1 / 16)
    """With DRAM to spill to, these goals can give a faster candidate than the floor itself."""

    def __init__(self, request: Request, program: Program) -> None:
        self._cost_model = CostModel(request.target)
        self._constraints = constraints = request.constraints
        self._options = options = request.options
        self._features = features = request.target.accelerator.family.features
        self._room = request.runtime_room
        self.runtime_of: Callable[[NpuCandidate], int] = lambda candidate: 0
        """This gives the runtime's share of a candidate's arena, for a refusal to count."""
        self._schedulers: list[Scheduler] = []
        self._originals: dict[int, Program] = {}
        is_free = options.rewrites and not options.as_first_release
        if options.cascades and is_free:
            program = with_heads_apart(program, constraints.may_merge(program))
        self._unstriped: dict[int, Program] = {}
        refusal = None
        try:
            self._add_forms(program)
        except InputError as error:  # A sequence can be streamed only once it stands upright.
            if options.stream_input is False:
                raise
            refusal = error
        if options.cascades:
            self._add_finer_forms(program, is_free)
        if (
            is_free
            and (interleaved := with_dilations_interleaved(program, features)) is not program
        ):
            with suppress(InputError):
                self._add_forms(interleaved)
        if refusal and not self._schedulers:
            raise refusal
        if options.stripes_the_cpu and is_free:
            self._add_cpu_stripes()
        limit = request.sram_limit
        self.limit = UNLIMITED if limit is None else limit
        """The planned bytes of SRAM may not exceed this limit."""
        self.spills = any(bank.area is Area.DRAM for bank in constraints.banks)
        self._candidates: dict[int, list[NpuCandidate]] = {}
        self._twins: dict[int, list[NpuCandidate]] = {}

    @cached_property
    def smallest(self) -> NpuCandidate:
        """Return the candidate with the least SRAM, then the fewest cycles, or raise if none fits.
        With DRAM to spill to any SRAM would do, so there it is the fastest within the least SRAM
        that could hold all the tensors that prefer it."""
        floor = self.floor()
        if self.spills:
            lower = (int(floor * share) for share in self._shares_of_the_floor)
            goals = [min(goal, self.limit) for goal in (floor, *lower)]
            found = [
                best_of(c for goal in goals for c in self._candidates_for(goal)),
                self._largest,
            ]
        else:
            found = [self._quickest(floor, self._schedulers).fit(floor, spends=False)]
            # An allocator can be unlucky with one schedule.
            if found[0].sram > floor or found[0].overflow:
                if found[0].overflow or attempts_for(found[0].program, _FORMS_PLACED) > 1:
                    others = [s for s in self._schedulers if s.program is not found[0].program]
                    rival = self._quickest(found[0].sram - 1, others)
                    found.append(rival.fit(floor, spends=False))
                found.append(self._largest)
        resorts = (candidate for s in self._schedulers for candidate in s.last_resorts())
        while all(candidate.overflow for candidate in found) and (resort := next(resorts, None)):
            found.append(resort)
        best = min(found, key=lambda one: (one.overflow, one.sram, one.cycles))
        if best.overflow:
            raise does_not_fit(best.placement, self._options, self._room, self.runtime_of(best))
        return best

    @cached_property
    def fastest(self) -> NpuCandidate:
        """Return the fastest candidate that the banks can hold."""
        return self.smallest if self._largest.overflow else self._largest

    @cached_property
    def _largest(self) -> NpuCandidate:
        """Place a schedule that takes all the SRAM it can use. If that overflows a bank, halve the
        way down to a goal that does not."""
        low, high = self.floor(), max(scheduler.max_sram for scheduler in self._schedulers)
        found = list(self._candidates_for(min(self.limit, high) if self.spills else high))
        high = min(high, max(candidate.sram for candidate in found))
        for _ in range(_HALVINGS if best_of(found).overflow else 0):
            goal = round_up((low + high) // 2, BUFFER_ALIGNMENT)
            found.append(best_of(self._candidates_for(goal)))
            low, high = (low, goal) if found[-1].overflow else (goal, high)
        return best_of(found)

    def squeezed(self, limit: int) -> NpuCandidate:
        """Return the smallest candidate, trying harder for a limit that is in reach."""
        if self.spills or not self.floor() <= limit < self.smallest.sram:
            return self.smallest
        options, other = replace(self._options, budgets={Area.SRAM.value: limit}), copy(self)
        other._schedulers = [scheduler.with_budgets_of(options) for scheduler in self._schedulers]
        other._largest = self._largest
        del other.smallest
        return min(self.smallest, other.smallest, key=lambda candidate: candidate.sram)

    @cached_property
    def front(self) -> Front:
        return Front((self.smallest, self.fastest), self._with_and_without_lanes, self.fastest)

    @cached_property
    def spilling_front(self) -> Front:
        """Return the front below the smallest candidate, which only DRAM to spill to allows."""

        def slower(goal: int) -> list[NpuCandidate]:
            """A faster one would make the room for the smallest candidate a loss."""
            found = self._with_and_without_lanes(goal)
            return [candidate for candidate in found if candidate.cycles > self.smallest.cycles]

        return Front((best_of(self._candidates_for(0)), self.smallest), slower, self.fastest)

    def _with_and_without_lanes(self, goal: int) -> list[NpuCandidate]:
        """Return a goal's candidates, with their twins in lanes where those are faster."""
        if goal not in self._twins:
            pairs = ((plain, self.in_lanes(plain, goal)) for plain in self._candidates_for(goal))
            self._twins[goal] = [twin for one, twin in pairs if twin and twin.cycles < one.cycles]
        return [*self._candidates_for(goal), *self._twins[goal]]

    def in_lanes(self, candidate: NpuCandidate, most_sram: int = UNLIMITED) -> NpuCandidate | None:
        """Return a candidate's twin in lanes, if it has weight buffers and may have lanes."""
        if not candidate.placement.schedule.staged or self._options.lanes is False:
            return None
        scheduler = next(s for s in self._schedulers if s.program is candidate.program)
        return scheduler.in_lanes(candidate, most_sram)

    def origins_of(self, program: Program) -> tuple[Program, Program]:
        """Return a program as it was before any pass was moved or any copy left out, and as it was
        after that, before the CPU's operators were striped."""
        unstriped = self._unstriped.get(id(program), program)
        return self._originals[id(unstriped)], unstriped

    def _candidates_for(self, goal: int) -> list[NpuCandidate]:
        if goal not in self._candidates:
            self._candidates[goal] = list(self._place_for(goal))
        return self._candidates[goal]

    def _place_for(self, goal: int) -> Iterator[NpuCandidate]:
        """Place schedules for a goal. One that fills the goal can leave no gaps for weights and be
        slower than forecast, and then those that need a little less are placed as well."""
        unstriped = self._quickest(UNLIMITED, self._contenders)
        if self.spills and goal < unstriped.forecast(UNLIMITED).peak:
            # Stripes can cost more than DRAM does, and weights can gain more than a tensor.
            # A forecast knows nothing of spills, so the form with the fewest kernels is tried too.
            for scheduler in dict.fromkeys((unstriped, self._schedulers[0])):
                yield from (scheduler.spill(goal, goal * n // 2, stripes=False) for n in (2, 1, 0))
            if goal < self.floor():
                yield self._quickest(goal, self._contenders).spill(goal, goal, stripes=True)
                return
        aim = goal
        for number in range(1, _AIMS_FOR_A_GOAL + 1):
            scheduler = self._quickest(aim, self._contenders)
            candidate, forecast = scheduler.fit(aim, spends=True), scheduler.forecast(aim)
            yield candidate
            is_done = goal == UNLIMITED or candidate.charge <= forecast.charge * _NEAR_THE_FORECAST
            is_done |= number >= attempts_for(scheduler.program, _AIMS_FOR_A_GOAL)
            aim = forecast.peak - max(candidate.overflow, BUFFER_ALIGNMENT)
            if (is_done and not candidate.overflow) or aim < self.floor():
                return

    def _add_finer_forms(self, program: Program, may_turn: bool) -> None:
        """Add the forms in which more can be striped: turned, and with running sums."""
        # A smaller tensor would not lower the floor by rolling.
        least, forms = self.floor() // 4 if self._schedulers else 0, [program]
        for turn in (with_rows_upright, with_maps_turned) if may_turn else ():
            forms.append(turn(program, least, self._constraints.fixed))
        for form in {id(form): form for form in forms}.values():
            if (summed := with_running_sums(form, least, self._features)) is not program:
                with suppress(InputError):  # A rule may leave its temporaries no memory.
                    self._add_forms(summed)

    def _add_cpu_stripes(self) -> None:
        floor = self.floor()
        for scheduler in [s for s in self._schedulers if s.rigid_peak == floor]:
            if (striped := scheduler.with_cpu_stripes()) is not scheduler.program:
                with suppress(InputError):
                    requirements = Requirements(striped, self._constraints, self._options)
                    self._schedulers.append(Scheduler(requirements, self._cost_model))
                    self._unstriped[id(striped)] = scheduler.program

    def _add_forms(self, original: Program) -> None:
        """Add a scheduler for each form of a program in which the user's rules can hold. The
        rewritten forms come first, to win ties: they have fewer kernels or operators."""
        forms = [original]
        if self._options.rewrites:
            given = with_variables_gathered(original)
            plainer = without_plain_copies(given, self._constraints.may_merge(given))
            forms = [reordered(plainer), plainer]
            forms += [] if plainer is given else [reordered(given), given]
        distinct, errors = {id(form): form for form in forms}, {}
        for form in distinct.values():
            is_long = len(form.passes) > _LONG_PROGRAM
            if is_long and len(form.passes) > len(forms[0].passes) and id(forms[0]) not in errors:
                return  # Each form of a long program is slow to schedule, and copies seldom help.
            try:
                requirements = Requirements(form, self._constraints, self._options)
            except InputError as error:
                errors[id(form)] = error
                continue
            self._originals[id(form)] = original
            self._schedulers.append(Scheduler(requirements, self._cost_model))
        if len(errors) == len(distinct):
            raise errors[id(forms[-1])]

    def floor(self) -> int:
        """Return the least peak of live bytes that any form allows."""
        floor = UNLIMITED
        for scheduler in sorted(self._schedulers, key=lambda s: s.rigid_peak):
            floor = min(floor, scheduler.floor) if scheduler.rigid_peak < floor else floor
        return floor

    @cached_property
    def _contenders(self) -> list[Scheduler]:
        """Return the schedulers that are tried above the floor: the quickest at the floor, and
        those that beat it when there is room. Where a bank has a size, all are tried."""
        if any(bank.size is not None for bank in self._constraints.banks):
            return self._schedulers
        leanest = self._quickest(self.floor(), self._schedulers)
        bar = leanest.forecast(UNLIMITED)
        return [s for s in self._schedulers if s is leanest or s.forecast(UNLIMITED) < bar]

    def _quickest(self, goal: int, rivals: Sequence[Scheduler]) -> Scheduler:
        """Return the fastest of some schedulers that could meet the goal, or else the nearest."""
        able = [
            s for s in rivals if s.rigid_peak <= goal and (goal == UNLIMITED or s.floor <= goal)
        ]
        if len(able) > 1:
            return min(able, key=lambda scheduler: scheduler.forecast(goal))
        return able[0] if able else min(self._schedulers, key=lambda scheduler: scheduler.floor)


def best_of(candidates: Iterable[NpuCandidate]) -> NpuCandidate:
    return min(candidates, key=lambda p: (p.overflow, p.cycles, p.spilled, p.sram))
