"""This module restates operators that an interpreter would refuse or run unlike the other."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tflite_frontend.ir.simplify import find_state
from tflite_frontend.model.graph import DataType, Operator, Subgraph, Tensor, operator_name

from ...lowering.epilogues import find_epilogue
from .floating import in_floating_point
from .interpreters import LITERT, Interpreter, Reference
from .mixed import interpreter_for
from .operand_types import COMPARISONS
from .unsigned import ONLY_SIGNED, as_signed

OpKey = tuple[int, int]
"""An `OpKey` is the number of an operator's subgraph, and its position there."""

_CONVOLUTION = {
    "padding": "VALID",
    **dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1),
}


class Misread(Exception):
    """A `Misread` says how an interpreter runs a model otherwise than it is written."""


def restate_subgraph(
    graph: Subgraph,
    number: int,
    on_npu: Collection[OpKey],
    floating: Collection[OpKey],
    interpreter: Reference,
) -> tuple[Subgraph, list[str]]:
    """Return the subgraph to run, and for each of its operators the name of the original's.

    Tensors keep their indices. Operators that stay on the CPU are run as they are.
    """
    state = find_state(graph)
    # Older converters left the flag off state, which would then start as noise.
    tensors = [
        replace(tensor, is_variable=True) if index in state else tensor
        for index, tensor in enumerate(graph.tensors)
    ]
    operators: list[Operator] = []
    names: list[str] = []
    for position, op in enumerate(graph.operators):
        name = operator_name(graph, number, position)
        if (number, position) in on_npu and op.outputs and op.inputs:
            is_floating = (number, position) in floating
            runner = interpreter_for(op, graph, interpreter)
            operators += _restate_operator(op, name, tensors, runner, is_floating)
        else:
            operators.append(op)
        names += [name] * (len(operators) - len(names))
    outputs = list(graph.outputs)
    for place, index in enumerate(outputs if number and interpreter is LITERT else ()):
        # LiteRT's loops overwrite a value that a subgraph hands on, or returns twice.
        if index in graph.inputs or index in outputs[:place]:
            outputs[place] = _add(tensors, replace(tensors[index], data=None, is_variable=False))
            operators.append(_reshape(index, outputs[place], tensors))
    graph = replace(graph, tensors=tuple(tensors), operators=tuple(operators))
    return replace(graph, outputs=tuple(outputs)), names


def _add(tensors: list[Tensor], tensor: Tensor) -> int:
    tensors.append(tensor)
    return len(tensors) - 1


def _reshape(source: int, result: int, tensors: list[Tensor]) -> Operator:
    shape = np.array(tensors[result].shape, "<i4")
    constant = _add(tensors, Tensor("shape", shape.shape, DataType.INT32, data=shape.tobytes()))
    return Operator("RESHAPE", (source, constant), (result,))


def _restate_operator(
    op: Operator, name: str, tensors: list[Tensor], interpreter: Interpreter, is_floating: bool
) -> Sequence[Operator]:
    """Return operators that make an interpreter compute what the NPU should for `op`."""
    if epilogue := find_epilogue(op, tensors.__getitem__):
        plain, last = epilogue.operators(op, _add(tensors, epilogue.between))
        is_tanh = last.kind == "TANH"  # An integer kernel's fault is then that of the TANH.
        return (
            *_restate_operator(plain, name, tensors, interpreter, is_floating and not is_tanh),
            *_restate_operator(last, name, tensors, interpreter, is_floating and is_tanh),
        )
    if clamp := _clamp_to_domain(op, tensors):
        inside = replace(op, inputs=clamp.outputs)
        return clamp, *_restate_kernel(inside, name, tensors, interpreter, is_floating)
    return _restate_kernel(op, name, tensors, interpreter, is_floating)


def _clamp_to_domain(op: Operator, tensors: list[Tensor]) -> Operator | None:
    """Return an operator that keeps a function's input from where its kernels fail: below 0 for a
    root, and for an int16 EXP so far beyond its output's range that its table may overflow."""
    source, result = tensors[op.present_inputs[0]], tensors[op.outputs[0]]
    if not source.quantization or not result.quantization:
        return None
    if op.kind in ("RSQRT", "SQRT"):
        kind, level = "MAXIMUM", source.zero_point
    elif op.kind == "EXP" and source.dtype is DataType.INT16:
        steps = math.log(result.quantization.scales[0] * (1 << 19)) / source.quantization.scales[0]
        kind, level = "MINIMUM", min(max(int(steps), -32768), 32767)
    else:
        return None
    plain = replace(source, data=None, is_variable=False)
    data = np.array(level, source.dtype.numpy).tobytes()
    limit = _add(tensors, replace(plain, shape=(), shape_signature=(), data=data))
    return Operator(kind, (op.present_inputs[0], limit), (_add(tensors, plain),))


