"""This module reads the tables of a model's file, checking every offset and bounding the work.

The `flatbuffers` package follows offsets blindly: it cuts a string short at the end of the file,
and reads a shared list again for each table that refers to it, however often that is.
"""

from __future__ import annotations

import struct
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from .errors import ModelError, damaged
from .limits import MAX_SHARED_BYTES, check_count

DATA_ALIGNMENT = 16  # The Ethos-U driver refuses constants that are aligned to less.


class Field(NamedTuple):
    slot: int
    type: str
    """The type is a code of `struct`, or else the name of a table."""
    is_list: bool

    @property
    def is_reference(self) -> bool:
        return self.is_list or len(self.type) > 1


def layout(fields: str) -> dict[str, Field]:
    """Parse a table's fields, which are in slot order. A string is a list of bytes."""
    pairs = (field.split(":") for field in fields.split())
    return {
        name: Field(slot, kind.strip("[]"), kind.startswith("["))
        for slot, (name, kind) in enumerate(pairs)
    }


# These are TFLite's tables. Some fields are newer than `tflite` knows.
LAYOUTS = {
    "Model": layout(
        "Version:I OperatorCodes:[OperatorCode] Subgraphs:[SubGraph] Description:[B] "
        "Buffers:[Buffer] MetadataBuffer:[i] Metadata:[Metadata] SignatureDefs:[SignatureDef] "
        "ExternalBufferGroups:[Other] ExternalBuffers:[Other]"
    ),
    "OperatorCode": layout("DeprecatedBuiltinCode:b CustomCode:[B] Version:i BuiltinCode:i"),
    "SubGraph": layout(
        "Tensors:[Tensor] Inputs:[i] Outputs:[i] Operators:[Operator] Name:[B] DebugMetadataIndex:i"
    ),
    "Tensor": layout(
        "Shape:[i] Type:b Buffer:I Name:[B] Quantization:Quantization IsVariable:? Sparsity:Other "
        "ShapeSignature:[i] HasRank:? VariantTensors:[Other] ExternalBuffer:I"
    ),
    "Quantization": layout(
        "Min:[f] Max:[f] Scale:[f] ZeroPoint:[q] DetailsType:B Details:Other QuantizedDimension:i"
    ),
    "Operator": layout(
        "OpcodeIndex:I Inputs:[i] Outputs:[i] BuiltinOptionsType:B BuiltinOptions:Other "
        "CustomOptions:[B] CustomOptionsFormat:b MutatingVariableInputs:[?] Intermediates:[i] "
        "LargeCustomOptionsOffset:Q LargeCustomOptionsSize:Q BuiltinOptions2Type:B "
        "BuiltinOptions2:Other DebugMetadataIndex:i"
    ),
    "Buffer": layout("Data:[B] Offset:Q Size:Q"),
    "Metadata": layout("Name:[B] Buffer:I"),
    "SignatureDef": layout(
        "Inputs:[TensorMap] Outputs:[TensorMap] SignatureKey:[B] Tag:[B] SubgraphIndex:I"
    ),
    "TensorMap": layout("Name:[B] TensorIndex:I"),
    "Other": {},
}
_SCALARS = {code: struct.Struct("<" + code) for code in "?bBHiIqQf"}


class _Vtable(NamedTuple):
    """A `_Vtable` gives each slot's offset in a table, or 0 for a field that is left out."""

    size: int
    sure_size: int
    """This many of the `size` bytes are sure to belong to any table that uses the vtable."""
    offsets: tuple[int, ...]


def cut_short() -> ModelError:
    return damaged("the file is cut short, or points outside itself")


