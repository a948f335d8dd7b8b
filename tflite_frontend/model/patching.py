"""This module writes an edited model without repacking the file that it came from.

References in a flatbuffer lead towards its end. So the tables that changed go in front of the
old file, under a new root, and refer into it for the rest, whether or not we can read that.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

from flatbuffers import number_types
from flatbuffers.builder import BuilderSizeError

from .errors import ModelError
from .flatbuffer import DATA_ALIGNMENT, LAYOUTS, Table
from .graph import Model, Operator, Quantization, Subgraph, Tensor, nan_safe_equal, nan_safe_key
from .reader import Reader
from .trailer import without_old_copies
from .writer import Code, TableWriter, write_model

_SCALARS = {
    "b": number_types.Int8Flags,
    "B": number_types.Uint8Flags,
    "i": number_types.Int32Flags,
    "I": number_types.Uint32Flags,
    "Q": number_types.Uint64Flags,
}


def patch_model(model: Model) -> bytes:
    """Serialise a model that was read and then edited, and keep all else that its file held.

    Metadata and operators may change freely, and tensors may be replaced or appended.
    Data that was stored after the flatbuffer moves into it, where TFLite Micro looks for it.
    """
    if not model.file:
        return write_model(model)
    reader = Reader(model.file)
    old = reader.model
    if _unpatchable_parts(model) != _unpatchable_parts(old) or any(
        len(graph.tensors) < len(before.tensors)
        for graph, before in zip(model.subgraphs, old.subgraphs, strict=True)
    ):
        raise ValueError("a patch can only edit metadata and operators, and replace or add tensors")
    try:
        front, back = _Patcher(reader).patch(model)
    except BuilderSizeError as error:
        raise ModelError(
            "the model is too large to be rewritten as one flatbuffer, which holds 2 GiB. "
            "Export a smaller one."
        ) from error
    return without_old_copies(front, back, reader.external_ranges)


def _unpatchable_parts(model: Model) -> object:
    graphs = [(graph.name, graph.inputs, graph.outputs) for graph in model.subgraphs]
    return model.description, model.signatures, graphs


class _Patcher(TableWriter):
    def __init__(self, reader: Reader) -> None:
        super().__init__()
        old = self._old = reader.model
        self._root = reader.root
        self._old_file = bytearray(old.file)
        # The builder counts from the end, so this space for the old file keeps it aligned.
        self._old_size = len(old.file) + -len(old.file) % DATA_ALIGNMENT
        self._builder.Prep(DATA_ALIGNMENT, self._old_size)
        self._builder.head -= self._old_size  # `Pad` would write its zeros one by one.

        self._old_buffers = reader.root.tables("Buffers")
        self._old_graphs = reader.root.tables("Subgraphs")
        self._old_tensors = [graph.tables("Tensors") for graph in self._old_graphs]
        # Tensors never share a buffer with metadata, so that metadata can be overwritten.
        tensors = (table for tables in self._old_tensors for table in tables)
        self._tensor_buffers = {0, *(table.number("Buffer") for table in tensors)}
        self._contents = list(reader.buffers) or [None]
        self._buffers = {self._contents[n]: n for n in sorted(self._tensor_buffers, reverse=True)}
        self._refilled: set[int] = set()
        self._code_list = list(reader.codes)
        self._written_data: dict[bytes, int] = {}
        self._written_options: dict[Hashable, int] = {}

    def patch(self, model: Model) -> tuple[bytes, bytes]:
        """Return the bytes that go in front, and the old file with any metadata overwritten."""
        root = self._root
        graphs = [self._patched_subgraph(n, graph) for n, graph in enumerate(model.subgraphs)]
        metadata = self._metadata(model.metadata)
        codes = [self._offset_of(code) for code in root.tables("OperatorCodes")]
        codes += [self._code(*code) for code in self._code_list[len(codes) :]]
        buffers = [self._patched_buffer(n, table) for n, table in enumerate(self._old_buffers)]
        if len(self._contents) > 1:  # A file may lack even the empty buffer 0, until it needs more.
            buffers += [self._buffer(data) for data in self._contents[len(buffers) :]]
        changes = self._write_changed_lists(
            root, Subgraphs=graphs, Metadata=metadata, OperatorCodes=codes, Buffers=buffers
        )
        front = self._finish(self._copy(root, changes))[: -self._old_size] if changes else b""
        return front, bytes(self._old_file)

    def _offset_of(self, table: Table) -> int:
        return self._old_size - table.start

    def _reference(self, table: Table, name: str) -> int | None:
        target = table.target(name)
        return None if target is None else self._old_size - target

    def _write_changed_lists(self, parent: Table, **lists: list[int]) -> dict[str, int | None]:
        return {
            name: self._tables(offsets)
            for name, offsets in lists.items()
            if offsets != [self._offset_of(table) for table in parent.tables(name)]
        }

    def _copy(self, table: Table, changes: Mapping[str, int | None]) -> int:
        """Write a copy of an old table with some references changed. None leaves a field out."""
        known, builder = LAYOUTS[table.kind], self._builder
        if unknown := [n for n, at in enumerate(table.offsets) if at and n >= len(known)]:
            raise ModelError(
                f"a {table.kind} table has to be rewritten, but its field {unknown[0]} is newer "
                "than our schema. Export the model with an older converter."
            )
        builder.StartObject(len(known))
        for name, field in known.items():
            if field.is_reference:
                offset = changes[name] if name in changes else self._reference(table, name)
                builder.PrependUOffsetTRelativeSlot(field.slot, offset, None)
            elif name not in changes and table.place(name):
                builder.PrependSlot(_SCALARS[field.type], field.slot, table.number(name), None)
        return int(builder.EndObject())

    def _patched_subgraph(self, number: int, graph: Subgraph) -> int:
        table, old = self._old_graphs[number], self._old.subgraphs[number]
        pairs = zip(graph.tensors, old.tensors, self._old_tensors[number], strict=False)
        tensors = [self._patched_tensor(*pair) for pair in pairs]
        tensors += [self._new_tensor(tensor) for tensor in graph.tensors[len(tensors) :]]

        operators = self._patched_operators(graph.operators, old, table.tables("Operators"))
        changes = self._write_changed_lists(table, Tensors=tensors, Operators=operators)
        return self._copy(table, changes) if changes else self._offset_of(table)

    def _patched_operators(
        self, operators: Sequence[Operator], old: Subgraph, tables: Sequence[Table]
    ) -> list[int]:
        if operators == old.operators:
            return list(map(self._kept_operator, operators, tables))
        # Equal records may differ in what we do not read, so they take their tables in turn.
        unused: dict[Hashable, list[Table]] = {}
        for op, source in zip(old.operators, tables, strict=True):
            unused.setdefault(nan_safe_key(op), []).append(source)
        offsets = []
        for op in operators:
            if sources := unused.get(nan_safe_key(op)):
                source = sources.pop(0) if len(sources) > 1 else sources[0]
                offsets.append(self._kept_operator(op, source))
            else:
                offsets.append(self._operator(op))
        return offsets

    def _patched_tensor(self, tensor: Tensor, old: Tensor, table: Table) -> int:
        if nan_safe_equal(tensor, old):
            return self._offset_of(table)
        if tensor.dtype is not old.dtype:
            return self._new_tensor(tensor)
        # What the record does not hold stays for as long as it still describes the tensor.
        kept = {"VariantTensors": self._reference(table, "VariantTensors")}
        if nan_safe_equal(tensor.quantization, old.quantization):
            kept["quantization"] = self._reference(table, "Quantization")
        is_unchanged = (tensor.shape, tensor.data) == (old.shape, old.data)
        if tensor.is_sparse and old.is_sparse and is_unchanged:
            kept["Sparsity"] = self._reference(table, "Sparsity")
        return self._new_tensor(tensor, **kept)

    def _new_tensor(self, tensor: Tensor, **kept: int | None) -> int:
        if tensor.is_sparse and "Sparsity" not in kept:
            raise ModelError(
                f"rewriting tensor {tensor.name!r} would lose its sparse layout. "
                "Export the model with dense weights."
            )
        return self._tensor(tensor, **kept)

    def _kept_operator(self, op: Operator, table: Table) -> int:
        """Reuse an operator's old table, or copy it if its custom options must move inside."""
        if table.number("LargeCustomOptionsOffset") <= 1:
            return self._offset_of(table)
        changes = dict.fromkeys(("LargeCustomOptionsOffset", "LargeCustomOptionsSize"))
        changes["CustomOptions"] = self._data(op.custom_options)
        return self._copy(table, changes)

    def _metadata(self, entries: Sequence[tuple[str, bytes]]) -> list[int]:
        """Return a table for each metadata entry, reusing the old tables where possible."""
        root = self._root
        old = list(zip(self._old.metadata, root.tables("Metadata"), strict=True))
        names = {name: self._reference(table, "Name") for (name, _), table in old}
        kept: list[Table | None] = []
        for entry in entries:
            position = next((n for n, (before, _) in enumerate(old) if before == entry), None)
            kept.append(None if position is None else old.pop(position)[1])
        in_use = {*self._tensor_buffers, *root.numbers("MetadataBuffer")}
        in_use.update(table.number("Buffer") for table in kept if table)

        offsets = []
        for (name, data), table in zip(entries, kept, strict=True):
            namesakes = (t for (old_name, _), t in old if old_name == name)
            reusable = [t for t in namesakes if t.number("Buffer") not in in_use]
            if table:
                offsets.append(self._offset_of(table))
            elif reusable:  # A replaced entry keeps its table, if its buffer was its own.
                in_use.add(reusable[-1].number("Buffer"))
                self._refill(reusable[-1].number("Buffer"), data)
                offsets.append(self._offset_of(reusable[-1]))
            else:
                self._contents.append(data)
                text, index = names.get(name) or self._text(name), len(self._contents) - 1
                offsets.append(self._table("Metadata", Name=text, Buffer=index))
        return offsets

    def _refill(self, index: int, data: bytes) -> None:
        """Give a buffer other data, over its old bytes if those fit and are its alone."""
        vectors = [
            table.target("Data") if table.number("Offset") <= 1 else None
            for table in self._old_buffers
        ]
        vector, fits = vectors[index], len(self._contents[index] or b"") == len(data)
        if vector and fits and vectors.count(vector) == 1 and (vector + 4) % DATA_ALIGNMENT == 0:
            self._old_file[vector + 4 : vector + 4 + len(data)] = data
        else:
            self._contents[index] = data
            self._refilled.add(index)

    def _patched_buffer(self, index: int, table: Table) -> int:
        data = self._contents[index]
        if table.number("Offset") <= 1 and index not in self._refilled:
            return self._offset_of(table)
        write = self._data if index in self._refilled else self._moved_data
        changes = {"Data": write(data) if data else None, "Offset": None, "Size": None}
        return self._copy(table, changes)

    def _moved_data(self, data: bytes) -> int:
        """Write data that lay after the flatbuffer, once however many buffers name it."""
        if data not in self._written_data:
            self._written_data[data] = self._data(data)
        return self._written_data[data]

    # These methods override the writer's, to reuse what the old file holds.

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
        if (key := nan_safe_key((table, options))) not in self._written_options:
            self._written_options[key] = super()._options(table, options)
        return self._written_options[key]

    def _quantization(self, quantization: Quantization | None) -> int | None:
        if (key := nan_safe_key(quantization)) not in self._quantizations:
            self._quantizations[key] = super()._quantization(quantization)
        return self._quantizations[key]

    @cached_property
    def _quantizations(self) -> dict[Hashable, int | None]:
        """Map quantisations to tables: at first the old ones, unless they have custom details."""
        tables = (table.table("Quantization") for tables in self._old_tensors for table in tables)
        return {
            nan_safe_key(tensor.quantization): self._offset_of(table)
            for tensor, table in zip(self._old.tensors_by_id(), tables, strict=True)
            if table and tensor.quantization and not table.number("DetailsType")
        }
