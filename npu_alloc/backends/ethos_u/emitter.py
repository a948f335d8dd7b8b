"""This module turns the steps of a stretch into kernels and transfers, at the plan's addresses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from tflite_frontend.ir.access import input_box, stripe_slide
from tflite_frontend.ir.cascades import CascadedPass
from tflite_frontend.ir.operations import Box, Frame, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.storage import Turn
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.glue import Band

from ...lowering.arithmetic import Arithmetic
from ...records.placement import Purpose
from ...records.plan import KernelOrigin, Plan
from ...support.sizes import round_up
from ...target.families.family import TABLE_BYTES, Feature
from ...target.work import Work
from .addressing import Addresses
from .commands import (
    INTERNAL,
    TABLE_SLOT_BYTES,
    AddressRange,
    Command,
    IndexedCopy,
    Kernel,
    Transfer,
)
from .constants import ConstantPool
from .encoder import Encoder
from .weights import Slice, WeightEncoder, shared_weights

_SLOTS = TABLE_BYTES // TABLE_SLOT_BYTES


@dataclass
class Stream:
    """A `Stream` is the work of one call of the NPU. The driver resets the NPU before each."""

    commands: list[Command] = field(default_factory=list)
    origins: list[KernelOrigin] = field(default_factory=list)
    """Each kernel has one origin, and so has each indexed copy."""
    last_kernel: Kernel | None = None
    tables: list[AddressRange | None] = field(default_factory=lambda: [None] * _SLOTS)
    """Each slot of the tables' memory holds all or part of one of these constants."""
    next_slot: int = 0


@frozen
class _Setup:
    item: Pass
    work: Work
    block: Frame
    is_sliced: bool
    """Each stripe makes one slice of the channels."""
    slices: Sequence[Slice] = ()
    buffers: Sequence[AddressRange] = ()
    """If the weights are staged, each slice is copied to its place here."""


