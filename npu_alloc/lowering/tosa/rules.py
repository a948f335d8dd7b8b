"""This module maps each of TOSA's operators to its rule."""

from __future__ import annotations

from ...target.families.family import Feature
from ..rule_table import Groups, RuleTable
from . import convolution, elementwise, logic, movement, reductions, rescales, resize, tables

_GROUPS: Groups = {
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
_OPTIONAL_GROUPS: dict[Feature, Groups] = {
    Feature.LOGIC: {
        "BITWISE_AND BITWISE_OR BITWISE_XOR BITWISE_NOT": logic.lower_bitwise,
        "LOGICAL_AND LOGICAL_OR LOGICAL_XOR LOGICAL_NOT": logic.lower_bitwise,
        "EQUAL GREATER GREATER_EQUAL": logic.lower_comparison,
        "REDUCE_ALL REDUCE_ANY": reductions.lower_extreme,
        "SELECT": logic.lower_select,
        "INTDIV": logic.lower_division,
    },
    Feature.INDEXED_COPIES: {"GATHER": logic.lower_gather},
}
RULES = RuleTable(_GROUPS, _OPTIONAL_GROUPS)
