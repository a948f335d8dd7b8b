"""The steps of a schedule: a pass that runs whole, or passes that run together in stripes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..model.graph import Tensor
from ..model.operators import traits
from .operations import Engine, Operation
from .passes import Pass


class Stripe(NamedTuple):
    """Output rows [start, stop) of the pass at `position` in its cascade."""

    position: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Growth:
    """An output may lie over an input that is dead afterwards, if it starts from `least` to
    `most` bytes after it. Each stripe then writes only over rows that are finished with."""

    output: int
    source: int
    least: int
    most: int
    shared: int
    """The most bytes that the two can have in common."""

    @property
    def is_in_place(self) -> bool:
        return self.least == self.most == 0


@dataclass(frozen=True, slots=True, eq=False)
class CascadedPass:
    """One step of a schedule. A pass that runs whole is a cascade of one, with no stripes."""

    passes: tuple[Pass, ...]
    stripe_height: int | None = None
    stripes: tuple[Stripe, ...] = ()
    """In the order in which they run."""
    rolling_rows: Mapping[int, int] = field(default_factory=dict)
    """Each tensor that stays inside -> the rows that it holds. Row r is in slot r % rows."""
    sharing: tuple[tuple[int, ...], ...] = ()
    """Those tensors by buffer. Tensors that never hold rows at the same time take turns in one."""
    growth: Growth | None = None
    is_upward: bool = False
    """The stripes run from the bottom row to the top one."""

    @property
    def name(self) -> str:
        first, last = self.passes[0].name, self.passes[-1].name
        return first if len(self.passes) == 1 else f"{first} to {last}"

    @property
    def is_idle(self) -> bool:
        """A view on the NPU, for which nothing runs."""
        operation = self.passes[0].operation
        return operation.engine is Engine.NPU and not operation.writes

    @property
    def kernels(self) -> Sequence[Stripe]:
        """What the NPU runs: the stripes, or all the rows of a whole pass at once."""
        operations = [item.operation for item in self.passes]
        if operations[0].engine is not Engine.NPU or not operations[0].writes:
            return ()
        stripes = self.stripes or [Stripe(0, 0, operations[0].writes[0].shape[0])]
        if not any(operation.accumulates for operation in operations):
            return stripes
        return [
            Stripe(position, top, top + height)
            for position, start, stop in stripes
            for height in [1 if operations[position].accumulates else stop - start]
            for top in range(start, stop, height)
        ]


def overwritable_inputs(operation: Operation, tensors: Sequence[Tensor]) -> Iterator[int]:
    """Those whose bytes the output can take over, element for element, if they are dead after."""
    if len(operation.writes) != 1:
        return
    output = operation.writes[0]
    result, known = tensors[output.tensor], traits(operation.kind)
    types = {tensors[view.tensor].dtype for view in operation.reads}
    if operation.engine is Engine.NPU:
        in_place = known.is_elementwise
    else:
        in_place = len(types) == 1 and (*types, result.dtype) in known.cpu_in_place
    if not in_place or not output.covers(result.shape):
        return
    for candidate in dict.fromkeys(view.tensor for view in operation.reads):
        source = tensors[candidate]
        # A broadcast, a slice or a second view of other shape reads elements out of step.
        in_step = all(
            view.shape == output.shape and view.covers(source.shape)
            for view in operation.reads
            if view.tensor == candidate
        )
        # The NPU writes in blocks, so only the CPU can put narrow elements over wide ones.
        fits = operation.engine is Engine.CPU or source.dtype.bits == result.dtype.bits
        if fits and in_step:
            yield candidate
