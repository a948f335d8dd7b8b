"""The free bytes of a finished placement, for what is added to it afterwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from ...allocators.occupancy import Occupancy, gaps
from ...allocators.problem import Interval
from ...records.placement import Region

_MOST_HOPS = 64  # From the bottom. Of the gaps beyond, only the one above all buffers is seen.


class Gaps:
    def __init__(self, region: Region, ceiling: int) -> None:
        bank, problem = region.ranges.bank, region.ranges.problem
        self.bank = bank
        self.ceiling = ceiling if bank.size is None else min(ceiling, bank.size)
        steps = len(region.live_bytes)
        self._taken = Occupancy(steps)
        for span in problem.blocked:
            self._taken.hold(0, steps, span.start, span.stop)
        for buffer, start in zip(problem.buffers, region.offsets, strict=True):
            self._hold(buffer.lifetime, start, buffer.size)

    def largest(self, lifetime: Sequence[Interval], enough: int) -> int:
        """The most adjacent bytes that are free at all those steps, or any that are `enough`."""
        most = 0
        for _, room in chain(self._free(lifetime, 0), self._free(lifetime, _MOST_HOPS)):
            if (most := max(most, room)) >= enough:
                break
        return most

    def take(self, lifetime: Sequence[Interval], size: int) -> int | None:
        """The lowest offset at which that many bytes were free."""
        start = next((at for at, room in self._free(lifetime, _MOST_HOPS) if room >= size), None)
        if start is not None:
            self._hold(lifetime, start, size)
        return start

    def move(
        self, lifetime: Sequence[Interval], start: int, size: int, new_size: int
    ) -> int | None:
        """A new offset for a buffer that grows, and shares no bytes. With none, it stays."""
        for span in lifetime:
            self._taken.release(span.start, span.stop, start, start + size)
        moved = self.take(lifetime, new_size)
        if moved is None:
            self._hold(lifetime, start, size)
        return moved

    def _hold(self, lifetime: Sequence[Interval], start: int, size: int) -> None:
        for span in lifetime:
            self._taken.hold(span.start, span.stop, start, start + size)

    def _free(self, lifetime: Sequence[Interval], most_hops: int) -> Iterator[tuple[int, int]]:
        taken = (edges for span in lifetime for edges in self._taken.during(span.start, span.stop))
        for start, stop in gaps([(edges, 0, 1) for edges in taken], self.bank.alignment, most_hops):
            if start >= self.ceiling:
                return
            yield start, min(stop or self.ceiling, self.ceiling) - start
