"""This module turns a U85's weight and scale streams back into arrays, in every format.

It works out the output channel, the tap and the input channel of each place in a stream.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ....support.errors import VerificationError
from ..kernels import DecodedKernel, Integers
from ..weights import decompressed, filter_shape
from .blocks import Geometry

_RECORD_BYTES = 10
_HEADER_BYTES = 32
_BLANK = -1
_Places = tuple[Integers, Integers, Integers]


def read_weights(
    kernel: DecodedKernel, streams: Sequence[bytes], geometry: Geometry
) -> NDArray[np.int16]:
    order = _Order(kernel, geometry)
    if kernel.registers.bits("WEIGHT_FORMAT", 0):
        # The fast format has one stream, in which the decoders' lists take turns.
        values, turn = _fast_values(streams[0]), order.round_places // geometry.streams
        values = np.append(values, np.zeros(-len(values) % order.round_places, np.int16))
        lists = [part.ravel() for part in values.reshape(-1, geometry.streams, turn).swapaxes(0, 1)]
        is_tail_zero = False  # Its last bits may stand for any weight.
    else:
        lists, is_tail_zero = list(map(decompressed, streams)), True
    channels, height, width, depth = filter_shape(kernel)
    weights = np.zeros((channels, height * width, depth), np.int16)
    for number, values in enumerate(lists):
        at = 0
        for outputs, taps, inputs in order.places(number):
            is_real = (outputs < channels) & (taps != _BLANK) & (inputs < depth)
            if len(part := values[at : (at := at + is_real.size)]) < is_real.size:
                raise VerificationError(
                    "weights", f"{len(values)} values are too few for the filter"
                )
            part = part.reshape(is_real.shape)
            if part[~is_real].any():
                raise VerificationError(
                    "weights", "they are not in the order that the kernel reads"
                )
            places = (np.broadcast_to(n, is_real.shape)[is_real] for n in (outputs, taps, inputs))
            weights[tuple(places)] = part[is_real]
        if is_tail_zero and values[at:].any():
            raise VerificationError("weights", f"{len(values)} values are too many for the filter")
    if order.is_sparse:
        fours = np.pad(weights, [(0, 0), (0, 0), (0, -depth % 4)]).reshape(-1, 4)
        if np.count_nonzero(fours, axis=1).max() > 2:
            raise VerificationError("weights", "they are said to be sparse, but are not")
    return weights.reshape(channels, height, width, depth)


class _Order:
    def __init__(self, kernel: DecodedKernel, geometry: Geometry) -> None:
        self._kernel, self._streams = kernel, geometry.streams
        self.is_sparse = bool(kernel.registers.bits("WEIGHT_FORMAT", 4))
        is_wide = kernel.inputs[0].dtype.itemsize == 2
        self._slice = self._run = kernel.depth_at_once
        """A slice of the input's channels is taken in runs, each with all the taps of a piece."""
        self._group, self._round, self._blanks = 16 if self.is_sparse else 8, 1, 0
        if kernel.kind == "depthwise":
            self._slice = self._run = self._group = 1
            self._round, self._blanks = 10, 6
            if geometry.macs <= 512:
                self._blanks = 2 if is_wide or geometry.macs == 512 else 0
        elif kernel.is_part_kernel_first:
            self._round = 10 if is_wide or self.is_sparse else 5
            self._run = 8 if is_wide and not self.is_sparse else self._slice
        self.round_places = kernel.microblock[2] * self._run * self._round

    def places(self, stream: int) -> Iterator[_Places]:
        """Yield arrays of output channels, taps and input channels, which broadcast together."""
        (channels, *_, depth), lanes = filter_shape(self._kernel), self._kernel.microblock[2]
        own = np.array([lane for lane in range(lanes) if lane // 4 % self._streams == stream])
        inputs = np.arange(self._run).reshape(-1, 1, self._group)
        pieces = [np.array(taps)[:, None, None, None] for taps in self._pieces()]
        starts, block = list(range(0, depth, self._slice)), self._kernel.block[2]
        for first in range(0, channels, block):
            corners = np.arange(first, min(first + block, channels), lanes)
            outputs = corners[:, None, None, None, None] + own[:, None]
            for start in starts:
                for taps in pieces:
                    for run in range(start, min(start + self._slice, depth), self._run):
                        yield outputs, taps, inputs + run
            starts.reverse()

    def _pieces(self) -> Iterator[list[int]]:
        kernel = self._kernel
        rows, columns = kernel.rows, kernel.columns
        is_strided = kernel.kind == "depthwise" or kernel.is_part_kernel_first
        down, across = (rows.stride, columns.stride) if is_strided else (1, 1)

        def rank(place: tuple[int, int]) -> tuple[int, ...]:
            (line, phase), x = divmod(place[0], down), place[1]
            return phase, x % across, line, -x if line % 2 else x

        for left in range(0, columns.taps, columns.taps_at_once):
            for top in range(0, rows.taps, rows.taps_at_once):
                height = min(rows.taps - top, rows.taps_at_once)
                width = min(columns.taps - left, columns.taps_at_once)
                places = sorted(((y, x) for y in range(height) for x in range(width)), key=rank)
                taps: list[int] = []
                for count in range(1, len(places) + -len(places) % self._round + 1):
                    y, x = places[min(count, len(places)) - 1]
                    is_real = count <= len(places)
                    taps.append((top + y) * columns.taps + left + x if is_real else _BLANK)
                    taps += [_BLANK] * self._blanks * (count % self._round == 0)
                yield taps


def _fast_values(stream: bytes) -> NDArray[np.int16]:
    """Decode the fast format: a header, and then plain bytes or indices into its palette."""
    header = int.from_bytes(stream[:_HEADER_BYTES], "little")
    body = np.frombuffer(stream[_HEADER_BYTES:], np.uint8)
    if header & 1:
        offset = np.array(header >> 104 & 0xFF, np.uint8).view(np.int8)
        return np.asarray(body.view(np.int8).astype(np.int16) - offset)
    folded = np.array([header >> 112 + 9 * n & 0x1FF for n in range(16)], np.int16)
    palette, bits = np.where(folded & 1, -1, 1) * (folded >> 1), 2 if header & 2 else 4
    indices = body[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1
    return np.asarray(palette[indices.ravel()], np.int16)


def scale_records(kernel: DecodedKernel, stream: bytes) -> tuple[Integers, Integers, Integers]:
    """Return each channel's bias, multiplier and shift. Wide sums have a longer bias."""
    channels = kernel.output.shape[2]
    count = channels + -channels % max(kernel.microblock[2], 16)
    if len(stream) < count * _RECORD_BYTES:
        raise VerificationError("scales", f"{len(stream)} B cannot hold {count} records")
    records = np.frombuffer(stream, [("both", "<i8"), ("shift", "<u2")], channels)
    spare = 16 if kernel.registers.bits("ACC_FORMAT", 0) else 32
    if (records["both"] < 0).any() or (records["shift"] > 63).any():
        raise VerificationError("scales", "a multiplier or a shift has too many bits")
    both = records["both"].astype(np.int64)
    return both << spare >> spare, both >> 64 - spare, records["shift"].astype(np.int64)
