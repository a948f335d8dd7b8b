"""This module turns a `Model` into the bytes of a .tflite file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
import numpy as np

from . import schema
from .errors import ModelError
from .flatbuffer import DATA_ALIGNMENT
from .graph import Model, OpaqueOptions, Operator, Quantization, Signature, Subgraph, Tensor
from .trailer import appended_archive, with_archive

Code = tuple[str, str | None, int]
"""A `Code` is an operator's kind, custom code and version."""

CACHE_LINE_BYTES = 32
"""The data caches of the Cortex-M7, M55 and M85 have lines of this size."""

_SCHEMA_VERSION = 3
_LAST_DEPRECATED_CODE = 127


def write_model(model: Model) -> bytes:
    """Serialise a model. Equal constants are stored once, and its file's ZIP is appended."""
    if model.unread:
        raise ModelError(
            f"writing this model would lose {model.unread[0]}. Export it without that feature."
        )
    return with_archive(TableWriter().model(model), appended_archive(model.file))


def _npu_driver_data(model: Model) -> set[bytes | None]:
    """Find the NPU's command streams and constants, which are to start on a cache line."""
    return {
        graph.tensors[index].data
        for graph in model.subgraphs
        for op in graph.operators
        if op.runs_streams
        for index in op.present_inputs[:2]
    }


class _Builder(flatbuffers.Builder):  # type: ignore[misc]
    """Older releases of `flatbuffers`, one of which tosa-tools pins, let tables of different sizes
    share a vtable. This keeps them apart, so that a file has the same bytes with every release."""

    def __init__(self) -> None:
        super().__init__(1024)
        self._vtables_by_size: dict[int, dict[object, int]] = {}

    def EndObject(self) -> int:
        self.Prep(4, 0)
        self.vtables = self._vtables_by_size.setdefault(self.Offset() - self.objectEnd, {})
        return int(super().EndObject())


