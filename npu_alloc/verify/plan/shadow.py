"""This module keeps a shadow memory: each writable byte has a tag that says whose data it holds.

An address fixes which element of a tensor a byte is, except in a rolling buffer, where that also
depends on the lap (how often the buffer has wrapped, or saved its halo) and on the slice of
channels. So each tensor, lap and slice gets one tag. A tensor that is part of another, or made of
others, has their tags instead.
"""

from __future__ import annotations

from collections.abc import Mapping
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
_Owner = tuple[int, int, int]  # These are a tensor, its lap, and the first channel of its slice.


class ShadowAccess(NamedTuple):
    """A `ShadowAccess` is one read or write of some bytes of a tensor."""

    tensor: int
    tag: int
    layout: Layout
    cells: NDArray[Any]
    """The cells are a writable view of the tags of the touched bytes."""
    inherited: NDArray[Any] | None = None
    """A tensor that was copied onto itself must keep these tags, which its bytes had before."""

    @property
    def pattern(self) -> tuple[object, ...]:
        """Two accesses have equal patterns only if each element has the same address in both."""
        cells = self.cells
        steps = [stride for n, stride in zip(cells.shape, cells.strides, strict=True) if n > 1]
        return self.layout, cells.__array_interface__["data"], cells.shape, steps

    def wrong_tag(self) -> int | None:
        """Return the first tag that a read finds but should not, if there is one."""
        is_wrong = self.cells != (self.tag if self.inherited is None else self.inherited)
        return int(self.cells[is_wrong][0]) if np.count_nonzero(is_wrong) else None


class Form(NamedTuple):
    """A `Form` says where the bytes of some channels of a view's first row lie."""

    tensor: int
    offset: int
    shape: tuple[int, int]
    strides: tuple[int, int, int]
    """The first stride is that of the rows, which `shape` leaves out."""
    row_bytes: int
    channel: int = 0
    """If slices take turns in the buffer, this is the first channel of the one that is used."""


