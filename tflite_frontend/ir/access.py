"""This module finds the part of a tensor that an operation touches to make a box of its output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..model.frozen import frozen
from ..model.graph import Tensor
from ..model.operators import Rows, traits
from .operations import Box, Engine, Operation, Slide, Upscale, View, frame_of


def can_stripe(operation: Operation, tensors: Sequence[Tensor]) -> bool:
    if operation.engine is not Engine.NPU or traits(operation.kind).rows is Rows.ALL:
        return False
    output = operation.writes[0]
    is_tall = max(output.shape[0], frame_of(tensors[output.tensor].shape)[0]) > 1
    is_read = any(view.tensor == output.tensor for view in operation.reads)
    # Other passes of a cascade may need the old rows of a variable.
    return is_tall and not (is_read or tensors[output.tensor].is_variable)


def stripe_multiple(operation: Operation) -> int:
    """Return 2 if the operation doubles its input's rows, or else 1. Stripes start at multiples of
    this, as doubling cannot start half way through a row."""
    window = operation.window
    return 2 if window and window.upscale and not window.resamples else 1


def stripe_slide(operation: Operation, start: int, stop: int) -> Slide:
    """Return the kernel's vertical slide for one stripe, with only the padding that it reaches."""
    if operation.window is None:
        return Slide()
    slide, height = operation.window.rows, operation.writes[0].shape[0]
    top = start * slide.stride - slide.pad_before
    before = max(-top, 0)
    if top > 0 and operation.window.upscale is Upscale.ZEROS:
        before = top % 2  # The stripe starts on a row of zeros, for which padding stands in.
    elif top > 0 and operation.window.resamples:
        before = -(top % slide.size)  # The stripe starts between two rows.
    after = max(slide.pad_after - (height - stop) * slide.stride, 0)
    return Slide(slide.size, slide.stride, slide.dilation, before, after)


def input_rows(operation: Operation, view: View, start: int, stop: int) -> tuple[int, int]:
    """Return the start and stop of the input rows that output rows [start, stop) need."""
    if operation.window is None:
        return (0, 1) if view.shape[0] == 1 else (start, stop)
    slide, part = operation.window.rows, stripe_slide(operation, start, stop)
    factor = operation.window.factor(slide)
    top = (start * slide.stride - slide.pad_before + part.pad_before) // factor
    return top, top - (-part.inputs(stop - start) // factor)


def input_box(operation: Operation, view: View, box: Box) -> Box:
    """Return exactly what the hardware fetches from a view for a box that has whole rows."""
    rows = range(*input_rows(operation, view, box.rows.start, box.rows.stop))
    _, width, depth = view.shape
    if window := operation.window:
        width = -(-window.columns.inputs(len(box.columns)) // window.factor(window.columns))
    return Box(rows, range(width), box.channels if operation.keeps_channels_apart else range(depth))


@frozen
class RowAccess:
    """A `RowAccess` maps an operation's output rows to the elements that it touches in one view.

    Row y of the view lies within `width` elements from `first + y * step`. If the view is row-wise,
    those are a whole row of the tensor, in any layout. `stride`, `pad_before` and `extent` are the
    kernel's, along the rows, and `factor` is the upscaling.
    """

    tensor: int
    is_row_wise: bool
    first: int
    step: int
    span: int
    height: int
    outputs: int
    stride: int = 1
    pad_before: int = 0
    extent: int = 1
    factor: int = 1
    window: int = 1
    """The middle row of the output needs this many rows of the view."""

    @classmethod
    def of(cls, operation: Operation, view: View, tensor: Tensor) -> RowAccess:
        height, columns, channels = view.shape
        rows = view.rows_in(frame_of(tensor.shape))
        if rows:
            width = tensor.elements // frame_of(tensor.shape)[0]
            first, step = rows.start * width, rows.step * width
        else:
            width = (columns - 1) * view.column_stride + channels
            first, step = view.offset, view.row_stride
        output_rows = operation.writes[0].shape[0]
        reach = cls(view.tensor, bool(rows), first, step, width, height, output_rows)
        if view is operation.writes[0]:
            return reach
        if operation.window is None:
            return replace(reach, stride=int(height > 1))
        slide, multiple = operation.window.rows, stripe_multiple(operation)
        middle, factor = output_rows // 2 // multiple * multiple, operation.window.factor(slide)
        top, bottom = input_rows(operation, view, middle, middle + 1)
        kernel = slide.stride, slide.pad_before, slide.extent, factor, bottom - top
        return cls(view.tensor, bool(rows), first, step, width, height, output_rows, *kernel)

    @property
    def advance(self) -> int:
        """Return the most rows of the view by which one output row moves on from the last."""
        return -(-self.stride // self.factor)

    def mirrored(self, elements: int) -> RowAccess:
        """Return this access with output rows and tensor elements counted from their ends."""
        bottom = (self.outputs - 1) * self.stride - self.pad_before + self.extent
        end = self.first + (self.height - 1) * self.step + self.span
        return replace(self, first=elements - end, pad_before=bottom - self.height)

    def lows(self, starts: Sequence[int]) -> list[int]:
        """Return the lowest element that each stripe touches, given its first output row."""
        first, step, stride, padding = self.first, self.step, self.stride, self.pad_before
        tops = [start * stride - padding for start in starts]
        return [first + top // self.factor * step if top > 0 else first for top in tops]

    def highs(self, stops: Sequence[int]) -> list[int]:
        """Return the end of the elements that each stripe touches, given the end of its rows."""
        end, step, last = self.first + self.span, self.step, self.height - 1
        stride, beyond = self.stride, self.extent - 1 - self.pad_before - self.stride
        bottoms = [(stop * stride + beyond) // self.factor for stop in stops]
        return [end + (row if row < last else last) * step for row in bottoms]

    def rows_within(self, lows: Sequence[int], highs: Sequence[int]) -> list[tuple[int, int]]:
        """Return the rows of this written view that reach into each interval of elements."""
        first, step, end = self.first, self.step, self.first + self.span
        pairs = zip(lows, highs, strict=True)
        if not step:
            return [(0, self.height) for _ in pairs]
        return [((low - end) // step + 1, -((first - high) // step)) for low, high in pairs]
