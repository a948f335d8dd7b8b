"""This module reads the CSV file of a problem or a solution into named cells."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice

from ..support.errors import InputError, nearest
from ..support.files import PathLike, read_text
from ..support.sizes import parse_size
from .sheet import OPTIONAL_COLUMNS, REQUIRED_COLUMNS

_COLUMN_OF = {column: column for column in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)}
_COLUMN_OF.update(buffer="id", buffer_id="id", begin="lower", start="lower", end="upper")
_TEXT_COLUMNS = "id", "overlaps", "tie"
_DELIMITERS = ",;\t"
_TITLE_LINES = 50
_COMMENT = re.compile(r"(?:^|\s)#")
_COMMENT_OR_BLANK = re.compile(r"\s*(?:#(?![,;\t])|$)")  # A first column may be headed "#".
_SPREADSHEET_ERROR = re.compile(r"#[A-Z0-9/]+[!?]|#N/A|##+")

Row = dict[str, str]
"""A `Row` maps each column to its cell, unless that is empty."""


class CsvTable:
    def __init__(self, path: PathLike, what: str, required: Sequence[str]) -> None:
        self._path, self._required = path, required
        text = read_text(path, what)
        if "\0" in text:
            raise InputError(f"{path}: the {what} is not a text file. Save it as CSV.")
        self._lines = list(io.StringIO(f"{text}\n", newline=None))
        self._header_line, self._delimiter, cells = self._find_header()
        self._width = len(cells)
        self.headings: dict[str, str] = {}
        """Each column that the file has maps to its heading there."""
        self._indices: dict[str, int] = {}
        self.rows_left_out: list[int] = []
        """These lines are comments that would have been whole rows."""
        self.unknown = [cell for cell in cells if cell and cell not in _COLUMN_OF]
        for index, cell in enumerate(cells):
            if (column := _COLUMN_OF.get(cell)) in self.headings:
                raise InputError(
                    f"{path}: the columns {self.headings[column]!r} and {cell!r} say the same. "
                    "Keep one of them."
                )
            if column:
                self.headings[column], self._indices[column] = cell, index
        self._after_numbers = {
            index + 1: bool(cells[index + 1])
            for column, index in self._indices.items()
            if self._delimiter == "," and column not in _TEXT_COLUMNS and index + 1 < self._width
            if cells[index + 1] not in _COLUMN_OF
        }
        """The "000" of "4,000" could land in these unused columns. True means one is headed."""

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Yield each row with its line number. Leave out empty rows and comments."""
        for number, line in enumerate(self._lines[self._header_line :], self._header_line + 1):
            if (cells := _cells(line, self._delimiter)) is None:
                raise InputError(
                    f"{self._path}, line {number}: a cell does not end. Check its quotation marks."
                )
            if "#" in line:
                if self._is_comment(line, cells, number):
                    continue
                cells = self._without_comment(cells)
            if any(cell.strip() for cell in cells[self._width :]):
                raise InputError(
                    f"{self._path}, line {number}: the row has {len(cells)} cells, and the header "
                    f"{self._width}. Write numbers without separators, and quote other text."
                )
            for index, is_named in self._after_numbers.items():
                if index < len(cells) and _is_split(cells[index - 1], cells[index], is_named):
                    raise InputError(
                        f"{self._path}, line {number}: {cells[index - 1].strip()},"
                        f"{cells[index].strip()} may be one number. Write it without the comma."
                    )
            row = {
                column: cell
                for column, index in self._indices.items()
                if index < len(cells) and (cell := cells[index].strip())
            }
            if row:
                yield number, row

    def _is_comment(self, line: str, cells: list[str], number: int) -> bool:
        """Tell a comment from a row whose id starts with "#", which has numbers and no "# "."""
        if not line.lstrip().startswith("#"):
            return False
        numbers = [self._indices[c] for c in self._required if c not in _TEXT_COLUMNS]
        if not all(n < len(cells) and cells[n].strip()[:1].isdigit() for n in numbers):
            return True
        if is_comment := line.lstrip().startswith("# "):
            self.rows_left_out.append(number)
        return is_comment

    def _without_comment(self, cells: list[str]) -> list[str]:
        texts = [self._indices.get(column) for column in _TEXT_COLUMNS]
        for index, cell in enumerate(cells):
            is_known = index in self._indices.values() or index >= self._width - 1
            if index < self._width and _SPREADSHEET_ERROR.fullmatch(cell.strip()):
                continue
            if is_known and index not in texts and (comment := _COMMENT.search(cell)):
                return [*cells[:index], cell[: comment.start()]]
        return cells

    def _find_header(self) -> tuple[int, str, list[str]]:
        """Return the number, delimiter and headings of the first line with the required columns."""
        best: tuple[list[str], list[str]] = (list(self._required), [])
        lines = (pair for pair in enumerate(self._lines, 1) if not _COMMENT_OR_BLANK.match(pair[1]))
        for number, line in islice(lines, _TITLE_LINES):
            for delimiter in _DELIMITERS:
                headings = _cells(line, delimiter) or ()
                cells = [_COMMENT.split(heading)[0].strip().lower() for heading in headings]
                columns = set(map(_COLUMN_OF.get, cells))
                if not (missing := [column for column in self._required if column not in columns]):
                    return number, delimiter, cells
                best = min(best, (missing, cells), key=lambda pair: len(pair[0]))
        missing, cells = best
        cause = "the file is empty" if not "".join(self._lines).strip() else "there is no header"
        if cells:
            cause = f"the header has no column {missing[0]!r}"
            if guess := nearest(missing[0], [c for c in cells if c not in _COLUMN_OF]):
                cause += f" (is that {guess!r}?)"
        raise InputError(f"{self._path}: {cause}. Begin with the line {','.join(self._required)}.")


def _cells(line: str, delimiter: str) -> list[str] | None:
    """Split a line into cells. Return None if a quoted cell does not end on the line."""
    if '"' not in line:
        return line.split(delimiter)
    for text in line, _COMMENT.split(line)[0] + "\n":
        with suppress(csv.Error):
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            if not any("\n" in cell for cell in cells):
                return cells
    return None


def _is_split(number: str, rest: str, has_heading: bool) -> bool:
    """Tell whether two cells look like one number with a comma for thousands."""
    is_thousands = re.fullmatch(r"\s*\d{1,3},\d{3}\s*", f"{number},{rest}")
    return bool(is_thousands) and (not has_heading or rest.startswith("0"))


def integer(text: str, column: str) -> int:
    """Read a whole number, which may be hexadecimal, have a unit or be a spreadsheet's float."""
    with suppress(ValueError):
        return int(text)
    if len(text) <= 40 and not text.endswith(".000"):  # That point could separate thousands.
        with suppress(ArithmeticError, ValueError):
            if int((number := Decimal(text)).as_tuple().exponent) > 0:
                raise InputError(f"{column} is {text!r}, which may be rounded. Save every digit.")
            if number == int(number):
                return int(number)
    if text[-1].isalpha() or text[:2].lower() == "0x":
        with suppress(InputError):
            return parse_size(text)
    shown = text if len(text) <= 40 else f"{text[:37]}..."
    raise InputError(f"{column} is {shown!r}. Give a whole number, with no separators.")
