"""This module describes the Ethos-U85. Its sizes and rates are those that Vela 5.2.0 assumes.

It has buffers of fixed sizes in place of SHRAM, and a choice of microblocks. Ours follows from the
block: an odd height takes one that is a row of four, and an even height a square. The two largest
sizes also have a *flat* one, of many pixels and 16 channels, which a convolution takes if its
block's depth does not suit the others.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Frame, Slide
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from ...support.sizes import round_up
from ..grids import Grid, either, even_cuts, grid_of, larger, smaller
from ..memory import BRICK_CHANNELS, Timing
from ..work import FILTER_PIECE, Work
from .family import SCALE_RECORD_BYTES, Channel, Family, Feature

_LONGEST_SIDE = 128
_DEEPEST = 256  # The hardware allows 1,024, but deeper blocks are seldom quicker.
_CHAINING_SLOTS = 6
_WORD_BYTES = 16
_BUS_SHARE = 0.8  # Requests in flight, and the time of each, are used to this share.
_DIVISION_CYCLES = 33.0
_UNBUFFERED = ("RESAMPLE", "INDEXED_COPY")


@frozen
class _Size:
    weight_streams: int
    lanes: int
    """A convolution's usual microblock has this many channels."""
    flat: tuple[int, int]
    """The microblock of 16 channels has these rows and columns."""
    input_bytes: int
    accumulator_bytes: int
    output_bytes: int
    chaining_bytes: int
    input_units: tuple[tuple[int, int], ...]
    """The input buffer is dealt out in these rows and columns, for pixels of 16, 32 or more B."""
    output_cycles: tuple[float, ...]
    """An element of 8, 16 or 32 bits takes so long; then one of under 32 bits and one of 32 that
    two 32-bit operands give."""
    buffered_words: tuple[int, ...]
    """Each `Channel` that reads can have this many words on their way."""


_SMALL_UNITS = (2, 2), (1, 2), (1, 1)
# fmt: off
_SIZES = {
    128: _Size(1, 8, (1, 1), 8192, 8192, 2048, 768, ((1, 2), (1, 1), (1, 1)),
               (1 / 2, 1 / 2, 1 / 2, 1, 1), (64, 64, 128, 104)),
    256: _Size(1, 8, (1, 2), 16384, 16384, 2048, 1536, _SMALL_UNITS,
               (1 / 4, 1 / 4, 1 / 4, 1 / 2, 1 / 2), (104, 104, 128, 128)),
    512: _Size(2, 16, (2, 2), 16384, 32768, 4096, 3072, _SMALL_UNITS,
               (1 / 8, 1 / 8, 1 / 4, 1 / 4, 1 / 4), (128, 128, 256, 128)),
    1024: _Size(4, 32, (2, 4), 16384, 65536, 4096, 6144, ((2, 4), (2, 2), (1, 2)),
                (1 / 16, 1 / 8, 1 / 4, 1 / 8, 1 / 4), (256, 256, 416, 256)),
    2048: _Size(4, 64, (4, 4), 32768, 131072, 8192, 12288, ((4, 4), (2, 4), (2, 2)),
                (1 / 32, 1 / 16, 1 / 8, 1 / 16, 1 / 8), (256, 256, 512, 256)),
}
# fmt: on
_READERS = Channel.TRANSFER, Channel.STREAM, Channel.WEIGHTS, Channel.INPUT


