"""This module has what is decoded alike on every family: a kernel's operands and its window."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.frozen import frozen

from ...support.errors import VerificationError
from .registers import Registers

Shape = tuple[int, int, int]
Integers = NDArray[np.int64]

UNARY = ("leaky relu", "abs", "clz", "not")
READ_ALL_CHANNELS = ("conv", "product", "sum over depth")
_BRICK = 16
_MOST_PADDING = 128


@frozen
class DecodedFeatureMap:
    region: int
    dtype: np.dtype[Any]
    shape: Shape
    zero_point: int
    is_bricked: bool
    bases: tuple[int, ...]
    """A feature map has up to four tiles: upper left, upper right, lower left and lower right."""
    left_height: int
    right_height: int
    left_width: int
    strides: Shape
    """The strides are the bytes between rows, between columns and between bricks."""
    order: tuple[int, int, int] = (0, 1, 2)
    """An output is stored with its axes in this order. The tiles and strides go by that."""
    reversed_axis: int | None = None

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def axes(self) -> tuple[int, ...]:
        """Return where the stored shape has the rows, the columns and the channels."""
        return tuple(map(self.order.index, range(3)))

    def runs(self, spare_lanes: bool = False) -> tuple[Integers, int]:
        """Return where each run of neighbouring channels starts, and how many channels a run has.
        They hold the elements, or else the lanes that fill up the last brick."""
        height, width, depth = self.stored_shape
        first, stop = (depth, depth + -depth % _BRICK) if spare_lanes else (0, depth)
        count = stop - first
        if self.order[2] != 2 or self.reversed_axis == 2:
            count = 1
        elif self.is_bricked and count > _BRICK:
            count = math.gcd(count, _BRICK)
        c = np.arange(first, stop, count)
        row_stride, column_stride, brick_stride = self.strides
        size = self.dtype.itemsize
        if self.is_bricked:
            column_stride, lanes = _BRICK * size, c // _BRICK * brick_stride + c % _BRICK * size
        else:
            lanes = c * size
        sides, left = [], min(width, self.left_width)
        for side, columns, split in (
            (0, left, self.left_height),
            (1, width - left, self.right_height),
        ):
            if columns:
                upper, lower = self.bases[side::2]
                rows = np.arange(height) * row_stride + upper
                rows[split:] += lower - upper - split * row_stride
                sides.append(rows[:, None] + np.arange(columns) * column_stride)
        pixels = np.concatenate(sides, 1)
        if ((pixels | brick_stride) % 16 if self.is_bricked else pixels % size).any():
            raise VerificationError("alignment", f"a feature map lies at {self.bases}")
        stored = np.asarray(pixels[:, :, None] + lanes, np.int64).transpose(self.axes)
        return stored if self.reversed_axis is None else np.flip(stored, self.reversed_axis), count


class InnerOperand(NamedTuple):
    """An `InnerOperand` is not in memory: it is a scalar, or lies in a chaining buffer."""

    dtype: np.dtype[Any]
    shape: Shape
    zero_point: int
    scalar: int | None = None
    buffer: int | None = None
    """An output that has no buffer either stays in the accumulators."""


Operand = DecodedFeatureMap | InnerOperand


class Extent(NamedTuple):
    region: int
    address: int
    length: int


class DecodedTable(NamedTuple):
    address: int
    entry: np.dtype[Any]
    entries: int


@frozen
class WindowAxis:
    """A `WindowAxis` is a kernel's window and padding along either rows or columns."""

    extent: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def taps(self) -> int:
        return (self.extent - 1) // self.dilation + 1

    @property
    def taps_at_once(self) -> int:
        """Count the taps that one job takes. A longer filter is worked through in pieces."""
        return 8 // self.dilation

    def inputs(self, outputs: int) -> int:
        """Count the inputs, after any upscaling, that so many outputs read."""
        return (outputs - 1) * self.stride + self.extent - self.before - self.after


class Sampling(NamedTuple):
    """Along an axis of a resize, output n lies `(n * stride + offset) / steps` inputs in."""

    steps: int
    stride: int
    offset: int


@frozen
class DecodedKernel:
    kind: str
    is_elementwise: bool
    inputs: tuple[Operand, ...]
    output: Operand
    rows: WindowAxis
    columns: WindowAxis
    upscale: int
    """The upscaling mode is 0 for none, 1 to repeat each element, 2 to put zeros between them."""
    block: Shape
    microblock: Shape
    depth_at_once: int
    """A convolution or a sum takes this many input channels in one job."""
    registers: Registers
    weights: tuple[Extent, ...] = ()
    scales: tuple[Extent, ...] = ()
    table: DecodedTable | None = None
    sampling: tuple[Sampling, ...] = ()
    """A resize has one for its rows, and one for its columns."""

    @property
    def reads_all_channels(self) -> bool:
        return self.kind in READ_ALL_CHANNELS

    @property
    def is_part_kernel_first(self) -> bool:
        return is_part_kernel_first(self.kind, self.registers)


