"""This module runs a written file beside its original, and says what came of it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from npu_alloc.records.plan import CompiledModel, Plan
from npu_alloc.support.child_process import CallFailed
from npu_alloc.support.errors import InputError, VerificationError
from npu_alloc.target.tflm.arena import arena_of
from npu_alloc.target.tflm.builds import ANY
from npu_alloc.verify.execution.verifying import verify_model
from npu_alloc.verify.reference.interpreters import Arrays
from npu_alloc.verify.reference.original import installed_interpreters, random_inputs
from npu_alloc.verify.simulator import Simulator
from tflite_frontend import read_model
from tflite_frontend.model.graph import Model
from tflite_frontend.model.offline_plan import without_offline_plan
from tflite_frontend.model.patching import patch_model

from .application import Glue
from .runtime import MOST_BYTES, Firmware, Ran, Refused, Unsound, Values

DEFAULT_RUNS = 3
_SPARE_BYTES = 1 << 20


class Result(Enum):
    EQUAL = "equal"
    """The outputs equal those of the original on the same firmware."""
    EQUAL_TO_REFERENCE = "equal to the reference"
    """The outputs equal those on the host. The firmware cannot run the original, or gets it
    wrong."""
    RUNS = "runs"
    """There is nothing to compare it with."""
    CANNOT_RUN = "cannot run"
    """The firmware runs neither file, in any arena."""
    FAILED = "FAILED"


class Verdict(NamedTuple):
    result: Result
    why: str = ""
    ran: Ran | None = None


@dataclass(frozen=True, slots=True)
class Trial:
    data: bytes
    arena: int
    original: Model | None = None
    compiled: CompiledModel | None = None
    """The compiler gave this for the original, if that is known."""
    glue: Glue | None = None

    @classmethod
    def of(cls, original: Model, compiled: CompiledModel) -> Trial:
        """Take a compiled model, in the arena that the report and the header state. If its
        inputs or outputs were changed on request, so are those of the original."""
        plan = compiled.plan
        original = plan.model if plan.model.notes else original
        return cls(compiled.data, plan.arena.size.total, original, compiled, Glue.of(compiled))

    @classmethod
    def as_given(cls, model: Model, arena: int | None, original: Model | None) -> Trial:
        """Take a file that is written already. With no `arena`, it gets our estimate."""
        if original and _ends(original) != _ends(model):
            raise InputError("the original has other inputs or outputs. Name the file's own.")
        return cls(model.file, arena_of(model, ANY).total if arena is None else arena, original)


def judge(trial: Trial, firmware: Firmware, runs: int = DEFAULT_RUNS) -> Verdict:
    return _Judge(trial, firmware, runs).verdict()


def excuse(original: Model, plan: Plan | None, is_as_on_host: bool) -> str:
    """Say why a file that equals the reference may differ from its original on the firmware. It is
    empty if it may not. `is_as_on_host` says whether the original gives there what it gives with
    TFLite Micro's own kernels."""
    if not is_as_on_host:
        return "the firmware's kernels give the original other values than TFLite Micro's own"
    if plan and plan.errata:
        names = ", ".join(dict.fromkeys(erratum.name for erratum in plan.errata))
        return f"a note names TFLite Micro's error in {names}"
    if plan and plan.model != original:
        return "the model was restated before it was planned"
    return ""


