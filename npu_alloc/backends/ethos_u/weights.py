"""This module encodes weights and scales, in slices of output channels that fit a buffer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from tflite_frontend.ir.operations import Frame, Operation
from tflite_frontend.ir.program import Program
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Tensor

from ...target.memory import BRICK_CHANNELS
from ...target.work import Work
from .constants import padded
from .encoder import Encoder


@frozen
class Slice:
    """A `Slice` encodes some output channels, as one or more streams of scales and of weights."""

    channels: range
    scales: tuple[bytes, ...]
    weights: tuple[bytes, ...]

    @property
    def parts(self) -> tuple[bytes, ...]:
        return self.scales + self.weights

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))


class WeightEncoder:
    def __init__(self, encoder: Encoder, tensors: Sequence[Tensor]) -> None:
        self._encoder = encoder
        self._tensors = tensors
        self._cache: dict[Hashable, tuple[bytes, ...]] = {}

    def fitting_slices(
        self, operation: Operation, work: Work, block: Frame, limit: int, depth: int
    ) -> list[range] | None:
        """Return slices of `depth` channels, or of fewer where those take over `limit` bytes.

        Return None if even one brick of channels is too large, as the plan's size is an estimate.
        """

        def fitting(part: range) -> Iterator[Slice]:
            encoded = self.encode(operation, work, block, part)
            if encoded.size <= limit or len(part) <= BRICK_CHANNELS:
                yield encoded
            else:
                middle = -(-len(part) // (2 * BRICK_CHANNELS)) * BRICK_CHANNELS
                yield from (*fitting(part[:middle]), *fitting(part[middle:]))

        channels = range(work.output[2])
        slices = [part for at in channels[::depth] for part in fitting(channels[at : at + depth])]
        do_fit = all(part.size <= limit for part in slices)
        return [part.channels for part in slices] if do_fit else None

    def encode(self, operation: Operation, work: Work, block: Frame, channels: range) -> Slice:
        assert operation.weights is not None and operation.scales is not None
        some, key = slice(channels.start, channels.stop), self.key(operation, work, block)
        if (key := (key, block[2], channels)) not in self._cache:
            values = self._tensors[operation.weights].values()[some]
            self._cache[key] = tuple(map(padded, self._encoder.weight_streams(values, work, block)))
        records = self._tensors[operation.scales].values()[some]
        scales = self._encoder.scale_streams(records, work, block)
        return Slice(channels, tuple(map(padded, scales)), self._cache[key])

    def key(self, operation: Operation, work: Work, block: Frame) -> Hashable:
        """Return all that encoded weights depend on, but for the block's depth and the slices."""
        assert operation.weights is not None
        weights, window = self._tensors[operation.weights], work.window
        order = work.kind, work.input_bits, work.part_kernel_first
        dilations = window.rows.dilation, window.columns.dilation
        return weights.data, weights.shape, order, dilations, self._encoder.weight_key(work, block)


def shared_weights(program: Program) -> set[bytes | None]:
    """Return the values of the weights that passes use with more than one set of scales."""
    tensors, operations = program.tensors, (item.operation for item in program.passes)
    uses = {
        (tensors[one.weights].data, tensors[one.scales].data)
        for one in operations
        if one.weights is not None and one.scales is not None
    }
    return {data for data, count in Counter(data for data, _ in uses).items() if count > 1}
