"""This module finds operators whose tensors have types that contradict each other.

TFLite Micro's kernels mostly look at one tensor's type, and take the others to match.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tflite_frontend.model.graph import DataType, Model, Operator, Subgraph, Tensor, operator_name
from tflite_frontend.normalise.repairs import WEIGHTED

_ALL = slice(None)
# This maps kinds of operator to the inputs that must have the type of the outputs.
_GROUPS = {
    "ADD ADD_N CONCATENATION DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM MUL PACK": _ALL,
    "SQUARED_DIFFERENCE SUB": _ALL,
    "ABS AVERAGE_POOL_2D BATCH_TO_SPACE_ND CEIL CONV_2D COS CUMSUM DEPTH_TO_SPACE": slice(1),
    "DEPTHWISE_CONV_2D ELU EXP EXPAND_DIMS FLOOR GATHER GATHER_ND HARD_SWISH L2_POOL_2D": slice(1),
    "L2_NORMALIZATION LEAKY_RELU LOG LOG_SOFTMAX LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD": slice(1),
    "NEG PAD PRELU REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR": slice(1),
    "RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SIN SLICE SPACE_TO_BATCH_ND": slice(1),
    "SPACE_TO_DEPTH SPLIT_V SQRT SQUARE SQUEEZE STRIDED_SLICE SUM TANH TRANSPOSE UNPACK": slice(1),
    "PADV2": slice(0, None, 2),
    "SELECT_V2 SPLIT": slice(1, None),
    "TRANSPOSE_CONV": slice(2, 3),
}
_LIKE_OUTPUTS = {kind: inputs for kinds, inputs in _GROUPS.items() for kind in kinds.split()}
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
_ALL_INT_OR_FLOAT = ("BATCH_MATMUL", "FULLY_CONNECTED", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM")
"""These operators may change the width of integers, but never between integers and floats."""
_WIDENING_SOFTMAX = ([DataType.INT8, DataType.INT16], [DataType.UINT8, DataType.INT16])
_WEIGHTS = (DataType.FLOAT32, DataType.INT4, DataType.INT8, DataType.UINT8)
_BIASES = {DataType.FLOAT32: (DataType.FLOAT32,), DataType.INT16: (DataType.INT32, DataType.INT64)}


def type_contradictions(model: Model) -> Iterator[str]:
    """Yield a clause of an error message for each contradiction."""
    variables: dict[object, Tensor] = {}
    for number, graph in enumerate(model.subgraphs):
        handles = {
            index: (op.options.get("container"), op.options.get("shared_name"))
            for op in graph.operators
            if op.kind == "VAR_HANDLE"
            for index in op.outputs
        }
        for position, op in enumerate(graph.operators):
            name = operator_name(graph, number, position)
            for fault in _faults(op, graph):
                yield f"{name} {fault}"
            if op.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE") and op.present_inputs:
                if op.present_inputs[0] not in handles:  # A caller says which variable it is.
                    continue
                value = graph.tensors[(op.present_inputs + op.outputs)[-1]]
                first = variables.setdefault(handles[op.present_inputs[0]], value)
                if (first.dtype, first.elements) != (value.dtype, value.elements):
                    yield f"{name} and {first.name!r} disagree on a variable's type or size"


def _faults(op: Operator, graph: Subgraph) -> Iterator[str]:
    inputs = [graph.tensors[index] for index in op.present_inputs]
    outputs = [graph.tensors[index] for index in op.outputs]
    alike: Sequence[Tensor] = inputs if op.kind in COMPARISONS else ()
    if op.kind in _LIKE_OUTPUTS:
        alike = [*inputs[_LIKE_OUTPUTS[op.kind]], *outputs]
        if not outputs:
            yield "has no output"
    if op.kind == "SOFTMAX" and [t.dtype for t in (*inputs, *outputs)] not in _WIDENING_SOFTMAX:
        alike = [*inputs, *outputs]
    for tensor in alike:
        if tensor.dtype is not alike[0].dtype:
            yield f"mixes {alike[0].dtype} with the {tensor.dtype} of {tensor.name!r}"
    if op.kind in COMPARISONS and outputs and outputs[0].dtype is not DataType.BOOL:
        yield f"gives {outputs[0].dtype}, not bool"
    if op.kind in _ALL_INT_OR_FLOAT and inputs:
        for tensor in (*outputs, *(item for item in inputs if item.is_variable)):
            if (tensor.dtype is DataType.FLOAT32) != (inputs[0].dtype is DataType.FLOAT32):
                yield f"mixes {inputs[0].dtype} with the {tensor.dtype} of {tensor.name!r}"
    if op.kind in WEIGHTED and len(inputs) > 1 and inputs[1].dtype not in _WEIGHTS:
        yield f"has weights of {inputs[1].dtype}"
    source = 2 if op.kind == "TRANSPOSE_CONV" else 0
    for bias in inputs[max(source, 1) + 1 :] if op.kind in WEIGHTED else ():
        if bias.dtype not in _BIASES.get(inputs[source].dtype, (DataType.INT32,)):
            yield f"has a bias of {bias.dtype} for an input of {inputs[source].dtype}"
    for tensor in (*inputs, *outputs):
        scaling = tensor.quantization
        if scaling and scaling.scales and not scaling.zero_points:
            yield f"uses {tensor.name!r}, which has a scale but no zero point"
