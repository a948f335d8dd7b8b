"""A kernel as the cost model sees it, and the bytes that its blocks fetch.

`block` is a frame, or three arrays of sizes that broadcast to a grid of candidates.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np

from tflite_frontend.ir.operations import Frame, Slide

from ..blocks import FILTER_PIECE, Work
from ..memory import Area, Layout


class Pattern(Enum):
    CONTIGUOUS = "contiguous"
    BROADCAST = "broadcast"  # Each element serves many outputs of an elementwise kernel.
    STRIDED = "strided"  # It steps over some columns or channels.

    @classmethod
    def of(cls, broadcast: tuple[bool, ...], is_dense: bool) -> Pattern:
        return cls.BROADCAST if any(broadcast) else cls.CONTIGUOUS if is_dense else cls.STRIDED


@dataclass(frozen=True, slots=True)
class Access:
    """A feature map of a kernel."""

    area: Area
    item_bytes: int
    layout: Layout = Layout.NHWC
    pattern: Pattern = Pattern.CONTIGUOUS
    broadcast: tuple[bool, ...] = (False, False, False)
    """Whether it has one row, one column or one channel where the output has more."""


@dataclass(frozen=True, slots=True)
class KernelJob:
    """One kernel. The window of `work` has the padding that this kernel itself reaches."""

    work: Work
    inputs: tuple[Access, ...]
    output: Access
    weight_area: Area | None = None
    weight_bytes: int = 0
    """Encoded, with the scale records."""

    def written(self) -> int:
        rows, columns, channels = self.work.output
        return rows * columns * channels * self.output.item_bytes

    def fetched(self, source: Access, block: Any) -> Any:
        """The bytes of an input, each counted as often as a block fetches it."""
        work, window = self.work, self.work.window
        counts = work.block_counts(block)
        total = source.item_bytes
        for axis, slide in enumerate((window.rows, window.columns)):
            if source.broadcast[axis]:
                total = total * counts[axis]
            else:
                total = total * _along(work.output[axis], block[axis], slide, bool(window.upscale))
        if work.mixes_channels:
            return total * counts[2] * work.input_depth
        return total * (counts[2] if source.broadcast[2] else work.output[2])


def _along(outputs: int, sizes: Any, slide: Slide, is_upscaled: bool) -> Any:
    if isinstance(sizes, int):
        return _lines(outputs, sizes, slide, is_upscaled)
    lines = [_lines(outputs, size, slide, is_upscaled) for size in sizes.ravel().tolist()]
    return np.array(lines).reshape(sizes.shape)


@lru_cache(maxsize=1 << 14)
def _lines(outputs: int, size: int, slide: Slide, is_upscaled: bool) -> int:
    """The rows or columns that blocks of that size fetch. A long filter goes piece by piece."""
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


def broadcast_axes(shape: Frame, work: Work) -> tuple[bool, ...]:
    pairs = zip(shape, work.output, strict=True)
    return tuple(work.is_elementwise and size < outputs for size, outputs in pairs)
