"""This module finds the operators that end in a step which their reference kernels do not take.

Such an operator is run as two: itself in a plain form, and then an activation or a QUANTIZE. The
NPU and --verify both take it apart in this way.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Operator, Quantization, Tensor

from .arithmetic import FEATURE_TYPES, limits_of
from .errata import Fault

_ACTIVATION = "fused_activation_function"
_EXPONENTS = Quantization((1 / 1024,), (0,))
_COARSEST_EXPONENT = 1 / 128  # Beyond this scale, a 16-bit table of EXP cannot follow its slope.
_UNIT_RANGE = Quantization((1 / 32768,), (0,))
_FINE_SHARES = Quantization((1 / 65536,), (-32768,))
_SHARES = {
    DataType.INT8: Quantization((1 / 256,), (-128,)),
    DataType.UINT8: Quantization((1 / 256,), (0,)),
    DataType.INT16: _UNIT_RANGE,
}


@frozen
class Epilogue:
    kind: str
    between: Tensor
    """The plain form writes this tensor, and the epilogue reads it."""
    fault: Fault
    starts_with: str | None = None
    """If set, an operator of this kind stands for the plain form, whose work the epilogue does."""

    def operators(self, op: Operator, between: int) -> tuple[Operator, Operator]:
        """Return the plain form and the epilogue, given the index of the tensor between them."""
        options = {**op.options, _ACTIVATION: "NONE"} if _ACTIVATION in op.options else op.options
        plain = replace(op, outputs=(between,), options=options)
        if self.starts_with:
            plain = Operator(self.starts_with, op.inputs[:1], (between,))
        return plain, Operator(self.kind, (between,), op.outputs)


def find_epilogue(op: Operator, tensor_at: Callable[[int], Tensor]) -> Epilogue | None:
    if len(op.outputs) != 1 or not op.present_inputs or op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return None
    source, result = tensor_at(op.present_inputs[0]), tensor_at(op.outputs[0])
    activation = op.options.get(_ACTIVATION, "NONE")

    def after(quantization: Quantization | None, kind: str, fault: Fault) -> Epilogue:
        between = Tensor(f"{result.name}/before_{kind}", result.shape, result.dtype, quantization)
        return Epilogue(kind, between, fault)

    if result.dtype not in FEATURE_TYPES or not result.scaling:
        return None
    if activation == "TANH":
        is_pool = op.kind.endswith("POOL_2D")  # A pool never requantises.
        quantization = source.quantization if is_pool else _tanh_inputs(result)
        return after(quantization, "TANH", Fault.IGNORED_TANH)
    if op.kind == "CONCATENATION" and str(activation).startswith("RELU"):
        return after(result.quantization, activation, Fault.REFUSED)
    if op.kind in ("REDUCE_MAX", "REDUCE_MIN") and _differ(source.quantization, result):
        return after(source.quantization, "QUANTIZE", Fault.REFUSED)
    is_16_bit_sigmoid = op.kind in ("LOGISTIC", "TANH") and result.dtype is DataType.INT16
    if is_16_bit_sigmoid and _differ(_UNIT_RANGE, result):
        return after(_UNIT_RANGE, "QUANTIZE", Fault.REFUSED)
    if op.kind == "SOFTMAX" and result.dtype is source.dtype and not _has_usual_shares(result):
        epilogue = after(_SHARES[result.dtype], "QUANTIZE", Fault.REFUSED)
        fine = replace(epilogue.between, dtype=DataType.INT16, quantization=_FINE_SHARES)
        return replace(epilogue, between=fine) if result.dtype is DataType.INT8 else epilogue
    is_exp = op.kind == "EXP" and result.dtype is source.dtype is DataType.INT16
    if (
        is_exp
        and source.quantization
        and max(source.quantization.scales, default=0) > _COARSEST_EXPONENT
    ):
        return replace(after(_EXPONENTS, "EXP", Fault.COARSE_TABLE), starts_with="QUANTIZE")
    return None


def _tanh_inputs(result: Tensor) -> Quantization:
    """Return the finest quantisation that reaches all the inputs for which the output varies."""
    assert result.scaling
    scale, zero_point = result.scaling
    least, most = limits_of(result.dtype)
    largest = max(most - zero_point, zero_point - least) * scale
    steps = (most - least) // 2
    reach = math.atanh(min(largest, 1 - 0.5 / steps))
    return Quantization((float(np.float32(reach / steps)),), (most - steps,))


def _has_usual_shares(result: Tensor) -> bool:
    assert result.scaling
    (scale, zero_point), wanted = result.scaling, _SHARES[result.dtype]
    is_near = math.isclose(scale, wanted.scales[0], rel_tol=1e-3)
    return is_near and zero_point == wanted.zero_points[0]


def _differ(wanted: Quantization | None, tensor: Tensor) -> bool:
    return len({q and (q.scales, q.zero_points) for q in (wanted, tensor.quantization)}) > 1
