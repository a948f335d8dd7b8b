"""This module plans, compiles and verifies in one go: one model, or several that share an arena."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from tflite_frontend import Model
from tflite_frontend.model.frozen import frozen

from ..constraints.options import Options
from ..records.plan import CompiledModel, Plan, Verification
from ..records.shared import SharedPlan
from ..support.errors import InputError
from ..support.progress import Progress
from ..target.description import Target
from ..target.work import MAX_BLOCK_DEPENDENCY
from .backend import backend_for
from .compiling import check_can_compile, compile_model, with_file_size
from .planning import plan_model

PlanModel = Callable[[str, Model, Target, Options, Progress], Plan]


@frozen
class Stages:
    """`Stages` says what is done after planning. Verifying implies compiling."""

    compiles: bool
    verifies: bool
    max_block_dependency: int
    verify_time_limit: float | None


@frozen
class Built:
    plan: Plan
    compiled: CompiledModel | None = None
    verification: Verification | None = None


def build(
    models: Sequence[tuple[str, Model]],
    target: Target,
    options: Options,
    stages: Stages,
    progress: Progress,
    plan_alone: PlanModel = plan_model,
) -> tuple[list[Built], SharedPlan | None]:
    """Take named models through the stages. A missing extra is reported before any planning."""
    dependency, shared = stages.max_block_dependency, None
    if compiles := stages.compiles or stages.verifies:
        check_can_compile(target, dependency)
    if stages.verifies:
        from ..verify.execution.verifying import require_reference

        for _, model in models:
            require_reference(model)

    if len(models) > 1:
        from .shared_arena.planning import plan_together

        shared = plan_together(models, target, options, progress)
    plans = shared.plans if shared else [plan_alone(*models[0], target, options, progress)]
    if compiles:
        files = [
            compile_model(p, max_block_dependency=dependency, progress=progress) for p in plans
        ]
        built = [Built(file.plan, file) for file in files]
    elif backend_for(target).is_quick_to_write and not shared:
        built = [Built(plans[0])]
        with suppress(InputError):  # No file can hold this plan, and none is asked for.
            built = [Built(compile_model(plans[0], progress=progress).plan)]
    else:
        built = [Built(_resized(plan, dependency)) for plan in plans]
    if shared:
        shared = replace(shared, plans=tuple(one.plan for one in built))

    if stages.verifies:
        from ..verify.execution.verifying import DEFAULT_TIME_LIMIT, verify_model, verify_shared

        seconds = stages.verify_time_limit or DEFAULT_TIME_LIMIT
        if shared:
            checks = verify_shared(shared, files, time_limit=seconds, progress=progress)
        else:
            checks = [verify_model(files[0], time_limit=seconds, progress=progress)]
        built = [replace(b, verification=check) for b, check in zip(built, checks, strict=True)]
    return built, shared


def _resized(plan: Plan, max_block_dependency: int) -> Plan:
    """Size a plan's file again if a budget had that done with another block dependency."""
    is_sized = plan.memory[plan.target.const_area.value].estimate is not None
    is_stale = is_sized and max_block_dependency != MAX_BLOCK_DEPENDENCY
    return with_file_size(plan, max_block_dependency) if is_stale else plan
