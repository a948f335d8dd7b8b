"""Chooses the block in which the NPU makes an operation's output.

Two input blocks and two blocks of accumulators must fit in SHRAM. Weights are fetched again
for each block position in rows and columns, and the input for each position in channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from tflite_frontend.graph import Tensor
from tflite_frontend.operations import Frame, Operation, Slide, Upscale, Window
from tflite_frontend.operators import traits

from ..sizes import round_up
from .accelerators import Core
from .memory import BRICK_CHANNELS

BANK_BYTES = 1024
TABLE_BANKS = 2
MAX_BLOCK_DEPENDENCY = 3
_OUTPUT_BANKS = 2
_LARGEST_BLOCK = (32, 64, 128)
_FILTER_PIECE = 8
_BLOCK_OVERHEAD_BYTES = 64  # Starting a block takes about as long as fetching this much.
_SLOW_MEMORY_FACTOR = 8  # Flash against SRAM, in Arm's systems.


@dataclass(frozen=True, slots=True)
class Work:
    """All that the choice of a block depends on."""

    kind: str
    output: Frame
    input_depth: int
    input_bits: int
    window: Window
    has_table: bool

    @classmethod
    def of(cls, operation: Operation, tensors: Sequence[Tensor], rows: int | None = None) -> Work:
        """`rows` is the height of a stripe."""
        source, (height, width, depth) = operation.reads[0], operation.writes[0].shape
        return cls(
            operation.kind,
            (min(height, rows or height), width, depth),
            source.shape[2],
            tensors[source.tensor].dtype.bits,
            operation.window or Window(),
            operation.table is not None,
        )

    @property
    def is_elementwise(self) -> bool:
        """Whether the elementwise unit does it. A copy is a pool of one pixel."""
        return traits(self.kind).is_elementwise and self.kind != "COPY"

    @property
    def mixes_channels(self) -> bool:
        return self.kind in ("CONV_2D", "SUM_OVER_DEPTH")

    @property
    def weights_per_channel(self) -> int:
        taps = self.window.rows.size * self.window.columns.size
        return {"CONV_2D": taps * self.input_depth, "DEPTHWISE_CONV_2D": taps}.get(self.kind, 0)

    @property
    def part_kernel_first(self) -> bool:
        """The order of weights that needs the least filler: taps in fours, or channels in 32s."""
        taps, depth = self.window.rows.size * self.window.columns.size, self.input_depth
        by_taps = round_up(depth, 8) * round_up(taps, 32 // self.input_bits)
        by_depth = round_up(depth, 256 // self.input_bits) * taps
        return self.kind == "CONV_2D" and (depth <= 8 or by_taps < by_depth)

    def positions(self, block: Any) -> Any:
        """How often the weights are fetched. `block` is a frame, or three arrays of sizes."""
        return -(-self.output[0] // block[0]) * -(-self.output[1] // block[1])

    def input_bytes(self, block: Any) -> Any:
        """What the blocks fetch of one input, counting each time that they do."""
        rows, columns = (
            _spanned(np.minimum(block[n], self.output[n]), slide.stride, slide.extent, self.window)
            for n, slide in enumerate((self.window.rows, self.window.columns))
        )
        repeats = -(-self.output[2] // block[2]) if self.mixes_channels else 1
        pixels = self.positions(block) * rows * columns
        return pixels * repeats * self.input_depth * self.input_bits // 8


@lru_cache(maxsize=4096)
def choose_block(work: Work, core: Core, weights_are_slow: bool) -> Frame:
    """The block that fetches least. Blocks for a stripe also suit any lower stripe."""
    steps = [max(step, 2) if work.window.upscale else step for step in core.microblock]
    heights, widths = (_even_cuts(work.output[n], steps[n], _LARGEST_BLOCK[n]) for n in (0, 1))
    whole = min(round_up(work.output[2], steps[2]), _LARGEST_BLOCK[2])
    depths = [*range(BRICK_CHANNELS, whole, BRICK_CHANNELS), whole]
    block = [axis.ravel() for axis in np.meshgrid(heights, widths, depths, indexing="ij")]
    weights = work.weights_per_channel * work.output[2]
    weights *= _SLOW_MEMORY_FACTOR if weights_are_slow else 1
    blocks = work.positions(block) * -(-work.output[2] // block[2])
    cost = work.positions(block) * weights + work.input_bytes(block)
    cost = np.where(_fits(work, core, block), cost + blocks * _BLOCK_OVERHEAD_BYTES, 1 << 62)
    height, width, depth = (int(axis[cost.argmin()]) for axis in block)
    return height, width, depth


def _even_cuts(size: int, step: int, most: int) -> list[int]:
    """For each number of blocks along an axis, the smallest size that gives it."""
    smallest = {-(-size // length): length for length in range(most, 0, -step)}
    return sorted(smallest.values())


def _spanned(outputs: Any, stride: int, extent: int, window: Window) -> Any:
    inputs = (outputs - 1) * stride + extent + (window.upscale is Upscale.REPEAT)
    return -(-inputs // 2) if window.upscale else inputs


def _fits(work: Work, core: Core, block: Any) -> Any:
    def banks(size: Any, granule: int) -> Any:
        return round_up(2 * -(-size // BANK_BYTES), granule)

    def held(axis: int, slide: Slide) -> Any:
        extent = min(slide.extent, _FILTER_PIECE)
        return round_up(
            _spanned(block[axis], slide.stride, extent, work.window), core.microblock[axis]
        )

    bits, depth = work.input_bits, block[2]
    if work.mixes_channels and bits == 16:
        depth = round_up(min(work.input_depth, 16), 4)
    elif work.mixes_channels:
        depth = round_up(min(work.input_depth, 16 if work.part_kernel_first else 32), 8)
    pixels = held(0, work.window.rows) * held(1, work.window.columns)
    used = banks(pixels * round_up(depth * bits // 8, 8), core.granule * (2 if bits == 32 else 1))
    if work.is_elementwise:
        used = used * 2  # Room for a second operand is kept whether or not there is one.
    else:
        is_wide = bits == 16 and (work.weights_per_channel > 0 or work.mixes_channels)
        size = block[0] * block[1] * round_up(block[2], 8) * (5 if is_wide else 4)
        used = used + banks(size, core.accumulator_granules[is_wide])
    tables = TABLE_BANKS if work.has_table or core.keeps_tables else 0
    return used <= core.banks - _OUTPUT_BANKS - tables
