"""Checks that a model with row stripes computes what the original does.

Each row of each tensor gets a number that stands for how it is made: from which operator, and
from which rows. Slices and concatenations only move numbers, and to a convolution a row of a PAD
is the same as its own padding. Whatever both models have must then have the same numbers. It reads
only the two models, so it knows nothing of how the stripes were chosen.

CMSIS-NN has a function for images of one row, which can give other values than the rest. So a row
must also be made by that in both models, or in neither.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from tflite_frontend.model.graph import DataType, Model, Operator, Subgraph, Tensor

from ...support.errors import VerificationError

# Stated again here, so that a slip in the planner's tables is caught.
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_ROW_BY_ROW = {
    *("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU", "ABS"),
    *("RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH"),
    *("QUANTIZE", "DEQUANTIZE", "CAST"),
}


class _RowOrigin(NamedTuple):
    number: int | None
    """None for a row of zeros from a PAD."""
    left: int = 0
    """The columns of zeros in front of it. Its tensor's width fixes those behind."""


def check_same_rows(original: Model, written: Model) -> None:
    for before, after in zip(original.subgraphs, written.subgraphs, strict=True):
        if (before.inputs, before.outputs) != (after.inputs, after.outputs):
            raise VerificationError("stripes", f"{before.name!r} has other inputs or outputs")
        numbers: dict[Hashable, int] = {}
        wanted, found = _Trace(before, numbers), _Trace(after, numbers)
        for _, label in wanted.others - found.others:
            raise VerificationError("stripes", f"a {label} is gone, or reads other values")
        if wanted.odd_rows != found.odd_rows:
            raise VerificationError(
                "stripes", "CMSIS-NN would run its 1xN convolution in only one of the two models"
            )
        ends = {*before.inputs, *before.outputs}
        for index, tensor in enumerate(before.tensors):
            is_kept = after.tensors[index] is tensor or index in ends
            ours, theirs = wanted.rows(index), found.rows(index)
            if is_kept and (ours != theirs or _form(tensor) != _form(after.tensors[index])):
                wrong = next((n for n, row in enumerate(ours) if theirs[n : n + 1] != [row]), 0)
                raise VerificationError("stripes", f"row {wrong} of {tensor.name!r} is another")


def _encoding(tensor: Tensor) -> Hashable:
    found = tensor.quantization
    return tensor.dtype, found and (found.scales, found.zero_points)


def _form(tensor: Tensor) -> Hashable:
    """Of one row."""
    return _encoding(tensor), tensor.shape[-2:]


