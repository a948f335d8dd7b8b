"""This module lowers TOSA's comparisons, choices and logic, its division, and GATHER."""

from __future__ import annotations

from ..arithmetic import require
from ..context import Context
from ..elementwise import emit_binary
from ..indexing import emit_indexed
from ..logic import COMPARISONS, emit_comparison, emit_select
from ..operand import Operand
from .operands import result_of, source_of


def _operands(context: Context) -> list[Operand]:
    inputs = (source_of(context, n) for n in range(len(context.operator.inputs)))
    return [*inputs, result_of(context)]


def lower_bitwise(context: Context) -> None:
    """Lower AND, OR, XOR or NOT, of integers or of booleans."""
    family, kind = context.operator.label.split("_")
    first, *others, result = _operands(context)
    if kind == "NOT":
        kind, others = "XOR", [context.scalar(-1 if family == "BITWISE" else 1, first.dtype)]
    emit_binary(context, kind, first, others[0], result)


def lower_comparison(context: Context) -> None:
    emit_comparison(context, COMPARISONS[context.operator.label], *_operands(context))


def lower_select(context: Context) -> None:
    emit_select(context, *_operands(context))


def lower_division(context: Context) -> None:
    emit_binary(context, "DIVIDE", *_operands(context))


def lower_gather(context: Context) -> None:
    source, indices, result = _operands(context)
    if (listed := context.input_tensor(1)).is_constant:
        values = listed.values()
        require(0 <= values.min() <= values.max() < source.shape[1], "an index is out of range")
    emit_indexed(context, source, 1, indices, 1, result)
