"""The free bytes of a finished placement, for what is added to it afterwards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ..records import Region
from ..sizes import round_up


class Gaps:
    def __init__(self, region: Region, ceiling: int) -> None:
        bank = region.ranges.bank
        self.bank = bank
        self.ceiling = ceiling if bank.size is None else min(ceiling, bank.size)
        self._blocked = [(span.start, span.stop) for span in region.ranges.problem.blocked]
        self._taken: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for buffer, start in zip(region.ranges.problem.buffers, region.offsets, strict=True):
            self._hold(buffer.steps(), start, buffer.size)

    def largest(self, steps: Iterable[int]) -> int:
        """The most adjacent bytes that are free at all those steps."""
        return max((size for _, size in self._free(steps)), default=0)

    def take(self, steps: list[int], size: int) -> int | None:
        """The lowest offset at which that many bytes were free."""
        start = next((start for start, room in self._free(steps) if room >= size), None)
        if start is not None:
            self._hold(steps, start, size)
        return start

    def move(self, steps: list[int], start: int, size: int, new_size: int) -> int | None:
        """A new offset for a buffer that grows. With none, it stays as it was."""
        for step in steps:
            self._taken[step].remove((start, start + size))
        moved = self.take(steps, new_size)
        if moved is None:
            self._hold(steps, start, size)
        return moved

    def _hold(self, steps: list[int], start: int, size: int) -> None:
        for step in steps:
            self._taken[step].append((start, start + size))

    def _free(self, steps: Iterable[int]) -> Iterator[tuple[int, int]]:
        taken = sorted([*self._blocked, *(pair for step in steps for pair in self._taken[step])])
        top = 0
        for start, stop in (*taken, (self.ceiling, self.ceiling)):
            if (room := min(start, self.ceiling) - top) > 0:
                yield top, room
            top = max(top, round_up(stop, self.bank.alignment))
