"""This module works out how many bytes a tensor is stored in, on the NPU's terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tflite_frontend.ir.storage import Part, stored_bytes
from tflite_frontend.model.graph import Tensor

from ..support.sizes import round_up
from .memory import BRICK_CHANNELS, BUFFER_ALIGNMENT, Layout


def storage_bytes(
    tensor: Tensor,
    layout: Layout = Layout.NHWC,
    part: Part | None = None,
    multiple: int = BUFFER_ALIGNMENT,
    padding: int = 0,
) -> int:
    """Return the bytes of a tensor or a part, plus `padding`, rounded up. A halo store is apart."""
    lanes = BRICK_CHANNELS if layout is Layout.NHCWB16 else 1
    return round_up(stored_bytes(tensor, part, lanes) + padding, multiple)


def shared_buffer(
    parts: Iterable[tuple[int, Part | None]], size: Callable[[int, Part | None], int]
) -> tuple[int, dict[int, int]]:
    """Lay out the buffer of tensors that take turns: their work buffer, and then each one's halo
    store. Return its size, and the offsets of the stores. `size` gives the bytes of a part."""
    parts, stores = list(parts), {}
    end = max(size(*pair) for pair in parts)
    for tensor, part in parts:
        if part and part.halo:
            stores[tensor] = end
            end += size(tensor, part.store)
    return end, stores
