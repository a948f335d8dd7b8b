"""This module lists what one step has the NPU do, kernel by kernel, and what each pass moves."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tflite_frontend.ir.access import stripe_slide
from tflite_frontend.ir.cascades import CascadedPass, Stripe
from tflite_frontend.ir.operations import Box, Slide, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.storage import Turn, moves_between, stored_bytes

from ...records.placement import Purpose, Schedule
from ...records.plan import BufferTraffic, PassCost
from ...target import estimates
from ...target.cost.cycles import BusyCycles
from ...target.cost.jobs import KernelJob, Pattern
from ...target.cost.passes import CostModel, Home, PassPrices
from ...target.cost.timeline import Timeline, transfer_busy
from ...target.memory import Area

Event = tuple[Callable[[Timeline, Any], None], Any]
"""An `Event` is a method of `Timeline`, with its argument."""


class Script(NamedTuple):
    """A `Script` holds all that can be said of a step's costs before it is put on a timeline."""

    runs: list[tuple[int | None, list[Event]]]
    """Each run of events belongs to the pass at a position. None stands for the end of the stream,
    at which the application is asked for a band."""
    costs: dict[int, PassCost]
    """These go by position, and have no `cycles` yet."""
    last: Pass | None
    """This pass has the stream's latest kernel when the step ends."""


class _Kernel(NamedTuple):
    """A `_Kernel` holds all that makes one kernel of a pass cost more than another."""

    rows: int
    slide: Slide
    channels: int
    is_first: bool
    """The kernel is in the pass's first stripe, which starts any running sum."""
    command_bytes: int


def script_of(
    schedule: Schedule,
    step: CascadedPass,
    last: Pass | None,
    model: CostModel,
    prices: Mapping[Pass, PassPrices],
    home: Home,
) -> Script:
    """Return the script of a step, in a stream whose latest kernel belongs to the `last` pass."""
    actions = list(step.actions())
    meters = _meters(schedule, step, actions, model, prices, home)
    writers = {meter.output: at for at, meter in meters.items()}
    runs: list[tuple[int | None, list[Event]]] = []
    previous, is_opening, extra = last and _setup_of(last), True, 0
    for action in actions:
        events: list[Event] = []
        if isinstance(action, Turn):
            extra += meters[writers[action.tensor]].save(events, action)
            runs.append((writers[action.tensor], events))
        elif meter := meters.get(action.position):
            meter.run(events, action.box, previous, is_opening, extra)
            runs.append((action.position, events))
            last, previous, is_opening, extra = step.passes[action.position], meter.setup, False, 0
        else:
            runs.append((None, events))
            last = previous = None
    return Script(runs, {at: meter.cost() for at, meter in meters.items()}, last)


def _setup_of(item: Pass) -> object:
    """Kernels with the same setup differ in little but their addresses."""
    operation = item.operation
    return item.operators, operation.kind, operation.weights, operation.arithmetic


def _meters(
    schedule: Schedule,
    step: CascadedPass,
    actions: Sequence[Stripe | Turn],
    model: CostModel,
    prices: Mapping[Pass, PassPrices],
    home: Home,
) -> dict[int, _Meter]:
    """Return a meter for each pass of a step that has kernels, by its position."""
    tallest = [1] * len(step.passes)
    for action in actions:
        if isinstance(action, Stripe) and len(action.box.rows) > tallest[action.position]:
            tallest[action.position] = len(action.box.rows)
    return {
        at: _Meter(schedule, step, at, rows, model, prices[item], home)
        for at, (item, rows) in enumerate(zip(step.passes, tallest, strict=True))
        if item in prices
    }


