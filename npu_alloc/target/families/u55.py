"""This module describes the Ethos-U55, and the U65, which has one or two of its largest cores.

Two input blocks and two blocks of accumulators must fit in a core's own memory, SHRAM. The rates
are those that Vela 5.2.0 assumes.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from tflite_frontend.ir.operations import Frame, Slide, Upscale
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from ...support.sizes import round_up
from ..grids import Grid, even_cuts, grid_of, larger
from ..memory import BRICK_CHANNELS, BUFFER_ALIGNMENT
from ..work import FILTER_PIECE, Work
from .family import SCALE_RECORD_BYTES, TABLE_BYTES, Family, Feature

BANK_BYTES = 1024
OUTPUT_BANKS, TABLE_BANKS = 2, TABLE_BYTES // BANK_BYTES
_LARGEST_BLOCK = (32, 64, 128)
_SMALLEST_PIECE = 4  # A dilated kernel is cut into pieces of this side, each padded by itself.
# These are the cycles per output element on accelerators of 32, 64, 128, 256 and 512 MACs.
_OUTPUT_CYCLES = {
    "32-bit": (3.0, 1.5, 1.25, 1.125, 0.5625),
    "ADD": (6.0, 3.0, 1.5, 0.75, 0.375),
    "SUB": (6.0, 3.0, 1.5, 0.75, 0.375),
    "MUL": (3.0, 1.5, 0.75, 0.375, 0.1875),
    "MAX_POOL_2D": (1.0, 0.5, 0.25, 0.125, 0.0625),
    "table": (1.0, 1.0, 1.0, 1.0, 0.5),
    "other": (2.0, 1.0, 0.5, 0.25, 0.125),
}
_CYCLES_PER_ROUND = 4  # One microblock takes this long in each round of the MACs.
_DECODED_WEIGHTS_PER_CYCLE = 8
_WEIGHTS_PER_ROUND = 32  # One output channel takes this many.


@frozen
class Core:
    """A `Core` has one core's geometry. Its SHRAM is counted in banks."""

    banks: int
    microblock: Frame
    granule: int
    """An input buffer takes a multiple of this many banks, or twice that for 32-bit data."""
    accumulator_granules: tuple[int, int]
    """Accumulators of 32 and of 40 bits take multiples of these many banks."""

    @property
    def keeps_tables(self) -> bool:
        """Tell whether the lookup tables' banks are set aside even for a kernel with no table."""
        return self.banks > 16


_CORES = {
    32: Core(16, (1, 1, 4), 2, (4, 4)),
    64: Core(16, (1, 1, 8), 2, (4, 8)),
    128: Core(24, (1, 2, 8), 4, (8, 12)),
    256: Core(48, (2, 2, 8), 8, (16, 20)),
}