@frozen
class U85(Family):
    macs: int

    features = frozenset(
        {
            Feature.RESAMPLING,
            Feature.TRANSPOSING,
            Feature.MATRIX_PRODUCTS,
            Feature.LOGIC,
            Feature.INDEXED_COPIES,
            Feature.VARIABLES,
            Feature.CHAINING,
            Feature.DEEP_COPIES,
            Feature.SCALAR_REGISTER,
        }
    )

    @property
    def size(self) -> _Size:
        return _SIZES[self.macs]

    @property
    def weight_streams(self) -> int:
        return self.size.weight_streams

    @property
    def further_stream_bytes(self) -> int:
        return 32 * (self.weight_streams - 1)

    def with_weight_order(self, work: Work, weights: Tensor) -> Work:
        """Take the order that keeps more of the MACs busy, unless only one fits the buffer."""
        work = work._replace(is_sparse=_is_sparse(weights.values()))
        taps, depth, factor = work.window.taps, work.input_depth, 1 + work.is_sparse
        rounded = taps - taps % (5 * factor) + max(taps % (5 * factor), 2 * factor)
        is_leaner = round_up(depth, 16) * rounded <= round_up(depth, 64 * factor) * taps
        smallest = self.size.flat if self.macs > 512 else (1 + (self.macs > 128), 2)
        is_cramped = not self.fits_buffers(work, (*smallest, BRICK_CHANNELS))
        return work._replace(part_kernel_first=bool(is_leaner or is_cramped))

    def depth_at_once(self, work: Work) -> int:
        is_halved = self.macs <= 256 and work.microblock and work.microblock[2] == 16
        if work.part_kernel_first:
            return 16
        if work.is_sparse:
            return 128 if work.input_bits == 8 else 64
        return 32 if is_halved or work.input_bits == 32 else 64

    def has_wide_sums(self, work: Work) -> bool:
        """Tell whether the accumulators have 48 bits, with which a multiplier has only 15."""
        is_pool = not (work.weights_per_channel or work.is_elementwise or work.window.resamples)
        return work.input_bits == 16 and not (is_pool or work.has_long_multipliers)

    def taps_at_once(self, work: Work) -> tuple[int, int]:
        """Return how many taps make a round of weights, and how many blank ones follow each."""
        if work.kind == "DEPTHWISE_CONV_2D":
            return 10, 6 if self.macs > 512 else 2 * (self.macs == 512 or work.input_bits == 16)
        is_doubled = work.input_bits == 16 or work.is_sparse
        return 5 * (1 + is_doubled) if work.part_kernel_first else 1, 0

    def weight_places(self, work: Work) -> int:
        lanes = self.size.lanes if work.kind == "CONV_2D" else BRICK_CHANNELS
        return round_up(work.output[2], min(lanes, BRICK_CHANNELS)) * self._places_per_channel(work)

    def most_weight_places(self, work: Work, slices: int) -> int:
        lanes = max(self.size.lanes, BRICK_CHANNELS)
        return (work.output[2] + slices * lanes) * self._places_per_channel(work)

    def _places_per_channel(self, work: Work) -> int:
        taps, blanks = self.taps_at_once(work)
        rounds = sum(-(-piece // taps) for piece in work.filter_pieces())
        depth = round_up(work.input_depth, self.depth_at_once(work)) if work.mixes_channels else 1
        return rounds * (taps + blanks) * depth

    def scale_bytes(self, channels: int) -> int:
        return round_up(channels, max(self.size.lanes, BRICK_CHANNELS)) * SCALE_RECORD_BYTES

    def block_grid(self, work: Work) -> Grid:
        return _block_grid(self, work)

    def microblock(self, work: Work, block: Any) -> Frame:
        if work.microblock:
            return work.microblock
        (height, _, depth), lanes = work.as_run(block), self.size.lanes
        is_flat: Any = False
        if work.kind == "CONV_2D":
            is_flat = depth % lanes > 0
        elif work.kind in ("SUM_OVER_DEPTH", "RESAMPLE"):
            is_flat = self.macs > 512
        elif not (work.is_elementwise or work.kind == "MATRIX_PRODUCT"):
            is_flat = self.macs > 512 or (self.macs < 512 and work.input_bits == 8)
        rows = 1 if self.macs == 128 else 2 - height % 2
        usual = rows, self.macs // (8 * lanes * rows), lanes
        flat = *self.size.flat, BRICK_CHANNELS
        return work.as_run([either(is_flat, *pair) for pair in zip(flat, usual, strict=True)])

    def fits_buffers(self, work: Work, block: Any) -> Any:
        """Tell whether two blocks of the input, and two of accumulators, fit their buffers."""
        (height, width, depth), size = work.as_run(block), self.size
        channels = self.depth_at_once(work) if work.mixes_channels else depth
        pixel = channels * work.input_bits // 8
        rank = (pixel > 16) * 1 + (pixel > 32)
        unit_rows, unit_columns = np.array(size.input_units).T[:, rank]
        high, wide, _ = work.as_run(self.microblock(work, block))
        # If the microblock is a row of four, so is the unit that would be a square of four.
        is_row = (high == 1) & (wide == 4) & (unit_rows == 2) & (unit_columns == 2)
        unit_rows, unit_columns = either(is_row, 1, unit_rows), either(is_row, 4, unit_columns)
        rows = round_up(_lines(height, work.window.rows), unit_rows)
        columns = round_up(_lines(width, work.window.columns), unit_columns)
        if work.mixes_channels:
            pixel = min(channels, work.input_depth) * work.input_bits // 8
        inputs = rows * columns * round_up(pixel, 16 << smaller(rank, 1 + (self.macs > 128)))
        sums = height * width * depth * (8 if self.has_wide_sums(work) else 4)
        return (2 * inputs <= size.input_bytes) & (2 * sums <= size.accumulator_bytes)

    def fits_output_stage(self, work: Work, block: Any) -> Any:
        """Tell whether a row of an elementwise block fits the output buffer, and what it keeps of
        a broadcast operand fits a chaining slot."""
        (height, width, depth), (down, _, across) = block, work.spread
        fits = width * depth * work.input_bits // 8 <= self.size.output_bytes
        rows = self.microblock(work, block)[0]
        if across:
            return fits & ((rows if down else height) * width <= self.slot_bricks(work))
        kept = rows * width * depth // BRICK_CHANNELS
        return fits & (kept * down <= self.slot_bricks(work)) & (height > 0)

    def slot_bricks(self, work: Work) -> int:
        """Count the pixels of 16 channels that a chaining slot holds."""
        slot = self.size.chaining_bytes // _CHAINING_SLOTS
        return slot // (BRICK_CHANNELS * work.input_bits // 8)

    def mac_cycles(self, work: Work, block: Any) -> Any:
        """Each round gives every microblock its next few products, and the weights are decoded
        again at each position of a block."""
        if work.is_elementwise or work.kind in _UNBUFFERED:
            return 0
        microblock = self.microblock(work, block)
        high, wide, slices = work.as_run(work.block_counts(microblock))
        rows, columns, _ = work.block_counts(block)
        count, pieces, item = high * wide, work.filter_pieces(), work.input_bits // 8
        decoding = rows * columns * 4 * work.as_run(microblock)[2] // self.weight_streams
        if work.kind == "DEPTHWISE_CONV_2D":
            return larger(decoding, 4 * item * count) * sum(-(-n // 4) for n in pieces) * slices
        if not work.mixes_channels:
            return 4 * item * count * sum(max(taps, 4) for taps in pieces) * slices
        depth = min(work.input_depth, self.depth_at_once(work))
        slices = slices * -(-work.input_depth // depth) / (1 + work.is_sparse)
        if work.part_kernel_first:
            rounds = sum(-(-taps * item // 4) for taps in pieces) * -(-depth // 8)
            return larger(decoding, 4 * count) * rounds * slices
        return larger(decoding, -(-depth // 8) * count) * sum(pieces) * item * slices

    def output_cycles(self, work: Work, item_bytes: int) -> float:
        rates = self.size.output_cycles
        if work.kind == "DIVIDE":
            return _DIVISION_CYCLES
        if work.kind == "INDEXED_COPY":
            return 0.0
        if work.kind == "RESAMPLE":
            return rates[0] * work.input_bits / 8
        if work.is_elementwise and work.input_bits == 32:
            return rates[3 + (item_bytes == 4)]
        return rates[min(item_bytes.bit_length(), 3) - 1]

    def channel_rate(self, channel: Channel, timing: Timing) -> float | None:
        """A channel can ask only for what it has room for, and each request takes a latency."""
        is_write = channel is Channel.OUTPUT
        most, latency = timing.max_reads, timing.read_latency
        if is_write:
            most, latency = timing.max_writes, timing.write_latency
        if not (most and latency and timing.ports_used and timing.burst_length):
            return None
        requests = most * timing.ports_used * _BUS_SHARE
        if not is_write:
            words = self.size.buffered_words[_READERS.index(channel)]
            requests = min(requests, words / max(timing.burst_length // _WORD_BYTES, 1))
        return timing.burst_length * requests / latency * _BUS_SHARE


def _is_sparse(weights: NDArray[np.int16]) -> bool:
    """Tell whether two of every four input channels have no weight, and the others fit 8 bits. A
    layer of one or two input channels is always so. One output channel mostly settles it."""
    starts = range(0, weights.shape[3], 4)
    return all(
        np.add.reduceat(some != 0, starts, axis=3).max() <= 2 and np.abs(some).max() < 128
        for some in (weights[:1], weights)
    )


@lru_cache(maxsize=4096)
def _block_grid(family: U85, work: Work) -> Grid:
    rows, columns, channels = work.as_run(work.output)
    whole = round_up(channels, BRICK_CHANNELS)
    if work.kind == "INDEXED_COPY":  # It has no blocks, and is priced row by row.
        return grid_of([1], [1], [whole]), np.True_
    if work.kind == "RESAMPLE":
        return _resampling_grid(family, work)
    is_transposed, is_matrix = work.kind == "TRANSPOSING_COPY", work.kind == "MATRIX_PRODUCT"
    if is_matrix or work.kind == "CONV_2D":
        whole = round_up(whole, family.size.lanes)
    depths = range(BRICK_CHANNELS, (_LONGEST_SIDE if is_transposed else _DEEPEST) + 1, 16)
    heights = _sides(rows, (1, 2, 4))
    # The columns of a transposed block become channels, so they are whole bricks.
    widths = _sides(columns, [BRICK_CHANNELS] if is_transposed else (1, 2, 4))
    grid = grid_of(*work.as_run([heights, widths, [n for n in depths if n <= whole]]))
    microblock = family.microblock(work, grid)
    is_even = (grid[0] % microblock[0] == 0) & (grid[1] % microblock[1] == 0)
    if work.is_elementwise:
        return grid, is_even & family.fits_output_stage(work, grid)
    if is_matrix:
        is_even = is_even & (grid[1] == 1) & (grid[2] % microblock[2] == 0)
    return grid, is_even & family.fits_buffers(work, grid)


def _resampling_grid(family: U85, work: Work) -> Grid:
    """A block is one row of 16 channels, whose inputs must fit a chaining slot."""
    slide, step = work.window.columns, family.microblock(work, (1, 1, BRICK_CHANNELS))[1]
    most = min(((family.slot_bricks(work) - 2) * slide.size) // slide.stride + 1, _LONGEST_SIDE)
    widths = even_cuts(work.output[1], min(step, most), most)
    return grid_of([1], widths, [BRICK_CHANNELS]), np.True_


def _sides(size: int, steps: Any) -> list[int]:
    return sorted({side for step in steps for side in even_cuts(size, step, _LONGEST_SIDE)})


def _lines(outputs: Any, slide: Slide) -> Any:
    return (outputs - 1) * slide.stride + min(slide.extent, FILTER_PIECE)
