"""This module describes a kernel for the cost model, and counts the bytes that its blocks fetch.

`block` is a frame, or three arrays of sizes that broadcast to a grid of blocks.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tflite_frontend.ir.operations import Frame, Slide
from tflite_frontend.model.keys import KeyEnum

from ..memory import Area, Layout
from ..work import FILTER_PIECE, Work


class Pattern(KeyEnum):
    CONTIGUOUS = "contiguous"
    BROADCAST = "broadcast"  # Each element serves many outputs of an elementwise kernel.
    STRIDED = "strided"  # The kernel skips some columns or channels.

    @classmethod
    def of(cls, broadcast: tuple[bool, ...], is_dense: bool) -> Pattern:
        return cls.BROADCAST if any(broadcast) else cls.CONTIGUOUS if is_dense else cls.STRIDED


class Access(NamedTuple):
    """An `Access` says how a kernel reads or writes one feature map."""

    area: Area
    item_bytes: int
    """This is 0 for an operand that stays inside the NPU, such as a scalar in a register."""
    layout: Layout = Layout.NHWC
    pattern: Pattern = Pattern.CONTIGUOUS
    broadcast: tuple[bool, ...] = (False, False, False)
    """Each flag says that the map has one row, column or channel where the output has more."""


class KernelJob(NamedTuple):
    """A `KernelJob` is one kernel. Its window has only the padding that this kernel reaches."""

    work: Work
    inputs: tuple[Access, ...]
    output: Access
    weight_area: Area | None = None
    weight_bytes: int = 0
    """This is the size of the encoded weights, with their scale records."""

    def written(self) -> int:
        rows, columns, channels = self.work.output
        return rows * columns * channels * self.output.item_bytes

    def fetched(self, source: Access, block: Any) -> Any:
        """Return the bytes read from an input, each counted as often as a block fetches it."""
        work, window = self.work, self.work.window
        counts, total, upscale = work.block_counts(block), source.item_bytes, window.upscale
        for axis, slide in enumerate((window.rows, window.columns)):
            if source.broadcast[axis]:
                total = total * counts[axis]
            elif upscale and window.resamples:  # Neighbouring blocks share a row or a column.
                total = total * (work.output[axis] * slide.stride // slide.size + counts[axis])
            else:
                total = total * _along(work.output[axis], block[axis], slide, bool(upscale))
        if work.mixes_channels:
            # A second matrix has a line for each output channel, and is read as weights are.
            return total * (work.output[2] if source.broadcast[0] else counts[2]) * work.input_depth
        return total * (counts[2] if source.broadcast[2] else work.output[2])


def _along(outputs: int, sizes: Any, slide: Slide, is_upscaled: bool) -> Any:
    """Return `_lines` for one block size, or for each in an array of them."""
    if slide.size == slide.stride == 1 and not (slide.pad_before or slide.pad_after or is_upscaled):
        return outputs
    if isinstance(sizes, int):
        return _lines(outputs, sizes, slide, is_upscaled)
    lines = [_lines(outputs, size, slide, is_upscaled) for size in sizes.ravel().tolist()]
    return np.array(lines).reshape(sizes.shape)


@lru_cache(maxsize=1 << 14)
def _lines(outputs: int, size: int, slide: Slide, is_upscaled: bool) -> int:
    """Count the input rows or columns that blocks of that size fetch, filter piece by piece."""
    factor, taps = 1 + is_upscaled, FILTER_PIECE // slide.dilation
    inputs = -(-slide.inputs(outputs) // factor)

    def of_block(number: int) -> int:
        start, last = number * size, min(number * size + size, outputs) - 1
        lines = 0
        for tap in range(0, slide.size, taps):
            last_tap = min(tap + taps, slide.size) - 1
            low = start * slide.stride + tap * slide.dilation - slide.pad_before
            high = last * slide.stride + last_tap * slide.dilation - slide.pad_before
            lines += max(min(high // factor + 1, inputs) - max(low, 0) // factor, 0)
        return lines

    # Only the blocks near an edge differ from each other.
    blocks, edge = -(-outputs // size), max(slide.pad_before, slide.pad_after) // size + 2
    if blocks <= 2 * edge:
        return sum(map(of_block, range(blocks)))
    edges = sum(of_block(n) + of_block(blocks - 1 - n) for n in range(edge))
    return edges + (blocks - 2 * edge) * of_block(edge)


def broadcast_axes(shape: Frame, work: Work, is_second: bool) -> tuple[bool, ...]:
    """Return whether an input of that shape is broadcast along rows, columns and channels."""
    if is_second and not work.is_elementwise:  # It is a matrix, or a list of indices.
        return (True, True, False) if work.mixes_channels else (False, False, True)
    pairs = zip(shape, work.output, strict=True)
    return tuple(work.is_elementwise and size < outputs for size, outputs in pairs)
