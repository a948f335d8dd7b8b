"""This module bounds the bytes of a chain's cascades, without working out their stripes.

A rolling buffer holds at least its readers' windows. If those overlap, the buffer is never empty,
and counts as kept. The other, transient buffers could all take turns in one. With a halo store only
the newest stripe is transient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tflite_frontend.ir.rolling import HALO_ROW_MULTIPLE
from tflite_frontend.ir.storage import Part, stored_bytes
from tflite_frontend.ir.striping import MAX_PASSES, PLAIN, CascadeMember, Thrift
from tflite_frontend.model.graph import Tensor


class CascadeEstimate(NamedTuple):
    """A `CascadeEstimate` sizes a cascade without working out its stripes."""

    first: int
    least_bytes: int
    """This is a lower bound, unless a crop leaves most of some tensor unread."""
    bytes_per_row: int
    """Each further row in a stripe adds about this much."""
    thrift: Thrift


class CascadeSizer:
    def __init__(
        self,
        members: Sequence[CascadeMember],
        tensors: Sequence[Tensor],
        sizes: Mapping[int, int],
        lives: Mapping[int, tuple[int, int]],
        may_share: bool,
    ) -> None:
        """`sizes` has each tensor's bytes of SRAM, and `lives` its first and last position."""
        self._members, self._sizes, self._lives, self._may_share = members, sizes, lives, may_share
        self._rows: list[tuple[int, int]] = []  # Each pass has the bytes of a row, and of a slice.
        for member in members:
            record, width = tensors[member.write.tensor], member.slice_channels
            row = member.write.span * record.dtype.bits // 8, stored_bytes(record, Part(1, width))
            self._rows.append(row if sizes[member.write.tensor] else (0, 0))

    def estimates(
        self,
        within: range,
        limit: int,
        thrifts: Sequence[Thrift],
        unshared: Callable[[int, int], int],
    ) -> Iterator[CascadeEstimate]:
        """Yield the cascades that end with the last pass `within`, and might fit `limit`. A thrift
        is listed only where it could save something. `unshared` gives the bytes of all the tensors
        that are live from one pass to another."""
        last = within[-1]
        firsts = range(last, max(last - MAX_PASSES, within.start - 1, -1), -1)
        for thrift in thrifts:
            if not thrift.slices or any(self._members[at].slice_channels for at in firsts[1:]):
                yield from self._ever_longer(firsts, limit, thrift, unshared)

    def _ever_longer(
        self, firsts: range, limit: int, thrift: Thrift, unshared: Callable[[int, int], int]
    ) -> Iterator[CascadeEstimate]:
        sizes, lives, last = self._sizes, self._lives, firsts[0]
        final, (takes_halos, takes_slices), is_plain = self._members[last], thrift, thrift == PLAIN
        windows: dict[int, tuple[int, int, bool]] = {}
        written: set[int] = set()
        sources: dict[int, int] = {}
        beside: dict[int, int] = {}  # A tensor's reader fills this much of another work buffer.
        saved = kept = transient = output = slope = transient_slope = halos = slices = 0
        for first in firsts:
            member = self._members[first]
            tensor, body, made = member.write.tensor, 0, (1, 1)
            written.add(tensor)
            sources.pop(tensor, None)
            if lives[tensor][1] > last:
                output = max(output, sizes[tensor] if lives[tensor][0] == first else 0)
            elif member.rolls and tensor in windows:
                (rows, stride, is_kept), (row, slice_row) = windows[tensor], self._rows[first]
                saved += sizes[tensor]
                if takes_slices and member.slice_channels:
                    row, is_kept, made, slices = slice_row, False, (rows, stride), slices + 1
                elif takes_halos and is_kept and not row % HALO_ROW_MULTIPLE:
                    kept, slope = kept + (rows - 1) * row, slope + (stride - 1) * row
                    rows, stride, is_kept, halos = 1, 1, False, 1
                growing = row * final.divisor // member.divisor
                if is_kept:
                    kept, slope = kept + rows * row, slope + stride * growing
                elif is_plain:
                    transient = max(transient, rows * row)
                    transient_slope = max(transient_slope, rows * growing)
                else:
                    body = rows * row
                    transient = max(transient, body + beside.get(tensor, 0))
                    transient_slope = max(transient_slope, stride * growing)
            for reach in member.reads:
                if (read := reach.tensor) in written:
                    return
                window = reach.window + (made[0] - 1) * reach.advance
                step = reach.advance * made[1]
                is_kept = reach.height > window > step and reach.outputs > 1
                if other := windows.get(read):
                    window, step = max(other[0], window), max(other[1], step)
                    is_kept |= other[2]
                windows[read], beside[read] = (window or 1, step, is_kept), body
                if lives[read][1] <= last:
                    sources[read] = sizes[read]
            if kept + output > limit:
                return
            if is_plain or (slices if takes_slices else halos and last - first > 1):
                shared = min(output, max(sources.values(), default=0)) if self._may_share else 0
                least = unshared(first, last) - saved + kept + transient - shared
                if least <= limit and (first < last or shared):
                    per_row = slope + transient_slope * 3 // 2 + shared // final.write.outputs
                    yield CascadeEstimate(first, least, per_row, thrift)
