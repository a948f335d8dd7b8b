"""The scratch buffers that TFLite Micro's kernels ask for."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.graph import Operator, Tensor


def scratch_buffers(op: Operator, tensors: Sequence[Tensor], kernels: str) -> tuple[int, ...]:
    if op.kind in ("MEAN", "SUM") and op.outputs:
        return 4 * tensors[op.outputs[0]].elements, 16, 16
    return ()