def _restate_kernel(
    op: Operator, name: str, tensors: list[Tensor], interpreter: Interpreter, is_floating: bool
) -> Sequence[Operator]:
    if is_floating:
        return in_floating_point(op, tensors)
    if op.kind in ONLY_SIGNED and tensors[op.outputs[0]].dtype is DataType.UINT8:
        return as_signed(op, tensors)
    source = tensors[op.present_inputs[0]]
    if op.kind in ("ARG_MAX", "ARG_MIN") and source.dtype is DataType.INT16:  # Neither has that.
        real = _add(tensors, Tensor(f"{source.name}/float", source.shape, DataType.FLOAT32))
        return Operator("CAST", op.inputs[:1], (real,)), replace(op, inputs=(real, *op.inputs[1:]))
    scale = max(source.quantization.scales if source.quantization else (), default=0)
    if op.kind in COMPARISONS and (source.dtype is DataType.INT16 or scale >= 1):  # Both go wrong.
        wide = [
            _add(tensors, Tensor("wide", tensors[i].shape, DataType.INT32))
            for i in op.present_inputs
        ]
        casts = (Operator("CAST", (i,), (w,)) for i, w in zip(op.inputs, wide, strict=True))
        return *casts, replace(op, inputs=tuple(wide))
    is_16_bit = tensors[op.outputs[0]].dtype is DataType.INT16
    last = tensors[op.present_inputs[-1]].dtype
    if op.kind == "PRELU" and last is DataType.INT16:
        return _prelu_by_halves(op, tensors)
    is_unlike = op.kind == "UNIDIRECTIONAL_SEQUENCE_LSTM" or (op.kind == "RSQRT" and is_16_bit)
    if interpreter is LITERT and is_unlike:
        raise Misread(f"rounds otherwise in {name}")
    if interpreter is LITERT:
        return _as_convolution(op, name, tensors) if op.kind == "FULLY_CONNECTED" else [op]
    if op.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and is_16_bit and last is DataType.INT32:
        raise Misread(f"takes the int32 bias of {name} for int64")
    return _requantised_relu6(op, tensors) if op.kind == "RELU6" else [op]


def _prelu_by_halves(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """Restate an int16 PRELU, whose slopes both interpreters would read as int8."""
    (source, slopes), (result,) = op.present_inputs, op.outputs
    before, after = replace(tensors[source], data=None, is_variable=False), tensors[result]
    zero, below, above, scaled, kept = range(len(tensors), len(tensors) + 5)
    nought = replace(before, shape=(1,), shape_signature=(), data=bytes(2))
    tensors += nought, before, before, after, after
    plain = {"fused_activation_function": "NONE"}
    add_options = plain | {"pot_scale_int16": False}
    return (
        Operator("MINIMUM", (source, zero), (below,)),
        Operator("MAXIMUM", (source, zero), (above,)),
        Operator("MUL", (below, slopes), (scaled,), plain, "MulOptions"),
        Operator("QUANTIZE", (above,), (kept,)),
        Operator("ADD", (scaled, kept), (result,), add_options, "AddOptions"),
    )


def _requantised_relu6(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """Put a QUANTIZE before a RELU6 that changes the quantisation. TFLite Micro's kernel ignores
    its output's quantisation, but LiteRT and Vela honour it."""
    old, new = (tensors[index].quantization for index in (op.present_inputs[0], *op.outputs))
    if old and new and (old.scales, old.zero_points) == (new.scales, new.zero_points):
        return [op]
    between = (_add(tensors, tensors[op.outputs[0]]),)
    return Operator("QUANTIZE", op.inputs[:1], between), replace(op, inputs=between)


def _as_convolution(op: Operator, name: str, tensors: list[Tensor]) -> Sequence[Operator]:
    """Restate a fully connected layer as a 1x1 convolution. LiteRT rounds the first once and the
    second twice, whereas TFLite Micro and the NPU round both twice."""
    add = partial(_add, tensors)

    def reshaped(index: int, *shape: int) -> Tensor:
        return replace(tensors[index], shape=shape, shape_signature=(), is_variable=False)

    source, weights, *bias = op.present_inputs
    units, depth = tensors[weights].shape
    scaling = tensors[weights].quantization
    is_signed = tensors[weights].dtype is DataType.INT8
    if not tensors[weights].is_constant:
        return _as_matrix_product(op, name, tensors)
    if is_signed and scaling and len(scaling.scales) == 1 and any(scaling.zero_points):
        raise Misread(f"drops the zero point of the weights of {name}")
    rows = tensors[source].elements // depth
    if not bias:
        dtype = DataType.INT64 if tensors[source].dtype is DataType.INT16 else DataType.INT32
        bias = [add(Tensor("bias", (units,), dtype, data=bytes(units * dtype.bits // 8)))]
    image = add(replace(reshaped(source, 1, rows, 1, depth), data=None))
    result = add(reshaped(op.outputs[0], 1, rows, 1, units))
    operands = image, add(reshaped(weights, units, 1, 1, depth)), *bias
    activation = op.options.get("fused_activation_function", "NONE")
    options = {**_CONVOLUTION, "fused_activation_function": activation}
    convolution = Operator("CONV_2D", operands, (result,), options, "Conv2DOptions")
    return _reshape(source, image, tensors), convolution, _reshape(result, op.outputs[0], tensors)


def _as_matrix_product(op: Operator, name: str, tensors: list[Tensor]) -> Sequence[Operator]:
    """Restate a fully connected layer with computed weights as BATCH_MATMUL, which rounds twice."""
    source, weights, *bias = op.present_inputs
    is_plain = op.options.get("fused_activation_function", "NONE") == "NONE"
    if not is_plain or any(tensors[index].values().any() for index in bias):
        raise Misread(f"rounds otherwise in {name}")
    (units, depth), before, after = tensors[weights].shape, tensors[source], tensors[op.outputs[0]]
    rows = before.elements // depth
    left = _add(tensors, Tensor("left", (rows, depth), before.dtype, before.quantization))
    result = _add(tensors, Tensor("product", (rows, units), after.dtype, after.quantization))
    options = {"adj_x": False, "adj_y": True}
    product = Operator("BATCH_MATMUL", (left, weights), (result,), options, "BatchMatMulOptions")
    return _reshape(source, left, tensors), product, _reshape(result, op.outputs[0], tensors)
