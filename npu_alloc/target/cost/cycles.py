"""This module estimates how long a kernel keeps the NPU and each memory busy, and picks its block.

The NPU works block by block, in three stages that overlap: it fetches, it multiplies, and it
scales and stores. The rates of those stages are those that Vela 5.2.0 assumes. The memories'
clocks, bursts and latencies come from the system configuration.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import Frame, Slide

from ...support.sizes import round_up
from ..blocks import FILTER_PIECE, Work, block_grid
from ..description import Target
from ..estimates import SCALE_RECORD_BYTES
from ..memory import BRICK_CHANNELS, Area, Layout
from .jobs import Access, KernelJob, Pattern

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
_BLOCKS_IN_FLIGHT = 4
_CYCLES_PER_BLOCK = 8  # We guess this cost to start a block, or tiny blocks would look free.
_SCALE_BYTES_IN_FLIGHT = 256
CYCLES_PER_CALL = 2000
"""The driver is taken to need this long to start a stream and to see it end. It is not measured,
and counts only in the choice of a streamed input's bands and in their rate."""
WEIGHT_CHARGE = 1 / 4
"""Among choices that are about as fast, the one that reads less from the constants' memory
wins: other masters share its bus. A search adds this share of that memory's busy time."""


@dataclass(frozen=True, slots=True)
class BusyCycles:
    """`BusyCycles` counts how long the NPU and each memory work, all at the same time."""

    npu: Any
    memory: dict[Area, Any]

    @property
    def cycles(self) -> Any:
        return reduce(_larger, self.memory.values(), self.npu)


def transfer_cycles(size: Any, area: Area, target: Target) -> Any:
    """Return the cycles to move bytes in whole bursts. A memory with no clock costs nothing."""
    timing = target.timing[area]
    rate = target.accelerator.port_bytes * timing.ports_used * timing.clock_scale
    return size / rate if rate else size * 0


def kernel_busy(job: KernelJob, block: Any, target: Target, command_bytes: int) -> BusyCycles:
    """Estimate a kernel's cycles with that `block`, or with each block of a grid at once."""
    work = job.work
    rows, columns, slices = work.block_counts(block)
    blocks = rows * columns * slices
    memory = {target.const_area: transfer_cycles(command_bytes, target.const_area, target)}

    def move(size: Any, area: Area) -> Any:
        cycles = transfer_cycles(size, area, target)
        memory[area] = memory.get(area, 0) + cycles
        return cycles

    depth = _smaller(block[2], work.output[2])
    width = _smaller(block[1], work.output[1])
    stored = _in_bursts(job.written(), job.output, width, depth, work.output[2], target)
    waiting = move(stored, job.output.area) / blocks + target.timing[job.output.area].write_latency
    latency = 0
    for source in job.inputs:
        channels = work.input_depth if work.mixes_channels else work.output[2]
        at_once = min(channels, work.depth_at_once) if work.mixes_channels else depth
        size = _in_bursts(job.fetched(source, block), source, width, at_once, channels, target)
        waiting = waiting + move(size, source.area) / blocks
        latency = max(latency, target.timing[source.area].read_latency)

    outputs = work.output[0] * work.output[1] * work.output[2]
    scaling = _output_cycles(work, target) * outputs / blocks
    if job.weight_area:
        move(job.weight_bytes * rows * columns, job.weight_area)
        delay = target.timing[job.weight_area].read_latency
        scaling = _larger(scaling, depth * SCALE_RECORD_BYTES * delay / _SCALE_BYTES_IN_FLIGHT)
    multiplying = _mac_cycles(work, rows * columns, target) / blocks
    pipelined = (latency + waiting + multiplying + scaling) / _BLOCKS_IN_FLIGHT
    slowest = _larger(_larger(multiplying, scaling), pipelined)
    # Nothing overlaps the first block's wait for its input, or the last one's second stage.
    npu = blocks * (slowest + _CYCLES_PER_BLOCK) + latency + _smaller(multiplying, scaling)
    return BusyCycles(npu, memory)


