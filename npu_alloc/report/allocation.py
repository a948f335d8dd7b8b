"""This module prints Vela's classic table of each region, for --verbose-allocation."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ..allocators.problem import Buffer, Interval
from ..records.placement import Region
from ..records.plan import Plan
from ..support.text import printable
from .entries import Entry, entries

_ROW = "{:>10} - {:>10}: {:>10} - {:>10}: {:>11}: {:>12}: {:<13}: {}"
_COLUMNS = "Start Time, End Time, Start Addr, End Addr, Tensor Size, Memory Usage, Purpose, Name"


def allocation_tables(plan: Plan) -> Iterator[str]:
    for area, use in plan.memory.items():
        for region in plan.placement.regions:
            if region.ranges.area.value == area:
                kind = region.ranges.bank.label
                caveat = "" if use.types[kind].exact else " (sizes are estimates)"
                yield "#" * 80
                yield f"Tensor Allocation for {area}, {kind}{caveat}"
                yield from _table(plan, region)


def _table(plan: Plan, region: Region) -> Iterator[str]:
    parts = (part for entry in entries(plan.placement, region) for part in _parts(entry))
    rows = [(part.buffer, part.offset, part.purpose.value) for part in parts]
    return classic_table(rows, list(enumerate(region.live_bytes)), region.lower_bound, region.size)


def _parts(entry: Entry) -> Iterator[Entry]:
    """Cut a buffer that is filled or used up in parts into a row for each part."""
    lifetime, windows = entry.buffer.lifetime, entry.buffer.windows
    spans = (*lifetime, *(window.steps for window in windows))
    for start, stop in pairwise(sorted({at for span in spans for at in (span.start, span.stop)})):
        if entry.is_live(start):
            part = entry.at(start)
            yield replace(part, buffer=replace(part.buffer, lifetime=(Interval(start, stop),)))


def classic_table(
    placed: Iterable[tuple[Buffer, int, str]], live: Sequence[tuple[int, int]], bound: int, top: int
) -> Iterator[str]:
    """List buffers with their offsets and purposes. `live` has the bytes from each step on. As in
    Vela, times include both ends, and Memory Usage is the most live in the row's life."""
    yield _ROW.format(*_COLUMNS.split(", "))
    rows = [(span, *row) for row in placed for span in row[0].lifetime]
    steps, sizes = [step for step, _ in live], np.array([size for _, size in live], np.int64)
    for span, buffer, offset, purpose in sorted(rows, key=lambda r: (r[0].start, r[0].stop, r[2])):
        during = sizes[bisect_right(steps, span.start) - 1 : bisect_left(steps, span.stop)]
        times, ends = (span.start, span.stop - 1), (hex(offset), hex(offset + buffer.size))
        yield _ROW.format(*times, *ends, buffer.size, during.max(), purpose, printable(buffer.name))
    for label, size in (("Peak Tensor Size: ", bound), ("Peak Memory Usage:", top)):
        yield f"Allocation {label} {size:9} ({size:#10x}) Bytes {size / 1024:8.2f} KiB"
    percent = 100 * (top - bound) / max(bound, 1)
    yield f"Allocation Overhead:          {top - bound:9} Bytes ({percent:.2f} %)"
