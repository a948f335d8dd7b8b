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
from tflite_frontend.model.glue import Band

from ...lowering.arithmetic import Arithmetic
from ...records.placement import Purpose
from ...records.plan import KernelOrigin, Plan
from ...support.sizes import round_up
from ...target.blocks import BANK_BYTES, TABLE_BANKS, Work
from .addressing import Addresses
from .commands import SHRAM, AddressRange, Command, Kernel, Transfer
from .constants import ConstantPool
from .weights import Slice, WeightEncoder, encoding_key, shared_weights

_SLOT_BYTES = 256
_SLOTS = TABLE_BANKS * BANK_BYTES // _SLOT_BYTES


@dataclass
class Stream:
    """A `Stream` is the work of one call of the NPU. The driver resets the NPU before each."""

    commands: list[Command] = field(default_factory=list)
    origins: list[KernelOrigin] = field(default_factory=list)
    """Each kernel has one origin."""
    last_kernel: Kernel | None = None
    tables: list[AddressRange | None] = field(default_factory=lambda: [None] * _SLOTS)
    """Each table slot of SHRAM holds all or part of one of these constants."""
    next_slot: int = 0


@dataclass(frozen=True, slots=True)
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
    def __init__(self, plan: Plan, max_block_dependency: int) -> None:
        assert plan.performance is not None
        schedule, accelerator = plan.placement.schedule, plan.target.accelerator
        self.pool = ConstantPool()
        self._core = accelerator.core
        self._tensors = schedule.program.tensors
        self._staged = schedule.staged
        self._costs = {cost.source: cost for cost in plan.performance.passes}
        self._addresses = Addresses(plan.placement, self.pool)
        self._encoder = WeightEncoder(accelerator, self._tensors)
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
        depth, slices = self._encoding(item)
        setup = _Setup(item, work, (block[0], block[1], depth), item in self._widths, slices)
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

    def _encoding(self, item: Pass) -> tuple[int, Sequence[Slice]]:
        """Return the depth of a pass's blocks, and its weights. Both shape the encoded bytes, so
        passes that share weights take the least depth and the smallest slices of any of them."""
        operation, work = item.operation, self._costs[item].work
        key, channels = self._encoding_key(item), range(work.output[2])
        if key not in self._cuts:
            sharers = self._sharers[key]
            depth = min(self._costs[other].block[2] for other in sharers)
            limits = [
                (_half(self._addresses.weight_buffers[other].length), most)
                for other in sharers
                if other in self._staged and (most := self._staged[other].slice_channels)
            ]
            cuts = limits and self._encoder.fitting_slices(operation, work, depth, *min(limits))
            width = self._widths.get(item, len(channels))
            self._cuts[key] = depth, cuts or [channels[at : at + width] for at in channels[::width]]
        depth, ranges = self._cuts[key]
        return depth, [self._encoder.encode(operation, work, depth, part) for part in ranges]

    def _encoding_key(self, item: Pass) -> Hashable:
        key = encoding_key(item.operation, self._costs[item].work, self._tensors)
        return key, self._widths.get(item)

    def _add_stripe(self, stream: Stream, setup: _Setup, box: Box, is_first: bool) -> None:
        """Add a kernel for each slice of weights. A pass's first stripe also fills its buffer."""
        operation = setup.item.operation
        slot, views = self._load_table(stream, operation), operation.operands(is_first)
        if operation.weights is None:
            channels = box.channels if setup.is_sliced else range(setup.work.output[2])
            self._add_kernel(stream, setup, views, box._replace(channels=channels), slot)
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
            ranges = tuple(places[::2]), tuple(places[1::2])
            self._add_kernel(
                stream, setup, views, box._replace(channels=part.channels), slot, *ranges
            )

    def _add_kernel(
        self,
        stream: Stream,
        setup: _Setup,
        views: Sequence[View],
        box: Box,
        slot: int | None,
        scales: tuple[AddressRange, ...] = (),
        weights: tuple[AddressRange, ...] = (),
    ) -> None:
        operation = setup.item.operation
        arithmetic = operation.arithmetic
        assert isinstance(arithmetic, Arithmetic)
        slide = stripe_slide(operation, box.rows.start, box.rows.stop)
        work = setup.work.part(len(box.rows), slide, len(box.channels))
        inputs = tuple(self._addresses.feature_map(v, input_box(operation, v, box)) for v in views)
        output = self._addresses.feature_map(operation.writes[0], box)
        kernel = Kernel(work, arithmetic, inputs, output, setup.block, weights, scales, slot)
        if stream.last_kernel and self._may_overlap(stream.last_kernel, kernel):
            kernel = replace(kernel, block_dependency=self._max_block_dependency)
        stream.commands.append(kernel)
        stream.origins.append(KernelOrigin(setup.item, box))
        stream.last_kernel = kernel

    def _may_overlap(self, before: Kernel, kernel: Kernel) -> bool:
        """Return whether two kernels are wholly independent, so that they may run at once."""
        follows_table = before.table_slot is not None and kernel.table_slot is None
        if follows_table and not self._core.keeps_tables:
            return False
        return not (before.writes_over(kernel) or kernel.writes_over(before))

    def _load_table(self, stream: Stream, operation: Operation) -> int | None:
        """Copy the operation's table to SHRAM unless it is there, and return its first slot."""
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
        stream.commands.append(Transfer(source, AddressRange(SHRAM, address, source.length)))
        return slot


def _in_a_row(place: AddressRange, pieces: Sequence[bytes]) -> list[AddressRange]:
    """Return the range of each piece, if they follow each other from the start of `place`."""
    ends = accumulate(map(len, pieces), initial=place.address)
    return [AddressRange(place.region, start, stop - start) for start, stop in pairwise(ends)]


def _half(size: int) -> int:
    """Return half the size of a weight buffer, rounded down to 16 bytes."""
    return size // 32 * 16
