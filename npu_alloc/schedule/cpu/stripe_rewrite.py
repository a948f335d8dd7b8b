"""This module rewrites spans of CPU operators as row stripes, made of stock operators.

Each stripe takes SLICEs of the span's inputs, runs every operator on a band of rows, and leaves
some rows of the span's output, which CONCATENATIONs join. Rows that two stripes need are made by
both. No tensor inside the span is ever whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from tflite_frontend.ir.passes import Pass, stock_pass
from tflite_frontend.ir.program import Program, with_bodies
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Operator, Tensor

from .stripe_padding import Band, RowOperator

MOST_JOINED = 10  # TFLite Micro allows a CONCATENATION this many inputs.
_NAME_WIDTH = 60  # Converters join the names of all that they fuse, and every band has a copy.


@frozen
class StripedSpan:
    """A `StripedSpan` has consecutive passes of a subgraph. Only the last is read outside."""

    passes: tuple[Pass, ...]
    operators: tuple[RowOperator, ...]
    stripes: tuple[range, ...]
    """These are the rows of the span's output, in the order in which they are made."""
    pads: bool


def bands_of(operators: Sequence[RowOperator], rows: range, prefers_pad: bool) -> list[Band] | None:
    """Return each operator's band for one stripe, or None if one would have nothing to read."""
    wanted, bands = {operators[-1].output: rows}, []
    for operator in reversed(operators):
        if (band := operator.band(wanted[operator.output], prefers_pad)) is None:
            return None
        bands.append(band)
        for source in operator.sources:
            wanted[source] = hull(wanted.get(source, band.rows_in), band.rows_in)
    return bands[::-1]


def hull(one: range, other: range) -> range:
    if one.start <= other.start and other.stop <= one.stop:
        return one
    return range(min(one.start, other.start), max(one.stop, other.stop))


def with_stripes(
    program: Program, spans: Iterable[StripedSpan], is_view: Callable[[int, int], bool]
) -> Program:
    """Return the program with the spans in stripes.

    `is_view` says whether a tensor's rows, from one on, can be sliced where they lie. Such slices
    of a span's input are all taken first, so that each row is dead once its own stripes have run.
    """
    writer = _StripeWriter(program, is_view)
    replaced: dict[Pass, list[Pass]] = {}
    for span in spans:
        replaced |= {item: [] for item in span.passes} | {span.passes[0]: writer.write(span)}
    bodies = [[new for old in body for new in replaced.get(old, [old])] for body in program.bodies]
    return with_bodies(replace(program, tensors=tuple(writer.tensors)), bodies)


