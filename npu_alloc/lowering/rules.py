"""This module maps each kind of operator to its rule. A kind with no rule stays on the CPU."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tflite_frontend.model.graph import TOSA

from ..target.families.family import Feature
from . import (
    activations,
    arg_max,
    convolution,
    elementwise,
    functions,
    gathering,
    indexing,
    layers,
    logic,
    matrices,
    movement,
    pooling,
    recurrent,
    reductions,
    resize,
    roots,
    softmax,
)
from .context import Context
from .epilogues import find_epilogue
from .rule_table import Groups, Rule, RuleTable

_GROUPS: Groups = {
    "CONV_2D DEPTHWISE_CONV_2D": convolution.lower_convolution,
    "TRANSPOSE_CONV": layers.lower_transposed_convolution,
    "FULLY_CONNECTED": matrices.lower_fully_connected,
    "BATCH_MATMUL": matrices.lower_batch_matmul,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": recurrent.lower_lstm,
    "AVERAGE_POOL_2D MAX_POOL_2D": pooling.lower_pool,
    "MEAN SUM": reductions.lower_sum,
    "REDUCE_MAX REDUCE_MIN": reductions.lower_extreme,
    "ARG_MAX ARG_MIN": arg_max.lower_arg_max,
    "ADD SUB MUL MINIMUM MAXIMUM": elementwise.lower_binary,
    "SQUARED_DIFFERENCE": elementwise.lower_squared_difference,
    "QUANTIZE RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1": activations.lower_requantise,
    "LOGISTIC TANH": activations.lower_sigmoid,
    "HARD_SWISH": activations.lower_hard_swish,
    "ABS": activations.lower_abs,
    "NEG": activations.lower_negation,
    "LEAKY_RELU": activations.lower_leaky_relu,
    "PRELU": activations.lower_prelu,
    "COS ELU EXP GELU LOG SIN SQUARE": functions.lower_function,
    "RSQRT": roots.lower_inverse_root,
    "SQRT": roots.lower_root,
    "SOFTMAX": softmax.lower_softmax,
    "CONCATENATION PACK": movement.lower_concatenation,
    "SPLIT SPLIT_V UNPACK": movement.lower_split,
    "SLICE": movement.lower_slice,
    "STRIDED_SLICE": movement.lower_strided_slice,
    "TRANSPOSE": movement.lower_transpose,
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": movement.lower_depth_and_space,
    "TILE": movement.lower_tile,
    "PAD PADV2": movement.lower_pad,
    "GATHER": indexing.lower_gather,
    "MIRROR_PAD": gathering.lower_mirror_pad,
    "REVERSE_V2": gathering.lower_reverse,
    "RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR": resize.lower_resize,
}
_OPTIONAL_GROUPS: dict[Feature, Groups] = {
    Feature.LOGIC: {
        "EQUAL NOT_EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL": logic.lower_comparison,
        "LOGICAL_AND LOGICAL_OR LOGICAL_NOT": logic.lower_logic,
        "REDUCE_ALL REDUCE_ANY": reductions.lower_extreme,
        "SELECT SELECT_V2": logic.lower_select,
        "CAST": logic.lower_cast,
        "DIV": logic.lower_division,
    },
    Feature.INDEXED_COPIES: {"SCATTER_ND": indexing.lower_scatter},
}
RULES = RuleTable(_GROUPS, _OPTIONAL_GROUPS)


def rule_for(kind: str, features: Collection[Feature]) -> Rule | None:
    if kind.startswith(TOSA):
        from .tosa import rules  # A TFLite model should not pay for this import.

        return rules.RULES.find(kind.removeprefix(TOSA), features)
    return RULES.find(kind, features)


def apply_rules(context: Context) -> None:
    """Apply the operator's rule. One with an epilogue is two operators, each with its own rule."""
    op, first = context.operator, context.first_id
    epilogue = find_epilogue(op, lambda index: context.tensor(first + index))
    if epilogue is None:
        rule = rule_for(op.kind, context.features)
        assert rule
        rule(context)
        return
    plain, last = epilogue.operators(op, context.add(epilogue.between).tensor - first)
    apply_rules(replace(context, operator=plain))
    apply_rules(replace(context, operator=last, pad=None))
    context.faults.append(epilogue.fault)
