"""A `Request` is everything that a plan is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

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
from ..target.memory import Area, Bank


@frozen
class Request:
    name: str
    """Messages call the model by this name, which is its path if it has one."""
    model: Model
    target: Target
    options: Options
    constraints: ResolvedConstraints
    runtime_room: int = 0
    """Beside an NPU, this much of the arena's size is left to TFLite Micro's own share."""

    @property
    def banks_to_fill(self) -> tuple[Bank, ...]:
        """Return the banks, with the sizes that the planned bytes may take."""
        arena = self.constraints.arena
        if arena.size is None or not self.runtime_room:
            return self.constraints.banks
        size = arena.size - self.runtime_room
        cause = f"{arena.sized_by}, less an estimated {self.runtime_room:,} B for TFLite Micro,"

        def to_fill(bank: Bank) -> Bank:
            if bank.is_arena:
                return replace(bank, size=size)
            return bank.limited(size, cause) if bank.is_cache and arena.spans_cache else bank

        return tuple(map(to_fill, self.constraints.banks))

    def leaving(self, runtime_room: int) -> Request:
        """Return the request with that room for the runtime, if the arena has as much."""
        arena = self.constraints.arena
        if arena.size is not None and runtime_room > arena.size:
            raise arena.too_small(
                f"TFLite Micro itself needs an estimated {runtime_room:,} B of it. Raise that size."
            )
        return replace(self, runtime_room=runtime_room)

    def outgrows_arena(self, total: int) -> bool:
        """Tell whether a plan's arena, with the runtime's share, is too large for its bank."""
        size = self.constraints.arena.size
        return size is not None and total > size and not self.options.as_first_release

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
