"""This module has seeded one-operator models whose scales, zero points, factors and sums go to
their limits."""

from dataclasses import replace

import numpy as np

from tests.support.operators import INT8, INT16, UINT8, place_of, reduction, resize, transposed_conv
from tests.support.u85_operators import COMPARISONS
from tflite_frontend.model.builder import GraphBuilder, quantized
from tflite_frontend.model.graph import DataType, Quantization

ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")


class Draws:
    def __init__(self, seed):
        self.random = np.random.RandomState(seed)
        self.g = GraphBuilder(seed=seed)
        self.dtype = self.one_of(INT8, INT8, INT8, INT16, INT16, UINT8)
        self._last_scale = 1 / 32

    def one_of(self, *choices):
        return choices[self.random.randint(len(choices))]

    def between(self, least, most):
        """Every order of magnitude is as likely."""
        return float(np.exp(self.random.uniform(np.log(least), np.log(most))))

    def scale(self, dtype=None):
        usual = self.between(1e-3, 0.3) / (256 if (dtype or self.dtype) is INT16 else 1)
        power = 2.0 ** self.random.randint(-17, 5) * self.one_of(1, 1, 1.0004, 0.9996)
        wild = self.one_of(self.between(1e-10, 1e5), self.between(0.3, 20))
        near = self._last_scale * self.one_of(1, self.between(0.2, 5), self.between(0.2, 5))
        self._last_scale = self.one_of(usual, usual, power, wild, wild, near, near, near)
        return self._last_scale

    def zero_point(self, dtype):
        limits = np.iinfo(dtype.numpy)
        anywhere = self.random.randint(limits.min, limits.max + 1)
        if dtype is INT16 and self.random.randint(5):
            return 0
        return int(self.one_of(0, limits.min, limits.max, anywhere, anywhere))

    def quantization(self, dtype=None):
        return quantized(self.scale(dtype), self.zero_point(dtype or self.dtype))

    def input(self, *shape):
        return self.g.input(shape, self.dtype, quantization=self.quantization())

    def requantise(self, tensor, quantization=None):
        record = self.g.tensors[tensor]
        self.g.tensors[tensor] = replace(record, quantization=quantization or self.quantization())
        return tensor

    def activate(self):
        op = self.g.operators[-1]
        activation = {"fused_activation_function": self.one_of(*ACTIVATIONS)}
        self.g.operators[-1] = replace(op, options={**op.options, **activation})


def weighted(build):
    def made(d):
        result = build(d)
        g, op = d.g, d.g.operators[-1]
        weights, bias = (g.tensors[index] for index in (op.inputs[1], op.inputs[-1]))
        source = g.tensors[op.inputs[2 if op.kind == "TRANSPOSE_CONV" else 0]].quantization
        limits, channels = np.iinfo(weights.dtype.numpy), bias.elements
        count = 1 if d.dtype is UINT8 else d.one_of(1, channels)
        scales = np.float32([d.one_of(1e-3, 1e-3, 1e-3, d.between(1e-12, 10))] * count)
        scales *= d.random.uniform(1, d.one_of(2, 2, 1000), count).astype(np.float32)
        zero = d.zero_point(weights.dtype) if d.dtype is UINT8 or not d.random.randint(4) else 0
        values = weights.values()
        if not d.random.randint(4):
            values = np.full_like(values, d.one_of(limits.min, limits.min + 1, limits.max))
        axis = weights.quantization.axis
        quantization = Quantization(tuple(scales.tolist()), (zero,) * count, axis)
        g.tensors[op.inputs[1]] = replace(weights, data=values.tobytes(), quantization=quantization)

        dtype = d.one_of(bias.dtype, bias.dtype, DataType.INT32)
        most = (1 << d.one_of(8, 8, 20, 31, 31 if dtype is DataType.INT32 else 39)) - 1
        biases = d.random.randint(-most, most + 1, channels, np.int64)
        biases[:2] = -most - 1, most
        products = tuple((scales * np.float32(source.scales[0])).tolist())
        g.tensors[op.inputs[-1]] = replace(
            bias,
            dtype=dtype,
            data=biases.astype(dtype.numpy).tobytes(),
            quantization=Quantization(products, (0,) * count),
        )
        if not d.random.randint(5):
            g.operators[-1] = replace(op, inputs=op.inputs[:-1])
        d.activate()
        fitting = products[0] * d.between(30, 3e4)
        scale = d.one_of(fitting, fitting, d.scale())
        return d.requantise(result, quantized(scale, d.zero_point(d.dtype)))

    return made


