"""This module reads how much growth over a baseline is allowed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction

from tflite_frontend.model.frozen import frozen

from ..records.findings import CYCLES
from ..support.errors import InputError, match_choice
from ..support.sizes import parse_size
from ..target.memory import Area

ToleranceLike = int | str | Iterable[int | str] | Mapping[str, int | str]
"""A tolerance is written like "1%", 512, ["1%", "Sram=0"] or {"Sram": "2KiB"}."""
CYCLES_MARGIN = Fraction(5, 100)
"""New weights alone move the estimate a little, and plans within 2% count as equally fast."""
_NAMES = (*(area.value for area in Area), CYCLES)


@frozen
class Tolerance:
    margins: Mapping[str | None, int | Fraction]
    """Each area has a margin in bytes, or as a fraction. The key None is for all others."""

    def limit(self, area: str, before: int) -> int:
        margin = self.margins.get(area, self.margins.get(None, 0))
        if area == CYCLES and area not in self.margins:  # Bytes say nothing about time.
            margin = max(margin, CYCLES_MARGIN) if isinstance(margin, Fraction) else CYCLES_MARGIN
        return before + (int(before * margin) if isinstance(margin, Fraction) else margin)


def parse_tolerance(tolerance: ToleranceLike) -> Tolerance:
    if isinstance(tolerance, Mapping):
        tolerance = [f"{area}={margin}" for area, margin in tolerance.items()]
    elif isinstance(tolerance, str) or not isinstance(tolerance, Iterable):
        tolerance = [tolerance]
    margins: dict[str | None, int | Fraction] = {}
    for text in map(str, tolerance):
        name, equals, margin = text.rpartition("=")
        area = match_choice(name, _NAMES, "memory area or figure") if equals else None
        if area in margins:
            raise InputError(f"the tolerance for {area or 'all areas'} is given twice. Keep one.")
        if area == CYCLES and not re.fullmatch(r"[\s\d.%]*", margin):
            raise InputError(f"{text!r} is no tolerance for time. Write it like Cycles=10%.")
        margins[area] = _margin(margin)
    return Tolerance(margins)


def _margin(text: str) -> int | Fraction:
    if match := re.fullmatch(r"\s*(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9})\s*%\s*", text):
        return Fraction(match[1]) / 100
    try:
        return parse_size(text)
    except InputError:
        raise InputError(
            f"{text!r} is not a tolerance. Write it like 1%, 512, 2KiB, Sram=0.5% or Cycles=9%."
        ) from None
