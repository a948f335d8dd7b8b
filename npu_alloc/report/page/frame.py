"""This module has what every page has: its layout, and the places where the script draws."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...support.version import VERSION
from .markup import Content, Html, tag

_KEYS = (
    "Arrows go from buffer to buffer, and Enter zooms to one. + and - zoom, Shift with an arrow "
    "pans, 0 shows all and / searches. With a mouse: drag, double-click, or Ctrl with the wheel."
)


class Wording(NamedTuple):
    kinds: Mapping[str, str]
    """These are the labels in the map's key."""
    bar_kinds: Mapping[str, str]
    table: str
    search: str


def frame(
    heading: tuple[str, str],
    tiles: Iterable[Html],
    failures: Iterable[Sequence[Content]],
    findings: Iterable[Content],
    details: Iterable[Content],
    remark: str = "",
) -> Html:
    """Lay a page out. The findings lie beside the details or, in one column, above them."""
    title = tag("div", tag("h1", heading[0]), tag("p", heading[1], class_="faint"))
    return tag(
        "main",
        tag("header", title, tag("button", "Light or dark", id="theme")),
        tag("div", *tiles, class_="figures"),
        *(tag("div", *failure, class_="failure") for failure in failures),
        tag("noscript", "The charts and the table of tensors need JavaScript."),
        tag("div", tag("div", *findings), tag("div", *details), class_="columns"),
        tag("footer", f"Written by npu-alloc {VERSION}.{remark}"),
        tag("div", id="tip", role="tooltip", hidden=""),
    )


def tile(name: str, value: str, remark: str) -> Html:
    return tag("div", tag("span", name), tag("strong", value), tag("span", remark))


def address_map(wording: Wording) -> Html:
    zoom = {
        "in": ("+", "Zoom in"),
        "out": ("\N{MINUS SIGN}", "Zoom out"),
        "all": ("All", "Show all"),
    }
    tools = (tag("button", t, id=f"zoom-{key}", aria_label=name) for key, (t, name) in zoom.items())
    return section(
        "Addresses over time",
        tag("div", tag("div", id="memories"), tag("div", *tools), class_="tools"),
        canvas("map", "Map of addresses over time", aria_describedby="keys"),
        _key(wording.kinds),
        tag(
            "div",
            tag("p", id="chosen", aria_live="polite"),
            tag("p", _KEYS, id="keys", class_="faint"),
            id="details",
        ),
        tag("h2", id="charted"),
        canvas("passes", "Live bytes at each step; the arrows go from one to the next"),
        _key(wording.bar_kinds),
    )


def canvas(name: str, label: str, **more: str) -> Html:
    return tag("canvas", id=name, tabindex="0", role="application", aria_label=label, **more)


def _key(kinds: Mapping[str, str]) -> Html:
    items = (tag("li", tag("i", class_=kind), text, data_kind=kind) for kind, text in kinds.items())
    return tag("ul", *items, class_="key")


def buffer_table(wording: Wording) -> Html:
    hint = wording.search
    search = tag("input", id="search", type="search", placeholder=hint, aria_label=hint)
    pages = (
        tag("span", id="count", aria_live="polite"),
        tag("button", "Previous", id="previous"),
        tag("button", "Next", id="next"),
    )
    return section(
        wording.table,
        tag("div", search, tag("div", *pages), class_="tools"),
        tag("p", id="found", class_="faint", aria_live="polite"),
        tag("table", tag("thead"), tag("tbody"), id="tensors", class_="stacks"),
    )


def amount(size: str, what: Content, *remarks: Content, class_: str | None = None) -> Html:
    """Build a row of `amounts`. Remarks that are plain text go below it in small print."""
    below = (one if isinstance(one, Html) else tag("small", one) for one in remarks if one)
    return tag("li", tag("b", size), tag("div", what, *below), class_=class_)


def amounts(rows: Iterable[Html]) -> Html:
    return tag("ul", *rows, class_="amounts")


def section(title: str, *contents: Content, **attributes: str) -> Html:
    return tag("section", tag("h2", title), *contents, **attributes)
