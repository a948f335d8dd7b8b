"""This module maps each kind of operator to its rule. A kind with no rule stays on the CPU."""

from __future__ import annotations

from collections.abc import Callable

from . import activations, convolution, elementwise, movement, pooling, resize, softmax
from .context import Context

_GROUPS: dict[str, Callable[[Context], None]] = {
    "CONV_2D DEPTHWISE_CONV_2D": convolution.lower_convolution,
    "FULLY_CONNECTED": convolution.lower_fully_connected,
    "TRANSPOSE_CONV": convolution.lower_transposed_convolution,
    "AVERAGE_POOL_2D MAX_POOL_2D": pooling.lower_pool,
    "MEAN": pooling.lower_mean,
    "ADD SUB MUL MINIMUM MAXIMUM": elementwise.lower_binary,
    "QUANTIZE RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1": activations.lower_requantise,
    "LOGISTIC TANH": activations.lower_sigmoid,
    "HARD_SWISH": activations.lower_hard_swish,
    "ABS": activations.lower_abs,
    "LEAKY_RELU": activations.lower_leaky_relu,
    "PRELU": activations.lower_prelu,
    "SOFTMAX": softmax.lower_softmax,
    "CONCATENATION PACK": movement.lower_concatenation,
    "SPLIT SPLIT_V UNPACK": movement.lower_split,
    "SLICE": movement.lower_slice,
    "STRIDED_SLICE": movement.lower_strided_slice,
    "TRANSPOSE": movement.lower_transpose,
    "PAD PADV2": movement.lower_pad,
    "RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR": resize.lower_resize,
}
RULES = {kind: rule for kinds, rule in _GROUPS.items() for kind in kinds.split()}
