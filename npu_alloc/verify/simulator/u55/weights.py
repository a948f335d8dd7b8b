"""This module turns a U55's weight and scale streams back into arrays."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from ....support.errors import VerificationError
from ..kernels import DecodedKernel, Integers
from ..weights import decompressed, filter_shape

_GROUP = 8
_RECORD_BYTES = 10


def read_weights(kernel: DecodedKernel, streams: Sequence[bytes]) -> NDArray[np.int16]:
    """Each core has a stream, and the cores take the output channels in turn."""
    weights, cores = np.zeros(filter_shape(kernel), np.int16), len(streams)
    for core, stream in enumerate(streams):
        block = len(range(core, kernel.block[2], cores))
        _unpack(decompressed(stream), weights[core::cores], kernel, block)
    return weights


def scale_records(streams: Sequence[bytes], channels: int) -> tuple[Integers, Integers, Integers]:
    """Return each channel's bias, multiplier and shift."""
    fields = np.zeros((channels, _RECORD_BYTES), np.int64)
    for core, stream in enumerate(streams):
        share = fields[core :: len(streams)]
        if len(stream) < share.size:
            raise VerificationError("scales", f"{len(stream)} B cannot hold {len(share)} records")
        share[:] = np.frombuffer(stream, np.uint8, share.size).reshape(share.shape)
    places = 1 << 8 * np.arange(5)
    bias = fields[:, :5] @ places
    return bias - (bias >> 39 << 40), fields[:, 5:9] @ places[:4], fields[:, 9] & 63


def _unpack(
    values: NDArray[np.int16], weights: NDArray[np.int16], kernel: DecodedKernel, block: int
) -> None:
    """Fill `weights` from `values` in the hardware's order. Padding must be zero."""
    channels, height, width, depth = weights.shape
    lanes = kernel.microblock[2]
    is_depthwise, by_parts = kernel.kind == "depthwise", kernel.is_part_kernel_first
    tap_multiple = 4 if is_depthwise else 4 // kernel.inputs[0].dtype.itemsize if by_parts else 1
    step = 1 if is_depthwise else kernel.depth_at_once
    down, across = kernel.rows.taps_at_once, kernel.columns.taps_at_once
    at = 0
    corners = range(0, height, down), range(0, width, across)
    for first, c, y, x in product(range(0, channels, block), range(0, depth, step), *corners):
        piece = weights[first : first + block, y : y + down, x : x + across, c : c + step]
        outputs, rows, columns, inputs = piece.shape
        units = -(-outputs // lanes)
        taps = rows * columns + -(rows * columns) % tap_multiple
        # `axes` says where the stored shape has its units, lanes, taps, groups and group members.
        if is_depthwise:
            stored, axes = (units, taps, lanes, 1, 1), (0, 2, 1, 3, 4)
        elif by_parts:
            stored, axes = (-(-inputs // _GROUP), units, taps, lanes, _GROUP), (1, 3, 2, 0, 4)
        else:
            stored, axes = (units, taps, step // _GROUP, lanes, _GROUP), (0, 3, 1, 2, 4)
        count = int(np.prod(stored))
        if at + count > len(values):
            raise VerificationError("weights", f"{len(values)} values are too few for the filter")
        padded = values[at : at + count].reshape(stored).transpose(axes)
        padded = padded.reshape(units * lanes, taps, -1)
        piece[...] = padded[:outputs, : rows * columns, :inputs].reshape(piece.shape)
        at += count
        real = padded[: channels - first, : rows * columns, :inputs]
        if np.count_nonzero(padded) != np.count_nonzero(real):
            raise VerificationError("weights", "they are not in the order that the kernel reads")
    if values[at:].any():
        raise VerificationError("weights", f"{len(values)} values are too many for the filter")
