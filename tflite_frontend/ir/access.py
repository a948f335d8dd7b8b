"""Which part of a tensor an operation touches to make some rows of its output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..model.graph import Tensor
from ..model.operators import Rows, traits
from .operations import Engine, Operation, Slide, Upscale, View, frame_of


def can_stripe(operation: Operation, tensors: Sequence[Tensor]) -> bool:
    """Whether it can be one of the passes of a cascade."""
    if operation.engine is not Engine.NPU or traits(operation.kind).rows is Rows.ALL:
        return False
    output = operation.writes[0]
    is_tall = max(output.shape[0], frame_of(tensors[output.tensor].shape)[0]) > 1
    return is_tall and all(view.tensor != output.tensor for view in operation.reads)


def granule(operation: Operation) -> int:
    """Stripes start at multiples of this. Upscaling cannot start half way through a row."""
    return 2 if operation.window and operation.window.upscale else 1


def stripe_slide(operation: Operation, start: int, stop: int) -> Slide:
    """The kernel along the rows of one stripe, which keeps only the padding that it reaches."""
    if operation.window is None:
        return Slide()
    slide, height = operation.window.rows, operation.writes[0].shape[0]
    top = start * slide.stride - slide.pad_before
    before = max(-top, 0)
    if top > 0 and operation.window.upscale is Upscale.ZEROS:
        before = top % 2  # It starts on a row of zeros, for which padding stands in.
    after = max(slide.pad_after - (height - stop) * slide.stride, 0)
    return replace(slide, pad_before=before, pad_after=after)


def input_rows(operation: Operation, view: View, start: int, stop: int) -> tuple[int, int]:
    """The rows of an input that output rows [start, stop) need."""
    if operation.window is None:
        return (0, 1) if view.shape[0] == 1 else (start, stop)
    slide, part = operation.window.rows, stripe_slide(operation, start, stop)
    factor = granule(operation)
    top = (start * slide.stride - slide.pad_before + part.pad_before) // factor
    return top, top - (-part.inputs(stop - start) // factor)


@dataclass(frozen=True, slots=True)
class Reach:
    """The elements of a tensor that stripes touch through one view, as intervals.

    Row y of the view lies within `span` elements from `first + y * step`. For a view that is
    row-wise, those are a whole row of the tensor, so they hold for any layout.
    """

    tensor: int
    is_row_wise: bool
    first: int
    step: int
    span: int
    height: int
    outputs: int
    """The rows of the operation's output."""
    stride: int = 1
    before: int = 0
    extent: int = 1
    factor: int = 1
    window: int = 1
    """The rows that the middle row of the output needs."""

    @classmethod
    def of(cls, operation: Operation, view: View, tensor: Tensor) -> Reach:
        height, columns, channels = view.shape
        rows = view.rows_in(frame_of(tensor.shape))
        if rows:
            span = tensor.elements // frame_of(tensor.shape)[0]
            first, step = rows.start * span, rows.step * span
        else:
            span = (columns - 1) * view.column_stride + channels
            first, step = view.offset, view.row_stride
        outputs = operation.writes[0].shape[0]
        reach = cls(view.tensor, bool(rows), first, step, span, height, outputs)
        if view is operation.writes[0]:
            return reach
        if operation.window is None:
            return replace(reach, stride=int(height > 1))
        slide, factor = operation.window.rows, granule(operation)
        middle = outputs // 2 // factor * factor
        top, bottom = input_rows(operation, view, middle, middle + 1)
        geometry = slide.stride, slide.pad_before, slide.extent, factor, bottom - top
        return cls(view.tensor, bool(rows), first, step, span, height, outputs, *geometry)

    def mirrored(self, elements: int) -> Reach:
        """With the rows of the output, and the tensor's elements, counted from their ends."""
        bottom = (self.outputs - 1) * self.stride - self.before + self.extent
        end = self.first + (self.height - 1) * self.step + self.span
        return replace(self, first=elements - end, before=bottom - self.height)

    def lows(self, starts: Sequence[int]) -> list[int]:
        """For stripes that start at those output rows: the lowest element that each touches."""
        first, step, stride, before = self.first, self.step, self.stride, self.before
        tops = [start * stride - before for start in starts]
        return [first + top // self.factor * step if top > 0 else first for top in tops]

    def highs(self, stops: Sequence[int]) -> list[int]:
        """Likewise, the end of the highest."""
        end, step, last = self.first + self.span, self.step, self.height - 1
        stride, beyond = self.stride, self.extent - 1 - self.before - self.stride
        bottoms = [(stop * stride + beyond) // self.factor for stop in stops]
        return [end + (row if row < last else last) * step for row in bottoms]

    def rows_within(self, lows: Sequence[int], highs: Sequence[int]) -> list[tuple[int, int]]:
        """For a view that is written: its rows that reach into each interval of elements."""
        first, step, end = self.first, self.step, self.first + self.span
        pairs = zip(lows, highs, strict=True)
        if not step:
            return [(0, self.height) for _ in pairs]
        return [((low - end) // step + 1, -((first - high) // step)) for low, high in pairs]
