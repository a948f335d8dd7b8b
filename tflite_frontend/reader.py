"""Turns the bytes of a .tflite file into a `Model`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import flatbuffers
import tflite

from . import schema
from .errors import ModelError, damaged
from .graph import DataType, Model, Operator, Quantization, Signature, Subgraph, Tensor
from .validate import validate

_DATA_TYPES = {dtype.code: dtype for dtype in DataType}
# Places in a vtable that the `tflite` package misreads or does not know.
_BUILTIN_CODE_SLOT = 10
_EXTERNAL_BUFFER_SLOT = 24


def read_model(data: bytes) -> Model:
    """Read and check a model. Raises `ModelError` if the bytes are not a sound one."""
    _check_identifier(data)
    with following_offsets():
        model = Reader(data).model()
    validate(model)
    return model


@contextmanager
def following_offsets() -> Iterator[None]:
    """The flatbuffers package follows offsets unchecked. This names the ways in which it fails."""
    try:
        yield
    except (struct.error, IndexError, TypeError, ValueError, OverflowError) as error:
        raise damaged("the file is cut short, or points outside itself") from error


def _check_identifier(data: bytes) -> None:
    if data[4:8] == b"TFL3":
        return
    if not data:
        raise ModelError("the file is empty. Copy or export the model again.")
    if data.startswith(b"version https://git-lfs"):
        raise ModelError("this is a Git LFS pointer. Fetch the model with 'git lfs pull'.")
    raise ModelError(
        "this is not a TFLite model (it has no TFL3 identifier). Convert the model to .tflite."
    )


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode("utf-8", "surrogateescape")


def _numbers(table: Any, field: str) -> tuple[Any, ...]:
    vector = getattr(table, field + "AsNumpy")()
    return () if isinstance(vector, int) else tuple(vector.tolist())


def _scalar(table: Any, slot: int) -> int:
    return int(table._tab.GetSlot(slot, 0, flatbuffers.number_types.Int32Flags))


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self.root = tflite.Model.GetRootAs(data, 0)
        self._unread: dict[str, None] = {}
        self.outside: list[tuple[int, int]] = []
        """The start and end of each piece of data that is found by its place in the file."""
        self.with_unread_options: set[str] = set()
        """Kinds of operator."""
        self.buffers = [self._payload(buffer) for buffer in self.tables(self.root, "Buffers")]
        self.codes = [self._code(code) for code in self.tables(self.root, "OperatorCodes")]

    def model(self) -> Model:
        root = self.root
        subgraphs = tuple(self._subgraph(graph) for graph in self.tables(root, "Subgraphs"))
        metadata = tuple(
            (_text(entry.Name()), self._buffer(entry.Buffer(), "a metadata entry") or b"")
            for entry in self.tables(root, "Metadata")
        )
        signatures = tuple(self._signature(entry) for entry in self.tables(root, "SignatureDefs"))
        description, unread = _text(root.Description()), tuple(self._unread)
        return Model(subgraphs, description, metadata, signatures, unread, bytes(self._data))

    def tables(self, parent: Any, field: str) -> Iterator[Any]:
        count = getattr(parent, field + "Length")()
        if count * 4 > len(self._data):
            raise damaged(f"the file claims {count:,} {field.lower()}, more than it can hold")
        return map(getattr(parent, field), range(count))

    def _outside(self, offset: int, size: int) -> bytes:
        """Bytes stored after the flatbuffer, as converters do for large models."""
        if offset + size > len(self._data):
            raise damaged("the file ends before its weights do")
        self.outside.append((offset, offset + size))
        return self._data[offset : offset + size]

    def _payload(self, buffer: Any) -> bytes | None:
        if buffer.Offset() > 1:
            return self._outside(buffer.Offset(), buffer.Size()) or None
        return bytes(buffer.DataAsNumpy().data) if buffer.DataLength() else None

    def _buffer(self, index: int, owner: str) -> bytes | None:
        if index and index >= len(self.buffers):
            raise damaged(f"{owner} uses buffer {index}, but there are {len(self.buffers)}")
        return self.buffers[index] if self.buffers else None

    def _code(self, code: Any) -> tuple[str, str | None, int]:
        # Old files fill only the deprecated byte, and some new ones only the wider field.
        kind = schema.operator_name(
            max(_scalar(code, _BUILTIN_CODE_SLOT), code.DeprecatedBuiltinCode())
        )
        return kind, _text(code.CustomCode()) if kind == "CUSTOM" else None, code.Version()

    def _subgraph(self, graph: Any) -> Subgraph:
        return Subgraph(
            name=_text(graph.Name()),
            tensors=tuple(self._tensor(tensor) for tensor in self.tables(graph, "Tensors")),
            operators=tuple(self._operator(op) for op in self.tables(graph, "Operators")),
            inputs=_numbers(graph, "Inputs"),
            outputs=_numbers(graph, "Outputs"),
        )

    def _tensor(self, tensor: Any) -> Tensor:
        name = _text(tensor.Name())
        if tensor.Type() not in _DATA_TYPES:
            raise ModelError(
                f"tensor {name!r} has the unknown data type {tensor.Type()}. "
                "Export the model with a standard type for it."
            )
        if _scalar(tensor, _EXTERNAL_BUFFER_SLOT):
            raise ModelError(
                f"tensor {name!r} keeps its data in another file. "
                "Export the model with its weights inside."
            )
        is_sparse = tensor.Sparsity() is not None
        if is_sparse or tensor.VariantTensorsLength():
            self._unread[f"the sparse or variant layout of tensor {name!r}"] = None
        return Tensor(
            name=name,
            shape=_numbers(tensor, "Shape"),
            dtype=_DATA_TYPES[tensor.Type()],
            quantization=self._quantization(tensor.Quantization(), name),
            data=self._buffer(tensor.Buffer(), f"tensor {name!r}"),
            is_variable=bool(tensor.IsVariable()),
            is_sparse=is_sparse,
            shape_signature=_numbers(tensor, "ShapeSignature"),
        )

    def _quantization(self, table: Any, name: str) -> Quantization | None:
        if table is None:
            return None
        if table.DetailsType():
            self._unread[f"the custom quantisation of tensor {name!r}"] = None
        scales, zero_points, low, high = (
            _numbers(table, field) for field in ("Scale", "ZeroPoint", "Min", "Max")
        )
        if not (scales or zero_points or low or high):
            return None
        return Quantization(scales, zero_points, table.QuantizedDimension(), low, high)

    def _operator(self, op: Any) -> Operator:
        if op.OpcodeIndex() >= len(self.codes):
            raise damaged(f"an operator uses code {op.OpcodeIndex()} of {len(self.codes)}")
        kind, custom_code, version = self.codes[op.OpcodeIndex()]
        table, options = self._options(op, kind)
        if op.LargeCustomOptionsOffset() > 1:
            custom = self._outside(op.LargeCustomOptionsOffset(), op.LargeCustomOptionsSize())
        else:
            custom = bytes(_numbers(op, "CustomOptions"))
        return Operator(
            kind=kind,
            inputs=tuple(None if index == -1 else index for index in _numbers(op, "Inputs")),
            outputs=_numbers(op, "Outputs"),
            options=options,
            options_table=table,
            version=version,
            custom_code=custom_code,
            custom_options=custom,
            intermediates=_numbers(op, "Intermediates"),
            mutating_variable_inputs=_numbers(op, "MutatingVariableInputs"),
        )

    def _options(self, op: Any, kind: str) -> tuple[str | None, dict[str, Any]]:
        slots = ("BuiltinOptions", "BuiltinOptions2")
        for tables, slot in zip(schema.OPTION_TABLES, slots, strict=True):
            code = getattr(op, slot + "Type")()
            if code and (source := getattr(op, slot)()) is not None:
                if code in tables:
                    return tables[code], schema.read_options(tables[code], source)
                self._unread[f"the options of {kind}, which are newer than our schema"] = None
                self.with_unread_options.add(kind)
        return None, {}

    def _signature(self, entry: Any) -> Signature:
        inputs, outputs = (
            tuple((_text(item.Name()), item.TensorIndex()) for item in self.tables(entry, field))
            for field in ("Inputs", "Outputs")
        )
        return Signature(_text(entry.SignatureKey()), entry.SubgraphIndex(), inputs, outputs)
