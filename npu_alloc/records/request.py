"""A `Request` is everything that a plan is made from."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.ir.simplify import find_state
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Model, Tensor
from tflite_frontend.model.raw import as_model, read_raw
from tflite_frontend.model.reader import read_model
from tflite_frontend.normalise.interface import streamed_input

from ..constraints.options import Options
from ..constraints.resolved import ResolvedConstraints
from ..support.sizes import least
from ..target.description import Target
from ..target.memory import Area


@frozen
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
    def end_indices(self) -> list[Sequence[int]]:
        """List the main subgraph's inputs, its outputs and its state, as a raw file does."""
        main = self.model.subgraphs[0]
        return [main.inputs, main.outputs, sorted(find_state(main))]

    @property
    def ends(self) -> list[list[Tensor]]:
        return [[self.model.subgraphs[0].tensors[n] for n in some] for some in self.end_indices]

    def read_back(self, data: bytes) -> Model:
        """Return a file that was written for this request, as the model that its runtime runs."""
        if self.target.is_raw:
            return as_model(read_raw(data, self.ends), self.ends)
        return read_model(data)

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
