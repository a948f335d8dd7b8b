"""This module defines the NPU's commands as plain records, with every address settled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tflite_frontend.ir.operations import Frame
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType

from ...lowering.arithmetic import Arithmetic
from ...target.memory import BRICK_CHANNELS, Layout
from ...target.work import Work

CONSTANTS, ARENA, CACHE, FIRST_EXTERNAL = range(4)
"""The NPU's address regions are the inputs of an ethos-u operator, from input 1 on."""
INTERNAL = 0x103
"""A transfer names the NPU's own memory, which has the lookup tables, as this region."""
TABLE_SLOT_BYTES = 256
"""A lookup table takes one or more slots of this size there."""


class AddressRange(NamedTuple):
    region: int
    address: int
    length: int

    def overlaps(self, other: AddressRange) -> bool:
        distance = other.address - self.address
        return self.region == other.region and -other.length < distance < self.length


@frozen
class FeatureMap:
    region: int
    dtype: DataType
    layout: Layout
    shape: Frame
    strides: Frame
    """The strides are the bytes between rows, between columns, and between bricks or channels."""
    tiles: tuple[tuple[int, int], ...]
    """A tile is an address and a count of rows. There are two if a rolling buffer wraps."""

    def rows(self, start: int, stop: int) -> FeatureMap:
        """Return some rows that lie in one tile."""
        (address, count), *rest = self.tiles
        at = start if start < count else start - count
        tile = (address if start < count else rest[0][0]) + at * self.strides[0], stop - start
        return replace(self, shape=(stop - start, *self.shape[1:]), tiles=(tile,))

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


@frozen
class Kernel:
    """A `Kernel` is one stripe of an operation, for all or some of its output channels."""

    work: Work
    """The work's window has the padding of this stripe alone."""
    arithmetic: Arithmetic
    inputs: tuple[FeatureMap, ...]
    output: FeatureMap
    block: Frame
    weights: tuple[AddressRange, ...] = ()
    scales: tuple[AddressRange, ...] = ()
    table: AddressRange | None = None
    """The lookup table lies here in the NPU's own memory."""
    scalar: int | None = None
    """If a register holds the second operand, this is its value, and `inputs` leaves it out."""
    block_dependency: int = 0
    """This many blocks of the kernel before may be unfinished when this one starts."""

    @property
    def reads(self) -> list[AddressRange]:
        tiles = [tile for operand in self.inputs for tile in operand.ranges]
        return [*tiles, *self.weights, *self.scales, *filter(None, [self.table])]


@frozen
class Transfer:
    source: AddressRange
    destination: AddressRange


@frozen
class IndexedCopy:
    """An `IndexedCopy` is a transfer that picks columns of `source`, by a list of indices."""

    source: FeatureMap
    indices: FeatureMap
    destination: FeatureMap


Command = Kernel | Transfer | IndexedCopy


@frozen
class Footprint:
    """A `Footprint` has the bytes that a command touches."""

    reads: Sequence[AddressRange]
    writes: Sequence[AddressRange]

    def clashes_with(self, other: Footprint) -> bool:
        """Return whether either command writes bytes that the other uses."""
        return _meet(self.writes, [*other.reads, *other.writes]) or _meet(self.reads, other.writes)


def _meet(some: Sequence[AddressRange], others: Sequence[AddressRange]) -> bool:
    return any(one.overlaps(other) for one in some for other in others)
