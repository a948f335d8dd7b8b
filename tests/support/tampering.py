"""This module damages good plans, so that tests can see the verifier catch them."""

from dataclasses import replace

import pytest

from npu_alloc import VerificationError
from npu_alloc.allocators.bounds import live_bytes, lower_bound
from npu_alloc.allocators.problem import Overlap, Problem
from npu_alloc.target.memory import MemoryType
from npu_alloc.verify.plan.checks import verify_placement
from tests.support.models import planned


class Tampered:
    """This is a copy of a plan's region with consistent figures, so only the fault shows."""

    def __init__(self, model, memory_type=MemoryType.SCRATCH, **options):
        self.plan = planned(model, **options)
        self.schedule = self.plan.placement.schedule
        (self.region,) = [
            r for r in self.plan.placement.regions if r.ranges.memory_type is memory_type
        ]
        problem, self.bank = self.region.ranges.problem, self.region.ranges.bank
        self.buffers, self.overlaps = list(problem.buffers), list(problem.overlaps)
        self.offsets, self.slots = list(self.region.offsets), dict(self.region.ranges.slots)
        self.check()

    def index(self, name):
        return [buffer.name for buffer in self.buffers].index(name)

    def tensor(self, name):
        return next(t for t, slot in self.slots.items() if slot.buffer == self.index(name))

    def change(self, name, **fields):
        self.buffers[self.index(name)] = replace(self.buffers[self.index(name)], **fields)

    def change_slot(self, name, **fields):
        self.slots[self.tensor(name)] = replace(self.slots[self.tensor(name)], **fields)

    def put_over(self, name, other, difference=0):
        """Place a buffer on another, with the permission that a faulty planner would give."""
        a, b = self.index(name), self.index(other)
        self.offsets[a] = self.offsets[b] + difference
        self.overlaps = [o for o in self.overlaps if {o.first, o.second} != {a, b}]
        self.overlaps.append(Overlap(a, b, difference, difference))

    def check(self, cpu_alignment=16, target=None, **figures):
        problem = Problem(tuple(self.buffers), tuple(self.overlaps))
        region = replace(
            self.region,
            ranges=replace(self.region.ranges, bank=self.bank, problem=problem, slots=self.slots),
            offsets=tuple(self.offsets),
            size=problem.top(self.offsets),
            lower_bound=lower_bound(problem),
            live_bytes=tuple(live_bytes(problem, len(self.schedule.steps))),
        )
        regions = [
            replace(region, **figures) if r is self.region else r
            for r in self.plan.placement.regions
        ]
        placement = replace(self.plan.placement, schedule=self.schedule, regions=tuple(regions))
        program, constraints = self.plan.placement.schedule.program, self.plan.constraints
        verify_placement(placement, program, constraints, target or self.plan.target, cpu_alignment)

    def fails(self, check, evidence="", **arguments):
        with pytest.raises(VerificationError) as caught:
            self.check(**arguments)
        assert caught.value.check == check, caught.value
        assert evidence in caught.value.evidence


def with_step(tampered, number, **changes):
    steps = list(tampered.schedule.steps)
    steps[number] = replace(steps[number], **changes)
    tampered.schedule = replace(tampered.schedule, steps=tuple(steps))
