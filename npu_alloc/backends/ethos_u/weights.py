"""Encodes a convolution's weights and scales, in slices of output channels that fit a buffer."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Operation
from tflite_frontend.model.graph import Tensor

from ...records.placement import Purpose
from ...target.accelerators import Accelerator
from ...target.blocks import Work
from ...target.memory import BRICK_CHANNELS
from . import vela
from .commands import AddressRange
from .constants import ConstantPool, padded


@dataclass(frozen=True, slots=True)
class Slice:
    """Some output channels: for each core their scale records, then their weights."""

    channels: range
    parts: tuple[bytes, ...]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def store(self, pool: ConstantPool, name: str) -> AddressRange:
        return pool.add(name, Purpose.WEIGHTS, b"".join(self.parts))

    def spans(
        self, start: AddressRange
    ) -> tuple[tuple[AddressRange, ...], tuple[AddressRange, ...]]:
        """The scales and the weights, if the slice lies at `start`."""
        spans, address = [], start.address
        for part in self.parts:
            spans.append(AddressRange(start.region, address, len(part)))
            address += len(part)
        return tuple(spans[::2]), tuple(spans[1::2])


class WeightEncoder:
    def __init__(self, accelerator: Accelerator, tensors: Sequence[Tensor]) -> None:
        self._accelerator = accelerator
        self._tensors = tensors
        self._known: dict[Hashable, Slice] = {}

    def whole(self, operation: Operation, work: Work, block_depth: int) -> Slice:
        return self._slice(operation, work, block_depth, range(work.output[2]))

    def sliced(
        self, operation: Operation, work: Work, block_depth: int, depth: int, room: int
    ) -> list[Slice] | None:
        """Slices of `depth` channels, or of fewer where those take over `room` bytes.

        None if even one brick of channels is too large, because the plan's size is an estimate.
        """

        def fitting(part: range) -> Iterator[Slice]:
            encoded = self._slice(operation, work, block_depth, part)
            if encoded.size <= room or len(part) <= BRICK_CHANNELS:
                yield encoded
            else:
                middle = -(-len(part) // (2 * BRICK_CHANNELS)) * BRICK_CHANNELS
                yield from (*fitting(part[:middle]), *fitting(part[middle:]))

        channels = range(work.output[2])
        slices = [part for at in channels[::depth] for part in fitting(channels[at : at + depth])]
        return slices if all(part.size <= room for part in slices) else None

    def _slice(self, operation: Operation, work: Work, block_depth: int, channels: range) -> Slice:
        """Cores take the channels in turn, and share a block's depth."""
        assert operation.weights is not None and operation.scales is not None
        key = operation.weights, operation.scales, block_depth, channels
        if key not in self._known:
            cores, parts = self._accelerator.cores, []
            for core in range(min(cores, len(channels))):
                own = slice(channels.start + core, channels.stop, cores)
                weights = self._tensors[operation.weights].values()[own]
                parts += [
                    _scale_records(self._tensors[operation.scales].values()[own]),
                    vela.encode_weights(self._accelerator, weights, work, block_depth // cores),
                ]
            self._known[key] = Slice(channels, tuple(map(padded, parts)))
        return self._known[key]


def half_of(room: int) -> int:
    return room // 32 * 16


def _scale_records(records: NDArray[np.int64]) -> bytes:
    """A 40-bit bias, a 32-bit multiplier and a shift for each channel."""
    fields = np.ascontiguousarray(records, "<i8").view(np.uint8).reshape(-1, 3, 8)
    return np.hstack([fields[:, 0, :5], fields[:, 1, :4], fields[:, 2, :1]]).tobytes()
