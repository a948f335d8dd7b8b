"""This module finds the free bytes of a placed region, for buffers that are added or grow later."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from ...allocators.occupancy import Occupancy, gaps
from ...allocators.problem import Interval
from ...records.placement import Region

_MOST_HOPS = 64  # A search sees this many gaps from the bottom, and the gap above all buffers.


class Gaps:
    def __init__(self, region: Region, ceiling: int) -> None:
        bank, problem = region.ranges.bank, region.ranges.problem
        self.bank = bank
        self.ceiling = ceiling if bank.size is None else min(ceiling, bank.size)
        steps = len(region.live_bytes)
        self._taken = Occupancy(steps)
        for blocked in problem.blocked:
            self._taken.hold(0, steps, blocked.start, blocked.stop)
        for buffer, start in zip(problem.buffers, region.offsets, strict=True):
            self._hold(buffer.lifetime, start, buffer.size)

    def largest(self, lifetime: Sequence[Interval], enough: int) -> int:
        """Return the size of the largest gap during `lifetime`, or of any that is `enough`."""
        most = 0
        for _, length in chain(self._free(lifetime, 0), self._free(lifetime, _MOST_HOPS)):
            if (most := max(most, length)) >= enough:
                break
        return most

    def take(self, lifetime: Sequence[Interval], size: int) -> int | None:
        """Claim the lowest gap that holds `size` bytes, and return its offset, or None."""
        for start, length in self._free(lifetime, _MOST_HOPS):
            if length >= size:
                self._hold(lifetime, start, size)
                return start
        return None

    def grow(self, lifetime: Sequence[Interval], start: int, size: int, to: int) -> int | None:
        """Move an unshared buffer to a gap of `to` bytes, and return its offset, or None."""
        for life in lifetime:
            self._taken.release(life.start, life.stop, start, start + size)
        moved = self.take(lifetime, to)
        if moved is None:
            self._hold(lifetime, start, size)
        return moved

    def _hold(self, lifetime: Sequence[Interval], start: int, size: int) -> None:
        for life in lifetime:
            self._taken.hold(life.start, life.stop, start, start + size)

    def _free(self, lifetime: Sequence[Interval], most_hops: int) -> Iterator[tuple[int, int]]:
        """Yield the offset and the length of each gap under the ceiling."""
        taken = (edges for life in lifetime for edges in self._taken.during(life.start, life.stop))
        for start, stop in gaps([(edges, 0, 1) for edges in taken], self.bank.alignment, most_hops):
            if start >= self.ceiling:
                return
            yield start, min(stop or self.ceiling, self.ceiling) - start
