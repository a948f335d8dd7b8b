"""Places a program for the CPU, with room for its kernels' scratch.

The runtime places scratch itself, each buffer in the lowest gap that holds it. So an operator's
scratch is planned as one buffer and then left out, and whatever the runtime does fits.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from tflite_frontend.cascades import CascadedPass
from tflite_frontend.nesting import find_nests
from tflite_frontend.passes import Pass

from ...allocators.bounds import least_top
from ...allocators.problem import Buffer, Interval, Problem
from ...liveness.demands import Demands
from ...liveness.working import Working
from ...records.placement import LiveRanges, Placement, Schedule
from ...sizes import round_up
from ...target.description import Target
from ...target.memory import BUFFER_ALIGNMENT
from ...target.tflm.scratch import scratch_buffers
from ..placing import placed
from ..solving import Solver


@dataclass(frozen=True, slots=True)
class Unplaced:
    schedule: Schedule
    ranges: LiveRanges
    scratch: dict[Pass, int]
    problem: Problem
    """That of the ranges, and then a buffer for each step that takes scratch."""

    def place(self, solver: Solver, aim: int | None, is_quick: bool) -> Placed:
        offsets, at_least = solver.solve(self.problem, aim, is_quick)
        own = offsets[: len(self.ranges.problem.buffers)]
        region = placed(self.ranges, own, len(self.schedule.steps))
        placement = Placement(self.schedule, (replace(region, proved=at_least * (own == offsets)),))
        bound = max(least_top(self.problem), at_least)
        over = [
            max(at + b.size - bound, 0) for at, b in zip(offsets, self.problem.buffers, strict=True)
        ]
        return Placed(self, placement, self.problem.top(offsets), sum(over))


@dataclass(frozen=True, slots=True)
class Placed:
    source: Unplaced
    placement: Placement
    head: int
    """With the scratch."""
    beyond: int
    """How far the buffers reach above the lower bound, in all."""

    @property
    def is_tight(self) -> bool:
        return not self.beyond

    @property
    def excess(self) -> tuple[int, int]:
        return self.head, self.beyond


def unplaced(demands: Demands, target: Target, nests: bool) -> Unplaced:
    program, options = demands.program, demands.options
    steps = {item: CascadedPass((item,)) for item in program.passes}
    found = find_nests(program, options.cpu_tensor_alignment, demands.may_nest, demands.may_hold)
    schedule = Schedule(
        program, tuple(map(steps.__getitem__, program.passes)), nests=found if nests else {}
    )
    (ranges,) = Working(schedule, demands, target).by_bank()
    scratch = {
        item: sum(round_up(size, BUFFER_ALIGNMENT) for size in sizes)
        for item in steps
        if item.stock
        and (sizes := scratch_buffers(item.stock, program.tensors, options.kernels_on_cpu))
    }
    buffers = (
        Buffer(f"scratch of {item.name}", scratch[item], (Interval(n, n + 1),), BUFFER_ALIGNMENT)
        for n, item in enumerate(program.passes)
        if item in scratch
    )
    problem = replace(ranges.problem, buffers=(*ranges.problem.buffers, *buffers))
    return Unplaced(schedule, ranges, scratch, problem)
