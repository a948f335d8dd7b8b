"""This module says which copies change no value, and so need not be made."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tflite_frontend.ir.operations import Engine, Operation
from tflite_frontend.ir.program import Program
from tflite_frontend.model.graph import Tensor

from .arithmetic import Arithmetic, Rescale, limits_of
from .copy_elision import MayMerge, with_copies_elided


def without_plain_copies(program: Program, may_merge: MayMerge | None = None) -> Program:
    """Return the program without the copies that can go, or the same object if none can."""
    return with_copies_elided(program, partial(is_plain_copy, program.tensors), may_merge)


def is_plain_copy(tensors: Sequence[Tensor], operation: Operation) -> bool:
    if operation.kind != "COPY" or operation.engine is not Engine.NPU:
        return False
    (source,), (result,), arithmetic = operation.reads, operation.writes, operation.arithmetic
    assert isinstance(arithmetic, Arithmetic)
    dtype = tensors[result.tensor].dtype
    return (
        operation.table is None
        and operation.window is None
        and source.shape == result.shape
        and tensors[source.tensor].dtype is dtype
        and arithmetic.function is None
        and arithmetic.rescale == Rescale()
        and arithmetic.inputs[0].zero_point == arithmetic.output.zero_point
        and arithmetic.clamp == limits_of(dtype)
    )
