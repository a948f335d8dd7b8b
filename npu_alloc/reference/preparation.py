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
        if position in on_npu and op.kind == "FULLY_CONNECTED" and interpreter is LITERT:
            operators += _as_convolution(op, tensors)
        elif position in on_npu and op.kind == "RELU6" and interpreter is not LITERT:
            operators += _requantised_first(op, tensors)
        else:
            operators.append(op)
    return replace(graph, tensors=tuple(tensors), operators=tuple(operators))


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

    def reshaped(index: int, *shape: int) -> int:
        return add(replace(tensors[index], shape=shape, shape_signature=(), is_variable=False))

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
    image = add(replace(tensors[reshaped(source, 1, rows, 1, depth)], data=None))
    result = reshaped(op.outputs[0], 1, rows, 1, units)
    operands = image, reshaped(weights, units, 1, 1, depth), *bias
    activation = op.options.get("fused_activation_function", "NONE")
    options = {**_CONVOLUTION, "fused_activation_function": activation}
    convolution = Operator("CONV_2D", operands, (result,), options, "Conv2DOptions")
    return reshape(source, image), convolution, reshape(result, op.outputs[0])
