"""This module runs a stock operator on a band of its rows, with the same values as on all rows.

A kernel with SAME padding pads a band as if it were the whole image. There are two ways round that.
One pads the band with a PAD and runs the kernel as VALID, which takes a copy. The other keeps SAME,
and throws away the rows that touched false padding, which takes more arithmetic but no copy, and
suits pools too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field
from itertools import product
from typing import NamedTuple

from tflite_frontend.ir.operations import Slide
from tflite_frontend.ir.passes import Pass
from tflite_frontend.ir.program import Program
from tflite_frontend.ir.simplify import spatial_padding
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import Operator, Subgraph, Tensor
from tflite_frontend.model.operators import Rows, traits

from ...target.tflm.kernel_paths import needs_two_rows
from ...target.tflm.kernels import missing_kernel

_ROW_BY_ROW = (
    *("DEQUANTIZE", "CAST", "PRELU", "SQUARED_DIFFERENCE", "DIV", "NEG", "SQUARE", "SQRT", "RSQRT"),
    *("EXP", "LOG", "SIN", "COS", "FLOOR", "CEIL", "ROUND"),
)


class Band(NamedTuple):
    """A `Band` is one operator's share of a stripe. Rows are numbered as in the whole tensors."""

    rows_in: range
    rows_out: range
    """The rows beyond those that were asked for may be wrong."""
    padding: tuple[int, int] | None = None
    """A PAD adds this many rows above and below, if one is needed."""
    keeps_same: bool = False


@frozen
class RowOperator:
    """A `RowOperator` is an operator whose output rows each need only a few rows of its inputs."""

    operator: Operator
    sources: tuple[int, ...]
    """These inputs are cut into bands. Every band takes the other inputs whole."""
    input_height: int
    slide: Slide = Slide()
    side_padding: tuple[int, int] = (0, 0)
    needs_two_rows: bool = False
    """If this is set, some kernel could give other values for one row alone."""
    output: int = field(init=False)
    _bands: dict[tuple[int, int, bool], Band | None] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "output", self.operator.outputs[0])
        object.__setattr__(self, "_bands", {})

    @property
    def can_pad_either_way(self) -> bool:
        """Tell whether both a PAD and SAME padding would work, and would differ."""
        is_padded = self.slide.pad_before or self.slide.pad_after
        return bool(is_padded) and traits(self.operator.kind).takes_padding

    def band(self, wanted: range, prefers_pad: bool) -> Band | None:
        """Return the band that makes the `wanted` rows, or None if they need no input row."""
        if (key := (wanted.start, wanted.stop, prefers_pad)) not in self._bands:
            self._bands[key] = self._band(wanted, prefers_pad)
        return self._bands[key]

    def _band(self, wanted: range, prefers_pad: bool) -> Band | None:
        slide = self.slide
        if self.needs_two_rows and len(wanted) == 1:
            wanted = range(first := max(wanted.start - 1, 0), first + 2)
        top = wanted.start * slide.stride - slide.pad_before
        bottom = (wanted.stop - 1) * slide.stride - slide.pad_before + slide.extent
        rows_in = range(max(top, 0), min(bottom, self.input_height))
        padding = rows_in.start - top, bottom - rows_in.stop
        if not rows_in:
            return None
        if not any(padding + self.side_padding) and self.operator.kind != "PAD":
            return Band(rows_in, wanted)
        if self.operator.kind == "PAD" or (prefers_pad and self.can_pad_either_way):
            return Band(rows_in, wanted, padding)
        return _with_same_padding(slide, self.input_height, rows_in, wanted)


