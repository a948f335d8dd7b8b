"""This module builds valid TOSA graphs, in the patterns that exporters use.

Weights and zero points are random, and multipliers are chosen so that values stay varied.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tflite_frontend.model.graph import Shape
from tflite_frontend.tosa import schema

from .files import Graph, Node, Value, packed, write_tosa

_PROPAGATE = 1
_SUM_TYPES = {"int8": "int32", "int16": "int48"}
_ACCUMULATORS = {"int8": 5, "int16": 6}


class TosaBuilder:
    def __init__(self, seed: int = 0, rounds_twice: bool = False) -> None:
        self.random, self.rounds_twice = np.random.default_rng(seed), rounds_twice
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self._count = 0

    def graph(self, *outputs: Value) -> Graph:
        return Graph(self.inputs, self.nodes, outputs)

    def file(self, *outputs: Value) -> bytes:
        return write_tosa(self.graph(*outputs))

    def input(self, shape: Shape, type: str = "int8") -> Value:
        self.inputs.append(self._value("input", shape, type))
        return self.inputs[-1]

    def constant(self, values: ArrayLike, type: str) -> Value:
        array = np.asarray(values, np.int64)
        return self._value("constant", array.shape, type, array)

    def noise(self, shape: Shape, type: str = "int8", bits: int | None = None) -> Value:
        half = 1 << (bits or int(type.removeprefix("int"))) - 1
        return self.constant(self.random.integers(1 - half, half, shape), type)

    def zero_point(self, type: str) -> Value:
        return self.noise((1,), type, 7) if type == "int8" else self.constant([0], type)

    def apply(
        self,
        name: str,
        *inputs: Value,
        shape: Sequence[int] | None = None,
        type: str | None = None,
        **attributes: Any,
    ) -> Value:
        """Add an operator, whose output is like its first input unless that is said otherwise."""
        shape = inputs[0].shape if shape is None else tuple(map(int, shape))
        output = self._value(name.lower(), shape, type or inputs[0].type)
        self.nodes.append(Node(name, inputs, output, {"nan_mode": _PROPAGATE, **attributes}))
        return output

    def rescale(
        self,
        x: Value,
        factors: ArrayLike,
        type: str,
        is_centred: bool = False,
        unsigned: tuple[bool, bool] = (False, False),
    ) -> Value:
        """Multiply by one factor, or by one for each channel."""
        fractions, exponents = np.frexp(np.atleast_1d(np.asarray(factors, float)))
        bits = 15 if x.type == "int48" else 31
        multipliers = self.constant(np.floor(fractions * (1 << bits)), f"int{bits + 1}")
        ends = [self.zero_point(end) for end in (x.type, type)]
        ends[0] = self.constant([0], x.type) if is_centred else ends[0]
        is_double = self.rounds_twice and bits == 31
        return self.apply(
            "RESCALE",
            *(x, multipliers, self.constant(bits - exponents, "int8"), *ends),
            type=type,
            scale32=bits == 31,
            rounding_mode=schema.DOUBLE_ROUND if is_double else schema.SINGLE_ROUND,
            per_channel=len(fractions) > 1,
            input_unsigned=unsigned[0],
            output_unsigned=unsigned[1],
        )

    def widened(self, x: Value, factor: float = 1) -> Value:
        return self.rescale(x, factor, "int32")

    def narrowed(self, sums: Value, gain: float, type: str, per_channel: bool = False) -> Value:
        """Undo about the `gain` by which sums exceed values of that type."""
        spread = self.random.uniform(0.6, 1.3, sums.shape[-1] if per_channel else 1)
        return self.rescale(sums, spread / gain, type)

    def sums(
        self,
        x: Value,
        channels: int,
        kernel: Shape = (3, 3),
        stride: Shape = (1, 1),
        pad: Shape | None = None,
        dilation: Shape = (1, 1),
        name: str = "CONV2D",
        weight_type: str = "int8",
    ) -> Value:
        """Add a convolution. Its padding grows at the ends until the stride divides its input."""
        reaches = [(size - 1) * step for size, step in zip(kernel, dilation, strict=True)]
        pads, sizes = list(pad or [n // 2 for n in reaches for _ in range(2)]), []
        for n, size in enumerate(x.shape[1:-1]):
            room = size + pads[2 * n] + pads[2 * n + 1] - reaches[n] - 1
            sizes.append(max(-(-room // stride[n]), 0) + 1)
            pads[2 * n + 1] += (sizes[-1] - 1) * stride[n] - room
        depth, attributes = x.shape[-1], {"pad": pads, "stride": stride, "dilation": dilation}
        is_depthwise = name == "DEPTHWISE_CONV2D"
        shape = (*kernel, depth, channels // depth) if is_depthwise else (channels, *kernel, depth)
        weights = self.noise(shape, weight_type)
        return self._weighted(name, x, weights, (x.shape[0], *sizes, channels), attributes)

    def conv(self, x: Value, channels: int, *window: Any, **more: Any) -> Value:
        return self._scaled(self.sums(x, channels, *window, **more), x)

    def depthwise(self, x: Value, multiplier: int = 1, *window: Any, **more: Any) -> Value:
        return self.conv(x, x.shape[3] * multiplier, *window, name="DEPTHWISE_CONV2D", **more)

    def transposed(
        self, x: Value, channels: int, kernel: Shape, stride: Shape, pad: Shape
    ) -> Value:
        spread = ((x.shape[n + 1] - 1) * stride[n] + kernel[n] for n in (0, 1))
        sizes = [size + sum(pad[2 * n : 2 * n + 2]) for n, size in enumerate(spread)]
        weights, shape = self.noise((channels, *kernel, x.shape[3])), (x.shape[0], *sizes, channels)
        attributes = {"out_pad": pad, "stride": stride}
        return self._scaled(self._weighted("TRANSPOSE_CONV2D", x, weights, shape, attributes), x)

    def linear(self, x: Value, units: int) -> Value:
        """As in ExecuTorch, each row is an image of one pixel."""
        pixels = self.reshape(x, (math.prod(x.shape[:-1]), 1, 1, x.shape[-1]))
        return self.reshape(self.conv(pixels, units, (1, 1)), (*x.shape[:-1], units))

    def matmul(self, a: Value, b: Value) -> Value:
        zeros, shape = [self.zero_point(a.type) for _ in range(2)], (*a.shape[:2], b.shape[2])
        sums = self.apply("MATMUL", a, b, *zeros, shape=shape, type=_SUM_TYPES[a.type])
        return self.narrowed(sums, 100 * math.sqrt(a.shape[2]), a.type)

    def pool(
        self, x: Value, name: str, kernel: Shape, stride: Shape = (1, 1), pad: Shape = (0, 0, 0, 0)
    ) -> Value:
        """Add a pool. As in ExecuTorch, a slice first drops what the stride would leave over."""
        rooms = [x.shape[n + 1] + sum(pad[2 * n : 2 * n + 2]) - kernel[n] for n in (0, 1)]
        kept = [x.shape[n + 1] - room % stride[n] for n, room in enumerate(rooms)]
        if kept != list(x.shape[1:3]):
            x = self.slice(x, (0, 0, 0, 0), (x.shape[0], *kept, x.shape[3]))
        shape = x.shape[0], *(room // stride[n] + 1 for n, room in enumerate(rooms)), x.shape[3]
        zeros = [self.zero_point(x.type) for _ in range(2 * (name == "AVG_POOL2D"))]
        window = {"kernel": kernel, "stride": stride, "pad": pad}
        return self.apply(name, x, *zeros, shape=shape, type=x.type, acc_type=5, **window)

    def binary(self, name: str, a: Value, b: Value, shift: int = 0, **attributes: Any) -> Value:
        more = [self.constant([shift], "int8")] * (name == "MUL")
        attributes.setdefault("type", "int32" if more else None)
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.apply(name, a, b, *more, shape=shape, **attributes)

    def add(self, a: Value, b: Value, name: str = "ADD", ratio: float | None = None) -> Value:
        """One operand gets a power of two. TFLite's converter gives the other two rescales."""
        ratio = self.random.uniform(0.05, 1) if ratio is None else ratio
        gain = 1 << (19 if a.type == "int8" else 14 if self.rounds_twice else 11)
        factors = [1, ratio][:: self.random.choice((1, -1))]
        wide = [
            self.widened(self.widened(x, 2 * gain), factor / 2)
            if self.rounds_twice and factor != 1 and x.type == "int8"
            else self.widened(x, gain * factor)
            for x, factor in zip((a, b), factors, strict=True)
        ]
        return self.narrowed(self.binary(name, wide[0], wide[1]), gain * (1 + ratio), a.type)

    def mul(self, a: Value, b: Value) -> Value:
        product = self.binary("MUL", self.widened(a), self.widened(b))
        return self.narrowed(product, 0.8 * (1 << a.bits - 1), a.type)

    def extreme(self, name: str, a: Value, b: Value) -> Value:
        return self.narrowed(self.binary(name, self.widened(a), self.widened(b)), 1, a.type)

    def unary(self, name: str, x: Value) -> Value:
        zeros = [self.zero_point(x.type) for _ in range(2 * (name == "NEGATE"))]
        return self.apply(name, x, *zeros)

    def table(self, x: Value) -> Value:
        return self.apply("TABLE", x, self.constant(self.random.permutation(256) - 128, "int8"))

    def clamp(self, x: Value) -> Value:
        ends = self.random.uniform(0.2, 0.9, 2) * (-1, 1) * (1 << x.bits - 1)
        low, high = (packed(np.array([end], np.int64), x.bits).ljust(8, b"\0") for end in ends)
        return self.apply("CLAMP", x, min_val=low, max_val=high)

    def reduce(self, name: str, x: Value, axis: int) -> Value:
        shape = *x.shape[:axis], *[1] * (name != "ARGMAX"), *x.shape[axis + 1 :]
        return self.apply(
            name, x, shape=shape, type="int32" if name == "ARGMAX" else None, axis=axis
        )

    def mean(self, x: Value, *axes: int) -> Value:
        sums = self.widened(x)
        for axis in axes:
            sums = self.reduce("REDUCE_SUM", sums, axis)
        return self.narrowed(sums, math.prod(x.shape[axis] for axis in axes), x.type)

    def softmax(self, x: Value) -> Value:
        last = len(x.shape) - 1
        powers = self.table(self.add(x, self.reduce("REDUCE_MAX", x, last), "SUB", 1))
        return self.mul(powers, self.table(self.mean(powers, last)))

    def layer_norm(self, x: Value) -> Value:
        last, shape = len(x.shape) - 1, (*[1] * (len(x.shape) - 1), x.shape[-1])
        centred = self.add(x, self.mean(x, last), "SUB")
        normal = self.mul(centred, self.table(self.mean(self.mul(centred, centred), last)))
        return self.add(self.mul(normal, self.noise(shape)), self.noise(shape))

    def attention(self, x: Value, heads: int) -> Value:
        _, tokens, width = x.shape
        query, key, value = (
            self.transpose(self.reshape(self.linear(x, width), (tokens, heads, -1)), order)
            for order in ((1, 0, 2), (1, 2, 0), (1, 0, 2))
        )
        mixed = self.matmul(self.softmax(self.matmul(query, key)), value)
        return self.reshape(self.transpose(mixed, (1, 0, 2)), x.shape)

    def reshape(self, x: Value, shape: Shape) -> Value:
        shape = np.empty(x.shape, bool).reshape(shape).shape
        return self.apply("RESHAPE", x, self.constant(shape, "shape"), shape=shape)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return self.apply("TRANSPOSE", x, shape=[x.shape[axis] for axis in order], perms=order)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.apply("CONCAT", *parts, shape=shape, axis=axis)

    def pad(self, x: Value, pads: Sequence[Sequence[int]], value: Value | None = None) -> Value:
        shape, amounts = np.add(x.shape, np.sum(pads, 1)), self.constant(np.ravel(pads), "shape")
        return self.apply("PAD", x, amounts, value or self.noise((1,), x.type, 8), shape=[*shape])

    def slice(self, x: Value, start: Shape, size: Shape) -> Value:
        return self.apply(
            "SLICE", x, *(self.constant(n, "shape") for n in (start, size)), shape=size
        )

    def tile(self, x: Value, multiples: Shape) -> Value:
        shape = np.multiply(x.shape, multiples).tolist()
        return self.apply("TILE", x, self.constant(multiples, "shape"), shape=shape)

    def resize(self, x: Value, scale: Shape, offset: Shape, border: Shape, mode: int) -> Value:
        spans = ((x.shape[n + 1] - 1) * scale[2 * n] - offset[n] + border[n] for n in (0, 1))
        sizes = [span // scale[2 * n + 1] + 1 for n, span in enumerate(spans)]
        lists = (self.constant(values, "shape") for values in (scale, offset, border))
        shape, is_nearest = (x.shape[0], *sizes, x.shape[3]), mode == schema.NEAREST
        type = x.type if is_nearest else _SUM_TYPES[x.type]
        y = self.apply("RESIZE", x, *lists, shape=shape, type=type, mode=mode)
        return y if is_nearest else self.rescale(y, 1 / (scale[0] * scale[2]), x.type)

    def _weighted(
        self, name: str, x: Value, weights: Value, shape: Shape, attributes: dict[str, Any]
    ) -> Value:
        type = _SUM_TYPES[x.type]
        bias = self.noise(shape[-1:], type, x.bits + weights.bits - 2)
        weight_zp = self.noise((1,), weights.type, 3 if weights.bits == 8 else 1)
        operands = x, weights, bias, self.zero_point(x.type), weight_zp
        attributes["acc_type"] = _ACCUMULATORS[x.type]
        return self.apply(name, *operands, shape=shape, type=type, **attributes)

    def _scaled(self, sums: Value, x: Value) -> Value:
        weights = self.nodes[-1].inputs[1]
        gain = math.sqrt(math.prod(weights.shape) / sums.shape[-1]) * 0.7 * (1 << weights.bits - 1)
        return self.narrowed(sums, gain, x.type, per_channel=True)

    def _value(self, label: str, shape: Shape, type: str, data: Any = None) -> Value:
        self._count += 1
        return Value(f"{label}_{self._count}", shape, type, data)
