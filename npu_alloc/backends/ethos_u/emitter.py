"""Turns the steps of one NPU stretch into kernels and transfers, at the plan's addresses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tflite_frontend.cascades import CascadedPass, Stripe, input_rows
from tflite_frontend.operations import Frame, Operation, Slide, View
from tflite_frontend.passes import Pass

from ...records import Origin, Placement, Purpose
from ...sizes import round_up
from ...target.blocks import BANK_BYTES, TABLE_BANKS, Work, choose_block
from ...target.description import Target
from ...target.lowering.arithmetic import Arithmetic
from .addressing import Addresses
from .commands import SHRAM, Command, FeatureMap, Kernel, Span, Transfer
from .constants import ConstantPool
from .weights import Slice, WeightEncoder, half_of

_SLOT_BYTES = 256
_SLOTS = TABLE_BANKS * BANK_BYTES // _SLOT_BYTES


@dataclass
class Stream:
    """The work of one ethos-u operator. The driver resets the NPU before each."""

    commands: list[Command] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    """One for each kernel."""
    last_kernel: Kernel | None = None
    tables: list[Span | None] = field(default_factory=lambda: [None] * _SLOTS)
    """The constant that each slot of SHRAM holds, or a part of."""
    next_slot: int = 0


@dataclass(frozen=True, slots=True)
class _Setup:
    """What all the stripes of a pass share."""

    item: Pass
    work: Work
    block: Frame
    slices: Sequence[Slice] = ()
    buffer: Span | None = None


class Emitter:
    def __init__(self, placement: Placement, target: Target, max_block_dependency: int) -> None:
        self.pool = ConstantPool()
        self._target = target
        self._core = target.accelerator.core
        self._tensors = placement.schedule.program.tensors
        self._addresses = Addresses(placement, self.pool)
        self._encoder = WeightEncoder(target.accelerator, self._tensors)
        self._max_block_dependency = max_block_dependency

    def stream(self, steps: Sequence[CascadedPass]) -> Stream:
        stream = Stream()
        for step in steps:
            if not (writes := step.passes[0].operation.writes):
                continue  # A view.
            setups = [self._set_up(item, step.stripe_height) for item in step.passes]
            started = set()
            for stripe in step.stripes or [Stripe(0, 0, writes[0].shape[0])]:
                rows = range(stripe.start, stripe.stop)
                self._emit(stream, setups[stripe.position], rows, stripe.position not in started)
                started.add(stripe.position)
        return stream

    def _set_up(self, item: Pass, stripe_height: int | None) -> _Setup:
        operation = item.operation
        work = Work.of(operation, self._tensors, stripe_height)
        if buffer := self._addresses.weight_buffers.get(item):
            block = choose_block(work, self._core, False)
            slices = self._encoder.sliced(operation, work, block[2], buffer.length)
            # Slices that take turns would be copied again for every stripe.
            if slices and (len(slices) == 1 or stripe_height is None):
                return _Setup(item, work, block, slices, buffer)
        block = choose_block(work, self._core, not self._target.constants_occupy_sram)
        if operation.weights is None:
            return _Setup(item, work, block)
        return _Setup(item, work, block, [self._encoder.whole(operation, work, block[2])])

    def _emit(self, stream: Stream, setup: _Setup, rows: range, is_first: bool) -> None:
        operation = setup.item.operation
        slot = self._load_table(stream, operation)
        if operation.weights is None:
            self._add(stream, setup, rows, range(setup.work.output[2]), slot)
            return
        for number, part in enumerate(setup.slices):
            place = part.store(self.pool, self._tensors[operation.weights].name)
            if buffer := setup.buffer:
                address = buffer.address + number % 2 * half_of(buffer.length)
                source, place = place, Span(buffer.region, address, place.length)
                if is_first:
                    stream.commands.append(Transfer(source, place))
            self._add(stream, setup, rows, part.channels, slot, *part.spans(place))

    def _add(
        self,
        stream: Stream,
        setup: _Setup,
        rows: range,
        channels: range,
        slot: int | None,
        scales: tuple[Span, ...] = (),
        weights: tuple[Span, ...] = (),
    ) -> None:
        operation, window = setup.item.operation, setup.work.window
        assert isinstance(operation.arithmetic, Arithmetic)
        shape = len(rows), setup.work.output[1], len(channels)
        inputs = tuple(self._input(setup, view, rows, channels) for view in operation.reads)
        depth = inputs[0].shape[2]
        window = replace(window, rows=_for_stripe(window.rows, rows, operation.writes[0].shape[0]))
        kernel = Kernel(
            replace(setup.work, output=shape, input_depth=depth, window=window),
            operation.arithmetic,
            inputs,
            self._addresses.feature_map(operation.writes[0], (rows.start, channels.start), shape),
            setup.block,
            weights,
            scales,
            slot,
        )
        if stream.last_kernel and self._may_overlap(stream.last_kernel, kernel):
            kernel = replace(kernel, block_dependency=self._max_block_dependency)
        stream.commands.append(kernel)
        stream.origins.append(Origin(setup.item, rows, channels))
        stream.last_kernel = kernel

    def _input(self, setup: _Setup, view: View, rows: range, channels: range) -> FeatureMap:
        """Exactly what the hardware will fetch, which it works out from the output."""
        operation, window = setup.item.operation, setup.work.window
        if window.upscale:
            top, bottom = 0, -(-_fetched(window.rows, len(rows)) // 2)
        else:
            top, bottom = input_rows(operation, view, rows.start, rows.stop)
        _, width, depth = view.shape
        if operation.window:
            width = _fetched(window.columns, setup.work.output[1])
            width = -(-width // 2) if window.upscale else width
        first = 0
        if operation.kind == "DEPTHWISE_CONV_2D":
            first, depth = channels.start, len(channels)
        return self._addresses.feature_map(view, (top, first), (bottom - top, width, depth))

    def _may_overlap(self, before: Kernel, kernel: Kernel) -> bool:
        """Only kernels that are wholly independent may run at the same time."""
        if (
            before.table_slot is not None
            and kernel.table_slot is None
            and not self._core.keeps_tables
        ):
            return False
        return not any(
            written.meets(span)
            for writer, other in ((before, kernel), (kernel, before))
            for written in writer.output.spans
            for operand in (*other.inputs, other.output)
            for span in operand.spans
        )

    def _load_table(self, stream: Stream, operation: Operation) -> int | None:
        """Copy the operation's table to SHRAM unless it is there, and give its first slot."""
        if operation.table is None:
            if not self._core.keeps_tables:
                stream.tables = [None] * _SLOTS
            return None
        table = self._tensors[operation.table]
        source = self.pool.add(table.name, Purpose.TABLE, table.data or b"")
        count = source.length // _SLOT_BYTES
        for slot in range(0, _SLOTS, count):
            if stream.tables[slot : slot + count] == [source] * count:
                return slot
        slot = round_up(stream.next_slot, count) % _SLOTS
        stream.tables[slot : slot + count] = [source] * count
        stream.next_slot = slot + count
        address = (self._core.banks - TABLE_BANKS) * BANK_BYTES + slot * _SLOT_BYTES
        stream.commands.append(Transfer(source, Span(SHRAM, address, source.length)))
        return slot


def _fetched(slide: Slide, outputs: int) -> int:
    return (outputs - 1) * slide.stride + slide.extent - slide.pad_before - slide.pad_after


def _for_stripe(slide: Slide, rows: range, height: int) -> Slide:
    """A stripe keeps only the padding that its own rows reach."""
    before = max(slide.pad_before - rows.start * slide.stride, 0)
    after = max(slide.pad_after - (height - rows.stop) * slide.stride, 0)
    return replace(slide, pad_before=before, pad_after=after)
