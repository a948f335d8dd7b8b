"""This module holds a model as immutable records. Operators name tensors by index."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field, fields, is_dataclass, replace
from itertools import accumulate
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from .frozen import frozen
from .keys import KeyEnum

Shape = tuple[int, ...]
BANDS = "npu-alloc-bands"
"""This custom operator is an ethos-u operator that asks for its input between its streams."""
NPU_OPTIONS = b"\x01\x04\x01"
"""An ethos-u operator has the integer 1, as a FlexBuffer. Its kernel refuses any other options."""
TOSA = "tosa."
"""The kind of each of TOSA's operators starts with this."""


class DataType(KeyEnum):
    """A `DataType` has its code in the schema, and its bits (0 if the file does not fix them)."""

    FLOAT32 = 0, 32
    FLOAT16 = 1, 16
    INT32 = 2, 32
    UINT8 = 3, 8
    INT64 = 4, 64
    STRING = 5, 0
    BOOL = 6, 8
    INT16 = 7, 16
    COMPLEX64 = 8, 64
    INT8 = 9, 8
    FLOAT64 = 10, 64
    COMPLEX128 = 11, 128
    UINT64 = 12, 64
    RESOURCE = 13, 0
    VARIANT = 14, 0
    UINT32 = 15, 32
    UINT16 = 16, 16
    INT4 = 17, 4
    BFLOAT16 = 18, 16
    INT2 = 19, 2
    UINT4 = 20, 4
    FLOAT8_E4M3FN = 21, 8
    FLOAT8_E5M2 = 22, 8

    def __init__(self, code: int, bits: int) -> None:
        self.code = code
        self.bits = bits

    def __str__(self) -> str:
        return self.name.lower()

    @property
    def numpy(self) -> np.dtype[Any]:
        """Return the little-endian NumPy type, which NumPy must have."""
        return np.dtype(str(self)).newbyteorder("<")


@frozen
class Quantization:
    """A real value is scale * (value - zero point), with one pair, or one per index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0
    minimums: tuple[float, ...] = ()
    maximums: tuple[float, ...] = ()


class FileView(NamedTuple):
    """A `FileView` takes the axes of a tensor of that shape in that order."""

    shape: Shape
    order: Shape


@frozen
class Tensor:
    name: str
    shape: Shape
    dtype: DataType
    quantization: Quantization | None = None
    data: bytes | None = field(default=None, repr=False)
    is_variable: bool = False
    is_sparse: bool = False
    shape_signature: Shape = ()
    """The signature has -1 for each dynamic dimension. It is empty if the file gives none."""
    file_view: FileView | None = None
    """This says how any values follow from those of a TOSA file's tensor of this name."""

    @property
    def is_constant(self) -> bool:
        return self.data is not None and not self.is_variable

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        """Return the size of the tensor when it is stored densely."""
        return (self.elements * self.dtype.bits + 7) // 8

    @property
    def scaling(self) -> tuple[float, int] | None:
        """Return the scale and the zero point, if the tensor has one usable scale."""
        stated = self.quantization
        if not stated or len(stated.scales) != 1 or not 0 < stated.scales[0] < math.inf:
            return None
        return stated.scales[0], self.zero_point

    @property
    def zero_point(self) -> int:
        """Return the first zero point, or 0 if there is none."""
        stated = self.quantization
        return stated.zero_points[0] if stated and stated.zero_points else 0

    def label(self, tensor_id: int) -> str:
        """Return the name that users see. Some converters strip the names."""
        return self.name or f"tensor {tensor_id}"

    def values(self) -> NDArray[Any]:
        """Return a dense constant's data as a read-only array."""
        assert self.data is not None and not self.is_sparse
        return np.frombuffer(self.data, self.dtype.numpy, self.elements).reshape(self.shape)


@frozen
class OpaqueOptions:
    """`OpaqueOptions` is a table newer than our schema, as bytes that any file can hold."""

    slot: str
    code: int
    data: bytes = field(compare=False, repr=False)
    """The bytes hold the table and all that it may refer to, and perhaps more."""
    start: int = field(compare=False, repr=False)
    """The table starts at this offset in `data`."""


