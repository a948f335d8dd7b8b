"""This module is the flow from a model to a verified plan. `compiling` goes on to the file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tflite_frontend import Model
from tflite_frontend.model.graph import DataType
from tflite_frontend.normalise.interface import with_integer_ends

from ..allocators.deadline import deadline_after
from ..constraints.options import PERFORMANCE, SIZE, Options
from ..precompiled.contents import read_contents
from ..records.plan import Outcome, Plan
from ..records.request import Request
from ..schedule.search import choose
from ..support.errors import DoesNotFitError, InputError, with_location
from ..support.model_names import about_model
from ..support.progress import Progress, no_progress
from ..support.sizes import least
from ..target.description import Target
from ..target.memory import Area
from ..verify.plan.checks import verify_derivations
from .backend import Planner, backend_for
from .loading import ModelSource, load_model, prepare, request_for, target_for, with_format_for

_NOTABLE_SHARE = 0.01


def plan(
    model: ModelSource,
    target: Target | str | None = None,
    options: Options | None = None,
    *,
    progress: Progress | None = None,
) -> Plan:
    """Plan and verify a model, given as a path, as the file's bytes or as a `Model`.

    `target` comes from `load_target`, or is an accelerator's name. `progress` is told of each
    stage as it starts. A plan that misses a budget is still returned: see `check_budgets`.
    One that the memories cannot hold is not: that raises `DoesNotFitError`.
    """
    progress = progress or no_progress
    progress("reading the model")
    name, model = load_model(model)
    if not isinstance(target, Target):
        target = target_for(name, model, target)
    return plan_model(name, model, target, options or Options(), progress)


def plan_model(
    name: str, model: Model, target: Target, options: Options, progress: Progress
) -> Plan:
    """Plan a model that has been read. For a compiled model, report the plan that it holds."""
    with about_model(name):
        target = with_format_for(model, target)
        model = prepare(model, target, options)
        if contents := read_contents(model):
            from ..precompiled.inspection import inspect

            return inspect(name, model, contents, target, options)
        return plan_request(request_for(name, model, target, options), progress)


def plan_request(request: Request, progress: Progress) -> Plan:
    """Lower the model, choose among its schedules, verify those, and make the plan."""
    with deadline_after(request.options.time_limit, progress):
        planner = _lower(request, progress)
        progress("scheduling and placing")
        choice = choose(planner, request)
        # The runtime's share of the arena is known only once a candidate is made.
        if (room := least(*map(planner.lacking_room, (choice.chosen, choice.ends[0])))) is not None:
            return plan_request(request.leaving(room), progress)
        choice = choice.without(lambda one: planner.lacking_room(one) is not None)
        progress("verifying the plans")
        verify_derivations(filter(None, map(planner.derivation, choice.candidates)), request)

        def outcome(strategy: str, candidate: object) -> Outcome:
            return replace(planner.draft(candidate).outcome, optimise=strategy)

        chosen = planner.finish(choice.chosen)
        fewest = planner.draft(choice.ends[0]).outcome.used[Area.SRAM.value]
        return replace(
            chosen,
            notes=(*chosen.notes, *_on_float_ends(request, fewest)),
            outcome=replace(chosen.outcome, optimise=choice.strategy),
            alternative=outcome(choice.other_strategy, choice.alternative),
            ends=(outcome(SIZE, choice.ends[0]), outcome(PERFORMANCE, choice.ends[1])),
            front=tuple(outcome(PERFORMANCE if n else SIZE, c) for n, c in enumerate(choice.front)),
        )


def _on_float_ends(request: Request, fewest: int) -> Iterator[str]:
    """Say what --integer-io would save of the `fewest` bytes where float ends could matter, or
    which ends it has left."""
    main, constraints = request.model.subgraphs[0], request.constraints
    ends = {index: main.tensors[index] for index in main.inputs + main.outputs}
    floats = {index: tensor for index, tensor in ends.items() if tensor.dtype is DataType.FLOAT32}
    if request.options.integer_io:
        for label in (tensor.label(index) for index, tensor in floats.items()):
            yield f"{label!r} stays float, as no one quantised tensor can take its place."
        return
    size = sum(tensor.size_bytes for tensor in floats.values())
    is_alone = constraints.shared_arena_bytes is None and not request.target.has_dedicated_cache
    if size < fewest * _NOTABLE_SHARE or not is_alone:
        return
    if (model := with_integer_ends(request.model)) is request.model:
        return
    with suppress(InputError, DoesNotFitError):  # The constraints may be for the float tensors.
        options = replace(request.options, integer_io=True, budgets={})
        other = request_for(request.name, model, request.target, options)
        if (saving := fewest - _lower(other, no_progress).least_sram()) > 0:
            yield (
                f"--integer-io would save an estimated {saving:,} B of the smallest plan's "
                f"{fewest:,} B. The application would then give and take quantised values."
            )


def _lower(request: Request, progress: Progress) -> Planner[Any]:
    backend = backend_for(request.target)
    progress(backend.first_stage)
    lowered = backend.lower(request)
    with with_location(request.name):
        return backend.planner(request, lowered)
