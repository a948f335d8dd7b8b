"""The whole flow, from a model to a verified plan."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tflite_frontend import Model, ModelError, read_model
from tflite_frontend.formats import check_format, check_is_no_saved_model
from tflite_frontend.limits import MAX_FILE_BYTES

from .allocators.watch import watching
from .constraints.terms import Terms
from .errors import DoesNotFitError, InputError
from .figures import with_arena
from .files import PathLike, read_bytes
from .npu_planning import NpuPlanner
from .options import Options
from .precompiled.contents import read_contents
from .precompiled.inspection import inspect
from .preparing import prepare
from .records.placement import Placement
from .records.plan import Outcome, Plan
from .target.accelerators import ACCELERATORS, DEFAULT_ACCELERATOR
from .target.description import Target, load_target

if TYPE_CHECKING:
    from .cpu_planning import CpuPlanner

Progress = Callable[[str], None]
ModelSource = PathLike | bytes | bytearray | memoryview | Model


def quietly(stage: str) -> None:
    """The `Progress` that announces nothing."""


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
    tell = progress or quietly
    tell("reading the model")
    name, model = load_model(model)
    if not isinstance(target, Target):
        target = target_for(name, model, target)
    return plan_model(name, model, target, options or Options(), tell)


def load_model(source: ModelSource) -> tuple[str, Model]:
    """The model, and what messages call it."""
    if isinstance(source, Model):
        return "model", source
    if isinstance(source, bytes | bytearray | memoryview):
        with blaming("model"):
            return "model", read_model(bytes(source))
    with blaming(name := os.fspath(source)):
        check_is_no_saved_model(name)
        return name, read_model(read_bytes(name, "model", MAX_FILE_BYTES, check_format))


def target_for(name: str, model: Model, accelerator: str | None, **flags: Any) -> Target:
    """What the flags leave open is the default, or else what a compiled model was made for."""
    with blaming(name):
        contents = read_contents(model)
    accelerator = accelerator or (contents and contents.accelerator) or DEFAULT_ACCELERATOR
    is_open = not flags.get("config") and not flags.get("memory_mode")
    if contents and contents.accelerator and is_open:
        can_be_dedicated = ACCELERATORS[contents.accelerator].can_have_dedicated_cache
        is_dedicated = contents.fast_bytes is not None and can_be_dedicated
        is_other = accelerator.strip().lower() != contents.accelerator
        flags["memory_mode"] = "Dedicated_Sram" if is_dedicated and not is_other else "Shared_Sram"
    return load_target(accelerator, **flags)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise InputError(f"{name}: {error}") from error
    except DoesNotFitError as error:
        raise DoesNotFitError(f"{name}: {error}") from None


def plan_model(name: str, model: Model, target: Target, options: Options, tell: Progress) -> Plan:
    with blaming(name):
        model = prepare(model, target, options)
        if contents := read_contents(model):
            plan = with_arena(inspect(name, model, contents, target, options), model)
            return replace(plan, alternative=plan.outcome, ends=(plan.outcome, plan.outcome))
        return plan_on_terms(
            name, model, _terms(name, model, target, options), target, options, tell
        )


def smallest_plan(
    name: str, model: Model, target: Target, options: Options
) -> tuple[Placement, Outcome]:
    """That plan alone, verified."""
    terms = _terms(name, model, target, options)
    with blaming(name), watching(options.time_limit, None):
        return _planner(name, model, terms, target, options).smallest()


def _terms(name: str, model: Model, target: Target, options: Options) -> Terms:
    if not options.stated and not options.preserve_inputs:
        return Terms(target.banks)
    from .constraints.resolution import terms_alone  # Most runs should not pay for this import.

    return terms_alone(name, model, target, options)


def plan_on_terms(
    name: str, model: Model, terms: Terms, target: Target, options: Options, tell: Progress
) -> Plan:
    with watching(options.time_limit, tell):
        tell("lowering operators and packing passes" if target.has_npu else "searching for stripes")
        planner = _planner(name, model, terms, target, options)
        tell("scheduling and placing")
        return planner.plan(tell)


def _planner(
    name: str, model: Model, terms: Terms, target: Target, options: Options
) -> NpuPlanner | CpuPlanner:
    if target.has_npu:
        return NpuPlanner(name, model, terms, target, options)
    from .cpu_planning import CpuPlanner  # A plan for an NPU should not pay for this import.

    return CpuPlanner(name, model, terms, target, options)