class _Judge:
    def __init__(self, trial: Trial, firmware: Firmware, runs: int) -> None:
        self._trial, self._firmware = trial, firmware
        self._model = trial.original or read_model(trial.data)
        self._arrays = random_inputs(self._model.subgraphs[0], runs, firmware.seed)
        self._inputs = _as_bytes(self._arrays)

    def verdict(self) -> Verdict:
        trial, cause, expected = self._trial, "", None
        if trial.original:
            try:
                expected = self._with_room(_stock_file(self._model)).outputs
            except (Refused, Unsound) as error:
                cause = str(error)
        obstacle = _obstacle(cause)
        try:
            ran = self._firmware.run(trial.data, trial.arena, self._inputs, trial.glue)
        except Unsound as error:
            return Verdict(Result.FAILED, str(error))
        except Refused as error:
            if str(error) == cause:
                return Verdict(Result.CANNOT_RUN, obstacle)
            if self._runs_with_room():
                return Verdict(Result.FAILED, f"the arena is too small: {error}")
            if cause:
                return Verdict(Result.CANNOT_RUN, f"{obstacle}, nor our file ({error})")
            return Verdict(Result.FAILED, str(error))
        if not trial.original:
            return Verdict(Result.RUNS, "there is no original to compare it with", ran)
        if expected is None:
            return self._against_reference(ran, obstacle)
        if ran.outputs == expected:
            return Verdict(Result.EQUAL, "", ran)
        if self._is_unsteady(_stock_file(self._model), expected):
            return self._beside_noise(ran)
        return self._explained(ran, expected)

    def _beside_noise(self, ran: Ran) -> Verdict:
        obstacle = _obstacle("its outputs depend on bytes that nothing has written")
        if self._is_unsteady(self._trial.data, ran.outputs):
            return Verdict(Result.CANNOT_RUN, f"{obstacle}, nor our file, whose outputs do too")
        return self._against_reference(ran, obstacle)

    def _against_reference(self, ran: Ran, obstacle: str) -> Verdict:
        try:
            reference = self._reference()
        except (InputError, CallFailed):
            return Verdict(Result.RUNS, f"{obstacle}, and no reference on the host can", ran)
        except VerificationError as error:
            return Verdict(Result.FAILED, f"it fails --verify ({error}); {obstacle}", ran)
        if ran.outputs == reference:
            return Verdict(Result.EQUAL_TO_REFERENCE, obstacle, ran)
        difference = self._difference(ran.outputs, reference, "the original's on the host")
        return Verdict(Result.FAILED, f"{difference}; {obstacle}", ran)

    def _explained(self, ran: Ran, expected: Sequence[Values]) -> Verdict:
        difference = self._difference(ran.outputs, expected, "the original's")
        plan = self._trial.compiled.plan if self._trial.compiled else None
        with suppress(InputError, CallFailed, VerificationError):
            if ran.outputs == self._reference() and (
                why := excuse(self._model, plan, expected == self._original_on_host())
            ):
                return Verdict(Result.EQUAL_TO_REFERENCE, f"{why}: {difference}", ran)
        return Verdict(Result.FAILED, difference, ran)

    def _reference(self) -> list[Values]:
        """Return the outputs of the run on the host that --verify holds to the reference, pass by
        pass. That run allows for the reference's known differences, which its outputs alone
        cannot."""
        if not (compiled := self._trial.compiled):
            return self._original_on_host()
        verify_model(compiled, runs=len(self._arrays), seed=self._firmware.seed)
        simulator = Simulator(read_model(compiled.data), installed_interpreters()[0].run)
        at, results = self._trial.glue.streamed if self._trial.glue else None, []
        for arrays in map(list, self._arrays):
            frame = None if at is None else arrays.pop(at)
            results.append(simulator.invoke(arrays, frame=frame))
        return _as_bytes(results)

    def _original_on_host(self) -> list[Values]:
        interpreter = installed_interpreters()[0]
        return _as_bytes(interpreter.run(without_offline_plan(self._model), self._arrays))

    def _is_unsteady(self, data: bytes, outputs: Sequence[Values]) -> bool:
        """Tell whether other noise in the arena gives other outputs."""
        try:
            return self._with_room(data, reseed=1).outputs != outputs
        except (Refused, Unsound):
            return True

    def _with_room(self, data: bytes, reseed: int = 0) -> Ran:
        arena = 2 * arena_of(read_model(data), ANY).total + _SPARE_BYTES
        firmware = replace(self._firmware, seed=self._firmware.seed + reseed)
        glue = self._trial.glue if data is self._trial.data else None
        return firmware.run(data, min(arena, MOST_BYTES), self._inputs, glue)

    def _runs_with_room(self) -> bool:
        try:
            self._with_room(self._trial.data)
        except (Refused, Unsound):
            return False
        return True

    def _difference(self, found: Sequence[Values], wanted: Sequence[Values], whose: str) -> str:
        main = self._model.subgraphs[0]
        run, index, ours, theirs = next(
            (run, index, ours, theirs)
            for run, results in enumerate(zip(found, wanted, strict=True), 1)
            for index, ours, theirs in zip(main.outputs, *results, strict=True)
            if ours != theirs
        )
        tensor = main.tensors[index]
        if len(ours) != len(theirs):
            return f"{tensor.label(index)!r} has {len(ours):,} B, and {whose} {len(theirs):,} B"
        one, other = (np.frombuffer(data, tensor.dtype.numpy) for data in (ours, theirs))
        return (
            f"in run {run}, {np.count_nonzero(one != other):,} of the {one.size:,} values of "
            f"{tensor.label(index)!r} differ from {whose}, by up to "
            f"{np.abs(one.astype(complex) - other).max():g}"
        )


def _obstacle(cause: str) -> str:
    return f"this firmware cannot run the original ({cause})"


def _ends(model: Model) -> list[list[int]]:
    main = model.subgraphs[0]
    return [[main.tensors[n].size_bytes for n in ends] for ends in (main.inputs, main.outputs)]


def _stock_file(model: Model) -> bytes:
    """Return the model's file with its weights inside, and with no plan but the runtime's own."""
    return patch_model(without_offline_plan(model))


def _as_bytes(runs: Sequence[Arrays]) -> list[Values]:
    return [[array.tobytes() for array in arrays] for arrays in runs]
