"""This module restates a quantised operator in floating point, where integer kernels go wrong."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tflite_frontend.model.graph import DataType, Operator, Subgraph, Tensor
from tflite_frontend.normalise.repairs import WEIGHTED

_CLASSES_TO_ABORT = 512


def may_abort(op: Operator, graph: Subgraph) -> bool:
    """Say whether an operator is an 8-bit softmax with enough classes to abort both references. If
    that many are nearly equal, the kernel shifts by 32 bits or more and fails an assertion."""
    if op.kind != "SOFTMAX":
        return False
    result = graph.tensors[op.outputs[0]]
    return result.dtype.bits == 8 and max(result.shape[-1:], default=1) >= _CLASSES_TO_ABORT


def in_floating_point(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """Return operators that give the true value to within rounding, and extend `tensors`."""

    def add(name: str, shape: tuple[int, ...], data: bytes | None = None) -> int:
        tensors.append(Tensor(f"{name}/float", shape, DataType.FLOAT32, data=data))
        return len(tensors) - 1

    def constant(name: str, values: ArrayLike) -> int:
        array = np.asarray(values, "<f4")
        return add(name, array.shape, array.tobytes())

    inputs, at = list(op.inputs), 2 if op.kind == "TRANSPOSE_CONV" else 0
    source, result = tensors[op.present_inputs[at]], tensors[op.outputs[0]]
    inputs[at] = real = add(source.name, source.shape)
    if op.kind in WEIGHTED:
        weights = tensors[op.present_inputs[1]]
        scales, zero_point = _scaling(weights)
        axis = 3 if op.kind == "DEPTHWISE_CONV_2D" else 0
        values = (weights.values().swapaxes(axis, -1).astype(float) - zero_point) * scales
        inputs[1] = constant(weights.name, values.swapaxes(axis, -1))
        at_bias = max(at, 1) + 1
        biases = [tensors[i].values().ravel() for i in inputs[at_bias:] if i is not None]
        sums = biases[0] if biases else np.zeros(weights.shape[axis])
        inputs[at_bias:] = [constant("bias", sums * scales * _scaling(source)[0])]
    # QUANTIZE overflows on a value that is far out of range, so that is cut off first.
    (scale,), zero_point = _scaling(result)
    limits = np.iinfo(result.dtype.numpy)
    least, most = (constant("limit", [(n - zero_point) * scale]) for n in (limits.min, limits.max))
    made, raised, clamped = (add(result.name, result.shape) for _ in range(3))
    return (
        Operator("DEQUANTIZE", (op.present_inputs[at],), (real,)),
        replace(op, inputs=tuple(inputs), outputs=(made,)),
        Operator("MAXIMUM", (made, least), (raised,)),
        Operator("MINIMUM", (raised, most), (clamped,)),
        Operator("QUANTIZE", (clamped,), op.outputs),
    )


def _scaling(tensor: Tensor) -> tuple[NDArray[np.float64], int]:
    assert tensor.quantization
    return np.array(tensor.quantization.scales), tensor.zero_point
