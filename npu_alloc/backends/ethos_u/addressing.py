"""This module turns the plan's offsets into the addresses of a command stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tflite_frontend.ir.operations import Box, View, frame_of
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.storage import Turn, moves_between
from tflite_frontend.model.glue import Band
from tflite_frontend.model.graph import DataType

from ...records.placement import Placement, Purpose, Slot
from ...support.sizes import round_up
from ...target.memory import BRICK_CHANNELS, Layout, MemoryType
from ...target.storage import storage_bytes
from .commands import ARENA, CACHE, CONSTANTS, FIRST_EXTERNAL, AddressRange, FeatureMap, Transfer
from .constants import ConstantPool

_REGIONS = {MemoryType.SCRATCH: ARENA, MemoryType.SCRATCH_FAST: CACHE}


class Addresses:
    def __init__(self, placement: Placement, pool: ConstantPool) -> None:
        self._tensors = placement.schedule.program.tensors
        self._pool = pool
        self._places: dict[int, tuple[int, int, Slot]] = {}
        self._turns: dict[int, Turn] = {}
        self.weight_buffers: dict[Pass, AddressRange] = {}
        for region in placement.regions:
            ranges = region.ranges
            if (number := _REGIONS.get(ranges.memory_type)) is None:
                continue
            for tensor, slot in ranges.slots.items():
                self._places[tensor] = number, region.offsets[slot.buffer] + slot.offset, slot
            for item, index in ranges.weight_buffers.items():
                size = ranges.problem.buffers[index].size
                self.weight_buffers[item] = AddressRange(number, region.offsets[index], size)

    def bind(self, external: Sequence[int]) -> None:
        """Give the application's own tensors the regions that they have in the next stream."""
        for region, tensor in enumerate(external, FIRST_EXTERNAL):
            self._places[tensor] = region, 0, Slot(0)

    def band(self, view: View, box: Box) -> Band:
        offset = self.feature_map(view, box).tiles[0][0] if box.rows else 0
        return Band(offset, box.rows.start, len(box.rows))

    def turn(self, turn: Turn) -> Iterator[Transfer]:
        """Yield the copies that save a halo. Later addresses take its rows to lie there."""
        region, base, slot = self._places[turn.tensor]
        assert slot.part
        row = storage_bytes(self._tensors[turn.tensor], slot.layout, slot.part._replace(rows=1), 1)
        store, old = base + slot.halo_offset, self._turns.get(turn.tensor)
        self._turns[turn.tensor] = turn
        for move in moves_between(old, turn) if old and turn.before else ():
            source = (store if move.is_from_store else base) + move.source * row
            places = source, store + move.destination * row
            yield Transfer(*(AddressRange(region, at, move.rows * row) for at in places))

    def feature_map(self, view: View, box: Box) -> FeatureMap:
        """Return a box of a view that starts in its first column."""
        tensor = self._tensors[view.tensor]
        if tensor.is_constant:
            stored = self._pool.add(tensor.name, Purpose.CONSTANT, tensor.data or b"")
            region, base, slot = CONSTANTS, stored.address, Slot(0)
        else:
            region, base, slot = self._places[view.tensor]
        size, frame, layout = tensor.dtype.bits // 8, frame_of(tensor.shape), slot.layout
        shape, top, channel = box.shape, box.rows.start, box.channels.start
        if slot.part and slot.part.channels < frame[2]:  # The buffer holds just this slice.
            frame = frame[0], frame[1], slot.part.channels
            view, channel = View.whole(view.tensor, frame), 0
        if layout is Layout.NHWC:
            row_bytes = frame[1] * frame[2] * size
            strides = view.row_stride * size, view.column_stride * size, size
            base += (view.offset + channel) * size
        else:
            start = view.corner_in(frame)
            assert start is not None
            pixel = BRICK_CHANNELS * size
            row_bytes = frame[1] * round_up(frame[2], BRICK_CHANNELS) * size
            strides = row_bytes, pixel, frame[1] * pixel
            brick = (start[2] + channel) // BRICK_CHANNELS
            base += start[0] * row_bytes + start[1] * strides[1] + brick * strides[2]
        tiles = [(base + top * strides[0], shape[0])]
        if slot.part:
            rows = view.rows_in(frame)
            assert rows is not None
            strides = rows.step * row_bytes, *strides[1:]
            base -= rows.start * row_bytes
            rows = rows[top:][: shape[0]]
            if slot.part.halo:
                turn = self._turns[view.tensor]
                tiles = _halo_tiles(base, base + slot.halo_offset, row_bytes, turn, rows)
            else:
                tiles = _rolling_tiles(base, row_bytes, slot.part.rows, rows)
        if tensor.dtype is DataType.INT64:  # Its two halves are channels.
            return FeatureMap(region, DataType.INT32, layout, shape, (*strides[:2], 4), (*tiles,))
        return FeatureMap(region, tensor.dtype, layout, shape, strides, tuple(tiles))


def _rolling_tiles(base: int, row_bytes: int, height: int, rows: range) -> list[tuple[int, int]]:
    """Return the address and count of `rows` up to the end of a rolling buffer of `height` rows,
    and then of any that wrap to its start."""
    fitting = len(range(rows.start % height, height, rows.step))
    parts = rows[:fitting], rows[fitting:]
    return [(base + part.start % height * row_bytes, len(part)) for part in parts if part]


def _halo_tiles(
    work: int, store: int, row_bytes: int, turn: Turn, rows: range
) -> list[tuple[int, int]]:
    """Return the address and count of the `rows` in the halo store, and of those in the work
    buffer, the upper rows first."""
    upper, lower = (store, turn.kept), (work, turn.body)
    if turn.kept.start > turn.body.start:
        upper, lower = lower, upper
    count = len(range(rows.start, upper[1].stop, rows.step))
    tiles = (*upper, rows[:count]), (*lower, rows[count:])
    return [
        (at + (part[0] - held.start) * row_bytes, len(part)) for at, held, part in tiles if part
    ]
