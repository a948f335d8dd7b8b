"""A rough estimate of what a run costs, from the commands that were written.

A kernel is taken to last as long as the busiest of the MAC array and the memories, with no
latencies. Transfers add their own time. CPU operators are left out, as they are in Vela.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from ...records import Performance
from ...sizes import round_up
from ...target.description import Target
from ...target.memory import Area
from .commands import ARENA, CACHE, CONSTANTS, Command, Kernel, Transfer

_MACS_PER_LANE = 8  # Each lane is a dot product; a depthwise kernel or a pool has no use for it.
_CYCLES_PER_KERNEL = 100


def estimate(commands: Iterable[Command], stream_bytes: int, target: Target) -> Performance:
    areas = {CONSTANTS: target.const_area, ARENA: target.arena_area, CACHE: Area.SRAM}
    traffic = Counter({target.const_area: stream_bytes})
    macs = npu_cycles = total_cycles = 0
    for command in commands:
        moved: Counter[Area] = Counter()
        for region, size in _accesses(command):
            if region in areas:
                moved[areas[region]] += size
        busy = 0
        if isinstance(command, Kernel):
            busy = _compute_cycles(command, target) + _CYCLES_PER_KERNEL
            macs += math.prod(command.work.output) * command.work.weights_per_channel
        traffic += moved
        npu_cycles += busy
        total_cycles += max(busy, *(_cycles(size, area, target) for area, size in moved.items()))
    total_cycles += _cycles(stream_bytes, target.const_area, target)
    return Performance(macs, npu_cycles, total_cycles, dict(traffic))


def _accesses(command: Command) -> list[tuple[int, int]]:
    """Regions, and the bytes that cross the bus to or from each."""
    if isinstance(command, Transfer):
        return [(span.region, span.length) for span in (command.source, command.destination)]
    work, (first, *others) = command.work, command.inputs
    streams = command.weights + command.scales
    return [
        (first.region, int(work.input_bytes(command.block))),
        *((m.region, math.prod(m.shape) * m.dtype.bits // 8) for m in (*others, command.output)),
        *((span.region, span.length * work.positions(command.block)) for span in streams),
    ]


def _cycles(size: int, area: Area, target: Target) -> int:
    timing = target.timing[area]
    rate = target.accelerator.port_bytes * timing.ports_used * timing.clock_scale
    return math.ceil(size / rate) if rate else 0


def _compute_cycles(kernel: Kernel, target: Target) -> int:
    work, accelerator = kernel.work, target.accelerator
    outputs = math.prod(map(round_up, work.output, accelerator.core.microblock))
    taps = work.window.rows.size * work.window.columns.size
    depth = round_up(work.input_depth, _MACS_PER_LANE) if work.mixes_channels else _MACS_PER_LANE
    steps = taps if work.mixes_channels else round_up(taps, 4) / 2
    return math.ceil(outputs * steps * depth * work.input_bits / 8 / accelerator.macs)
