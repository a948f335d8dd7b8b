"""This module estimates how long a kernel keeps the NPU and each memory busy, and picks its block.

The NPU works block by block, in three stages that overlap: it fetches, it multiplies, and it
scales and stores. The hardware family gives the rates of those stages. The memories'
clocks, bursts and latencies come from the system configuration.
"""

from __future__ import annotations

from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tflite_frontend.ir.operations import Frame

from ...support.sizes import round_up
from ..description import Target
from ..families.family import SCALE_RECORD_BYTES, Channel
from ..grids import larger, smaller
from ..memory import BRICK_CHANNELS, Area, Layout
from .jobs import Access, KernelJob, Pattern

_BLOCKS_IN_FLIGHT = 4
_CYCLES_PER_BLOCK = 8  # We guess this cost to start a block, or tiny blocks would look free.
_SCALE_BYTES_IN_FLIGHT = 256
CYCLES_PER_CALL = 2000
"""The driver is taken to need this long to start a stream and to see it end. It is not measured,
and counts only in the choice of a streamed input's bands and in their rate."""
WEIGHT_CHARGE = 1 / 4
"""Among choices that are about as fast, the one that reads less from the constants' memory
wins: other masters share its bus. A search adds this share of that memory's busy time."""


class BusyCycles(NamedTuple):
    """`BusyCycles` counts how long the NPU and each memory work, all at the same time."""

    npu: Any
    memory: dict[Area, Any]

    @property
    def cycles(self) -> Any:
        return reduce(larger, self.memory.values(), self.npu)


def transfer_cycles(size: Any, area: Area, target: Target) -> Any:
    """Return the cycles to move bytes in whole bursts. A memory with no clock costs nothing."""
    timing = target.timing[area]
    rate = target.accelerator.port_bytes * timing.ports_used * timing.clock_scale
    return size / rate if rate else size * 0


def channel_cycles(size: Any, channel: Channel, area: Area, target: Target) -> Any:
    """Return the least cycles in which one of the NPU's channels can move so many bytes."""
    rate = target.accelerator.family.channel_rate(channel, target.timing[area])
    return size / rate if rate else 0


class MapCycles(NamedTuple):
    """`MapCycles` has the part of a kernel's cycles that is the same wherever its weights and its
    commands come from. Each figure is for one block size, or for each of a grid."""

    blocks: Any
    positions: Any
    """The weights are fetched anew for each of these positions in rows and columns."""
    depth: Any
    latency: int
    fetching: Any
    multiplying: Any
    scaling: Any
    """These three are the cycles of one block's stages."""
    busiest_channel: Any
    memory: dict[Area, Any]


def map_cycles(job: KernelJob, block: Any, target: Target) -> MapCycles:
    work, family = job.work, target.accelerator.family
    rows, columns, slices = work.block_counts(block)
    positions = rows * columns
    blocks = positions * slices
    memory: dict[Area, Any] = {}
    channels: dict[Channel, Any] = {}

    def move(size: Any, area: Area, channel: Channel) -> Any:
        cycles = transfer_cycles(size, area, target)
        memory[area] = memory[area] + cycles if area in memory else cycles
        channels[channel] = channels.get(channel, 0) + channel_cycles(size, channel, area, target)
        return cycles

    depth = smaller(block[2], work.output[2])
    width = smaller(block[1], work.output[1])
    stored = _in_bursts(job.written(), job.output, width, depth, work.output[2], target)
    waiting = move(stored, job.output.area, Channel.OUTPUT) / blocks
    waiting, latency = waiting + target.timing[job.output.area].write_latency, 0
    for number, source in enumerate(job.inputs):
        if not source.item_bytes:
            continue
        run = width, depth, work.output[2]
        if work.mixes_channels:
            run = width, min(work.input_depth, family.depth_at_once(work)), work.input_depth
        elif work.kind == "TRANSPOSING_COPY":
            run = depth, width, work.output[1]
        size = _in_bursts(job.fetched(source, block), source, *run, target)
        channel = Channel.STREAM if number or work.is_elementwise else Channel.INPUT
        waiting = waiting + move(size, source.area, channel) / blocks
        latency = max(latency, target.timing[source.area].read_latency)

    outputs = work.output[0] * work.output[1] * work.output[2]
    scaling = family.output_cycles(work, job.output.item_bytes) * outputs / blocks
    stages = latency + waiting, family.mac_cycles(work, block) / blocks, scaling
    busiest = reduce(larger, channels.values())
    return MapCycles(blocks, positions, depth, latency, *stages, busiest, memory)


def kernel_busy(job: KernelJob, maps: MapCycles, target: Target, command_bytes: int) -> BusyCycles:
    """Estimate a kernel's cycles, given those of its feature maps in some block or grid."""
    blocks, positions, depth, latency, fetching, multiplying, scaling, busiest, of_maps = maps
    constants = target.const_area
    memory = {constants: 0} | of_maps
    memory[constants] = memory[constants] + transfer_cycles(command_bytes, constants, target)
    if area := job.weight_area:
        size = job.weight_bytes * positions
        memory[area] = memory.get(area, 0) + transfer_cycles(size, area, target)
        busiest = larger(busiest, channel_cycles(size, Channel.WEIGHTS, area, target))
        delay = target.timing[area].read_latency
        scaling = larger(scaling, depth * SCALE_RECORD_BYTES * delay / _SCALE_BYTES_IN_FLIGHT)
    pipelined = (fetching + multiplying + scaling) / _BLOCKS_IN_FLIGHT
    slowest = larger(larger(multiplying, scaling), pipelined)
    # Nothing overlaps the first block's wait for its input, or the last one's second stage.
    npu = blocks * (slowest + _CYCLES_PER_BLOCK) + latency + smaller(multiplying, scaling)
    return BusyCycles(larger(npu, busiest), memory)


def best_blocks(job: KernelJob, maps: MapCycles, target: Target) -> dict[int, tuple[float, Frame]]:
    """Return, for each legal block depth, the least charge and the block that has it. `maps` is for
    the family's grid of blocks."""
    grid, is_legal = target.accelerator.family.block_grid(job.work)
    scores = np.where(is_legal, charge(kernel_busy(job, maps, target, 0), target), np.inf)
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
    if access.pattern is Pattern.BROADCAST or not access.item_bytes:
        return size
    if access.layout is Layout.NHCWB16:
        size = size * round_up(channels, BRICK_CHANNELS) / channels
        adjacent = BRICK_CHANNELS * width
    elif access.pattern is Pattern.CONTIGUOUS:
        adjacent = depth + (depth >= channels) * (width - 1) * depth
    else:
        adjacent = depth
    burst = target.timing[access.area].burst_length
    return size * larger(burst / (adjacent * access.item_bytes), 1)
