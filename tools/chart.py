"""This module draws the benchmark's SRAM comparison as an SVG file."""

from __future__ import annotations

from collections.abc import Sequence
from xml.sax.saxutils import escape

_LEFT, _BAR, _RIGHT, _TOP, _ROW = 215, 380, 205, 58, 22
_STYLE = (
    "text{font:12px sans-serif;fill:#1f2328}.title{font-size:14px;font-weight:bold}"
    ".end{text-anchor:end}.vela{fill:#d0d7de}.ours{fill:#0969da}"
)


def sram_chart(rows: Sequence[tuple[str, int, int]], mean: float) -> str:
    """Each row is a model's name, our bytes and Vela's."""
    width, height = _LEFT + _BAR + _RIGHT, _TOP + _ROW * len(rows) + 8
    unit = _BAR / max(1, *(ours / vela for _, ours, vela in rows))
    title = f"SRAM against Vela's --optimise Size: {mean:.2f} times as much (geometric mean)"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text class="title" x="12" y="22">{title}</text>',
    ]
    for x, kind, label in ((_LEFT, "ours", "npu-alloc"), (_LEFT + 100, "vela", "Vela")):
        parts.append(f'<rect class="{kind}" x="{x}" y="34" width="12" height="12"/>')
        parts.append(f'<text x="{x + 18}" y="44">{label}</text>')
    for number, (name, ours, vela) in enumerate(sorted(rows, key=lambda row: row[1] / row[2])):
        y = _TOP + _ROW * number
        parts.append(f'<text class="end" x="{_LEFT - 8}" y="{y + 12}">{escape(name)}</text>')
        parts += [
            f'<rect class="{kind}" x="{_LEFT}" y="{y}" width="{share * unit:.1f}" height="16"/>'
            for kind, share in (("vela", 1), ("ours", ours / vela))
        ]
        parts.append(f'<text x="{_LEFT + _BAR + 8}" y="{y + 12}">{ours / vela:.2f}</text>')
        parts.append(
            f'<text class="end" x="{width - 12}" y="{y + 12}">{ours:,} of {vela:,} B</text>'
        )
    return "\n".join([*parts, "</svg>", ""])
