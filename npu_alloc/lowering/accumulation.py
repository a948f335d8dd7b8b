"""This module rewrites operations that reduce all rows to one into running sums.

Examples are a global average, a mean, and a fully connected layer on a flattened image. Each row,
or each few rows, gives a 32-bit partial sum. The sums are added as they arrive, and the total is
scaled once, so the result is the same bit for bit and the input can be a rolling buffer. That takes
more kernels, so the scheduler is offered both forms.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Engine, KernelWindow, Operation, Slide, frame_of
from tflite_frontend.ir.program import Program
from tflite_frontend.model.graph import DataType, Tensor

from ..target.families.family import Feature
from .arithmetic import Arithmetic, Rescale, require
from .context import Context
from .convolution import convolve, uniform_records
from .operand import Operand
from .parameters import Weights
from .pooling import MOST_AVERAGED
from .relowering import operand_of, relowered

MOST_PARTS = 32
"""This many partial sums still fit in one cascade with the passes that make their rows."""


def with_running_sums(program: Program, least_bytes: int, features: Collection[Feature]) -> Program:
    """Return the program with running sums over tensors of `least_bytes` or more that the NPU
    makes. Return the same object if there are none."""
    on_npu = [item for item in program.passes if item.operation.engine is Engine.NPU]
    made = {view.tensor for item in on_npu for view in item.operation.writes}

    def is_worth_it(operation: Operation) -> bool:
        source, makes_one_row = operation.reads[0].tensor, operation.writes[0].shape[0] == 1
        return (
            makes_one_row and source in made and program.tensors[source].size_bytes >= least_bytes
        )

    passes = (item for item in on_npu if item.operation.window and is_worth_it(item.operation))
    return relowered(program, features, passes, _emit_running_sum)


def _emit_running_sum(context: Context, operation: Operation) -> None:
    """Emit `operation` as partial sums and their total, or raise `Unsupported`."""
    window, arithmetic, tensors = operation.window, operation.arithmetic, context.tensors
    assert window and isinstance(arithmetic, Arithmetic)
    is_plain = not (window.upscale or window.is_padded or window.rows.dilation > 1)
    require(is_plain and operation.table is None, "it does more than sum and scale")
    require(arithmetic.clamp, "it is a partial sum already")
    source = operand_of(operation.reads[0], tensors, arithmetic.inputs[0])
    result = operand_of(operation.writes[0], tensors, arithmetic.output)
    kind, weights, records = _as_convolution(operation, tensors)
    tensor = tensors[source.tensor]
    if kind == "CONV_2D" and source.shape == (1, 1, tensor.elements):  # The image is flattened.
        rows = frame_of(tensor.shape)[0]
        shape = rows, 1, tensor.elements // rows
        source = Operand.whole(source.tensor, source.dtype, source.affine, shape)
        weights = weights.reshape(len(weights), rows, 1, -1)
    source = source[: weights.shape[1]]
    biases, multipliers, shifts = records.T
    bounds = np.abs(weights).sum((1, 2, 3), np.int64) * source.largest + np.abs(biases)
    require(source.shape[0] > 1 and bounds.max() < 1 << 31, "its sum could overflow 32 bits")
    require(len(set(shifts)) == 1 and multipliers.max() < 1 << 31, "its channels scale unalike")

    parts = _partial_sums(context, kind, source, weights, window.columns, result.shape[1])
    add_up(context, parts, records, result, rounding=arithmetic.rounding, clamp=arithmetic.clamp)


def add_up(
    context: Context, parts: Operand, records: NDArray[np.int64], result: Operand, **fields: Any
) -> None:
    """Sum the rows of `parts`, and scale the total by records that all have one shift."""
    biases, multipliers, shifts = records.T
    total = context.temporary("total", result.shape, DataType.INT32)
    running = replace(total, shape=parts.shape, strides=(0, *total.strides[1:]))
    context.emit("ACCUMULATE", [parts, _per_channel(context, "bias", biases)], running)
    # A 32-bit operation gets only the shift of a rescale, so the multiplier is an operand.
    operands = [total, _per_channel(context, "multiplier", multipliers)]
    context.emit("MUL", operands, result, rescale=Rescale(1, int(shifts[0])), **fields)


def _as_convolution(
    operation: Operation, tensors: Sequence[Tensor]
) -> tuple[str, Weights, NDArray[np.int64]]:
    """Return the kind, weights and scale records of a convolution that equals `operation`."""
    if operation.weights is not None and operation.scales is not None:
        weights, scales = tensors[operation.weights], tensors[operation.scales]
        return operation.kind, weights.values(), scales.values()
    assert operation.window
    channels = operation.writes[0].shape[2]
    rows, columns = operation.window.rows.size, operation.window.columns.size
    count = operation.window.taps
    require(operation.kind == "AVERAGE_POOL_2D" and count <= MOST_AVERAGED, "it is no sum")
    arithmetic = operation.arithmetic
    assert isinstance(arithmetic, Arithmetic)
    records = uniform_records(channels, arithmetic.rescale or Rescale.reciprocal(count, bits=31))
    return "DEPTHWISE_CONV_2D", np.ones((channels, rows, columns, 1), np.int16), records


def _partial_sums(
    context: Context, kind: str, source: Operand, weights: Weights, columns: Slide, width: int
) -> Operand:
    """Emit the sums of the source's rows. One operation does it if all rows have equal weights."""
    rows, channels = source.shape[0], len(weights)
    is_uniform = bool((weights == weights[:, :1]).all())
    height = 1 if is_uniform else -(-rows // MOST_PARTS)
    tops = range(0, rows, height)
    parts = context.temporary("parts", (len(tops), width, channels), DataType.INT32)
    records = uniform_records(channels, Rescale())

    def emit_sums(inputs: Operand, outputs: Operand, kernel: Weights) -> None:
        window = KernelWindow(Slide(kernel.shape[1]), columns)
        convolve(context, kind, inputs.as_batch(), outputs.as_batch(), window, kernel, records)

    if is_uniform:
        emit_sums(source, parts, weights[:, :1])
    else:
        for n, top in enumerate(tops):
            emit_sums(source[top : top + height], parts[n : n + 1], weights[:, top : top + height])
    return parts


def _per_channel(context: Context, label: str, values: NDArray[np.int64]) -> Operand:
    """Return a constant with a value for each channel, or with one value if all are equal."""
    distinct = values[:1] if len(set(values)) == 1 else values
    return context.constant(label, distinct.reshape(1, 1, -1), DataType.INT32)
