"""This module gives the rules their operands, which are plain integers of up to 32 bits."""

from __future__ import annotations

from dataclasses import replace

from tflite_frontend.tosa.schema import INT48

from ..arithmetic import Affine, require
from ..context import INT32, Context
from ..operand import Operand

_TOO_WIDE = "the NPU cannot store 48-bit values, so a RESCALE must follow their convolution"


def source_of(context: Context, position: int = 0, zero_point: int = 0) -> Operand:
    require(context.input_tensor(position).dtype is not INT48, _TOO_WIDE)
    return centred(
        context.input(position, quantized=False, wide=(*INT32, *context.plain_types)), zero_point
    )


def result_of(context: Context, zero_point: int = 0) -> Operand:
    tensor = context.tensor(context.first_id + context.operator.outputs[0])
    require(tensor.dtype is not INT48, _TOO_WIDE)
    return centred(context.output(quantized=False, wide=(*INT32, *context.plain_types)), zero_point)


def centred(operand: Operand, zero_point: int) -> Operand:
    return replace(operand, affine=Affine(zero_point=zero_point))


def is_narrow(operand: Operand) -> bool:
    return operand.dtype.bits < 32
