"""Cascaded passes: chains of passes that run together, a few rows at a time.

The last pass makes its output in stripes, top to bottom. Each earlier pass makes rows only
when the next one needs them, so the tensor between two passes never has more live rows than
its reader's window. Those rows lie in a rolling buffer, row r in slot r % rows.

Which passes to join, and how tall a stripe is, are the scheduler's choices.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from .graph import Tensor
from .operations import Engine, Operation, View, frame_of
from .operators import Rows, traits
from .passes import Pass


@dataclass(frozen=True, slots=True)
class Stripe:
    """Output rows [start, stop) of the pass at `position` in its cascade."""

    position: int
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class CascadedPass:
    """One step of a schedule. A pass that runs whole is a cascade of one, with no stripes."""

    passes: tuple[Pass, ...]
    stripe_height: int | None
    rolling_rows: Mapping[int, int]
    """Each tensor that stays inside the cascade -> the rows that its buffer holds."""
    stripes: tuple[Stripe, ...]
    """In the order in which they run."""

    @property
    def name(self) -> str:
        first, last = self.passes[0].name, self.passes[-1].name
        return first if len(self.passes) == 1 else f"{first} to {last}"


def can_stripe(operation: Operation) -> bool:
    return (
        operation.engine is Engine.NPU
        and traits(operation.kind).rows is not Rows.ALL
        and not (operation.window and operation.window.upscale)
    )


def can_chain(producer: Operation, reader: Operation, tensors: Sequence[Tensor]) -> bool:
    """Whether the reader could take the producer's output row by row."""
    if not (can_stripe(producer) and can_stripe(reader)):
        return False
    link = producer.writes[0]
    shape = tensors[link.tensor].shape
    views = [view for view in reader.reads if view.tensor == link.tensor]
    return (
        bool(views)
        and link.shape[0] > 1
        and all(v.shape == frame_of(shape) and v.covers(shape) for v in (link, *views))
    )


def input_rows(operation: Operation, view: View, start: int, stop: int) -> tuple[int, int]:
    """The rows of an input that output rows [start, stop) need."""
    height = view.shape[0]
    if traits(operation.kind).rows is Rows.SAME:
        return (0, 1) if height == 1 else (start, stop)
    assert operation.window is not None
    slide = operation.window.rows
    first = start * slide.stride - slide.pad_before
    last = (stop - 1) * slide.stride - slide.pad_before + slide.extent
    return max(first, 0), min(last, height)


def rolling_rows(reader: Operation, link: View, stripe_height: int) -> int:
    """How many rows of `link` one stripe of its reader can need."""
    rows = min(stripe_height, reader.writes[0].shape[0])
    if reader.window is not None:
        rows = (rows - 1) * reader.window.rows.stride + reader.window.rows.extent
    return min(rows, link.shape[0])


def build_cascade(passes: Sequence[Pass], stripe_height: int) -> CascadedPass:
    """Join passes, of which each `can_chain` to the next and is its output's only reader."""
    if len(passes) == 1:
        return CascadedPass(tuple(passes), None, {}, ())
    operations = [item.operation for item in passes]
    stripes: list[Stripe] = []
    made = [0] * len(passes)

    def make(position: int, start: int, stop: int) -> None:
        # Rows that a stride steps over are never asked for, and never made.
        for top in range(max(start, made[position]), stop, stripe_height):
            bottom = min(top + stripe_height, stop)
            if position:
                link = operations[position - 1].writes[0]
                make(position - 1, *input_rows(operations[position], link, top, bottom))
            stripes.append(Stripe(position, top, bottom))
            made[position] = bottom

    make(len(passes) - 1, 0, operations[-1].writes[0].shape[0])
    rolling = {
        producer.writes[0].tensor: rolling_rows(reader, producer.writes[0], stripe_height)
        for producer, reader in itertools.pairwise(operations)
    }
    return CascadedPass(tuple(passes), stripe_height, rolling, tuple(stripes))


def overwritable_input(
    passes: Sequence[Pass], tensors: Sequence[Tensor], is_spare: Callable[[int], bool]
) -> int | None:
    """An input of the last pass whose bytes its output can take over, element for element.

    `is_spare` says whether a tensor is dead after these passes, and in the output's memory.
    """
    last = passes[-1].operation
    if len(last.writes) != 1:
        return None
    output = last.writes[0]
    result = tensors[output.tensor]
    known = traits(last.kind)
    if last.engine is Engine.NPU:
        in_place = known.is_elementwise
    else:
        is_uniform = all(tensors[view.tensor].dtype is result.dtype for view in last.reads)
        in_place = is_uniform and result.dtype in known.cpu_in_place
    if not in_place or not output.covers(result.shape):
        return None
    rolling = {item.operation.writes[0].tensor for item in passes[:-1]}
    for candidate in dict.fromkeys(view.tensor for view in last.reads):
        source = tensors[candidate]
        # A broadcast, a slice or a second view of other shape reads elements out of step.
        in_step = all(
            view.shape == output.shape and view.covers(source.shape)
            for view in last.reads
            if view.tensor == candidate
        )
        if (
            source.dtype.bits == result.dtype.bits
            and in_step
            and candidate not in rolling
            and is_spare(candidate)
            and _readers_stay_ahead(passes, candidate)
        ):
            return candidate
    return None


def _readers_stay_ahead(passes: Sequence[Pass], tensor: int) -> bool:
    """Whether earlier passes are done with each row of `tensor` when the last one writes it.

    It is tested after every row, so it holds for any stripe height.
    """
    operations = [item.operation for item in passes]
    shape = operations[-1].writes[0].shape
    views = [[view for view in op.reads if view.tensor == tensor] for op in operations[:-1]]
    if not any(views):
        return True
    if any(view.shape != shape or not view.covers(shape) for found in views for view in found):
        return False
    for written in range(1, shape[0]):
        made = written
        for position in reversed(range(len(views))):
            operation, output = operations[position], operations[position].writes[0]
            made = input_rows(operations[position + 1], output, made - 1, made)[1]
            for view in views[position]:
                if made < output.shape[0] and input_rows(operation, view, made, made)[0] < written:
                    return False
    return True
