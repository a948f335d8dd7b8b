"""Reads a CSV file as people really save them, into named cells. It knows nothing of buffers."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import islice

from ..support.errors import InputError, nearest
from ..support.files import PathLike, read_text
from ..support.sizes import parse_size

_DELIMITERS = ",;\t"
_TITLE_LINES = 50
_COMMENT = re.compile(r"(?:^|\s)#")
_NO_HEADER = re.compile(r"\s*(?:#(?![,;\t])|$)")  # A first column may be headed "#".
_SPREADSHEET_ERROR = re.compile(r"#[A-Z0-9/]+[!?]|#N/A|##+")

Row = dict[str, str]
"""By column. An empty cell is left out."""


class CsvTable:
    def __init__(
        self,
        path: PathLike,
        what: str,
        spellings: Mapping[str, str],
        required: Sequence[str],
        texts: Sequence[str],
    ) -> None:
        """`spellings` maps each heading to its column. The `texts` are those that hold names."""
        self._path, self._spellings, self._required, self._texts = path, spellings, required, texts
        text = read_text(path, what)
        if "\0" in text:
            raise InputError(f"{path}: the {what} is not a text file. Save it as CSV.")
        self._lines = list(io.StringIO(f"{text}\n", newline=None))
        self._above, self._delimiter, cells = self._find_header()
        self._width = len(cells)
        self.headings: dict[str, str] = {}
        """For each column that the file has, how it spells it."""
        self._places: dict[str, int] = {}
        self.rows_left_out: list[int] = []
        """The lines of the comments that would have been whole rows."""
        self.unknown = [cell for cell in cells if cell and cell not in spellings]
        for place, cell in enumerate(cells):
            if (column := spellings.get(cell)) in self.headings:
                raise InputError(
                    f"{path}: the columns {self.headings[column]!r} and {cell!r} say the same. "
                    "Keep one of them."
                )
            if column:
                self.headings[column], self._places[column] = cell, place
        self._after_numbers = {
            place + 1: bool(cells[place + 1])
            for column, place in self._places.items()
            if self._delimiter == "," and column not in texts and place + 1 < self._width
            if cells[place + 1] not in spellings
        }
        """The unused columns that would take the rest of a number, and if they have a heading."""

    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each with the number of its line. Empty rows and comments are left out."""
        for number, line in enumerate(self._lines[self._above + 1 :], self._above + 2):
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
            for place, is_named in self._after_numbers.items():
                if place < len(cells) and _is_split(cells[place - 1], cells[place], is_named):
                    raise InputError(
                        f"{self._path}, line {number}: {cells[place - 1].strip()},"
                        f"{cells[place].strip()} may be one number. Write it without the comma."
                    )
            row = {
                column: cell
                for column, place in self._places.items()
                if place < len(cells) and (cell := cells[place].strip())
            }
            if row:
                yield number, row

    def _is_comment(self, line: str, cells: list[str], number: int) -> bool:
        """A name may start with a #, if the row has its numbers and no space follows the sign."""
        if not line.lstrip().startswith("#"):
            return False
        numbers = [self._places[c] for c in self._required if c not in self._texts]
        if not all(n < len(cells) and cells[n].strip()[:1].isdigit() for n in numbers):
            return True
        if is_comment := line.lstrip().startswith("# "):
            self.rows_left_out.append(number)
        return is_comment

    def _without_comment(self, cells: list[str]) -> list[str]:
        texts = [place for column, place in self._places.items() if column in self._texts]
        for place, cell in enumerate(cells):
            is_known = place in self._places.values() or place >= self._width - 1
            if place < self._width and _SPREADSHEET_ERROR.fullmatch(cell.strip()):
                continue
            if is_known and place not in texts and (comment := _COMMENT.search(cell)):
                return [*cells[:place], cell[: comment.start()]]
        return cells

    def _find_header(self) -> tuple[int, str, list[str]]:
        """Return the index, delimiter and headings of the first line with every required column."""
        best: tuple[list[str], list[str]] = (list(self._required), [])
        lines = (pair for pair in enumerate(self._lines) if not _NO_HEADER.match(pair[1]))
        for index, line in islice(lines, _TITLE_LINES):
            for delimiter in _DELIMITERS:
                headings = _cells(line, delimiter) or ()
                cells = [_COMMENT.split(heading)[0].strip().lower() for heading in headings]
                columns = set(map(self._spellings.get, cells))
                if not (missing := [column for column in self._required if column not in columns]):
                    return index, delimiter, cells
                best = min(best, (missing, cells), key=lambda pair: len(pair[0]))
        missing, cells = best
        cause = "the file is empty" if not "".join(self._lines).strip() else "there is no header"
        if cells:
            cause = f"the header has no column {missing[0]!r}"
            if guess := nearest(missing[0], [c for c in cells if c not in self._spellings]):
                cause += f" (is that {guess!r}?)"
        raise InputError(f"{self._path}: {cause}. Begin with the line {','.join(self._required)}.")


def _cells(line: str, delimiter: str) -> list[str] | None:
    """None if a cell does not end with its line, where it would swallow the rows after it."""
    if '"' not in line:
        return line.split(delimiter)
    for text in line, _COMMENT.split(line)[0] + "\n":
        with suppress(csv.Error):
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            if not any("\n" in cell for cell in cells):
                return cells
    return None


def _is_split(number: str, rest: str, has_heading: bool) -> bool:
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
