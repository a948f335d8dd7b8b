"""This module places a program for the CPU, and leaves gaps for its kernels' scratch.

The runtime places scratch itself, each buffer in the lowest gap that holds it. So an operator's
scratch is planned as one buffer and then left out, and whatever the runtime does fits.
"""

from __future__ import annotations

from dataclasses import replace

from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.frozen import frozen

from ...allocators.bounds import least_top
from ...allocators.problem import Buffer, Interval, Problem
from ...liveness.live_ranges import LiveRangeBuilder
from ...liveness.requirements import Requirements
from ...records.placement import LiveRanges, Placement, Schedule
from ...support.sizes import round_up
from ...target.memory import BUFFER_ALIGNMENT
from ...target.tflm.scratch import scratch_buffers
from ..allocation import CachedAllocator
from ..placing import make_region
from .aliasing import find_nests


@frozen
class CpuProblem:
    schedule: Schedule
    ranges: LiveRanges
    scratch: dict[Pass, int]
    problem: Problem
    """The problem has the buffers of `ranges`, and then one for each step that takes scratch."""

    def place(self, solver: CachedAllocator, aim: int | None, is_quick: bool) -> CpuPlacement:
        offsets, at_least = solver.solve(self.problem, aim, is_quick)
        tensor_offsets = offsets[: len(self.ranges.problem.buffers)]
        region = make_region(self.ranges, tensor_offsets, len(self.schedule.steps))
        if tensor_offsets == offsets:  # A proof that counts scratch does not hold without it.
            region = replace(region, proved=at_least)
        bound = max(least_top(self.problem), at_least)
        pairs = zip(offsets, self.problem.buffers, strict=True)
        overshoot = sum(max(start + buffer.size - bound, 0) for start, buffer in pairs)
        placement = Placement(self.schedule, (region,))
        return CpuPlacement(self, placement, self.problem.top(offsets), overshoot)


@frozen
class CpuPlacement:
    source: CpuProblem
    placement: Placement
    head: int
    """The tensors and the scratch take this many bytes at the head of the arena."""
    overshoot: int
    """This is the sum of how far each buffer reaches above the lower bound."""

    @property
    def is_tight(self) -> bool:
        return not self.overshoot

    @property
    def excess(self) -> tuple[int, int]:
        return self.head, self.overshoot


def cpu_problem(requirements: Requirements, nests: bool) -> CpuProblem:
    """Return the program's placement problem. With `nests`, tensors may lie inside others."""
    program, options = requirements.program, requirements.options
    steps = {item: CascadedPass((item,)) for item in program.passes}
    alignment = options.cpu_tensor_alignment
    views = find_nests(program, alignment, requirements.may_nest, requirements.may_hold)
    in_order = tuple(steps[item] for item in program.passes)
    schedule = Schedule(program, in_order, nests=views if nests else {})
    (ranges,) = LiveRangeBuilder(schedule, requirements).by_bank()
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
    return CpuProblem(schedule, ranges, scratch, problem)
