"""This module draws the benchmark's SRAM comparison as an SVG file."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import geometric_mean
from typing import NamedTuple
from xml.sax.saxutils import escape

_LEFT, _BAR, _COLUMN, _TOP, _ROW = 205, 300, 78, 100, 22
_VELA = "#d8dee4"
_LEVELS = (
    ("Default", "plan", "#9ecbff"),
    ("Smallest", "plan", "#3d8bfd"),
    ("And with", "--integer-io", "#0a3069"),
    ("And with", "--stream-input", "#e16f24"),
)
_STYLE = (
    "text{font:12px sans-serif;fill:#1f2328}.title{font-size:14px}.bold{font-weight:bold}"
    ".end{text-anchor:end}.key{font-size:11px}"
)


class Bars(NamedTuple):
    model: str
    vela: int
    ours: tuple[int, ...]
    """These are the bytes at each level. Only an image is streamed."""


def sram_chart(rows: Sequence[Bars]) -> str:
    """Lay each level's bar over the one before, and list the bytes beside them."""
    columns = [_LEFT + _BAR + _COLUMN * n + n * n * 2 for n in range(1, len(_LEVELS) + 2)]
    width, bottom = columns[-1] + 12, _TOP + _ROW * len(rows)
    unit = _BAR / max(1, *(size / row.vela for row in rows for size in row.ours))
    title = "Bytes of SRAM, against Vela's --optimise Size"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 30}" '
        f'role="img"><title>{title}</title><style>{_STYLE}</style>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(12, 24, title, "title bold"),
    ]
    for x, (upper, lower, colour) in zip(columns, [("", "Vela", _VELA), *_LEVELS], strict=True):
        parts.append(f'<rect x="{x - 40}" y="{_TOP - 58}" width="40" height="12" fill="{colour}"/>')
        parts += [_text(x, _TOP - 28, upper, "end key"), _text(x, _TOP - 14, lower, "end key")]
    for number, row in enumerate(sorted(rows, key=lambda row: row.ours[-1] / row.vela)):
        y, sizes = _TOP + _ROW * number, (row.vela, *row.ours)
        parts.append(_text(_LEFT - 8, y + 12, row.model))
        colours = _VELA, *(colour for _, _, colour in _LEVELS)
        for x, size, colour, before in zip(columns, sizes, colours, (0, *sizes), strict=False):
            parts.append(_text(x, y + 12, f"{size:,}"))
            if size != before:  # A level that saves nothing more leaves the bar as it is.
                length = size * unit / row.vela
                parts.append(
                    f'<rect x="{_LEFT}" y="{y}" width="{length:.1f}" height="16" fill="{colour}"/>'
                )
    parts.append(_text(columns[0], bottom + 16, "Geometric mean of the ratios", "end bold"))
    for level, x in enumerate(columns[1:]):
        if ratios := [row.ours[level] / row.vela for row in rows if row.ours[level:]]:
            parts.append(_text(x, bottom + 16, f"{geometric_mean(ratios):.2f}", "end bold"))
    return "\n".join([*parts, "</svg>", ""])


def _text(x: int, y: int, words: str, classes: str = "end") -> str:
    return f'<text class="{classes}" x="{x}" y="{y}">{escape(words)}</text>'
