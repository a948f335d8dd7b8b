"""A `Layer` is one operator of a model, as reports and baselines list it."""

from __future__ import annotations

from dataclasses import field
from typing import Any

from tflite_frontend.model.frozen import frozen

INPUT, VARIABLE = "input", "variable"


@frozen
class Layer:
    """A `Layer` is an operator, an input or a variable. Most fields are JSON keys."""

    kind: str
    name: str
    """A layer is named after its first output."""
    output: str
    """This describes the outputs, as in "int8 1x48x48x16"."""
    size: int
    """The outputs take this many bytes when they are whole."""
    on_cpu: bool = False
    constants: int = 0
    """Its weights and other constants take about this many bytes of the file."""
    at_peak: int = 0
    """It holds this many bytes of SRAM at the peak."""
    title: str = field(default="", compare=False)
    """A title is like "CONV_2D #3". It is not stored, as a new operator would change them all."""
    is_folded: bool = field(default=False, compare=False)
    """A folded pad is done by its reader, so its output takes no bytes. This is not stored."""

    def __str__(self) -> str:
        return f"{self.title or self.kind} '{self.name}'"

    def as_json(self) -> dict[str, Any]:
        always = {key: getattr(self, key) for key in ("kind", "name", "output", "size")}
        others = {key: getattr(self, key) for key in ("on_cpu", "constants", "at_peak")}
        return always | {key: value for key, value in others.items() if value}
