"""What the NPU is told to do, as plain records with every address settled."""

from __future__ import annotations

from dataclasses import dataclass

from tflite_frontend.ir.operations import Frame
from tflite_frontend.model.graph import DataType

from ...lowering.arithmetic import Arithmetic
from ...target.blocks import Work
from ...target.memory import BRICK_CHANNELS, Layout

CONSTANTS, ARENA, CACHE = range(3)
"""The regions: inputs 1, 2 and 3 of an ethos-u operator."""
SHRAM = 0x103


@dataclass(frozen=True, slots=True)
class AddressRange:
    region: int
    address: int
    length: int

    def meets(self, other: AddressRange) -> bool:
        return (
            self.region == other.region
            and self.address < other.address + other.length
            and other.address < self.address + self.length
        )


@dataclass(frozen=True, slots=True)
class FeatureMap:
    region: int
    dtype: DataType
    layout: Layout
    shape: Frame
    strides: Frame
    """In bytes, between rows, between columns, and between bricks or else channels."""
    tiles: tuple[tuple[int, int], ...]
    """The address and rows of its top part, and of the rest if a rolling buffer wraps."""

    @property
    def spans(self) -> list[AddressRange]:
        """For each tile, from its first byte to its last."""
        _, columns, channels = self.shape
        row, column, channel = self.strides
        if self.layout is Layout.NHCWB16:
            width = (-(-channels // BRICK_CHANNELS) - 1) * channel + columns * column
        else:
            width = (columns - 1) * column + channels * channel
        return [AddressRange(self.region, at, (rows - 1) * row + width) for at, rows in self.tiles]


@dataclass(frozen=True, slots=True)
class Kernel:
    work: Work
    """Its window has the padding of this stripe alone."""
    arithmetic: Arithmetic
    inputs: tuple[FeatureMap, ...]
    output: FeatureMap
    block: Frame
    weights: tuple[AddressRange, ...] = ()
    """One for each core, as are the scales."""
    scales: tuple[AddressRange, ...] = ()
    table_slot: int | None = None
    block_dependency: int = 0
    """How many blocks of the kernel before may be unfinished when this one starts."""

    @property
    def spans(self) -> list[AddressRange]:
        """These cover all that it reads or writes, but for its table."""
        maps = (span for operand in (*self.inputs, self.output) for span in operand.spans)
        return [*maps, *self.weights, *self.scales]


@dataclass(frozen=True, slots=True)
class Transfer:
    source: AddressRange
    destination: AddressRange


Command = Kernel | Transfer
