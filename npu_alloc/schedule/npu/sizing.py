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


class _Read(NamedTuple):
    tensor: int
    window: int
    advance: int
    height: int
    """The height is 0 if there is one output row, as nothing is then kept for a next."""
    size: int
    last_use: int


class _Link(NamedTuple):
    """A `_Link` has what the bounds need of a pass, which many cascades go over."""

    output: int
    size: int
    is_new: bool
    last_use: int
    rolls: bool
    row: int
    slice_row: int | None
    """These are the bytes of a row of the output, and of one slice of it if it has slices."""
    divisor: int
    reads: tuple[_Read, ...]


def _link_of(
    position: int,
    member: CascadeMember,
    tensors: Sequence[Tensor],
    sizes: Mapping[int, int],
    lives: Mapping[int, tuple[int, int]],
) -> _Link:
    output, width = member.write.tensor, member.slice_channels
    record, size, (birth, last_use) = tensors[output], sizes[output], lives[output]
    row = member.write.span * record.dtype.bits // 8 if size else 0
    slice_row = (stored_bytes(record, Part(1, width)) if size else 0) if width else None
    reads = tuple(
        _Read(t, one.window, one.advance, one.height * (one.outputs > 1), sizes[t], lives[t][1])
        for one in member.reads
        for t in [one.tensor]
    )
    life = birth == position, last_use
    return _Link(output, size, *life, member.rolls, row, slice_row, member.divisor, reads)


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
        self._members, self._may_share = members, may_share
        self._links = [
            _link_of(at, members[at], tensors, sizes, lives) for at in range(len(members))
        ]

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
        """This is the search's innermost loop, so it compares where it could call `max`."""
        last, links = firsts[0], self._links
        final, (takes_halos, takes_slices), is_plain = self._members[last], thrift, thrift == PLAIN
        # Each tensor has its readers' window and step, whether it is kept, and how much of another
        # work buffer the earliest of those readers fills.
        windows: dict[int, tuple[int, int, bool, int]] = {}
        written: set[int] = set()
        sources: dict[int, int] = {}
        saved = kept = transient = output = slope = transient_slope = halos = slices = 0
        for first in firsts:
            tensor, size, is_new, last_use, rolls, row, slice_row, divisor, reads = links[first]
            body, more_rows, strides = 0, 0, 1
            written.add(tensor)
            sources.pop(tensor, None)
            if last_use > last:
                if is_new and size > output:
                    output = size
            elif rolls and tensor in windows:
                rows, stride, is_kept, beside = windows[tensor]
                saved += size
                if takes_slices and slice_row is not None:
                    row, is_kept, slices = slice_row, False, slices + 1
                    more_rows, strides = rows - 1, stride
                elif takes_halos and is_kept and not row % HALO_ROW_MULTIPLE:
                    kept, slope = kept + (rows - 1) * row, slope + (stride - 1) * row
                    rows, stride, is_kept, halos = 1, 1, False, 1
                growing = row * final.divisor // divisor
                if is_kept:
                    kept, slope = kept + rows * row, slope + stride * growing
                else:
                    if is_plain:
                        need, growing = rows * row, rows * growing
                    else:
                        body = rows * row
                        need, growing = body + beside, stride * growing
                    if need > transient:
                        transient = need
                    if growing > transient_slope:
                        transient_slope = growing
            for read, window, advance, height, size, last_use in reads:
                if read in written:
                    return
                window, step = window + more_rows * advance, advance * strides
                is_kept = height > window > step
                if other := windows.get(read):
                    window, step = max(other[0], window), max(other[1], step)
                    is_kept |= other[2]
                windows[read] = window or 1, step, is_kept, body
                if last_use <= last:
                    sources[read] = size
            if kept + output > limit:
                return
            if is_plain or (slices if takes_slices else halos and last - first > 1):
                shared = max(sources.values()) if sources and self._may_share else 0
                if shared > output:
                    shared = output
                least = unshared(first, last) - saved + kept + transient - shared
                if least <= limit and (first < last or shared):
                    per_row = slope + transient_slope * 3 // 2 + shared // final.write.outputs
                    yield CascadeEstimate(first, least, per_row, thrift)
