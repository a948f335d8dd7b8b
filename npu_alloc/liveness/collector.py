"""This module gathers the buffers of one bank into its `LiveRanges`."""

from __future__ import annotations

from tflite_frontend.ir.passes import Pass

from ..allocators.problem import Buffer, Overlap, Problem, Tie
from ..records.placement import LiveRanges, Purpose, Slot
from ..target.memory import Bank


class Collector:
    def __init__(self, bank: Bank) -> None:
        self.bank = bank
        self.slots: dict[int, Slot] = {}
        self.overlaps: dict[Overlap, None] = {}
        self.ties: list[Tie] = []
        self.weight_buffers: dict[Pass, int] = {}
        self._buffers: list[Buffer] = []
        self._purposes: list[Purpose] = []

    def add(self, buffer: Buffer, purpose: Purpose) -> int:
        self._buffers.append(buffer)
        self._purposes.append(purpose)
        return len(self._buffers) - 1

    def finish(self, is_estimate: bool = False) -> LiveRanges:
        problem = Problem(tuple(self._buffers), tuple(self.overlaps), ties=tuple(self.ties))
        purposes, weights = tuple(self._purposes), self.weight_buffers
        return LiveRanges(self.bank, problem, purposes, self.slots, weights, is_estimate)
