"""This module sizes the buffers of the tensors inside a cascade, and lets them take turns.

A ring that always holds some rows cannot lend its bytes. So a tensor may instead keep only its
halo, the rows that two stripes of its readers have in common, in a small store of its own. Its new
rows then go to a work buffer, which is free again once they have been read. A kernel reads the halo
and the new rows as two tiles.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import lt, sub

from ..model.graph import Tensor
from .operations import frame_of
from .storage import Part, stored_bytes

HALO_ROW_MULTIPLE = 16
"""DMA saves a halo, and it moves multiples of this many bytes."""
_MOST_HALO_PER_BODY = 4  # A halo moves on by a copy for each stripe's worth of its rows.

Touch = tuple[int, int, int]
"""A `Touch` is a stripe's time, and the elements or rows [low, high) that it touches."""


@dataclass(frozen=True, slots=True)
class RollingBuffer:
    depth: int
    tensor: int
    part: Part
    size: int
    """The size leaves out any halo store."""
    fills: Sequence[int]
    drains: Sequence[int]
    """The buffer stops being empty at each time in `fills`, and is empty after each of these."""
    turns: Sequence[tuple[range, range]] = ()
    """With a halo store, each fill has the rows that are kept before it, and those that it adds."""


def ring(
    depth: int, tensor: int, record: Tensor, touches: Sequence[Touch], multiple: int = 1
) -> RollingBuffer:
    """Return a ring that holds all that is needed at once, in a multiple of so many rows."""
    height, columns, channels = frame_of(record.shape)
    rows, fills, drains = 1, [], []
    if touches:
        times, lows, highs = zip(*touches, strict=True)
        lowest, highest = suffix_minimums(lows), list(accumulate(highs, max))
        rows = max(map(sub, highest, lowest)) // (columns * channels)
        empty = [n for n in range(1, len(times)) if lowest[n] >= highest[n - 1]]
        fills, drains = [times[n] for n in [0, *empty]], [times[n - 1] for n in [*empty, 0]]
    part = Part(min(rows + -rows % multiple, height), channels)
    return RollingBuffer(depth, tensor, part, stored_bytes(record, part), fills, drains)


def sliced(
    depth: int, tensor: int, record: Tensor, stripes: Sequence[Touch], channels: int
) -> RollingBuffer:
    """Return the buffer of a tensor whose every stripe is made and used up slice by slice."""
    part = Part(max((stop - start for _, start, stop in stripes), default=1), channels)
    times = [time for time, _, _ in stripes]
    return RollingBuffer(depth, tensor, part, stored_bytes(record, part), times, times)


def with_halo(
    plain: RollingBuffer, record: Tensor, writes: Sequence[Touch], reads: Sequence[Touch]
) -> RollingBuffer:
    """Return a ring's tensor in a halo store and a work buffer, or the ring if it cannot be."""
    _, columns, channels = frame_of(record.shape)
    row = columns * channels
    if not reads or plain.size // plain.part.rows % HALO_ROW_MULTIPLE:
        return plain
    times, lows, _ = zip(*reads, strict=True)
    lowest = suffix_minimums(lows)
    fills: list[int] = []
    drains: list[int] = []
    turns: list[tuple[range, range]] = []
    served, top = -1, writes[0][1] // row
    for time, low, high in writes:
        start, stop, reader = low // row, high // row, bisect_left(times, time)
        if reader == len(times) or (start != top and lowest[reader] < low):
            return plain
        if reader == served:  # Nothing has read the rows before these.
            turns[-1] = turns[-1][0], range(turns[-1][1].start, stop)
        else:
            drains += times[reader - 1 : reader] if fills else ()
            fills.append(time)
            turns.append((range(min(lowest[reader] // row, top), top), range(start, stop)))
        served, top = reader, stop
    rows = [len(body) for _, body in turns]
    part = Part(max(rows), channels, max(len(kept) for kept, _ in turns))
    if not 0 < part.halo <= _MOST_HALO_PER_BODY * rows[len(rows) // 2]:
        return plain
    size = stored_bytes(record, part)
    return RollingBuffer(plain.depth, plain.tensor, part, size, fills, [*drains, times[-1]], turns)


def taking_turns(buffers: Iterable[RollingBuffer], shares: bool) -> list[list[RollingBuffer]]:
    """Group buffers that never hold rows at the same time, if `shares`. The largest leads."""
    groups: list[tuple[list[RollingBuffer], list[int], list[int]]] = []
    for buffer in sorted(buffers, key=lambda buffer: -buffer.size):
        may_share = shares and len(buffer.fills) > 1
        for members, fills, drains in groups if may_share else ():
            if len(fills) > 1:
                starts, ends = sorted([*fills, *buffer.fills]), sorted([*drains, *buffer.drains])
                if all(map(lt, ends, starts[1:])):  # Each drains before the next fills.
                    members.append(buffer)
                    fills[:], drains[:] = starts, ends
                    break
        else:
            groups.append(([buffer], [*buffer.fills], [*buffer.drains]))
    return [members for members, _, _ in groups]


def suffix_minimums(values: Sequence[int]) -> list[int]:
    return list(accumulate(reversed(values), min))[::-1]
