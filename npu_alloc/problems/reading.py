"""This module reads problems and solutions in MiniMalloc's CSV format, with our columns."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ..allocators.problem import Buffer, Interval, Overlap, Problem, Tie, Window, union
from ..support.errors import InputError, nearest, with_location
from ..support.files import PathLike
from .ids import ids_of, is_plain, name_of
from .sheet import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, Sheet
from .table import CsvTable, Row, integer
from .validation import buffer_fault, check_problem

_NUMBER = r"(0[xX][0-9a-fA-F]+|\d+)"
_GAP = re.compile(rf"{_NUMBER}-{_NUMBER}(?:@{_NUMBER}:{_NUMBER})?")
_OVERLAP = re.compile(r"@(-?\d+):(-?\d+)(?:\s+|$)")
_TIE = re.compile(r"(.+)@(-?\d+)")
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def read_problem(path: PathLike) -> Problem:
    """Read a CSV file. An `offset` fixes its buffer."""
    return read_sheet(path).problem


def read_sheet(path: PathLike) -> Sheet:
    table = CsvTable(path, "problem", REQUIRED_COLUMNS)
    is_inclusive = table.headings["upper"] == "end"
    buffers: list[Buffer] = []
    spans, hints, blocked = [], [], []
    related: list[tuple[int, int, Row]] = []
    indices: dict[str, int] = {}
    id_lines: dict[str, int] = {}
    name_lines: dict[str, int] = {}
    for line, row in table.rows():
        try:
            span, buffer = _buffer(row, is_inclusive)
            _check_unique(id_lines, row["id"], line)
            _check_unique(name_lines, buffer.name, line)
            if "blocked" in row and integer(row["blocked"], "blocked"):
                blocked += _blocked(buffer)
                continue
            hint = integer(row["hint"], "hint") if "hint" in row else -1
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if "overlaps" in row or "tie" in row:
            related.append((line, len(buffers), row))
        indices[row["id"]] = len(buffers)
        buffers.append(buffer)
        spans.append(span)
        hints.append(hint if hint >= 0 else None)
    overlaps: list[Overlap] = []
    ties = []
    for line, index, row in related:
        with with_location(f"{path}, line {line}"):
            overlaps += _overlaps(row.get("overlaps", ""), index, indices)
            ties += [_tie(row["tie"], index, indices)] if "tie" in row else []
    problem = Problem(tuple(buffers), tuple(overlaps), union(blocked), None, tuple(ties))
    with with_location(str(path)):
        check_problem(problem)
    warnings = (f"{path}: {warning}" for warning in _warnings(table, buffers))
    ids = tuple(indices) if all(map(is_plain, indices)) else ids_of([b.name for b in buffers])
    return Sheet(problem, ids, tuple(spans), tuple(hints), tuple(warnings))


def with_solution(sheet: Sheet, path: PathLike) -> Sheet:
    """Fix every buffer where a solution file has it. Read only its ids and offsets."""
    offsets: dict[str, int] = {}
    lines: dict[str, int] = {}
    for line, row in CsvTable(path, "solution", ("id", "offset")).rows():
        with with_location(f"{path}, line {line}"):
            if not integer(row.get("blocked", "0"), "blocked"):
                _check_unique(lines, name := _cell(row, "id"), line)
                offsets[name] = integer(_cell(row, "offset"), "offset")
    # We escape the ids of a problem that would be formulas, and another tool leaves them.
    names = [buffer.name for buffer in sheet.problem.buffers]
    ids = max(sheet.ids, names, key=lambda spelling: len(offsets.keys() & spelling))
    buffers = []
    with with_location(str(path)):
        for row_id, buffer in zip(ids, sheet.problem.buffers, strict=True):
            if (offset := offsets.pop(row_id, None)) is None:
                raise InputError(f"{row_id!r} is missing. Give a row for every buffer.")
            if buffer.fixed_offset not in (None, offset):
                raise InputError(
                    f"{buffer.name!r} lies at {offset}, but the problem fixes it at "
                    f"{buffer.fixed_offset}. Move it there."
                )
            buffers.append(replace(buffer, fixed_offset=offset))
        if (extra := next(iter(offsets), None)) is not None:
            raise InputError(f"the problem has no buffer {extra!r}. Check that the files match.")
        check_problem(problem := replace(sheet.problem, buffers=tuple(buffers)))
    return replace(sheet, problem=problem)


def _cell(row: Row, column: str) -> str:
    if column not in row:
        raise InputError(f"{column} is empty. Fill it in, or take the row out.")
    return row[column]


def _check_unique(lines: dict[str, int], name: str, line: int) -> None:
    if lines.setdefault(name, line) != line:
        raise InputError(f"the id {name!r} is on line {lines[name]} too. Give each row its own.")


def _buffer(row: Row, is_inclusive: bool) -> tuple[Interval, Buffer]:
    name = _cell(row, "id")
    if "escaped" in row and integer(row["escaped"], "escaped"):
        name = name_of(name)
    lower, upper = integer(_cell(row, "lower"), "lower"), integer(_cell(row, "upper"), "upper")
    if lower < 0:
        raise InputError(f"{name!r} starts at {lower}. Shift all times, so that none is negative.")
    if upper + is_inclusive <= lower:
        remedy = "Give the earlier time first."
        if upper == lower:
            remedy = "The column upper is exclusive; name it end if it holds the last live step."
        raise InputError(f"{name!r} lives from {lower} to {upper}, which is never. {remedy}")
    span = Interval(lower, upper + is_inclusive)
    lifetime, windows = _gaps(row["gaps"], span, is_inclusive) if "gaps" in row else ((span,), ())
    size = integer(_cell(row, "size"), "size")
    given = {k: integer(row[k], k) for k in ("alignment", "offset", "content") if k in row}
    place = given.get("alignment", 1), given.get("offset")
    buffer = Buffer(name, size, lifetime, *place, given.get("content"), windows)
    if fault := buffer_fault(buffer):
        raise InputError(f"{name!r}: {fault}")
    return span, buffer


def _gaps(
    cell: str, span: Interval, is_inclusive: bool
) -> tuple[tuple[Interval, ...], tuple[Window, ...]]:
    """Return the lifetime that the gaps leave, and the windows in which only some bytes live."""
    gaps = []
    for text in cell.split():
        if not (match := _GAP.fullmatch(text)):
            raise InputError(f"the gap {text!r} cannot be read. Write it like 5-9 or 5-9@0:64.")
        start, stop, low, high = (integer(number or "0", "a gap") for number in match.groups())
        if start > stop or low > high:
            raise InputError(f"the gap {text!r} runs backwards. Put the smaller number first.")
        gaps.append((start, stop + is_inclusive, low, high, text))
    lifetime, windows, live_from, free_from = [], [], span.start, span.start
    for start, stop, low, high, text in sorted(gap for gap in gaps if gap[0] < gap[1]):
        if start < free_from or stop > span.stop:
            raise InputError(
                f"the gap {text!r} meets another or leaves the buffer's life. Shorten it."
            )
        if low < high:
            windows.append(Window(Interval(start, stop), Interval(low, high)))
        else:
            lifetime.append((live_from, start))
            live_from = stop
        free_from = stop
    lifetime.append((live_from, span.stop))
    return tuple(Interval(start, stop) for start, stop in lifetime if start < stop), tuple(windows)


def _blocked(row: Buffer) -> list[Interval]:
    if row.fixed_offset is None:
        raise InputError(f"{row.name!r} is blocked, but has no offset. Say where it starts.")
    return [Interval(row.fixed_offset, row.fixed_offset + row.size)] if row.size else []


def _overlaps(cell: str, index: int, indices: Mapping[str, int]) -> Iterator[Overlap]:
    *parts, rest = _OVERLAP.split(cell)
    if rest:
        raise InputError(f"the overlap {rest!r} cannot be read. Write it like input@-64:0.")
    for name, *ends in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        other = _index_of(name, indices)
        yield Overlap(index, other, *(integer(end, "an overlap") for end in ends))


def _tie(cell: str, index: int, indices: Mapping[str, int]) -> Tie:
    if not (match := _TIE.fullmatch(cell)):
        raise InputError(f"the tie {cell!r} cannot be read. Write it like input@64.")
    return Tie(index, _index_of(match[1], indices), integer(match[2], "a tie"))


def _index_of(name: str, indices: Mapping[str, int]) -> int:
    if name not in indices:
        raise InputError(f"no buffer has the id {name!r}. Name one that the file has.")
    return indices[name]


def _warnings(table: CsvTable, buffers: Sequence[Buffer]) -> Iterator[str]:
    """Yield a warning for each thing that is valid, but unlikely to be meant."""
    if buffers and buffers[-1].name.lower().rstrip("s:") in ("total", "grand total"):
        yield f"the last row, {buffers[-1].name!r}, is placed too. Delete it if it is no buffer."
    if name := next((b.name for b in buffers if _STRAY_BYTE.search(b.name)), None):
        yield f"the id {name!r} has a byte that is not UTF-8. Save the file as UTF-8."
    if lines := table.rows_left_out:
        yield (
            f"comments that look like rows are left out, the first on line {lines[0]}. To keep "
            "one, put its first cell in quotes."
        )
    unused = [column for column in OPTIONAL_COLUMNS if column not in table.headings]
    for heading in table.unknown:
        if guess := nearest(heading, unused, 0.7):
            yield f"the column {heading!r} is ignored. Did you mean {guess}?"
