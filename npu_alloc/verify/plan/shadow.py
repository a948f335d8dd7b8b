"""This module keeps a shadow memory: each writable byte has a tag that says whose data it holds.

An address fixes which element of a tensor a byte is, except in a rolling buffer, where that also
depends on the lap (how often the buffer has wrapped, or saved its halo) and on the slice of
channels. So each tensor, lap and slice gets one tag. A tensor that is part of another, or made of
others, has their tags instead.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import View
from tflite_frontend.ir.storage import Turn

from ...records.placement import Placement
from ...support.errors import VerificationError
from ...target.memory import Layout
from .storage import Storage, storage_by_tensor

UNWRITTEN, ARRIVING = 0, 1


class ShadowAccess(NamedTuple):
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


class _Form(NamedTuple):
    """A `_Form` says where the bytes of some channels of a view's first row lie."""

    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """The first stride is that of the rows, which `shape` leaves out."""
    row_bytes: int
    channel: int
    """If slices take turns in the buffer, this is the first channel of the one that is used."""


class Shadow:
    def __init__(self, placement: Placement) -> None:
        self.storage = storage_by_tensor(placement, permanent=False)
        self._memory = {r.ranges.bank.name: np.zeros(r.size, np.uint32) for r in placement.working}
        self._tags: dict[tuple[int, int, int], int] = {}
        self._turns: dict[int, tuple[int, Turn]] = {}  # A tensor has its lap, and its last turn.
        self._laps = 0
        self._forms: dict[tuple[View, range, bool], _Form] = {}
        self.inherited: dict[int, NDArray[Any]] = {}

    def describe(self, tag: int) -> str:
        if tag in (UNWRITTEN, ARRIVING):
            return "rows that are still arriving" if tag else "bytes that were never written"
        tensor, lap, channel = list(self._tags)[tag - ARRIVING - 1]
        stored, text = self.storage[tensor], ""
        if (part := stored.slot.part) and part.halo:
            text = "some rows of "
        elif part:
            text = f"rows {lap * part.rows} to {(lap + 1) * part.rows - 1} of "
        if stored.stored_channels < stored.channels:
            text = f"the slice at channel {channel} of {text}"
        return f"{text}{stored.tensor.name!r}"

    def whole(self, tensor: int) -> list[ShadowAccess]:
        """Return an access to a whole tensor, or none if it is constant, empty or external."""
        stored = self.storage.get(tensor)
        return [self._access((tensor, 0, 0), 0, (stored.size_bytes,), (1,))] if stored else []

    def turn(self, turn: Turn) -> tuple[list[ShadowAccess], list[ShadowAccess]]:
        """Start a tensor's next lap. Return the reads and the writes that save its halo."""
        stored = self.storage[turn.tensor]
        part, row_bytes = stored.slot.part, stored.row_elements * stored.tensor.dtype.bits // 8
        if not part or len(turn.kept) > part.halo or len(turn.body) > part.rows:
            _fail_halo(stored, f"has no room for rows {turn.kept} and {turn.body}")
        if (row_bytes | stored.address | stored.slot.halo_offset) % 16:
            _fail_halo(stored, "has rows that DMA cannot move")
        if stored.slot.halo_offset < part.rows * row_bytes:
            _fail_halo(stored, "has its store inside its work buffer")
        form = _Form(0, (row_bytes,), (row_bytes, 1), row_bytes, 0)
        reads = self._in_halo(turn.tensor, form, turn.kept) if turn.kept else []
        self._laps += 1
        self._turns[turn.tensor] = self._laps, turn
        return reads, self._in_halo(turn.tensor, form, turn.kept)

    def rows(self, view: View, rows: range, channels: range, is_write: bool) -> list[ShadowAccess]:
        """Return the accesses that the NPU makes for some of a view, one for each lap or tile."""
        stored = self.storage.get(view.tensor)
        if stored is None:
            return []
        if (key := (view, channels, is_write)) not in self._forms:
            self._forms[key] = _form_of(stored, *key)
        offset, shape, strides, row_bytes, channel = form = self._forms[key]
        start, stop, part = rows.start, rows.stop, stored.slot.part
        if not part:
            offset += start * strides[0]
            return [self._access((view.tensor, 0, 0), offset, (stop - start, *shape), strides)]
        first, offset = divmod(offset, row_bytes)
        step, spare = divmod(strides[0], row_bytes) if view.shape[0] > 1 else (1, 0)
        end = offset + (shape[0] - 1) * strides[1] + shape[1] - 1
        capacity = part.rows + part.halo
        if spare or step < 1 or end >= row_bytes or (stop - start - 1) * step >= capacity:
            raise VerificationError(
                "rolling buffer",
                f"{stored.tensor.name!r} holds {capacity} rows, which cannot give rows "
                f"[{start}, {stop}) of {view}",
            )
        accesses, strides = [], (step * row_bytes, *strides[1:])
        if part.halo:
            form = _Form(offset, shape, strides, row_bytes, channel)
            return self._in_halo(view.tensor, form, range(first, first + stop * step, step)[start:])
        while start < stop:
            lap, slot = divmod(first + start * step, capacity)
            count = min(stop - start, (capacity - slot + step - 1) // step)
            at = offset + slot * row_bytes
            accesses.append(self._access((view.tensor, lap, channel), at, (count, *shape), strides))
            start += count
        return accesses

    def _in_halo(self, tensor: int, form: _Form, rows: range) -> list[ShadowAccess]:
        """Return the accesses to rows that lie in a tensor's halo store or in its work buffer."""
        stored, accesses, found = self.storage[tensor], [], 0
        if tensor not in self._turns:
            _fail_halo(stored, "is used before its first turn")
        lap, turn = self._turns[tensor]
        for start, held in (stored.slot.halo_offset, turn.kept), (0, turn.body):
            if here := [row for row in rows if row in held]:
                at = start + form.offset + (here[0] - held.start) * form.row_bytes
                shape, found = (len(here), *form.shape), found + len(here)
                accesses.append(self._access((tensor, lap, form.channel), at, shape, form.strides))
        if found != len(rows):
            _fail_halo(stored, f"does not hold rows [{rows.start}, {rows.stop})")
        return accesses

    def _access(
        self,
        owner: tuple[int, int, int],
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
    ) -> ShadowAccess:
        """Return an access to bytes that hold a tensor's data of one lap and slice."""
        stored = self.storage[tensor := owner[0]]
        last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        if offset < 0 or last >= stored.size_bytes:
            raise VerificationError(
                "bounds", f"bytes {offset} to {last} lie outside {stored.tensor.name!r}"
            )
        memory = self._memory[stored.bank.name]
        address, inherited = stored.address + offset, self.inherited.get(tensor)
        if inherited is not None:
            inherited = _cells(inherited, offset, shape, strides)
        steps = tuple(stride for n, stride in zip(shape, strides, strict=True) if n > 1)
        pattern = (stored.bank.name, stored.slot.layout, address, shape, steps)
        tag = self._tags.setdefault(owner, len(self._tags) + ARRIVING + 1)
        cells = _cells(memory, address, shape, strides)
        return ShadowAccess(tensor, tag, pattern, cells, inherited)


def _cells(
    tags: NDArray[Any], start: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> NDArray[Any]:
    cell = tags.itemsize
    return np.ndarray(shape, tags.dtype, tags, start * cell, [s * cell for s in strides])


def _fail_halo(stored: Storage, fault: str) -> NoReturn:
    raise VerificationError("halo", f"{stored.tensor.name!r} {fault}")


def _form_of(stored: Storage, view: View, channels: range, is_write: bool) -> _Form:
    size, depth, first = stored.tensor.dtype.bits // 8, stored.stored_channels, 0
    row_bytes, (rows, columns, _) = stored.row_elements * size, view.shape
    if channels.stop > view.shape[2]:
        raise VerificationError("bounds", f"{view} has no channel {channels.stop - 1}")
    if depth < stored.channels:
        first, is_whole = channels.start, view == View.whole(view.tensor, stored.tensor.shape)
        if not is_whole or first % depth or len(channels) > depth:
            raise VerificationError(
                "channel slices",
                f"{stored.tensor.name!r} holds {depth} channels, which cannot give channels "
                f"[{first}, {channels.stop}) of {view}",
            )
        view, channels = View.whole(view.tensor, (rows, columns, depth)), range(len(channels))
    view = replace(view, shape=(rows, columns, len(channels)), offset=view.offset + channels.start)
    if stored.slot.layout is Layout.NHWC:
        strides = view.row_stride * size, view.column_stride * size, 1
        return _Form(view.offset * size, (columns, len(channels) * size), strides, row_bytes, first)
    row, column, channel = _corner(stored, view, is_write and depth == stored.channels)
    brick_bytes = stored.columns * 16 * size
    offset = row * row_bytes + channel // 16 * brick_bytes + column * 16 * size
    shape = (len(channels) + 15) // 16, columns * 16 * size
    return _Form(offset, shape, (row_bytes, brick_bytes, 1), row_bytes, first)


def _corner(stored: Storage, view: View, is_write: bool) -> tuple[int, int, int]:
    """Return the row, column and channel at which a view starts in an NHCWB16 tensor. The view must
    be a box of bricks, and a write fills whole bricks, spare lanes too."""
    rows, columns, channels = view.shape
    name, depth = stored.tensor.name, stored.stored_channels
    row, rest = divmod(view.offset, stored.columns * depth)
    column, channel = divmod(rest, depth)
    end = channel + channels
    if (
        channel % 16
        or end > depth
        or (is_write and end % 16 and end != depth)
        or column + columns > stored.columns
        or (columns > 1 and view.column_stride != depth)
        or (rows > 1 and view.row_stride != stored.columns * depth)
    ):
        raise VerificationError("layout", f"{view} is no box of the bricks of {name!r}")
    return row, column, channel
