"""Writes an edited model without repacking the file that it came from.

References in a flatbuffer lead towards its end. So the tables that changed go in front of the
old file, under a new root, and refer into it for the rest, whether or not we can read that.
"""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any

from flatbuffers.builder import BuilderSizeError
from flatbuffers.number_types import Int8Flags, Int32Flags, Uint8Flags, Uint32Flags, Uint64Flags

from .errors import ModelError, damaged
from .graph import Model, Operator, Quantization, Subgraph, Tensor
from .reader import Reader, following_offsets, read_model
from .writer import DATA_ALIGNMENT, Code, Writer, write_model

# The fields of each table that may be copied, in the order of their slots, with the type of a
# scalar or None for a reference. The last ones of "Model" are newer than the `tflite` package.
_FIELDS: dict[str, dict[str, Any]] = {
    "Model": {
        "Version": Uint32Flags,
        **dict.fromkeys(("OperatorCodes", "Subgraphs", "Description", "Buffers")),
        **dict.fromkeys(("MetadataBuffer", "Metadata", "SignatureDefs")),
        **dict.fromkeys(("ExternalBufferGroups", "ExternalBuffers")),
    },
    "SubGraph": {
        **dict.fromkeys(("Tensors", "Inputs", "Outputs", "Operators", "Name")),
        "DebugMetadataIndex": Int32Flags,
    },
    "Operator": {
        "OpcodeIndex": Uint32Flags,
        **dict.fromkeys(("Inputs", "Outputs")),
        "BuiltinOptionsType": Uint8Flags,
        **dict.fromkeys(("BuiltinOptions", "CustomOptions")),
        "CustomOptionsFormat": Int8Flags,
        **dict.fromkeys(("MutatingVariableInputs", "Intermediates")),
        "LargeCustomOptionsOffset": Uint64Flags,
        "LargeCustomOptionsSize": Uint64Flags,
        "BuiltinOptions2Type": Uint8Flags,
        "BuiltinOptions2": None,
        "DebugMetadataIndex": Int32Flags,
    },
    "Buffer": {"Data": None, "Offset": Uint64Flags, "Size": Uint64Flags},
}
_BUFFER_DATA_SLOT = _METADATA_NAME_SLOT = 0
_TENSOR_VARIANTS_SLOT = 9


def patch_model(model: Model) -> bytes:
    """Serialise a model that was read and then edited, and keep all else that its file held.

    Metadata and operators may change freely, and tensors may be replaced or appended.
    Data that was stored after the flatbuffer moves into it, where TFLite Micro looks for it.
    """
    if not model.file:
        return write_model(model)
    reader = Reader(model.file)
    old = reader.model()
    if _fixed_parts(model) != _fixed_parts(old) or any(
        len(graph.tensors) < len(was.tensors)
        for graph, was in zip(model.subgraphs, old.subgraphs, strict=True)
    ):
        raise ValueError("a patch can only edit metadata and operators, and replace or add tensors")
    try:
        front, back = _Patcher(reader, old).patch(model)
    except BuilderSizeError as error:
        raise ModelError(
            "the model is too large to be rewritten as one flatbuffer, which holds 2 GiB. "
            "Export a smaller one."
        ) from error
    return _without_old_copies(front, back, reader.outside)


def _fixed_parts(model: Model) -> object:
    graphs = [(graph.name, graph.inputs, graph.outputs) for graph in model.subgraphs]
    return model.description, model.signatures, graphs


def _key(value: Any) -> Hashable:
    """Stands for a record in a dictionary. Unlike the record, it is equal even if it holds NaN."""
    if isinstance(value, int | float):
        return "NaN" if math.isnan(value) else value
    if isinstance(value, tuple):
        return tuple(map(_key, value))
    if isinstance(value, Mapping):
        return frozenset(map(_key, value.items()))
    if is_dataclass(value):
        return tuple(_key(getattr(value, field.name)) for field in fields(value) if field.compare)
    key: Hashable = value
    return key


def _same(first: object, second: object) -> bool:
    return first is second or first == second or _key(first) == _key(second)


