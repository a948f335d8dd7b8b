"""Gives weights that are read more than once a buffer in SRAM, where there are bytes to spare.

A buffer goes into a gap of the finished placement, so it never adds to the size or to the peak.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tflite_frontend.cascades import CascadedPass
from tflite_frontend.graph import Tensor
from tflite_frontend.passes import Pass

from ..records import Placement, Region
from ..sizes import round_up
from ..target import estimates
from ..target.blocks import Work, choose_block
from ..target.description import Target
from ..target.memory import BRICK_CHANNELS, BUFFER_ALIGNMENT
from .placing import Placer, placed

_MARGIN = 4, 3  # The real weights can be about this much larger than the estimate.


def with_staged_weights(placement: Placement, placer: Placer, target: Target) -> Placement:
    schedule, sram = placement.schedule, placement.sram
    numbers: dict[tuple[Pass, ...], list[int]] = defaultdict(list)
    for number, step in enumerate(schedule.steps):
        numbers[step.passes].append(number)
    occupancy = _Occupancy(sram)
    sizes: dict[Pass, int] = {}
    offsets = []
    for steps in numbers.values():
        wishes = sorted(
            _wishes(schedule.steps[steps[0]], schedule.program.tensors, target),
            key=lambda wish: -wish[0],
        )
        gaps = occupancy.gaps(steps) if wishes else []
        # Staying below the peak keeps the step that sets it the one that reports name.
        spare = sram.lower_bound - max(sram.live_bytes[n] for n in steps) - BUFFER_ALIGNMENT
        for _, item, least, most in wishes:
            room, start = max(gaps, default=(0, 0))
            if (size := min(most, room, spare)) >= least:
                gaps[gaps.index((room, start))] = room - size, start + size
                spare -= size
                sizes[item] = size
                offsets.append(start)
    if not sizes:
        return placement
    schedule = replace(schedule, staged=sizes)
    ranges = placer.ranges(schedule)[-1]
    region = placed(ranges, (*sram.offsets, *offsets), len(schedule.steps))
    return Placement(schedule, tuple(region if r is sram else r for r in placement.regions))


def _wishes(
    step: CascadedPass, tensors: Sequence[Tensor], target: Target
) -> Iterator[tuple[int, Pass, int, int]]:
    """How often a pass reads its weights, and the least and the most bytes that it could use."""
    for item in step.passes:
        operation = item.operation
        if operation.weights is None:
            continue
        work = Work.of(operation, tensors, step.stripe_height)
        stripes = -(-operation.writes[0].shape[0] // work.output[0])
        reads = stripes * work.positions(choose_block(work, target.accelerator.core, True))
        if reads > 1:
            likely = estimates.staged_bytes(tensors[operation.weights])
            least = most = round_up(likely * _MARGIN[0] // _MARGIN[1], BUFFER_ALIGNMENT)
            if not step.stripes:  # Then two slices of one brick each may take turns.
                least = min(most, most * 2 * BRICK_CHANNELS // work.output[2] + 256)
            yield reads, item, least, most


class _Occupancy:
    def __init__(self, region: Region) -> None:
        self._size = region.size
        placings = zip(region.ranges.problem.buffers, region.offsets, strict=True)
        rows = [(at, at + b.size, s.start, s.stop) for b, at in placings for s in b.lifetime]
        self._rows = np.array(sorted(rows), np.int64).reshape(-1, 4)

    def gaps(self, steps: Sequence[int]) -> list[tuple[int, int]]:
        """The size and start of each run of bytes that is free at all those steps."""
        is_live = ((self._rows[:, 2:3] <= steps) & (steps < self._rows[:, 3:])).any(1)
        gaps, top = [], 0
        for start, stop in [*self._rows[is_live, :2].tolist(), (self._size, self._size)]:
            if start > top:
                gaps.append((start - top, top))
            top = max(top, stop)
        return gaps
