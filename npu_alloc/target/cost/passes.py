"""Prices the ways in which an operation can run: whole or in stripes, and with its weights read
where they lie or from a copy in SRAM. Operations that are alike are priced once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tflite_frontend.ir.operations import Frame, Operation, Slide, View
from tflite_frontend.model.graph import Tensor

from .. import estimates
from ..blocks import Work
from ..description import Target
from ..memory import BRICK_CHANNELS, Area, Layout
from .cycles import WEIGHT_CHARGE, Busy, best_blocks, charge, kernel_busy
from .jobs import Access, KernelJob, Pattern, broadcast_axes
from .timeline import transfer_busy

Home = Callable[[int], tuple[Area, Layout]]
"""Where a tensor that is not constant lies."""

_MOST_SLICES = 64
_WORTHWHILE = 0.995  # A larger buffer must gain at least this much.


@dataclass(frozen=True, slots=True)
class WeightSupply:
    """How an operation that runs whole gets its weights."""

    buffer_bytes: int
    """0 if they are read where they lie."""
    slice_channels: int | None
    charge: float
    lead_in: float
    """The cycles of the first copy, which the kernel before can hide."""
    idle: float
    """The cycles for which its last kernel leaves the constants' memory free."""


class CostModel:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._weights: dict[tuple[int, int], int] = {}
        self._prices: dict[tuple[KernelJob, bool], Prices] = {}
        self._blocks: dict[KernelJob, dict[int, tuple[float, Frame]]] = {}

    def prices(self, operation: Operation, tensors: Sequence[Tensor], home: Home) -> Prices:
        work = Work.of(operation, tensors)
        views = (*operation.operands(is_first=False), operation.writes[0])
        *inputs, output = (self.access(view, work, tensors, home) for view in views)
        job = KernelJob(work, tuple(inputs), output)
        if operation.weights is not None:
            weights = operation.weights, work.padded_weights_per_channel
            if weights not in self._weights:
                self._weights[weights] = estimates.encoded_weight_bytes(tensors[weights[0]], work)
            size = self._weights[weights] + estimates.scale_bytes(work.output[2])
            job = replace(job, weight_area=self.target.const_area, weight_bytes=size)
        key = job, operation.accumulates
        if key not in self._prices:
            self._prices[key] = Prices(self, *key)
        return self._prices[key]

    def access(self, view: View, work: Work, tensors: Sequence[Tensor], home: Home) -> Access:
        tensor, (_, columns, channels) = tensors[view.tensor], view.shape
        area, layout = self.target.const_area, Layout.NHWC
        if not tensor.is_constant:
            area, layout = home(view.tensor)
        broadcast = broadcast_axes(view.shape, work)
        is_dense = layout is Layout.NHCWB16 or columns == 1 or view.column_stride == channels
        pattern = Pattern.of(broadcast, is_dense)
        return Access(area, tensor.dtype.bits // 8, layout, pattern, broadcast)

    def blocks(self, job: KernelJob) -> dict[int, tuple[float, Frame]]:
        """Layers whose weights compress about equally well get the same blocks."""
        spare = max(job.weight_bytes.bit_length() - 4, 0)
        job = replace(job, weight_bytes=job.weight_bytes >> spare << spare)
        if job not in self._blocks:
            self._blocks[job] = best_blocks(job, self.target)
        return self._blocks[job]


class Prices:
    """Of one operation. A charge is its cycles, with a little more for using the constants' bus."""

    def __init__(self, model: CostModel, job: KernelJob, row_by_row: bool) -> None:
        self.job = job
        """Of all its rows at once, with the weights where they lie."""
        self.buffer_bytes = estimates.buffer_bytes(job.weight_bytes) if job.weight_bytes else 0
        """To hold all its weights."""
        self._model = model
        self._row_by_row = row_by_row
        self._blocks: dict[tuple[int, bool], dict[int, tuple[float, Frame]]] = {}
        self._charges: dict[tuple[int, int, bool, int], float] = {}

    def part(self, rows: int, slide: Slide | None, channels: int, is_staged: bool) -> KernelJob:
        """With no `slide`, a stripe is taken to lie away from the edges."""
        job, work = self.job, self.job.work
        if slide is None:
            slide = work.window.rows
            if rows < work.output[0]:
                slide = Slide(slide.size, slide.stride, slide.dilation)
        size = job.weight_bytes
        if size and channels < work.output[2]:
            size = estimates.slice_bytes(size, channels, work.output[2])
        area = Area.SRAM if is_staged else job.weight_area
        return KernelJob(work.part(rows, slide, channels), job.inputs, job.output, area, size)

    def block(self, rows: int, is_staged: bool, slice_channels: int | None = None) -> Frame:
        """For stripes of up to that height."""
        key = 1 if self._row_by_row else rows, is_staged
        if key not in self._blocks:
            job = self.part(key[0], None, self.job.work.output[2], is_staged)
            self._blocks[key] = self._model.blocks(job)
        choices = self._blocks[key].items()
        return min(best for depth, best in choices if not (slice_channels or 0) % depth)[1]

    def striped(self, heights: Counter[int], is_staged: bool, is_alone: bool) -> float:
        """`heights` counts the stripes of each height. `is_alone` if no others come between."""
        if self._row_by_row:
            heights = Counter({1: sum(rows * count for rows, count in heights.items())})
        commands = (
            estimates.COMMAND_BYTES_PER_REPEAT if is_alone else estimates.COMMAND_BYTES_PER_PASS
        )
        total = self.copy_cycles * (1 + WEIGHT_CHARGE) if is_staged else 0.0
        tallest = max(heights, default=0)
        for rows, count in heights.items():
            key = rows, tallest, is_staged, commands
            if key not in self._charges:
                job = self.part(rows, None, self.job.work.output[2], is_staged)
                busy = self._busy(job, self.block(tallest, is_staged), commands)
                self._charges[key] = charge(busy, self._model.target)
            total += count * self._charges[key]
        return total

    def gain(self, heights: Counter[int], is_alone: bool) -> float:
        """By keeping the weights in SRAM while those stripes run."""
        return self.striped(heights, False, is_alone) - self.striped(heights, True, is_alone)

    def best_way(self, room: int, hidden: float = 0) -> WeightSupply:
        """For a buffer of up to `room` bytes, if `hidden` cycles of the first copy are free."""
        best, least = self._direct, self._direct.charge
        for way in self._staged_ways if self.buffer_bytes and room > 0 else ():
            net = way.charge - min(way.lead_in, hidden)
            if way.buffer_bytes <= room and net < least * _WORTHWHILE:
                best, least = way, net
        return best

    @cached_property
    def copy_cycles(self) -> float:
        """To read all its weights once."""
        return self._copy(self.job.weight_bytes) if self.job.weight_bytes else 0.0

    @cached_property
    def _direct(self) -> WeightSupply:
        rows, target = self.job.work.output[0], self._model.target
        if self._row_by_row:
            return WeightSupply(0, None, self.striped(Counter([rows]), False, True), 0, 0)
        busy = self._busy(self.job, self.block(rows, False), estimates.COMMAND_BYTES_PER_PASS)
        return WeightSupply(
            0, None, charge(busy, target), 0, busy.cycles - busy.memory[target.const_area]
        )

    @cached_property
    def _staged_ways(self) -> list[WeightSupply]:
        """From the smallest buffer to the largest."""
        ways = [self._staged(depth) for depth in (*self._slice_depths(), None)]
        return sorted(ways, key=lambda way: way.buffer_bytes)

    def _slice_depths(self) -> Iterator[int]:
        channels, depth = self.job.work.output[2], BRICK_CHANNELS
        while 2 * depth <= channels:
            if depth * _MOST_SLICES >= channels:
                yield depth
            depth *= 2

    def _staged(self, depth: int | None) -> WeightSupply:
        """Each slice is copied while the kernel of the one before runs."""
        rows, _, channels = self.job.work.output
        job = self.part(rows, None, depth or channels, True)
        slices = channels / (depth or channels)
        commands = estimates.COMMAND_BYTES_PER_REPEAT + estimates.COMMAND_BYTES_PER_TRANSFER
        kernel = self._busy(job, self.block(rows, True, depth), 0).cycles
        copy = self._copy(job.weight_bytes + commands)
        cycles = copy + (slices - 1) * max(copy, kernel) + kernel
        size = estimates.buffer_bytes(job.weight_bytes) * (2 if depth else 1)
        return WeightSupply(size, depth, cycles + WEIGHT_CHARGE * slices * copy, copy, kernel)

    def _copy(self, size: int) -> float:
        target = self._model.target
        return float(transfer_busy(size, target.const_area, Area.SRAM, target).cycles)

    def _busy(self, job: KernelJob, block: Frame, command_bytes: int) -> Busy:
        return kernel_busy(job, block, self._model.target, command_bytes)
