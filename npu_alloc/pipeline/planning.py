"""The whole flow, from a model to a verified plan."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tflite_frontend import Model, read_model
from tflite_frontend.model.formats import check_format, check_is_no_saved_model
from tflite_frontend.model.limits import MAX_FILE_BYTES

from ..allocators.deadline import deadline_after
from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..precompiled.contents import read_contents
from ..precompiled.inspection import inspect
from ..records.figures import with_arena
from ..records.placement import Placement
from ..records.plan import Outcome, Plan
from ..support.files import PathLike, read_bytes
from ..support.model_names import about_model
from ..support.progress import Progress, no_progress
from ..target.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR
from ..target.description import Target, load_target
from .ethos_u import NpuPlanner
from .preparing import prepare

if TYPE_CHECKING:
    from .cpu import CpuPlanner

ModelSource = PathLike | bytes | bytearray | memoryview | Model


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


def load_model(source: ModelSource) -> tuple[str, Model]:
    """The model, and what messages call it."""
    if isinstance(source, Model):
        return "model", source
    if isinstance(source, bytes | bytearray | memoryview):
        with about_model("model"):
            return "model", read_model(bytes(source))
    with about_model(name := os.fspath(source)):
        check_is_no_saved_model(name)
        return name, read_model(read_bytes(name, "model", MAX_FILE_BYTES, check_format))


def target_for(name: str, model: Model, accelerator: str | None, **flags: Any) -> Target:
    """What the flags leave open is the default, or else what a compiled model was made for."""
    with about_model(name):
        contents = read_contents(model)
    accelerator = accelerator or (contents and contents.accelerator) or DEFAULT_ACCELERATOR
    is_open = not flags.get("config") and not flags.get("memory_mode")
    if contents and contents.accelerator and is_open:
        can_be_dedicated = ACCELERATORS[contents.accelerator].can_have_dedicated_cache
        is_dedicated = contents.fast_bytes is not None and can_be_dedicated
        is_other = accelerator.strip().lower() != contents.accelerator
        flags["memory_mode"] = "Dedicated_Sram" if is_dedicated and not is_other else "Shared_Sram"
    return load_target(accelerator, **flags)


def plan_model(
    name: str, model: Model, target: Target, options: Options, progress: Progress
) -> Plan:
    with about_model(name):
        model = prepare(model, target, options)
        if contents := read_contents(model):
            plan = with_arena(inspect(name, model, contents, target, options), model)
            return replace(plan, alternative=plan.outcome, ends=(plan.outcome, plan.outcome))
        return plan_on_terms(
            name, model, _constraints(name, model, target, options), target, options, progress
        )


def smallest_plan(
    name: str, model: Model, target: Target, options: Options
) -> tuple[Placement, Outcome]:
    """That plan alone, verified."""
    constraints = _constraints(name, model, target, options)
    with about_model(name), deadline_after(options.time_limit, None):
        return _planner(name, model, constraints, target, options).smallest()


def _constraints(name: str, model: Model, target: Target, options: Options) -> ResolvedConstraints:
    if not options.stated_constraints and not options.preserve_inputs:
        return ResolvedConstraints(target.banks)
    from ..constraints.resolution import resolve  # Most runs should not pay for this import.

    return resolve(name, model, target, options)


def plan_on_terms(
    name: str,
    model: Model,
    constraints: ResolvedConstraints,
    target: Target,
    options: Options,
    progress: Progress,
) -> Plan:
    with deadline_after(options.time_limit, progress):
        progress(
            "lowering operators and packing passes" if target.has_npu else "searching for stripes"
        )
        planner = _planner(name, model, constraints, target, options)
        progress("scheduling and placing")
        return planner.plan(progress)


def _planner(
    name: str, model: Model, constraints: ResolvedConstraints, target: Target, options: Options
) -> NpuPlanner | CpuPlanner:
    if target.has_npu:
        return NpuPlanner(name, model, constraints, target, options)
    from .cpu import CpuPlanner  # A plan for an NPU should not pay for this import.

    return CpuPlanner(name, model, constraints, target, options)
