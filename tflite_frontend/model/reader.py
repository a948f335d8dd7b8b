"""This module turns the bytes of a .tflite file into a `Model`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from . import schema
from .errors import ModelError, damaged
from .flatbuffer import Flatbuffer, Table
from .formats import check_format, is_tosa
from .graph import DataType, Model, Operator, Quantization, Signature, Subgraph, Tensor
from .limits import MAX_RANK, check_count, check_file_size
from .opaque import Extractor
from .validate import validate

_DATA_TYPES = {dtype.code: dtype for dtype in DataType}


def read_model(data: bytes) -> Model:
    """Read and check a TFLite model. Raise `ModelError` if the bytes are not a sound one."""
    check_format(data)
    if is_tosa(data):
        raise ModelError("the file is a TOSA graph. Give a .tflite file.")
    check_file_size(data)
    model = Reader(data).model
    validate(model)
    return model


class Reader:
    """A `Reader` holds the `Model` of a file, and the tables that it was read from."""

    def __init__(self, data: bytes) -> None:
        self._file = Flatbuffer(data)
        self._unread: dict[str, None] = {}
        self._payloads: dict[tuple[int, int], bytes] = {}
        self._operand_count = 0
        self._opaque: list[tuple[int, int, str, int, Table]] = []
        self.external_ranges: list[tuple[int, int]] = []
        """These ranges hold data that is found by its place in the file, not by a reference."""
        self.root = root = self._file.root()

        graphs = root.tables("Subgraphs")
        for field, kind in (("Tensors", "Tensor"), ("Operators", "Operator")):
            check_count(kind, sum(graph.length(field, 4) for graph in graphs))
        self.buffers = [self._buffer_data(buffer) for buffer in root.tables("Buffers")]
        self.codes = [_operator_code(code) for code in root.tables("OperatorCodes")]
        subgraphs = [self._subgraph(number, graph) for number, graph in enumerate(graphs)]
        metadata = tuple(
            (entry.text("Name"), self._data_of(entry, "a metadata entry") or b"")
            for entry in root.tables("Metadata")
        )
        signatures = tuple(map(_signature, root.tables("SignatureDefs")))
        description = root.text("Description")
        complete, unread = self._with_opaque_options(subgraphs), tuple(self._unread)
        self.model = Model(complete, description, metadata, signatures, unread, bytes(data))

    def _shared_bytes(self, start: int, size: int) -> bytes:
        """Return bytes of the file, read once however many buffers name them."""
        if (start, size) not in self._payloads:
            self._file.claim(start, size)
            self._payloads[start, size] = self._file.data[start : start + size]
        return self._payloads[start, size]

    def _external_bytes(self, offset: int, size: int) -> bytes:
        """Return bytes that are stored after the flatbuffer, as converters do for large models."""
        if offset + size > len(self._file.data):
            raise damaged("the file is cut short, and ends before its weights do")
        self.external_ranges.append((offset, offset + size))
        return self._shared_bytes(offset, size)

    def _buffer_data(self, buffer: Table) -> bytes | None:
        if (offset := buffer.number("Offset")) > 1:
            return self._external_bytes(offset, buffer.number("Size")) or None
        if (target := buffer.target("Data")) is None:
            return None
        self._file.extents[target] = target + 4
        return self._shared_bytes(target + 4, size) if (size := buffer.length("Data", 1)) else None

    def _data_of(self, table: Table, owner: str) -> bytes | None:
        index = table.number("Buffer")
        if index and index >= len(self.buffers):
            raise damaged(f"{owner} uses buffer {index}, but there are {len(self.buffers)}")
        return self.buffers[index] if self.buffers else None

    def _operands_of(self, table: Table, field: str) -> tuple[int, ...]:
        indices = table.numbers(field)
        self._operand_count += len(indices)
        check_count("Operand", self._operand_count)
        return indices

    def _subgraph(self, subgraph: int, graph: Table) -> Subgraph:
        operators = enumerate(graph.tables("Operators"))
        return Subgraph(
            name=graph.text("Name"),
            tensors=tuple(map(self._tensor, graph.tables("Tensors"))),
            operators=tuple(self._operator(subgraph, *pair) for pair in operators),
            inputs=self._operands_of(graph, "Inputs"),
            outputs=self._operands_of(graph, "Outputs"),
        )

    def _tensor(self, tensor: Table) -> Tensor:
        name, code = tensor.text("Name"), tensor.number("Type")
        shape, signature = tensor.numbers("Shape"), tensor.numbers("ShapeSignature")
        if code not in _DATA_TYPES:
            raise ModelError(
                f"tensor {name!r} has the unknown data type {code}. "
                "Export the model with a standard type for it."
            )
        if (rank := max(len(shape), len(signature))) > MAX_RANK:
            raise ModelError(
                f"tensor {name!r} has {rank:,} dimensions, over the limit of {MAX_RANK}. "
                "Export the model with fewer."
            )
        if tensor.number("ExternalBuffer"):
            raise ModelError(
                f"tensor {name!r} keeps its data in another file. "
                "Export the model with its weights inside."
            )
        is_sparse = tensor.target("Sparsity") is not None
        if is_sparse or tensor.length("VariantTensors", 4):
            self._unread[f"the sparse or variant layout of tensor {name!r}"] = None
        return Tensor(
            name=name,
            shape=shape,
            dtype=_DATA_TYPES[code],
            quantization=self._quantization(tensor.table("Quantization"), name),
            data=self._data_of(tensor, f"tensor {name!r}"),
            is_variable=bool(tensor.number("IsVariable")),
            is_sparse=is_sparse,
            shape_signature=signature,
        )

    def _quantization(self, table: Table | None, name: str) -> Quantization | None:
        if table is None:
            return None
        if table.number("DetailsType"):
            self._unread[f"the custom quantisation of tensor {name!r}"] = None
        scales, zero_points, low, high = map(table.numbers, ("Scale", "ZeroPoint", "Min", "Max"))
        if not (scales or zero_points or low or high):
            return None
        return Quantization(scales, zero_points, table.number("QuantizedDimension"), low, high)

    def _operator(self, subgraph: int, position: int, op: Table) -> Operator:
        if (index := op.number("OpcodeIndex")) >= len(self.codes):
            raise damaged(f"operator {position} uses code {index}, but there are {len(self.codes)}")
        kind, custom_code, version = self.codes[index]
        table, options = self._options(subgraph, position, op)
        if (offset := op.number("LargeCustomOptionsOffset")) > 1:
            size = op.number("LargeCustomOptionsSize")
            if (offset, size) in self._payloads:  # Unlike weights, these are written for each use.
                self._file.charge(size)
            custom = self._external_bytes(offset, size)
        else:
            custom = op.raw("CustomOptions")
        return Operator(
            kind=kind,
            inputs=tuple(None if n == -1 else n for n in self._operands_of(op, "Inputs")),
            outputs=self._operands_of(op, "Outputs"),
            options=options,
            options_table=table,
            version=version,
            custom_code=custom_code,
            custom_options=custom,
            custom_options_format=op.number("CustomOptionsFormat"),
            intermediates=self._operands_of(op, "Intermediates"),
            mutating_variable_inputs=op.numbers("MutatingVariableInputs"),
        )

    def _options(
        self, subgraph: int, position: int, op: Table
    ) -> tuple[str | None, dict[str, Any]]:
        """Return the options' table name and fields. Put tables of unknown type aside for later."""
        known = []
        for tables, slot in zip(schema.OPTION_TABLES, schema.OPTION_SLOTS, strict=True):
            if (code := op.number(slot + "Type")) and (source := op.table(slot)):
                if code in tables:
                    known.append((tables[code], schema.read_options(tables[code], source)))
                else:
                    self._opaque.append((subgraph, position, slot, code, source))
        return known[0] if known else (None, {})

    def _with_opaque_options(self, graphs: list[Subgraph]) -> tuple[Subgraph, ...]:
        """Add the options of unknown type, whose extent shows only once the rest is read."""
        if not self._opaque:
            return tuple(graphs)
        extractor = Extractor(self._file, self._payloads)
        operators = [list(graph.operators) for graph in graphs]
        for subgraph, position, slot, code, source in self._opaque:
            op = operators[subgraph][position]
            opaque = (*op.opaque_options, extractor.extract(slot, code, source))
            operators[subgraph][position] = replace(op, opaque_options=opaque)
        pairs = zip(graphs, operators, strict=True)
        return tuple(replace(graph, operators=tuple(ops)) for graph, ops in pairs)


def _operator_code(code: Table) -> tuple[str, str | None, int]:
    # Old files fill only the deprecated byte, and some new ones only the wider field.
    number = max(code.number("BuiltinCode"), code.number("DeprecatedBuiltinCode"))
    if number < 0:
        raise damaged(f"an operator has the code {number}")
    kind, custom_code = schema.operator_name(number), code.text("CustomCode")
    return kind, custom_code if kind == "CUSTOM" else None, code.number("Version", default=1)


def _signature(entry: Table) -> Signature:
    inputs, outputs = (
        tuple((item.text("Name"), item.number("TensorIndex")) for item in entry.tables(field))
        for field in ("Inputs", "Outputs")
    )
    return Signature(entry.text("SignatureKey"), entry.number("SubgraphIndex"), inputs, outputs)
