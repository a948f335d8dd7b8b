"""This module defines `Context`, the only argument of a lowering rule.

A rule takes its operator's operands from `input` and `output`, and its parameters from `option` and
`values`. It calls `require` for each thing that the NPU needs: a failure leaves the operator on the
CPU. It then writes every output with `emit`, or with a helper that takes larger operands:
`emit_unary`, `emit_binary`, `copy` or `convolve`. `temporary` and `constant` add tensors. Each
rule's work is in a function of operands, which other rules may call.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tflite_frontend.ir.operations import Engine, KernelWindow, Operation
from tflite_frontend.ir.simplify import FoldedPad
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.graph import DataType, Operator, Shape, Tensor

from ..target.families.family import Feature
from .arithmetic import (
    FEATURE_TYPES,
    Affine,
    Arithmetic,
    Unsupported,
    limits_of,
    require,
    stored_type,
)
from .errata import Fault
from .limits import MAX_DIMENSION, MAX_FEATURE_MAP_BYTES
from .operand import Operand
from .shapes import boxes

MAX_OPERATIONS = 4096
"""An operator that takes more operations costs more in commands than the NPU is worth."""
INT32 = (DataType.INT32,)
"""A rule that computes on plain 32-bit integers too passes this as `wide`."""
INDEX_TYPES = DataType.INT32, DataType.INT64
_SCALE_RANGE = 2.0**100  # Beyond this, a level as a real number overflows single precision.


@frozen
class Context:
    """A `Context` collects one operator's operations, so a rule that gives up leaves no trace."""

    operator: Operator
    name: str
    tensors: Sequence[Tensor]
    first_id: int
    """This is the id of tensor 0 of the operator's subgraph."""
    owners: Mapping[int, int]
    """This maps the output of each view, such as a RESHAPE, to the tensor that has its bytes."""
    features: Collection[Feature]
    pad: FoldedPad | None = None
    """If a PAD is folded into the operator, input 0 is that PAD's input."""
    operations: list[Operation] = field(default_factory=list)
    new_tensors: list[Tensor] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    """A rule lists here how TFLite Micro's kernel is wrong where the operations are right."""
    most_operations: int = MAX_OPERATIONS
    _constants: dict[tuple[Shape, DataType, bytes], Operand] = field(default_factory=dict)

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def plain_types(self) -> tuple[DataType, ...]:
        """Return the further types that this family can move and compare, to pass as `wide`."""
        return (DataType.INT32, DataType.BOOL) if self.has(Feature.LOGIC) else ()

    def option(self, name: str, default: Any = None) -> Any:
        value = self.operator.options.get(name, default)
        require(value is not None, f"its option {name} is missing")
        return value

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] is not None

    def input_tensor(self, position: int) -> Tensor:
        return self.tensor(self._input_id(position))

    def input(
        self, position: int = 0, quantized: bool = True, wide: Collection[DataType] = ()
    ) -> Operand:
        """Return an input feature map. Operators that only move data pass `quantized=False`. It may
        have one of the `wide` types too, whose values are always plain integers."""
        operand = self._feature_map(self._input_id(position), quantized, wide)
        return operand.reshape(*self.pad.shape) if self.pad and position == 0 else operand

    def output(
        self, position: int = 0, quantized: bool = True, wide: Collection[DataType] = ()
    ) -> Operand:
        require(position < len(self.operator.outputs), f"its output {position} is missing")
        return self._feature_map(self.first_id + self.operator.outputs[position], quantized, wide)

    def values(self, position: int, what: str, *dtypes: DataType) -> NDArray[Any]:
        """Return a constant input, named `what` in messages. `dtypes` default to int32, int64."""
        tensor = self.input_tensor(position)
        dtypes = dtypes or INDEX_TYPES
        require(tensor.is_constant and not tensor.is_sparse, f"its {what} must be a dense constant")
        wanted = " or ".join(map(str, dtypes))
        require(tensor.dtype in dtypes, f"its {what} must be {wanted}, not {tensor.dtype}")
        return tensor.values()

    def integers(self, position: int, what: str, count: int | None = None) -> list[int]:
        values: list[int] = self.values(position, what).ravel().tolist()
        require(count in (None, len(values)), f"its {what} must have {count} values")
        return values

    def fused_clamp(self, result: Operand) -> tuple[int, int]:
        return result.clamp_for(self.option("fused_activation_function", "NONE"))

    def temporary(
        self, label: str, shape: Shape, dtype: DataType, affine: Affine | None = None
    ) -> Operand:
        tensor = Tensor(f"{self.name}/{label}", shape, dtype)
        require(
            tensor.size_bytes <= MAX_FEATURE_MAP_BYTES,
            f"it would take a temporary of over {MAX_FEATURE_MAP_BYTES:,} B",
        )
        return self.add(tensor, affine)

    def constant(self, label: str, values: ArrayLike, dtype: DataType) -> Operand:
        array = np.asarray(values, dtype.numpy)
        key = array.shape, dtype, array.tobytes()
        if key not in self._constants:
            tensor = Tensor(f"{self.name}/{label}", array.shape, dtype, data=key[2])
            self._constants[key] = self.add(tensor)
        return self._constants[key]

    def scalar(self, value: int, dtype: DataType = DataType.INT32) -> Operand:
        """Return a constant operand. A zero point makes up what `dtype` cannot hold."""
        least, most = limits_of(dtype)
        stored = min(max(value, least), most)
        operand = self.constant(f"constant_{value}", [[[stored]]], stored_type(dtype))
        return replace(operand, affine=Affine(1.0, stored - value))

    def boxes(
        self, *operands: Operand, allowance: int = 1, may_transpose: bool = False
    ) -> Iterator[list[Operand]]:
        """Cut operands, the result last, into pieces that `emit` takes. See `shapes.boxes`."""
        return boxes(
            operands, [self.tensor(item.tensor) for item in operands], allowance, may_transpose
        )

    def emit(
        self,
        kind: str,
        inputs: Sequence[Operand],
        result: Operand,
        *,
        window: KernelWindow | None = None,
        weights: int | None = None,
        scales: int | None = None,
        table: int | None = None,
        **arithmetic: Any,
    ) -> Operand:
        """Add one NPU kernel on operands of rank 3, and return `result`.

        `kind` is one that the family's encoder in `backends/ethos_u` lists. `weights`, `scales` and
        `table` are ids of constants. Other keywords go to `Arithmetic`.
        """
        for operand in (*inputs, result):
            require(
                max(operand.shape) <= MAX_DIMENSION,
                f"it has a dimension of {max(operand.shape):,}; the limit is {MAX_DIMENSION:,}",
            )
        if not self.has(Feature.WIDE_ZERO_POINTS):
            _require_narrow_zero_points(inputs, result)
        constants = {"weights": weights, "scales": scales, "table": table}
        self._append(kind, inputs, result, arithmetic, window=window, **constants)
        return result

    def emit_transfer(self, kind: str, inputs: Sequence[Operand], result: Operand) -> None:
        """Add one operation that DMA does. It moves plain bytes, and has no kernel's limits."""
        self._append(kind, inputs, result, {})

    def _append(
        self,
        kind: str,
        inputs: Sequence[Operand],
        result: Operand,
        arithmetic: dict[str, Any],
        **parts: Any,
    ) -> None:
        self.require_room_for(1)
        arithmetic.setdefault("clamp", None if result.dtype.bits >= 32 else result.limits)
        record = Arithmetic(tuple(item.affine for item in inputs), result.affine, **arithmetic)
        reads, writes = tuple(item.view() for item in inputs), (result.view(),)
        self.operations.append(
            Operation(kind, Engine.NPU, reads, writes, arithmetic=record, **parts)
        )

    def require_room_for(self, operations: int) -> None:
        has_room = len(self.operations) + operations <= self.most_operations
        require(has_room, f"it would take over {self.most_operations:,} NPU operations")

    def tensor(self, tensor_id: int) -> Tensor:
        added = tensor_id - len(self.tensors)
        return self.tensors[tensor_id] if added < 0 else self.new_tensors[added]

    def _input_id(self, position: int) -> int:
        index = self.operator.inputs[position] if self.has_input(position) else None
        if index is None:
            raise Unsupported(f"its input {position} is missing")
        return self.first_id + (self.pad.source if self.pad and position == 0 else index)

    def add(self, tensor: Tensor, affine: Affine | None = None) -> Operand:
        self.new_tensors.append(tensor)
        tensor_id = len(self.tensors) + len(self.new_tensors) - 1
        return Operand.whole(tensor_id, tensor.dtype, affine or Affine(), tensor.shape)

    def _feature_map(self, tensor_id: int, quantized: bool, wide: Collection[DataType]) -> Operand:
        tensor = self.tensor(tensor_id)
        require(
            tensor.dtype in FEATURE_TYPES or tensor.dtype in wide,
            f"tensor {tensor.name!r} is {tensor.dtype}; the NPU takes int8, uint8 and int16",
        )
        require(tensor.elements, f"tensor {tensor.name!r} is empty")
        require(not tensor.is_sparse, f"tensor {tensor.name!r} is sparse")
        affine = _affine(tensor) if quantized and tensor.dtype not in wide else Affine()
        if tensor.is_constant:
            # The NPU reads constants from its own region, so it needs a copy there.
            return self.add(replace(tensor, data=tensor.values().tobytes()), affine)
        owner = self.owners.get(tensor_id, tensor_id)
        return Operand.whole(owner, tensor.dtype, affine, tensor.shape)


