"""This module works out the arena that TFLite Micro needs for a model, without running it.

The arena's *head* holds tensors and the kernels' scratch. Its *tail* holds the runtime's records.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import NamedTuple

from tflite_frontend.model.glue import buffer_numbers
from tflite_frontend.model.graph import DataType, Model, Operator, Tensor
from tflite_frontend.model.offline_plan import read_offline_plan

from ...support.sizes import round_up
from ..memory import BUFFER_ALIGNMENT
from .builds import ANY, DSP, HELIUM, KERNELS, REFERENCE, ArenaSize
from .planner import UNPLANNED, BufferRequest, lifetimes, place
from .records import is_known
from .scratch import firmware_scratch, scratch_buffers
from .tail import Tail, tail_of

_HANDLE_BYTES = 4


class _Head(NamedTuple):
    offsets: dict[int, int]
    planned: int
    size: int
    scratch: list[list[int]]
    """Each operator has the sizes of its scratch buffers here."""


def runtime_offsets(model: Model, kernels: str) -> dict[int, int]:
    """Return the runtime's offset for each tensor in the head, by id. No real runtime is `ANY`,
    which stands for each scratch buffer having its largest size."""
    return _HeadRequests(model).head(partial(scratch_buffers, kernels=kernels)).offsets


def firmware_head(model: Model) -> int:
    """Return the head's size on Arm's firmware, which Helium's figure must also cover."""
    return _HeadRequests(model).head(firmware_scratch).size


def arena_of(model: Model, kernels: str) -> ArenaSize:
    return arenas_of(model, [kernels])[kernels]


def arenas_of(model: Model, names: Collection[str] = KERNELS) -> dict[str, ArenaSize]:
    """Return the arena that the model needs with each named set of kernels."""
    requests = _HeadRequests(model)
    operators = (op for graph in model.subgraphs for op in graph.operators)
    unknown = tuple(dict.fromkeys(op.label for op in operators if not is_known(op)))

    @cache
    def replayed(build: str) -> tuple[list[_Head], Tail]:
        head = requests.head(partial(scratch_buffers, kernels=build))
        tail = tail_of(model, build, requests.plan, len(head.offsets), list(map(len, head.scratch)))
        # Arm's firmware asks for other scratch than our figure for Helium, so both must fit.
        heads = [head, requests.head(firmware_scratch)] if build == HELIUM else [head]
        return heads, tail

    def arena(kernels: str) -> ArenaSize:
        # Larger buffers can happen to pack better, so `ANY` has to look at each build.
        builds = (REFERENCE, DSP, HELIUM) if kernels == ANY else (kernels,)
        heads = [head for build in builds for head in replayed(build)[0]]
        tails = [replayed(build)[1] for build in builds]
        planned, top = max(head.planned for head in heads), max(head.size for head in heads)
        persistent = max(tail.size for tail in tails)
        return ArenaSize(
            planned=planned,
            scratch=top - planned,
            largest_scratch=max((sum(s) for head in heads for s in head.scratch), default=0),
            persistent=persistent,
            start_up=max(0, *(tail.least_arena - top - persistent for tail in tails)),
            unknown=unknown,
        )

    return {kernels: arena(kernels) for kernels in names}


class _HeadRequests:
    """This class holds the tensors that the head has in every build, and lays out the head."""

    def __init__(self, model: Model) -> None:
        self._model = model
        tensors = model.tensors_by_id()
        self.plan = read_offline_plan(model) or [UNPLANNED] * len(tensors)
        lives, self._op_lifetimes = lifetimes(model)
        handles = {  # VAR_HANDLE points its outputs at its own state, and our glue does likewise.
            model.first_tensor_id(number) + index
            for number, graph in enumerate(model.subgraphs)
            for op in graph.operators
            if op.kind == "VAR_HANDLE"
            for index in op.outputs
        } | buffer_numbers(model).keys()
        self._tensors = {
            tensor_id: BufferRequest(size, lives[tensor_id], offset)
            for tensor_id, (tensor, offset) in enumerate(zip(tensors, self.plan, strict=True))
            if (offset != UNPLANNED if tensor.is_variable else tensor.data is None)
            if tensor_id not in handles and (size := _head_bytes(tensor))
        }
        self._offsets: dict[tuple[BufferRequest, ...], list[int]] = {}

    def head(self, scratch_of: Callable[[Operator, Sequence[Tensor]], Sequence[int]]) -> _Head:
        """Lay out the head, with the scratch buffers that `scratch_of` gives each operator."""
        scratch = [
            [_aligned(size) for size in scratch_of(op, graph.tensors)]
            for graph in self._model.subgraphs
            for op in graph.operators
        ]
        extra = tuple(
            BufferRequest(size, lifetime)
            for sizes, lifetime in zip(scratch, self._op_lifetimes.values(), strict=True)
            for size in sizes
            if size
        )
        requests = [*self._tensors.values(), *extra]
        if extra not in self._offsets:
            self._offsets[extra] = place(requests)
        offsets = self._offsets[extra]
        ends = [offset + request.size for offset, request in zip(offsets, requests, strict=True)]
        return _Head(
            dict(zip(self._tensors, offsets, strict=False)),
            _aligned(max([0, *ends[: len(self._tensors)]])),
            _aligned(max([0, *ends])),
            scratch,
        )


def _aligned(size: int) -> int:
    return round_up(size, BUFFER_ALIGNMENT)


def _head_bytes(tensor: Tensor) -> int:
    """Return a tensor's size in the head, where no element takes less than a byte."""
    item = _HANDLE_BYTES if tensor.dtype is DataType.RESOURCE else -(-tensor.dtype.bits // 8)
    return _aligned(tensor.elements * item)