def _place(table: Any, slot: int) -> int | None:
    """Where in the file a field lies, if the table has it."""
    offset = table._tab.Offset(4 + 2 * slot)
    return int(table._tab.Pos + offset) if offset else None


def _target(table: Any, slot: int) -> int | None:
    """Where in the file a reference leads."""
    place = _place(table, slot)
    return None if place is None else int(table._tab.Indirect(place))


class _Patcher(Writer):
    def __init__(self, reader: Reader, old: Model) -> None:
        super().__init__()
        self._reader, self._old = reader, old
        self._back = bytearray(old.file)
        # The builder counts from the end, so this room for the old file keeps it aligned.
        self._room = len(old.file) + -len(old.file) % DATA_ALIGNMENT
        self._builder.Prep(DATA_ALIGNMENT, self._room)
        self._builder.Pad(self._room)

        self._old_buffers = list(reader.tables(reader.root, "Buffers"))
        self._old_graphs = list(reader.tables(reader.root, "Subgraphs"))
        self._old_tensors = [list(reader.tables(graph, "Tensors")) for graph in self._old_graphs]
        # Tensors never share with metadata, so that it can be overwritten.
        self._of_tensors = {0, *(t.Buffer() for tables in self._old_tensors for t in tables)}
        self._contents = list(reader.buffers) or [None]
        self._buffers = {self._contents[n]: n for n in sorted(self._of_tensors, reverse=True)}
        self._refilled: set[int] = set()
        self._code_list = list(reader.codes)
        self._written_data: dict[bytes, int] = {}
        self._written_options: dict[Hashable, int] = {}

    def patch(self, model: Model) -> tuple[bytes, bytes]:
        """What goes in front, and the old file with any metadata that was overwritten in it."""
        root = self._reader.root
        graphs = [self._patched_subgraph(n, graph) for n, graph in enumerate(model.subgraphs)]
        metadata = self._metadata(model.metadata)
        codes = [self._at(code) for code in self._reader.tables(root, "OperatorCodes")]
        codes += [self._code(*code) for code in self._code_list[len(codes) :]]
        buffers = [self._patched_buffer(n, table) for n, table in enumerate(self._old_buffers)]
        if len(self._contents) > 1:  # A file may lack even the empty buffer 0, until it needs more.
            buffers += [self._buffer(data) for data in self._contents[len(buffers) :]]
        changes = self._changed(
            root, Subgraphs=graphs, Metadata=metadata, OperatorCodes=codes, Buffers=buffers
        )
        front = self._finish(self._copy("Model", root, changes))[: -self._room] if changes else b""
        return front, bytes(self._back)

    def _at(self, table: Any) -> int:
        """The builder's offset for an old table."""
        return self._offset(table._tab.Pos)

    def _offset(self, place: int) -> int:
        if place >= len(self._back):
            raise damaged("the file points outside itself")
        return self._room - place

    def _reference(self, table: Any, slot: int) -> int | None:
        target = _target(table, slot)
        return None if target is None else self._offset(target)

    def _changed(self, parent: Any, **lists: list[int]) -> dict[str, int | None]:
        """Write those lists of tables that differ from the parent's."""
        return {
            name: self._tables(offsets)
            for name, offsets in lists.items()
            if offsets != [self._at(table) for table in self._reader.tables(parent, name)]
        }

    def _copy(self, kind: str, table: Any, changes: Mapping[str, int | None]) -> int:
        """An old table with some references changed. None leaves a field out."""
        known, builder, tab = _FIELDS[kind], self._builder, table._tab
        with following_offsets():
            vtable = tab.Pos - tab.Get(Int32Flags, tab.Pos)
            slots = int.from_bytes(self._back[vtable : vtable + 2], "little") // 2 - 2
            if unknown := [n for n in range(len(known), slots) if _place(table, n)]:
                raise ModelError(
                    f"a {kind} table has to be rewritten, but its field {unknown[0]} is newer "
                    "than our schema. Export the model with an older converter."
                )
            builder.StartObject(len(known))
            for slot, (name, scalar) in enumerate(known.items()):
                if scalar is None:
                    offset = changes[name] if name in changes else self._reference(table, slot)
                    builder.PrependUOffsetTRelativeSlot(slot, offset, None)
                elif name not in changes and (place := _place(table, slot)):
                    builder.PrependSlot(scalar, slot, tab.Get(scalar, place), None)
        return int(builder.EndObject())

    def _patched_subgraph(self, number: int, graph: Subgraph) -> int:
        table, old = self._old_graphs[number], self._old.subgraphs[number]
        pairs = zip(graph.tensors, old.tensors, self._old_tensors[number], strict=False)
        tensors = [self._patched_tensor(*pair) for pair in pairs]
        tensors += [self._new_tensor(tensor) for tensor in graph.tensors[len(tensors) :]]

        # Equal records may differ in what we do not read, so they take their tables in turn.
        unused: dict[Hashable, list[Any]] = {}
        for op, source in zip(old.operators, self._reader.tables(table, "Operators"), strict=True):
            unused.setdefault(_key(op), []).append(source)
        operators = []
        for op in graph.operators:
            if sources := unused.get(_key(op)):
                source = sources.pop(0) if len(sources) > 1 else sources[0]
                operators.append(self._kept_operator(op, source))
            else:
                operators.append(self._new_operator(op))

        changes = self._changed(table, Tensors=tensors, Operators=operators)
        return self._copy("SubGraph", table, changes) if changes else self._at(table)

    def _patched_tensor(self, tensor: Tensor, old: Tensor, table: Any) -> int:
        if _same(tensor, old):
            return self._at(table)
        if tensor.dtype is not old.dtype:
            return self._new_tensor(tensor)
        # What the record does not hold stays for as long as it still describes the tensor.
        kept = {"VariantTensors": self._reference(table, _TENSOR_VARIANTS_SLOT)}
        if table.Quantization() and _same(tensor.quantization, old.quantization):
            kept["quantization"] = self._at(table.Quantization())
        if (
            tensor.is_sparse
            and old.is_sparse
            and (tensor.shape, tensor.data) == (old.shape, old.data)
        ):
            kept["Sparsity"] = self._at(table.Sparsity())
        return self._new_tensor(tensor, **kept)

    def _new_tensor(self, tensor: Tensor, **kept: int | None) -> int:
        if tensor.is_sparse and "Sparsity" not in kept:
            raise ModelError(
                f"rewriting tensor {tensor.name!r} would lose its sparse layout. "
                "Export the model with dense weights."
            )
        return self._tensor(tensor, **kept)

    def _kept_operator(self, op: Operator, table: Any) -> int:
        if table.LargeCustomOptionsOffset() <= 1:
            return self._at(table)
        changes = dict.fromkeys(("LargeCustomOptionsOffset", "LargeCustomOptionsSize"))
        changes["CustomOptions"] = self._data(op.custom_options)
        return self._copy("Operator", table, changes)

    def _new_operator(self, op: Operator) -> int:
        if op.options_table is None and op.kind in self._reader.with_unread_options:
            raise ModelError(
                f"rewriting {op.label} would lose its options, which are newer than our schema. "
                "Export the model with an older converter."
            )
        return self._operator(op)

    def _metadata(self, entries: Sequence[tuple[str, bytes]]) -> list[int]:
        root = self._reader.root
        old = list(zip(self._old.metadata, self._reader.tables(root, "Metadata"), strict=True))
        names = {name: self._reference(table, _METADATA_NAME_SLOT) for (name, _), table in old}
        kept: list[Any] = []
        for entry in entries:
            found = next((n for n, (was, _) in enumerate(old) if was == entry), None)
            kept.append(None if found is None else old.pop(found)[1])
        with following_offsets():
            listed = [root.MetadataBuffer(n) for n in range(root.MetadataBufferLength())]
        in_use = {*self._of_tensors, *listed, *(table.Buffer() for table in kept if table)}

        offsets = []
        for (name, data), table in zip(entries, kept, strict=True):
            spares = [t for (was, _), t in old if was == name and t.Buffer() not in in_use]
            if table:
                offsets.append(self._at(table))
            elif spares:  # A replaced entry keeps its table, if its buffer was its own.
                in_use.add(spares[-1].Buffer())
                self._refill(spares[-1].Buffer(), data)
                offsets.append(self._at(spares[-1]))
            else:
                self._contents.append(data)
                text, index = names.get(name) or self._text(name), len(self._contents) - 1
                offsets.append(self._table("Metadata", Name=text, Buffer=index))
        return offsets

    def _refill(self, index: int, data: bytes) -> None:
        """Give a buffer other data, over its old bytes if those fit and are its alone."""
        vectors = [
            _target(table, _BUFFER_DATA_SLOT) if table.Offset() <= 1 else None
            for table in self._old_buffers
        ]
        vector, fits = vectors[index], len(self._contents[index] or b"") == len(data)
        if vector and fits and vectors.count(vector) == 1 and (vector + 4) % DATA_ALIGNMENT == 0:
            self._back[vector + 4 : vector + 4 + len(data)] = data
        else:
            self._contents[index] = data
            self._refilled.add(index)

    def _patched_buffer(self, index: int, table: Any) -> int:
        data = self._contents[index]
        if table.Offset() <= 1 and index not in self._refilled:
            return self._at(table)
        write = self._data if index in self._refilled else self._moved_data
        changes = {"Data": write(data) if data else None, "Offset": None, "Size": None}
        return self._copy("Buffer", table, changes)

    def _moved_data(self, data: bytes) -> int:
        """Several buffers may name the same range."""
        if data not in self._written_data:
            self._written_data[data] = self._data(data)
        return self._written_data[data]

    # The writer's own steps, made to reuse what is there.

    def _buffer_index(self, data: bytes | None) -> int:
        index = self._buffers.setdefault(data or None, len(self._contents))
        if index == len(self._contents):
            self._contents.append(data)
        return index

    def _code_index(self, code: Code) -> int:
        if code not in self._code_list:
            self._code_list.append(code)
        return self._code_list.index(code)

    def _options(self, table: str, options: Mapping[str, Any]) -> int:
        if (key := _key((table, options))) not in self._written_options:
            self._written_options[key] = super()._options(table, options)
        return self._written_options[key]

    def _quantization(self, quantization: Quantization | None) -> int | None:
        if (key := _key(quantization)) not in self._quantizations:
            self._quantizations[key] = super()._quantization(quantization)
        return self._quantizations[key]

    @cached_property
    def _quantizations(self) -> dict[Hashable, int | None]:
        """At first the old tables, but for those with details that belong to their own tensor."""
        tables = (table.Quantization() for tables in self._old_tensors for table in tables)
        return {
            _key(tensor.quantization): self._at(table)
            for tensor, table in zip(self._old.tensors_by_id(), tables, strict=True)
            if tensor.quantization and not table.DetailsType()
        }


def _without_old_copies(front: bytes, back: bytes, moved: Sequence[tuple[int, int]]) -> bytes:
    """Join the two, and cut the moved ranges out of `back` if nothing else needs them."""
    archive = _archive_start(back) if moved else 0
    ranges = sorted((start, end) for start, end in moved if start < end <= archive)
    if not ranges:
        return front + back
    flatbuffer = front + back[: ranges[0][0]]
    try:
        is_whole = _same(read_model(flatbuffer), read_model(front + back))
    except ModelError:
        is_whole = False
    if not is_whole:
        return front + back
    pieces, done = [flatbuffer], ranges[0][0]
    for start, end in ranges:
        if any(gap := back[done:start]):  # Padding goes too.
            pieces.append(gap)
        done = max(done, end)
    return b"".join([*pieces, back[done:]])


def _archive_start(data: bytes) -> int:
    """Where an appended ZIP begins, or else the end."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return min((item.header_offset for item in archive.infolist()), default=len(data))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return len(data)