@frozen
class Operator:
    kind: str
    """The kind is the schema's name, as in "CONV_2D", or "BUILTIN_n" for an unknown code."""
    inputs: tuple[int | None, ...]
    """None stands for an optional input that is left out."""
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options go by the schema's names for the fields of their table."""
    options_table: str | None = None
    version: int = 1
    custom_code: str | None = None
    custom_options: bytes = b""
    intermediates: tuple[int, ...] = ()
    mutating_variable_inputs: tuple[bool, ...] = ()
    custom_options_format: int = 0
    opaque_options: tuple[OpaqueOptions, ...] = ()
    number: int | None = field(default=None, compare=False)
    """Users know the operator by this position in the file, if a rewrite has moved it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "options", MappingProxyType(dict(self.options)))

    @property
    def runs_streams(self) -> bool:
        """Tell whether the operator hands command streams to an Ethos-U."""
        return self.custom_code in ("ethos-u", BANDS)

    @property
    def label(self) -> str:
        """Return the name that users see: the custom code, or else the kind."""
        return self.custom_code or self.kind.removeprefix(TOSA)

    @property
    def present_inputs(self) -> tuple[int, ...]:
        if None not in self.inputs:
            return cast("tuple[int, ...]", self.inputs)
        return tuple(index for index in self.inputs if index is not None)


@frozen
class Subgraph:
    name: str
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    def sources(self, op: Operator) -> list[int]:
        """Return the operator's inputs that are not constants."""
        return [index for index in op.present_inputs if not self.tensors[index].is_constant]


@frozen
class Signature:
    """A `Signature` is a named entry point, with names for its input and output tensors."""

    key: str
    subgraph: int
    inputs: tuple[tuple[str, int], ...]
    outputs: tuple[tuple[str, int], ...]


@frozen
class Repair:
    """A `Repair` holds some operators of the file and their replacements, as runnable graphs."""

    name: str
    change: str
    """A note to the user describes the change in these words."""
    before: Subgraph
    after: Subgraph


@frozen
class Model:
    subgraphs: tuple[Subgraph, ...]
    description: str = ""
    metadata: tuple[tuple[str, bytes], ...] = ()
    signatures: tuple[Signature, ...] = ()
    unread: tuple[str, ...] = ()
    """These parts of the file are not held in the records. The writer refuses to drop them."""
    file: bytes = field(default=b"", compare=False, repr=False)
    """The model was read from these bytes. They are empty for a model built in memory."""
    repairs: tuple[Repair, ...] = field(default=(), compare=False, repr=False)
    notes: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """These tell the user how the inputs and outputs were changed."""
    is_tosa: bool = field(default=False, compare=False)
    _first_ids: tuple[int, ...] = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        counts = (len(graph.tensors) for graph in self.subgraphs)
        object.__setattr__(self, "_first_ids", tuple(accumulate(counts, initial=0)))

    def tensors_by_id(self) -> list[Tensor]:
        return [tensor for graph in self.subgraphs for tensor in graph.tensors]

    def first_tensor_id(self, subgraph: int) -> int:
        """Return the id of a subgraph's tensor 0. Ids count through all subgraphs in file order, as
        in an offline plan."""
        return self._first_ids[subgraph]


def renumbered(op: Operator, number: Callable[[int], int]) -> Operator:
    """Return the operator with each tensor index mapped through `number`."""
    return replace(
        op,
        inputs=tuple(None if index is None else number(index) for index in op.inputs),
        outputs=tuple(map(number, op.outputs)),
        intermediates=tuple(map(number, op.intermediates)),
    )


def subgraph_of(
    operators: Sequence[Operator],
    tensors: Sequence[Tensor],
    inputs: Sequence[int],
    outputs: Sequence[int],
) -> Subgraph:
    """Return a subgraph of just those operators, with only the tensors that they use."""
    used = (i for op in operators for i in op.present_inputs + op.outputs + op.intermediates)
    place = {index: at for at, index in enumerate(dict.fromkeys(used))}
    return Subgraph(
        "main",
        tuple(tensors[index] for index in place),
        tuple(renumbered(op, place.__getitem__) for op in operators),
        tuple(place[index] for index in inputs),
        tuple(place[index] for index in outputs),
    )


def operator_name(graph: Subgraph, subgraph: int, position: int) -> str:
    """Return a name such as "CONV_2D #3", or "CONV_2D #1.3" for operator 3 of subgraph 1."""
    number = operator_number(graph, position)
    return f"{graph.operators[position].label} #{f'{subgraph}.{number}' if subgraph else number}"


def operator_number(graph: Subgraph, position: int) -> int:
    """Return the position that the operator has in the file."""
    number = graph.operators[position].number
    return position if number is None else number


def nan_safe_key(value: Any) -> Hashable:
    """Return a dictionary key for a record. Equal records have equal keys, even with NaN."""
    if isinstance(value, int | float):
        return "NaN" if math.isnan(value) else value
    if isinstance(value, tuple):
        return tuple(map(nan_safe_key, value))
    if isinstance(value, Mapping):
        return frozenset(map(nan_safe_key, value.items()))
    if is_dataclass(value):
        return tuple(nan_safe_key(getattr(value, f.name)) for f in fields(value) if f.compare)
    key: Hashable = value
    return key


def nan_safe_equal(first: object, second: object) -> bool:
    return first is second or first == second or nan_safe_key(first) == nan_safe_key(second)