class Emitter:
    def __init__(self, plan: Plan, encoder: Encoder, max_block_dependency: int) -> None:
        assert plan.performance is not None
        schedule, features = plan.placement.schedule, plan.target.accelerator.family.features
        self.pool = ConstantPool()
        self._encoder, self._holds_scalars = encoder, Feature.SCALAR_REGISTER in features
        self._tensors = schedule.program.tensors
        self._staged = schedule.staged
        self._costs = {cost.source: cost for cost in plan.performance.passes}
        self._addresses = Addresses(plan.placement, self.pool)
        self._weights = WeightEncoder(encoder, self._tensors)
        self._max_block_dependency = max_block_dependency
        self._shared_weights = shared_weights(schedule.program)
        self._widths = {
            step.passes[at]: width for step in schedule.steps for at, width in step.slices.items()
        }
        self._sharers: dict[Hashable, list[Pass]] = defaultdict(list)
        for item in self._costs:
            if item.operation.weights is not None:
                self._sharers[self._encoding_key(item)].append(item)
        self._cuts: dict[Hashable, tuple[int, list[range]]] = {}

    def streams(
        self, steps: Sequence[CascadedPass], external: Sequence[int]
    ) -> list[Stream | Band]:
        """Return a stretch's stream, or its streams and the bands that it asks for between them."""
        self._addresses.bind(external)
        stream = Stream()
        parts: list[Stream | Band] = [stream]
        for step in steps:
            setups: dict[int, _Setup] = {}
            started: set[tuple[int, int]] = set()
            for action in step.actions():
                if isinstance(action, Turn):
                    stream.commands += self._addresses.turn(action)
                    continue
                position, box = action
                if (operation := step.passes[position].operation).receives:
                    stream = Stream()
                    parts += self._addresses.band(operation.writes[0], box), stream
                    continue
                if position not in setups:
                    setups[position] = self._set_up(step.passes[position], bool(step.stripes))
                is_first = (position, box.channels.start) not in started
                started.add((position, box.channels.start))
                self._add_stripe(stream, setups[position], box, is_first)
        return [part for part in parts if isinstance(part, Band) or part.commands] or [stream]

    def _set_up(self, item: Pass, has_stripes: bool) -> _Setup:
        """Encode a pass's weights. Those that outgrow their buffer are read from the constants."""
        operation, work, block = item.operation, self._costs[item].work, self._costs[item].block
        if operation.weights is None:
            return _Setup(item, work, block, item in self._widths)
        block, slices = self._encoding(item)
        setup = _Setup(item, work, block, item in self._widths, slices)
        if not (buffer := self._addresses.weight_buffers.get(item)):
            return setup
        # The slices end at the top of the buffer, so that the arena's top is used.
        sizes, top = [part.size for part in slices], buffer.address + buffer.length
        if sum(sizes) <= buffer.length and (has_stripes or not self._staged[item].slice_channels):
            starts = [top - below for below in accumulate(sizes)]
        elif not has_stripes and max(sizes) <= (half := _half(buffer.length)):
            starts = [top - number % 2 * half - size for number, size in enumerate(sizes)]
        else:
            return setup
        places = [AddressRange(buffer.region, *pair) for pair in zip(starts, sizes, strict=True)]
        return replace(setup, buffers=places)

    def _encoding(self, item: Pass) -> tuple[Frame, Sequence[Slice]]:
        """Return a pass's block and its weights. The block's depth and the slices shape the encoded
        bytes, so passes that share weights take the least depth and smallest slices among them."""
        operation, work, block = item.operation, self._costs[item].work, self._costs[item].block
        key, channels = self._encoding_key(item), range(work.output[2])
        if key not in self._cuts:
            sharers = self._sharers[key]
            block = *block[:2], min(self._costs[other].block[2] for other in sharers)
            limits = [
                (_half(self._addresses.weight_buffers[other].length), most)
                for other in sharers
                if other in self._staged and (most := self._staged[other].slice_channels)
            ]
            cuts = limits and self._weights.fitting_slices(operation, work, block, *min(limits))
            width = self._widths.get(item, len(channels))
            evenly = [channels[at : at + width] for at in channels[::width]]
            self._cuts[key] = block[2], cuts or evenly
        depth, ranges = self._cuts[key]
        block = *block[:2], depth
        return block, [self._weights.encode(operation, work, block, part) for part in ranges]

    def _encoding_key(self, item: Pass) -> Hashable:
        cost = self._costs[item]
        return self._weights.key(item.operation, cost.work, cost.block), self._widths.get(item)

    def _add_stripe(self, stream: Stream, setup: _Setup, box: Box, is_first: bool) -> None:
        """Add a kernel for each slice of weights. A pass's first stripe also fills its buffer."""
        operation = setup.item.operation
        table, views = self._load_table(stream, operation), operation.operands(is_first)
        if operation.kind == "INDEXED_COPY":
            ends = (self._addresses.feature_map(v, Box.whole(v.shape)) for v in operation.reads)
            result = self._addresses.feature_map(operation.writes[0], box)
            stream.commands.append(IndexedCopy(next(ends), next(ends), result))
            stream.origins.append(KernelOrigin(setup.item, box))
            return
        if operation.weights is None:
            self._add_kernel(stream, setup, views, box, table)
            return
        name = self._tensors[operation.weights].name
        # Weights that several layers share are stored apart from each layer's scales.
        is_shared = self._tensors[operation.weights].data in self._shared_weights
        for number, part in enumerate(setup.slices):
            if setup.is_sliced and part.channels != box.channels:
                continue
            pieces = part.parts if is_shared else (b"".join(part.parts),)
            places = [self.pool.add(name, Purpose.WEIGHTS, piece) for piece in pieces]
            if setup.buffers:
                copies = _in_a_row(setup.buffers[number], pieces)
                if is_first:
                    stream.commands += map(Transfer, places, copies)
                places = copies
            if not is_shared:
                places = _in_a_row(places[0], part.parts)
            ranges = tuple(places[: len(part.scales)]), tuple(places[len(part.scales) :])
            self._add_kernel(
                stream, setup, views, box._replace(channels=part.channels), table, *ranges
            )

    def _add_kernel(
        self,
        stream: Stream,
        setup: _Setup,
        views: Sequence[View],
        box: Box,
        table: AddressRange | None,
        scales: tuple[AddressRange, ...] = (),
        weights: tuple[AddressRange, ...] = (),
    ) -> None:
        operation = setup.item.operation
        arithmetic = operation.arithmetic
        assert isinstance(arithmetic, Arithmetic)
        slide = stripe_slide(operation, box.rows.start, box.rows.stop)
        work = setup.work.part(len(box.rows), slide, len(box.channels))
        scalar = None
        may_hold = self._holds_scalars and work.is_elementwise
        if may_hold and views[1:] and views[1].is_scalar_in(self._tensors):
            scalar = int(self._tensors[views[1].tensor].values().flat[views[1].offset])
            views = views[:1]
        inputs = tuple(self._addresses.feature_map(v, input_box(operation, v, box)) for v in views)
        output = self._addresses.feature_map(operation.writes[0], box)
        parameters = weights, scales, table, scalar
        whole, top = Kernel(work, arithmetic, inputs, output, setup.block, *parameters), 0
        for kernel in self._encoder.runnable_parts(whole):
            if stream.last_kernel and self._encoder.may_overlap(stream.last_kernel, kernel):
                kernel = replace(kernel, block_dependency=self._max_block_dependency)
            rows = box.rows[top : (top := top + kernel.output.shape[0])]
            stream.commands.append(kernel)
            stream.origins.append(KernelOrigin(setup.item, box._replace(rows=rows)))
            stream.last_kernel = kernel

    def _load_table(self, stream: Stream, operation: Operation) -> AddressRange | None:
        """Copy the operation's table into the NPU unless it is there, and return its place."""
        if operation.table is None:
            if not self._encoder.keeps_tables:
                stream.tables = [None] * _SLOTS
            return None
        table = self._tensors[operation.table]
        source = self.pool.add(table.name, Purpose.TABLE, table.data or b"")
        count = source.length // TABLE_SLOT_BYTES

        def place(slot: int) -> AddressRange:
            address = self._encoder.table_address + slot * TABLE_SLOT_BYTES
            return AddressRange(INTERNAL, address, source.length)

        for slot in range(0, _SLOTS, count):
            if stream.tables[slot : slot + count] == [source] * count:
                return place(slot)
        slot = round_up(stream.next_slot, count) % _SLOTS
        stream.tables[slot : slot + count] = [source] * count
        stream.next_slot = slot + count
        stream.commands.append(Transfer(source, place(slot)))
        return place(slot)


def _in_a_row(place: AddressRange, pieces: Sequence[bytes]) -> list[AddressRange]:
    """Return the range of each piece, if they follow each other from the start of `place`."""
    ends = accumulate(map(len, pieces), initial=place.address)
    return [AddressRange(place.region, start, stop - start) for start, stop in pairwise(ends)]


def _half(size: int) -> int:
    """Return half the size of a weight buffer, rounded down to 16 bytes."""
    return size // 32 * 16
