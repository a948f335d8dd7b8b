"""These tables say which operators and types stock TFLite Micro has kernels for.

They come from running one-operator models on the reference kernels of the `tflite_micro` wheel,
version 0.dev20261023182759. An input type that a kernel takes without complaint, only to give
wrong answers, counts as missing: hybrid LSTM and int16 GREATER, for example. Limits on shapes,
options and biases are not covered, nor are the types of custom operators.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

from tflite_frontend.model.graph import DataType, Operator, Subgraph

_Value = TypeVar("_Value")


def _by_name(groups: Mapping[str, _Value]) -> dict[str, _Value]:
    return {name: value for names, value in groups.items() for name in names.split()}


def _types(names: str) -> frozenset[DataType]:
    return frozenset(DataType[name.upper()] for name in names.split())


def _pairs(**groups: str) -> dict[DataType, frozenset[DataType]]:
    return {DataType[name.upper()]: _types(others) for name, others in groups.items()}


_ANY = frozenset(DataType)
_BASIC = _types("float32 int8")
_COMMON = _types("float32 int8 int16")
_CASTABLE = _types("float32 int8 int16 int32 uint32 bool")

_SUM_LEFT_SHIFT = {DataType.INT8: 20, DataType.UINT8: 20, DataType.INT16: 15}

# These operators accept these types of data input.
_PLAIN = _by_name(
    {
        "ASSIGN_VARIABLE BROADCAST_TO CALL_ONCE IF READ_VARIABLE RESHAPE SQUEEZE": _ANY,
        "VAR_HANDLE WHILE": _ANY,
        "CEIL COS EXP FLOOR FLOOR_DIV FLOOR_MOD L2_POOL_2D LOG NEG": _types("float32"),
        "ROUND SIN SQRT SQUARE": _types("float32"),
        "LOGICAL_AND LOGICAL_NOT LOGICAL_OR REDUCE_ALL": _types("bool"),
        "ADD_N BATCH_TO_SPACE_ND CUMSUM DEPTH_TO_SPACE ELU EMBEDDING_LOOKUP HARD_SWISH": _BASIC,
        "L2_NORMALIZATION LOG_SOFTMAX MIRROR_PAD REDUCE_MAX REDUCE_MIN RESIZE_BILINEAR": _BASIC,
        "SPACE_TO_BATCH_ND SPACE_TO_DEPTH": _BASIC,
        "DIV FILL": _BASIC | _types("int32"),
        "GREATER GREATER_EQUAL LESS LESS_EQUAL ZEROS_LIKE": _BASIC | _types("int32 int64"),
        "EQUAL NOT_EQUAL": _BASIC | _types("int32 int64 bool"),
        "ABS AVERAGE_POOL_2D EXPAND_DIMS LEAKY_RELU LOGISTIC MAX_POOL_2D MEAN RELU RELU6": _COMMON,
        "RESIZE_NEAREST_NEIGHBOR RSQRT SELECT_V2 SOFTMAX SUM TANH TRANSPOSE": _COMMON,
        "ADD DYNAMIC_UPDATE_SLICE MUL PAD PADV2 SPLIT SPLIT_V": _COMMON | _types("int32"),
        "SQUARED_DIFFERENCE SUB UNPACK": _COMMON | _types("int32"),
        "MAXIMUM MINIMUM PACK": _COMMON | _types("int32 int64"),
        "SLICE STRIDED_SLICE": _COMMON | _types("int32 bool"),
        "CONCATENATION": _COMMON | _types("int32 int64 bool"),
        "REVERSE_V2": _COMMON | _types("uint8 int32 int64 bool"),
        "BROADCAST_ARGS": _types("int32 int64"),
    }
)
# These operators map each type of the data input to the types of the output.
_CONVERSIONS = _by_name(
    {
        "ARG_MAX ARG_MIN": _pairs(float32="int32", int8="int32"),
        "CAST": dict.fromkeys(_CASTABLE, _CASTABLE),
        "DEQUANTIZE": _pairs(int8="float32", uint8="float32", int16="float32"),
        "QUANTIZE": _pairs(
            float32="int8 int16",
            int8="int8 uint8 int16 int32",
            uint8="int8",
            int16="int8 int16 int32",
            int32="int8 int16",
        ),
        "SHAPE": dict.fromkeys(_ANY, _types("int32")),
    }
)
# These operators have a name for input 1, and its types for each type of the data input.
_OPERANDS = _by_name(
    {
        "CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED": (
            "weights",
            _pairs(float32="float32", int8="int8 int4", int16="int8"),
        ),
        "PRELU TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM": (
            "weights",
            _pairs(float32="float32", int8="int8", int16="int8"),
        ),
        "BATCH_MATMUL": ("weights", _pairs(float32="float32", int8="int8", int16="int16")),
        "SVDF": ("weights", _pairs(float32="float32", int8="int8")),
        "GATHER GATHER_ND": ("indices", _pairs(float32="int32", int8="int32")),
    }
)
_BUILTIN = {*_PLAIN, *_CONVERSIONS, *_OPERANDS}
_DATA_INPUT_POSITION = _by_name({"EMBEDDING_LOOKUP FILL SELECT_V2 SPLIT": 1, "TRANSPOSE_CONV": 2})
# The wheel leaves out ethos-u, which only builds for a device with the NPU have.
_CUSTOM = _by_name(
    {
        "ethos-u BasicClassifier CIRCULAR_BUFFER TFLM_DECODE TFLite_Detection_PostProcess": _ANY,
        "SignalDelay SignalEnergy SignalFftAutoScale SignalFilterBank SignalFilterBankLog": _ANY,
        "SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalFramer": _ANY,
        "SignalIrfft SignalOverlapAdd SignalPCAN SignalRfft SignalStacker SignalWindow": _ANY,
    }
)

# The resolver's methods for these operators are not simply "Add" and the operator's words.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
    "ethos-u": "EthosU",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
}


def resolver_method(op: Operator) -> str | None:
    """Return the method of MicroMutableOpResolver that registers the operator, if there is one."""
    if op.kind == "CUSTOM":
        words = op.label.removeprefix("Signal")
        is_known = op.label in _CUSTOM
    else:
        words = op.kind.title().replace("_", "")
        is_known = op.kind in _BUILTIN
    return f"Add{_METHODS.get(op.label, words)}" if is_known else None


def can_scale_sum(dtype: DataType, first: float, second: float, result: float) -> bool:
    """Return whether ADD or SUB can reach `result`: they shift left, then can only scale down."""
    return 2 * max(first, second) < result * (1 << _SUM_LEFT_SHIFT[dtype])


def missing_kernel(op: Operator, graph: Subgraph) -> str | None:
    """Return the words that complete "TFLite Micro has no kernel for ...", or None if it has one.

    A tensor that the operator lacks is taken to have a type that the kernel accepts.
    """

    def dtype(tensors: Sequence[int | None], position: int) -> DataType | None:
        index = tensors[position] if position < len(tensors) else None
        if index is None or not 0 <= index < len(graph.tensors):
            return None
        return graph.tensors[index].dtype

    kind = op.kind
    if kind == "CUSTOM":
        if not op.custom_code:
            return "a custom operator with no name"
        return None if op.custom_code in _CUSTOM else f"the custom operator {op.custom_code}"
    if kind not in _BUILTIN:
        return kind
    data = dtype(op.inputs, _DATA_INPUT_POSITION.get(kind, 0))
    if data is None:
        return None
    if kind in ("ADD", "SUB") and data in _SUM_LEFT_SHIFT:
        ends = (graph.tensors[index].quantization for index in op.present_inputs + op.outputs)
        scales = [end.scales[0] for end in ends if end and end.scales]
        if len(scales) == 3 and not can_scale_sum(data, *scales):
            return f"{kind} to a scale so far below its inputs'"
    if kind in _PLAIN:
        return None if data in _PLAIN[kind] else f"{kind} on {data}"
    if kind in _CONVERSIONS:
        result = dtype(op.outputs, 0)
        if result is None or result in _CONVERSIONS[kind].get(data, ()):
            return None
        return f"{kind} from {data} to {result}"
    noun, pairs = _OPERANDS[kind]
    if data not in pairs:
        return f"{kind} on {data}"
    operand = dtype(op.inputs, 1)
    if operand is None or operand in pairs[data]:
        return None
    return f"{kind} on {data} with {operand} {noun}"
