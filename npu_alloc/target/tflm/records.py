"""This module sizes what TFLite Micro keeps in its arena's tail for each tensor and operator.

The host's sizes are the requests that reach the allocator of the `tflite_micro` wheel, version
0.dev20261023182759. A Cortex-M's come from builds of TFLM 90b983c2b with CMSIS-NN, run in QEMU;
where those give none, the host's stand in. None is less than the request on Arm's firmware for the
Cortex-M55. The zero points that TFLM_DECODE may keep are an allowance that was not measured.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tflite_frontend.model.graph import DataType, Operator, Tensor

from ...support.sizes import round_up
from ..memory import BUFFER_ALIGNMENT
from .builds import ANY, DSP, HELIUM, REFERENCE
from .operands import custom_option, extent, kernel_name, operand, scale_count


class StructSizes(NamedTuple):
    """These are the sizes of the runtime's own structures in one build."""

    pointer: int
    tensor: int
    node: int
    description: int
    """A description is a tensor in full, as kernels and the application see it."""
    quantization: int
    scratch_request: int
    lifetime: int


class OperatorRecords(NamedTuple):
    """These are an operator's requests besides its node, in the order in which they are made."""

    options: int
    options_alignment: int
    state: int
    prepared: tuple[int, ...]


_HOST, _CORTEX_M = StructSizes(8, 24, 64, 64, 24, 16, 32), StructSizes(4, 12, 32, 48, 12, 12, 24)
STRUCT_SIZES = {REFERENCE: _HOST, DSP: _CORTEX_M, HELIUM: _CORTEX_M, ANY: _HOST}


def _by_label(groups: Mapping[tuple[int, int], str]) -> dict[str, tuple[int, int]]:
    return {label: sizes for sizes, labels in groups.items() for label in labels.split()}


# Each key is the bytes of an operator's options, and of its kernel's state.
_FIXED = _by_label(
    {
        (0, 0): """ADD_N BATCH_TO_SPACE_ND BROADCAST_ARGS BROADCAST_TO CEIL COS DYNAMIC_UPDATE_SLICE
            EMBEDDING_LOOKUP EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND LOG
            LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR MAXIMUM MINIMUM NEG READ_VARIABLE
            REVERSE_V2 ROUND SIN SLICE SQRT SQUARE TRANSPOSE ZEROS_LIKE SignalFftAutoScale
            SignalFilterBankSquareRoot TFLM_DECODE BasicClassifier npu-alloc-bands
            npu-alloc-buffers""",
        (0, 4): "ASSIGN_VARIABLE SELECT_V2 SPACE_TO_BATCH_ND SignalPCAN",
        (0, 8): "RELU6 CIRCULAR_BUFFER SignalEnergy SignalFilterBankLog SignalWindow",
        (0, 16): "LOGISTIC TANH",
        (0, 20): "HARD_SWISH",
        (0, 28): "ABS PRELU RELU RSQRT",
        (0, 32): """DEQUANTIZE EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL QUANTIZE
            SignalDelay SignalIrfft SignalOverlapAdd ethos-u""",
        (0, 40): "SignalFramer",
        (0, 48): "SignalRfft",
        (0, 56): "PAD PADV2 SignalFilterBankSpectralSubtraction SignalStacker",
        (0, 64): "SignalFilterBank",
        (0, 112): "SQUARED_DIFFERENCE TFLite_Detection_PostProcess",
        (0, 256): "ELU",
        (1, 44): "MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM",
        (2, 0): "CUMSUM RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR",
        (3, 32): "BATCH_MATMUL",
        (4, 0): "ARG_MAX ARG_MIN DEPTH_TO_SPACE SHAPE SPACE_TO_DEPTH SPLIT SPLIT_V",
        (4, 4): "L2_NORMALIZATION",
        (4, 8): "CALL_ONCE",
        (4, 20): "MIRROR_PAD",
        (4, 24): "LEAKY_RELU",
        (4, 28): "DIV",
        (4, 36): "MUL",
        (4, 80): "SOFTMAX",
        (8, 0): "CAST GATHER PACK UNPACK",
        (8, 8): "IF WHILE",
        (8, 52): "SUB",
        (8, 60): "ADD",
        (8, 80): "CONCATENATION",
        (12, 36): "SVDF",
        (16, 4): "VAR_HANDLE",
        (16, 688): "UNIDIRECTIONAL_SEQUENCE_LSTM",
        (20, 88): "TRANSPOSE_CONV",
        (24, 84): "STRIDED_SLICE",
        (28, 80): "CONV_2D DEPTHWISE_CONV_2D",
        (32, 72): "FULLY_CONNECTED",
        (36, 0): "RESHAPE SQUEEZE",
        (40, 0): "L2_POOL_2D",
        (40, 32): "AVERAGE_POOL_2D MAX_POOL_2D",
    }
)
_FIXED_ON_CORTEX_M = _FIXED | _by_label(
    {
        (2, 60): "ADD",
        (3, 36): "BATCH_MATMUL",
        (8, 32): "CONCATENATION",
        (16, 944): "UNIDIRECTIONAL_SEQUENCE_LSTM",
        (32, 64): "CONV_2D DEPTHWISE_CONV_2D",
        (40, 36): "AVERAGE_POOL_2D MAX_POOL_2D",
    }
)
_SIZES_IF_UNKNOWN = (0, 256)
_OPTIONS_WITH_POINTERS = ("FULLY_CONNECTED", "VAR_HANDLE")
_QUANTIZED_STATE = {"ADD_N": 40, "CUMSUM": 36, "LOG_SOFTMAX": 40}
_SOFTMAX_TABLE = 1026
_DECODER = 80  # The largest of the three kinds of decoder takes this much.


