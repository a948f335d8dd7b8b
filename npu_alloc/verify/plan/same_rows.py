"""This module checks that a model split into row stripes computes what the original does.

Each row of each tensor gets a number that stands for how it is made: by which operator, and from
which rows. Slices and concatenations only move numbers, and to a convolution a row of a PAD is the
same as its own padding. The tensors that both models have must then have the same numbers. The
check reads only the two models, so it knows nothing of how the stripes were chosen.

CMSIS-NN has a function for images of one row (1xN), which can give other values than the rest. So
that function must make a row in both models, or in neither.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from tflite_frontend.ir.program import Program
from tflite_frontend.model.graph import DataType, Model, Operator, Subgraph, Tensor

from ...support.errors import VerificationError

# These tables are stated again here, so that a slip in the planner's tables is caught.
_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
_ROW_BY_ROW = {
    *("ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU", "ABS"),
    *("RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH"),
    *("QUANTIZE", "DEQUANTIZE", "CAST", "DIV", "NEG", "SQUARE", "SQRT", "RSQRT"),
    *("EXP", "LOG", "SIN", "COS", "FLOOR", "CEIL", "ROUND"),
}


class _RowOrigin(NamedTuple):
    number: int | None
    """The number is None for a row of zeros from a PAD."""
    left: int = 0
    """This many columns of zeros precede the row. The tensor's width fixes how many follow."""


def check_same_rows(original: Model, written: Model) -> None:
    for before, after in zip(original.subgraphs, written.subgraphs, strict=True):
        if (before.inputs, before.outputs) != (after.inputs, after.outputs):
            raise VerificationError("stripes", f"{before.name!r} has other inputs or outputs")
        numbers: dict[Hashable, int] = {}
        wanted, actual = _Trace(before, numbers), _Trace(after, numbers)
        for _, label in wanted.opaque_ops - actual.opaque_ops:
            raise VerificationError("stripes", f"a {label} is gone, or reads other values")
        if wanted.rows_1_x_n != actual.rows_1_x_n:
            raise VerificationError(
                "stripes", "CMSIS-NN would run its 1xN convolution in only one of the two models"
            )
        boundary = {*before.inputs, *before.outputs}
        for index, tensor in enumerate(before.tensors):
            is_kept = after.tensors[index] is tensor or index in boundary
            old, new = wanted.rows(index), actual.rows(index)
            if is_kept and (old != new or _form(tensor) != _form(after.tensors[index])):
                wrong = next((n for n, row in enumerate(old) if new[n : n + 1] != [row]), 0)
                raise VerificationError("stripes", f"row {wrong} of {tensor.name!r} is another")


def check_stock_stripes(whole: Program, striped: Program) -> None:
    """Check a program for an NPU in which only some of the CPU's operators became stripes."""
    read = {t for item in striped.passes if not item.is_stripe for t in item.operation.tensors}
    for before, after in zip(whole.bodies, striped.bodies, strict=True):
        kept = [item for item in after if not item.is_stripe]
        staying = set(kept)
        old = [item.stock for item in before if item not in staying]
        if kept != [item for item in before if item in staying] or None in old:
            raise VerificationError("stripes", "the CPU's stripes change the other passes")
        made = tuple(t for op in filter(None, old) for t in op.outputs)
        # A tensor that no other pass uses need not be made whole.
        gone = {t: replace(whole.tensors[t]) for t in made if t not in read}
        tensors = tuple(gone.get(t, tensor) for t, tensor in enumerate(striped.tensors))
        new = tuple(item.stock for item in after if item.is_stripe and item.stock)
        check_same_rows(
            Model((Subgraph("", whole.tensors, tuple(filter(None, old)), (), ()),)),
            Model((Subgraph("", tensors, new, (), ()),)),
        )


def _encoding(tensor: Tensor) -> Hashable:
    scaling = tensor.quantization
    return tensor.dtype, scaling and (scaling.scales, scaling.zero_points)


def _form(tensor: Tensor) -> Hashable:
    """Return the type, quantisation and shape of one row of a tensor."""
    return _encoding(tensor), tensor.shape[-2:]