class TableWriter:
    """A `TableWriter` writes tables. Its methods return offsets, or indices if they say so."""

    def __init__(self) -> None:
        self._builder = _Builder()
        self._buffers: dict[bytes | None, int] = {None: 0}
        self._codes: dict[Code, int] = {}
        self._cache_aligned: set[bytes | None] = set()

    def model(self, model: Model) -> bytes:
        subgraphs = [self._subgraph(graph) for graph in model.subgraphs]
        metadata = [
            self._table("Metadata", Name=self._text(name), Buffer=self._buffer_index(data))
            for name, data in model.metadata
        ]
        self._cache_aligned = _npu_driver_data(model)
        root = self._table(
            "Model",
            Version=_SCHEMA_VERSION,
            OperatorCodes=self._tables([self._code(*code) for code in self._codes]),
            Subgraphs=self._tables(subgraphs),
            Description=self._text(model.description),
            Buffers=self._tables([self._buffer(data) for data in self._buffers]),
            Metadata=self._tables(metadata),
            SignatureDefs=self._tables([self._signature(entry) for entry in model.signatures]),
        )
        return self._finish(root)

    def _finish(self, root: int) -> bytes:
        self._builder.Finish(root, file_identifier=b"TFL3")
        return bytes(self._builder.Output())

    def _table(self, table: str, **fields: Any) -> int:
        return schema.write_table(self._builder, table, fields)

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _text(self, text: str) -> int:
        return int(self._builder.CreateString(text.encode("utf-8", "surrogateescape")))

    def _vector(self, values: Sequence[float], element: str = "<i4") -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, element)))

    def _optional_vector(self, values: Sequence[float], element: str = "<i4") -> int | None:
        return self._vector(values, element) if values else None

    def _buffer_index(self, data: bytes | None) -> int:
        return self._buffers.setdefault(data or None, len(self._buffers))

    def _code_index(self, code: Code) -> int:
        return self._codes.setdefault(code, len(self._codes))

    def _data(self, data: bytes) -> int:
        alignment = CACHE_LINE_BYTES if data in self._cache_aligned else DATA_ALIGNMENT
        self._builder.Prep(alignment, len(data))
        return int(self._builder.CreateByteVector(data))

    def _buffer(self, data: bytes | None) -> int:
        return self._table("Buffer", Data=self._data(data) if data else None)

    def _code(self, kind: str, custom_code: str | None, version: int) -> int:
        code = schema.operator_code(kind)
        return self._table(
            "OperatorCode",
            DeprecatedBuiltinCode=min(code, _LAST_DEPRECATED_CODE),
            CustomCode=None if custom_code is None else self._text(custom_code),
            Version=version,
            BuiltinCode=code,
        )

    def _subgraph(self, graph: Subgraph) -> int:
        return self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(tensor) for tensor in graph.tensors]),
            Inputs=self._vector(graph.inputs),
            Outputs=self._vector(graph.outputs),
            Operators=self._tables([self._operator(op) for op in graph.operators]),
            Name=self._text(graph.name),
        )

    def _tensor(self, tensor: Tensor, quantization: int | None = None, **others: Any) -> int:
        """Write a tensor. `quantization` and `others` are offsets of parts already written."""
        return self._table(
            "Tensor",
            Shape=self._vector(tensor.shape),
            Type=tensor.dtype.code,
            Buffer=self._buffer_index(tensor.data),
            Name=self._text(tensor.name),
            Quantization=quantization or self._quantization(tensor.quantization),
            IsVariable=tensor.is_variable,
            ShapeSignature=self._optional_vector(tensor.shape_signature),
            HasRank=True,
            **others,
        )

    def _quantization(self, quantization: Quantization | None) -> int | None:
        if quantization is None:
            return None
        return self._table(
            "QuantizationParameters",
            Min=self._optional_vector(quantization.minimums, "<f4"),
            Max=self._optional_vector(quantization.maximums, "<f4"),
            Scale=self._optional_vector(quantization.scales, "<f4"),
            ZeroPoint=self._optional_vector(quantization.zero_points, "<i8"),
            QuantizedDimension=quantization.axis,
        )

    def _options(self, table: str, options: Mapping[str, Any]) -> int:
        return schema.write_options(self._builder, table, options)

    def _opaque(self, options: OpaqueOptions) -> int:
        # The table goes in as a list of bytes, to which nothing refers. Offsets count from the end.
        return self._data(options.data) - 4 - options.start

    def _operator(self, op: Operator) -> int:
        options, custom = {}, op.custom_options
        for tables, slot in zip(schema.OPTION_TABLES, schema.OPTION_SLOTS, strict=True):
            for code, table in tables.items():
                if table == op.options_table:
                    options[slot + "Type"] = code
                    options[slot] = self._options(table, op.options)
        for opaque in op.opaque_options:
            options[opaque.slot + "Type"] = opaque.code
            options[opaque.slot] = self._opaque(opaque)
        return self._table(
            "Operator",
            OpcodeIndex=self._code_index((op.kind, op.custom_code, op.version)),
            Inputs=self._vector([-1 if index is None else index for index in op.inputs]),
            Outputs=self._vector(op.outputs),
            CustomOptions=self._builder.CreateByteVector(custom) if custom else None,
            CustomOptionsFormat=op.custom_options_format,
            MutatingVariableInputs=self._optional_vector(op.mutating_variable_inputs, "u1"),
            Intermediates=self._optional_vector(op.intermediates),
            **options,
        )

    def _tensor_maps(self, names: Sequence[tuple[str, int]]) -> int:
        maps = [self._table("TensorMap", Name=self._text(n), TensorIndex=i) for n, i in names]
        return self._tables(maps)

    def _signature(self, signature: Signature) -> int:
        return self._table(
            "SignatureDef",
            Inputs=self._tensor_maps(signature.inputs),
            Outputs=self._tensor_maps(signature.outputs),
            SignatureKey=self._text(signature.key),
            SubgraphIndex=signature.subgraph,
        )
