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
        self._now = 0.0
        self._kernels = [0.0, 0.0]
        self._transfers = [0.0, 0.0]
        self._free: dict[Area, float] = defaultdict(float)

    @property
    def end(self) -> float:
        return max(self._kernels[-1], self._transfers[-1])

    def wait_for_kernels(self, left: int) -> None:
        """Advance the time until at most `left` kernels are in flight."""
        if left < len(self._kernels):
            self._now = max(self._now, self._kernels[-1 - left])

    def wait_for_transfers(self, left: int) -> None:
        if left < len(self._transfers):
            self._now = max(self._now, self._transfers[-1 - left])

    def kernel(self, busy: BusyCycles) -> None:
        self.wait_for_kernels(1)
        self._kernels = [self._kernels[-1], self._run(busy, max(self._now, self._kernels[-1]))]

    def transfer(self, busy: BusyCycles) -> None:
        self.wait_for_transfers(0)
        self._transfers = [self._transfers[-1], self._run(busy, self._now)]

    def finish(self) -> None:
        """End the stream, so that nothing that follows can overlap it."""
        self._now = self.end

    def _run(self, busy: BusyCycles, start: float) -> float:
        """Queue the work on each memory from `start` on, and return when all of it ends."""
        end: float = start + busy.npu
        for area, cycles in busy.memory.items():
            self._free[area] = max(self._free[area], start) + cycles
            end = max(end, self._free[area])
        return end