def best_blocks(job: KernelJob, target: Target) -> dict[int, tuple[float, Frame]]:
    """Return, for each legal block depth, the least charge and the block that has it."""
    grid, is_legal = block_grid(job.work, target.accelerator.core)
    scores = np.where(is_legal, charge(kernel_busy(job, grid, target, 0), target), np.inf)
    heights, widths, depths = (axis.ravel().tolist() for axis in grid)
    flat = scores.reshape(-1, len(depths))
    places = zip(depths, flat.argmin(0).tolist(), flat.min(0).tolist(), strict=True)
    return {
        depth: (score, (heights[at // len(widths)], widths[at % len(widths)], depth))
        for depth, at, score in places
        if score < np.inf
    }


def charge(busy: BusyCycles, target: Target) -> Any:
    """Return what searches minimise: the cycles, plus a penalty for using the constants' bus."""
    return busy.cycles + WEIGHT_CHARGE * busy.memory[target.const_area]


def _in_bursts(
    size: Any, access: Access, width: Any, depth: Any, channels: int, target: Target
) -> Any:
    """Return `size`, inflated because adjacent bytes short of a burst take as long as a burst."""
    if access.pattern is Pattern.BROADCAST:
        return size
    if access.layout is Layout.NHCWB16:
        size = size * round_up(channels, BRICK_CHANNELS) / channels
        adjacent = BRICK_CHANNELS * width
    elif access.pattern is Pattern.CONTIGUOUS:
        adjacent = depth + (depth >= channels) * (width - 1) * depth
    else:
        adjacent = depth
    burst = target.timing[access.area].burst_length
    return size * _larger(burst / (adjacent * access.item_bytes), 1)


def _output_cycles(work: Work, target: Target) -> float:
    """Return the cycles that the NPU takes to scale and store one output element."""
    size = min(target.accelerator.macs, 512).bit_length() - 6
    kind = "32-bit" if work.input_bits == 32 else work.kind
    if work.input_bits == 16 and not work.is_elementwise:
        kind = "MUL"  # It scales an accumulator of 40 bits.
    cycles = _OUTPUT_CYCLES.get(kind, _OUTPUT_CYCLES["other"])[size]
    return max(cycles, _OUTPUT_CYCLES["table"][size]) if work.has_table else cycles


def _mac_cycles(work: Work, positions: Any, target: Target) -> Any:
    """Return the cycles that a whole kernel spends multiplying. Each round gives every microblock
    its next few products, and the weights are decoded again at each of the block `positions`."""
    if work.is_elementwise:
        return 0
    accelerator = target.accelerator
    high, wide, deep = accelerator.core.microblock
    if work.output[0] == work.window.rows.size == 1 and work.output[1] % (high * wide) == 0:
        high, wide = 1, high * wide  # A single row is spread over both rows of the array.
    microblocks = -(-work.output[0] // high) * -(-work.output[1] // wide)
    slices = -(-work.output[2] // deep) / max(accelerator.macs // 256, 1)
    halves = 2 if work.input_bits == 16 else 1
    pieces = [y * x for y in _pieces(work.window.rows) for x in _pieces(work.window.columns)]
    per_round = _CYCLES_PER_ROUND * microblocks
    if work.kind == "DEPTHWISE_CONV_2D":
        per_round, rounds = per_round * halves, sum(-(-taps // 4) for taps in pieces)
    elif work.part_kernel_first:
        rounds = sum(-(-taps * halves // 4) for taps in pieces) * -(-work.input_depth // 8)
    elif work.mixes_channels:
        rounds = sum(pieces) * -(-work.input_depth // work.depth_at_once)
    else:
        return sum(max(taps, _CYCLES_PER_ROUND) for taps in pieces) * microblocks * slices * halves
    decoding = positions * deep * _WEIGHTS_PER_ROUND // _DECODED_WEIGHTS_PER_CYCLE
    return _larger(decoding, per_round) * rounds * slices


def _pieces(slide: Slide) -> list[int]:
    """Return the taps in each of the pieces that the NPU cuts one axis of a filter into."""
    most = FILTER_PIECE // slide.dilation
    return [min(most, slide.size - tap) for tap in range(0, slide.size, most)]


def _larger(a: Any, b: Any) -> Any:
    """Return the maximum of numbers or arrays. NumPy is slow on plain numbers."""
    return np.maximum(a, b) if np.ndarray in (type(a), type(b)) else max(a, b)


def _smaller(a: Any, b: Any) -> Any:
    return np.minimum(a, b) if np.ndarray in (type(a), type(b)) else min(a, b)
