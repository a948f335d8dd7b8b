"""Writes problems and solutions in MiniMalloc's CSV format.

A column is there only if some buffer uses it, so a problem that MiniMalloc could state has none
of ours. Blocked bytes are rows that are fixed and always live, so other tools keep off them too.
"""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ..allocators.problem import Buffer, Interval, Offsets, Problem
from ..files import PathLike, write_files
from .sheet import Sheet
from .validation import Buffers, as_problem

_COLUMNS = (
    *("id", "lower", "upper", "size", "alignment", "hint", "gaps"),
    *("overlaps", "tie", "content", "blocked", "offset"),
)
_ALWAYS = 4
_DEFAULTS = {"alignment": 1, "hint": -1, "blocked": 0}  # MiniMalloc needs a number in every row.
_UNSAFE = re.compile(r'[\s,;"@\x00-\x1f]|^#')  # MiniMalloc knows no quoting.


def write_problem(problem: Problem | Buffers, path: PathLike) -> None:
    """Write a CSV file. Names are changed as far as is needed to make them ids."""
    write_files({os.fspath(path): csv_text(sheet_of(as_problem(problem))).encode()})


def sheet_of(problem: Problem, hints: Offsets | None = None) -> Sheet:
    names = _distinct((_UNSAFE.sub("_", buffer.name) or "_" for buffer in problem.buffers), ())
    buffers = tuple(replace(b, name=name) for b, name in zip(problem.buffers, names, strict=True))
    spans = tuple(
        Interval(b.lifetime[0].start, b.lifetime[-1].stop) if b.lifetime else Interval(0, 1)
        for b in buffers
    )
    return Sheet(replace(problem, buffers=buffers), spans, hints or (None,) * len(buffers))


def csv_text(sheet: Sheet, offsets: Offsets | None = None) -> str:
    """The solution, or without `offsets` the problem."""
    problem = sheet.problem
    names = [buffer.name for buffer in problem.buffers]
    fixed = offsets or [buffer.fixed_offset for buffer in problem.buffers]
    rows = list(map(_row, problem.buffers, sheet.spans, sheet.hints, fixed))
    for o in problem.overlaps:
        earlier = rows[o.first].get("overlaps", "")
        rows[o.first]["overlaps"] = f"{earlier} {names[o.second]}@{o.least}:{o.most}".lstrip()
    for tie in problem.ties:
        rows[tie.buffer]["tie"] = f"{names[tie.source]}@{tie.distance}"
    always = {"lower": 0, "upper": max((span.stop for span in sheet.spans), default=1)}
    ids = _distinct(["blocked"] * len(problem.blocked), names)
    for name, span in zip(ids, problem.blocked, strict=True):
        where = {"size": span.stop - span.start, "offset": span.start}
        rows.append({"id": name, **always, **where, "blocked": 1})
    used = {column for row in rows for column in row} | {*_COLUMNS[:_ALWAYS]}
    columns = [c for c in _COLUMNS if c in used or (c == "offset" and offsets is not None)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([row.get(column, _DEFAULTS.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _row(buffer: Buffer, span: Interval, hint: int | None, offset: int | None) -> dict[str, object]:
    cells = {
        **{"id": buffer.name, "lower": span.start, "upper": span.stop, "size": buffer.size},
        "alignment": None if buffer.alignment == 1 else buffer.alignment,
        "gaps": _gaps(buffer, span) or None,
        **{"hint": hint, "content": buffer.content, "offset": offset},
    }
    return {column: value for column, value in cells.items() if value is not None}


def _gaps(buffer: Buffer, span: Interval) -> str:
    edges = [span.start, *(n for own in buffer.lifetime for n in (own.start, own.stop)), span.stop]
    gaps = [(a, f"{a}-{b}") for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    for steps, held in ((window.steps, window.held) for window in buffer.windows):
        gaps.append((steps.start, f"{steps.start}-{steps.stop}@{held.start}:{held.stop}"))
    return " ".join(text for _, text in sorted(gaps))


def _distinct(names: Iterable[str], taken: Sequence[str]) -> Iterator[str]:
    uses = dict.fromkeys(taken, 1)
    for name in names:
        unique = name
        while unique in uses:
            uses[name] += 1
            unique = f"{name}~{uses[name]}"
        uses[unique] = 1
        yield unique
