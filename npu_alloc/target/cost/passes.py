"""This module prices an operation: whole or in stripes, and with its weights read where they lie or
*staged*, that is, copied to SRAM first. Operations that are alike are priced once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property

from tflite_frontend.ir.operations import Frame, Operation, Slide, View
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from .. import estimates
from ..description import Target
from ..estimates import COMMAND_BYTES_PER_PASS, COMMAND_BYTES_PER_REPEAT, COMMAND_BYTES_PER_TRANSFER
from ..families.family import Feature
from ..memory import BRICK_CHANNELS, Area, Layout
from ..work import Work
from .cycles import (
    WEIGHT_CHARGE,
    BusyCycles,
    MapCycles,
    best_blocks,
    charge,
    kernel_busy,
    map_cycles,
)
from .jobs import Access, KernelJob, Pattern, broadcast_axes
from .timeline import transfer_busy

Home = Callable[[int], tuple[Area, Layout]]
"""A `Home` gives the area and the layout of a tensor that is not constant, by its index."""

_MOST_SLICES = 64
_WORTHWHILE = 0.995  # A larger buffer must cut the charge to below this share.


@frozen
class WeightSupply:
    """A `WeightSupply` is one way for an operation that runs whole to get its weights."""

    buffer_bytes: int
    """The staging buffer has this size, which is 0 if the weights are read where they lie."""
    slice_channels: int | None
    charge: float
    lead_in: float
    """The first copy takes these cycles, which the kernel before can hide."""
    idle: float
    """The last kernel leaves the constants' memory free for these cycles."""


