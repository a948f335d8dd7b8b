"""This module works out what the reference's elementwise float kernels give, in single precision.

The arithmetic kernels round as IEEE 754 says, so they give the same on any processor. The others
call a C library, whose last bits can differ. So each value is carried three times: as it is, and
with each such result a little too low and a little too high.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tflite_frontend.model.graph import Operator

from .operand import ACTIVATION_RANGES
from .tables import Reals

_DOUBT = 2.0**-21 * np.array([[0], [-1], [1]])

_EXACT: dict[str, Callable[..., Any]] = {
    "ABS": np.abs,
    "ADD": np.add,
    "CEIL": np.ceil,
    "DIV": np.divide,
    "FLOOR": np.floor,
    "MAXIMUM": np.maximum,
    "MINIMUM": np.minimum,
    "MUL": np.multiply,
    "NEG": np.negative,
    "ROUND": np.rint,
    "RSQRT": lambda x: np.float32(1) / np.sqrt(x),
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "SQUARED_DIFFERENCE": lambda x, y: np.square(x - y),
    "SUB": np.subtract,
}
_NEARLY: dict[str, Callable[..., Any]] = {
    "COS": np.cos,
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "GELU": lambda x: x / 2 * np.vectorize(math.erfc)(-x * math.sqrt(0.5)),
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOG": np.log,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "POW": np.power,
    "SIN": np.sin,
    "TANH": np.tanh,
}
_NEAR_ONE = ("ELU", "GELU", "HARD_SWISH")  # These subtract numbers near 1, and lose more bits.
_BINARY = ("ADD", "DIV", "MAXIMUM", "MINIMUM", "MUL", "POW", "SQUARED_DIFFERENCE", "SUB")
KINDS = frozenset({*_EXACT, *_NEARLY, *ACTIVATION_RANGES, "LEAKY_RELU"} - {"NONE"})


def apply(op: Operator, operands: Sequence[Reals]) -> Reals | None:
    """Return the results of an operator of one of the `KINDS`, or None if it has a form that is not
    known here. The last two axes are the three versions of each value, and the values."""
    activation = op.options.get("fused_activation_function", "NONE")
    is_known = activation in ACTIVATION_RANGES and not op.options.get("approximate")
    if not is_known or op.opaque_options or len(operands) != 1 + (op.kind in _BINARY):
        return None
    values = operands[0]
    if op.kind in _EXACT:
        values = _EXACT[op.kind](*operands)
    elif op.kind in _NEARLY:
        precise = _NEARLY[op.kind](*(operand.astype(float) for operand in operands))
        values = (precise + _DOUBT * (np.abs(precise) + (op.kind in _NEAR_ONE))).astype(np.float32)
    elif op.kind == "LEAKY_RELU":
        values = np.where(values > 0, values, values * np.float32(op.options.get("alpha", 0)))
    else:
        activation = op.kind
    return np.asarray(np.clip(values, *ACTIVATION_RANGES[activation]), np.float32)
