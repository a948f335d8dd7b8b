"""This module sizes the scratch buffers that TFLite Micro's kernels ask for.

The reference kernels' are the requests seen on the `tflite_micro` wheel, version
0.dev20261023182759. CMSIS-NN's follow its source at 4ab83cc, and where compilers differ they are
the larger. For int4 weights and BATCH_MATMUL it gets allowances. `firmware_scratch` has the
requests seen on Arm's Cortex-M55 firmware, release 26.03, whose runtime is older and asks for less.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from tflite_frontend.model.graph import DataType, Operator, Tensor

from ...support.sizes import round_up
from .builds import ANY, DSP, HELIUM, REFERENCE
from .operands import custom_option, extent, kernel_name, operand, scale_count
from .records import STRUCT_SIZES

_INT4, _INT8, _INT16 = DataType.INT4, DataType.INT8, DataType.INT16
_HELIUM_DEPTHWISE_PER_TAP = 496


def scratch_buffers(op: Operator, tensors: Sequence[Tensor], kernels: str) -> tuple[int, ...]:
    """Return an operator's scratch sizes in order of request. The runtime rounds each up to 16."""
    if kernels == ANY:
        builds = (scratch_buffers(op, tensors, build) for build in (REFERENCE, DSP, HELIUM))
        return tuple(map(max, zip_longest(*builds, fillvalue=0)))
    if kernels != REFERENCE and (sizes := _cmsis_nn(op, tensors, kernels)):
        return sizes
    return _portable(op, tensors, STRUCT_SIZES[kernels].pointer)


