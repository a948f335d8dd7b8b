"""How a stock operator is run on a band of its rows, with the same values as on all of them.

A kernel with SAME padding pads a band as if it were the whole image. There are two ways round
that. One pads the band with a PAD and runs the kernel as VALID, which takes a copy. The other
keeps SAME, and throws away the rows that touched false padding, which takes more arithmetic but
no copy, and suits pools too.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tflite_frontend.ir.operations import Slide
from tflite_frontend.ir.simplify import spatial_padding
from tflite_frontend.model.graph import Operator, Tensor
from tflite_frontend.model.operators import Rows, traits

from ...target.tflm.kernel_paths import needs_two_rows

_ROW_BY_ROW = ("DEQUANTIZE", "CAST", "PRELU", "SQUARED_DIFFERENCE")


class Band(NamedTuple):
    """One run of an operator. Rows are those of the whole tensors."""

    taken: range
    made: range
    """Those beyond the ones that were asked for may be wrong."""
    padding: tuple[int, int] | None = None
    """The rows that a PAD adds above and below, if one is needed."""
    keeps_same: bool = False


@dataclass(frozen=True, slots=True)
class RowOperator:
    """An operator whose output rows each need only a few rows of its inputs."""

    operator: Operator
    sources: tuple[int, ...]
    """The inputs that are cut into bands. Every band takes the others whole."""
    input_rows: int
    slide: Slide = Slide()  # noqa: RUF009 (it is frozen)
    columns: tuple[int, int] = (0, 0)
    """The padding on the left and on the right."""
    needs_two_rows: bool = False
    """Whether a kernel could give other values for one row alone."""

    @property
    def output(self) -> int:
        return self.operator.outputs[0]

    @property
    def has_choice(self) -> bool:
        """Whether both ways of padding are open to it, and differ."""
        is_padded = self.slide.pad_before or self.slide.pad_after
        return bool(is_padded) and traits(self.operator.kind).takes_padding

    def band(self, wanted: range, pads: bool) -> Band | None:
        """None if those rows need no row of the input. With `pads`, a PAD is preferred."""
        slide = self.slide
        if self.needs_two_rows and len(wanted) == 1:
            wanted = range(first := max(wanted.start - 1, 0), first + 2)
        top = wanted.start * slide.stride - slide.pad_before
        bottom = (wanted.stop - 1) * slide.stride - slide.pad_before + slide.extent
        taken = range(max(top, 0), min(bottom, self.input_rows))
        padding = taken.start - top, bottom - taken.stop
        if not taken:
            return None
        if not any(padding + self.columns) and self.operator.kind != "PAD":
            return Band(taken, wanted)
        if self.operator.kind == "PAD" or (pads and self.has_choice):
            return Band(taken, wanted, padding)
        return self._with_same_padding(taken, wanted)

    def _with_same_padding(self, needed: range, wanted: range) -> Band:
        """The padding that a kernel adds depends on the band's height, so the band grows until
        the kernel's steps fall where they do on the whole input."""
        slide, spare = self.slide, range(self.slide.stride + 1)
        bands = [
            range(max(needed.start - above, 0), min(needed.stop + below, self.input_rows))
            for above, below in sorted(product(spare, spare), key=sum)
        ]
        for taken in bands:
            before = _same_padding(len(taken), slide)[0]
            first, shift = divmod(taken.start - before + slide.pad_before, slide.stride)
            made = range(first, first - (-len(taken) // slide.stride))
            if not shift and made.start <= wanted.start and wanted.stop <= made.stop:
                return Band(taken, made, keeps_same=True)
        every = range(-(-self.input_rows // slide.stride))
        return Band(range(self.input_rows), every, keeps_same=True)


def row_operator(op: Operator, tensors: Sequence[Tensor]) -> RowOperator | None:
    """None unless it makes one image of several rows, in a way that is known here."""
    if len(op.outputs) != 1 or not op.inputs or op.inputs[0] is None or op.intermediates:
        return None
    result, rows = tensors[op.outputs[0]], traits(op.kind).rows
    if not _is_image(result) or result.shape[1] < 2:
        return None
    if rows is Rows.WINDOW:
        return _sliding(op, tensors)
    if amounts := spatial_padding(op, tensors):
        source, slide = op.present_inputs[0], Slide(1, 1, 1, *amounts[0])
        found = RowOperator(op, (source,), tensors[source].shape[1], slide, amounts[1])
        return found if _is_image(tensors[source]) else None
    is_sideways = op.kind == "CONCATENATION" and op.options.get("axis", 0) % 4 > 1
    if rows is not Rows.SAME and op.kind not in _ROW_BY_ROW and not is_sideways:
        return None
    tall = [t for t in dict.fromkeys(op.present_inputs) if math.prod(tensors[t].shape[:-2]) > 1]
    if tall and all(_is_image(tensors[t]) and tensors[t].shape[1] == result.shape[1] for t in tall):
        return RowOperator(op, tuple(tall), result.shape[1])
    return None


def macs_of(op: Operator, tensors: Sequence[Tensor]) -> int:
    """The products of a convolution or of a product of matrices, padding included."""
    operands = [tensors[index] for index in op.present_inputs]
    if len(operands) < 2 or not op.outputs:
        return 0
    made, weights = tensors[op.outputs[0]].elements, operands[1].shape
    if op.kind in ("CONV_2D", "FULLY_CONNECTED"):
        return made * math.prod(weights[1:])
    if op.kind == "DEPTHWISE_CONV_2D":
        return made * math.prod(weights[1:3])
    if op.kind == "TRANSPOSE_CONV" and len(operands) > 2:
        return operands[2].elements * math.prod(weights[:3])
    if op.kind == "BATCH_MATMUL" and len(operands[0].shape) > 1:
        return made * operands[0].shape[-2 if op.options.get("adj_x") else -1]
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


def _sliding(op: Operator, tensors: Sequence[Tensor]) -> RowOperator | None:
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
        slides.append(replace(slide, pad_before=before, pad_after=after))
    columns = slides[1].pad_before, slides[1].pad_after
    height, two = tensors[source].shape[1], needs_two_rows(op, tensors)
    return RowOperator(op, (source,), height, slides[0], columns, two)


def _same_padding(size: int, slide: Slide) -> tuple[int, int]:
    total = slide.same_padding(size)
    return total // 2, total - total // 2
