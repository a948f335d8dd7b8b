"""The tables of a .tflite file. Every offset is checked, and the work of reading is bounded.

The `flatbuffers` package follows offsets blindly: it cuts a string short at the end of the file,
and reads a shared list again for each table that refers to it, however often that is.
"""

from __future__ import annotations

import struct
from collections import Counter
from typing import Any, NamedTuple

from .errors import ModelError, damaged
from .limits import MAX_SHARED_BYTES, check_count

DATA_ALIGNMENT = 16  # The Ethos-U driver refuses constants that are aligned to less.


class Field(NamedTuple):
    slot: int
    type: str
    """A code of `struct`, or else the name of a table."""
    is_list: bool

    @property
    def is_reference(self) -> bool:
        return self.is_list or len(self.type) > 1


def _layout(fields: str) -> dict[str, Field]:
    pairs = (field.split(":") for field in fields.split())
    return {
        name: Field(slot, kind.strip("[]"), kind.startswith("["))
        for slot, (name, kind) in enumerate(pairs)
    }


# In the order of their slots. A string is a list of bytes. Some are newer than `tflite` knows.
LAYOUTS = {
    "Model": _layout(
        "Version:I OperatorCodes:[OperatorCode] Subgraphs:[SubGraph] Description:[B] "
        "Buffers:[Buffer] MetadataBuffer:[i] Metadata:[Metadata] SignatureDefs:[SignatureDef] "
        "ExternalBufferGroups:[Other] ExternalBuffers:[Other]"
    ),
    "OperatorCode": _layout("DeprecatedBuiltinCode:b CustomCode:[B] Version:i BuiltinCode:i"),
    "SubGraph": _layout(
        "Tensors:[Tensor] Inputs:[i] Outputs:[i] Operators:[Operator] Name:[B] DebugMetadataIndex:i"
    ),
    "Tensor": _layout(
        "Shape:[i] Type:b Buffer:I Name:[B] Quantization:Quantization IsVariable:? Sparsity:Other "
        "ShapeSignature:[i] HasRank:? VariantTensors:[Other] ExternalBuffer:I"
    ),
    "Quantization": _layout(
        "Min:[f] Max:[f] Scale:[f] ZeroPoint:[q] DetailsType:B Details:Other QuantizedDimension:i"
    ),
    "Operator": _layout(
        "OpcodeIndex:I Inputs:[i] Outputs:[i] BuiltinOptionsType:B BuiltinOptions:Other "
        "CustomOptions:[B] CustomOptionsFormat:b MutatingVariableInputs:[?] Intermediates:[i] "
        "LargeCustomOptionsOffset:Q LargeCustomOptionsSize:Q BuiltinOptions2Type:B "
        "BuiltinOptions2:Other DebugMetadataIndex:i"
    ),
    "Buffer": _layout("Data:[B] Offset:Q Size:Q"),
    "Metadata": _layout("Name:[B] Buffer:I"),
    "SignatureDef": _layout(
        "Inputs:[TensorMap] Outputs:[TensorMap] SignatureKey:[B] Tag:[B] SubgraphIndex:I"
    ),
    "TensorMap": _layout("Name:[B] TensorIndex:I"),
    "Other": {},
}
_SCALARS = {code: struct.Struct("<" + code) for code in "?bBHiIqQf"}


class _Vtable(NamedTuple):
    size: int
    """Of a table that uses it."""
    reach: int
    """The bytes that are sure to be that table's."""
    offsets: tuple[int, ...]
    """Of each slot's field in the table, or 0 if it is left out."""


def cut_short() -> ModelError:
    return damaged("the file is cut short, or points outside itself")


