"""This module describes TOSA's file format, and the operators of it that an NPU can run."""

from __future__ import annotations

from typing import NamedTuple

from ..model.flatbuffer import layout
from ..model.graph import DataType

MAX_RANK = 6
INT48 = DataType.INT64
"""Sums of 16-bit values have 48 bits in the file, and 64 in our records."""

# Both lists are in the order of their codes, from 1.
TYPES = "bool int4 int8 int16 int32 int48 fp32 fp16 bf16 shape fp8e4m3 fp8e5m2"
OPERATORS = """ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D
TRANSPOSE_CONV2D CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR
BITWISE_XOR INTDIV LOGICAL_AND LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM
MINIMUM MUL POW SUB TABLE ABS BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL
RSQRT SIN SELECT EQUAL GREATER GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN
REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST
RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP VARIABLE VARIABLE_WRITE VARIABLE_READ
CONST_SHAPE"""
TYPE_NAMES = dict(enumerate(TYPES.split(), 1))
OPERATOR_NAMES = dict(enumerate(OPERATORS.split(), 1))
NEAREST, BILINEAR = 1, 2
SINGLE_ROUND, DOUBLE_ROUND = 1, 3


class Form(NamedTuple):
    """A `Form` says what an operator takes."""

    types: str
    """Each word gives the bits of the first input and of the output that go together. A boolean
    has 1."""
    tensors: int | None = 1
    """The first so many operands are tensors. None stands for any number."""
    parameters: str = ""
    """These constant operands follow the tensors."""
    attributes: str = ""
    """These are the first fields of its table of attributes."""


_NARROW, _ANY, _SUMS = "8>8 16>16", "8>8 16>16 32>32", "8>32 16>48"
_MOVED = f"{_ANY} 1>1"
_ENDS, _WEIGHTED = "input_zp output_zp", "input_zp weight_zp"
_WINDOW = "kernel:[i] stride:[i] pad:[i]"
_GROUPS = {
    "CONV2D CONV3D DEPTHWISE_CONV2D": Form(
        _SUMS, 3, _WEIGHTED, "pad:[i] stride:[i] dilation:[i] local_bound:? acc_type:I"
    ),
    "TRANSPOSE_CONV2D": Form(
        _SUMS, 3, _WEIGHTED, "out_pad:[i] stride:[i] local_bound:? acc_type:I"
    ),
    "MATMUL": Form(_SUMS, 2, "a_zp b_zp"),
    "AVG_POOL2D": Form(_NARROW, 1, _ENDS, f"{_WINDOW} acc_type:I"),
    "MAX_POOL2D": Form(_NARROW, attributes=f"{_WINDOW} nan_mode:I"),
    "ARGMAX": Form("8>32 16>32", attributes="axis:i nan_mode:I"),
    "CLAMP": Form(_NARROW, attributes="min_val:[B] max_val:[B] nan_mode:I"),
    "ADD SUB": Form("32>32", 2),
    "MAXIMUM MINIMUM": Form("32>32", 2, attributes="nan_mode:I"),
    "MUL": Form("8>32 16>32 32>32", 2, "shift"),
    "ARITHMETIC_RIGHT_SHIFT": Form(_ANY, 2, attributes="round:?"),
    "LOGICAL_LEFT_SHIFT": Form(_ANY, 2),
    "BITWISE_AND BITWISE_OR BITWISE_XOR": Form(_ANY, 2),
    "BITWISE_NOT": Form(_ANY),
    "LOGICAL_AND LOGICAL_OR LOGICAL_XOR": Form("1>1", 2),
    "LOGICAL_NOT": Form("1>1"),
    "EQUAL GREATER GREATER_EQUAL": Form("32>1", 2),
    "SELECT": Form("1>1 1>8 1>16 1>32", 3),
    "INTDIV": Form("32>32", 2),
    "GATHER": Form(_ANY, 2),
    "REDUCE_ALL REDUCE_ANY": Form("1>1", attributes="axis:i"),
    "TABLE": Form("8>8 16>32", 2),
    "ABS CLZ": Form("32>32"),
    "NEGATE": Form(_ANY, 1, _ENDS),
    "REDUCE_MAX REDUCE_MIN": Form(_ANY, attributes="axis:i nan_mode:I"),
    "REDUCE_SUM": Form("32>32", attributes="axis:i"),
    "CONCAT": Form(_MOVED, None, attributes="axis:i"),
    "PAD": Form(_MOVED, 1, "padding pad_const"),
    "RESHAPE": Form(f"{_MOVED} 48>48", 1, "shape"),
    "REVERSE": Form(_MOVED, attributes="axis:i"),
    "SLICE": Form(_MOVED, 1, "start size"),
    "TILE": Form(_MOVED, 1, "multiples"),
    "TRANSPOSE": Form(f"{_MOVED} 48>48", attributes="perms:[i]"),
    "RESIZE": Form(f"{_NARROW} {_SUMS}", 1, "scale offset border", "mode:I"),
    "CAST": Form("8>16 8>32 16>8 16>32 32>8 32>16 1>8 1>16 1>32 8>1 16>1 32>1"),
    "RESCALE": Form(
        " ".join(f"{a}>{b}" for a in (8, 16, 32, 48) for b in (8, 16, 32)),
        1,
        f"multiplier shift {_ENDS}",
        "scale32:? rounding_mode:I per_channel:? input_unsigned:? output_unsigned:?",
    ),
    "IDENTITY": Form(f"{_MOVED} 48>48"),
}
FORMS = {name: form for names, form in _GROUPS.items() for name in names.split()}
SINGLE_VALUES = ("input_zp", "output_zp", "weight_zp", "a_zp", "b_zp", "pad_const")
"""These parameters have one value each."""

LAYOUTS = {
    "Model": layout("Version:Version Regions:[Region]"),
    "Version": layout("Major:i Minor:i Patch:i Draft:?"),
    "Region": layout("Name:[B] Blocks:[SubGraph]"),
    "SubGraph": layout(
        "Name:[B] Operators:[Operator] Tensors:[Tensor] Inputs:[Text] Outputs:[Text] Shapes:[Shape]"
    ),
    "Operator": layout("Code:I AttributeType:B Attribute:Other Inputs:[Text] Outputs:[Text]"),
    "Tensor": layout(
        "Name:[B] Shape:[i] Type:I Data:[B] IsVariable:? IsUnranked:? VariableName:[B] Offset:Q"
    ),
    "Shape": layout("Name:[B] Rank:I Data:[B]"),
    "Other": {},
    **{name: layout(form.attributes) for name, form in FORMS.items()},
}


def bits_of(dtype: DataType) -> int:
    return {INT48: 48, DataType.BOOL: 1}.get(dtype, dtype.bits)
