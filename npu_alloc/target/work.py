"""This module reduces an operation to what its block, its weights' order and its cycles depend on.

The NPU makes an operation's output in blocks. Weights are fetched again for each block position in
rows and columns, and the input for each position in channels.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tflite_frontend.ir.operations import Frame, KernelWindow, Operation, Slide
from tflite_frontend.model.graph import Tensor
from tflite_frontend.model.operators import traits

MAX_BLOCK_DEPENDENCY = 3
FILTER_PIECE = 8  # The NPU takes a longer filter in pieces of this many rows or columns.
SHORT_MULTIPLIER_BITS = 15
_RUN_AXES = {"MATRIX_PRODUCT": (1, 0, 2), "TRANSPOSING_COPY": (0, 2, 1)}


class Work(NamedTuple):
    kind: str
    output: Frame
    input_depth: int
    input_bits: int
    window: KernelWindow
    has_table: bool
    part_kernel_first: bool = False
    """If set, a convolution takes a few taps of a few channels at once, and not many channels."""
    has_long_multipliers: bool = False
    """A convolution of 16-bit values scales its sums by multipliers of over 15 bits."""
    spread: tuple[bool, ...] = (False, False, False)
    """An operand of more than one element is broadcast along these axes."""
    microblock: Frame | None = None
    """Only a stream that is read back names its microblock. Ours follows from the block."""
    is_sparse: bool = False
    """Of any four weights, the hardware skips two zeros."""

    @classmethod
    def of(cls, operation: Operation, tensors: Sequence[Tensor]) -> Work:
        """Describe an operation. Its family then chooses the order of a convolution's weights."""
        source, (height, width, depth) = operation.reads[0], operation.writes[0].shape
        if tensors[operation.writes[0].tensor].dtype.bits == 64:
            depth *= 2  # The NPU writes an int64 as two channels of int32.
        bits, multiplier = min(tensors[source.tensor].dtype.bits, 32), 0
        if bits == 16 and operation.scales is not None:
            multiplier = int(tensors[operation.scales].values()[:, 1].max())
        output = height, width, depth
        operands = [view.shape for view in operation.reads if max(view.shape) > 1]
        is_spread = len(operands) > 1 and operation.window is None
        return cls(
            "ADD" if operation.accumulates else operation.kind,
            output,
            source.shape[2],
            bits,
            operation.window or KernelWindow(),
            operation.table is not None,
            has_long_multipliers=multiplier >= 1 << SHORT_MULTIPLIER_BITS,
            spread=tuple(is_spread and any(s[n] < output[n] for s in operands) for n in range(3)),
        )

    @property
    def is_elementwise(self) -> bool:
        """Return whether the elementwise unit does the work. A copy is a pool of one pixel."""
        return traits(self.kind).is_elementwise and self.kind != "COPY"

    @property
    def mixes_channels(self) -> bool:
        return self.kind in ("CONV_2D", "MATRIX_PRODUCT", "SUM_OVER_DEPTH")

    @property
    def taps(self) -> int:
        """Count the pixels that one output is made from."""
        return 4 if self.window.resamples else self.window.taps

    @property
    def weights_per_channel(self) -> int:
        if self.kind in ("CONV_2D", "MATRIX_PRODUCT"):
            return self.window.taps * self.input_depth
        return self.window.taps if self.kind == "DEPTHWISE_CONV_2D" else 0

    def as_run(self, axes: Sequence[Any]) -> tuple[Any, Any, Any]:
        """Return a shape, strides or a block in the hardware's order of the axes, or back.

        It takes a matrix as a single row, and counts a transposed output as it is before that.
        """
        first, second, third = _RUN_AXES.get(self.kind, (0, 1, 2))
        return axes[first], axes[second], axes[third]

    def part(self, rows: int, slide: Slide, channels: int) -> Work:
        """Return the work for some rows and channels of the output, with `slide` along the rows."""
        output = rows, self.output[1], channels
        depth = self.input_depth if self.mixes_channels else channels
        window = KernelWindow(slide, self.window.columns, self.window.upscale)
        modes = self.has_table, self.part_kernel_first, self.has_long_multipliers, self.spread
        return Work(self.kind, output, depth, self.input_bits, window, *modes, None, self.is_sparse)

    def block_counts(self, block: Any) -> tuple[Any, Any, Any]:
        """Count the blocks along each axis. `block` is a frame, or three arrays of sizes."""
        rows, columns, channels = self.output
        return (
            (rows - 1) // block[0] + 1,
            (columns - 1) // block[1] + 1,
            (channels - 1) // block[2] + 1,
        )

    def filter_pieces(self) -> tuple[int, ...]:
        """Return the taps in each of the pieces that the NPU cuts the filter into."""
        rows, columns = self.window.rows, self.window.columns
        return _filter_pieces((rows.size, rows.dilation), (columns.size, columns.dilation))


@lru_cache(maxsize=256)
def _filter_pieces(*axes: tuple[int, int]) -> tuple[int, ...]:
    """Each axis has the filter's size and its dilation."""
    rows, columns = (
        [min(most, size - tap) for tap in range(0, size, most)]
        for size, dilation in axes
        for most in [FILTER_PIECE // dilation]
    )
    return tuple(down * across for down in rows for across in columns)