def binary(kind):
    def made(d):
        x, y = d.input(1, 16, 16, 8), d.input(*d.one_of((1, 16, 16, 8), (8,)))
        if kind in ("MINIMUM", "MAXIMUM"):
            return d.g.binary(kind, x, d.requantise(y, d.g.tensors[x].quantization))
        first, second = (d.g.tensors[index].quantization.scales[0] for index in (x, y))
        fitting = first * second * 200 if kind == "MUL" else max(first, second)
        scale = d.one_of(fitting, fitting * d.between(1e-7, 1e3), d.scale())
        options = {} if kind == "MUL" else {"pot_scale_int16": d.one_of(False, False, True)}
        return d.g.binary(
            kind,
            *(x, y)[:: d.one_of(1, -1)],
            quantization=quantized(scale, d.zero_point(d.dtype)),
            fused_activation_function=d.one_of(*ACTIVATIONS),
            **options,
        )

    return made


def unary(kind):
    return lambda d: d.g.apply(kind, d.input(1, 3000), quantization=d.quantization())


def hard_swish(d):
    """Its rule takes only an output whose scale is near its input's."""
    x = d.input(1, 3000)
    scale = d.g.tensors[x].quantization.scales[0] * d.one_of(1, d.between(0.005, 500))
    return d.g.apply("HARD_SWISH", x, quantization=quantized(scale, d.zero_point(d.dtype)))


def quantize(d):
    dtype = d.one_of(INT8, UINT8, INT16)
    return d.g.apply("QUANTIZE", d.input(1, 3000), dtype=dtype, quantization=d.quantization(dtype))


def standard(d, kind):
    """Return the output's quantisation that the specification asks for, or nearly that."""
    scale, middle = (1 / 128, 0) if kind == "TANH" else (1 / 256, -128)
    scale, zero = {INT8: (scale, middle), UINT8: (scale, middle + 128)}.get(d.dtype, (2**-15, 0))
    usual = [quantized(scale, zero)] * 5
    return d.one_of(*usual, quantized(scale * 1.0005, zero), d.quantization())


def sigmoid(kind):
    return lambda d: d.g.apply(kind, d.input(1, 3000), quantization=standard(d, kind))