def _require_narrow_zero_points(inputs: Sequence[Operand], result: Operand) -> None:
    fits = result.dtype.bits == 8 or -128 <= result.affine.zero_point < 128
    fits &= not any(item.affine.zero_point for item in inputs if item.dtype.bits > 8)
    require(fits, "one of its 16-bit tensors has a zero point")


def _affine(tensor: Tensor) -> Affine:
    """Return a feature map's scale and zero point, and require that the NPU can take them."""
    quantization = tensor.quantization
    if quantization is None or not quantization.scales:
        raise Unsupported(f"tensor {tensor.name!r} is not quantised")
    require(len(quantization.scales) == 1, f"tensor {tensor.name!r} is quantised per channel")
    scale, zero_point = quantization.scales[0], tensor.zero_point
    least, most = limits_of(tensor.dtype)
    require(
        1 / _SCALE_RANGE < scale < _SCALE_RANGE and least <= zero_point <= most,
        f"tensor {tensor.name!r} has a scale or zero point out of range",
    )
    return Affine(scale, zero_point)


def require_same_type(first: Operand, *others: Operand) -> None:
    require(all(other.dtype is first.dtype for other in others), "its tensors differ in type")


def require_shape(operand: Operand, shape: Sequence[int]) -> None:
    require(
        operand.shape == tuple(shape),
        f"a tensor has the shape {list(operand.shape)} where {list(shape)} is expected",
    )
