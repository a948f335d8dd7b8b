"""A solved problem, as a plain record."""

from __future__ import annotations

from dataclasses import dataclass

from ..allocators.problem import Offsets, Problem

GIVEN = "given"
"""Stands for the allocator where every offset was fixed."""


@dataclass(frozen=True, slots=True, repr=False)
class Solution:
    """A verified placement. `live_bytes` is not public."""

    problem: Problem
    offsets: Offsets
    """One for each buffer, in order."""
    size: int
    lower_bound: int
    """The most distinct bytes that are live at once."""
    at_least: int
    """It is proved that no placement is smaller. Never below `lower_bound`."""
    allocator: str
    stopped_by: str | None
    """What cut the search short: "interrupt", or a limit, as in "time limit"."""
    live_bytes: tuple[tuple[int, int], ...]
    """Each step at which a buffer comes or goes, with the bytes that are live from then on."""

    @property
    def fits(self) -> bool:
        return self.problem.capacity is None or self.size <= self.problem.capacity

    @property
    def is_optimal(self) -> bool:
        """Whether that is proved."""
        return self.size == self.at_least

    def __repr__(self) -> str:
        return f"<Solution for {len(self.offsets)} buffers: {self.size} B, bound {self.at_least} B>"
