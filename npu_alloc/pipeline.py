"""The whole flow, from a model to a verified plan."""

from __future__ import annotations

import os
from collections.abc import Callable

from tflite_frontend import Model, ModelError, read_model

from .errors import InputError, VerificationError
from .figures import memory_figures, outcome
from .files import PathLike, read_bytes
from .limits import check_plannable
from .notes import notes
from .options import PERFORMANCE, SIZE, Options
from .records import Placement, Plan
from .schedule.placing import capacity
from .schedule.scheduler import Scheduler
from .target.description import Target, load_target
from .target.lowering.model import lower_model
from .target.memory import Area, MemoryType
from .verify import verify


def plan(
    model: PathLike | bytes | bytearray | memoryview | Model,
    target: Target | str | None = None,
    options: Options | None = None,
    *,
    progress: Callable[[str], None] | None = None,
) -> Plan:
    """Plan and verify a model, given as a path, as the file's bytes or as a `Model`.

    `target` comes from `load_target`, or is an accelerator's name. `progress` is told of each
    stage as it starts. A plan that misses a budget is still returned: see `check_budgets`.
    """
    if not isinstance(target, Target):
        target = load_target() if target is None else load_target(target)
    if isinstance(model, bytearray | memoryview):
        model = bytes(model)
    name = "model" if isinstance(model, bytes | Model) else os.fspath(model)
    tell = progress or (lambda stage: None)
    try:
        tell("reading the model")
        if not isinstance(model, Model):
            model = read_model(model if isinstance(model, bytes) else read_bytes(model, "model"))
        return _plan(os.path.basename(name), model, target, options or Options(), tell)
    except ModelError as error:
        raise InputError(f"{name}: {error}") from error


def _plan(
    name: str, model: Model, target: Target, options: Options, tell: Callable[[str], None]
) -> Plan:
    check_plannable(model)
    tell("lowering operators and packing passes")
    lowered = lower_model(model, options.ignore_ops)
    tell("scheduling and placing")
    placements = Scheduler(lowered, target, options).run()
    for strategy, placement in placements.items():
        tell(f"verifying the plan for {strategy}")
        _verify(placement, target, options)

    has_limit = capacity(Area.SRAM, target, options) is not None
    chosen = options.optimise or (PERFORMANCE if has_limit else SIZE)
    other = SIZE if chosen == PERFORMANCE else PERFORMANCE
    return Plan(
        memory=memory_figures(placements[chosen], target, options),
        operators={"npu": lowered.npu_operator_count, "cpu": len(lowered.cpu_operators)},
        notes=tuple(notes(model, lowered, placements[chosen], target)),
        model_name=name,
        target=target,
        options=options,
        placement=placements[chosen],
        cpu_operators=lowered.cpu_operators,
        outcome=outcome(chosen, placements[chosen]),
        alternative=outcome(other, placements[other]),
    )


def _verify(placement: Placement, target: Target, options: Options) -> None:
    """In a compiled model, a fault lies with the file and not with us."""
    is_compiled = placement.schedule.file_plan is not None
    cache = target.capacity_of(MemoryType.SCRATCH_FAST)
    if is_compiled and target.has_dedicated_cache and placement.sram.size > cache:
        raise ModelError(
            f"it was compiled for {placement.sram.size:,} B of fast scratch, but the cache has "
            f"{cache:,} B. Give the target that it was compiled for, or the original model."
        )
    try:
        verify(placement, target, options.cpu_tensor_alignment)
    except VerificationError as error:
        if not is_compiled:
            raise
        raise ModelError(
            f"the memory plan in this compiled model is unsound ({error}). "
            "Compile the original model again, once."
        ) from error
