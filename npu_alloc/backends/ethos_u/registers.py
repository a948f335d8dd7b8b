"""This module names the commands that every family has, and writes them as words.

A command is a word with its code in the low half and a parameter in the high half. A *long* one is
followed by a word of data, and then has bits 32 and up of its value as its parameter. Registers
whose names end in `_M1` hold a count less one.
"""

from __future__ import annotations

from typing import NamedTuple

from tflite_frontend.ir.operations import Frame, KernelWindow
from tflite_frontend.model.graph import DataType

from ...support.errors import VerificationError
from ...target.memory import Layout
from .commands import FeatureMap, Transfer

Settings = dict[int, int]
"""`Settings` map the codes of registers to their values."""

LONG = 0x4000
STOP, CONV, DEPTHWISE, POOL, ELEMENTWISE = 0, 2, 3, 5, 6
DMA_START, DMA_WAIT, KERNEL_WAIT = 0x10, 0x11, 0x12
PAD_TOP, PAD_LEFT, PAD_RIGHT, PAD_BOTTOM, IFM_DEPTH_M1 = range(0x100, 0x105)
UPSCALE = 0x107
OFM_WIDTH_M1, OFM_HEIGHT_M1, OFM_DEPTH_M1 = range(0x111, 0x114)
BLOCK_WIDTH_M1, BLOCK_HEIGHT_M1, BLOCK_DEPTH_M1 = range(0x115, 0x118)
KERNEL_WIDTH_M1, KERNEL_HEIGHT_M1, KERNEL_STRIDE = range(0x120, 0x123)
ACC_FORMAT, ACTIVATION, ACTIVATION_MIN, ACTIVATION_MAX = range(0x124, 0x128)
WEIGHT_REGION, SCALE_REGION = 0x128, 0x129
BLOCKDEP, DMA_SRC_REGION, DMA_DST_REGION = range(0x12F, 0x132)
IFM2_BROADCAST = 0x180
WEIGHT_BASE, SCALE_BASE, OFM_SCALE = LONG | 0x20, LONG | 0x22, LONG | 0x24
"""The length of a stream has the code after that of its base."""
DMA_SRC, DMA_DST, DMA_LENGTH = range(LONG | 0x30, LONG | 0x33)
GLOBAL_SCALE = 1 << 8
"""This bit of the output's precision has it scaled by OFM_SCALE, and not by scale records."""

# The numbers of the elementwise operations that every family has.
ELEMENTWISE_MODES = {
    "MUL": 0,
    "ADD": 1,
    "SUB": 2,
    "MINIMUM": 3,
    "MAXIMUM": 4,
    "LEAKY_RELU": 5,
    "ABS": 6,
    "COUNT_LEADING_ZEROS": 7,
    "SHIFT_RIGHT": 8,
    "SHIFT_LEFT": 9,
}


class Port(NamedTuple):
    """A `Port` has the registers of one feature map of a kernel."""

    precision: int
    size_bit: int
    """The size of an element stands in the precision from this bit on."""
    zero_point: int
    width: int
    """The two heights of the tiles follow their width."""
    region: int
    bases: int
    """The four tiles' addresses start here, and the strides follow them."""

    def format_of(self, dtype: DataType, layout: Layout = Layout.NHWC) -> int:
        size = (min(dtype.bits, 32) // 16) << self.size_bit
        return (dtype is not DataType.UINT8) | size | (layout is Layout.NHCWB16) << 6

    def settings(self, operand: FeatureMap, zero_point: int, flags: int = 0) -> Settings:
        """Return all of the port's registers. `flags` are further bits of its precision."""
        (top, rows), *rest = operand.tiles
        row_stride, column_stride, channel_stride = operand.strides
        return {
            self.region: operand.region,
            self.bases: top,
            self.bases + 1: 0,
            self.bases + 2: rest[0][0] if rest else 0,
            self.bases + 3: 0,
            self.width: operand.shape[1] - 1,
            self.width + 1: rows - 1,
            self.width + 2: rows - 1,
            self.bases + 4: column_stride,
            self.bases + 5: row_stride,
            self.bases + 6: channel_stride,
            self.zero_point: zero_point,
            self.precision: self.format_of(operand.dtype, operand.layout) | flags,
        }


IFM = Port(0x105, 2, 0x109, 0x10A, 0x10F, LONG | 0x00)
IFM2 = Port(0x185, 2, 0x189, 0x18A, 0x18F, LONG | 0x80)
OFM = Port(0x114, 1, 0x118, 0x11A, 0x11F, LONG | 0x10)


def size_settings(output: Frame, block: Frame) -> Settings:
    return {
        OFM_HEIGHT_M1: output[0] - 1,
        OFM_WIDTH_M1: output[1] - 1,
        OFM_DEPTH_M1: output[2] - 1,
        BLOCK_HEIGHT_M1: block[0] - 1,
        BLOCK_WIDTH_M1: block[1] - 1,
        BLOCK_DEPTH_M1: block[2] - 1,
    }


def window_settings(window: KernelWindow, part_kernel_first: bool) -> Settings:
    rows, columns = window.rows, window.columns
    steps = part_kernel_first << 2
    for bit, slide in enumerate((columns, rows)):
        high, low = divmod(slide.stride - 1, 2)
        steps |= low << bit | high << 6 + 3 * bit | slide.dilation - 1 << 3 + bit
    return {
        PAD_TOP: rows.pad_before,
        PAD_LEFT: columns.pad_before,
        PAD_BOTTOM: rows.pad_after,
        PAD_RIGHT: columns.pad_after,
        KERNEL_HEIGHT_M1: rows.extent - 1,
        KERNEL_WIDTH_M1: columns.extent - 1,
        KERNEL_STRIDE: steps,
    }


def transfer_settings(transfer: Transfer) -> Settings:
    return {
        DMA_SRC_REGION: transfer.source.region,
        DMA_SRC: transfer.source.address,
        DMA_DST_REGION: transfer.destination.region,
        DMA_DST: transfer.destination.address,
        DMA_LENGTH: transfer.source.length,
    }


def broadcast_bits(operand: Frame, output: Frame) -> int:
    return sum((operand[axis] < output[axis]) << axis for axis in range(3))


class Words:
    """`Words` collects a stream. Registers keep their values, so only changes are written."""

    def __init__(self) -> None:
        self.words: list[int] = []
        self._held: Settings = {}

    def command(self, code: int, parameter: int = 0) -> None:
        if not -1 << 15 <= parameter < 1 << 16:
            raise VerificationError("encoding", f"command {code:#x} cannot hold {parameter}")
        self.words.append(code | (parameter & 0xFFFF) << 16)

    def set(self, settings: Settings) -> None:
        held = self._held
        for code, value in settings.items():
            if held.get(code) != value:
                held[code] = value
                self.command(code, value >> 32 if code & LONG else value)
                if code & LONG:
                    self.words.append(value & 0xFFFF_FFFF)
