"""Rewrites a span of the CPU's operators as row stripes, made of stock operators.

Each stripe takes SLICEs of the span's inputs, runs every operator on a band of rows, and leaves
some rows of the span's output, which CONCATENATIONs join. Rows that two stripes need are made by
both. No tensor inside the span is ever whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tflite_frontend.ir.passes import Pass, stock_pass
from tflite_frontend.ir.program import Program, with_bodies
from tflite_frontend.model.graph import DataType, Operator, Tensor

from .stripe_padding import Band, RowOperator

MOST_JOINED = 10
"""TFLite Micro's limit on the inputs of a CONCATENATION."""
_NAME_WIDTH = 60  # Converters join the names of all that they fuse, and every band has a copy.


@dataclass(frozen=True, slots=True)
class StripedSpan:
    """Neighbours in one subgraph. Only the last one's output is used outside."""

    passes: tuple[Pass, ...]
    operators: tuple[RowOperator, ...]
    stripes: tuple[range, ...]
    """Of the last one's output, in the order in which they run."""
    pads: bool


def bands_of(operators: Sequence[RowOperator], rows: range, pads: bool) -> list[Band] | None:
    """What each operator of a span does for one stripe. None if one would have nothing to read."""
    wanted, bands = {operators[-1].output: rows}, []
    for operator in reversed(operators):
        if (band := operator.band(wanted[operator.output], pads)) is None:
            return None
        bands.append(band)
        for source in operator.sources:
            wanted[source] = hull(wanted.get(source, band.taken), band.taken)
    return bands[::-1]


def hull(one: range, other: range) -> range:
    return range(min(one.start, other.start), max(one.stop, other.stop))


def with_stripes(
    program: Program, spans: Iterable[StripedSpan], is_view: Callable[[int, range], bool]
) -> Program:
    """`is_view` says whether some rows of a tensor can be sliced where they lie. Such slices of a
    span's input are all taken first, so that each row is dead once its own stripes have run."""
    writer = _StripeWriter(program, is_view)
    replaced: dict[Pass, list[Pass]] = {}
    for span in spans:
        replaced |= {item: [] for item in span.passes} | {span.passes[0]: writer.span(span)}
    bodies = [[new for old in body for new in replaced.get(old, [old])] for body in program.bodies]
    return with_bodies(replace(program, tensors=tuple(writer.tensors)), bodies)


class _StripeWriter:
    def __init__(self, program: Program, is_view: Callable[[int, range], bool]) -> None:
        self.tensors = list(program.tensors)
        self._owners = program.owners
        self._is_view = is_view
        self._constants: dict[tuple[int, tuple[int, ...]], int] = {}

    def span(self, span: StripedSpan) -> list[Pass]:
        first: list[Pass] = []
        rest: list[Pass] = []
        made = {rows.start: self._stripe(span, rows, first, rest) for rows in span.stripes}
        parts, output = [made[start] for start in sorted(made)], span.operators[-1].output
        done = 0
        while len(parts) > MOST_JOINED:
            done = sum(self.tensors[part].shape[1] for part in parts[:MOST_JOINED])
            joined = self._piece(output, range(done))
            rest.append(self._join(span, parts[:MOST_JOINED], joined, f", rows 0-{done - 1}"))
            parts[:MOST_JOINED] = [joined]
        return [*first, *rest, self._join(span, parts, output, "")]

    def _stripe(self, span: StripedSpan, rows: range, first: list[Pass], rest: list[Pass]) -> int:
        """Adds its passes to those lists, and gives the tensor with its rows of the output."""
        bands = bands_of(span.operators, rows, span.pads)
        assert bands
        steps = list(zip(span.passes, span.operators, bands, strict=True))
        pieces: dict[tuple[int, range], int] = {}

        def take(item: Pass, tensor: int, source: int, held: range, wanted: range) -> None:
            if (tensor, wanted) not in pieces:
                piece = pieces[tensor, wanted] = self._piece(tensor, wanted)
                is_first = source == tensor and self._is_view(tensor, wanted)
                begin, size = (0, wanted.start - held.start, 0, 0), self.tensors[piece].shape
                inputs = source, self._constant(item, begin), self._constant(item, size)
                cut = Operator("SLICE", inputs, (piece,), {}, "SliceOptions", self._version(piece))
                (first if is_first else rest).append(self._pass(item, cut, wanted, "SLICE for "))

        inside = {operator.output for operator in span.operators}
        for item, operator, band in steps:
            for tensor in (tensor for tensor in operator.sources if tensor not in inside):
                pieces[tensor, (whole := range(operator.input_rows))] = tensor
                take(item, tensor, tensor, whole, band.taken)
            sources = {tensor: pieces[tensor, band.taken] for tensor in operator.sources}
            made = self._run(item, operator, band, sources, rest)
            pieces[operator.output, band.made] = made
            for reader, other, theirs in steps:
                if operator.output in other.sources:
                    take(reader, operator.output, made, band.made, theirs.taken)
        take(item, operator.output, made, band.made, rows)
        return pieces[operator.output, rows]

    def _run(
        self,
        item: Pass,
        operator: RowOperator,
        band: Band,
        sources: dict[int, int],
        passes: list[Pass],
    ) -> int:
        op, result = operator.operator, self._piece(operator.output, band.made)
        if band.padding:
            ((tensor, source),), padded = sources.items(), result
            if op.kind != "PAD":
                rows = range(band.taken.start - band.padding[0], band.taken.stop + band.padding[1])
                padded = sources[tensor] = self._piece(tensor, rows, sum(operator.columns))
            amounts = self._constant(item, (0, 0, *band.padding, *operator.columns, 0, 0))
            version = self._version(padded)
            pad = Operator("PAD", (source, amounts), (padded,), {}, "PadOptions", version)
            passes.append(self._pass(item, pad, band.made, "PAD for " * (op.kind != "PAD")))
        if op.kind != "PAD":
            valid = {"padding": "VALID"} if "padding" in op.options and not band.keeps_same else {}
            inputs = tuple(None if t is None else sources.get(t, t) for t in op.inputs)
            op = replace(op, inputs=inputs, outputs=(result,), options={**op.options, **valid})
            passes.append(self._pass(item, op, band.made))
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

    def _piece(self, tensor: int, rows: range, more_columns: int = 0) -> int:
        whole = self.tensors[tensor]
        name = f"{whole.label(tensor)[:_NAME_WIDTH]}/rows_{max(rows.start, 0)}_{rows.stop - 1}"
        shape = 1, len(rows), whole.shape[2] + more_columns, whole.shape[3]
        name += "_padded" * bool(more_columns)
        self.tensors.append(Tensor(name, shape, whole.dtype, whole.quantization))
        return len(self.tensors) - 1

    def _constant(self, item: Pass, values: tuple[int, ...]) -> int:
        """Each takes a record in the arena, so a subgraph has it once."""
        if (key := (item.subgraph, values)) not in self._constants:
            name, data = "_".join(map(str, values)), np.array(values, "<i4").tobytes()
            shape = (4, 2) if len(values) > 4 else (4,)
            self._constants[key] = len(self.tensors)
            self.tensors.append(Tensor(f"stripes/{name}", shape, DataType.INT32, data=data))
        return self._constants[key]

    def _version(self, tensor: int) -> int:
        """All three kinds took int8 in their second version."""
        return 1 if self.tensors[tensor].dtype is DataType.FLOAT32 else 2
