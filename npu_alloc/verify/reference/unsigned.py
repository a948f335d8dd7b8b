"""This module restates a uint8 operator in int8, for the kinds that have no uint8 kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tflite_frontend.model.graph import DataType, Operator, Tensor

ONLY_SIGNED = ("ELU", "EXP", "LOG", "RSQRT", "SQRT", "SQUARED_DIFFERENCE")


def as_signed(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """Return operators that work on the same values less 128, and extend `tensors`."""

    def signed(index: int) -> int:
        tensor = tensors[index]
        assert tensor.quantization
        moved = replace(tensor.quantization, zero_points=(tensor.zero_point - 128,))
        tensors.append(Tensor(f"{tensor.name}/signed", tensor.shape, DataType.INT8, moved))
        return len(tensors) - 1

    inputs, result = tuple(map(signed, op.present_inputs)), signed(op.outputs[0])
    pairs = zip(op.present_inputs, inputs, strict=True)
    return (
        *(Operator("QUANTIZE", (before,), (after,)) for before, after in pairs),
        replace(op, inputs=inputs, outputs=(result,)),
        Operator("QUANTIZE", (result,), op.outputs),
    )
