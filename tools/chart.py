"""This module draws the benchmark's SRAM comparison as an SVG file."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import geometric_mean
from xml.sax.saxutils import escape

_LEFT, _BAR, _RIGHT, _TOP, _ROW = 215, 380, 205, 58, 22
_STYLE = (
    "text{font:12px sans-serif;fill:#1f2328}.title{font-size:14px;font-weight:bold}"
    ".end{text-anchor:end}.vela{fill:#d0d7de}.default{fill:#80bcff}.smallest{fill:#0550ae}"
)


def sram_chart(rows: Sequence[tuple[str, int, int, int]]) -> str:
    """Each row is a model's name, and the bytes of our default plan, our smallest and Vela's."""
    width, height = _LEFT + _BAR + _RIGHT, _TOP + _ROW * len(rows) + 8
    unit = _BAR / max(1, *(default / vela for _, default, _, vela in rows))
    by_default = geometric_mean(default / vela for _, default, _, vela in rows)
    at_least = geometric_mean(smallest / vela for _, _, smallest, vela in rows)
    title = (
        f"SRAM against Vela's --optimise Size: {by_default:.2f} times by default, "
        f"{at_least:.2f} at the least (geometric means)"
    )
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text class="title" x="12" y="22">{title}</text>',
    ]
    key = {"smallest": "Smallest plan", "default": "Default plan", "vela": "Vela"}
    for number, (kind, label) in enumerate(key.items()):
        x = _LEFT + 120 * number
        parts.append(f'<rect class="{kind}" x="{x}" y="34" width="12" height="12"/>')
        parts.append(f'<text x="{x + 18}" y="44">{label}</text>')
    ranked = sorted(rows, key=lambda row: row[1] / row[3])
    for number, (name, default, smallest, vela) in enumerate(ranked):
        y, scale = _TOP + _ROW * number, unit / vela
        parts.append(f'<text class="end" x="{_LEFT - 8}" y="{y + 12}">{escape(name)}</text>')
        parts += [
            f'<rect class="{kind}" x="{_LEFT}" y="{y}" width="{size * scale:.1f}" height="16"/>'
            for kind, size in (("vela", vela), ("default", default), ("smallest", smallest))
        ]
        parts.append(f'<text x="{_LEFT + _BAR + 8}" y="{y + 12}">{default / vela:.2f}</text>')
        parts.append(
            f'<text class="end" x="{width - 12}" y="{y + 12}">{default:,} of {vela:,} B</text>'
        )
    return "\n".join([*parts, "</svg>", ""])