class _Trace:
    """A `_Trace` numbers the rows of a subgraph. Both models' traces share `numbers`."""

    def __init__(self, graph: Subgraph, numbers: dict[Hashable, int]) -> None:
        self._tensors, self._numbers = graph.tensors, numbers
        self._made: dict[int, list[_RowOrigin]] = {}
        self.opaque_ops: Counter[tuple[int, str]] = Counter()
        """This counts the operators that cannot be traced row by row."""
        self.rows_1_x_n: set[_RowOrigin] = set()
        """CMSIS-NN may compute these rows with its 1xN function."""
        for op in graph.operators:
            if (rows := self._output_rows(op)) is not None:
                self._made[op.outputs[0]] = rows
                if op.kind in _CONVOLUTIONS and _is_faulty_1_x_n(op, graph.tensors):
                    self.rows_1_x_n.update(rows)
                continue
            operands = (None if t is None else self._number_tensor(t) for t in op.inputs)
            number = self._number(self._number_op(op), *operands)
            self.opaque_ops[number, op.label] += 1
            for position, index in enumerate(op.outputs):
                self._made[index] = self._new_rows(index, number, position)

    def rows(self, index: int) -> list[_RowOrigin]:
        if index not in self._made:
            self._made[index] = self._new_rows(index, "given", index)
        return self._made[index]

    def _number(self, *parts: Hashable) -> int:
        """Return a number that is the same exactly when the parts are."""
        return self._numbers.setdefault(parts, len(self._numbers))

    def _new_rows(self, index: int, *origin: Hashable) -> list[_RowOrigin]:
        tensor = self._tensors[index]
        is_tall = _is_image(tensor) or len(tensor.shape) == 3
        height = math.prod(tensor.shape[:-2]) if is_tall else 1
        return [_RowOrigin(self._number(*origin, row)) for row in range(height)]

    def _number_tensor(self, index: int) -> int:
        return self._number(_form(self._tensors[index]), *self.rows(index))

    def _number_op(self, op: Operator, ignored: str = "") -> int:
        options = tuple(sorted((name, v) for name, v in op.options.items() if name != ignored))
        forms = tuple(_form(self._tensors[index]) for index in op.outputs)
        return self._number(op.label, options, op.custom_options, forms)

    def _output_rows(self, op: Operator) -> list[_RowOrigin] | None:
        """Return the rows of an operator's output, or None if they cannot be traced one by one."""
        tensors = [self._tensors[index] for index in op.outputs + op.present_inputs]
        if len(op.outputs) != 1 or len(tensors) < 2 or not _is_image(tensors[0]):
            return None
        is_sideways = op.kind == "CONCATENATION" and op.options.get("axis", 0) % 4 > 1
        if op.kind in _ROW_BY_ROW or is_sideways:
            return self._elementwise_rows(op, tensors[0].shape[1])
        if not _is_image(tensors[1]):
            return None
        if op.kind in _CONVOLUTIONS + _POOLS:
            return self._window_rows(op, tensors)
        return self._moved_rows(op, tensors)

    def _elementwise_rows(self, op: Operator, height: int) -> list[_RowOrigin] | None:
        operands = [self.rows(index) for index in op.present_inputs]
        if any(len(rows) not in (1, height) for rows in operands):
            return None
        forms = (_form(self._tensors[index]) for index in op.present_inputs)
        operator = self._number(self._number_op(op), *forms)
        return [
            _RowOrigin(self._number(operator, *(rows[row % len(rows)] for rows in operands)))
            for row in range(height)
        ]

    def _window_rows(self, op: Operator, tensors: Sequence[Tensor]) -> list[_RowOrigin] | None:
        """Number each output row of a convolution or a pool by the input rows under its window."""
        (result, source, *constants), options = tensors, op.options
        is_pool, rows = op.kind in _POOLS, self.rows(op.present_inputs[0])
        kernel: Sequence[int] = options.get("filter_height", 0), options.get("filter_width", 0)
        if not is_pool:
            kernel = constants[0].shape[1:3] if constants else ()
        if len(kernel) != 2:
            return None
        strides = options.get("stride_h", 0), options.get("stride_w", 0)
        dilations = options.get("dilation_h_factor", 1), options.get("dilation_w_factor", 1)
        top = left = 0
        if options.get("padding") == "SAME":
            axes = result.shape[1:3], source.shape[1:3], kernel, strides, dilations
            top, left = (
                max((made - 1) * stride + (taps - 1) * dilation + 1 - size, 0) // 2
                for made, size, taps, stride, dilation in zip(*axes, strict=True)
            )
        operands = map(self._number_tensor, op.present_inputs[1:])
        form = _form(source) if is_pool else _encoding(source)
        operator = self._number(self._number_op(op, ignored="padding"), form, *operands)

        def tap(at: int) -> Hashable:
            if not 0 <= at < len(rows) or (rows[at].number is None and not is_pool):
                return None
            return (rows[at], left) if is_pool else (rows[at].number, rows[at].left + left)

        starts = (row * strides[0] - top for row in range(result.shape[1]))
        windows = ((tap(start + n * dilations[0]) for n in range(kernel[0])) for start in starts)
        return [_RowOrigin(self._number(operator, *window)) for window in windows]

    def _moved_rows(self, op: Operator, tensors: Sequence[Tensor]) -> list[_RowOrigin] | None:
        """Return the rows of a SLICE, PAD or CONCATENATION that only moves or pads its input's."""
        (result, source, *others), rows = tensors, self.rows(op.present_inputs[0])
        is_plain = op.options.get("fused_activation_function", "NONE") == "NONE"
        if op.kind == "CONCATENATION" and op.options.get("axis", 0) % 4 == 1 and is_plain:
            is_alike = all(_form(t) == _form(result) and _is_image(t) for t in tensors)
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


def _is_faulty_1_x_n(op: Operator, tensors: Sequence[Tensor]) -> bool:
    """Say whether CMSIS-NN may take a convolution for 1xN, in a form that it gets wrong."""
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
