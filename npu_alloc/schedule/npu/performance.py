"""Prices a finished schedule kernel by kernel, and lists what each pass moves."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby

from tflite_frontend.ir.access import stripe_slide
from tflite_frontend.ir.cascades import CascadedPass, Stripe
from tflite_frontend.ir.operations import Engine, Slide, View
from tflite_frontend.ir.passes import Pass

from ...records.placement import Purpose, Schedule
from ...records.plan import BufferTraffic, PassCost, Performance
from ...target import estimates
from ...target.cost.cycles import Busy, kernel_busy
from ...target.cost.jobs import KernelJob, Pattern
from ...target.cost.passes import CostModel, Home, Prices
from ...target.cost.timeline import Timeline, transfer_busy
from ...target.memory import Area

_Stream = tuple[CascadedPass, ...]
_Part = tuple[int, Slide, int, bool, int]
"""A kernel's rows, slide and channels, whether it starts a sum, and the bytes of its commands."""


def measure(
    schedule: Schedule, model: CostModel, prices: Mapping[Pass, Prices], home: Home
) -> Performance:
    """A stream starts on an idle NPU, so one that several calls run is priced only once."""
    timeline, costs, repeated = Timeline(), [], 0.0
    known: dict[_Stream, tuple[list[PassCost], float]] = {}
    for is_npu, steps in groupby(
        schedule.steps, lambda s: s.passes[0].operation.engine is Engine.NPU
    ):
        if not is_npu:
            continue
        if (stream := tuple(steps)) in known:
            repeated += known[stream][1]
        else:
            start, own = timeline.end, list(_run(stream, timeline, schedule, model, prices, home))
            timeline.finish()
            known[stream] = own, timeline.end - start
        costs += known[stream][0]
    return Performance(tuple(costs), math.ceil(timeline.end + repeated))


def _run(
    stream: _Stream,
    timeline: Timeline,
    schedule: Schedule,
    model: CostModel,
    prices: Mapping[Pass, Prices],
    home: Home,
) -> Iterator[PassCost]:
    previous: object = None
    for step in stream:
        if not (kernels := step.kernels):
            continue
        tallest = [1] * len(step.passes)
        for position, start, stop in kernels:
            tallest[position] = max(tallest[position], stop - start)
        meters = [
            _Meter(schedule, step, item, rows, model, prices[item], home)
            for item, rows in zip(step.passes, tallest, strict=True)
        ]
        for stripe in kernels:
            meter = meters[stripe.position]
            meter.run(timeline, stripe, previous)
            previous = meter.setup
        yield from (meter.cost() for meter in meters)


