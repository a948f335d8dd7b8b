"""Shadow memory: for each byte that a run may write, a tag that says whose data it holds.

A tensor's address fixes which element a byte is, except in a rolling buffer, where it also
depends on the lap. So one tag for each tensor and lap tells every value from every other. A tensor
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
from .storage import Home, homes

UNWRITTEN = 0


@dataclass(frozen=True, slots=True)
class ShadowAccess:
    tensor: int
    tag: int
    pattern: tuple[object, ...]
    """Equal for two accesses only if each element has the same address in both."""
    cells: NDArray[Any]
    """The tags of the bytes that it touches."""
    inherited: NDArray[Any] | None = None
    """For a tensor that was copied onto itself: the tags that those bytes had, and must keep."""

    def strangers(self) -> NDArray[Any]:
        """The tags that a read finds but should not."""
        wanted = self.tag if self.inherited is None else self.inherited
        found: NDArray[Any] = self.cells[self.cells != wanted]
        return found


class Shadow:
    def __init__(self, placement: Placement) -> None:
        self.homes = homes(placement, permanent=False)
        self._memory = {r.ranges.bank.name: np.zeros(r.size, np.uint32) for r in placement.working}
        self._tags: dict[tuple[int, int], int] = {}
        self.inherited: dict[int, NDArray[Any]] = {}

    def describe(self, tag: int) -> str:
        if tag == UNWRITTEN:
            return "bytes that were never written"
        tensor, lap = list(self._tags)[tag - 1]
        home = self.homes[tensor]
        rows = home.slot.rolling_rows
        part = f"rows {lap * rows} to {(lap + 1) * rows - 1} of " if rows else ""
        return f"{part}{home.tensor.name!r}"

    def whole(self, tensor: int) -> list[ShadowAccess]:
        """Nothing for a tensor that is constant, empty or external."""
        home = self.homes.get(tensor)
        return [self._access(tensor, 0, 0, (home.size_bytes,), (1,))] if home else []

    def rows(self, view: View, start: int, stop: int, is_write: bool) -> list[ShadowAccess]:
        """The bytes that the NPU touches for those rows of a view."""
        home = self.homes.get(view.tensor)
        if home is None:
            return []
        item = home.tensor.dtype.bits // 8
        row_bytes = home.row_elements * item
        shape: tuple[int, ...]
        strides: tuple[int, ...]
        if home.slot.layout is Layout.NHCWB16:
            row, column, channel = _corner(home, view, is_write)
            brick_bytes = home.columns * 16 * item
            offset = row * row_bytes + channel // 16 * brick_bytes + column * 16 * item
            shape = ((view.shape[2] + 15) // 16, view.shape[1] * 16 * item)
            strides = (row_bytes, brick_bytes, 1)
        else:
            offset, shape = view.offset * item, (view.shape[1], view.shape[2] * item)
            strides = (view.row_stride * item, view.column_stride * item, 1)

        held = home.slot.rolling_rows
        if not held:
            offset += start * strides[0]
            return [self._access(view.tensor, 0, offset, (stop - start, *shape), strides)]
        first, offset = divmod(offset, row_bytes)
        step, spare = divmod(strides[0], row_bytes) if view.shape[0] > 1 else (1, 0)
        end = offset + sum((n - 1) * stride for n, stride in zip(shape, strides[1:], strict=True))
        if spare or step < 1 or end >= row_bytes or (stop - start - 1) * step >= held:
            raise VerificationError(
                "rolling buffer",
                f"{home.tensor.name!r} holds {held} rows, which cannot give rows "
                f"[{start}, {stop}) of {view}",
            )
        accesses, strides = [], (step * row_bytes, *strides[1:])
        while start < stop:
            lap, slot = divmod(first + start * step, held)
            rows = min(stop - start, (held - slot + step - 1) // step)
            at = offset + slot * row_bytes
            accesses.append(self._access(view.tensor, lap, at, (rows, *shape), strides))
            start += rows
        return accesses

    def _access(
        self, tensor: int, lap: int, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> ShadowAccess:
        home = self.homes[tensor]
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if offset < 0 or last >= home.size_bytes:
            raise VerificationError(
                "bounds", f"bytes {offset} to {last} lie outside {home.tensor.name!r}"
            )
        memory = self._memory[home.bank.name]
        address, cell = home.address + offset, memory.itemsize
        cells = np.ndarray(shape, memory.dtype, memory, address * cell, [s * cell for s in strides])
        steps = tuple(stride for n, stride in zip(shape, strides, strict=True) if n > 1)
        pattern = (home.bank.name, home.slot.layout, address, shape, steps)
        tag = self._tags.setdefault((tensor, lap), len(self._tags) + 1)
        return ShadowAccess(tensor, tag, pattern, cells, self.inherited.get(tensor))


def _corner(home: Home, view: View, is_write: bool) -> tuple[int, int, int]:
    """Where a view starts in a bricked tensor. A write fills whole bricks, spare lanes too."""
    rows, columns, channels = view.shape
    row, rest = divmod(view.offset, home.columns * home.channels)
    column, channel = divmod(rest, home.channels)
    end = channel + channels
    if (
        channel % 16
        or end > home.channels
        or (is_write and end % 16 and end != home.channels)
        or column + columns > home.columns
        or (columns > 1 and view.column_stride != home.channels)
        or (rows > 1 and view.row_stride != home.columns * home.channels)
    ):
        raise VerificationError("layout", f"{view} is no box of the bricks of {home.tensor.name!r}")
    return row, column, channel
