"""This module keeps a shadow memory: each writable byte has a tag that says whose data it holds.

An address fixes which element of a tensor a byte is, except in a rolling buffer, where that also
depends on the lap (how often the buffer has wrapped). So each tensor and lap gets one tag. A tensor
that is part of another, or made of others, has their tags instead.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import View

from ...records.placement import Placement
from ...support.errors import VerificationError
from ...target.memory import Layout
from .storage import Storage, storage_by_tensor

UNWRITTEN = 0


@dataclass(frozen=True, slots=True)
class ShadowAccess:
    """A `ShadowAccess` is one read or write of some bytes of a tensor."""

    tensor: int
    tag: int
    pattern: tuple[object, ...]
    """Two accesses have equal patterns only if each element has the same address in both."""
    cells: NDArray[Any]
    """The cells are a writable view of the tags of the touched bytes."""
    inherited: NDArray[Any] | None = None
    """A tensor that was copied onto itself must keep these tags, which its bytes had before."""

    def wrong_tags(self) -> NDArray[Any]:
        """Return the tags that a read finds but should not."""
        wanted = self.tag if self.inherited is None else self.inherited
        return np.asarray(self.cells[self.cells != wanted])


class Shadow:
    def __init__(self, placement: Placement) -> None:
        self.storage = storage_by_tensor(placement, permanent=False)
        self._memory = {r.ranges.bank.name: np.zeros(r.size, np.uint32) for r in placement.working}
        self._tags: dict[tuple[int, int], int] = {}
        self.inherited: dict[int, NDArray[Any]] = {}

    def describe(self, tag: int) -> str:
        if tag == UNWRITTEN:
            return "bytes that were never written"
        tensor, lap = list(self._tags)[tag - 1]
        stored = self.storage[tensor]
        rows = stored.slot.rolling_rows
        part = f"rows {lap * rows} to {(lap + 1) * rows - 1} of " if rows else ""
        return f"{part}{stored.tensor.name!r}"

    def whole(self, tensor: int) -> list[ShadowAccess]:
        """Return an access to a whole tensor, or none if it is constant, empty or external."""
        stored = self.storage.get(tensor)
        return [self._access(tensor, 0, 0, (stored.size_bytes,), (1,))] if stored else []

    def rows(self, view: View, start: int, stop: int, is_write: bool) -> list[ShadowAccess]:
        """Return the accesses that the NPU makes for rows [start, stop) of a view, one per lap."""
        stored = self.storage.get(view.tensor)
        if stored is None:
            return []
        size = stored.tensor.dtype.bits // 8
        row_bytes = stored.row_elements * size
        shape: tuple[int, ...]
        strides: tuple[int, ...]
        if stored.slot.layout is Layout.NHCWB16:
            row, column, channel = _corner(stored, view, is_write)
            brick_bytes = stored.columns * 16 * size
            offset = row * row_bytes + channel // 16 * brick_bytes + column * 16 * size
            shape = ((view.shape[2] + 15) // 16, view.shape[1] * 16 * size)
            strides = (row_bytes, brick_bytes, 1)
        else:
            offset, shape = view.offset * size, (view.shape[1], view.shape[2] * size)
            strides = (view.row_stride * size, view.column_stride * size, 1)

        capacity = stored.slot.rolling_rows
        if not capacity:
            offset += start * strides[0]
            return [self._access(view.tensor, 0, offset, (stop - start, *shape), strides)]
        first, offset = divmod(offset, row_bytes)
        step, spare = divmod(strides[0], row_bytes) if view.shape[0] > 1 else (1, 0)
        end = offset + sum((n - 1) * stride for n, stride in zip(shape, strides[1:], strict=True))
        if spare or step < 1 or end >= row_bytes or (stop - start - 1) * step >= capacity:
            raise VerificationError(
                "rolling buffer",
                f"{stored.tensor.name!r} holds {capacity} rows, which cannot give rows "
                f"[{start}, {stop}) of {view}",
            )
        accesses, strides = [], (step * row_bytes, *strides[1:])
        while start < stop:
            lap, slot = divmod(first + start * step, capacity)
            rows = min(stop - start, (capacity - slot + step - 1) // step)
            at = offset + slot * row_bytes
            accesses.append(self._access(view.tensor, lap, at, (rows, *shape), strides))
            start += rows
        return accesses

    def _access(
        self, tensor: int, lap: int, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> ShadowAccess:
        stored = self.storage[tensor]
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if offset < 0 or last >= stored.size_bytes:
            raise VerificationError(
                "bounds", f"bytes {offset} to {last} lie outside {stored.tensor.name!r}"
            )
        memory = self._memory[stored.bank.name]
        address, cell = stored.address + offset, memory.itemsize
        cells = np.ndarray(shape, memory.dtype, memory, address * cell, [s * cell for s in strides])
        steps = tuple(stride for n, stride in zip(shape, strides, strict=True) if n > 1)
        pattern = (stored.bank.name, stored.slot.layout, address, shape, steps)
        tag = self._tags.setdefault((tensor, lap), len(self._tags) + 1)
        return ShadowAccess(tensor, tag, pattern, cells, self.inherited.get(tensor))


def _corner(stored: Storage, view: View, is_write: bool) -> tuple[int, int, int]:
    """Return the row, column and channel at which a view starts in an NHCWB16 tensor. The view must
    be a box of bricks, and a write fills whole bricks, spare lanes too."""
    rows, columns, channels = view.shape
    name = stored.tensor.name
    row, rest = divmod(view.offset, stored.columns * stored.channels)
    column, channel = divmod(rest, stored.channels)
    end = channel + channels
    if (
        channel % 16
        or end > stored.channels
        or (is_write and end % 16 and end != stored.channels)
        or column + columns > stored.columns
        or (columns > 1 and view.column_stride != stored.channels)
        or (rows > 1 and view.row_stride != stored.columns * stored.channels)
    ):
        raise VerificationError("layout", f"{view} is no box of the bricks of {name!r}")
    return row, column, channel
