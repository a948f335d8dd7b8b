"""Runs a written file beside its original, and says what came of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from npu_alloc.errors import InputError
from npu_alloc.records.plan import CompiledModel, Plan
from npu_alloc.reference.interpreters import TFLITE_MICRO, Arrays
from npu_alloc.reference.original import random_inputs, run_original
from npu_alloc.sandbox import CallFailed
from npu_alloc.target.tflm.arena import arena_of
from npu_alloc.target.tflm.builds import ANY
from tflite_frontend import read_model
from tflite_frontend.graph import Model
from tflite_frontend.offline_plan import without_offline_plan
from tflite_frontend.patching import patch_model

from .runtime import MOST_BYTES, Firmware, Ran, Refused, Unsound, Values

DEFAULT_RUNS = 3
_SPARE_BYTES = 1 << 20


class Result(Enum):
    EQUAL = "equal"
    """To the original on the same firmware."""
    EQUAL_TO_REFERENCE = "equal to the reference"
    """On the host. The firmware cannot run the original, or gets it wrong."""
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
    plan: Plan | None = None
    """The one that `data` was compiled from, if that is known."""
    on_npu: frozenset[tuple[int, int]] = frozenset()
    """The operators of its model, by subgraph and position."""

    @classmethod
    def of(cls, original: Model, compiled: CompiledModel) -> Trial:
        """In the arena that the report and the header state."""
        assert compiled.plan.arena
        passes = (origin.source for origins in compiled.origins.values() for origin in origins)
        on_npu = frozenset((item.subgraph, at) for item in passes for at in item.operators)
        return cls(compiled.data, compiled.plan.arena.size.total, original, compiled.plan, on_npu)

    @classmethod
    def as_given(cls, model: Model, arena: int | None, original: Model | None) -> Trial:
        """For a file that is written already. With no `arena`, it gets our estimate."""
        if original and _ends(original) != _ends(model):
            raise InputError("the original has other inputs or outputs. Name the file's own.")
        return cls(model.file, arena_of(model, ANY).total if arena is None else arena, original)


def judge(trial: Trial, firmware: Firmware, runs: int = DEFAULT_RUNS) -> Verdict:
    return _Judge(trial, firmware, runs).verdict()


def excuse(plan: Plan | None, on_firmware: Sequence[Values], on_host: Sequence[Values]) -> str:
    """Why a file that equals the reference may differ from its original on the firmware. It is
    empty if it may not. The outputs are the original's, on the two builds of TFLite Micro."""
    if on_firmware != on_host:
        return "the firmware's kernels give the original other values than TFLite Micro's own"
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
            ran = self._firmware.run(trial.data, trial.arena, self._inputs)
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
            name, reference = self._reference()
        except InputError:
            return Verdict(Result.RUNS, f"{obstacle}, and no reference can", ran)
        if ran.outputs == reference:
            return Verdict(Result.EQUAL_TO_REFERENCE, obstacle, ran)
        difference = self._difference(ran.outputs, reference, f"the original's on {name}")
        return Verdict(Result.FAILED, f"{difference}; {obstacle}", ran)

    def _explained(self, ran: Ran, expected: Sequence[Values]) -> Verdict:
        failed = Verdict(
            Result.FAILED, self._difference(ran.outputs, expected, "the original's"), ran
        )
        try:
            _, reference = self._reference()
            on_host = _as_bytes(TFLITE_MICRO.run(without_offline_plan(self._model), self._arrays))
        except (InputError, CallFailed):
            return failed
        if ran.outputs == reference and (why := excuse(self._trial.plan, expected, on_host)):
            return Verdict(Result.EQUAL_TO_REFERENCE, f"{why}: {failed.why}", ran)
        return failed

    def _reference(self) -> tuple[str, list[Values]]:
        """The one that --verify uses, by name, and its outputs."""
        trial = self._trial
        model = trial.plan.model if trial.plan else self._model
        found = run_original(model, trial.on_npu, len(self._inputs), self._firmware.seed)
        outputs = [[tensors[n] for n in model.subgraphs[0].outputs] for tensors in found.tensors]
        return found.interpreter.name, _as_bytes(outputs)

    def _is_unsteady(self, data: bytes, outputs: Sequence[Values]) -> bool:
        """Whether other noise in the arena gives other outputs."""
        try:
            return self._with_room(data, reseed=1).outputs != outputs
        except (Refused, Unsound):
            return True

    def _with_room(self, data: bytes, reseed: int = 0) -> Ran:
        arena = 2 * arena_of(read_model(data), ANY).total + _SPARE_BYTES
        firmware = replace(self._firmware, seed=self._firmware.seed + reseed)
        return firmware.run(data, min(arena, MOST_BYTES), self._inputs)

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
    """With its weights inside, and with no plan but the runtime's own."""
    return patch_model(without_offline_plan(model))


def _as_bytes(runs: Sequence[Arrays]) -> list[Values]:
    return [[array.tobytes() for array in arrays] for arrays in runs]
