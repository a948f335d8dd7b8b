"""This module builds models layer by layer, with seeded random weights, for examples and tests."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import schema
from .graph import DataType, Model, Operator, Quantization, Shape, Subgraph, Tensor

Pair = int | tuple[int, int]

# These option tables are not named after their operator.
_SHARED_TABLES = {
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), "ReducerOptions"),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY"), "ReducerOptions"),
}
_DEFAULT_QUANTIZATION = {
    DataType.INT8: (1 / 32, -3),
    DataType.UINT8: (1 / 32, 125),
    DataType.INT16: (1 / 8000, 0),
}
_WEIGHT_SPREAD = 32.0


def quantized(scale: float, zero_point: int = 0) -> Quantization:
    return Quantization((float(np.float32(scale)),), (zero_point,))


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _options_table(kind: str) -> str:
    wanted = kind.replace("_", "").lower() + "options"
    tables = (table for slot in schema.OPTION_TABLES for table in slot.values())
    return _SHARED_TABLES.get(kind) or next(t for t in tables if t.lower() == wanted)


class GraphBuilder:
    """A `GraphBuilder` collects one subgraph. Its methods take and return tensor indices."""

    def __init__(self, name: str = "main", seed: int = 0) -> None:
        self.name = name
        self.tensors: list[Tensor] = []
        self.operators: list[Operator] = []
        self.inputs: list[int] = []
        self._random = np.random.RandomState(seed)  # Every NumPy version gives this stream.

    def subgraph(self, *outputs: int) -> Subgraph:
        tensors, operators = tuple(self.tensors), tuple(self.operators)
        return Subgraph(self.name, tensors, operators, tuple(self.inputs), outputs)

    def model(self, *outputs: int, callees: Sequence[Subgraph] = ()) -> Model:
        return Model((self.subgraph(*outputs), *callees))

    def shape(self, tensor: int) -> Shape:
        return self.tensors[tensor].shape

    def tensor(
        self,
        shape: Shape,
        dtype: DataType = DataType.INT8,
        quantization: Quantization | None = None,
        name: str | None = None,
        **fields: Any,
    ) -> int:
        if quantization is None and dtype in _DEFAULT_QUANTIZATION:
            quantization = quantized(*_DEFAULT_QUANTIZATION[dtype])
        name = name or f"{self.name}/tensor_{len(self.tensors)}"
        self.tensors.append(Tensor(name, tuple(shape), dtype, quantization, **fields))
        return len(self.tensors) - 1

    def input(self, shape: Shape, dtype: DataType = DataType.INT8, **fields: Any) -> int:
        self.inputs.append(self.tensor(shape, dtype, **fields))
        return self.inputs[-1]

    def constant(self, values: ArrayLike, dtype: DataType = DataType.INT32, **fields: Any) -> int:
        array = np.asarray(values, dtype.numpy)
        return self.tensor(array.shape, dtype, data=array.tobytes(), **fields)

    def operator(
        self, kind: str, inputs: Sequence[int | None], outputs: Sequence[int], **options: Any
    ) -> None:
        """Add any operator. A `kind` that is no builtin's name becomes a custom code."""
        if kind in schema.OPERATOR_CODES:
            table = _options_table(kind) if options else None
            op = Operator(kind, tuple(inputs), tuple(outputs), options, table)
        else:
            op = Operator("CUSTOM", tuple(inputs), tuple(outputs), custom_code=kind)
        self.operators.append(op)

    def apply(
        self,
        kind: str,
        *inputs: int | None,
        shape: Shape | None = None,
        dtype: DataType | None = None,
        quantization: Quantization | None = None,
        name: str | None = None,
        **options: Any,
    ) -> int:
        """Add an operator with one output, which is like its first input unless said otherwise."""
        assert inputs[0] is not None
        first = self.tensors[inputs[0]]
        if dtype is None:
            dtype, quantization = first.dtype, quantization or first.quantization
        name = name or f"{self.name}/{kind.lower()}_{len(self.operators)}"
        result = self.tensor(first.shape if shape is None else shape, dtype, quantization, name)
        self.operator(kind, inputs, [result], **options)
        return result

    def binary(self, kind: str, first: int, second: int, **fields: Any) -> int:
        shape = np.broadcast_shapes(self.shape(first), self.shape(second))
        return self.apply(kind, first, second, shape=shape, **fields)

    def reshape(self, source: int, shape: Shape) -> int:
        return self.apply("RESHAPE", source, self.constant(shape), shape=shape)

    def pad(self, source: int, amounts: Sequence[tuple[int, int]]) -> int:
        shape = tuple(n + sum(pair) for n, pair in zip(self.shape(source), amounts, strict=True))
        return self.apply("PAD", source, self.constant(amounts), shape=shape)

    def concatenate(self, sources: Sequence[int], axis: int, **fields: Any) -> int:
        shape = list(self.shape(sources[0]))
        shape[axis] = sum(self.shape(source)[axis] for source in sources)
        return self.apply("CONCATENATION", *sources, shape=tuple(shape), axis=axis, **fields)

    def transpose(self, source: int, order: Sequence[int]) -> int:
        shape = tuple(self.shape(source)[axis] for axis in order)
        return self.apply("TRANSPOSE", source, self.constant(order), shape=shape)

    def matmul(
        self, left: int, right: int, adj_x: bool = False, adj_y: bool = False, **fields: Any
    ) -> int:
        first, second = self.shape(left), self.shape(right)
        batch = np.broadcast_shapes(first[:-2], second[:-2])
        shape = (*batch, first[-1 if adj_x else -2], second[-2 if adj_y else -1])
        options = {"adj_x": adj_x, "adj_y": adj_y, **fields}
        return self.apply("BATCH_MATMUL", left, right, shape=shape, **options)

    def mean(self, source: int, axes: Sequence[int], **fields: Any) -> int:
        shape = tuple(1 if axis in axes else n for axis, n in enumerate(self.shape(source)))
        inputs = source, self.constant(axes)
        return self.apply("MEAN", *inputs, shape=shape, keep_dims=True, **fields)

    def softmax(self, source: int, **fields: Any) -> int:
        quantization = {
            DataType.INT8: quantized(1 / 256, -128),
            DataType.UINT8: quantized(1 / 256),
            DataType.INT16: quantized(1 / 32768),
        }.get(self.tensors[source].dtype)
        return self.apply("SOFTMAX", source, quantization=quantization, beta=1.0, **fields)

    def conv(
        self,
        source: int,
        channels: int,
        kernel: Pair = 3,
        stride: Pair = 1,
        dilation: Pair = 1,
        padding: str = "SAME",
        activation: str = "NONE",
        depthwise: bool = False,
        groups: int = 1,
        name: str | None = None,
    ) -> int:
        depth = self.shape(source)[3]
        taps, (dilation_h, dilation_w) = _pair(kernel), _pair(dilation)
        extent = ((taps[0] - 1) * dilation_h + 1, (taps[1] - 1) * dilation_w + 1)
        shape, options = self._window_shape_and_options(source, channels, extent, stride, padding)
        if depthwise:
            parameters = self.parameters(source, (1, *taps, channels), axis=3)
            options["depth_multiplier"] = channels // depth
        else:
            parameters = self.parameters(source, (channels, *taps, depth // groups))
        return self.apply(
            "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D",
            source,
            *parameters,
            shape=shape,
            name=name,
            dilation_h_factor=dilation_h,
            dilation_w_factor=dilation_w,
            fused_activation_function=activation,
            **options,
        )

    def pool(
        self, kind: str, source: int, kernel: Pair, stride: Pair = 1, padding: str = "VALID"
    ) -> int:
        taps, channels = _pair(kernel), self.shape(source)[3]
        shape, options = self._window_shape_and_options(source, channels, taps, stride, padding)
        options = {"filter_height": taps[0], "filter_width": taps[1], **options}
        return self.apply(kind, source, shape=shape, **options)

    def fully_connected(self, source: int, units: int, name: str | None = None) -> int:
        *leading, depth = self.shape(source)
        return self.apply(
            "FULLY_CONNECTED",
            source,
            *self.parameters(source, (units, depth), per_channel=False),
            shape=(math.prod(leading), units),
            name=name,
            fused_activation_function="NONE",
        )

    def lstm(self, source: int, units: int, time_major: bool = False, clip: float = 10.0) -> int:
        """Add a quantised LSTM over a sequence of rank 3, with its two variables."""
        *leading, depth = self.shape(source)
        dtype, state = self.tensors[source].dtype, (leading[time_major], units)
        output = quantized(1 / 128, -1) if dtype is DataType.INT8 else quantized(1 / 32768)
        hidden = self.tensor(state, dtype, output, is_variable=True)
        cell = self.tensor(state, DataType.INT16, quantized(1 / 4096), is_variable=True)
        forward, biases = zip(
            *(self.parameters(source, (units, depth), per_channel=False) for _ in range(4)),
            strict=True,
        )
        recurrent = [self.parameters(hidden, (units, units), 0, False)[0] for _ in range(4)]
        result = self.apply(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            *(source, *forward, *recurrent, None, None, None, *biases, None, None, hidden, cell),
            *[None] * 4,
            shape=(*leading, units),
            quantization=output,
            fused_activation_function="TANH",
            cell_clip=clip,
            time_major=time_major,
        )
        # The converter lists five empty tensors too, and Vela needs them.
        unused = [self.tensor((0,), DataType.FLOAT32) for _ in range(4)]
        intermediates = *unused, self.tensor((0,), dtype, output)
        self.operators[-1] = replace(self.operators[-1], intermediates=intermediates)
        return result

    def parameters(
        self, source: int, shape: Shape, axis: int = 0, per_channel: bool = True
    ) -> tuple[int, int]:
        """Add random weights and biases that keep the output's spread near the input's."""
        tensor = self.tensors[source]
        channels = shape[axis]
        scale = 1 / (_WEIGHT_SPREAD * math.sqrt(math.prod(shape) / channels))
        values = self._random.normal(0, _WEIGHT_SPREAD, shape).round().clip(-127, 127)
        biases = self._random.randint(-500, 500, channels)
        if tensor.quantization is None:
            weights = self.constant(values * scale, tensor.dtype)
            return weights, self.constant(biases * scale / 32, tensor.dtype)
        unsigned = tensor.dtype is DataType.UINT8
        zero_point = 128 if unsigned else 0
        count = channels if per_channel and not unsigned else 1
        scales = (scale * self._random.uniform(0.8, 1.2, count)).astype(np.float32)
        bias_scales = scales * np.float32(tensor.quantization.scales[0])
        weight_type = DataType.UINT8 if unsigned else DataType.INT8
        quantization = Quantization(tuple(scales.tolist()), (zero_point,) * count, axis)
        weights = self.constant(values + zero_point, weight_type, quantization=quantization)
        bias_type = DataType.INT64 if tensor.dtype is DataType.INT16 else DataType.INT32
        quantization = Quantization(tuple(bias_scales.tolist()), (0,) * count)
        return weights, self.constant(biases, bias_type, quantization=quantization)

    def _window_shape_and_options(
        self, source: int, channels: int, extent: tuple[int, int], stride: Pair, padding: str
    ) -> tuple[Shape, dict[str, Any]]:
        batch, *sizes, _ = self.shape(source)
        strides = _pair(stride)
        rows, columns = (
            -(-(size if padding == "SAME" else size - reach + 1) // step)
            for size, reach, step in zip(sizes, extent, strides, strict=True)
        )
        options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
        return (batch, rows, columns, channels), options