class _Meter:
    """A `_Meter` lists the events and adds up the traffic of one pass as its stripes run."""

    def __init__(
        self,
        schedule: Schedule,
        step: CascadedPass,
        position: int,
        rows: int,
        model: CostModel,
        prices: PassPrices,
        home: Home,
    ) -> None:
        item = step.passes[position]
        operation = item.operation
        self.output = operation.writes[0].tensor
        self.setup = _setup_of(item)
        self._item, self._step, self._model, self._prices = item, step, model, prices
        self._tensors, self._home = schedule.program.tensors, home
        self._staging = staging = schedule.staged.get(item)
        channels = prices.job.work.output[2]
        self._is_sliced = position in step.slices
        slice_channels = step.slices.get(position, staging.slice_channels if staging else None)
        depth = slice_channels or channels
        self._slices = [min(depth, channels - start) for start in range(0, channels, depth)]
        self._block = prices.block(rows, bool(staging), slice_channels)
        self._kernels: dict[_Kernel, int] = defaultdict(int)
        self._known: dict[_Kernel, tuple[KernelJob, BusyCycles]] = {}
        self._transfers: list[BusyCycles] = []
        self._started: set[int] = set()  # These are the first channels of the stripes so far.
        self._turn: Turn | None = None
        self._saved = 0
        self._moves: dict[int, BusyCycles] = {}

    def save(self, events: list[Event], turn: Turn) -> int:
        """Add the copies into the output's halo store to the events. Return their commands."""
        moves = list(moves_between(self._turn, turn)) if self._turn else []
        self._turn = turn
        part, area = self._step.parts[self.output], self._home(self.output)[0]
        for move in moves:
            size = stored_bytes(self._tensors[self.output], part._replace(rows=move.rows))
            if size not in self._moves:
                self._moves[size] = transfer_busy(size, area, area, self._model.target)
            self._saved += size
            events += (Timeline.wait_for_kernels, 0), *self._transfer(self._moves[size])
        return len(moves) * estimates.COMMAND_BYTES_PER_MOVE

    def run(
        self, events: list[Event], box: Box, previous: object, is_opening: bool, extra: int
    ) -> None:
        """Add one stripe to the events. `previous` is the last kernel's setup, if any, and `extra`
        bytes of commands came after that. The opening stripe is the step's first."""
        operation, target, (rows, _, made) = self._item.operation, self._model.target, box
        is_first = made.start not in self._started
        self._started.add(made.start)
        slide = stripe_slide(operation, rows.start, rows.stop)
        if operation.table is not None and not self._kernels:
            size = self._tensors[operation.table].size_bytes
            events += self._transfer(transfer_busy(size, target.const_area, None, target))
        for number, channels in enumerate([len(made)] if self._is_sliced else self._slices):
            commands = self._command_bytes(self.setup if number else previous) + extra
            if self._staging and is_first:
                commands += estimates.COMMAND_BYTES_PER_TRANSFER
            kernel = _Kernel(len(rows), slide, channels, is_first, commands)
            job, busy = self._known.get(kernel) or self._priced(kernel)
            if self._staging and is_first:
                # Unless the buffer was free already, it may hold what the kernel before uses.
                is_apart = self._staging.is_early or self._staging.in_lane
                is_free = number or is_apart or not is_opening
                copy = transfer_busy(job.weight_bytes, target.const_area, Area.SRAM, target)
                events += (Timeline.wait_for_kernels, 1 if is_free else 0), *self._transfer(copy)
            events.append((Timeline.kernel, busy))
            self._kernels[kernel] += 1

    def cost(self) -> PassCost:
        work = self._prices.job.work
        kernels = [(*self._known[kernel], count) for kernel, count in self._kernels.items()]
        outputs = sum(count * math.prod(job.work.output) for job, _, count in kernels)
        depth = work.input_depth if work.mixes_channels else 1
        accesses: dict[Area, float] = {}
        for busy, count in [kernel[1:] for kernel in kernels] + [(t, 1) for t in self._transfers]:
            for area, cycles in busy.memory.items():
                accesses[area] = accesses.get(area, 0) + count * cycles
        return PassCost(
            source=self._item,
            work=work,
            block=self._block,
            kernels=sum(self._kernels.values()),
            weight_bytes=self._prices.job.weight_bytes,
            macs=outputs * work.weights_per_channel,
            operations=outputs * work.taps * depth,
            npu_cycles=round(math.fsum(count * busy.npu for _, busy, count in kernels)),
            cycles=0,
            access_cycles={area: round(cycles) for area, cycles in accesses.items()},
            flows=(*self._feature_map_traffic(), *self._constant_traffic()),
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

    def _transfer(self, busy: BusyCycles) -> tuple[Event, Event]:
        """Count a transfer, and return the events that start it and wait for it."""
        self._transfers.append(busy)
        return (Timeline.transfer, busy), (Timeline.wait_for_transfers, 0)

    def _priced(self, kernel: _Kernel) -> tuple[KernelJob, BusyCycles]:
        rows, slide, channels, is_first, commands = kernel
        part = rows, slide, channels, bool(self._staging)
        job, busy = self._prices.kernel(part, self._block, commands)
        if is_first and self._item.operation.accumulates:
            views, work = self._item.operation.reads, self._prices.job.work
            job = job._replace(inputs=self._model.inputs(views, work, self._tensors, self._home))
            busy = self._model.busy(job, self._block, commands)
        self._known[kernel] = job, busy
        return job, busy

    def _feature_map_traffic(self) -> Iterator[BufferTraffic]:
        operation, job = self._item.operation, self._prices.job
        moved: dict[tuple[View, bool, Area, Pattern], int] = defaultdict(int)
        output = operation.writes[0], True, job.output.area, job.output.pattern
        for kernel, count in self._kernels.items():
            job = self._known[kernel][0]
            for view, access in zip(operation.operands(kernel.is_first), job.inputs, strict=True):
                if size := job.fetched(access, self._block):
                    moved[view, False, access.area, access.pattern] += count * size
            moved[output] += count * job.written()
        for is_write in (True, False) if self._saved else ():
            moved[output[0], is_write, output[2], output[3]] += self._saved
        for (view, is_write, area, pattern), total in moved.items():
            tensor, (rows, columns, channels) = self._tensors[view.tensor], view.shape
            purpose = Purpose.CONSTANT if tensor.is_constant else Purpose.FEATURE_MAP
            if view.tensor in self._step.parts:
                purpose = Purpose.ROLLING
            size = (rows if view.row_stride else 1) * columns * channels * tensor.dtype.bits // 8
            yield BufferTraffic(purpose, view.tensor, area, is_write, pattern, size, total)

    def _constant_traffic(self) -> Iterator[BufferTraffic]:
        operation, constants = self._item.operation, self._model.target.const_area

        def flow(
            purpose: Purpose, area: Area, size: int, moved: int, writes: bool = False
        ) -> BufferTraffic:
            return BufferTraffic(purpose, None, area, writes, Pattern.CONTIGUOUS, size, moved)

        if operation.weights is not None:
            jobs = [(self._known[kernel][0], count) for kernel, count in self._kernels.items()]
            size = sum(map(self._prices.weight_bytes, self._slices))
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
        size = sum(kernel.command_bytes * count for kernel, count in self._kernels.items())
        yield flow(Purpose.COMMANDS, constants, size, size)