def is_part_kernel_first(kind: str, registers: Registers) -> bool:
    return kind == "conv" and bool(registers.bits("KERNEL_STRIDE", 2))


def read_sizes(registers: Registers, name: str) -> Shape:
    """Decode the size of the OFM, or of its BLOCK."""
    height, width, depth = (registers.count(f"{name}_{n}") for n in ("HEIGHT", "WIDTH", "DEPTH"))
    return height, width, depth


def read_window(
    kind: str, registers: Registers, is_elementwise: bool
) -> tuple[WindowAxis, WindowAxis, Shape]:
    """Decode and check the window along rows and columns. Return the input's shape too."""
    (height, width, depth), upscale = read_sizes(registers, "OFM"), registers["UPSCALE"]
    rows = columns = WindowAxis()
    if not is_elementwise:
        rows = _axis(registers, 1, "KERNEL_HEIGHT", "PAD_TOP", "PAD_BOTTOM")
        columns = _axis(registers, 0, "KERNEL_WIDTH", "PAD_LEFT", "PAD_RIGHT")
    if is_elementwise and upscale:
        raise VerificationError("command stream", f"a {kind} cannot upscale")
    if max(rows.before, rows.after, columns.before, columns.after) > _MOST_PADDING:
        raise VerificationError("command stream", f"a {kind} is padded by over {_MOST_PADDING}")
    factor = 2 if upscale else 1
    channels = registers.count("IFM_DEPTH") if kind in READ_ALL_CHANNELS else depth
    shape = -(-rows.inputs(height) // factor), -(-columns.inputs(width) // factor), channels
    if min(shape) < 1:
        raise VerificationError("command stream", f"a {kind} has only padding to read")
    return rows, columns, shape


def broadcast_shape(registers: Registers, name: str, shape: Shape) -> Shape:
    y, x, c = (1 if registers.bits(f"{name}_BROADCAST", n) else shape[n] for n in range(3))
    return y, x, c


def read_streams(registers: Registers, what: str, count: int) -> tuple[Extent, ...]:
    """Decode and check so many streams of WEIGHT or SCALE."""
    region = registers[f"{what}_REGION"]
    places = ((registers[f"{what}{n}_BASE"], registers[f"{what}{n}_LENGTH"]) for n in range(count))
    streams = tuple(Extent(region, *place) for place in places)
    for _, base, length in streams:
        if (base | length) % 16 or not length:
            raise VerificationError("alignment", f"its {what}S are {length} B at {base}")
    return streams


def element_type(registers: Registers, name: str) -> np.dtype[Any]:
    precision = f"{name}_PRECISION"
    size = 1 << registers.bits(precision, 1 if name == "OFM" else 2, 2)
    return np.dtype(f"<{'i' if registers.bits(precision, 0) else 'u'}{size}")


def as_value(parameter: int, dtype: np.dtype[Any]) -> int:
    """Decode a 16-bit zero point, limit or scalar, which has a sign if its tensor has."""
    return parameter - (parameter >> 15 << 16) if dtype.kind == "i" else parameter


def _axis(registers: Registers, bit: int, extent: str, before: str, after: str) -> WindowAxis:
    """Decode the window along rows if `bit` is 1, or columns if 0, from the named registers."""
    low = registers.bits("KERNEL_STRIDE", bit)
    high = registers.bits("KERNEL_STRIDE", 6 + 3 * bit, 3)
    dilation = 1 + registers.bits("KERNEL_STRIDE", 3 + bit)
    return WindowAxis(
        registers.count(extent), 1 + low + 2 * high, dilation, registers[before], registers[after]
    )


def read_feature_map(registers: Registers, name: str, shape: Shape) -> DecodedFeatureMap:
    dtype = element_type(registers, name)
    y, x, c = (registers.signed(f"{name}_STRIDE_{axis}", 32) for axis in "YXC")
    return DecodedFeatureMap(
        region=registers[f"{name}_REGION"],
        dtype=dtype,
        shape=shape,
        zero_point=as_value(registers[f"{name}_ZERO_POINT"], dtype),
        is_bricked=bool(registers.bits(f"{name}_PRECISION", 6)),
        bases=tuple(registers[f"{name}_BASE{tile}"] for tile in range(4)),
        left_height=registers.count(f"{name}_HEIGHT0"),
        right_height=registers.count(f"{name}_HEIGHT1"),
        left_width=registers.count(f"{name}_WIDTH0"),
        strides=(y, x, c),
    )
