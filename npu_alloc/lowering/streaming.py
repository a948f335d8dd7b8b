"""This module makes the application a producer, which fills an input band by band."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.ir.operations import Engine, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.graph import DataType, Tensor

from ..support.errors import InputError


def cannot_stream(tensor: Tensor, index: int, reason: str, remedy: str = "") -> InputError:
    if not remedy:
        remedy = "Leave out --stream-input, or keep the input in a buffer of the application's"
        remedy += " with the rule external = true"
    return InputError(f"input {tensor.label(index)!r} cannot be streamed, as {reason}. {remedy}.")


def with_receiver(body: Sequence[Pass], index: int, tensor: Tensor) -> tuple[Pass, ...]:
    """Return the main subgraph's passes, with one that receives the input just before it is read.
    That one counts as the NPU's, because it takes turns with the kernels of a cascade."""
    readers = [at for at, item in enumerate(body) if index in item.operation.tensors]
    if not readers:
        raise cannot_stream(tensor, index, "nothing reads it", "Leave out --stream-input")
    for item in (body[at] for at in readers):
        if item.operation.engine is not Engine.NPU:
            is_float = tensor.dtype is DataType.FLOAT32 and item.operation.kind == "QUANTIZE"
            reason = f"{item.name} runs on the CPU and needs all of it"
            raise cannot_stream(tensor, index, reason, "Add --integer-io" * is_float)
    operation = Operation("RECEIVE", Engine.NPU, (), (View.whole(index, tensor.shape),))
    receiver = Pass("bands of the input", operation, 0, body[readers[0]].operators[:1])
    return *body[: readers[0]], receiver, *body[readers[0] :]
