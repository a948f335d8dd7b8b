"""This module builds HTML so that a plain string is always text, and never markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from tflite_frontend.model.frozen import frozen

from ...support.text import printable

_EMPTY = ("meta", "input")
_FEW_COLUMNS = 3


@frozen
class Html:
    text: str


Content = Html | str | None


def tag(element: str, /, *contents: Content, **attributes: str | None) -> Html:
    """Build an element. Attributes are spelt like `class_` or `aria_label`, and None is left
    out."""
    listed = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(printable(value))}"'
        for name, value in attributes.items()
        if value is not None
    )
    inner = "".join(
        part.text if isinstance(part, Html) else escape(printable(part or "")) for part in contents
    )
    return Html(f"<{element}{listed}>" + f"{inner}</{element}>" * (element not in _EMPTY))


def grid(
    columns: Sequence[str],
    rows: Iterable[Sequence[Content]],
    alignment: str,
    class_: str | None = None,
) -> Html:
    """Build a table. `alignment` has a "<" or a ">" for each column. Where one with many columns
    has no room, the styles stack each row's cells, so these carry their column's name."""
    sides = ["number" if side == ">" else None for side in alignment]

    def row(cells: Sequence[Content]) -> Html:
        parts = zip(cells, sides, columns, strict=True)
        return tag("tr", *(tag("td", c, class_=s, data_label=name or None) for c, s, name in parts))

    titles = (tag("th", name, class_=side) for name, side in zip(columns, sides, strict=True))
    head, body = tag("thead", tag("tr", *titles)), tag("tbody", *map(row, rows))
    return tag("table", head, body, class_="stacks" if len(columns) > _FEW_COLUMNS else class_)