class CostModel:
    def __init__(self, target: Target) -> None:
        self.target, self.family = target, target.accelerator.family
        self._weights: dict[tuple[int, int], int] = {}
        self._prices: dict[tuple[KernelJob, bool], PassPrices] = {}
        self._blocks: dict[KernelJob, dict[int, tuple[float, Frame]]] = {}
        self._maps: dict[Hashable, MapCycles] = {}
        self._grids: dict[Hashable, MapCycles] = {}

    def prices(self, operation: Operation, tensors: Sequence[Tensor], home: Home) -> PassPrices:
        work, family = Work.of(operation, tensors), self.family
        if work.kind == "CONV_2D" and operation.weights is not None:
            work = family.with_weight_order(work, tensors[operation.weights])
        inputs = self.inputs(operation.operands(is_first=False), work, tensors, home)
        job = KernelJob(work, inputs, self._access(operation.writes[0], work, tensors, home))
        if operation.weights is not None:
            weights = operation.weights, family.weight_places(work)
            if weights not in self._weights:
                size = estimates.encoded_weight_bytes(tensors[operation.weights], weights[1])
                self._weights[weights] = size + family.further_stream_bytes
            size = self._weights[weights] + family.scale_bytes(work.output[2])
            job = job._replace(weight_area=self.target.const_area, weight_bytes=size)
        key = job, operation.accumulates
        if (prices := self._prices.get(key)) is None:
            prices = self._prices[key] = PassPrices(self, *key)
        return prices

    def inputs(
        self, views: Sequence[View], work: Work, tensors: Sequence[Tensor], home: Home
    ) -> tuple[Access, ...]:
        inputs = [self._access(v, work, tensors, home, n > 0) for n, v in enumerate(views)]
        has_register = Feature.SCALAR_REGISTER in self.family.features and work.is_elementwise
        if has_register and views[1:] and views[1].is_scalar_in(tensors):
            inputs[1] = inputs[1]._replace(item_bytes=0)
        return tuple(inputs)

    def _access(
        self, view: View, work: Work, tensors: Sequence[Tensor], home: Home, is_second: bool = False
    ) -> Access:
        tensor, (_, columns, channels) = tensors[view.tensor], view.shape
        area, layout = self.target.const_area, Layout.NHWC
        if not tensor.is_constant:
            area, layout = home(view.tensor)
        broadcast = broadcast_axes(view.shape, work, is_second)
        is_dense = layout is Layout.NHCWB16 or columns == 1 or view.column_stride == channels
        pattern = Pattern.of(broadcast, is_dense)
        return Access(area, min(tensor.dtype.bits // 8, 4), layout, pattern, broadcast)

    def blocks(self, job: KernelJob) -> dict[int, tuple[float, Frame]]:
        """Return `best_blocks`, cached so that weights of about the same size share an entry."""
        spare = max(job.weight_bytes.bit_length() - 4, 0)
        job = job._replace(weight_bytes=job.weight_bytes >> spare << spare)
        if (blocks := self._blocks.get(job)) is None:
            blocks = self._blocks[job] = best_blocks(job, self._maps_of(job, None), self.target)
        return blocks

    def busy(self, job: KernelJob, block: Frame, command_bytes: int) -> BusyCycles:
        return kernel_busy(job, self._maps_of(job, block), self.target, command_bytes)

    def _maps_of(self, job: KernelJob, block: Frame | None) -> MapCycles:
        """Return `map_cycles` for a block, or else for the whole grid. Grids are large, and a job
        is mostly asked for with and without staging in turn, so only the last grid is kept."""
        key, known = (job.work, job.inputs, job.output, block), self._maps if block else self._grids
        if (maps := known.get(key)) is None:
            maps = map_cycles(job, block or self.family.block_grid(job.work)[0], self.target)
            if not block:
                known.clear()
            known[key] = maps
        return maps


class PassPrices:
    """`PassPrices` gives an operation's charges: its cycles, plus some for the constants' bus."""

    def __init__(self, model: CostModel, job: KernelJob, row_by_row: bool) -> None:
        self.job = job
        """This job makes all the rows at once, and reads the weights where they lie."""
        self.buffer_bytes = estimates.buffer_bytes(job.weight_bytes) if job.weight_bytes else 0
        self._model = model
        self._row_by_row = row_by_row
        self._blocks: dict[tuple[int, bool], list[Frame]] = {}  # The best block is first.
        self._charges: dict[tuple[int, int, bool, int, int | None], float] = {}
        self._kernels: dict[Hashable, tuple[KernelJob, BusyCycles]] = {}

    def part(self, rows: int, slide: Slide | None, channels: int, is_staged: bool) -> KernelJob:
        """Return the job for some rows and channels. With no `slide`, a stripe has no padding."""
        job, work = self.job, self.job.work
        if slide is None:
            slide = work.window.rows
            if rows < work.output[0]:
                slide = Slide(slide.size, slide.stride, slide.dilation)
        area, size = Area.SRAM if is_staged else job.weight_area, self.weight_bytes(channels)
        return KernelJob(work.part(rows, slide, channels), job.inputs, job.output, area, size)

    def weight_bytes(self, channels: int) -> int:
        """Return the encoded size of a slice of so many output channels."""
        size, depth = self.job.weight_bytes, self.job.work.output[2]
        if not size or channels >= depth:
            return size
        further = self._model.family.further_stream_bytes
        return estimates.slice_bytes(size - further, channels, depth) + further

    def kernel(
        self, part: tuple[int, Slide, int, bool], block: Frame, command_bytes: int
    ) -> tuple[KernelJob, BusyCycles]:
        """Return the job and the cycles for the arguments of `part`. Many schedules share them."""
        if (kernel := self._kernels.get(key := (part, block, command_bytes))) is None:
            job = self.part(*part)
            kernel = self._kernels[key] = job, self._model.busy(job, block, command_bytes)
        return kernel

    def block(self, rows: int, is_staged: bool, slice_channels: int | None = None) -> Frame:
        """Return the best block for stripes of up to `rows`, of a depth that divides a slice."""
        key = 1 if self._row_by_row else rows, is_staged
        if key not in self._blocks:
            job = self.part(key[0], None, self.job.work.output[2], is_staged)
            choices = sorted(self._model.blocks(job).values())
            self._blocks[key] = [block for _, block in choices]
        for block in self._blocks[key]:
            if not (slice_channels or 0) % block[2]:
                return block
        raise AssertionError("no block divides the slice")

    def striped(
        self, heights: Counter[int], is_staged: bool, is_alone: bool, width: int | None = None
    ) -> float:
        """Return the charge for running in stripes, which `heights` counts by height, and in any
        slices of `width` channels. `is_alone` says that no other operation's come between them."""
        if self._row_by_row:
            heights = Counter({1: sum(rows * count for rows, count in heights.items())})
        commands = COMMAND_BYTES_PER_REPEAT if is_alone else COMMAND_BYTES_PER_PASS
        total = self.copy_cycles * (1 + WEIGHT_CHARGE) if is_staged else 0.0
        tallest, channels = max(heights, default=0), self.job.work.output[2]
        slices = channels / width if width else 1
        for rows, count in heights.items():
            key = rows, tallest, is_staged, commands, width
            if key not in self._charges:
                job = self.part(rows, None, width or channels, is_staged)
                busy = self._model.busy(job, self.block(tallest, is_staged, width), commands)
                self._charges[key] = charge(busy, self._model.target) * slices
            total += count * self._charges[key]
        return total

    def gain(self, heights: Counter[int], is_alone: bool, width: int | None = None) -> float:
        """Return the charge saved by keeping the weights in SRAM while those stripes run."""
        direct = self.striped(heights, False, is_alone, width)
        return direct - self.striped(heights, True, is_alone, width)

    def best_way(self, max_bytes: int, hidden: float = 0) -> WeightSupply:
        """Return the best supply within `max_bytes`, if `hidden` cycles of copying are free."""
        best, least = self._unstaged, self._unstaged.charge
        for supply in self._staged_supplies if self.buffer_bytes and max_bytes > 0 else ():
            net = supply.charge - min(supply.lead_in, hidden)
            if supply.buffer_bytes <= max_bytes and net < least * _WORTHWHILE:
                best, least = supply, net
        return best

    @cached_property
    def copy_cycles(self) -> float:
        """Return the cycles that it takes to copy all the weights to SRAM once."""
        return self._cycles_to_copy(self.job.weight_bytes) if self.job.weight_bytes else 0.0

    @cached_property
    def _unstaged(self) -> WeightSupply:
        rows, target = self.job.work.output[0], self._model.target
        if self._row_by_row:
            return WeightSupply(0, None, self.striped(Counter([rows]), False, True), 0, 0)
        busy = self._model.busy(self.job, self.block(rows, False), COMMAND_BYTES_PER_PASS)
        idle = busy.cycles - busy.memory[target.const_area]
        return WeightSupply(0, None, charge(busy, target), 0, idle)

    @cached_property
    def _staged_supplies(self) -> list[WeightSupply]:
        """Return the supplies that stage the weights, from the smallest buffer to the largest."""
        supplies = [self._staged(depth) for depth in (*self._slice_depths(), None)]
        return sorted(supplies, key=lambda supply: supply.buffer_bytes)

    def _slice_depths(self) -> Iterator[int]:
        channels, depth = self.job.work.output[2], BRICK_CHANNELS
        while 2 * depth <= channels:
            if depth * _MOST_SLICES >= channels:
                yield depth
            depth *= 2

    def _staged(self, depth: int | None) -> WeightSupply:
        """Price staging in slices of `depth` channels, each copied while the one before runs."""
        rows, _, channels = self.job.work.output
        job = self.part(rows, None, depth or channels, True)
        slices = channels / (depth or channels)
        commands = COMMAND_BYTES_PER_REPEAT + COMMAND_BYTES_PER_TRANSFER
        kernel = self._model.busy(job, self.block(rows, True, depth), 0).cycles
        copy = self._cycles_to_copy(job.weight_bytes + commands)
        cycles = copy + (slices - 1) * max(copy, kernel) + kernel
        size = estimates.buffer_bytes(job.weight_bytes) * (2 if depth else 1)
        return WeightSupply(size, depth, cycles + WEIGHT_CHARGE * slices * copy, copy, kernel)

    def _cycles_to_copy(self, size: int) -> float:
        target = self._model.target
        return float(transfer_busy(size, target.const_area, Area.SRAM, target).cycles)