class Flatbuffer:
    """One reading of a file."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.parts: dict[int, int] = {}
        """The start and end of each table, vtable and list that has been read."""
        self.lists: set[int] = set()
        """The starts of the lists among those."""
        self.counts: Counter[str] = Counter()
        """Of the tables of each kind that have been listed."""
        self._vtables: dict[int, _Vtable] = {}
        self._allowance = len(data) + MAX_SHARED_BYTES

    def root(self) -> Table:
        return Table(self, "Model", self.number("I", 0))

    def number(self, code: str, place: int) -> Any:
        scalar = _SCALARS[code]
        if not 0 <= place <= len(self.data) - scalar.size:
            raise cut_short()
        return scalar.unpack_from(self.data, place)[0]

    def tensor_rule(self, start: int, size: int) -> None:
        """Before those bytes are read."""
        if start + size > len(self.data):
            raise cut_short()
        self.parts[start] = start + size
        self.spend(size)

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ModelError(
                "its tables share so much that, read one by one, they outgrow the file by more "
                f"than the limit of {MAX_SHARED_BYTES:,} B. Export the model again."
            )

    def vtable(self, place: int) -> _Vtable:
        if place not in self._vtables:
            if (size := self.number("H", place)) < 4:
                raise damaged("a table in the file has no valid list of fields")
            self.tensor_rule(place, size)
            entries = struct.unpack_from(f"<{size // 2}H", self.data, place)
            # Some writers share a vtable among tables that end in different amounts of padding.
            reach = max((3, *entries[2:])) + 1
            self._vtables[place] = _Vtable(max(entries[1], reach), reach, entries[2:])
        return self._vtables[place]


class Table:
    """Fields go by their names in `LAYOUTS`."""

    __slots__ = ("_fields", "_lists", "file", "kind", "offsets", "size", "start")

    def __init__(self, file: Flatbuffer, kind: str, start: int) -> None:
        self.file, self.kind, self.start = file, kind, start
        self._fields = LAYOUTS[kind]
        self._lists: dict[str, list[Table]] = {}
        self.size, reach, self.offsets = file.vtable(start - file.number("i", start))
        file.tensor_rule(start, reach)

    def place(self, name: str) -> int | None:
        """Where in the file a field lies, if the table has it."""
        slot = self._fields[name].slot
        offset = self.offsets[slot] if slot < len(self.offsets) else 0
        return self.start + offset if offset else None

    def target(self, name: str) -> int | None:
        """Where in the file a reference leads."""
        place = self.place(name)
        if place is None:
            return None
        target: int = place + self.file.number("I", place)
        if target + 4 > len(self.file.data):
            raise cut_short()
        return target

    def number(self, name: str, default: int = 0) -> int:
        place = self.place(name)
        return default if place is None else self.file.number(self._fields[name].type, place)

    def length(self, name: str, item_bytes: int) -> int:
        """Of a list, without reading it."""
        target = self.target(name)
        if target is None:
            return 0
        count: int = self.file.number("I", target)
        if target + 4 + count * item_bytes > len(self.file.data):
            raise cut_short()
        return count

    def raw(self, name: str) -> bytes:
        start, count = self._list(name, 1)
        return self.file.data[start : start + count]

    def text(self, name: str) -> str:
        return self.raw(name).decode("utf-8", "surrogateescape")

    def numbers(self, name: str) -> tuple[Any, ...]:
        code = self._fields[name].type
        start, count = self._list(name, _SCALARS[code].size)
        return struct.unpack_from(f"<{count}{code}", self.file.data, start) if count else ()

    def table(self, name: str) -> Table | None:
        target = self.target(name)
        return None if target is None else Table(self.file, self._fields[name].type, target)

    def tables(self, name: str) -> list[Table]:
        """They are read once, however often they are asked for."""
        if name not in self._lists:
            file, kind = self.file, self._fields[name].type
            start, count = self._list(name, 4)
            file.counts[kind] += count
            check_count(kind, file.counts[kind])
            offsets = enumerate(struct.unpack_from(f"<{count}I", file.data, start))
            self._lists[name] = [Table(file, kind, start + 4 * n + at) for n, at in offsets]
        return self._lists[name]

    def _list(self, name: str, item_bytes: int) -> tuple[int, int]:
        """Where its items start, and their number."""
        target = self.target(name)
        if target is None:
            return 0, 0
        count = self.file.number("I", target)
        self.file.tensor_rule(target, 4 + count * item_bytes)
        self.file.lists.add(target)
        return target + 4, count
