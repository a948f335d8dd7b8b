"""This module formats names, numbers and tables as plain text."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Sequence

from tflite_frontend.model.graph import Tensor

WIDTH = 100
_GLUE = "\0"  # This stands for a space that must not break a line.


def printable(text: str) -> str:
    """Escape whatever a terminal would act on, as names are the user's text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, width: int) -> str:
    """Cut the middle out of a long name, as converters' names differ at both ends."""
    text, keep = printable(text), (width - 3) // 2
    return text if len(text) <= width else f"{text[:keep]}...{text[-keep:]}"


def amount(size: int, exact: bool = True) -> str:
    return f"{size:,} B" if exact else f"an estimated {size:,} B"


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def described(tensor: Tensor) -> str:
    return f"{tensor.dtype} {dimensions(tensor.shape)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some_of(names: Sequence[str], shown: int = 3) -> str:
    """List the first few names, and count the rest."""
    rest = len(names) - shown
    return ", ".join(names[:shown]) + f" and {rest} more" * (rest > 0)


def wrapped(text: str, first: str = "", others: str = "  ") -> list[str]:
    """Wrap text, indented by `first` and then `others`. Never split "16 B" or "ADD #3"."""
    lines = textwrap.wrap(
        re.sub(r"(?<=\d) (?=B\b)| (?=#\d)", _GLUE, printable(text)),
        WIDTH,
        initial_indent=first,
        subsequent_indent=others,
        break_on_hyphens=False,
    )
    return [line.replace(_GLUE, " ") for line in lines]


def table(rows: Iterable[Sequence[str]], alignment: str) -> list[str]:
    """Lay rows out in columns. `alignment` has a "<" or a ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            f"{cell:{side}{width}}"
            for cell, side, width in zip(row, alignment, widths, strict=True)
        ).rstrip()
        for row in cells
    ]
