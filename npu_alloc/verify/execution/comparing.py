"""This module compares each result of a simulated run with the reference's."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tflite_frontend.ir.operations import Box, View
from tflite_frontend.model.graph import DataType, Operator, operator_name

from ...records.plan import CompiledModel
from ...support.child_process import TimedOut
from ...support.errors import VerificationError
from ..reference.original import Expected, cannot_verify
from ..simulator import Observer
from .progress import RunProgress

Array = NDArray[Any]
_INT32_LIMITS = -1 << 31, (1 << 31) - 1


def _turned(values: Array, shape: tuple[int, ...]) -> Array:
    return values.reshape(shape).swapaxes(1, 2)


def _part(tensor: Array, view: View, box: Box) -> Array:
    """Return the elements of a tensor that lie in a box of a view."""
    steps, size = (view.row_stride, view.column_stride, 1), tensor.itemsize
    first = view.offset + sum(span.start * step for span, step in zip(box, steps, strict=True))
    strides = [step * size for step in steps]
    return np.ndarray(box.shape, tensor.dtype, tensor, first * size, strides).copy()


class Comparer(Observer):
    """A `Comparer` checks the main subgraph's tensors. The reference keeps no others."""

    def __init__(
        self, compiled: CompiledModel, expected: Expected, time_limit: float, progress: RunProgress
    ) -> None:
        self.seen: set[int] = set()
        self.inexact: dict[str, None] = {}
        self._compiled = compiled
        self._graph = compiled.plan.model.subgraphs[0]
        self._redirected = compiled.plan.placement.schedule.program.redirected
        self._reference, self._bounds = expected.interpreter.name, expected.bounds
        self._time_limit = time_limit
        self._deadline: float | None = None
        self._progress = progress
        self._run = ""
        self._tensors: dict[int, Array] = {}
        self._comparable: set[int] = set()
        self._is_tosa = compiled.plan.model.is_tosa
        self._saturated: str | None = None
        """This pass of a TOSA graph is the first of the run to reach the limits of 32 bits. Its
        values may be a temporary's, and show only in what follows."""

    def start(self, run: str, tensors: dict[int, Array]) -> None:
        turned = self._compiled.plan.placement.schedule.program.turned & tensors.keys()
        tensors = tensors | {t: _turned(tensors[t], self._graph.tensors[t].shape) for t in turned}
        self._run, self._tensors = run, {t: np.asarray(a, order="C") for t, a in tensors.items()}
        self._deadline = self._saturated = None
        # The reference has only the last value of a variable, so variables are left out.
        self._comparable = {t for t in tensors if not self._graph.tensors[t].is_variable}
        self._progress.start(run)

    def iteration(self) -> None:
        self._deadline = self._deadline or time.monotonic() + self._time_limit
        if time.monotonic() > self._deadline:
            raise TimedOut

    def name(self, operator: tuple[int, int], kernel: int) -> str:
        origins = self._compiled.origins[operator]
        return origins[min(kernel, len(origins) - 1)].source.name

    def kernel(self, operator: tuple[int, int], number: int, values: Array) -> Array:
        """Compare an NPU kernel's output with the part of the reference tensor that it makes."""
        origins = self._compiled.origins[operator]
        if number >= len(origins):
            raise VerificationError("command stream", f"it has over {len(origins)} kernels")
        origin = origins[number]
        self._progress.advance(math.prod(origin.box.shape))
        item = origin.source
        if self._is_tosa and values.dtype == np.int32 and np.isin(values, _INT32_LIMITS).any():
            self._saturated = self._saturated or item.name
        view = self._redirected.get(item)
        if view is None or view.tensor not in self._tensors:
            view = item.operation.writes[0]
        if item.subgraph or view.tensor not in self._comparable:
            return values
        stored, (rows, columns, channels) = values, origin.box
        dtype = self._graph.tensors[view.tensor].dtype
        # An int64 is written in halves, a boolean as int8, and an indexed copy as plain bytes.
        if dtype in (DataType.INT64, DataType.BOOL) or item.operation.kind == "INDEXED_COPY":
            values = np.ascontiguousarray(values).view(dtype.numpy)
            channels = channels[: values.shape[2]]
        if values.shape[:2] == (1, len(rows)) and len(columns) == 1:  # A matrix runs as one row.
            values = values.swapaxes(0, 1)
        select = partial(_part, view=view, box=Box(rows, columns, channels))
        allowed = max(self._bounds.get((0, position), 0) for position in item.operators)
        # The run goes on with the reference's values, so that a known difference does not grow.
        wanted = self.compare(item.name, view.tensor, values, select, allowed)
        return wanted.view(stored.dtype).reshape(stored.shape)

    def operand(self, operator: tuple[int, int], position: int, values: Array) -> None:
        if original := self._original(operator):
            name, op = original
            if (tensor := op.inputs[position]) in self._comparable and tensor is not None:
                self.compare(f"the input of {name}", tensor, values.ravel())

    def result(self, operator: tuple[int, int], position: int, values: Array) -> Array:
        self._progress.advance(values.size)
        if original := self._original(operator):
            name, op = original
            if (tensor := op.outputs[position]) in self._comparable:
                if op.custom_code:  # Some custom kernels leave a part of their output unwritten.
                    return self._tensors[tensor]
                self.compare(name, tensor, values.ravel())
        return values

    def _original(self, operator: tuple[int, int]) -> tuple[str, Operator] | None:
        """Return the original's name and operator for a CPU operator of the main subgraph."""
        position = self._compiled.cpu_positions.get(operator)
        if operator[0] or position is None:
            return None
        return operator_name(self._graph, 0, position), self._graph.operators[position]

    def compare(
        self,
        name: str,
        tensor: int,
        values: Array,
        select: Callable[[Array], Array] = np.ravel,
        allowed: int = 0,
    ) -> Array:
        """Check `values` against the selected part of the reference's tensor, and return that."""
        self.seen.add(tensor)
        record, flat = self._graph.tensors[tensor], self._tensors[tensor].ravel()
        wanted = select(flat)
        if (values.shape, values.dtype) != (wanted.shape, wanted.dtype):
            form = f"{values.dtype} {list(values.shape)}"
            raise VerificationError("mismatch", f"{name} makes {form} of {record.name!r}")
        if values.dtype == bool:  # Any byte but 0 would pass for true.
            values = values.view(np.uint8)
        if np.array_equal(values, wanted, equal_nan=values.dtype.kind in "fc"):
            return wanted
        with np.errstate(invalid="ignore"):
            errors = np.nan_to_num(np.abs(values.astype(complex) - wanted), nan=np.inf)
        if errors.max() <= allowed:
            self.inexact[name] = None
            return wanted
        if self._saturated:
            raise cannot_verify(
                f"on random inputs {self._saturated} overflows 32 bits, which saturates on the NPU "
                "and wraps round in the reference. If your inputs overflow too, export the model "
                "with smaller factors ahead of it."
            )
        if values.dtype == np.int32 and np.isin(values[errors > 0], _INT32_LIMITS).all():
            raise cannot_verify(
                f"on random inputs {name} overflows 32 bits, which saturates on the NPU and is "
                "undefined in the reference. If your inputs overflow too, keep it on the CPU with "
                "--ignore-ops."
            )
        worst = int(errors.argmax())
        element = select(np.arange(flat.size)).flat[worst]
        raise VerificationError(
            "mismatch",
            f"{name} is the first to differ from {self._reference}. In {self._run}, element "
            f"{element} of {record.name!r} is {values.flat[worst]}, not {wanted.flat[worst]}; "
            f"{np.count_nonzero(errors):,} of the {errors.size:,} values made with it differ",
        )
