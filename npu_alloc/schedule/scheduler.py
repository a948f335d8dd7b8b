"""Finds the schedule for each strategy, by proposing schedules and trying to place them."""

from __future__ import annotations

from tflite_frontend.cascades import CascadedPass, build_cascade
from tflite_frontend.passes import Pass
from tflite_frontend.program import Program

from ..liveness.lifetimes import private_to_npu
from ..options import PERFORMANCE, SIZE, Options
from ..records import Placement, Schedule
from ..target.description import Target
from ..target.memory import Area
from .cascading import choose_cuts, least_peak
from .chains import find_chains
from .layout import with_bricks
from .placing import Placer, capacity
from .spilling import fit_cache
from .staging import with_staged_weights

_UNLIMITED = 1 << 62
_TRIES_ABOVE_THE_FLOOR = 4


class Scheduler:
    def __init__(self, program: Program, target: Target, options: Options) -> None:
        self._program = program
        self._target = target
        # Staging reuses bytes, which LinearAlloc is there to avoid.
        is_linear = options.tensor_allocator == "LinearAlloc"
        self._stages_weights = not (target.constants_occupy_sram or is_linear)
        private = private_to_npu(program)
        self._placer = Placer(target, options, private)
        dedicated = target.has_dedicated_cache
        self._cacheable = private if dedicated else frozenset()
        self._chains = find_chains(program, lambda t: not dedicated or t in private)
        self._floor = max(least_peak(chain) for chain in self._chains)
        limit = capacity(Area.SRAM, target, options)
        self._limit = _UNLIMITED if limit is None else limit

    def run(self) -> dict[str, Placement]:
        """Size aims at the least peak that cascading allows, and Performance at the limit."""
        small, fast = self._aim_at(self._floor), self._aim_at(self._limit)
        # An allocator can be lucky with one schedule and not with the other.
        if fast.sram.size < small.sram.size:
            small = fast
        elif fast.sram.size > max(self._limit, small.sram.size):
            fast = small
        return {SIZE: small, PERFORMANCE: fast}

    def _aim_at(self, goal: int) -> Placement:
        if self._cacheable:
            schedule = self._schedule(min(goal, self._limit))
            placement = fit_cache(schedule, self._placer, self._limit)
        else:
            placement = self._fit_arena(max(goal, self._floor))
        placement = with_bricks(placement, self._placer)
        if self._stages_weights:
            placement = with_staged_weights(placement, self._placer, self._target)
        return self._placer.with_constants(placement)

    def _fit_arena(self, goal: int) -> Placement:
        """Placing can take more than the live bytes. If so, cascade more to make up for it."""
        trials = []
        limit = goal
        while True:
            trials.append(self._placer.place(self._schedule(limit)))
            sram = trials[-1].sram
            if sram.size <= goal:
                return trials[-1]
            if limit == self._floor:
                break
            limit = max(min(limit, sram.lower_bound) - (sram.size - goal), self._floor)
            if len(trials) == _TRIES_ABOVE_THE_FLOOR:
                limit = self._floor
        trials.append(self._placer.place(self._schedule(limit, tall=False)))
        return min(trials, key=lambda trial: trial.sram.size)

    def _schedule(self, limit: int, tall: bool = True) -> Schedule:
        cascades: dict[Pass, CascadedPass] = {}
        for chain in self._chains:
            for cut in choose_cuts(chain, limit, tall):
                passes = chain.passes[cut.first : cut.last + 1]
                cascades[passes[0]] = build_cascade(passes, cut.stripe_height)
        steps = tuple(cascades[item] for item in self._program.passes if item in cascades)
        return Schedule(self._program, steps, self._cacheable)
