"""This module lifts a table of unknown type out of its file, so that another file can hold it.

Without the type, a number cannot be told from a reference. So no field is changed: the table keeps
its distance to everything that a field might lead to, and the bytes between are left as zeros. A
reference can lead to bytes that no known table accounts for, or to the start of a known list or
string that is shared, but not into the middle of one, nor to weights or a known table. A number
that happens to lead to such a place costs zeros, as far as anything that it could refer to.
"""

from __future__ import annotations

import struct
from bisect import bisect_right
from collections.abc import Iterable, Iterator

from .flatbuffer import DATA_ALIGNMENT, Flatbuffer, Table
from .graph import OpaqueOptions


class Extractor:
    def __init__(self, file: Flatbuffer, weights: Iterable[tuple[int, int]]) -> None:
        """Take a file that has been read, and the start and size of each buffer's data."""
        self._file = file
        self._starts = sorted(file.extents)
        self._weight_starts = {place for start, _ in weights for place in (start - 4, start)}

    def extract(self, slot: str, code: int, table: Table) -> OpaqueOptions:
        """Copy a table with all that it may refer to. `slot` and `code` say how it was attached."""
        data, start = self._file.data, table.start
        pieces = self._reachable(table)
        count = len(table.offsets) + 2
        vtable = struct.pack(f"<{count}H", 2 * count, table.size, *table.offsets)
        first = (min(pieces) - len(vtable)) // DATA_ALIGNMENT * DATA_ALIGNMENT  # All stays aligned.
        self._file.charge(size := max(pieces.values()) - first)
        lifted = bytearray(size)
        for low, high in pieces.items():
            lifted[low - first : high - first] = data[low:high]
        # The table gets a vtable of its own, as it may share one with a table far away.
        lifted[: len(vtable)] = vtable
        struct.pack_into("<i", lifted, start - first, start - first)
        return OpaqueOptions(slot, code, bytes(lifted), start - first)

    def _reachable(self, table: Table) -> dict[int, int]:
        """Return the start and end of the table, and of each piece that it may refer to."""
        pieces = {table.start: min(table.start + table.size, len(self._file.data))}
        places = [table.start + offset for offset in table.offsets if offset]
        followed = set(places)
        for place in places:
            for start, end, is_unknown in self._targets(place):
                if start not in pieces:
                    pieces[start] = end
                    self._file.charge(end - start)
                    words = set(range(start + -start % 4, end - 3, 4)) if is_unknown else set()
                    places.extend(words - followed)
                    followed |= words
        return pieces

    def _targets(self, place: int) -> Iterator[tuple[int, int, bool]]:
        """Yield the start and end of what a reference at `place` would lead to, and whether that
        may hold more references. If it could be a table, yield its vtable too."""
        data = self._file.data
        target = place + int.from_bytes(data[place : place + 4], "little")
        if place % 4 or target % 4 or target == place or not (end := self._extent_end(target)):
            return
        if target in self._file.extents:
            if target in self._file.list_starts:
                yield target, end, False
            return
        yield target, end, True
        vtable = target - int.from_bytes(data[target : target + 4], "little", signed=True)
        if vtable % 2 == 0 and (end := self._extent_end(vtable)):
            size = int.from_bytes(data[vtable : vtable + 2], "little")
            if size >= 4 and size % 2 == 0 and vtable + size <= end:
                yield vtable, end, False

    def _extent_end(self, start: int) -> int | None:
        """Return the end of whatever starts at `start`, or None if nothing can start there."""
        extents, size = self._file.extents, len(self._file.data)
        if not 0 < start <= size - 4 or start in self._weight_starts:
            return None
        after = bisect_right(self._starts, start)
        if after and start not in extents and extents[self._starts[after - 1]] > start:
            return None
        end = self._starts[after] if after < len(self._starts) else size
        return max(end, extents.get(start, 0))
