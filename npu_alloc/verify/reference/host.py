"""Holds a model for a part with no NPU to the real TFLite Micro: its arena, and its outputs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tflite_frontend.ir.simplify import find_unflagged_state
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import without_offline_plan
from tflite_frontend.model.patching import patch_model

from ...records.plan import CompiledModel, Plan, Verification
from ...support.child_process import CallFailed
from ...support.errors import InputError, VerificationError
from ...target.tflm.arena import arena_of
from ...target.tflm.builds import REFERENCE
from .interpreters import TFLITE_MICRO
from .measuring import measure_arena
from .original import random_inputs


def measured(plan: Plan, data: bytes) -> Plan:
    """With the arenas that the original and the written file take, where the wheel can say."""
    arena = plan.arena
    assert arena and arena.before
    if not TFLITE_MICRO.is_installed or plan.warnings:
        return plan
    try:
        before = measure_arena(_stock_file(plan.model), arena.before.total)
    except CallFailed as error:
        warning = (
            f"TFLite Micro refuses the original model ({error}), so its arena was not measured. "
            "Register a kernel of your own, or export the model without that."
        )
        return replace(plan, warnings=(warning,))
    estimate = arena.with_others.get(REFERENCE, arena.size.total)
    try:
        after = measure_arena(data, estimate)
    except CallFailed as error:
        raise _refused(error) from None
    warnings = (
        f"The TFLite Micro that is installed needs {after.smallest:,} B, more than the "
        f"{estimate:,} B that we estimate for its kernels. Add the difference to the arena.",
    ) * (after.smallest > estimate)
    arena = replace(arena, measured=after, measured_before=before)
    return replace(plan, arena=arena, warnings=warnings)


def compare_on_host(compiled: CompiledModel, runs: int, seed: int) -> Verification:
    """One interpreter for each model takes all the runs, so that damaged state shows. The written
    file gets no more arena than we report for it."""
    plan, arena = compiled.plan, compiled.plan.arena
    main = plan.model.subgraphs[0]
    if unflagged := find_unflagged_state(plan.model):
        raise InputError(
            f"it cannot be verified, because it reads {unflagged[0].name!r}, which nothing writes "
            "and which is no variable. Export the model again with a newer converter."
        )
    inputs, count = random_inputs(main, runs, seed), len(main.outputs)
    try:
        original = _stock_file(plan.model)
        room = measure_arena(original, arena_of(plan.model, REFERENCE).total).smallest
        expected = TFLITE_MICRO.run_file(original, inputs, count, room)
    except CallFailed as error:
        raise InputError(
            f"it cannot be verified, because TFLite Micro does not run the original ({error}). "
            "Export the model with operators and types that it has kernels for."
        ) from None
    assert arena
    try:
        size = arena.measured or measure_arena(compiled.data, arena.size.total)
        found = TFLITE_MICRO.run_file(compiled.data, inputs, count, size.smallest)
    except CallFailed as error:
        raise _refused(error) from None
    for run, results in enumerate(zip(expected, found, strict=True), 1):
        for index, wanted, got in zip(main.outputs, *results, strict=True):
            if wanted.shape != got.shape or wanted.tobytes() != got.tobytes():
                wrong = np.count_nonzero(wanted != got) if wanted.shape == got.shape else got.size
                raise VerificationError(
                    "mismatch",
                    f"on TFLite Micro, in run {run} of {runs}, {wrong:,} of the {got.size:,} "
                    f"values of {main.tensors[index].label(index)!r} differ from the original's",
                )
    return Verification(
        TFLITE_MICRO.name, runs, count, (), (), size.head, 0, 0, simulated=False, interpreted=True
    )


def _stock_file(model: Model) -> bytes:
    """With its weights inside, and with no plan but the runtime's own."""
    return patch_model(without_offline_plan(model))


def _refused(error: CallFailed) -> VerificationError:
    return VerificationError("runtime", f"TFLite Micro takes the original, but here says: {error}")