class Shadow:
    def __init__(self, placement: Placement) -> None:
        self.storage = storage_by_tensor(placement, permanent=False)
        self._most_tags = _most_tags(placement, self.storage)
        dtype = np.min_scalar_type(self._most_tags)  # Narrow tags are quicker to compare.
        banks = {r.ranges.bank.name: np.zeros(r.size, dtype) for r in placement.working}
        self._memory = {
            tensor: (banks[stored.bank.name], stored.address, stored.size_bytes, stored.slot.layout)
            for tensor, stored in self.storage.items()
        }
        self._tags: dict[_Owner, int] = {}
        self._turns: dict[int, tuple[int, Turn]] = {}  # A tensor has its lap, and its last turn.
        self._laps = 0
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
        if stored is None:
            return []
        size = stored.size_bytes
        return [self._access((tensor, 0, 0), 0, size - 1, (size,), (1,))]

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
        form = Form(turn.tensor, 0, (1, row_bytes), (row_bytes, 0, 1), row_bytes)
        reads = self._in_halo(form, turn.kept) if turn.kept else []
        self._laps += 1
        self._turns[turn.tensor] = self._laps, turn
        return reads, self._in_halo(form, turn.kept)

    def form(self, view: View, channels: range, is_write: bool) -> Form | None:
        """Return how the NPU reaches some channels of a view, unless it is constant or external."""
        stored = self.storage.get(view.tensor)
        return None if stored is None else _form_of(stored, view, channels, is_write)

    def rows(self, view: View, form: Form, rows: range) -> list[ShadowAccess]:
        """Return the accesses that the NPU makes for some of a view, one for each lap or tile."""
        tensor, offset, shape, strides, row_bytes, channel = form
        start, stop, stored = rows.start, rows.stop, self.storage[tensor]
        if not (part := stored.slot.part):
            return [self._lines(form, (tensor, 0, 0), offset + start * strides[0], stop - start)]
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
        if part.halo:
            held = range(first, first + stop * step, step)[start:]
            return self._in_halo(form._replace(offset=offset), held)
        accesses = []
        while start < stop:
            lap, slot = divmod(first + start * step, capacity)
            count = min(stop - start, (capacity - slot + step - 1) // step)
            at = offset + slot * row_bytes
            accesses.append(self._lines(form, (tensor, lap, channel), at, count))
            start += count
        return accesses

    def _in_halo(self, form: Form, rows: range) -> list[ShadowAccess]:
        """Return the accesses to rows that lie in a tensor's halo store or in its work buffer."""
        stored, accesses, found = self.storage[tensor := form.tensor], [], 0
        if tensor not in self._turns:
            _fail_halo(stored, "is used before its first turn")
        lap, turn = self._turns[tensor]
        for start, held in (stored.slot.halo_offset, turn.kept), (0, turn.body):
            if here := [row for row in rows if row in held]:
                at = start + form.offset + (here[0] - held.start) * form.row_bytes
                accesses.append(self._lines(form, (tensor, lap, form.channel), at, len(here)))
                found += len(here)
        if found != len(rows):
            _fail_halo(stored, f"does not hold rows [{rows.start}, {rows.stop})")
        return accesses

    def _lines(self, form: Form, owner: _Owner, offset: int, rows: int) -> ShadowAccess:
        """Return an access to so many rows of a form, of which the first is at `offset`."""
        (pieces, length), strides = form.shape, form.strides
        last = offset + (rows - 1) * strides[0] + (pieces - 1) * strides[1] + length - 1
        return self._access(owner, offset, last, (rows, pieces, length), strides)

    def _access(
        self,
        owner: _Owner,
        offset: int,
        last: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
    ) -> ShadowAccess:
        """Return an access to bytes of a tensor, which lie from `offset` to `last`."""
        memory, address, size, layout = self._memory[tensor := owner[0]]
        if offset < 0 or last >= size:
            name = self.storage[tensor].tensor.name
            raise VerificationError("bounds", f"bytes {offset} to {last} lie outside {name!r}")
        cell = memory.itemsize
        steps = [stride * cell for stride in strides]
        cells: NDArray[Any] = np.ndarray(
            shape, memory.dtype, memory, (address + offset) * cell, steps
        )
        if (inherited := self.inherited.get(tensor)) is not None:
            inherited = np.ndarray(shape, memory.dtype, inherited, offset * cell, steps)
        tag = self._tags.setdefault(owner, len(self._tags) + ARRIVING + 1)
        assert tag <= self._most_tags
        return ShadowAccess(tensor, tag, layout, cells, inherited)


def _most_tags(placement: Placement, storage: Mapping[int, Storage]) -> int:
    """Return a bound on the tags. One use of a tensor that is not whole can reach two laps."""
    uses = 0
    if any(stored.slot.part for stored in storage.values()):
        for step in placement.schedule.steps:
            views = max(len(item.operation.reads + item.operation.writes) for item in step.passes)
            uses += views * len(step.stripes or step.passes) + len(step.turns)
    return ARRIVING + len(storage) + 2 * uses


def _fail_halo(stored: Storage, fault: str) -> NoReturn:
    raise VerificationError("halo", f"{stored.tensor.name!r} {fault}")


def _form_of(stored: Storage, view: View, channels: range, is_write: bool) -> Form:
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
    box, start = (rows, columns, len(channels)), view.offset + channels.start
    view = View(view.tensor, box, view.row_stride, view.column_stride, start)
    if stored.slot.layout is Layout.NHWC:
        strides = view.row_stride * size, view.column_stride * size, 1
        return Form(view.tensor, start * size, (columns, box[2] * size), strides, row_bytes, first)
    row, column, channel = _corner(stored, view, is_write and depth == stored.channels)
    brick_bytes = stored.columns * 16 * size
    offset = row * row_bytes + channel // 16 * brick_bytes + column * 16 * size
    shape = (len(channels) + 15) // 16, columns * 16 * size
    return Form(view.tensor, offset, shape, (row_bytes, brick_bytes, 1), row_bytes, first)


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
