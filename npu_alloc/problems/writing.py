"""This module writes problems and solutions in MiniMalloc's CSV format.

A column is there only if some buffer uses it, so a problem that MiniMalloc could state has none
of ours. Blocked bytes are rows that are fixed and always live, so other tools keep off them too.
"""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..allocators.problem import Buffer, Interval, Offsets, Problem
from ..support.files import PathLike, write_files
from .ids import ids_of
from .sheet import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, Sheet
from .validation import Buffers, as_problem

# MiniMalloc needs a number in every row, and knows no quoting.
_DEFAULTS = {"alignment": 1, "hint": -1, "blocked": 0, "escaped": 0}
_NEED_QUOTES = ',"'


def write_problem(problem: Problem | Buffers, path: PathLike) -> None:
    """Write a CSV file. A name that an earlier buffer has gets a suffix, such as ~2."""
    write_files({os.fspath(path): csv_text(sheet_of(as_problem(problem))).encode()})


def sheet_of(problem: Problem, hints: Offsets | None = None) -> Sheet:
    names = list(_distinct([buffer.name for buffer in problem.buffers], ()))
    buffers = tuple(replace(b, name=name) for b, name in zip(problem.buffers, names, strict=True))
    spans = tuple(
        Interval(b.lifetime[0].start, b.lifetime[-1].stop) if b.lifetime else Interval(0, 1)
        for b in buffers
    )
    ids = ids_of(names, _NEED_QUOTES)
    return Sheet(replace(problem, buffers=buffers), ids, spans, hints or (None,) * len(buffers))


def csv_text(sheet: Sheet, offsets: Offsets | None = None) -> str:
    """Return the solution's text, or without `offsets` the problem's."""
    problem, ids = sheet.problem, sheet.ids
    fixed = offsets or [buffer.fixed_offset for buffer in problem.buffers]
    rows = list(map(_row, ids, problem.buffers, sheet.spans, sheet.hints, fixed))
    for o in problem.overlaps:
        earlier = rows[o.first].get("overlaps", "")
        rows[o.first]["overlaps"] = f"{earlier} {ids[o.second]}@{o.least}:{o.most}".lstrip()
    for tie in problem.ties:
        rows[tie.buffer]["tie"] = f"{ids[tie.source]}@{tie.distance}"
    always = {"lower": 0, "upper": max((span.stop for span in sheet.spans), default=1)}
    names = _distinct(["blocked"] * len(problem.blocked), ids)
    for name, span in zip(names, problem.blocked, strict=True):
        where = {"size": span.stop - span.start, "offset": span.start}
        rows.append({"id": name, **always, **where, "blocked": 1})
    used = {column for row in rows for column in row}
    if offsets is not None:
        used.add("offset")
    columns = [*REQUIRED_COLUMNS, *(column for column in OPTIONAL_COLUMNS if column in used)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([row.get(column, _DEFAULTS.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _row(
    row_id: str, buffer: Buffer, span: Interval, hint: int | None, offset: int | None
) -> dict[str, object]:
    cells = {
        **{"id": row_id, "lower": span.start, "upper": span.stop, "size": buffer.size},
        "escaped": None if row_id == buffer.name else 1,
        "alignment": None if buffer.alignment == 1 else buffer.alignment,
        "gaps": _gaps(buffer, span) or None,
        **{"hint": hint, "content": buffer.content, "offset": offset},
    }
    return {column: value for column, value in cells.items() if value is not None}


def _gaps(buffer: Buffer, span: Interval) -> str:
    live = (step for interval in buffer.lifetime for step in (interval.start, interval.stop))
    edges = [span.start, *live, span.stop]
    gaps = [(a, f"{a}-{b}") for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    for steps, held in ((window.steps, window.held) for window in buffer.windows):
        gaps.append((steps.start, f"{steps.start}-{steps.stop}@{held.start}:{held.stop}"))
    return " ".join(text for _, text in sorted(gaps))


def _distinct(names: Sequence[str], taken: Sequence[str]) -> Iterator[str]:
    """Yield the names, with a suffix such as ~2 on each that is repeated or `taken`."""
    uses, given = dict.fromkeys(taken, 1), set(names)
    for name in names:
        unique = name
        while unique in uses or (unique != name and unique in given):
            uses[name] += 1
            unique = f"{name}~{uses[name]}"
        uses[unique] = 1
        yield unique
