"""This module lowers an LSTM, step by step in time, to dense layers and int16 arithmetic.

It follows TFLite Micro's kernel. The state stays in the operator's two variable tensors, where the
next run finds it. Sequences and gates go one at a time, so that only three vectors are ever needed.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType

from .activations import UNIT_RANGE, emit_sigmoid_16
from .arithmetic import Affine, Rescale, require
from .context import Context, require_same_type
from .copying import copy
from .matrices import Dense, dense_layer
from .operand import Operand
from .parameters import read_weights

_GATES = ("input", "forget", "cell", "output")
# These are the positions of the operator's inputs. The first three start a series of four gates.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
_EXTRAS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "normalised gates": (20, 21, 22, 23)}
_GATE_RANGE = Affine(1 / 4096)
_MOST_OPERATIONS = 1 << 15
_CELL_EXPONENTS = range(-15, -7)


@frozen
class _Gate:
    name: str
    from_input: Dense
    from_hidden: Dense


def lower_lstm(context: Context) -> None:
    context = replace(context, most_operations=_MOST_OPERATIONS)
    _require_plain_form(context)
    source, result = context.input(), context.output()
    hidden, cell = context.input(_HIDDEN), context.input(_CELL)
    require_same_type(source, result, hidden)
    require(source.dtype is not DataType.UINT8, "the reference kernels have no uint8 form of it")
    require(
        len(source.shape) == len(result.shape) == 3, "its input and output must have three axes"
    )
    units = math.prod(cell.shape[-1:])
    # The kernel copies the state to its output, whatever the quantisation of that.
    result = replace(result, affine=hidden.affine).reshape(*source.shape[:2], units)
    if context.option("time_major", False):
        source, result = source.transpose((1, 0, 2)), result.transpose((1, 0, 2))
    batch, steps, _ = result.shape
    hidden, cell = (state.reshape(batch, 1, units) for state in (hidden, cell))
    for n in range(batch):
        inputs, outputs, last = source[n : n + 1], result[n : n + 1], hidden[n : n + 1]
        lstm = _Cell(context, inputs, last, cell[n : n + 1])
        for step in range(steps):
            now = outputs.along(1, step, step + 1)
            lstm.emit_step(f"step_{n * steps + step}", inputs.along(1, step, step + 1), last, now)
            last = now
        copy(context, last.raw(), hidden[n : n + 1].raw())


def _require_plain_form(context: Context) -> None:
    for name, positions in _EXTRAS.items():
        require(not any(map(context.has_input, positions)), f"it has {name}")
    require(context.has_input(_INPUT_WEIGHTS), "it has no input gate")
    require(context.option("fused_activation_function") == "TANH", "its activation is not TANH")
    hidden, cell = context.input_tensor(_HIDDEN), context.input_tensor(_CELL)
    require(hidden.is_variable and cell.is_variable, "its state is not marked as variable")
    require(cell.dtype is DataType.INT16, "its cell state is not int16")


class _Cell:
    def __init__(self, context: Context, source: Operand, hidden: Operand, cell: Operand) -> None:
        self._context = context
        self._cell = replace(cell, affine=Affine(cell.affine.scale))
        exponent = round(math.log2(cell.affine.scale))
        require(exponent in _CELL_EXPONENTS, "its cell state has a scale out of range")
        self._cell_for_tanh = replace(cell, affine=Affine(2.0**exponent))
        clip = context.option("cell_clip", 0.0)
        most = int(min(clip / cell.affine.scale, 32767)) if clip > 0 else None
        self._clamp = cell.limits if most is None else (-most, most)
        sums = replace(cell, affine=_GATE_RANGE)

        def layer(position: int, read: Operand, bias: int | None = None) -> Dense:
            shape = cell.shape[2], read.shape[2]
            require(context.input_tensor(position).shape == shape, "its weights do not fit")
            if bias is not None:
                dtype = DataType.INT64 if read.dtype is DataType.INT16 else DataType.INT32
                require(context.values(bias, "bias", dtype).size == shape[0], "a bias does not fit")
            weights, scales = read_weights(context, position, read, channel_axis=0)
            require(len(set(scales)) == 1, "its weights are quantised per channel")
            return dense_layer(context, read, sums, weights, scales, bias)

        self._gates = [
            _Gate(
                name,
                layer(_INPUT_WEIGHTS + number, source, _BIASES + number),
                layer(_RECURRENT_WEIGHTS + number, hidden),
            )
            for number, name in enumerate(_GATES)
        ]

    def emit_step(self, label: str, source: Operand, hidden: Operand, result: Operand) -> None:
        """Update the cell state from one input and the last output, and make the next output."""
        context, cell = self._context, self._cell

        def vector(name: str, affine: Affine) -> Operand:
            return context.temporary(f"{label}/{name}", cell.shape, DataType.INT16, affine)

        def opened(gate: _Gate) -> Operand:
            parts = [vector(f"{gate.name}_{n}", _GATE_RANGE) for n in ("now", "before", "sum")]
            gate.from_input(source, parts[0])
            gate.from_hidden(hidden, parts[1])
            total = context.emit("ADD", parts[:2], parts[2])
            return squashed("TANH" if gate.name == "cell" else "LOGISTIC", total, gate.name)

        def squashed(kind: str, values: Operand, name: str) -> Operand:
            levels = vector(name, UNIT_RANGE)
            emit_sigmoid_16(context, kind, values, levels)
            return levels

        def multiplied(first: Operand, second: Operand, product: Operand) -> Operand:
            factor = first.affine.scale * second.affine.scale / product.affine.scale
            rescale = Rescale.for_values(factor, 1 << 30)
            return context.emit("MUL", [first, second], product, rescale=rescale)

        admit, forget, candidate, release = self._gates
        added = multiplied(opened(admit), opened(candidate), vector("added", cell.affine))
        kept = multiplied(opened(forget), cell, vector("kept", cell.affine))
        context.emit("ADD", [kept, added], cell, clamp=self._clamp)
        multiplied(opened(release), squashed("TANH", self._cell_for_tanh, "state"), result)
