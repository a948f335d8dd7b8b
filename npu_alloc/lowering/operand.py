"""This module defines `Operand`, which rules read, write and cut up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tflite_frontend.ir.operations import View, frame_of
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Shape

from .arithmetic import Affine, Rescale, limits_of, require, require_headroom, round_away

ACTIVATION_RANGES = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0.0, math.inf),
    "RELU6": (0.0, 6.0),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU_0_TO_1": (0.0, 1.0),
}


def _dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@frozen
class Operand:
    """An `Operand` is a strided piece of a tensor, of any rank. It is indexed as in NumPy."""

    tensor: int
    dtype: DataType
    affine: Affine
    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def whole(cls, tensor: int, dtype: DataType, affine: Affine, shape: Shape) -> Operand:
        return cls(tensor, dtype, affine, shape, _dense_strides(shape))

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def limits(self) -> tuple[int, int]:
        return limits_of(self.dtype)

    @property
    def largest(self) -> int:
        return max(abs(limit - self.affine.zero_point) for limit in self.limits)

    def clamp_for(self, kind: str) -> tuple[int, int]:
        """Return the least and greatest stored value that an activation such as RELU6 leaves."""
        require(kind in ACTIVATION_RANGES, f"the NPU cannot fuse the activation {kind}")
        least, most = self.limits

        def quantise(real: float) -> int:
            if math.isfinite(real):
                require_headroom(abs(real) / self.affine.scale)
            steps = np.float32(np.clip(real / self.affine.scale, -(1 << 20), 1 << 20))
            return min(max(self.affine.zero_point + round_away(float(steps)), least), most)

        low, high = ACTIVATION_RANGES[kind]
        return quantise(low), quantise(high)

    def rescale_to(self, result: Operand) -> Rescale:
        factor = self.affine.scale / result.affine.scale
        return Rescale() if factor == 1 else Rescale.for_values(factor, self.largest)

    def raw(self) -> Operand:
        """Return the same elements as plain integers, with no scale or zero point."""
        return replace(self, affine=Affine())

    def reshape(self, *shape: int) -> Operand:
        """Return the operand in another shape. It must not have been cut."""
        assert self.strides == _dense_strides(self.shape)
        require(math.prod(shape) == self.elements, "its tensors' shapes do not agree")
        return replace(self, shape=shape, strides=_dense_strides(shape))

    def framed(self) -> Operand:
        """Return the operand as rows, columns and channels. All leading axes count as rows."""
        return self.reshape(*frame_of(self.shape))

    def as_batch(self) -> Operand:
        """Return the operand behind a new axis of size 1."""
        return replace(self, shape=(1, *self.shape), strides=(0, *self.strides))

    def transpose(self, order: Sequence[int]) -> Operand:
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def along(self, axis: int, start: int, stop: int) -> Operand:
        """Return the elements from `start` to `stop` along one axis."""
        return self[(slice(None),) * axis + (slice(start, stop),)]

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Operand:
        cuts = key if isinstance(key, tuple) else (key,)
        cuts += (slice(None),) * (len(self.shape) - len(cuts))
        shape, strides, offset = [], [], self.offset
        for cut, size, stride in zip(cuts, self.shape, self.strides, strict=True):
            if isinstance(cut, int):
                offset += cut * stride
            else:
                taken = range(*cut.indices(size))
                offset += taken.start * stride
                shape.append(len(taken))
                strides.append(taken.step * stride)
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset)

    def view(self) -> View:
        """Return the `View` of an operand of rank 3 whose channels are adjacent."""
        rows, columns, channels = self.shape
        assert channels == 1 or self.strides[2] == 1
        row_stride, column_stride, _ = self.strides
        return View(self.tensor, (rows, columns, channels), row_stride, column_stride, self.offset)
