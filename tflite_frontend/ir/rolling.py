"""This module sizes the buffers of the tensors inside a cascade, and lets them take turns.

A ring that always holds some rows cannot lend its bytes. So a tensor may instead keep only its
halo, the rows that later stripes of its readers still need, in a small store of its own. Each new
stripe then goes to a work buffer, which is free again once it has been read. A kernel reads the
halo and the new rows as two tiles.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate
from operator import lt, sub

from ..model.frozen import frozen
from ..model.graph import Tensor
from .operations import frame_of
from .storage import Part, stored_bytes

HALO_ROW_MULTIPLE = 16
"""DMA saves a halo, and it moves multiples of this many bytes."""
_MOST_HALO_PER_BODY = 4  # A halo moves on by a copy for each stripe's worth of its rows.

Touch = tuple[int, int, int]
"""A `Touch` is a stripe's time, and the elements or rows [low, high) that it touches."""


@frozen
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
    """With a halo store, these are the rows that are kept, and the rows that come next: at the
    start, and after each drain that some read follows."""


def ring(
    depth: int, tensor: int, record: Tensor, touches: Sequence[Touch], multiple: int = 1
) -> RollingBuffer:
    """Return a ring that holds all that is needed at once, in a multiple of so many rows."""
    height, columns, channels = frame_of(record.shape)
    rows, fills, drains = 1, [], []
    if touches:
        times, lows, highs = zip(*touches, strict=True)
        lowest, highest = suffix_minimums(lows), _prefix_maximums(highs)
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
    lowest = [low // row for low in suffix_minimums(lows)]
    fills = [time for time, _, _ in writes]
    bodies = [range(low // row, high // row) for _, low, high in writes]
    readers = [bisect_left(times, time) for time in fills]  # Each write has the next read.
    if readers[-1] == len(times):
        return plain
    halo = 0
    for before, body, reader in zip(bodies, bodies[1:], readers[1:], strict=False):
        if body.start != before.stop and lowest[reader] < body.start:
            return plain
        halo = max(halo, before.stop - lowest[reader])
    part = Part(max(map(len, bodies)), channels, halo)
    if not 0 < halo <= _MOST_HALO_PER_BODY * part.rows or halo >= plain.part.rows:
        return plain
    drains, turns = [], [(bodies[0][:0], bodies[0])]
    for time, body, reader, after in zip(fills, bodies, readers, [*bodies[1:], None], strict=True):
        # The work buffer is free as soon as all that is still needed fits in the store.
        later = bisect_left(lowest, body.stop - halo, reader)
        drains.append(times[later - 1] if later > reader else time)
        if later < len(times):
            kept = range(min(lowest[later], body.stop), body.stop)
            turns.append((kept, after or range(body.stop, body.stop)))
    size = stored_bytes(record, part)
    return RollingBuffer(plain.depth, plain.tensor, part, size, fills, drains, turns)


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
    if (ordered := sorted(values)) == list(values):  # They mostly are, and this is much quicker.
        return ordered
    return list(accumulate(reversed(values), min))[::-1]


def _prefix_maximums(values: Sequence[int]) -> list[int]:
    ordered = sorted(values)
    return ordered if ordered == list(values) else list(accumulate(values, max))