class _StripeWriter:
    def __init__(self, program: Program, is_view: Callable[[int, int], bool]) -> None:
        self.tensors = list(program.tensors)
        self._owners = program.owners
        self._is_view = is_view
        self._constants: dict[tuple[int, tuple[int, ...]], int] = {}
        self._early: list[Pass] = []  # These slices of a span's inputs run before its stripes.
        self._rest: list[Pass] = []

    def write(self, span: StripedSpan) -> list[Pass]:
        self._early, self._rest = [], []
        made = {rows.start: self._write_stripe(span, rows) for rows in span.stripes}
        parts, output = [made[start] for start in sorted(made)], span.operators[-1].output
        while len(parts) > MOST_JOINED:
            done = sum(self.tensors[part].shape[1] for part in parts[:MOST_JOINED])
            joined = self._new_tensor(output, range(done))
            self._rest.append(self._join(span, parts[:MOST_JOINED], joined, f", rows 0-{done - 1}"))
            parts[:MOST_JOINED] = [joined]
        return [*self._early, *self._rest, self._join(span, parts, output, "")]

    def _write_stripe(self, span: StripedSpan, rows: range) -> int:
        """Add the passes of one stripe, and return the tensor with its rows of the output."""
        bands = bands_of(span.operators, rows, span.pads)
        assert bands
        steps = list(zip(span.passes, span.operators, bands, strict=True))
        pieces: dict[tuple[int, range], int] = {}

        def slice_rows(item: Pass, tensor: int, source: int, held: range, wanted: range) -> None:
            """Slice the `wanted` rows of `tensor` out of `source`, which has the `held` rows."""
            if (tensor, wanted) not in pieces:
                piece = pieces[tensor, wanted] = self._new_tensor(tensor, wanted)
                is_early = source == tensor and self._is_view(tensor, wanted.start)
                begin, size = (0, wanted.start - held.start, 0, 0), self.tensors[piece].shape
                inputs = source, self._constant(item, begin), self._constant(item, size)
                cut = Operator("SLICE", inputs, (piece,), {}, "SliceOptions", self._version(piece))
                passes = self._early if is_early else self._rest
                passes.append(self._pass(item, cut, wanted, "SLICE for "))

        inside = {operator.output for operator in span.operators}
        for item, operator, band in steps:
            for tensor in (tensor for tensor in operator.sources if tensor not in inside):
                pieces[tensor, (whole := range(operator.input_height))] = tensor
                slice_rows(item, tensor, tensor, whole, band.rows_in)
            sources = {tensor: pieces[tensor, band.rows_in] for tensor in operator.sources}
            made = self._write_band(item, operator, band, sources)
            pieces[operator.output, band.rows_out] = made
            for reader, other, its_band in steps:
                if operator.output in other.sources:
                    slice_rows(reader, operator.output, made, band.rows_out, its_band.rows_in)
        slice_rows(item, operator.output, made, band.rows_out, rows)
        return pieces[operator.output, rows]

    def _write_band(
        self, item: Pass, operator: RowOperator, band: Band, sources: dict[int, int]
    ) -> int:
        """Add one operator's band, after a PAD if it needs one, and return its output."""
        op, result = operator.operator, self._new_tensor(operator.output, band.rows_out)
        if band.padding:
            ((tensor, source),), padded = sources.items(), result
            if op.kind != "PAD":
                above, below = band.padding
                rows = range(band.rows_in.start - above, band.rows_in.stop + below)
                padded = self._new_tensor(tensor, rows, sum(operator.side_padding))
                sources[tensor] = padded
            amounts = self._constant(item, (0, 0, *band.padding, *operator.side_padding, 0, 0))
            version = self._version(padded)
            pad = Operator("PAD", (source, amounts), (padded,), {}, "PadOptions", version)
            prefix = "" if op.kind == "PAD" else "PAD for "
            self._rest.append(self._pass(item, pad, band.rows_out, prefix))
        if op.kind != "PAD":
            valid = {"padding": "VALID"} if "padding" in op.options and not band.keeps_same else {}
            inputs = tuple(None if t is None else sources.get(t, t) for t in op.inputs)
            op = replace(op, inputs=inputs, outputs=(result,), options={**op.options, **valid})
            self._rest.append(self._pass(item, op, band.rows_out))
        return result

    def _join(self, span: StripedSpan, parts: Sequence[int], result: int, rows: str) -> Pass:
        item, options = span.passes[-1], {"axis": 1, "fused_activation_function": "NONE"}
        table, version = "ConcatenationOptions", self._version(result)
        op = Operator("CONCATENATION", tuple(parts), (result,), options, table, version)
        return self._stripe_pass(f"CONCATENATION for {item.name}{rows}", op, item)

    def _pass(self, item: Pass, op: Operator, rows: range, prefix: str = "") -> Pass:
        name = f"{prefix}{item.name}, rows {max(rows.start, 0)}-{rows.stop - 1}"
        return self._stripe_pass(name, op, item)

    def _stripe_pass(self, name: str, op: Operator, item: Pass) -> Pass:
        made = stock_pass(name, op, item.subgraph, item.operators, self.tensors, self._owners)
        return replace(made, is_stripe=True)

    def _new_tensor(self, tensor: int, rows: range, more_columns: int = 0) -> int:
        whole = self.tensors[tensor]
        name = f"{whole.label(tensor)[:_NAME_WIDTH]}/rows_{max(rows.start, 0)}_{rows.stop - 1}"
        shape = 1, len(rows), whole.shape[2] + more_columns, whole.shape[3]
        name += "_padded" if more_columns else ""
        self.tensors.append(Tensor(name, shape, whole.dtype, whole.quantization))
        return len(self.tensors) - 1

    def _constant(self, item: Pass, values: tuple[int, ...]) -> int:
        """Return a constant tensor. Each takes a record in the arena, so a subgraph shares them."""
        if (key := (item.subgraph, values)) not in self._constants:
            name, data = "_".join(map(str, values)), np.array(values, "<i4").tobytes()
            shape = (4, 2) if len(values) > 4 else (4,)
            self._constants[key] = len(self.tensors)
            self.tensors.append(Tensor(f"stripes/{name}", shape, DataType.INT32, data=data))
        return self._constants[key]

    def _version(self, tensor: int) -> int:
        """Return the version of SLICE, PAD or CONCATENATION to use. Version 2 brought int8."""
        return 1 if self.tensors[tensor].dtype is DataType.FLOAT32 else 2
