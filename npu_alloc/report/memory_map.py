"""This module draws addresses over time in a few lines of ASCII, for --memory-map."""

from __future__ import annotations

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise
from string import ascii_lowercase, ascii_uppercase

from ..records.placement import Placement, Purpose, Region
from ..records.plan import Plan
from ..support.text import counted, shortened, table
from .entries import Entry, entries, largest_first, peak_step, time_axis

_ROWS, _COLUMNS = 12, 84
_NAMED = 6
_NAME_WIDTH = 56
_FREE, _SHARED = ".", "#"
_SYMBOLS = {Purpose.ROLLING: "~", Purpose.WEIGHT_BUFFER: "="}


def memory_maps(plan: Plan) -> Iterator[str]:
    for region in plan.placement.working:
        if region.size:
            yield from _map(plan.placement, region)
    yield f"a-z other tensors  ~ rolling buffers  = weights  {_SHARED} shared bytes  {_FREE} free"


def _map(placement: Placement, region: Region) -> Iterator[str]:
    listed, peak = entries(placement, region), peak_step(placement, region)
    whole = [entry for entry in listed if entry.purpose not in _SYMBOLS]
    named = largest_first(entry for entry in whole if entry.is_live(peak))[:_NAMED]
    symbols = {id(entry): _SYMBOLS.get(entry.purpose, "") for entry in listed}
    symbols |= zip(map(id, whole), cycle(ascii_lowercase))
    symbols |= zip(map(id, named), ascii_uppercase, strict=False)
    height = -(-region.size // _ROWS)
    steps = _steps_shown(placement, region, peak)
    columns = {}
    for step in set(steps):
        live = [(e.at(step), symbols[id(e)]) for e in listed if e.is_live(step)]
        columns[step] = _column(live, height, region.size)
    margin = max(len(f"{region.size:,}"), len("peak"))
    passes = counted(len(placement.schedule.program.passes), "pass")
    yield f"Map of {region.ranges.bank.title}: {passes} across, {height:,} B in each row"
    for row in reversed(range(_ROWS)):
        label = {_ROWS - 1: f"{region.size:,}", 0: "0"}.get(row, "")
        yield f"{label:>{margin}} |{''.join(columns[step][row] for step in steps)}"
    marks = "".join("^" if step == peak else "-" for step in steps)
    yield f"{'peak':>{margin}} +{marks}"
    parts = ((symbols[id(entry)], entry.at(peak).buffer) for entry in named)
    rows = [(mark, f"{part.size:,} B", shortened(part.name, _NAME_WIDTH)) for mark, part in parts]
    yield from table(rows, "<><")


def _steps_shown(placement: Placement, region: Region, peak: int) -> list[int]:
    """Choose a step for each column. Of several that fall in one, the highest is shown."""
    steps = [n for n, step in enumerate(placement.schedule.steps) for _ in step.passes]
    axis = time_axis(placement)
    edges = [bisect(axis, column * axis[-1] / _COLUMNS) - 1 for column in range(_COLUMNS)]
    return [
        max(steps[start : max(stop, start + 1)], key=lambda n: (region.live_bytes[n], n == peak))
        for start, stop in pairwise([*edges, len(steps)])
    ]


def _column(live: Sequence[tuple[Entry, str]], height: int, size: int) -> str:
    """Draw a column from the bottom up. A cell shows what takes the most of it."""
    cells = [Counter[str]() for _ in range(_ROWS)]
    edges = {*range(0, size, height), size, *(at for e, _ in live for at in (e.offset, e.end))}
    for start, stop in pairwise(sorted(edges)):
        found = [symbol for entry, symbol in live if entry.offset <= start < entry.end]
        symbol = _SHARED if found[1:] else found[0] if found else _FREE
        cells[start // height][symbol] += stop - start
    return "".join(cell.most_common(1)[0][0] if cell else " " for cell in cells)