class _Trace:
    def __init__(self, graph: Subgraph, numbers: dict[Hashable, int]) -> None:
        self._tensors, self._numbers = graph.tensors, numbers
        self._made: dict[int, list[_RowOrigin]] = {}
        self.others: Counter[tuple[int, str]] = Counter()
        """The operators that are not understood row by row."""
        self.odd_rows: set[_RowOrigin] = set()
        """Those that CMSIS-NN may compute otherwise than the rest."""
        for op in graph.operators:
            if (rows := self._by_rows(op)) is not None:
                self._made[op.outputs[0]] = rows
                if op.kind in _CONVOLUTIONS and _is_odd_1_x_n(op, graph.tensors):
                    self.odd_rows.update(rows)
                continue
            operands = (None if t is None else self._whole(t) for t in op.inputs)
            number = self._number(self._what(op), *operands)
            self.others[number, op.label] += 1
            for position, index in enumerate(op.outputs):
                self._made[index] = self._fresh(index, number, position)

    def rows(self, index: int) -> list[_RowOrigin]:
        if index not in self._made:
            self._made[index] = self._fresh(index, "given", index)
        return self._made[index]

    def _number(self, *parts: Hashable) -> int:
        return self._numbers.setdefault(parts, len(self._numbers))

    def _fresh(self, index: int, *origin: Hashable) -> list[_RowOrigin]:
        tensor = self._tensors[index]
        is_tall = _is_image(tensor) or len(tensor.shape) == 3
        height = math.prod(tensor.shape[:-2]) if is_tall else 1
        return [_RowOrigin(self._number(*origin, row)) for row in range(height)]

    def _whole(self, index: int) -> int:
        return self._number(_form(self._tensors[index]), *self.rows(index))

    def _what(self, op: Operator, but: str = "") -> int:
        options = tuple(sorted((name, v) for name, v in op.options.items() if name != but))
        forms = tuple(_form(self._tensors[index]) for index in op.outputs)
        return self._number(op.label, options, op.custom_options, forms)

    def _by_rows(self, op: Operator) -> list[_RowOrigin] | None:
        tensors = [self._tensors[index] for index in op.outputs + op.present_inputs]
        if len(op.outputs) != 1 or len(tensors) < 2 or not _is_image(tensors[0]):
            return None
        is_sideways = op.kind == "CONCATENATION" and op.options.get("axis", 0) % 4 > 1
        if op.kind in _ROW_BY_ROW or is_sideways:
            return self._side_by_side(op, tensors[0].shape[1])
        if not _is_image(tensors[1]):
            return None
        if op.kind in _CONVOLUTIONS + _POOLS:
            return self._sliding(op, tensors)
        return self._moved(op, tensors)

    def _side_by_side(self, op: Operator, height: int) -> list[_RowOrigin] | None:
        operands = [self.rows(index) for index in op.present_inputs]
        if any(len(rows) not in (1, height) for rows in operands):
            return None
        what = self._number(self._what(op), *(_form(self._tensors[t]) for t in op.present_inputs))
        return [
            _RowOrigin(self._number(what, *(rows[row % len(rows)] for rows in operands)))
            for row in range(height)
        ]

    def _sliding(self, op: Operator, tensors: Sequence[Tensor]) -> list[_RowOrigin] | None:
        (result, source, *constants), options = tensors, op.options
        is_pool, rows = op.kind in _POOLS, self.rows(op.present_inputs[0])
        kernel: Sequence[int] = options.get("filter_height", 0), options.get("filter_width", 0)
        if not is_pool:
            kernel = constants[0].shape[1:3] if constants else ()
        if len(kernel) != 2:
            return None
        strides = options.get("stride_h", 0), options.get("stride_w", 0)
        gaps = options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)
        top, left = (
            max((made - 1) * stride + (taps - 1) * gap + 1 - size, 0)
            // 2
            * (options.get("padding") == "SAME")
            for made, size, taps, stride, gap in zip(
                result.shape[1:3], source.shape[1:3], kernel, strides, gaps, strict=True
            )
        )
        operands = map(self._whole, op.present_inputs[1:])
        form = _form(source) if is_pool else _encoding(source)
        what = self._number(self._what(op, but="padding"), form, *operands)

        def tap(at: int) -> Hashable:
            if not 0 <= at < len(rows) or (rows[at].number is None and not is_pool):
                return None
            return (rows[at], left) if is_pool else (rows[at].number, rows[at].left + left)

        starts = (row * strides[0] - top for row in range(result.shape[1]))
        return [
            _RowOrigin(self._number(what, *(tap(start + n * gaps[0]) for n in range(kernel[0]))))
            for start in starts
        ]

    def _moved(self, op: Operator, tensors: Sequence[Tensor]) -> list[_RowOrigin] | None:
        (result, source, *others), rows = tensors, self.rows(op.present_inputs[0])
        is_plain = op.options.get("fused_activation_function", "NONE") == "NONE"
        if op.kind == "CONCATENATION" and op.options.get("axis", 0) % 4 == 1 and is_plain:
            is_alike = all(
                _form(tensor) == _form(result) and _is_image(tensor) for tensor in tensors
            )
            return [row for t in op.present_inputs for row in self.rows(t)] if is_alike else None
        is_known = others and all(t.is_constant and not t.is_sparse for t in others)
        if op.kind not in ("SLICE", "PAD") or not is_known:
            return None
        amounts = others[0].values().ravel().tolist()
        if op.kind == "SLICE" and _form(source) == _form(result) and len(amounts) == 4:
            start, cut = amounts.pop(1), others[-1].values().ravel().tolist()
            is_sound = not any(amounts) and 0 <= start <= len(rows) - result.shape[1]
            return rows[start:][: cut[1]] if is_sound and tuple(cut) == result.shape else None
        if op.kind == "PAD" and _encoding(source) == _encoding(result) and len(amounts) == 8:
            *batch, above, below, left, right = amounts[:6]
            padded = 1, above + len(rows) + below, left + source.shape[2] + right, source.shape[3]
            if not any(batch + amounts[6:]) and min(amounts) >= 0 and result.shape == padded:
                moved = [
                    row if row.number is None else _RowOrigin(row.number, row.left + left)
                    for row in rows
                ]
                return [_RowOrigin(None)] * above + moved + [_RowOrigin(None)] * below
        return None


def _is_odd_1_x_n(op: Operator, tensors: Sequence[Tensor]) -> bool:
    """Whether CMSIS-NN may take a convolution for 1xN, in a form that it then gets wrong."""
    result, source, weights = (tensors[index] for index in op.outputs + op.present_inputs[:2])
    (_, rows, columns, depth), (*_, height, width, last) = source.shape, weights.shape
    stride = op.options.get("stride_w", 1)
    down, across = (op.options.get(f"dilation_{side}_factor", 1) for side in "hw")
    if result.dtype is not DataType.INT8 or (rows, height, across) != (1, 1, 1):
        return False
    if width == down == 1:
        return False
    if op.kind == "DEPTHWISE_CONV_2D":
        return depth == 1 < last
    padding = (result.shape[2] - 1) * stride + width - columns
    pads_badly = padding != 0 and (stride > 1 or width > columns)
    return stride * depth % 4 == 0 and (pads_badly or last != depth)


def _is_image(tensor: Tensor) -> bool:
    return len(tensor.shape) == 4 and tensor.shape[0] == 1
