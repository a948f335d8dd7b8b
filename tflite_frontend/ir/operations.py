"""This module defines operations, which an engine runs as they are, over views of tensors.

Here a tensor is named by its id: `Model.first_tensor_id` plus its index. The temporaries and
constants that lowering adds are numbered after the tensors of the last subgraph.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from typing import NamedTuple

from ..model.frozen import frozen
from ..model.graph import Shape, Tensor
from ..model.keys import KeyEnum

Frame = tuple[int, int, int]
"""A `Frame` is a count of rows, columns and channels."""


def frame_of(shape: Shape) -> Frame:
    """Return the frame of a shape of any rank. Every leading dimension counts as rows."""
    if len(shape) == 4:
        return shape[0] * shape[1], shape[2], shape[3]
    *leading, columns, channels = (1, 1, *shape)
    return math.prod(leading), columns, channels


class Box(NamedTuple):
    """A `Box` is some rows, columns and channels of a view."""

    rows: range
    columns: range
    channels: range

    @classmethod
    def whole(cls, shape: Frame) -> Box:
        return cls(range(shape[0]), range(shape[1]), range(shape[2]))

    @property
    def shape(self) -> Frame:
        return len(self.rows), len(self.columns), len(self.channels)


@frozen
class View:
    """A `View` is a strided part of a row-major tensor, in elements. Its channels are adjacent."""

    tensor: int
    shape: Frame
    row_stride: int
    column_stride: int
    offset: int = 0

    @classmethod
    def whole(cls, tensor: int, shape: Shape) -> View:
        frame = frame_of(shape)
        return cls(tensor, frame, frame[1] * frame[2], frame[2])

    def covers(self, shape: Shape) -> bool:
        """Return whether the view is all of a tensor of that shape, in order, in any frame."""
        rows, columns, channels = self.shape
        return (
            rows * columns * channels == math.prod(shape)
            and (columns == 1 or self.column_stride == channels)
            and (rows == 1 or self.row_stride == columns * channels)
        )

    def is_scalar_in(self, tensors: Sequence[Tensor]) -> bool:
        return self.shape == (1, 1, 1) and tensors[self.tensor].is_constant

    def corner_in(self, frame: Frame) -> Frame | None:
        """Return the row, column and channel where the view starts, if it is a box in `frame`."""
        rows, columns, channels = self.shape
        pixel, channel = divmod(self.offset, frame[2])
        row, column = divmod(pixel, frame[1])
        is_box = (
            channel + channels <= frame[2]
            and column + columns <= frame[1]
            and (columns == 1 or self.column_stride == frame[2])
            and (rows == 1 or self.row_stride == frame[1] * frame[2])
        )
        return (row, column, channel) if is_box else None

    def rows_in(self, frame: Frame) -> range | None:
        """Return the rows of `frame` that hold the view, if it is row-wise: one row in each."""
        rows, columns, channels = self.shape
        first, start = divmod(self.offset, frame[1] * frame[2])
        step, spare = divmod(self.row_stride, frame[1] * frame[2]) if rows > 1 else (1, 0)
        end = start + (columns - 1) * self.column_stride + channels
        is_row_wise = step > 0 and not spare and end <= frame[1] * frame[2]
        return range(first, first + rows * step, step) if is_row_wise else None


class Slide(NamedTuple):
    """A `Slide` says how a kernel moves along one axis."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0

    @property
    def extent(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def same_padding(self, size: int) -> int:
        """Return the total padding that SAME adds to an axis. An odd element goes at the end."""
        outputs = -(-size // self.stride)
        return max((outputs - 1) * self.stride + self.extent - size, 0)

    def inputs(self, outputs: int) -> int:
        """Return how many inputs the hardware fetches for `outputs`, counted after upscaling."""
        return (outputs - 1) * self.stride + self.extent - self.pad_before - self.pad_after


class Upscale(KeyEnum):
    """An `Upscale` multiplies the input's rows and columns, ahead of padding and the kernel.

    The first two double them. The others resample: along each axis, output i lies
    `(i * stride - pad_before) / size` inputs from the first. It therefore reads what a kernel of
    that size would, if each input were repeated `size` times and the edges served as padding.
    """

    REPEAT = "repeat"
    ZEROS = "zeros"
    BILINEAR = "bilinear"
    NEAREST = "nearest"


class KernelWindow(NamedTuple):
    rows: Slide = Slide()
    columns: Slide = Slide()
    upscale: Upscale | None = None

    @property
    def taps(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def resamples(self) -> bool:
        return self.upscale is not None and self.upscale in (Upscale.BILINEAR, Upscale.NEAREST)

    def factor(self, slide: Slide) -> int:
        """Return how often the upscaling repeats each input, along the axis of that slide."""
        return slide.size if self.resamples else 2 if self.upscale else 1

    @property
    def is_padded(self) -> bool:
        return any(slide.pad_before or slide.pad_after for slide in (self.rows, self.columns))


class Engine(KeyEnum):
    NPU = "NPU"
    CPU = "CPU"
    RUNTIME = "Runtime"  # The runtime copies values to and from a subgraph.


@frozen
class Operation:
    kind: str
    engine: Engine
    reads: tuple[View, ...]
    writes: tuple[View, ...]
    window: KernelWindow | None = None
    weights: int | None = None
    scales: int | None = None
    table: int | None = None
    arithmetic: object = None
    """The target records zero points, scaling and clamping here."""
    variable: str | None = None
    """An operator of the CPU that opens, reads or writes a known resource variable names it."""
    tensors: tuple[int, ...] = field(init=False, compare=False, repr=False)
    """These are all that it views or fetches, each once."""

    def __post_init__(self) -> None:
        viewed = [view.tensor for view in self.reads + self.writes]
        fetched = [t for t in (self.weights, self.scales, self.table) if t is not None]
        object.__setattr__(self, "tensors", tuple(dict.fromkeys(viewed + fetched)))

    @property
    def repeats_rows(self) -> bool:
        """Return whether every output row reads the same whole matrix, as in a matrix product."""
        return any(view.shape[0] > 1 and not view.row_stride for view in self.reads)

    @property
    def accumulates(self) -> bool:
        """Return whether each kernel adds one input row to a sum. All output rows share a place."""
        return self.kind == "ACCUMULATE"

    @property
    def receives(self) -> bool:
        """Return whether the application fills the output, in bands, between the NPU's kernels."""
        return self.kind == "RECEIVE"

    @property
    def keeps_channels_apart(self) -> bool:
        """Return whether it slides a kernel over each channel by itself."""
        return self.kind in ("DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")

    def operands(self, is_first: bool) -> tuple[View, ...]:
        """Return what one kernel reads. A sum starts from a constant, then reads its own output."""
        return (self.reads[0], self.writes[0]) if self.accumulates and not is_first else self.reads
