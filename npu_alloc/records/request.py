"""A `Request` is everything that a plan is made from."""

from __future__ import annotations

from dataclasses import dataclass

from tflite_frontend.model.graph import Model
from tflite_frontend.normalise.interface import streamed_input

from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..support.sizes import least
from ..target.description import Target
from ..target.memory import Area


@dataclass(frozen=True, slots=True)
class Request:
    name: str
    """Messages call the model by this name, which is its path if it has one."""
    model: Model
    target: Target
    options: Options
    constraints: ResolvedConstraints

    @property
    def streamed_input(self) -> int | None:
        return streamed_input(self.model, self.options.stream_input)

    @property
    def sram_limit(self) -> int | None:
        return self.capacity(Area.SRAM)

    def capacity(self, area: Area) -> int | None:
        """Return the tightest of an area's budget and the sizes of its banks together."""
        target, banks = self.target, self.constraints.banks
        sizes = [target.size_or_goal(bank) for bank in banks if bank.area is area]
        is_sized = sizes and None not in sizes and area is not target.const_area
        total = sum(filter(None, sizes)) if is_sized else None
        return least(self.options.budget(area.value), total)