class Flatbuffer:
    """A `Flatbuffer` is a file being read, with a record of the bytes that were read."""

    def __init__(self, data: bytes, layouts: Mapping[str, Mapping[str, Field]] = LAYOUTS) -> None:
        self.data, self.layouts = data, layouts
        self.extents: dict[int, int] = {}
        """The start of each table, vtable and list that has been read maps to its end."""
        self.list_starts: set[int] = set()
        self.table_counts: Counter[str] = Counter()
        self._vtables: dict[int, _Vtable] = {}
        self._bytes_left = len(data) + MAX_SHARED_BYTES

    def root(self) -> Table:
        return Table(self, "Model", self.number("I", 0))

    def number(self, code: str, place: int) -> Any:
        scalar = _SCALARS[code]
        if not 0 <= place <= len(self.data) - scalar.size:
            raise cut_short()
        return scalar.unpack_from(self.data, place)[0]

    def claim(self, start: int, size: int) -> None:
        """Check that the bytes lie in the file, record their extent, and charge for them."""
        if start + size > len(self.data):
            raise cut_short()
        self.extents[start] = start + size
        self.charge(size)

    def charge(self, size: int) -> None:
        """Count bytes towards the limit on reading, which bounds the work of shared tables."""
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise ModelError(
                "its tables share so much that, read one by one, they outgrow the file by more "
                f"than the limit of {MAX_SHARED_BYTES:,} B. Export the model again."
            )

    def vtable(self, place: int) -> _Vtable:
        if place not in self._vtables:
            if (size := self.number("H", place)) < 4:
                raise damaged("a table in the file has no valid list of fields")
            self.claim(place, size)
            entries = struct.unpack_from(f"<{size // 2}H", self.data, place)
            # Some writers share a vtable among tables that end in different amounts of padding.
            sure_size = max((3, *entries[2:])) + 1
            self._vtables[place] = _Vtable(max(entries[1], sure_size), sure_size, entries[2:])
        return self._vtables[place]


class Table:
    """A `Table` is one flatbuffer table, whose fields go by their names in its layout."""

    __slots__ = ("_fields", "_lists", "file", "kind", "offsets", "size", "start")

    def __init__(self, file: Flatbuffer, kind: str, start: int) -> None:
        self.file, self.kind, self.start = file, kind, start
        self._fields = file.layouts[kind]
        self._lists: dict[str, list[Table]] = {}
        self.size, sure_size, self.offsets = file.vtable(start - file.number("i", start))
        file.claim(start, sure_size)

    def place(self, name: str) -> int | None:
        """Return where in the file a field lies, if the table has it."""
        slot = self._fields[name].slot
        offset = self.offsets[slot] if slot < len(self.offsets) else 0
        return self.start + offset if offset else None

    def target(self, name: str) -> int | None:
        """Return where in the file a reference leads."""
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
        """Return the length of a list, without reading it."""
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

    def texts(self, name: str) -> list[str]:
        file, (start, count), texts = self.file, self._list(name, 4), []
        for slot in range(start, start + 4 * count, 4):
            target = slot + file.number("I", slot)
            file.claim(target, size := 4 + file.number("I", target))
            texts.append(file.data[target + 4 : target + size].decode("utf-8", "surrogateescape"))
        return texts

    def numbers(self, name: str) -> tuple[Any, ...]:
        code = self._fields[name].type
        start, count = self._list(name, _SCALARS[code].size)
        return struct.unpack_from(f"<{count}{code}", self.file.data, start) if count else ()

    def table(self, name: str) -> Table | None:
        target = self.target(name)
        return None if target is None else Table(self.file, self._fields[name].type, target)

    def tables(self, name: str) -> list[Table]:
        """Return a list of tables. It is read once, however often it is asked for."""
        if name not in self._lists:
            file, kind = self.file, self._fields[name].type
            start, count = self._list(name, 4)
            file.table_counts[kind] += count
            check_count(kind, file.table_counts[kind])
            offsets = enumerate(struct.unpack_from(f"<{count}I", file.data, start))
            self._lists[name] = [Table(file, kind, start + 4 * n + at) for n, at in offsets]
        return self._lists[name]

    def _list(self, name: str, item_bytes: int) -> tuple[int, int]:
        """Claim a list, and return where its items start and how many there are."""
        target = self.target(name)
        if target is None:
            return 0, 0
        count = self.file.number("I", target)
        self.file.claim(target, 4 + count * item_bytes)
        self.file.list_starts.add(target)
        return target + 4, count
