"""This module has what every page has: its layout, and the places where the script draws."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...support.text import counted
from ...support.version import VERSION
from .markup import Content, Html, tag

_ROWS_OPEN = 8
_KEYS = (
    "Arrows go from buffer to buffer, and Enter zooms to one. + and - zoom, Shift with an arrow "
    "pans, 0 shows all and / searches. With a mouse: drag, double-click, or Ctrl with the wheel."
)


class Wording(NamedTuple):
    kinds: Mapping[str, str]
    """These are the labels in the map's key."""
    bars: str
    bar_kinds: Mapping[str, str]
    table: str
    search: str


def frame(
    heading: tuple[str, str],
    tiles: Iterable[Html],
    failures: Iterable[Sequence[Content]],
    left: Iterable[Content],
    right: Iterable[Content],
    remark: str = "",
) -> Html:
    title = tag("div", tag("h1", heading[0]), tag("p", heading[1], class_="faint"))
    return tag(
        "main",
        tag("header", title, tag("button", "Light or dark", id="theme")),
        tag("div", *tiles, class_="figures"),
        *(tag("div", *failure, class_="failure") for failure in failures),
        tag("noscript", "The charts and the table of tensors need JavaScript."),
        tag("div", tag("div", *left), tag("div", *right), class_="columns"),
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
        tag("h2", wording.bars),
        canvas("passes", f"{wording.bars}; the arrows go from one to the next"),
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
        tag("div", tag("table", tag("thead"), tag("tbody"), id="tensors"), class_="scrolls"),
    )


def amounts(buffers: Sequence[Html]) -> tuple[Html, Content]:
    """Return a list of the first few buffers, and one of the rest that is folded away."""
    rest = buffers[_ROWS_OPEN:]
    summary = tag("summary", counted(len(rest), "more buffer"))
    folded = tag("details", summary, tag("ul", *rest, class_="amounts")) if rest else None
    return tag("ul", *buffers[:_ROWS_OPEN], class_="amounts"), folded


def section(title: str, *contents: Content, id: str | None = None) -> Html:
    return tag("section", tag("h2", title), *contents, id=id)
