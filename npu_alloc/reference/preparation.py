"""Restates what an interpreter would refuse, or would run otherwise than the other does."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from tflite_frontend.graph import DataType, Operator, Subgraph, Tensor
from tflite_frontend.simplify import find_state

from .interpreters import LITERT, Interpreter

_CONVOLUTION = {
    "padding": "VALID",
    **dict.fromkeys(("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor"), 1),
}


class Misread(Exception):
    """The interpreter runs the model, but not as it is written. The message says what it does."""


def prepared(graph: Subgraph, on_npu: Collection[int], interpreter: Interpreter) -> Subgraph:
    """Tensors keep their indices. Operators that stay on the CPU are run as they are."""
    state = find_state(graph)
    # Older converters left the flag off state, which would then start as noise.
    tensors = [
        replace(tensor, is_variable=True) if index in state else tensor
        for index, tensor in enumerate(graph.tensors)
    ]
    operators: list[Operator] = []
    for position, op in enumerate(graph.operators):
        operators += _restated(op, tensors, interpreter) if position in on_npu else [op]
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


def _restated(op: Operator, tensors: list[Tensor], interpreter: Interpreter) -> Sequence[Operator]:
    is_16_bit = tensors[op.outputs[0]].dtype is DataType.INT16
    last = tensors[op.present_inputs[-1]].dtype
    if op.kind == "PRELU" and last is DataType.INT16:
        return _in_two_halves(op, tensors)
    if interpreter is LITERT:
        return _as_convolution(op, tensors) if op.kind == "FULLY_CONNECTED" else [op]
    if op.kind in ("DEPTHWISE_CONV_2D", "TRANSPOSE_CONV") and is_16_bit and last is DataType.INT32:
        raise Misread(f"takes the int32 bias of an int16 {op.kind} for int64")
    return _requantised_first(op, tensors) if op.kind == "RELU6" else [op]


def _in_two_halves(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """Both interpreters read the slopes of an int16 PRELU as int8, whatever their type."""
    (source, slopes), (result,) = op.present_inputs, op.outputs
    before, after = replace(tensors[source], data=None, is_variable=False), tensors[result]
    zero, below, above, scaled, kept = range(len(tensors), len(tensors) + 5)
    nought = replace(before, shape=(1,), shape_signature=(), data=bytes(2))
    tensors += nought, before, before, after, after
    plain = {"fused_activation_function": "NONE"}
    return (
        Operator("MINIMUM", (source, zero), (below,)),
        Operator("MAXIMUM", (source, zero), (above,)),
        Operator("MUL", (below, slopes), (scaled,), plain, "MulOptions"),
        Operator("QUANTIZE", (above,), (kept,)),
        Operator(
            "ADD", (scaled, kept), (result,), plain | {"pot_scale_int16": False}, "AddOptions"
        ),
    )


def _requantised_first(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """TFLite Micro's RELU6 ignores its output's quantisation. LiteRT and Vela honour it."""
    source, result = (tensors[index].quantization for index in (op.present_inputs[0], *op.outputs))
    if (
        source
        and result
        and (source.scales, source.zero_points) == (result.scales, result.zero_points)
    ):
        return [op]
    tensors.append(tensors[op.outputs[0]])
    between = (len(tensors) - 1,)
    return Operator("QUANTIZE", op.inputs[:1], between), replace(op, inputs=between)


def _as_convolution(op: Operator, tensors: list[Tensor]) -> Sequence[Operator]:
    """LiteRT rounds a fully connected layer once, but a convolution twice, as TFLite Micro and
    the NPU do for both."""

    def add(tensor: Tensor) -> int:
        tensors.append(tensor)
        return len(tensors) - 1

    def reshaped(index: int, *shape: int) -> Tensor:
        return replace(tensors[index], shape=shape, shape_signature=(), is_variable=False)

    def reshape(source: int, result: int) -> Operator:
        shape = np.array(tensors[result].shape, "<i4")
        constant = add(Tensor("shape", shape.shape, DataType.INT32, data=shape.tobytes()))
        return Operator("RESHAPE", (source, constant), (result,))

    source, weights, *bias = op.present_inputs
    units, depth = tensors[weights].shape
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
    return reshape(source, image), convolution, reshape(result, op.outputs[0])