@frozen
class U55(Family):
    macs: int
    is_u65: bool = False

    features = frozenset(
        {
            Feature.UPSCALING,
            Feature.BUILT_IN_FUNCTIONS,
            Feature.WIDE_ZERO_POINTS,
            Feature.LONG_SCALING,
        }
    )

    @property
    def core(self) -> Core:
        return _CORES[min(self.macs, 256)]

    @property
    def weight_streams(self) -> int:
        """Each core has a stream of weights, and one of scales."""
        return max(self.macs // 256, 1)

    def with_weight_order(self, work: Work, weights: Tensor) -> Work:
        other = work._replace(part_kernel_first=True)
        is_leaner = self._places_per_channel(other) < self._places_per_channel(work)
        return other if is_leaner or work.input_depth <= 8 else work

    def depth_at_once(self, work: Work) -> int:
        return min(16 if work.part_kernel_first else 32, 256 // work.input_bits)

    def weight_places(self, work: Work) -> int:
        return round_up(work.output[2], 8) * self._places_per_channel(work)

    def most_weight_places(self, work: Work, slices: int) -> int:
        rows, columns = work.window.rows.size, work.window.columns.size
        pieces = -(-rows // _SMALLEST_PIECE) * -(-columns // _SMALLEST_PIECE)
        per_channel = self._places_per_channel(work)
        if work.kind == "DEPTHWISE_CONV_2D":
            per_channel += 3 * (pieces - 1)
        elif work.part_kernel_first:
            per_channel += 3 * (pieces - 1) * round_up(work.input_depth, 8)
        else:
            per_channel = round_up(work.input_depth, 32) * work.window.taps
        return round_up(work.output[2], 8 * self.weight_streams) * per_channel

    def _places_per_channel(self, work: Work) -> int:
        taps = work.window.taps
        if work.kind == "DEPTHWISE_CONV_2D":
            return round_up(taps, 4)
        if work.part_kernel_first:
            return round_up(work.input_depth, 8) * round_up(taps, 32 // work.input_bits)
        return round_up(work.input_depth, self.depth_at_once(work)) * taps

    def scale_bytes(self, channels: int) -> int:
        return round_up(channels * SCALE_RECORD_BYTES, BUFFER_ALIGNMENT)

    def block_grid(self, work: Work) -> Grid:
        return _block_grid(self, work)

    def microblock(self, work: Work, block: Any) -> Frame:
        return self.core.microblock

    def input_banks(self, work: Work, block: Any) -> Any:
        """Count the banks that two blocks of one input take."""

        def lines(axis: int, slide: Slide) -> Any:
            upscale, extent = work.window.upscale, min(slide.extent, FILTER_PIECE)
            read = (block[axis] - 1) * slide.stride + extent + (upscale is Upscale.REPEAT)
            return round_up(-(-read // 2) if upscale else read, self.core.microblock[axis])

        bits, depth = work.input_bits, block[2]
        if work.mixes_channels and bits == 16:
            depth = round_up(min(work.input_depth, 16), 4)
        elif work.mixes_channels:
            depth = round_up(min(work.input_depth, 16 if work.part_kernel_first else 32), 8)
        pixels = lines(0, work.window.rows) * lines(1, work.window.columns)
        granule = self.core.granule * (2 if bits == 32 else 1)
        return _banks(pixels * round_up(depth * bits // 8, 8), granule)

    def accumulator_banks(self, work: Work, block: Any) -> Any:
        """Count the banks that two blocks of accumulators take."""
        is_wide = work.input_bits == 16 and (work.weights_per_channel > 0 or work.mixes_channels)
        size = block[0] * block[1] * round_up(block[2], 8) * (5 if is_wide else 4)
        return _banks(size, self.core.accumulator_granules[is_wide])

    def usable_banks(self, work: Work) -> int:
        """Count the banks below those that a kernel must leave to the lookup tables."""
        return self.core.banks - (TABLE_BANKS if work.has_table or self.core.keeps_tables else 0)

    def mac_cycles(self, work: Work, block: Any) -> Any:
        """Each round gives every microblock its next few products, and the weights are decoded
        again at each position of a block."""
        if work.is_elementwise:
            return 0
        high, wide, deep = self.core.microblock
        if work.output[0] == work.window.rows.size == 1 and work.output[1] % (high * wide) == 0:
            high, wide = 1, high * wide  # A single row is spread over both rows of the array.
        microblocks = -(-work.output[0] // high) * -(-work.output[1] // wide)
        slices = -(-work.output[2] // deep) / self.weight_streams
        halves = 2 if work.input_bits == 16 else 1
        pieces, per_round = work.filter_pieces(), _CYCLES_PER_ROUND * microblocks
        if work.kind == "DEPTHWISE_CONV_2D":
            per_round, rounds = per_round * halves, sum(-(-taps // 4) for taps in pieces)
        elif work.part_kernel_first:
            rounds = sum(-(-taps * halves // 4) for taps in pieces) * -(-work.input_depth // 8)
        elif work.mixes_channels:
            rounds = sum(pieces) * -(-work.input_depth // self.depth_at_once(work))
        else:
            taps = sum(max(taps, _CYCLES_PER_ROUND) for taps in pieces)
            return taps * microblocks * slices * halves
        rows, columns, _ = work.block_counts(block)
        decoding = rows * columns * deep * _WEIGHTS_PER_ROUND // _DECODED_WEIGHTS_PER_CYCLE
        return larger(decoding, per_round) * rounds * slices

    def output_cycles(self, work: Work, item_bytes: int) -> float:
        size = min(self.macs, 512).bit_length() - 6
        kind = "32-bit" if work.input_bits == 32 else work.kind
        if work.input_bits == 16 and not work.is_elementwise:
            kind = "MUL"  # It scales an accumulator of 40 bits.
        cycles = _OUTPUT_CYCLES.get(kind, _OUTPUT_CYCLES["other"])[size]
        return max(cycles, _OUTPUT_CYCLES["table"][size]) if work.has_table else cycles


@lru_cache(maxsize=4096)
def _block_grid(family: U55, work: Work) -> Grid:
    steps = [max(step, 2) if work.window.upscale else step for step in family.core.microblock]
    heights, widths = (even_cuts(work.output[n], steps[n], _LARGEST_BLOCK[n]) for n in (0, 1))
    whole = min(round_up(work.output[2], steps[2]), _LARGEST_BLOCK[2])
    grid = grid_of(heights, widths, [*range(BRICK_CHANNELS, whole, BRICK_CHANNELS), whole])
    inputs = family.input_banks(work, grid)
    # SHRAM is kept for a second operand, even if there is none.
    others = inputs if work.is_elementwise else family.accumulator_banks(work, grid)
    return grid, OUTPUT_BANKS + inputs + others <= family.usable_banks(work)


def _banks(size: Any, granule: int) -> Any:
    return round_up(2 * -(-size // BANK_BYTES), granule)
