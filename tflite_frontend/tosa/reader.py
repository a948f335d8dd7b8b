"""This module turns the bytes of a .tosa file into a `Model`, operator for operator."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..model.errors import ModelError, damaged, needs_a_cpu
from ..model.flatbuffer import Flatbuffer, Table
from ..model.graph import TOSA, DataType, FileView, Model, Operator, Subgraph, Tensor
from ..model.limits import check_count, check_file_size
from ..model.validate import validate
from . import schema
from .checks import checked
from .schema import FORMS, OPERATOR_NAMES, TYPE_NAMES

_INTEGERS = {
    "bool": DataType.BOOL,
    "int4": DataType.INT8,
    "int8": DataType.INT8,
    "int16": DataType.INT16,
    "int32": DataType.INT32,
    "int48": schema.INT48,
}
_CONSTANTS = ("CONST", "CONST_SHAPE")


def read_tosa(data: bytes) -> Model:
    """Read and check a graph. Raise `ModelError` unless it is sound, and an NPU could run it."""
    check_file_size(data)
    model = Model((_Reader(main_block(data)).graph(),), file=bytes(data), is_tosa=True)
    validate(model)
    return checked(model)


def main_block(data: bytes) -> Table:
    root = Flatbuffer(data, schema.LAYOUTS).root()
    if (version := root.table("Version")) is None:
        raise damaged("the file gives no version")
    major, minor = (version.number(part, -1) for part in ("Major", "Minor"))
    if major != 1:
        raise ModelError(
            f"it is TOSA {major}.{minor}, and npu-alloc reads TOSA 1.0. Export it as that version."
        )
    for region in root.tables("Regions")[:1]:
        for block in region.tables("Blocks")[:1]:
            return block
    raise damaged("the file has no block of operators")


class _Reader:
    """A `_Reader` reads each tensor when something first names it."""

    def __init__(self, block: Table) -> None:
        self._block = block
        self._tables: dict[str, Table] = {}
        for table in (*block.tables("Tensors"), *block.tables("Shapes")):
            if self._tables.setdefault(name := table.text("Name"), table) is not table:
                raise damaged(f"two tensors are named {name!r}")
        self._tensors: list[Tensor] = []
        self._indices: dict[str, int] = {}
        self._operand_count = 0

    def graph(self) -> Subgraph:
        tables = self._block.tables("Operators")
        named = ((OPERATOR_NAMES.get(n := t.number("Code"), f"operator {n}"), t) for t in tables)
        working = [(name, table) for name, table in named if name not in _CONSTANTS]
        for number, (name, _) in enumerate(working):
            if name not in FORMS:
                raise needs_a_cpu(f"npu-alloc has no NPU form of {name} #{number}")
        inputs = self._operands(self._block, "Inputs")
        operators = [self._operator(number, *pair) for number, pair in enumerate(working)]
        outputs = list(self._operands(self._block, "Outputs"))
        if not outputs:
            raise damaged("the graph has no output")
        if len(given := set(inputs)) < len(inputs) or any(
            self._tensors[i].is_constant for i in inputs
        ):
            raise damaged("an input of the graph is listed twice, or is a constant")
        made = {*inputs, *(op.outputs[0] for op in operators)}
        for index, tensor in enumerate(self._tensors):
            if index not in made and not tensor.is_constant:
                raise damaged(f"nothing gives tensor {tensor.name!r} a value")
        for position, index in enumerate(outputs):
            # An output that nothing computes needs a copy, which the NPU then makes.
            if (tensor := self._tensors[index]).is_constant or index in given:
                outputs[position], number = len(self._tensors), len(operators)
                self._tensors.append(Tensor(f"{tensor.name}/copy", tensor.shape, tensor.dtype))
                copy = Operator(TOSA + "IDENTITY", (index,), (outputs[position],), number=number)
                operators.append(copy)
        name, ordered = self._block.text("Name"), _in_running_order(operators)
        return Subgraph(name, tuple(self._tensors), ordered, inputs, tuple(outputs))

    def _operator(self, number: int, name: str, table: Table) -> Operator:
        form, title = FORMS[name], f"{name} #{number}"
        operands, outputs = (self._operands(table, field) for field in ("Inputs", "Outputs"))
        count, parameters = form.tensors or max(len(operands), 1), form.parameters.split()
        if (len(operands), len(outputs)) != (count + len(parameters), 1):
            raise damaged(f"{title} has {len(operands)} inputs and {len(outputs)} outputs")
        options = self._attributes(name, title, table)
        for parameter, index in zip(parameters, operands[count:], strict=True):
            if not (tensor := self._tensors[index]).is_constant:
                raise needs_a_cpu(f"the {parameter} of {title} is not a constant")
            table.file.charge(tensor.elements)  # Many operators may name one long list.
            options[parameter] = values = tuple(tensor.values().ravel().tolist())
            if parameter in schema.SINGLE_VALUES:
                if len(values) != 1:
                    raise damaged(f"the {parameter} of {title} has {len(values)} values")
                options[parameter] = values[0]
        return Operator(TOSA + name, operands[:count], outputs, options, number=number)

    def _attributes(self, name: str, title: str, op: Table) -> dict[str, Any]:
        if not (fields := schema.LAYOUTS[name]):
            return {}
        # The types of attributes are numbered as their operators are.
        if (start := op.target("Attribute")) is None or op.number("AttributeType") != op.number(
            "Code"
        ):
            raise damaged(f"{title} lacks its attributes")
        table = Table(op.file, name, start)
        return {
            key: table.numbers(key) if field.is_list else table.number(key)
            for key, field in fields.items()
        }

    def _operands(self, table: Table, field: str) -> tuple[int, ...]:
        self._operand_count += table.length(field, 4)
        check_count("Operand", self._operand_count)
        return tuple(map(self._index, table.texts(field)))

    def _index(self, name: str) -> int:
        if name not in self._indices:
            if (table := self._tables.get(name)) is None:
                raise damaged(f"the graph uses {name!r}, which is none of its tensors")
            self._indices[name] = len(self._tensors)
            self._tensors.append((_shape if table.kind == "Shape" else _tensor)(name, table))
        return self._indices[name]


def _shape(name: str, table: Table) -> Tensor:
    rank, data = table.number("Rank"), table.raw("Data")
    return Tensor(name, (rank,), DataType.INT64, data=_first(name, data, 8 * rank))


def _tensor(name: str, table: Table) -> Tensor:
    shape, data = table.numbers("Shape"), table.raw("Data")
    kind = TYPE_NAMES.get(code := table.number("Type"), f"of the unknown type {code}")
    if kind not in _INTEGERS or (kind == "int4" and not data):
        raise ModelError(
            f"tensor {name!r} is {kind}, and the NPU takes int8, int16 and int32. Quantise the "
            "model, or have the exporter keep that tensor out of the graph."
        )
    if table.number("IsVariable") or table.number("Offset") > 1:
        raise ModelError(
            f"tensor {name!r} is a variable, or has its data outside the graph. Export the model "
            "with its state as inputs and outputs, and with its weights inside."
        )
    if table.number("IsUnranked") or len(shape) > schema.MAX_RANK or min(shape, default=1) < 1:
        raise ModelError(
            f"tensor {name!r} has no fixed shape of at most {schema.MAX_RANK} dimensions, or is "
            "empty. Export the model with fixed shapes."
        )
    values = _unpacked(name, kind, data, math.prod(shape)) if data else None
    view = FileView(shape, tuple(range(len(shape))))
    return Tensor(name, shape, _INTEGERS[kind], data=values, file_view=view)


def _unpacked(name: str, kind: str, data: bytes, count: int) -> bytes:
    """Return a constant's data with each value in whole bytes of a type that NumPy has."""
    bits = 8 if kind == "bool" else int(kind.removeprefix("int"))
    data = _first(name, data, (count * bits + 7) // 8)
    if bits == 4:
        pairs = np.frombuffer(data, np.int8)
        return bytes(np.stack([pairs << 4 >> 4, pairs >> 4], 1).data)[:count]
    if bits == 48:
        raised = np.pad(np.frombuffer(data, np.uint8).reshape(count, 6), ((0, 0), (2, 0)))
        return bytes((raised.view("<i8") >> 16).astype("<i8").data)
    return data


def _first(name: str, data: bytes, size: int) -> bytes:
    """Return the bytes that count. Writers pad some constants, and repeat zero points."""
    if len(data) < size:
        raise damaged(f"tensor {name!r} needs {size:,} B of data but has {len(data):,} B")
    return data[:size]


def _in_running_order(operators: Sequence[Operator]) -> tuple[Operator, ...]:
    """Return the operators in the file's order, as far as each then follows what it reads."""
    made, readers = {op.outputs[0] for op in operators}, defaultdict(list)
    waiting = []
    for position, op in enumerate(operators):
        waiting.append(len(sources := made.intersection(op.present_inputs)))
        for index in sources:
            readers[index].append(position)
    ready, ordered = [position for position, count in enumerate(waiting) if not count], []
    while ready:
        ordered.append(op := operators[heapq.heappop(ready)])
        for position in readers.pop(op.outputs[0], ()):
            waiting[position] -= 1
            if not waiting[position]:
                heapq.heappush(ready, position)
    if len(ordered) < len(operators):
        raise damaged("the graph's operators form a cycle")
    return tuple(ordered)
