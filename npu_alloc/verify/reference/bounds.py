"""Where LiteRT's reference kernels differ from TFLite Micro's, which the NPU is made to match.

docs/verification.md lists the same operators. Against TFLite Micro nothing is allowed, but for the
rounding of an operator that is restated in floating point.
"""

from __future__ import annotations

from tflite_frontend.model.graph import DataType, Operator, Subgraph

from .interpreters import LITERT, Interpreter

LITERT_BOUNDS = {
    ("SOFTMAX", DataType.INT16): 1,  # Two entries of its table of reciprocals round the other way.
    ("TANH", DataType.INT8): 1,  # It works in floating point, and TFLite Micro in fixed point.
    ("LOGISTIC", DataType.INT8): 1,
    ("TANH", DataType.UINT8): 1,  # Its table rests on the C library's single-precision functions.
    ("LOGISTIC", DataType.UINT8): 1,
    ("HARD_SWISH", DataType.INT8): 1,  # It divides the scales in single precision.
}


def bound(op: Operator, graph: Subgraph, reference: Interpreter, is_floating: bool) -> int:
    """The most steps by which the NPU's output may differ from that reference's."""
    dtype = graph.tensors[op.outputs[0]].dtype
    if is_floating:  # The multiplier of an int16 result may have only 15 bits.
        return 2 if dtype is DataType.INT16 else 1
    return LITERT_BOUNDS.get((op.kind, dtype), 0) if reference is LITERT else 0
