"""This module writes a TOSA graph as a file. It checks nothing, so tests can write faulty ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

from tflite_frontend.model.graph import Shape
from tflite_frontend.tosa.schema import LAYOUTS, OPERATOR_NAMES, TYPE_NAMES

_OPERATOR_CODES = {name: code for code, name in OPERATOR_NAMES.items()}
_TYPE_CODES = {name: code for code, name in TYPE_NAMES.items()}
_SCALARS = {"i": "Int32", "I": "Uint32", "?": "Bool", "B": "Uint8", "Q": "Uint64"}


@dataclass(eq=False)
class Value:
    """A `Value` is a tensor, or a shape if its type is "shape"."""

    name: str
    shape: Shape
    type: str
    data: NDArray[Any] | None = None

    @property
    def bits(self) -> int:
        if self.type == "bool":
            return 8
        return int(self.type.removeprefix("int")) if self.type.startswith("int") else 64


@dataclass
class Node:
    name: str
    inputs: Sequence[Value]
    output: Value
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass
class Graph:
    inputs: Sequence[Value]
    nodes: Sequence[Node]
    outputs: Sequence[Value]
    version: tuple[int, int] = (1, 0)


def write_tosa(graph: Graph) -> bytes:
    used = (value for node in graph.nodes for value in (*node.inputs, node.output))
    values = list(dict.fromkeys([*graph.inputs, *used, *graph.outputs]))
    constants = [
        Node("CONST_SHAPE" if value.type == "shape" else "CONST", (), value)
        for value in values
        if value.data is not None
    ]
    writer = _Writer()
    block = writer.table(
        "SubGraph",
        Name="main",
        Operators=[writer.operator(node) for node in (*constants, *graph.nodes)],
        Tensors=[writer.value(value) for value in values if value.type != "shape"],
        Inputs=writer.names(graph.inputs),
        Outputs=writer.names(graph.outputs),
        Shapes=[writer.value(value) for value in values if value.type == "shape"],
    )
    major, minor = graph.version
    version = writer.table("Version", Major=major, Minor=minor, Patch=0, Draft=False)
    region = writer.table("Region", Name="main", Blocks=[block])
    writer.builder.Finish(writer.table("Model", Version=version, Regions=[region]), b"TOSA")
    return bytes(writer.builder.Output())


def packed(values: NDArray[Any], bits: int) -> bytes:
    wide = np.ascontiguousarray(values, "<i8").reshape(-1, 1).view(np.uint8)
    if bits == 4:
        halves = np.pad(wide[:, 0] & 15, (0, len(wide) % 2))
        return bytes((halves[::2] | halves[1::2] << 4).tobytes())
    return wide[:, : bits // 8].tobytes()


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder(1024)
        self.builder.ForceDefaults(True)

    def names(self, values: Sequence[Value]) -> list[int]:
        return [self.builder.CreateString(value.name) for value in values]

    def value(self, value: Value) -> int:
        data = b"" if value.data is None else packed(value.data, value.bits)
        if value.type == "shape":
            return self.table("Shape", Name=value.name, Rank=len(data) // 8, Data=data)
        code = _TYPE_CODES[value.type]
        return self.table("Tensor", Name=value.name, Shape=value.shape, Type=code, Data=data)

    def operator(self, node: Node) -> int:
        code, attribute = _OPERATOR_CODES[node.name], self.table(node.name, **node.attributes)
        ends = {"Inputs": self.names(node.inputs), "Outputs": self.names([node.output])}
        return self.table("Operator", Code=code, AttributeType=code, Attribute=attribute, **ends)

    def table(self, kind: str, **values: Any) -> int:
        builder, fields = self.builder, LAYOUTS.get(kind, {})
        values = {name: value for name, value in values.items() if name in fields}
        for name in (name for name in values if fields[name].is_list):
            values[name] = self._list(fields[name].type, values[name])
        builder.StartObject(len(fields))
        for name, value in values.items():
            kind = "UOffsetTRelative" if fields[name].is_reference else _SCALARS[fields[name].type]
            getattr(builder, f"Prepend{kind}Slot")(fields[name].slot, value, 0)
        return int(builder.EndObject())

    def _list(self, kind: str, items: Any) -> int:
        builder = self.builder
        if isinstance(items, str):
            return int(builder.CreateString(items))
        if kind == "B":
            builder.Prep(8, len(items))
            return int(builder.CreateByteVector(bytes(items)))
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            (builder.PrependInt32 if kind == "i" else builder.PrependUOffsetTRelative)(item)
        return int(builder.EndVector())