def firmware_scratch(op: Operator, tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """Return the scratch sizes on Arm's firmware: at most Helium's, but they can pack worse."""
    sizes = scratch_buffers(op, tensors, HELIUM)
    data, weights = operand(op.inputs, 0, tensors), operand(op.inputs, 1, tensors)
    match op.kind:
        case "MEAN" | "SUM":
            return sizes[:-2]
        case "FULLY_CONNECTED" if weights.dtype is _INT4:
            return ()
        case "CONV_2D" | "DEPTHWISE_CONV_2D" if weights.dtype is _INT4:
            return sizes[:-1]
        case "DEPTHWISE_CONV_2D" if data.dtype is _INT16:
            return ()
        case "UNIDIRECTIONAL_SEQUENCE_LSTM" if data.dtype is not DataType.FLOAT32:
            return sizes[:3]
        case "BATCH_MATMUL" if sizes:
            return (4 * extent(operand(op.outputs, 0, tensors), -1),)
    return sizes


def _portable(op: Operator, tensors: Sequence[Tensor], pointer: int) -> tuple[int, ...]:
    """Return the scratch sizes that the reference kernel asks for."""
    data, second = operand(op.inputs, 0, tensors), operand(op.inputs, 1, tensors)
    result = operand(op.outputs, 0, tensors)
    is_quantized = result.dtype in (_INT8, _INT16)
    match kernel_name(op):
        case "CONV_2D" | "DEPTHWISE_CONV_2D" | "FULLY_CONNECTED" if second.dtype is _INT4:
            return (second.elements,)
        case "TRANSPOSE_CONV" if result.dtype is _INT8:
            return (4 * result.elements,)
        case "TRANSPOSE_CONV" if result.dtype is _INT16:
            sums, bias = 8 * result.elements, operand(op.inputs, 3, tensors)
            return (sums, 8 * bias.elements) if bias.dtype is _INT16 else (sums,)
        case "MEAN" | "SUM" if is_quantized:
            return 4 * result.elements, 4 * len(data.shape), 4 * second.elements
        case "MEAN" | "SUM" | "REDUCE_ALL" | "REDUCE_MAX" | "REDUCE_MIN":
            return 4 * len(data.shape), 4 * second.elements
        case "MIRROR_PAD":
            return (4 * len(data.shape),) * 2
        case "ADD_N":
            return (pointer * len(op.inputs),)
        case "SVDF":
            sums = 4 * extent(data, 0) * extent(second, 0)
            return (sums, 4 * result.elements) if is_quantized else (sums,)
        case "UNIDIRECTIONAL_SEQUENCE_LSTM":
            return (operand(op.inputs, 19, tensors).size_bytes,) * 4
        case "SignalRfft":
            return (custom_option(op, "fft_length") * data.dtype.bits // 8,)
        case "TFLite_Detection_PostProcess":
            boxes, scores = extent(data, 1), extent(second, 2)
            most, classes = custom_option(op, "max_detections"), custom_option(op, "num_classes")
            words = (4, scores, 1, 1, most, most, 1, most, max(classes, most), min(boxes, most))
            return boxes, *(4 * count * boxes for count in words)
        case "ethos-u":  # It lists the address and the size of each operand.
            count = len(op.inputs) + len(op.outputs)
            return 8 * count, pointer * count
    return ()


def _cmsis_nn(op: Operator, tensors: Sequence[Tensor], build: str) -> tuple[int, ...]:
    """Return CMSIS-NN's scratch sizes, or () if it asks for no more than the reference kernel."""
    data = operand(op.inputs, 2 if op.kind == "TRANSPOSE_CONV" else 0, tensors)
    if data.dtype is not _INT8 and data.dtype is not _INT16:
        return ()
    weights, size = operand(op.inputs, 1, tensors), 0
    match op.kind:
        case "CONV_2D":
            size = _convolution(op, data, weights, build)
        case "DEPTHWISE_CONV_2D":
            size = _depthwise(op, data, weights, build)
        case "TRANSPOSE_CONV" if data.dtype is _INT8:
            return _transposed(op, data, weights, build)
        case "AVERAGE_POOL_2D" if build == DSP:
            size = 4 * extent(data, -1)
        case "BATCH_MATMUL" if build == HELIUM and data.dtype is _INT8:
            size = 4 * max(extent(weights, -1), extent(weights, -2))
        case "FULLY_CONNECTED" if data.dtype is _INT8 and scale_count(weights) <= 1:
            if len(operand(op.outputs, 0, tensors).shape) > 2 and extent(weights, -1) % 4 == 0:
                size = 8 * extent(weights, 0)  # It runs as a 1x1 convolution.
    unpacked = (weights.elements,) if weights.dtype is _INT4 else ()
    return (size, *unpacked) if size else ()


def _taps(weights: Tensor) -> int:
    return extent(weights, 1) * extent(weights, 2)


def _exceeds(op: Operator, limit: int, *options: str) -> bool:
    return any(op.options.get(name, 1) > limit for name in options)


def _is_dilated(op: Operator) -> bool:
    return _exceeds(op, 1, "dilation_h_factor", "dilation_w_factor")


def _im2col_bytes(values: int, build: str) -> int:
    """Return the bytes of an im2col buffer, which holds a few int8 windows of `values` each."""
    return 4 * round_up(values, 16 if build == HELIUM else 4)


def _convolution(op: Operator, data: Tensor, weights: Tensor, build: str) -> int:
    depth, group_depth, taps = extent(data, 3), extent(weights, 3), _taps(weights)
    if data.dtype is _INT16:
        return 8 * round_up(taps * depth, 8) if build == HELIUM else 4 * taps * depth
    if taps == 1 and not _is_dilated(op) and group_depth == depth:
        return 0 if build == HELIUM or _exceeds(op, 1, "stride_h", "stride_w") else 4 * depth
    if build == HELIUM and group_depth == depth and (columns := _row_ends(op, data, weights)):
        return columns * depth
    return _im2col_bytes(taps * depth, build)


def _row_ends(op: Operator, data: Tensor, weights: Tensor) -> int:
    """Return the columns that the 1xN convolution copies a padded end into, or 0 if unused."""
    stride = max(op.options.get("stride_w", 1), 1)
    size, width = extent(data, 2), extent(weights, 2)
    is_one_row = extent(data, 1) == extent(weights, 1) == 1
    if not is_one_row or _exceeds(op, 1, "dilation_w_factor") or stride * extent(data, 3) % 4:
        return 0
    outputs = -(-(size if op.options.get("padding") == "SAME" else size - width + 1) // stride)
    total = (outputs - 1) * stride + width - size
    left, odd = max(total, 0) // 2, total % 2 if total > 0 else -(total % 2)
    on_left, on_right = (max(-(-n // stride), 1) if n else 0 for n in (left, left + odd))
    if on_left + on_right > outputs:
        return 0
    return max(width + left, width - 1 + (on_right if odd else left))


def _depthwise(op: Operator, data: Tensor, weights: Tensor, build: str) -> int:
    depth, channels, taps = extent(data, 3), extent(weights, 3), _taps(weights)
    if depth != channels:
        is_convolution = build == HELIUM and depth == 1 and data.dtype is _INT8
        is_pointwise = taps == 1 and not _is_dilated(op)
        columns = 0 if is_pointwise else _im2col_bytes(taps, build)
        return columns + taps * channels if is_convolution else 0
    if data.dtype is _INT16:
        return 8 * taps * depth + 8 if build == HELIUM else 2 * taps * depth
    if extent(data, 0) != 1 or _is_dilated(op):
        return 0
    if build == HELIUM:
        return _HELIUM_DEPTHWISE_PER_TAP * taps
    return 0 if weights.shape[1:3] == (3, 3) and weights.dtype is _INT8 else 2 * taps * depth


def _transposed(op: Operator, data: Tensor, weights: Tensor, build: str) -> tuple[int, ...]:
    depth = extent(data, 3)
    if depth > 16 and not _exceeds(op, 2, "stride_h", "stride_w"):
        return _im2col_bytes(_taps(weights) * depth, build), weights.elements
    down, across = (max(op.options.get(name, 1), 1) for name in ("stride_h", "stride_w"))
    # CMSIS-NN does compare the kernel's width with the vertical stride. It asks for its second
    # buffer even when that is empty, and the request takes room of its own.
    width = max(extent(data, 2) - 1, 0) * across + max(extent(weights, 2), down)
    return (4 * extent(weights, 0) * max(extent(weights, 1), down) * width, 0)
