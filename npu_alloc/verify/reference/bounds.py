"""This module says by how many quantisation steps the NPU's output may differ from a reference's.

The NPU is made to match TFLite Micro, so no difference from it is allowed, except for an operator
that is computed in floating point. LiteRT differs in a few kernels, which docs/verification.md
lists too.
"""

from __future__ import annotations

from tflite_frontend.model.graph import DataType, Operator, Subgraph

from .interpreters import LITERT, Interpreter

LITERT_BOUNDS = {
    ("SOFTMAX", DataType.INT16): 1,  # Two of LiteRT's tabulated reciprocals round the other way.
    ("TANH", DataType.INT8): 1,  # LiteRT uses floating point, and TFLite Micro fixed point.
    ("LOGISTIC", DataType.INT8): 1,
    ("TANH", DataType.UINT8): 1,  # LiteRT's table uses the C library's single precision.
    ("LOGISTIC", DataType.UINT8): 1,
    ("HARD_SWISH", DataType.INT8): 1,  # LiteRT divides the scales in single precision.
}


def allowed_error(op: Operator, graph: Subgraph, reference: Interpreter, is_floating: bool) -> int:
    """Return the most steps by which an operator's output may differ from the reference's."""
    if not op.outputs:
        return 0
    dtype = graph.tensors[op.outputs[0]].dtype
    if is_floating:  # The multiplier of an int16 result may have only 15 bits.
        return 2 if dtype is DataType.INT16 else 1
    if (op.kind, dtype) == ("SQRT", DataType.INT16):  # LiteRT works it out in floating point.
        return 1
    kind = "TANH" if op.options.get("fused_activation_function") == "TANH" else op.kind
    return LITERT_BOUNDS.get((kind, dtype), 0) if reference is LITERT else 0
