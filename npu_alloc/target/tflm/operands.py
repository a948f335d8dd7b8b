"""These functions read the shapes and options that size a kernel's buffers. They never fail."""

from __future__ import annotations

from collections.abc import Sequence

from tflite_frontend.model.custom_options import integer_options
from tflite_frontend.model.graph import DataType, Operator, Tensor
from tflite_frontend.model.schema import OPERATOR_CODES

_ABSENT = Tensor("", (0,), DataType.FLOAT32)


def kernel_name(op: Operator) -> str:
    """Return the key of an operator's kernel. A custom code never selects a builtin kernel."""
    return op.kind if op.custom_code in OPERATOR_CODES else op.label


def operand(indices: Sequence[int | None], position: int, tensors: Sequence[Tensor]) -> Tensor:
    """Return one of an operator's inputs or outputs, or an empty tensor if it is missing."""
    index = indices[position] if position < len(indices) else None
    return tensors[index] if index is not None and 0 <= index < len(tensors) else _ABSENT


def extent(tensor: Tensor, axis: int) -> int:
    """Return the tensor's size along an axis, or 1 if it lacks that axis."""
    return tensor.shape[axis] if -len(tensor.shape) <= axis < len(tensor.shape) else 1


def scale_count(tensor: Tensor) -> int:
    return len(tensor.quantization.scales) if tensor.quantization else 0


def custom_option(op: Operator, name: str) -> int:
    return max(integer_options(op.custom_options).get(name, 0), 0)