def is_known(op: Operator) -> bool:
    return kernel_name(op) in _FIXED


def tensor_bytes(kernels: str) -> int:
    return STRUCT_SIZES[kernels].tensor


def operator_bytes(op: Operator, tensors: Sequence[Tensor], kernels: str) -> int:
    """Return an operator's bytes in the tail, but not those of its tensors or of variables."""
    if kernels == ANY:
        return max(operator_bytes(op, tensors, build) for build in (REFERENCE, DSP, HELIUM))
    options, _, state, prepared = records_of(op, tensors, kernels)
    kept = sum(round_up(size, BUFFER_ALIGNMENT) for size in (state, *prepared))
    return STRUCT_SIZES[kernels].node + options + kept


def records_of(op: Operator, tensors: Sequence[Tensor], build: str) -> OperatorRecords:
    table = _FIXED if build == REFERENCE else _FIXED_ON_CORTEX_M
    options, state = table.get(kernel_name(op), _SIZES_IF_UNKNOWN)
    alignment = 4 if options >= 4 else 1
    if op.kind in _OPTIONS_WITH_POINTERS:
        alignment = STRUCT_SIZES[build].pointer
    prepared = _custom(op, tensors) if op.custom_code else _builtin(op, tensors, build)
    return OperatorRecords(options, alignment, state, prepared)


def _builtin(op: Operator, tensors: Sequence[Tensor], build: str) -> tuple[int, ...]:
    """Return the persistent buffers that a builtin operator's kernel requests as it prepares."""
    data, weights = operand(op.inputs, 0, tensors), operand(op.inputs, 1, tensors)
    is_quantized = data.dtype is not DataType.FLOAT32
    has_sums = build == HELIUM and data.dtype is DataType.INT8
    match op.kind:
        case "CONV_2D" | "TRANSPOSE_CONV":  # Even floats get multipliers and shifts.
            return (4 * extent(weights, 0),) * 2
        case "DEPTHWISE_CONV_2D":
            return (4 * extent(weights, 3),) * 2
        case "FULLY_CONNECTED":
            return (4 * extent(weights, 0),) * (2 * (scale_count(weights) > 1) + has_sums)
        case "SVDF" if has_sums:
            return (4 * extent(weights, 0),)
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if is_quantized and build != REFERENCE:
            cells = extent(operand(op.inputs, 2, tensors), 0)
            return (cells * data.dtype.bits // 2,) * 8  # Each gate has two sums of weights.
        case "SOFTMAX" if data.dtype is DataType.INT16:
            return _SOFTMAX_TABLE, _SOFTMAX_TABLE
        case "ADD_N" | "CUMSUM" | "LOG_SOFTMAX" if is_quantized:
            return (_QUANTIZED_STATE[op.kind],)
        case "DEPTH_TO_SPACE" | "GATHER" | "GATHER_ND" | "L2_POOL_2D" | "SPACE_TO_DEPTH":
            return (_shape_bytes(operand(op.outputs, 0, tensors)),)
        case "EMBEDDING_LOOKUP":
            return _shape_bytes(operand(op.outputs, 0, tensors)), 16
        case "BATCH_MATMUL":  # It keeps a transposed copy of each operand that needs one.
            sizes = [28] if is_quantized else []
            copies = [data] if op.options.get("adj_x") else []
            copies += [] if op.options.get("adj_y") else [weights]
            for copied in copies:
                sizes += STRUCT_SIZES[build].tensor, _shape_bytes(copied), copied.size_bytes
            return *sizes, _shape_bytes(operand(op.outputs, 0, tensors))
    return ()


def _shape_bytes(tensor: Tensor) -> int:
    return 4 + 4 * len(tensor.shape)


def _custom(op: Operator, tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """Return the persistent buffers that a custom operator's kernel requests as it prepares."""
    data = operand(op.inputs, 0, tensors)
    width, item = extent(data, -1), data.dtype.bits // 8
    option = partial(custom_option, op)

    def ring(samples: int) -> int:
        return 40 + 4 * samples

    def for_each_row(length: int, pointers: int, state: int) -> tuple[int, ...]:
        rows = data.elements // max(length, 1)
        return *[8 * rows] * pointers, rows * round_up(state, BUFFER_ALIGNMENT)

    match op.custom_code:
        case "TFLM_DECODE":
            count = len(op.outputs)
            channels = (scale_count(operand(op.outputs, n, tensors)) for n in range(count))
            return 8 * count, *[_DECODER] * count, *(size for size in channels if size > 1)
        case "SignalFilterBank":
            return (8 * (option("num_channels") + 1),)
        case "SignalFilterBankSpectralSubtraction":
            return (4 * option("num_channels"),)
        case "SignalRfft" | "SignalIrfft":
            is_padded = op.custom_code == "SignalIrfft" and data.dtype is DataType.FLOAT32
            return (288 + 16 * is_padded + 5 * item * option("fft_length") // 2,)
        case "SignalStacker":
            frames = option("stacker_left_context") + 1 + option("stacker_right_context")
            return (ring(frames * option("num_channels")),)
        case "SignalDelay":
            return for_each_row(width, 2, ring(width + option("delay_length")))
        case "SignalFramer":
            samples = round_up(option("frame_size"), option("frame_step") or 1)
            return for_each_row(width, 2, ring(samples))
        case "SignalOverlapAdd":
            return for_each_row(width * extent(data, -2), 1, width * item)
    return ()
