"""Where LiteRT's reference kernels differ from TFLite Micro's, which the NPU is made to match.

docs/verification.md lists the same operators. Against TFLite Micro nothing is allowed.
"""

from __future__ import annotations

from tflite_frontend.graph import DataType, Operator, Subgraph

from .interpreters import LITERT

LITERT_BOUNDS = {
    ("SOFTMAX", DataType.INT16): 1,  # Two entries of its table of reciprocals round the other way.
    ("TANH", DataType.INT8): 1,  # It works in floating point, and TFLite Micro in fixed point.
    ("LOGISTIC", DataType.INT8): 1,
    ("TANH", DataType.UINT8): 1,  # Its table rests on the C library's single-precision functions.
    ("LOGISTIC", DataType.UINT8): 1,
    ("HARD_SWISH", DataType.INT8): 1,  # It divides the scales in single precision.
}


def bound(op: Operator, graph: Subgraph, reference: str) -> int:
    """The most steps by which the NPU's output may differ from that reference's."""
    key = op.kind, graph.tensors[op.outputs[0]].dtype
    return LITERT_BOUNDS.get(key, 0) if reference == LITERT.name else 0
