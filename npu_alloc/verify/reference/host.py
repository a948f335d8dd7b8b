"""This module runs a model for a part with no NPU on TFLite Micro, for its arena and outputs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tflite_frontend.ir.simplify import find_unflagged_state
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import without_offline_plan
from tflite_frontend.model.patching import patch_model

from ...records.plan import CompiledModel, Plan, Verification
from ...support.child_process import CallFailed
from ...support.errors import VerificationError
from ...support.progress import Progress
from ...target.tflm.arena import arena_of
from ...target.tflm.builds import REFERENCE, Measured
from .interpreters import TFLITE_MICRO, Arrays
from .measuring import measure_arena
from .original import cannot_verify, random_inputs


def measured(plan: Plan, data: bytes) -> Plan:
    """Return the plan with the measured arenas of the original and of `data`, if possible."""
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
    plan = replace(plan, arena=replace(arena, measured=after, measured_before=before))
    if after.smallest <= estimate:
        return plan
    warning = (
        f"The TFLite Micro that is installed needs {after.smallest:,} B, more than the "
        f"{estimate:,} B that we estimate for its kernels. Add the difference to the arena."
    )
    return replace(plan, warnings=(warning,))


def compare_on_host(
    compiled: CompiledModel, runs: int, seed: int, progress: Progress
) -> Verification:
    """Check that the written file gives the original's outputs, in the arena that we report. Each
    model keeps one interpreter for all the runs, so that damaged state shows."""
    plan, arena = compiled.plan, compiled.plan.arena
    main = plan.model.subgraphs[0]
    if unflagged := find_unflagged_state(plan.model):
        raise cannot_verify(
            f"it reads {unflagged[0].name!r}, which nothing writes and which is no variable. "
            "Export the model again with a newer converter."
        )
    inputs, count = random_inputs(main, runs, seed), len(main.outputs)

    def outputs_of(name: str, data: bytes, size: Measured) -> list[Arrays]:
        stage = f"running {name} on {TFLITE_MICRO.name}, "
        return TFLITE_MICRO.run_file(
            data, inputs, count, size.smallest, lambda run: progress(stage + run)
        )

    assert arena
    try:
        original = _stock_file(plan.model)
        size = arena.measured_before or measure_arena(
            original, arena_of(plan.model, REFERENCE).total
        )
        expected = outputs_of("the original", original, size)
    except CallFailed as error:
        raise cannot_verify(
            f"TFLite Micro does not run the original ({error}). "
            "Export the model with operators and types that it has kernels for."
        ) from None
    try:
        size = arena.measured or measure_arena(compiled.data, arena.size.total)
        actual = outputs_of("the written model", compiled.data, size)
    except CallFailed as error:
        raise _refused(error) from None
    for run, results in enumerate(zip(expected, actual, strict=True), 1):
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
    return patch_model(without_offline_plan(model))


def _refused(error: CallFailed) -> VerificationError:
    return VerificationError("runtime", f"TFLite Micro takes the original, but here says: {error}")
