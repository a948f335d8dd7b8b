"""This module defines a schedule's step: one whole pass, or passes that run in stripes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from typing import NamedTuple

from ..model.frozen import frozen, frozen_by_identity
from ..model.graph import Tensor
from ..model.operators import traits
from .operations import Box, Engine, Operation
from .passes import Pass
from .storage import Part, Turn


class Stripe(NamedTuple):
    """A `Stripe` is a box of the output of the pass at `position` in its cascade.

    For a pass that receives an input, it asks the application for a band of rows. Those are in
    place only at the pass's next stripe, so a last stripe with no rows follows the bands.
    """

    position: int
    box: Box


@frozen
class Growth:
    """A `Growth` lets an output lie over a dying input, starting `least` to `most` bytes after it.
    Each stripe then writes only over rows that are no longer needed."""

    output: int
    source: int
    least: int
    most: int
    shared: int
    """The two tensors can have at most this many bytes in common."""

    @property
    def is_in_place(self) -> bool:
        return self.least == self.most == 0


@frozen_by_identity
class CascadedPass:
    """A `CascadedPass` is one step. A pass that runs whole is a cascade of one, with no stripes."""

    passes: tuple[Pass, ...]
    stripe_height: int | None = None
    stripes: tuple[Stripe, ...] = ()
    """The stripes are listed in the order in which they run."""
    parts: Mapping[int, Part] = field(default_factory=dict)
    """Only this part of each tensor inside the cascade is stored."""
    sharing: tuple[tuple[int, ...], ...] = ()
    """Each group of rolling tensors shares one buffer, as they never hold rows at the same time."""
    growth: Growth | None = None
    is_upward: bool = False
    """The stripes run from the bottom row to the top one."""
    slices: Mapping[int, int] = field(default_factory=dict)
    """The passes at these positions make this many channels at a time."""
    turns: tuple[Turn, ...] = ()

    @property
    def name(self) -> str:
        first, last = self.passes[0].name, self.passes[-1].name
        return first if len(self.passes) == 1 else f"{first} to {last}"

    @property
    def is_idle(self) -> bool:
        """Return whether the step is a view on the NPU, for which nothing runs."""
        operation = self.passes[0].operation
        return operation.engine is Engine.NPU and not operation.writes

    @property
    def bands(self) -> list[range]:
        """Return the rows that the step asks the application for, if it receives an input."""
        receivers = [at for at, item in enumerate(self.passes) if item.operation.receives]
        stripes = self.stripes if receivers else ()
        return [box.rows for position, box in stripes if position in receivers and box.rows]

    def actions(self) -> Iterator[Stripe | Turn]:
        """Yield the turns and the NPU's kernels: stripes, a whole pass, or rows of a sum."""
        operation = self.passes[0].operation
        if operation.engine is not Engine.NPU or not operation.writes:
            return
        sums = {at for at, item in enumerate(self.passes) if item.operation.accumulates}
        turns = list(reversed(self.turns))
        stripes = self.stripes or [Stripe(0, Box.whole(operation.writes[0].shape))]
        for number, stripe in enumerate(stripes):
            while turns and turns[-1].before == number:
                yield turns.pop()
            if stripe.position in sums:
                for row in stripe.box.rows:
                    yield Stripe(stripe.position, stripe.box._replace(rows=range(row, row + 1)))
            else:
                yield stripe


def overwritable_inputs(operation: Operation, tensors: Sequence[Tensor]) -> Iterator[int]:
    """Yield the inputs that the output may overwrite, element for element, if they die here."""
    if len(operation.writes) != 1:
        return
    output = operation.writes[0]
    result, kind_traits = tensors[output.tensor], traits(operation.kind)
    if operation.engine is Engine.NPU:
        in_place = kind_traits.is_elementwise
    else:
        types = {tensors[view.tensor].dtype for view in operation.reads}
        in_place = len(types) == 1 and (*types, result.dtype) in kind_traits.cpu_in_place
    if not in_place or not output.covers(result.shape):
        return
    for tensor in dict.fromkeys(view.tensor for view in operation.reads):
        source = tensors[tensor]
        # A broadcast, a slice or a second view of other shape reads elements out of step.
        views = (view for view in operation.reads if view.tensor == tensor)
        in_step = all(view.shape == output.shape and view.covers(source.shape) for view in views)
        # The NPU writes in blocks, so only the CPU can put narrow elements over wide ones.
        fits = operation.engine is Engine.CPU or source.dtype.bits == result.dtype.bits
        if fits and in_step:
            yield tensor
