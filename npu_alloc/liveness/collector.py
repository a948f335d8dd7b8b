"""Gathers the buffers of one memory type."""

from __future__ import annotations

from tflite_frontend.passes import Pass

from ..allocators.problem import Buffer, Overlap, Problem
from ..records import LiveRanges, Purpose, Slot
from ..target.description import Target
from ..target.memory import MemoryType


class Collector:
    def __init__(self, target: Target, memory_type: MemoryType) -> None:
        self.memory_type = memory_type
        self.slots: dict[int, Slot] = {}
        self.overlaps: dict[Overlap, None] = {}
        self.weight_buffers: dict[Pass, int] = {}
        self._target = target
        self._buffers: list[Buffer] = []
        self._purposes: list[Purpose] = []

    def add(self, buffer: Buffer, purpose: Purpose) -> int:
        self._buffers.append(buffer)
        self._purposes.append(purpose)
        return len(self._buffers) - 1

    def finish(self, is_estimate: bool = False) -> LiveRanges:
        area = self._target.area_of(self.memory_type)
        capacity = self._target.capacity_of(self.memory_type)
        problem = Problem(tuple(self._buffers), tuple(self.overlaps), capacity=capacity)
        purposes = tuple(self._purposes)
        return LiveRanges(
            area, self.memory_type, problem, purposes, self.slots, self.weight_buffers, is_estimate
        )