class _Meter:
    """Follows one pass through its stripes."""

    def __init__(
        self,
        schedule: Schedule,
        step: CascadedPass,
        item: Pass,
        rows: int,
        model: CostModel,
        prices: Prices,
        home: Home,
    ) -> None:
        operation = item.operation
        self.setup = item.operators, operation.kind, operation.weights, operation.arithmetic
        """Kernels with the same setup differ in little but their addresses."""
        self._item, self._step, self._model, self._prices = item, step, model, prices
        self._tensors, self._home = schedule.program.tensors, home
        self._staging = staging = schedule.staged.get(item)
        channels = prices.job.work.output[2]
        slice_channels = staging.slice_channels if staging else None
        depth = slice_channels or channels
        self._slices = [min(depth, channels - start) for start in range(0, channels, depth)]
        self._block = prices.block(rows, bool(staging), slice_channels)
        self._parts: Counter[_Part] = Counter()
        self._known: dict[_Part, tuple[KernelJob, Busy]] = {}
        self._cycles = 0.0

    def run(self, timeline: Timeline, stripe: Stripe, previous: object) -> None:
        """`previous` is the setup of the kernel before, or None at the start of a stream."""
        operation, target, is_first = self._item.operation, self._model.target, not self._parts
        start, slide = timeline.end, stripe_slide(operation, stripe.start, stripe.stop)
        if is_first and operation.table is not None:
            size = self._tensors[operation.table].size_bytes
            timeline.transfer(transfer_busy(size, target.const_area, None, target))
            timeline.wait_for_transfers(0)
        for number, channels in enumerate(self._slices):
            commands = self._command_bytes(self.setup if number else previous)
            copies = self._staging is not None and is_first
            commands += estimates.COMMAND_BYTES_PER_TRANSFER * copies
            part = stripe.stop - stripe.start, slide, channels, is_first, commands
            job, busy = self._priced(part)
            if self._staging and copies:
                # Unless the buffer was free already, it may hold what the kernel before uses.
                is_apart = self._staging.is_early or self._staging.in_lane
                is_free = number or is_apart or stripe != self._step.kernels[0]
                timeline.wait_for_kernels(1 if is_free else 0)
                copy = transfer_busy(job.weight_bytes, target.const_area, Area.SRAM, target)
                timeline.transfer(copy)
                timeline.wait_for_transfers(0)
            timeline.kernel(busy)
            self._parts[part] += 1
        self._cycles += timeline.end - start

    def cost(self) -> PassCost:
        work = self._prices.job.work
        parts = [(*self._known[part], count) for part, count in self._parts.items()]
        outputs = sum(count * math.prod(job.work.output) for job, _, count in parts)
        return PassCost(
            source=self._item,
            work=work,
            block=self._block,
            kernels=self._parts.total(),
            weight_bytes=self._prices.job.weight_bytes,
            macs=outputs * work.weights_per_channel,
            operations=outputs
            * work.window.taps
            * (work.input_depth if work.mixes_channels else 1),
            npu_cycles=round(math.fsum(count * busy.npu for _, busy, count in parts)),
            cycles=round(self._cycles),
            flows=(*self._feature_maps(), *self._constants()),
        )

    def _command_bytes(self, previous: object) -> int:
        job = self._prices.job
        if previous is None:
            return estimates.COMMAND_BYTES_PER_STREAM + estimates.COMMAND_BYTES_PER_PASS
        if previous == self.setup:
            return estimates.COMMAND_BYTES_PER_REPEAT
        if job.work.output[:2] == (1, 1) and not job.weight_bytes:
            return estimates.COMMAND_BYTES_PER_SMALL_PASS
        return estimates.COMMAND_BYTES_PER_PASS

    def _priced(self, part: _Part) -> tuple[KernelJob, Busy]:
        if part not in self._known:
            rows, slide, channels, is_first, commands = part
            job = self._prices.part(rows, slide, channels, bool(self._staging))
            if is_first and self._item.operation.accumulates:
                views, work = self._item.operation.reads, self._prices.job.work
                inputs = (self._model.access(v, work, self._tensors, self._home) for v in views)
                job = replace(job, inputs=tuple(inputs))
            self._known[part] = job, kernel_busy(job, self._block, self._model.target, commands)
        return self._known[part]

    def _feature_maps(self) -> Iterator[BufferTraffic]:
        operation = self._item.operation
        moved: Counter[tuple[View, bool, Area, Pattern]] = Counter()
        for part, count in self._parts.items():
            job = self._known[part][0]
            for view, access in zip(operation.operands(part[3]), job.inputs, strict=True):
                size = job.fetched(access, self._block)
                moved[view, False, access.area, access.pattern] += count * size
            output = operation.writes[0], True, job.output.area, job.output.pattern
            moved[output] += count * job.written()
        for (view, is_write, area, pattern), total in moved.items():
            tensor, (rows, columns, channels) = self._tensors[view.tensor], view.shape
            purpose = Purpose.CONSTANT if tensor.is_constant else Purpose.FEATURE_MAP
            if view.tensor in self._step.rolling_rows:
                purpose = Purpose.ROLLING
            size = (rows if view.row_stride else 1) * columns * channels * tensor.dtype.bits // 8
            yield BufferTraffic(purpose, view.tensor, area, is_write, pattern, size, total)

    def _constants(self) -> Iterator[BufferTraffic]:
        operation, constants = self._item.operation, self._model.target.const_area

        def flow(
            purpose: Purpose, area: Area, size: int, moved: int, writes: bool = False
        ) -> BufferTraffic:
            return BufferTraffic(purpose, None, area, writes, Pattern.CONTIGUOUS, size, moved)

        if operation.weights is not None:
            jobs = [(self._known[part][0], count) for part, count in self._parts.items()]
            size = sum(self._prices.part(1, None, n, False).weight_bytes for n in self._slices)
            read = sum(
                count * job.weight_bytes * math.prod(job.work.block_counts(self._block)[:2])
                for job, count in jobs
            )
            yield flow(Purpose.WEIGHTS, constants, size, size if self._staging else read)
            if self._staging:
                yield flow(Purpose.WEIGHT_BUFFER, Area.SRAM, size, size, writes=True)
                yield flow(Purpose.WEIGHT_BUFFER, Area.SRAM, size, read)
        if operation.table is not None:
            size = self._tensors[operation.table].size_bytes
            yield flow(Purpose.TABLE, constants, size, size)
        size = sum(part[4] * count for part, count in self._parts.items())
        yield flow(Purpose.COMMANDS, constants, size, size)
