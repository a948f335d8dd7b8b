"""This module replays the schedule on shadow memory, and checks that each read finds its data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tflite_frontend.ir.operations import Box, Engine, Operation, View
from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.graph import DataType, Operator, Shape, Tensor

from ...records.placement import Placement
from ...support.errors import VerificationError
from ...target.memory import Layout
from .shadow import ARRIVING, UNWRITTEN, Form, Shadow, ShadowAccess

# What may run in place is stated again here, so that a slip in the planner's table is caught.
_CPU_VIEWS = {"RESHAPE", "SQUEEZE", "EXPAND_DIMS"}
_CPU_ARITHMETIC = {"ADD", "SUB", "MUL", "MINIMUM", "MAXIMUM", "SOFTMAX"}
_CPU_FUNCTIONS = {"RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "LOGISTIC", "TANH", "QUANTIZE"}
_CPU_IN_PLACE = {
    DataType.INT8: _CPU_ARITHMETIC | _CPU_FUNCTIONS,
    DataType.INT16: _CPU_ARITHMETIC,
    DataType.FLOAT32: _CPU_ARITHMETIC,
}
_CHANNEL_WISE = {"DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D"}
_WITHOUT_BRICKS = ("MATRIX_PRODUCT", "INDEXED_COPY")
_OUT_OF_STEP = ("SUM_OVER_DEPTH", "TRANSPOSING_COPY", *_WITHOUT_BRICKS)
_FLOAT_TO_INT8 = DataType.FLOAT32, DataType.INT8


def replay(placement: Placement, preserved: Sequence[int]) -> None:
    """Check that every read finds its data, and that state and `preserved` tensors survive."""
    _Replay(placement).run(preserved)


class _Band(NamedTuple):
    rows: range
    writes: list[ShadowAccess]


class _Operands(NamedTuple):
    """`_Operands` has the forms in which a pass reads and writes, to make some channels."""

    reads: list[tuple[View, Form]]
    write: Form | None


class _Replay:
    def __init__(self, placement: Placement) -> None:
        self._schedule = placement.schedule
        self._shadow = Shadow(placement)
        self._operands: dict[tuple[Pass, range], _Operands] = {}
        self._rows_added: dict[Pass, list[int]] = {}

    def run(self, preserved: Sequence[int]) -> None:
        state = self._whole(sorted(self._schedule.program.state))
        self._store(state)
        *_, last = (step for step in self._schedule.steps if not step.passes[0].subgraph)
        for index, step in enumerate(self._schedule.steps):
            if step.stripes:
                self._run_stripes(index)
            for item in () if step.stripes else step.passes:
                if item.operation.kind == "RECEIVE":
                    raise VerificationError("bands", f"{item.name} has no stripes")
                if item.operation.engine is Engine.NPU and item.operation.writes:
                    self._run_box(item, Box.whole(item.operation.writes[0].shape))
                else:
                    self._run_whole(item)
            for item in self._rows_added:
                raise VerificationError("stripes", f"{item.name} does not add each row once")
            if step is last:
                self._expect(self._whole(preserved), "the application")
        self._expect(state, "the next run")

    def _run_stripes(self, index: int) -> None:
        step = self._schedule.steps[index]
        turns = sorted(step.turns, key=lambda turn: -turn.before)
        band = _Band(range(0), [])
        for number, (position, box) in enumerate(step.stripes):
            while turns and turns[-1].before == number:
                reads, writes = self._shadow.turn(turns.pop())
                self._expect(reads, f"a halo store of {step.name}")
                self._store(writes)
            if (item := step.passes[position]).operation.kind == "RECEIVE":
                band = self._receive(item, band, box.rows)
            else:
                self._run_box(item, box)
        for item in (item for item in step.passes if item.operation.kind == "RECEIVE"):
            if band.rows or band.rows.stop != item.operation.writes[0].shape[0]:
                raise VerificationError("bands", f"{item.name} does not wait for all its rows")

    def _receive(self, item: Pass, before: _Band, rows: range) -> _Band:
        """Ask for a band, whose bytes may change at any time until the next is asked for. The band
        `before` is then in place."""
        view = item.operation.writes[0]
        stored = self._shadow.storage[view.tensor]
        if stored.bank.is_cache or stored.slot.layout is not Layout.NHWC:
            raise VerificationError("bands", f"the application cannot fill {stored.tensor.name!r}")
        form = self._shadow.form(view, range(view.shape[2]), True)
        writes = self._shadow.rows(view, form, rows) if form and rows else []
        if rows.start != before.rows.stop or len(writes) > 1:
            evidence = f"rows [{rows.start}, {rows.stop}) are not the next, in one piece"
            raise VerificationError("bands", f"in {item.name}, {evidence}")
        self._expect([write._replace(tag=ARRIVING) for write in before.writes], item.name)
        self._store([*before.writes, *(write._replace(tag=ARRIVING) for write in writes)])
        return _Band(rows, writes)

    def _run_box(self, item: Pass, box: Box) -> None:
        operation, shadow = item.operation, self._shadow
        start, stop, result = box.rows.start, box.rows.stop, operation.writes[0]
        can_slice = operation.kind in _CHANNEL_WISE or operation.kind == "CONV_2D"
        is_sliced = len(box.channels) < result.shape[2]
        if box.columns != range(result.shape[1]) or (is_sliced and not can_slice):
            raise VerificationError("stripes", f"{item.name} cannot make {box} by itself")
        for other in self._rows_added:
            if other.operation.writes[0].tensor in (view.tensor for view in operation.reads):
                raise VerificationError("stripes", f"{item.name} reads a sum that is unfinished")
        if not (operands := self._operands.get((item, box.channels))):
            operands = self._operands[item, box.channels] = self._operands_of(item, box.channels)
        reads = []
        for view, form in operands.reads:
            reads += shadow.rows(view, form, _rows_read(operation, view, start, stop))
        is_doubled = operation.window and operation.window.upscale and operation.kind != "RESAMPLE"
        if is_doubled and start % 2:
            raise VerificationError("stripes", f"{item.name} cannot start upscaling at row {start}")
        writes = shadow.rows(result, operands.write, box.rows) if operands.write else []
        name = f"{item.name}, rows [{start}, {stop}),"
        if operation.kind == "ACCUMULATE":
            # A sum must be left alone while it grows.
            self._expect(writes if self._rows_added.get(item) else [], item.name)
            self._read_then_write(name, reads, writes, in_place=False)
            self._count_added(item, range(start, stop))
        else:
            in_place = operation.window is None and operation.kind not in _OUT_OF_STEP
            self._read_then_write(name, reads, writes, in_place)

    def _operands_of(self, item: Pass, channels: range) -> _Operands:
        operation, shadow, reads = item.operation, self._shadow, []
        for view in operation.reads:
            taken = channels if operation.kind in _CHANNEL_WISE else range(view.shape[2])
            if form := shadow.form(view, taken, False):
                reads.append((view, form))
        write = shadow.form(operation.writes[0], channels, True)
        forms = [form for _, form in reads]
        plain = {"SUM_OVER_DEPTH": forms, **dict.fromkeys(_WITHOUT_BRICKS, (*forms, write))}
        for form in filter(None, plain.get(operation.kind, ())):
            if shadow.storage[form.tensor].slot.layout is not Layout.NHWC:
                raise VerificationError("layout", f"{item.name} cannot take bricks")
        return _Operands(reads, write)

    def _count_added(self, item: Pass, rows: range) -> None:
        """Record rows that were added to a sum, which is finished once it has each row once."""
        added = self._rows_added.setdefault(item, [])
        added += rows
        height = item.operation.writes[0].shape[0]
        if len(added) == height and sorted(added) == list(range(height)):
            del self._rows_added[item]

    def _run_whole(self, item: Pass) -> None:
        """Replay a pass that reads and writes whole tensors, as a CPU operator does."""
        operation = item.operation
        reads = self._whole(view.tensor for view in operation.reads)
        writes = self._whole(view.tensor for view in operation.writes)
        types = {self._shadow.storage[access.tensor].tensor.dtype for access in reads + writes}
        in_place = operation.kind in _CPU_VIEWS or all(
            operation.kind in _CPU_IN_PLACE.get(dtype, ()) for dtype in types
        )
        if operation.kind == "QUANTIZE" and len(reads) == len(writes) == 1:
            # The kernel goes forwards, so narrow results land on wide values that it has read.
            source, result = (self._shadow.storage[access.tensor] for access in reads + writes)
            narrows = (source.tensor.dtype, result.tensor.dtype) == _FLOAT_TO_INT8
            if narrows and source.address == result.address:
                self._expect(reads, item.name)
                reads = []
        # State and a caller's results are updated where they lie.
        written = {access.tensor for access in writes}
        self._expect([read for read in reads if read.tensor in written], item.name)
        reads = [read for read in reads if read.tensor not in written]
        if not self._copies_onto_itself(item, reads, writes):
            self._read_then_write(item.name, reads, writes, in_place)
        self._expect(self._whole(written), f"whatever follows {item.name}")

    def _copies_onto_itself(
        self, item: Pass, reads: list[ShadowAccess], writes: list[ShadowAccess]
    ) -> bool:
        """Replay a SLICE or CONCATENATION that is partly in place already, or return False."""
        program, storage = self._schedule.program, self._shadow.storage
        if not item.stock or len(writes) != 1:
            return False
        (write,), ranges = writes, list(_copied_ranges(item.stock, program.tensors))
        stays = [
            (stored := storage.get(program.owner(source))) is not None
            and stored.address + start == storage[write.tensor].address + destination
            for source, start, destination, _ in ranges
        ]
        if not any(stays):
            return False
        copied = [
            write._replace(cells=write.cells[destination : destination + size])
            for (_, _, destination, size), is_there in zip(ranges, stays, strict=True)
            if not is_there
        ]
        self._read_then_write(item.name, reads, copied, in_place=False)
        self._shadow.inherited[write.tensor] = write.cells.copy()
        return True

    def _whole(self, tensors: Iterable[int]) -> list[ShadowAccess]:
        return [a for t in tensors for a in self._shadow.whole(t)]

    def _read_then_write(
        self, name: str, reads: list[ShadowAccess], writes: list[ShadowAccess], in_place: bool
    ) -> None:
        """Check an operation's reads, and record its writes. Hardware and kernels write in an order
        of their own, so they may overwrite an input only if every element keeps its address."""
        self._expect(reads, name)
        for write in writes:
            for read in reads:
                is_near = np.may_share_memory(read.cells, write.cells)
                if is_near and not (in_place and read.pattern == write.pattern):
                    write.cells.fill(UNWRITTEN)
                    if read.wrong_tag() is not None:
                        source = self._shadow.describe(read.tag)
                        evidence = f"{name} writes over its input {source}"
                        raise VerificationError("in place", evidence)
        self._store(writes)

    def _store(self, writes: list[ShadowAccess]) -> None:
        for write in writes:
            write.cells.fill(write.tag)
            self._shadow.inherited.pop(write.tensor, None)

    def _expect(self, reads: list[ShadowAccess], reader: str) -> None:
        """Check that each read finds the data that it was meant to read."""
        for read in reads:
            if (wrong := read.wrong_tag()) is not None:
                wanted = self._shadow.describe(read.tag)
                found = self._shadow.describe(wrong)
                raise VerificationError("replay", f"{reader} needs {wanted} but finds {found}")


def _copied_ranges(op: Operator, tensors: Sequence[Tensor]) -> Iterator[tuple[int, int, int, int]]:
    """Yield (input, source offset, output offset, size) for each contiguous range of bytes that an
    operator copies. Yield nothing unless it only copies such ranges."""
    operands, result = [tensors[index] for index in op.present_inputs], tensors[op.outputs[0]]
    if op.kind == "SLICE" and len(operands) == 3 and operands[1].is_constant:
        source, operands = operands[0], operands[:1]
        begins = tensors[op.present_inputs[1]].values().tolist()
        first = _first_of_run(source.shape, begins, result.shape)
        starts = [] if first is None else [first * source.dtype.bits // 8]
    elif op.kind == "CONCATENATION":
        is_plain = op.options.get("fused_activation_function", "NONE") == "NONE"
        is_outermost = set(result.shape[: op.options.get("axis", 0)]) <= {1}
        starts = [0] * len(operands) if is_plain and is_outermost else []
    else:
        return
    encodings = {
        (t.dtype, t.quantization and (t.quantization.scales, t.quantization.zero_points))
        for t in (result, *operands)
    }
    destination = 0
    for index, start in zip(op.present_inputs, starts if len(encodings) == 1 else (), strict=False):
        size = min(tensors[index].size_bytes, result.size_bytes)
        yield index, start, destination, size
        destination += size


def _first_of_run(shape: Shape, begins: Sequence[int], sizes: Shape) -> int | None:
    """Return the first element of a box, if it lies inside a tensor and has no gaps."""
    if not len(shape) == len(begins) == len(sizes):
        return None
    first = last = 0
    for whole, begin, size in zip(shape, begins, sizes, strict=True):
        if not 0 <= begin < begin + size <= whole:
            return None
        first, last = first * whole + begin, last * whole + begin + size - 1
    return first if last - first + 1 == math.prod(sizes) else None


def _rows_read(operation: Operation, view: View, start: int, stop: int) -> range:
    """Return the rows that the NPU reads for output rows [start, stop)."""
    height = view.shape[0]
    if operation.window is None:
        return range(start, stop) if height == operation.writes[0].shape[0] else range(height)
    slide = operation.window.rows
    factor = slide.size if operation.kind == "RESAMPLE" else 2 if operation.window.upscale else 1
    top = start * slide.stride - slide.pad_before
    bottom = (stop - 1) * slide.stride - slide.pad_before + (slide.size - 1) * slide.dilation
    return range(max(top, 0) // factor, min(bottom // factor + 1, height))
