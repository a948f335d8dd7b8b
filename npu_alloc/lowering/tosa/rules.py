"""This module maps each of TOSA's operators to its rule."""

from __future__ import annotations

from collections.abc import Callable

from tflite_frontend.model.graph import TOSA

from ..context import Context
from . import convolution, elementwise, movement, reductions, rescales, resize, tables

_GROUPS: dict[str, Callable[[Context], None]] = {
    "CONV2D DEPTHWISE_CONV2D": convolution.lower_convolution,
    "CONV3D": convolution.lower_volume_convolution,
    "TRANSPOSE_CONV2D": convolution.lower_transposed_convolution,
    "MATMUL": convolution.lower_matrix_product,
    "AVG_POOL2D MAX_POOL2D": reductions.lower_pool,
    "REDUCE_SUM": reductions.lower_sum,
    "REDUCE_MAX REDUCE_MIN": reductions.lower_extreme,
    "ARGMAX": reductions.lower_arg_max,
    "ADD SUB": elementwise.lower_sum,
    "MUL": elementwise.lower_product,
    "MAXIMUM MINIMUM": elementwise.lower_extreme,
    "ARITHMETIC_RIGHT_SHIFT LOGICAL_LEFT_SHIFT": elementwise.lower_shift,
    "ABS NEGATE CLZ": elementwise.lower_unary,
    "CLAMP": elementwise.lower_clamp,
    "TABLE": tables.lower_table,
    "RESCALE": rescales.lower_rescale,
    "CAST": rescales.lower_cast,
    "CONCAT": movement.lower_concatenation,
    "IDENTITY": movement.lower_identity,
    "PAD": movement.lower_pad,
    "REVERSE": movement.lower_reverse,
    "SLICE": movement.lower_slice,
    "TILE": movement.lower_tile,
    "TRANSPOSE": movement.lower_transpose,
    "RESIZE": resize.lower_resize,
}
RULES = {TOSA + name: rule for names, rule in _GROUPS.items() for name in names.split()}
