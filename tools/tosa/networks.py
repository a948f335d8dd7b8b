"""This module grows random TOSA graphs, layer by layer, from a seed.

As in an export from PyTorch, the tensors between layers are mostly NCHW, with a transpose on each
side of a convolution, a pool or a resize.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from random import Random

from tflite_frontend.tosa.schema import BILINEAR, NEAREST

from .builder import TosaBuilder
from .files import Graph, Value

_MOST_ELEMENTS = 6000


def random_graph(seed: int, layers: int = 6) -> Graph:
    return _Grower(seed).grow(layers)


class _Grower:
    def __init__(self, seed: int) -> None:
        self._rng = rng = Random(seed)
        self._g = TosaBuilder(seed, rounds_twice=rng.random() < 0.3)
        self._type = "int16" if rng.random() < 0.2 else "int8"
        self._is_planar = rng.random() < 0.75
        self._made: list[Value] = []

    def grow(self, layers: int) -> Graph:
        rng, g = self._rng, self._g
        images, side = rng.choice((1, 1, 1, 1, 2)), rng.randint(4, 16)
        shape = [side, rng.choice((side, 1, rng.randint(2, 20)))]
        shape.insert(0 if self._is_planar else 2, rng.choice((1, 3, 4, 8, 16)))
        x = g.input((images, *shape), self._type)
        spatial = (self._convolve, self._convolve, self._pool, self._enlarge, self._widen)
        plain = (self._combine, self._combine, self._activate, self._reduce, self._move, self._mix)
        for _ in range(layers):
            self._made.append(x)
            if math.prod(x.shape) > _MOST_ELEMENTS:
                x = self._on_image(x, self._shrink)
            elif rng.random() < 0.45:
                x = self._on_image(x, rng.choice(spatial))
            else:
                x = rng.choice(plain)(x)
        others = [value for value in self._made[1:] if value is not x]
        return g.graph(self._head(x), *rng.sample(others, min(rng.choice((0, 0, 1)), len(others))))

    def _on_image(self, x: Value, layer: Callable[[Value], Value]) -> Value:
        if not self._is_planar:
            return layer(x)
        return self._g.transpose(layer(self._g.transpose(x, (0, 2, 3, 1))), (0, 3, 1, 2))

    def _pair(self, choices: Sequence[int]) -> tuple[int, int]:
        first = self._rng.choice(choices)
        return first, first if self._rng.random() < 0.7 else self._rng.choice(choices)

    def _shrink(self, x: Value) -> Value:
        return self._g.conv(x, min(x.shape[3], 8), (3, 3), (2, 2))

    def _convolve(self, x: Value) -> Value:
        rng, g = self._rng, self._g
        kernel, stride = self._pair((1, 1, 2, 3, 3, 5)), self._pair((1, 1, 1, 2, 2, 3, 4))
        pad = tuple(rng.randint(0, 2) for _ in range(4)) if rng.random() < 0.3 else None
        window = kernel, stride, pad, self._pair((1, 1, 1, 1, 2, 3))
        zero = None
        if rng.random() < 0.2:
            zero = g.zero_point(x.type)
            x = g.pad(x, [(0, 0), self._pair((0, 1, 2)), self._pair((0, 1)), (0, 0)], zero)
        if rng.random() < 0.35:
            y = g.depthwise(x, rng.choice((1, 1, 2)) if x.shape[3] <= 8 else 1, *window)
        else:
            is_small = x.type == "int8" and rng.random() < 0.1
            channels = rng.choice((1, 3, 8, 12, 16, 24))
            y = g.conv(x, channels, *window, weight_type="int4" if is_small else "int8")
        if zero:  # The convolution's own padding is then the same as the PAD's.
            node = g.nodes[-2]
            node.inputs = [*node.inputs[:3], zero, node.inputs[4]]
        return y

    def _pool(self, x: Value) -> Value:
        rng, name = self._rng, self._rng.choice(("AVG_POOL2D", "MAX_POOL2D"))
        if rng.random() < 0.2:
            return self._g.pool(x, name, x.shape[1:3])
        kernel = tuple(min(k, n) for k, n in zip(self._pair((2, 3, 5)), x.shape[1:], strict=False))
        stride = tuple(map(min, self._pair((1, 2, 2, 3)), kernel))
        pad = tuple(rng.randint(0, kernel[n // 2] // 2) for n in range(4))
        return self._g.pool(x, name, kernel, stride, pad if rng.random() < 0.5 else (0, 0, 0, 0))

    def _enlarge(self, x: Value) -> Value:
        rng, (down, across) = self._rng, self._pair((2, 2, 2, 1, 3, 4))
        mode = rng.choice((NEAREST, BILINEAR))
        if rng.random() < 0.3:  # The corners are aligned.
            return self._g.resize(x, (down, 1, across, 1), (0, 0), (0, 0), mode)
        scale = 2 * down, 2, 2 * across, 2
        return self._g.resize(x, scale, (1 - down, 1 - across), (down - 1, across - 1), mode)

    def _widen(self, x: Value) -> Value:
        rng, kernel = self._rng, self._pair((1, 2, 3, 4))
        pad = tuple(rng.randint(-((kernel[n // 2] - 1) // 2), 1) for n in range(4))
        return self._g.transposed(x, rng.choice((1, 4, 8)), kernel, self._pair((1, 2, 2, 3)), pad)

    def _combine(self, x: Value) -> Value:
        rng, g = self._rng, self._g
        broadcast = tuple(rng.choice((1, size)) for size in x.shape)
        other = rng.choice([value for value in self._made if value.shape == x.shape])
        if other is x and rng.random() < 0.8:
            is_input = rng.random() < 0.3
            other = g.input(broadcast, x.type) if is_input else g.noise(broadcast, x.type)
        a, b = rng.sample((x, other), 2)
        name = rng.choice(("ADD", "ADD", "SUB", "MUL", "MUL", "MAXIMUM", "MINIMUM"))
        if name in ("ADD", "SUB"):
            return g.add(a, b, name, rng.choice((None, None, 1, 0.5)))
        return g.mul(a, b) if name == "MUL" else g.extreme(name, a, b)

    def _activate(self, x: Value) -> Value:
        g, way = self._g, self._rng.randrange(7)
        if way == 0:
            return g.narrowed(g.unary("ABS", g.widened(x)), 1, x.type)
        if way == 1:
            return g.narrowed(x, 1, x.type, per_channel=self._rng.random() < 0.5)
        if way == 2:
            return g.unary("NEGATE", x)
        return g.table(x) if way > 4 and x.type == "int8" else g.clamp(x)

    def _reduce(self, x: Value) -> Value:
        rng, g = self._rng, self._g
        axes = rng.sample((1, 2, 3), rng.choice((1, 1, 2)))
        name = rng.choice(("REDUCE_SUM", "REDUCE_SUM", "REDUCE_MAX", "REDUCE_MIN"))
        reduced = g.mean(x, *axes) if name == "REDUCE_SUM" else g.reduce(name, x, axes[0])
        return g.mul(x, reduced) if rng.random() < 0.5 else g.add(x, reduced, "SUB")

    def _move(self, x: Value) -> Value:
        rng, g, way, axis = self._rng, self._g, self._rng.randrange(8), self._rng.randint(1, 3)
        along = [int(n == axis) for n in range(4)]
        if way == 0:
            return g.concat([x, self._activate(x)], axis)
        if way == 1:
            start = tuple(n * rng.randint(0, x.shape[axis] // 2) for n in along)
            return g.slice(x, start, tuple(n - at for n, at in zip(x.shape, start, strict=True)))
        if way == 2:
            return g.pad(x, [self._pair((0, 1, 2)) if n else (0, 0) for n in range(4)])
        if way == 3:
            return g.tile(x, tuple(n + 1 for n in along))
        if way == 4:
            return g.apply("REVERSE", x, axis=axis)
        if way == 5:
            return g.transpose(x, (0, *rng.sample((1, 2, 3), 3)))
        groups = next((n for n in (2, 3) if x.shape[axis] % n == 0), 1)
        split = g.reshape(x, (*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]))
        order = [*range(axis), axis + 1, axis, *range(axis + 2, 5)]
        order = order if way == 6 else [0, *rng.sample((1, 2, 3, 4), 4)]
        return g.reshape(g.transpose(split, order), x.shape)

    def _mix(self, x: Value) -> Value:
        """Treat the tensor as a sequence of tokens, as a transformer does."""
        g, width = self._g, x.shape[-1]
        tokens = g.reshape(x, (1, -1, width))
        if x.type == "int8" and tokens.shape[1] <= 48:
            tokens = g.add(tokens, g.attention(g.layer_norm(tokens), 2 - width % 2))
        return g.reshape(g.linear(tokens, width), x.shape)

    def _head(self, x: Value) -> Value:
        g, way = self._g, self._rng.randrange(6)
        if way == 0:
            return g.reduce("ARGMAX", x, self._rng.randint(1, 3))
        if way == 1:
            logits = g.linear(g.reshape(x, (x.shape[0], -1)), 10)
            return g.softmax(logits) if x.type == "int8" else logits
        return x