def softmax(d):
    classes = d.one_of(1, 2, 10, 300, 600, 5000)
    x, beta = d.input(max(3000 // classes, 2), classes), d.one_of(1.0, d.between(1e-4, 1e3))
    if d.dtype is INT8 and not d.random.randint(4):
        quantization = quantized(2**-16, -32768)
        return d.g.apply("SOFTMAX", x, dtype=INT16, quantization=quantization, beta=beta)
    return d.g.apply("SOFTMAX", x, quantization=standard(d, "SOFTMAX"), beta=beta)


def leaky_relu(d):
    alpha = float(np.float32(d.one_of(0, 1, 0.5, 0.1, d.between(1e-6, 1e5)) * d.one_of(1, 1, -1)))
    x = d.input(1, 3000)
    return d.g.apply("LEAKY_RELU", x, quantization=d.one_of(None, d.quantization()), alpha=alpha)


def prelu(d):
    dtype = d.one_of(INT8, INT8, INT16) if d.dtype is INT16 else d.dtype
    limits = np.iinfo(dtype.numpy)
    values = [limits.min, limits.max, *d.random.randint(limits.min, limits.max, 6)]
    slopes = d.g.constant([[values]], dtype, quantization=d.quantization(dtype))
    return d.g.apply("PRELU", d.input(1, 16, 16, 8), slopes, quantization=d.quantization())


def pool(kind):
    def made(d):
        kernel = d.one_of((1, 1), (2, 2), (3, 5), (8, 8), (7, 7), (30, 31), (200, 250))
        x = d.input(1, kernel[0] + 3, kernel[1] + 3, 4)
        padding = d.one_of("SAME", "VALID") if max(kernel) <= 8 else "VALID"
        result = d.g.pool(kind, x, kernel, d.one_of(1, 2), padding)
        d.activate()
        return d.requantise(result, d.one_of(*[d.g.tensors[x].quantization] * 3, None))

    return made


def mean(d):
    rows, columns = d.one_of((1, 1), (1, 3), (2, 2), (7, 7), (64, 64), (100, 50), (256, 255))
    x = d.input(1, rows, columns, 300 if rows < 10 else 4)
    axes = d.one_of((1, 2), (1, 2), (1,), (3,))
    return d.g.mean(x, axes, quantization=d.one_of(None, d.quantization()))


def concatenation(d):
    x, y = d.input(1, 8, 8, 16), d.input(1, 8, 8, 16)
    if d.random.randint(2):
        d.requantise(y, d.g.tensors[x].quantization)
    return d.g.concatenate([x, y], 3, quantization=d.one_of(None, d.quantization()))


def pad(d):
    result = d.g.pad(x := d.input(1, 6, 6, 4), [(0, 0), (1, 2), (2, 1), (0, 0)])
    d.requantise(result, d.one_of(d.g.tensors[x].quantization, None))
    if d.random.randint(2):
        return result
    made = d.g.conv(result, 4, padding="VALID")  # It takes the padding over.
    return d.requantise(made, d.g.tensors[result].quantization)


def resized(kind):
    def made(d):
        aligned, centred = d.one_of((0, 0), (0, 0), (0, 1), (1, 0), (1, 1))
        shape = d.one_of(1, 2, 3, 7), d.one_of(1, 1, 2, 5, 9)
        factors = d.one_of(1, 2, 3, 4), d.one_of(2, 8, 16, 41, 47, 55, d.random.randint(2, 130))
        if d.random.randint(2):
            shape, factors = shape[::-1], factors[::-1]
        size = [
            (n - aligned) * factor + aligned if n > 1 else factor
            for n, factor in zip(shape, factors, strict=True)
        ]
        options = {"align_corners": bool(aligned), "half_pixel_centers": bool(centred)}
        return resize(kind, size, **options)(d.g, d.input(1, *shape, 3))

    return made


def function(kind):
    def made(d):
        x = d.input(1, 3000)
        scale = d.g.tensors[x].quantization.scales[0]
        fitting = quantized(scale * d.between(0.1, 30), d.zero_point(d.dtype))
        options = {"approximate": d.one_of(False, True)} if kind == "GELU" else {}
        return d.g.apply(kind, x, quantization=d.one_of(fitting, d.quantization()), **options)

    return made


def squared_difference(d):
    x, y = d.input(1, 16, 16, 8), d.input(*d.one_of((1, 16, 16, 8), (8,)))
    widest = max(d.g.tensors[index].quantization.scales[0] for index in (x, y))
    scale = d.one_of(widest**2 * (1 << d.dtype.bits) * d.between(1e-3, 10), d.scale())
    quantization = quantized(scale, d.zero_point(d.dtype))
    return d.g.binary("SQUARED_DIFFERENCE", x, y, quantization=quantization)


def matmul(d):
    depth = _depth(d)
    x, y = d.input(2, 30, depth), d.input(depth, 20)
    if d.random.randint(2):
        values = d.random.randint(-128, 128, (depth, 20)).astype(d.dtype.numpy)
        d.g.tensors[d.g.inputs.pop()] = replace(d.g.tensors[y], data=values.tobytes())
    first, second = (d.g.tensors[index].quantization.scales[0] for index in (x, y))
    scale = d.one_of(first * second * d.between(1, 1e4), d.scale())
    return d.g.matmul(x, y, quantization=quantized(scale, d.zero_point(d.dtype)))


def lstm(d):
    d.dtype = INT8 if d.dtype is UINT8 else d.dtype
    result = d.g.lstm(d.input(2, 3, _depth(d)), 40, clip=d.one_of(0, 10, d.between(0.01, 100)))
    hidden, cell = d.g.operators[-1].inputs[18:20]
    d.requantise(hidden, d.one_of(d.g.tensors[hidden].quantization, None))
    d.requantise(cell, quantized(2.0 ** d.random.randint(-17, -5) * d.one_of(1, 1, 1.2)))
    return d.requantise(result, d.g.tensors[hidden].quantization)


def reduced(kind):
    def made(d):
        x = d.input(1, *d.one_of((1, 3), (7, 7), (100, 50)), 40)
        result = reduction(kind, d.one_of((1, 2), (1,), (3,)))(d.g, x)
        return d.requantise(result, d.one_of(d.g.tensors[x].quantization, None))

    return made


def place(kind):
    def made(d):
        x = d.input(20, d.one_of(2, 21, 128, 129, 1000), 3)
        return place_of(kind, d.one_of(1, 2))(d.g, x)

    return made


def comparison(kind):
    def made(d):
        x, y = d.input(1, 16, 16, 8), d.input(*d.one_of((1, 16, 16, 8), (8,), ()))
        d.requantise(y, d.one_of(d.g.tensors[x].quantization, None))
        return d.g.binary(kind, x, y, dtype=DataType.BOOL)

    return made


def resampled(kind):
    def made(d):
        aligned, centred = d.one_of((0, 0), (0, 1), (1, 0))
        shape, size = ([int(d.between(1, 100)) for _ in range(2)] for _ in range(2))
        options = {"align_corners": bool(aligned), "half_pixel_centers": bool(centred)}
        return d.one_of(
            resized(kind), lambda d: resize(kind, size, **options)(d.g, d.input(1, *shape, 3))
        )(d)

    return made


def _depth(d):
    return d.one_of(3, 16, 200)


BUILDERS = {
    "CONV_2D": weighted(lambda d: d.g.conv(d.input(1, 6, 6, _depth(d)), 8, d.one_of(1, 3))),
    "DEPTHWISE_CONV_2D": weighted(lambda d: d.g.conv(d.input(1, 9, 9, 8), 8, depthwise=True)),
    "FULLY_CONNECTED": weighted(lambda d: d.g.fully_connected(d.input(40, 20 * _depth(d)), 8)),
    "TRANSPOSE_CONV": weighted(
        lambda d: transposed_conv((3, 3), (2, 2), "SAME")(d.g, d.input(1, 4, 4, _depth(d)))
    ),
    **{kind: binary(kind) for kind in ("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM")},
    **{kind: unary(kind) for kind in ("RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1", "ABS")},
    "HARD_SWISH": hard_swish,
    "QUANTIZE": quantize,
    **{kind: sigmoid(kind) for kind in ("LOGISTIC", "TANH")},
    "SOFTMAX": softmax,
    "LEAKY_RELU": leaky_relu,
    "PRELU": prelu,
    **{kind: pool(kind) for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")},
    "MEAN": mean,
    **{kind: reduced(kind) for kind in ("SUM", "REDUCE_MAX", "REDUCE_MIN")},
    **{kind: place(kind) for kind in ("ARG_MAX", "ARG_MIN")},
    **{kind: function(kind) for kind in ("COS", "ELU", "EXP", "GELU", "LOG", "NEG", "RSQRT")},
    **{kind: function(kind) for kind in ("SIN", "SQRT", "SQUARE")},
    "SQUARED_DIFFERENCE": squared_difference,
    "BATCH_MATMUL": matmul,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm,
    "CONCATENATION": concatenation,
    "PAD": pad,
    **{f"RESIZE_{kind}": resized(kind) for kind in ("NEAREST_NEIGHBOR", "BILINEAR")},
}
U85_BUILDERS = {
    **BUILDERS,
    **{kind: comparison(kind) for kind in COMPARISONS},
    **{f"RESIZE_{kind}": resampled(kind) for kind in ("NEAREST_NEIGHBOR", "BILINEAR")},
}


def extreme(kind, seed, builders=BUILDERS):
    draws = Draws(seed)
    return draws.g.model(builders[kind](draws))
