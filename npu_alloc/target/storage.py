"""This module works out how many bytes a tensor is stored in."""

from __future__ import annotations

from tflite_frontend.ir.operations import frame_of
from tflite_frontend.model.graph import Tensor

from ..support.sizes import round_up
from .memory import BRICK_CHANNELS, BUFFER_ALIGNMENT, Layout


def storage_bytes(
    tensor: Tensor,
    layout: Layout = Layout.NHWC,
    rolling_rows: int | None = None,
    multiple: int = BUFFER_ALIGNMENT,
    padding: int = 0,
) -> int:
    """Return the bytes of a tensor, or of `rolling_rows` of it, plus `padding`, rounded up."""
    rows, columns, channels = frame_of(tensor.shape)
    if layout is Layout.NHCWB16:
        channels = round_up(channels, BRICK_CHANNELS)
    bits = (rolling_rows or rows) * columns * channels * tensor.dtype.bits
    return round_up(bits + 8 * padding, 8 * multiple) // 8
