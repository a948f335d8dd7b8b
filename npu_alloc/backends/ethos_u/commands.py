"""This module defines the NPU's commands as plain records, with every address settled."""

from __future__ import annotations

from dataclasses import dataclass

from tflite_frontend.ir.operations import Frame
from tflite_frontend.model.graph import DataType

from ...lowering.arithmetic import Arithmetic
from ...target.blocks import Work
from ...target.memory import BRICK_CHANNELS, Layout

CONSTANTS, ARENA, CACHE, FIRST_EXTERNAL = range(4)
"""The NPU's address regions are the inputs of an ethos-u operator, from input 1 on."""
SHRAM = 0x103


@dataclass(frozen=True, slots=True)
class AddressRange:
    region: int
    address: int
    length: int

    def overlaps(self, other: AddressRange) -> bool:
        distance = other.address - self.address
        return self.region == other.region and -other.length < distance < self.length


@dataclass(frozen=True, slots=True)
class FeatureMap:
    region: int
    dtype: DataType
    layout: Layout
    shape: Frame
    strides: Frame
    """The strides are the bytes between rows, between columns, and between bricks or channels."""
    tiles: tuple[tuple[int, int], ...]
    """A tile is an address and a count of rows. There are two if a rolling buffer wraps."""

    @property
    def ranges(self) -> list[AddressRange]:
        """Return the range of each tile, from its first byte to its last."""
        _, columns, channels = self.shape
        row, column, channel = self.strides
        if self.layout is Layout.NHCWB16:
            width = (-(-channels // BRICK_CHANNELS) - 1) * channel + columns * column
        else:
            width = (columns - 1) * column + channels * channel
        return [AddressRange(self.region, at, (rows - 1) * row + width) for at, rows in self.tiles]


@dataclass(frozen=True, slots=True)
class Kernel:
    """A `Kernel` is one stripe of an operation, for all or some of its output channels."""

    work: Work
    """The work's window has the padding of this stripe alone."""
    arithmetic: Arithmetic
    inputs: tuple[FeatureMap, ...]
    output: FeatureMap
    block: Frame
    weights: tuple[AddressRange, ...] = ()
    """Each core has one range of weights and one of scales."""
    scales: tuple[AddressRange, ...] = ()
    table_slot: int | None = None
    block_dependency: int = 0
    """This many blocks of the kernel before may be unfinished when this one starts."""

    def writes_over(self, other: Kernel) -> bool:
        """Return whether the output overlaps anything that `other` touches, except its table."""
        touched = [tile for operand in (*other.inputs, other.output) for tile in operand.ranges]
        touched += other.weights + other.scales
        return any(tile.overlaps(place) for tile in self.output.ranges for place in touched)


@dataclass(frozen=True, slots=True)
class Transfer:
    source: AddressRange
    destination: AddressRange

    def clashes_with(self, other: Transfer) -> bool:
        """Return whether either transfer writes bytes that the other uses."""
        theirs = other.source, other.destination
        return any(map(self.destination.overlaps, theirs)) or self.source.overlaps(theirs[1])


Command = Kernel | Transfer
