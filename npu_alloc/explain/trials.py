"""This module plans a changed model or command again, and keeps count of the work that takes.

A trial's floor is far quicker to find than its plan, and mostly shows that a change is in vain.
Work is counted in passes and never by the clock, so that every run gives the same advice.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tflite_frontend.ir.operations import frame_of
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model

from ..allocators.deadline import deadline_after
from ..constraints.options import SIZE, Options
from ..pipeline.backend import Planner, backend_for
from ..pipeline.loading import prepare, request_for
from ..pipeline.planning import plan_request
from ..records.plan import Plan
from ..records.request import Request
from ..schedule.search import choose
from ..support.errors import DoesNotFitError, InputError, VerificationError
from ..support.model_names import about_model
from ..support.progress import Progress, no_progress
from ..target.description import Target
from ..verify.plan.checks import verify_derivations

_WORK_IN_ALL = 1800
_PLANS_BEFORE = 2  # The command's own search has taken about as long as this many trials.
# These costs are in plans for an NPU whose tensors all lie in SRAM.
_COST_OF_A_FLOOR, _COST_WITH_NO_NPU, _COST_WITH_A_CACHE = 0.25, 2, 6
_COST_OF_A_MISS = 4  # No placement reaches the floor, so the search goes on.
_FLAT_PASSES_IN_ONE, _STRIPES_IN_A_PASS = 10, 40


@frozen
class Trial:
    """A `Trial` is a change, with all that is needed to plan it."""

    kind: str
    topic: str
    """These few words name the change, should it be in vain."""
    text: str
    model: Model
    target: Target
    options: Options
    flags: tuple[str, ...] = ()
    leave_out: tuple[str, ...] = ()

    @property
    def has_flags(self) -> bool:
        return bool(self.flags or self.leave_out)


@frozen
class Started:
    """A `Started` is a trial that has been lowered. No plan of it takes less than its floor."""

    trial: Trial
    request: Request
    planner: Planner[Any]
    floor: int


class Trials:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._left = _WORK_IN_ALL / _work_of_a_plan(plan) - _PLANS_BEFORE * _cost(plan.target)
        self._is_too_large, self._has_missed = self._left < 0, False
        self.notes: list[str] = []

    def can_afford(self, target: Target, more: float = 0) -> bool:
        """Tell whether the work that is left would do for a plan."""
        return self._left - more >= max(_cost(target), _COST_OF_A_MISS * self._has_missed)

    def may_start(self, trial: Trial) -> bool:
        """Tell whether a plan could still be made after this trial's floor."""
        return self._noted(self.can_afford(trial.target, _COST_OF_A_FLOOR))

    def may_finish(self, started: Started) -> bool:
        target = started.request.target
        return self._noted(target.sram_is_whole_arena or self.can_afford(target))

    def allow_one_more(self) -> None:
        """Leave work for a few floors and a plan, unless the model was too large from the start."""
        if not self._is_too_large:
            self._left = max(self._left, _cost(self._plan.target) + 1)
            self._has_missed &= self.can_afford(self._plan.target, _COST_OF_A_FLOOR)

    def start(self, trial: Trial) -> Started | None:
        """Find a trial's floor. Return None if the model or the constraints do not allow it."""
        self._progress(f"planning again: {trial.topic}")
        name, target = self._plan.model_path, trial.target
        options = replace(trial.options, optimise=SIZE, sweep=False)
        with self._attempting(trial):
            model = prepare(trial.model, target, options) if trial.has_flags else trial.model
            request, backend = request_for(name, model, target, options), backend_for(target)
            planner = backend.planner(request, backend.lower(request))
            # With no NPU, the floor is the smallest plan itself.
            self._left -= _COST_WITH_NO_NPU if target.sram_is_whole_arena else _COST_OF_A_FLOOR
            return Started(trial, request, planner, planner.least_sram())
        return None

    def finish(self, started: Started) -> Plan | None:
        """Return the verified plan that the command would choose with --optimise Size."""
        planner, request = started.planner, started.request
        with self._attempting(started.trial):
            if request.constraints.arena.size is None or request.target.sram_is_whole_arena:
                plan = _smallest_in_budget(planner, request)
            else:  # The whole flow finds how much of that size the runtime must be left.
                plan = plan_request(request, no_progress)
            if not request.target.sram_is_whole_arena:
                is_miss = plan.placement.sram.size > started.floor
                self._left -= max(_cost(request.target), _COST_OF_A_MISS * is_miss)
                self._has_missed |= is_miss
            return plan
        return None

    def _noted(self, is_allowed: bool) -> bool:
        if not is_allowed:
            self.notes.append("Not every change was tried, as the model is slow to plan.")
        return is_allowed

    @contextmanager
    def _attempting(self, trial: Trial) -> Iterator[None]:
        try:
            with about_model(self._plan.model_path), deadline_after(trial.options.time_limit, None):
                yield
        except (InputError, DoesNotFitError):
            pass
        except VerificationError as error:
            self.notes.append(
                f"The plan for {trial.topic} failed our own check ({error}). "
                "Please report this bug."
            )


def _smallest_in_budget(planner: Planner[Any], request: Request) -> Plan:
    """The first offer is taken if it meets the budgets, so no faster plan need be sought."""
    chosen = next(iter(planner.offers(SIZE)))
    if any(planner.least_excess(chosen)) or any(planner.excess(chosen)):
        chosen = choose(planner, request).chosen
    verify_derivations(filter(None, [planner.derivation(chosen)]), request)
    return planner.finish(chosen)


def _cost(target: Target) -> int:
    if target.sram_is_whole_arena:
        return _COST_WITH_NO_NPU
    return _COST_WITH_A_CACHE if target.has_dedicated_cache else 1


def _work_of_a_plan(plan: Plan) -> float:
    """Count the passes that the search can cut into rows. Others count for less, as do stripes."""
    program = plan.placement.schedule.program
    results = (item.operation.writes[:1] for item in program.passes)
    tall = sum(frame_of(program.tensors[v.tensor].shape)[0] > 1 for one in results for v in one)
    flat = len(program.passes) - tall
    return tall + flat / _FLAT_PASSES_IN_ONE + plan.ends[0].stripes / _STRIPES_IN_A_PASS
