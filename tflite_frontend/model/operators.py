"""This module tabulates what planning needs to know about each kind of operator.

It covers the model's operators and the primitives that a target lowers them to. A kind
that is not listed needs all of its input, is no view and never runs in place.
"""

from __future__ import annotations

from enum import Enum, auto

from .frozen import frozen
from .graph import DataType, Operator


class Rows(Enum):
    """`Rows` says which input rows an output row needs."""

    SAME = auto()  # A row needs the same row, or the only row of a broadcast input.
    WINDOW = auto()  # A row needs the rows under the kernel.
    ALL = auto()


@frozen
class Traits:
    rows: Rows = Rows.ALL
    is_view: bool = False
    """The output is the first input's bytes under another shape."""
    is_elementwise: bool = False
    """Each output element needs only the input elements at its own place, so an accelerator
    may write it over them."""
    cpu_in_place: frozenset[tuple[DataType, DataType]] = frozenset()
    """TFLite Micro's reference and CMSIS-NN kernels both run in place for these pairs of input and
    output types."""
    takes_padding: bool = False
    """The operator's own padding counts as real zero, so a PAD in front can be folded into it."""
    may_take_scratch: bool = True
    """Some kernel for the operator might ask TFLite Micro for scratch bytes in the arena."""


_INT8 = frozenset({(DataType.INT8, DataType.INT8)})
_COMMON = _INT8 | {(dtype, dtype) for dtype in (DataType.INT16, DataType.FLOAT32)}
_TO_INT8 = _INT8 | {(DataType.FLOAT32, DataType.INT8)}

_GROUPS = {
    "RESHAPE SQUEEZE EXPAND_DIMS tosa.RESHAPE": Traits(is_view=True, may_take_scratch=False),
    "CAST DEQUANTIZE": Traits(may_take_scratch=False),
    "CONV_2D DEPTHWISE_CONV_2D": Traits(Rows.WINDOW, takes_padding=True),
    "AVERAGE_POOL_2D MAX_POOL_2D RESAMPLE": Traits(Rows.WINDOW),
    "ADD SUB MUL MINIMUM MAXIMUM": Traits(Rows.SAME, is_elementwise=True, cpu_in_place=_COMMON),
    "RELU RELU6 LEAKY_RELU HARD_SWISH LOGISTIC TANH": Traits(
        Rows.SAME, is_elementwise=True, cpu_in_place=_INT8
    ),
    "QUANTIZE": Traits(
        Rows.SAME, is_elementwise=True, cpu_in_place=_TO_INT8, may_take_scratch=False
    ),
    "ABS COPY SHIFT_LEFT SHIFT_RIGHT COUNT_LEADING_ZEROS": Traits(Rows.SAME, is_elementwise=True),
    "DIVIDE AND OR XOR AND_NOT IS_EQUAL IS_UNEQUAL IS_GREATER IS_AT_LEAST": Traits(
        Rows.SAME, is_elementwise=True
    ),
    "SUM_OVER_DEPTH ACCUMULATE RECEIVE MATRIX_PRODUCT TRANSPOSING_COPY": Traits(Rows.SAME),
    "SOFTMAX": Traits(cpu_in_place=_COMMON),
}
_TRAITS = {kind: traits for kinds, traits in _GROUPS.items() for kind in kinds.split()}
_UNLISTED = Traits()


def traits(kind: str) -> Traits:
    return _TRAITS.get(kind, _UNLISTED)


def callees(op: Operator) -> tuple[int, ...]:
    """Return the subgraphs that an operator runs: then before else, condition before body."""
    endings = "subgraph_index", "subgraph"
    return tuple(index for name, index in op.options.items() if name.endswith(endings))
