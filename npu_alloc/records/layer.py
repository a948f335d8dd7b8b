"""A `Layer` is one operator of a model, as reports and baselines list it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

INPUT, VARIABLE = "input", "variable"


@dataclass(frozen=True, slots=True)
class Layer:
    """An operator with its outputs, or an input or a variable. The fields are JSON keys."""

    kind: str
    name: str
    """Of its first output."""
    output: str
    """As in "int8 1x48x48x16"."""
    size: int
    """Of its outputs, whole."""
    on_cpu: bool = False
    constants: int = 0
    """An estimate of the bytes that its weights and other constants take in the file."""
    at_peak: int = 0
    """The bytes of SRAM that it holds at the peak."""
    title: str = field(default="", compare=False)
    """As in "CONV_2D #3". It is not stored, as one new operator would change every line."""
    is_folded: bool = field(default=False, compare=False)
    """A pad that its reader does instead, so that its output takes no bytes. Nor is this stored."""

    def __str__(self) -> str:
        return f"{self.title or self.kind} '{self.name}'"

    def as_json(self) -> dict[str, Any]:
        always = {key: getattr(self, key) for key in ("kind", "name", "output", "size")}
        others = {key: getattr(self, key) for key in ("on_cpu", "constants", "at_peak")}
        return always | {key: value for key, value in others.items() if value}
