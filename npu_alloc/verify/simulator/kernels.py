"""This module decodes the registers of one NPU kernel: its operands, window and scaling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...support.errors import VerificationError
from .commands import Hardware, Registers

Shape = tuple[int, int, int]
Integers = NDArray[np.int64]

_MODES = {
    "CONV": ["conv"],
    "DEPTHWISE": ["depthwise"],
    "POOL": ["max pool", "average pool", "sum over depth"],
    "ELEMENTWISE": ["mul", "add", "sub", "min", "max", "leaky relu", "abs", "clz", "shr", "shl"],
}
_UNARY = ("leaky relu", "abs", "clz")
_READ_ALL_CHANNELS = ("conv", "sum over depth")
_LARGEST_BLOCK = (32, 64, 128)
_BRICK = 16
_MOST_PADDING = 128


@dataclass(frozen=True, slots=True)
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

    def addresses(self, spare_lanes: bool = False) -> Integers:
        """Return the address of each element, or of the lanes that fill up the last brick."""
        height, width, depth = self.shape
        y, x = np.arange(height)[:, None], np.arange(width)[None, :]
        c = np.arange(depth, depth + -depth % _BRICK) if spare_lanes else np.arange(depth)
        is_right = x >= self.left_width
        split = np.where(is_right, self.right_height, self.left_height)
        is_lower = y >= split
        row_stride, column_stride, brick_stride = self.strides
        size = self.dtype.itemsize
        if self.is_bricked:
            column_stride, lanes = _BRICK * size, c // _BRICK * brick_stride + c % _BRICK * size
        else:
            lanes = c * size
        pixels = (
            np.array(self.bases)[is_right + 2 * is_lower]
            + (y - is_lower * split) * row_stride
            + (x - is_right * self.left_width) * column_stride
        )
        if ((pixels | brick_stride) % 16 if self.is_bricked else pixels % size).any():
            raise VerificationError("alignment", f"a feature map lies at {self.bases}")
        return np.asarray(pixels[:, :, None] + lanes, np.int64)


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class DecodedKernel:
    kind: str
    is_elementwise: bool
    inputs: tuple[DecodedFeatureMap, ...]
    """The inputs leave out a scalar operand."""
    output: DecodedFeatureMap
    rows: WindowAxis
    columns: WindowAxis
    upscale: int
    """The upscaling mode is 0 for none, 1 to repeat each element, 2 to put zeros between them."""
    block: Shape
    registers: Registers

    @property
    def has_weights(self) -> bool:
        return self.kind in ("conv", "depthwise")

    @property
    def reads_all_channels(self) -> bool:
        return self.kind in _READ_ALL_CHANNELS

    @property
    def is_part_kernel_first(self) -> bool:
        return self.kind == "conv" and bool(self.registers.bits("KERNEL_STRIDE", 2))

    @property
    def depth_at_once(self) -> int:
        """Count the input channels that a convolution or a sum takes in one job."""
        return min(16 if self.is_part_kernel_first else 32, 32 // self.inputs[0].dtype.itemsize)

    @property
    def table_slot(self) -> int | None:
        function = self.registers.bits("ACTIVATION", 0, 12)
        return function - 16 if function >= 16 else None


def read_kernel(action: str, mode: int, live: Registers, hardware: Hardware) -> DecodedKernel:
    """Decode and check the kernel that a command starts, from a copy of the `live` registers."""
    registers = Registers(live)
    if mode >= len(_MODES[action]):
        raise VerificationError("command stream", f"{action} has no mode {mode}")
    kind, is_elementwise = _MODES[action][mode], action == "ELEMENTWISE"
    height, width, depth = (registers.count(f"OFM_{n}") for n in ("HEIGHT", "WIDTH", "DEPTH"))
    rows = columns = WindowAxis()
    upscale = registers["UPSCALE"]
    if not is_elementwise:
        rows = _axis(registers, 1, "KERNEL_HEIGHT", "PAD_TOP", "PAD_BOTTOM")
        columns = _axis(registers, 0, "KERNEL_WIDTH", "PAD_LEFT", "PAD_RIGHT")
    if is_elementwise and upscale:
        raise VerificationError("command stream", f"a {kind} cannot upscale")
    if max(rows.before, rows.after, columns.before, columns.after) > _MOST_PADDING:
        raise VerificationError("command stream", f"a {kind} is padded by over {_MOST_PADDING}")
    factor = 2 if upscale else 1
    channels = registers.count("IFM_DEPTH") if kind in _READ_ALL_CHANNELS else depth
    shape = -(-rows.inputs(height) // factor), -(-columns.inputs(width) // factor), channels
    if min(shape) < 1:
        raise VerificationError("command stream", f"a {kind} has only padding to read")
    inputs = [_feature_map(registers, "IFM", shape)]
    if is_elementwise and kind not in _UNARY and not registers.bits("IFM2_BROADCAST", 7):
        y, x, c = (1 if registers.bits("IFM2_BROADCAST", n) else shape[n] for n in range(3))
        inputs.append(_feature_map(registers, "IFM2", (y, x, c)))
    output = _feature_map(registers, "OFM", (height, width, depth))
    block = _block(registers, hardware, depth)
    return DecodedKernel(
        kind, is_elementwise, tuple(inputs), output, rows, columns, upscale, block, registers
    )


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


def _feature_map(registers: Registers, name: str, shape: Shape) -> DecodedFeatureMap:
    dtype = element_type(registers, name)
    y, x, c = (_signed(registers.bits(f"{name}_STRIDE_{axis}", 0, 32)) for axis in "YXC")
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


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)


def _block(registers: Registers, hardware: Hardware, depth: int) -> Shape:
    y, x, c = block = tuple(registers.count(f"BLOCK_{n}") for n in ("HEIGHT", "WIDTH", "DEPTH"))
    sizes = zip(block, hardware.microblock, _LARGEST_BLOCK, strict=True)
    if any(size % step or size > most for size, step, most in sizes) or (c < depth and c % _BRICK):
        raise VerificationError("block", f"the hardware has no block of {y}x{x}x{c}")
    return y, x, c
