"""This module defines the record of a solved problem."""

from __future__ import annotations

from tflite_frontend.model.frozen import frozen

from ..allocators.problem import Offsets, Problem

GIVEN = "given"
"""This name stands for the allocator where every offset was fixed."""


@frozen
class Solution:
    """A `Solution` is a verified placement. `live_bytes` is not public."""

    problem: Problem
    offsets: Offsets
    size: int
    lower_bound: int
    """The bound is the most distinct bytes that are live at once."""
    at_least: int
    """No placement is smaller than this proved size, which is at least `lower_bound`."""
    allocator: str
    stopped_by: str | None
    """A search that was cut short names the cause, such as "interrupt" or "time limit"."""
    live_bytes: tuple[tuple[int, int], ...]
    """Each pair is a step at which a buffer comes or goes, and the bytes live from then on."""

    @property
    def fits(self) -> bool:
        return self.problem.capacity is None or self.size <= self.problem.capacity

    @property
    def is_optimal(self) -> bool:
        return self.size == self.at_least

    def __repr__(self) -> str:
        return f"<Solution for {len(self.offsets)} buffers: {self.size} B, bound {self.at_least} B>"
