"""An `NpuCandidate` is a schedule for the NPU that has been placed and priced."""

from __future__ import annotations

from tflite_frontend.ir.program import Program
from tflite_frontend.model.frozen import frozen

from ...records.placement import Placement
from ...records.plan import Lanes, Performance


@frozen
class NpuCandidate:
    placement: Placement
    performance: Performance
    charge: float
    spilled: int
    """This traffic goes to a less preferred bank of SRAM, which the cycles do not show."""
    lanes: Lanes | None = None
    before_lanes: Placement | None = None
    """If lanes are used, this is the placement that the allocator made without them."""

    @property
    def program(self) -> Program:
        return self.placement.schedule.program

    @property
    def sram(self) -> int:
        return self.placement.sram.size

    @property
    def overflow(self) -> int:
        return self.placement.overflow

    @property
    def cycles(self) -> int:
        return self.performance.cycles

    @property
    def cost(self) -> tuple[int]:
        return (self.cycles,)
