"""What TFLite Micro keeps in the tail of its arena for each tensor and operator."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.graph import Operator, Tensor

from .tflm_builds import DSP, HELIUM

_OPERATORS = {"SLICE": 64, "RESHAPE": 100, "PAD": 128, "CONCATENATION": 152, "ADD": 136}


def tensor_bytes(kernels: str) -> int:
    return 12 if kernels in (DSP, HELIUM) else 24


def operator_bytes(op: Operator, tensors: Sequence[Tensor], kernels: str) -> int:
    if op.kind in ("CONV_2D", "DEPTHWISE_CONV_2D") and op.outputs:
        return 172 + 8 * sum(tensors[op.outputs[0]].shape[-1:])
    return _OPERATORS.get(op.kind, 288)
