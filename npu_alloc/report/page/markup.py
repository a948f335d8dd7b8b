"""This module builds HTML so that a plain string is always text, and never markup."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from ...support.text import printable

_EMPTY = ("meta", "input")


@dataclass(frozen=True, slots=True)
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


def grid(columns: Sequence[str], rows: Iterable[Sequence[Content]], alignment: str) -> Html:
    """Build a table. `alignment` has a "<" or a ">" for each column."""

    def row(element: str, cells: Sequence[Content]) -> Html:
        sides = ("number" if side == ">" else None for side in alignment)
        return tag("tr", *(tag(element, c, class_=s) for c, s in zip(cells, sides, strict=True)))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div", tag("table", tag("thead", row("th", columns)), body), class_="scrolls")
