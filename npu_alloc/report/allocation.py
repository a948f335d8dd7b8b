"""--verbose-allocation: Vela's classic table, for each memory area and type."""

from __future__ import annotations

from collections.abc import Iterator

from ..records import Plan, Region
from .entries import entries
from .text import printable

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
    """As in Vela, times include both ends. Memory Usage is the most live in the row's life."""
    yield _ROW.format(*_COLUMNS.split(", "))
    rows = [
        (span, entry) for entry in entries(plan.placement, region) for span in entry.buffer.lifetime
    ]
    usage = {span: max(region.live_bytes[span.start : span.stop]) for span in {s for s, _ in rows}}
    for span, entry in sorted(rows, key=lambda row: (row[0].start, row[0].stop, row[1].offset)):
        yield _ROW.format(
            span.start,
            span.stop - 1,
            hex(entry.offset),
            hex(entry.end),
            entry.buffer.size,
            usage[span],
            entry.purpose.value,
            printable(entry.buffer.name),
        )
    bound, overhead = region.lower_bound, region.size - region.lower_bound
    for label, size in (("Peak Tensor Size: ", bound), ("Peak Memory Usage:", region.size)):
        yield f"Allocation {label} {size:9} ({size:#10x}) Bytes {size / 1024:8.2f} KiB"
    percent = 100 * overhead / max(bound, 1)
    yield f"Allocation Overhead:          {overhead:9} Bytes ({percent:.2f} %)"
