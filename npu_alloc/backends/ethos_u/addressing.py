"""Where the plan has put each tensor, in the terms of a command stream."""

from __future__ import annotations

from tflite_frontend.operations import Frame, View, frame_of
from tflite_frontend.passes import Pass

from ...records import Placement, Purpose, Slot
from ...sizes import round_up
from ...target.memory import BRICK_CHANNELS, Layout, MemoryType
from .commands import ARENA, CACHE, CONSTANTS, FeatureMap, Span
from .constants import ConstantPool

_REGIONS = {MemoryType.SCRATCH: ARENA, MemoryType.SCRATCH_FAST: CACHE}


class Addresses:
    def __init__(self, placement: Placement, pool: ConstantPool) -> None:
        self._tensors = placement.schedule.program.tensors
        self._pool = pool
        self._homes: dict[int, tuple[int, int, Slot]] = {}
        self.weight_buffers: dict[Pass, Span] = {}
        for region in placement.regions:
            ranges = region.ranges
            if (number := _REGIONS.get(ranges.memory_type)) is None:
                continue
            for tensor, slot in ranges.slots.items():
                self._homes[tensor] = number, region.offsets[slot.buffer] + slot.offset, slot
            for item, index in ranges.weight_buffers.items():
                size = ranges.problem.buffers[index].size
                self.weight_buffers[item] = Span(number, region.offsets[index], size)

    def feature_map(self, view: View, corner: tuple[int, int], shape: Frame) -> FeatureMap:
        """The part of a view that starts at some row and channel, and has that shape."""
        tensor = self._tensors[view.tensor]
        if tensor.is_constant:
            stored = self._pool.add(tensor.name, Purpose.CONSTANT, tensor.data or b"")
            region, base, layout, held = CONSTANTS, stored.address, Layout.NHWC, None
        else:
            region, base, slot = self._homes[view.tensor]
            layout, held = slot.layout, slot.rolling_rows
        size, (top, channel) = tensor.dtype.bits // 8, corner
        if layout is Layout.NHWC:
            strides = view.row_stride * size, view.column_stride * size, size
            base += (view.offset + channel) * size
        else:
            frame = frame_of(tensor.shape)
            start = view.corner_in(frame)
            assert start is not None
            pixel = BRICK_CHANNELS * size
            strides = frame[1] * round_up(frame[2], BRICK_CHANNELS) * size, pixel, frame[1] * pixel
            brick = (start[2] + channel) // BRICK_CHANNELS
            base += start[0] * strides[0] + start[1] * strides[1] + brick * strides[2]
        slot_of_top = top % held if held else top
        rows = min(shape[0], held - slot_of_top) if held else shape[0]
        tiles = [(base + slot_of_top * strides[0], rows)]
        if rows < shape[0]:
            tiles.append((base, shape[0] - rows))
        return FeatureMap(region, tensor.dtype, layout, shape, strides, tuple(tiles))