def _with_same_padding(slide: Slide, height: int, needed: range, wanted: range) -> Band:
    """Return a band that keeps SAME padding. The padding that a kernel adds depends on the
    band's height, so the band grows until the windows fall where they do on the whole input."""
    spare = range(slide.stride + 1)
    bands = [
        range(max(needed.start - above, 0), min(needed.stop + below, height))
        for above, below in sorted(product(spare, spare), key=sum)
    ]
    for rows_in in bands:
        before = _same_padding(len(rows_in), slide)[0]
        first, shift = divmod(rows_in.start - before + slide.pad_before, slide.stride)
        rows_out = range(first, first - (-len(rows_in) // slide.stride))
        if not shift and rows_out.start <= wanted.start and wanted.stop <= rows_out.stop:
            return Band(rows_in, rows_out, keeps_same=True)
    every = range(-(-height // slide.stride))
    return Band(range(height), every, keeps_same=True)


def row_operator(op: Operator, tensors: Sequence[Tensor]) -> RowOperator | None:
    """Return the operator's geometry, or None unless it makes one image that can be striped."""
    if len(op.outputs) != 1 or not op.inputs or op.inputs[0] is None or op.intermediates:
        return None
    result, rows = tensors[op.outputs[0]], traits(op.kind).rows
    if not _is_image(result) or result.shape[1] < 2:
        return None
    if rows is Rows.WINDOW:
        return _window_operator(op, tensors)
    if amounts := spatial_padding(op, tensors):
        source, slide = op.present_inputs[0], Slide(1, 1, 1, *amounts[0])
        pad = RowOperator(op, (source,), tensors[source].shape[1], slide, amounts[1])
        return pad if _is_image(tensors[source]) else None
    is_sideways = op.kind == "CONCATENATION" and op.options.get("axis", 0) % 4 > 1
    if rows is not Rows.SAME and op.kind not in _ROW_BY_ROW and not is_sideways:
        return None
    tall = [t for t in dict.fromkeys(op.present_inputs) if math.prod(tensors[t].shape[:-2]) > 1]
    if tall and all(_is_image(tensors[t]) and tensors[t].shape[1] == result.shape[1] for t in tall):
        return RowOperator(op, tuple(tall), result.shape[1])
    return None


def stock_row_operator(item: Pass, program: Program) -> RowOperator | None:
    """Return a pass as a `RowOperator`, if the runtime can run it and slice its tensors."""
    if not item.stock or not program.state.isdisjoint(item.operation.tensors):
        return None
    if not (operator := row_operator(item.stock, program.tensors)):
        return None
    graph = Subgraph("", program.tensors, (), (), ())
    slices = (Operator("SLICE", (t,), (t,)) for t in (*operator.sources, operator.output))
    return None if any(missing_kernel(op, graph) for op in (item.stock, *slices)) else operator


def macs_of(op: Operator, tensors: Sequence[Tensor]) -> int:
    """Count the MACs of a convolution or of a product of matrices, padding included."""
    operands = [tensors[index] for index in op.present_inputs]
    if len(operands) < 2 or not op.outputs:
        return 0
    outputs, weights = tensors[op.outputs[0]].elements, operands[1].shape
    if op.kind in ("CONV_2D", "FULLY_CONNECTED"):
        return outputs * math.prod(weights[1:])
    if op.kind == "DEPTHWISE_CONV_2D":
        return outputs * math.prod(weights[1:3])
    if op.kind == "TRANSPOSE_CONV" and len(operands) > 2:
        return operands[2].elements * math.prod(weights[:3])
    if op.kind == "BATCH_MATMUL" and len(operands[0].shape) > 1:
        return outputs * operands[0].shape[-2 if op.options.get("adj_x") else -1]
    return 0


def _is_image(tensor: Tensor) -> bool:
    return (
        len(tensor.shape) == 4
        and tensor.shape[0] == 1
        and tensor.elements > 0
        and tensor.dtype.bits >= 8
        and tensor.data is None
        and not (tensor.quantization and len(tensor.quantization.scales) > 1)
    )


def _window_operator(op: Operator, tensors: Sequence[Tensor]) -> RowOperator | None:
    """Return the geometry of a convolution or a pool, if its options agree with its shapes."""
    (source, *others), options = op.present_inputs, op.options
    kernel: tuple[int, ...] = options.get("filter_height", 0), options.get("filter_width", 0)
    if traits(op.kind).takes_padding:
        kernel = tensors[others[0]].shape[1:-1] if others else ()
    if len(kernel) != 2 or not _is_image(tensors[source]) or source in others:
        return None
    slides = []
    for axis, side in ((1, "h"), (2, "w")):
        steps = options.get(f"stride_{side}", 0), options.get(f"dilation_{side}_factor", 1)
        slide, size = Slide(kernel[axis - 1], *steps), tensors[source].shape[axis]
        if min(slide.size, *steps) < 1:
            return None
        before, after = _same_padding(size, slide) if options.get("padding") == "SAME" else (0, 0)
        outputs = (size + before + after - slide.extent) // slide.stride + 1
        if outputs != tensors[op.outputs[0]].shape[axis]:
            return None
        slides.append(slide._replace(pad_before=before, pad_after=after))
    side_padding = slides[1].pad_before, slides[1].pad_after
    height = tensors[source].shape[1]
    return RowOperator(op, (source,), height, slides[0], side_padding, needs_two_rows(op, tensors))


def _same_padding(size: int, slide: Slide) -> tuple[int, int]:
    total = slide.same_padding(size)
    return total // 2, total - total // 2
