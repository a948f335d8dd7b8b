"""This module replaces some passes of a program by other operations that give the same values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from tflite_frontend.ir.operations import Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program, with_bodies
from tflite_frontend.model.graph import Operator, Tensor

from ..target.families.family import Feature
from .arithmetic import Affine, Unsupported
from .context import Context
from .operand import Operand


def relowered(
    program: Program,
    features: Collection[Feature],
    passes: Iterable[Pass],
    emit: Callable[[Context, Operation], None],
) -> Program:
    """Return the program with what `emit` makes of each of those passes, or the same object if it
    raises `Unsupported` for all of them."""
    tensors = list(program.tensors)
    replacements: dict[Pass, list[Pass]] = {}
    for item in dict.fromkeys(passes):
        context = Context(
            Operator(item.operation.kind, (), ()), item.name, tensors, 0, {}, features
        )
        try:
            emit(context, item.operation)
        except Unsupported:
            continue
        tensors += context.new_tensors
        count = len(context.operations)
        replacements[item] = [
            replace(item, name=f"{item.name} [{number}/{count} {part.kind}]", operation=part)
            for number, part in enumerate(context.operations, 1)
        ]
    if not replacements:
        return program
    bodies = [[p for old in body for p in replacements.get(old, [old])] for body in program.bodies]
    return with_bodies(replace(program, tensors=tuple(tensors)), bodies)


def operand_of(view: View, tensors: Sequence[Tensor], affine: Affine) -> Operand:
    dtype, strides = tensors[view.tensor].dtype, (view.row_stride, view.column_stride, 1)
    return Operand(view.tensor, dtype, affine, view.shape, strides, view.offset)
