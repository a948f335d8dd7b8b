"""Where TFLite Micro puts each tensor of a compiled model, and when it holds it to be live."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tflite_frontend.graph import Model, Operator, Subgraph

from ..errors import VerificationError
from .memory import Footprint, Region
from .npu import SHRAM_BYTES

Key = tuple[int, int]
"""A subgraph, and a tensor or an operator in it."""

_CALLEE_OPTIONS = (
    "then_subgraph_index",
    "else_subgraph_index",
    "cond_subgraph_index",
    "body_subgraph_index",
    "init_subgraph_index",
)


def is_npu(op: Operator) -> bool:
    return op.custom_code == "ethos-u"


class Arena:
    """The planned bytes come first in memory. Everything else gets bytes of its own."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._tensors = {
            (number, index): tensor
            for number, graph in enumerate(model.subgraphs)
            for index, tensor in enumerate(graph.tensors)
        }
        self.offsets = {
            key: offset
            for (key, tensor), offset in zip(self._tensors.items(), _offsets(model), strict=True)
            if offset >= 0 and tensor.size_bytes and not tensor.is_constant
        }
        ends = (at + self._tensors[key].size_bytes for key, at in self.offsets.items())
        self.total = 0
        self.head = self._reserve("the arena", _rounded(max(ends, default=0)))
        self.shram = self._reserve("SHRAM", SHRAM_BYTES)
        self.places = {key: self._place(key) for key in self._tensors}
        # A driver that is given fast memory points region 2 at it, wherever the tensor lies.
        ends_of_npu = [
            [(number, index) for index in op.present_inputs[2:4]]
            for number, graph in enumerate(model.subgraphs)
            for op in filter(is_npu, graph.operators)
        ]
        self.scratch = {key for pair in ends_of_npu for key in pair}
        sizes = [self.places[pair[-1]].size for pair in ends_of_npu if len(set(pair)) == 2]
        self.fast = self._reserve("the fast scratch", max(sizes, default=0))
        self._first: dict[Key, int] = {}
        self._last: dict[Key, int] = {}
        self._times: dict[Key, list[int]] = defaultdict(list)
        self._walk(0, 0)

    def unproduced(self) -> Iterator[Key]:
        """Variables, and tensors that are read but never written: a model's state."""
        for key, tensor in self._tensors.items():
            is_state = tensor.is_variable or (key in self._last and key not in self._first)
            if is_state and tensor.size_bytes and not (tensor.is_constant or key in self.scratch):
                yield key

    def free_during(self, operator: Key) -> Iterator[Footprint]:
        """The planned bytes that the runtime may hand to that operator's kernel as scratch."""
        times = self._times[operator]
        return self.outside(
            key
            for key, last in self._last.items()
            if any(self._first.get(key, -1) <= time <= last for time in times)
        )

    def outside(self, tensors: Iterator[Key]) -> Iterator[Footprint]:
        spans = [
            (self.offsets[key], self.places[key].size) for key in tensors if key in self.offsets
        ]
        at = 0
        for start, size in [*sorted(spans), (self.head.size, 0)]:
            if start > at:
                yield Footprint(self.head, at, start - at)
            at = max(at, start + size)

    def _reserve(self, name: str, size: int, is_writable: bool = True) -> Region:
        region = Region(name, self.total, size, is_writable)
        self.total += _rounded(size)
        return region

    def _place(self, key: Key) -> Region:
        tensor = self._tensors[key]
        name = f"tensor {tensor.name!r}"
        if key in self.offsets:
            return self.head.part(name, self.offsets[key], tensor.size_bytes)
        return self._reserve(name, tensor.size_bytes, not tensor.is_constant)

    def _walk(self, number: int, time: int) -> int:
        """Number the operators as the runtime does, with a callee's at each of its calls."""
        graph: Subgraph = self._model.subgraphs[number]
        self._note(number, graph.inputs, graph.inputs, time)
        for position, op in enumerate(graph.operators):
            time += 1
            self._times[number, position].append(time)
            self._note(number, op.outputs, (), time)
            for option in _CALLEE_OPTIONS:
                if option in op.options:
                    time = self._walk(op.options[option], time + 1)
            self._note(number, (), op.present_inputs + op.outputs, time)
        self._note(number, (), graph.outputs, time)
        return time

    def _note(self, number: int, born: tuple[int, ...], used: tuple[int, ...], time: int) -> None:
        for index in born:
            self._first.setdefault((number, index), time)
        self._last.update(((number, index), time) for index in used)


def _rounded(size: int) -> int:
    return size + -size % 16


def _offsets(model: Model) -> list[int]:
    count = sum(len(graph.tensors) for graph in model.subgraphs)
    offsets = [-1] * count
    for name, data in model.metadata:
        if name == "OfflineMemoryAllocation":
            words = np.frombuffer(data, "<i4", len(data) // 4).tolist()
            if words[2:3] != [count] or len(words) < 3 + count:
                raise VerificationError("offline plan", f"it does not list all {count} tensors")
            offsets = words[3 : 3 + count]
    return offsets
