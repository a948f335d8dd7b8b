"""An operand during lowering: a strided piece of a tensor, of any rank, cut as in NumPy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tflite_frontend.ir.operations import View, frame_of
from tflite_frontend.model.graph import DataType, Shape

from .arithmetic import Affine, Rescale, limits_of, require


def _dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, slots=True)
class Operand:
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
    def largest(self) -> int:
        """How far a value can be from the zero point."""
        return max(abs(limit - self.affine.zero_point) for limit in limits_of(self.dtype))

    def rescale_to(self, result: Operand) -> Rescale:
        """Return what takes this operand's values to the result's scale."""
        factor = self.affine.scale / result.affine.scale
        return Rescale() if factor == 1 else Rescale.for_values(factor, self.largest)

    def without_zero_point(self) -> Operand:
        return replace(self, affine=Affine(self.affine.scale))

    def raw(self) -> Operand:
        """The same elements as plain integers."""
        return replace(self, affine=Affine())

    def reshape(self, *shape: int) -> Operand:
        """Only for an operand that has not been cut."""
        assert self.strides == _dense_strides(self.shape)
        require(math.prod(shape) == self.elements, "its tensors' shapes do not agree")
        return replace(self, shape=shape, strides=_dense_strides(shape))

    def framed(self) -> Operand:
        return self.reshape(*frame_of(self.shape))

    def transpose(self, order: Sequence[int]) -> Operand:
        shape, strides = (tuple(of[axis] for axis in order) for of in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def along(self, axis: int, start: int, stop: int) -> Operand:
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
        """Only for rows, columns and adjacent channels."""
        rows, columns, channels = self.shape
        assert channels == 1 or self.strides[2] == 1
        row_stride, column_stride, _ = self.strides
        return View(self.tensor, (rows, columns, channels), row_stride, column_stride, self.offset)
