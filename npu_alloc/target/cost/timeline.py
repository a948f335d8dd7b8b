"""A `Timeline` adds up a stream's kernels and transfers, which overlap and share the memories.

It leaves out the overlap of one kernel's last blocks with the next one's first.
"""

from __future__ import annotations

from collections import defaultdict

from ..description import Target
from ..families.family import Channel
from ..memory import Area
from .cycles import BusyCycles, channel_cycles, transfer_cycles


def transfer_busy(size: int, source: Area, destination: Area | None, target: Target) -> BusyCycles:
    """Estimate the cycles of a DMA transfer. `destination` is None for SHRAM."""
    memory = {area: transfer_cycles(size, area, target) for area in (source, destination) if area}
    moving = max(*memory.values(), channel_cycles(size, Channel.TRANSFER, source, target))
    return BusyCycles(target.timing[source].read_latency + moving, memory)


class Timeline:
    """Commands are issued in order. Two kernels can be in flight, and one transfer."""

    def __init__(self) -> None:
        self.end = self._now = 0.0
        # The last two of each kind end at these times, the latest first.
        self._kernels = self._transfers = 0.0, 0.0
        self._free: dict[Area, float] = defaultdict(float)

    def wait_for_kernels(self, left: int) -> None:
        """Advance the time until at most `left` kernels are in flight."""
        if left < 2 and self._kernels[left] > self._now:
            self._now = self._kernels[left]

    def wait_for_transfers(self, left: int) -> None:
        if left < 2 and self._transfers[left] > self._now:
            self._now = self._transfers[left]

    def kernel(self, busy: BusyCycles) -> None:
        self.wait_for_kernels(1)
        latest = self._kernels[0]
        self._kernels = self._run(busy, latest if latest > self._now else self._now), latest

    def transfer(self, busy: BusyCycles) -> None:
        self.wait_for_transfers(0)
        self._transfers = self._run(busy, self._now), self._transfers[0]

    def finish(self) -> None:
        """End the stream, so that nothing that follows can overlap it."""
        self._now = self.end

    def _run(self, busy: BusyCycles, start: float) -> float:
        """Queue the work on each memory from `start` on, and return when all of it ends."""
        end: float = start + busy.npu
        free = self._free
        for area, cycles in busy.memory.items():
            free[area] = done = (start if start > free[area] else free[area]) + cycles
            if done > end:
                end = done
        if end > self.end:
            self.end = end
        return end
