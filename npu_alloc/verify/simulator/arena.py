"""This module works out where TFLite Micro puts each tensor, and when it holds it to be live."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tflite_frontend.model.glue import buffer_numbers
from tflite_frontend.model.graph import Model, Operator

from ...support.errors import VerificationError
from .memory import MappedRegion, TouchedBytes
from .npu import SHRAM_BYTES

Key = tuple[int, int]
"""A `Key` is the number of a subgraph, and the index of a tensor or an operator in it."""

_CALLEE_OPTIONS = [f"{role}_subgraph_index" for role in ("then", "else", "cond", "body", "init")]
_WITHOUT_SCRATCH = ("QUANTIZE", "DEQUANTIZE", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "CAST")


def takes_scratch(op: Operator) -> bool:
    """Say whether an operator's kernel may be given bytes that no live tensor holds."""
    return op.kind not in _WITHOUT_SCRATCH


def gaps(taken: Iterable[tuple[int, int]], size: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges below `size` that no (start, stop) in `taken` covers."""
    at = 0
    for start, stop in [*sorted(taken), (size, size)]:
        if min(start, size) > at:
            yield at, min(start, size)
        at = max(at, stop)


class MemoryMap:
    """A `MemoryMap` lays out the simulated memory. The planned bytes come first, and all models
    share them and the fast scratch. Everything else gets bytes of its own."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.total = 0
        self.head = self.reserve("the arena", max(map(_head_bytes, models)))
        self.fast = self.reserve("the fast scratch", max(map(_fast_bytes, models)))
        self.shram = self.reserve("SHRAM", SHRAM_BYTES)

    def reserve(self, name: str, size: int, is_writable: bool = True) -> MappedRegion:
        region = MappedRegion(name, self.total, size, is_writable)
        self.total += _rounded(size)
        return region


class SimulatedArena:
    def __init__(self, model: Model, layout: MemoryMap) -> None:
        self._model, self._layout = model, layout
        self._tensors = {
            (number, index): tensor
            for number, graph in enumerate(model.subgraphs)
            for index, tensor in enumerate(graph.tensors)
        }
        pairs = zip(self._tensors, _offsets(model), strict=True)
        self.offsets = {key: offset for key, offset in pairs if offset >= 0}
        self.head = layout.head.part("the arena", 0, _head_bytes(model))
        self.fast = layout.fast.part("the fast scratch", 0, _fast_bytes(model))
        self.shram = layout.shram
        self._numbers = {(0, index): n for index, n in buffer_numbers(model).items()}
        self._buffers: dict[int, MappedRegion] = {}
        self.places = {key: self._place(key) for key in self._tensors}
        self.scratch = {
            (number, index)
            for number, graph in enumerate(model.subgraphs)
            for op in graph.operators
            if op.runs_streams
            for index in op.present_inputs[2:4]
        }
        self.born: dict[Key, int] = {}
        self._last: dict[Key, int] = {}
        self.times: dict[Key, list[int]] = defaultdict(list)
        """Each operator has the times at which it runs, one for each call of its subgraph."""
        self._walk(0, 0)
        self._planned = [key for key in self._last if key in self.offsets]
        lives = [(self.born.get(key, -1), self._last[key]) for key in self._planned]
        self._births, self._deaths = np.array(lives, np.int64).reshape(-1, 2).T

    def external(self) -> Iterator[MappedRegion]:
        """Yield the application's own buffers."""
        yield from self._buffers.values()

    def is_idle(self, number: int, op: Operator) -> bool:
        """Say whether `op` only keeps bytes live: it reshapes onto itself what nothing makes."""
        if op.kind != "RESHAPE" or not op.present_inputs or not op.outputs:
            return False
        source, result = (number, op.present_inputs[0]), (number, op.outputs[0])
        is_made = source in self.born or self._tensors[source].is_variable
        return not is_made and self.offsets.get(source, -1) == self.offsets.get(result)

    def state_tensors(self) -> Iterator[Key]:
        """Yield the variables, and the tensors that are read but never written."""
        read = set()
        for number, graph in enumerate(self._model.subgraphs):
            busy = (op for op in graph.operators if not self.is_idle(number, op))
            read |= {(number, index) for op in busy for index in op.present_inputs}
            read |= {(number, index) for index in graph.outputs}
        for key, tensor in self._tensors.items():
            is_state = tensor.is_variable or (key in read and key not in self.born)
            if is_state and tensor.size_bytes and not (tensor.is_constant or key in self.scratch):
                yield key

    def free_during(self, operator: Key) -> Iterator[TouchedBytes]:
        """Yield the planned bytes that the runtime may give an operator's kernel as scratch."""
        for start, stop in self.gaps_at(*self.times[operator]):
            yield TouchedBytes(self.head, start, stop - start)

    def gaps_at(self, *times: int) -> Iterator[tuple[int, int]]:
        """Yield the planned ranges in which no tensor is live at any of those times."""
        ordered = np.array([*sorted(times), np.iinfo(np.int64).max])
        is_live = ordered[ordered.searchsorted(self._births)] <= self._deaths
        live = (self._planned[n] for n in np.flatnonzero(is_live))
        return gaps(self.extents(live), self.head.size)

    def extents(self, tensors: Iterable[Key]) -> Iterator[tuple[int, int]]:
        """Yield the start and stop of each of the tensors that the offline plan places."""
        for key in (key for key in tensors if key in self.offsets):
            yield self.offsets[key], self.offsets[key] + self.places[key].size

    def _place(self, key: Key) -> MappedRegion:
        tensor = self._tensors[key]
        name = f"tensor {tensor.name!r}"
        if key in self.offsets:
            return self.head.part(name, self.offsets[key], tensor.size_bytes)
        if (number := self._numbers.get(key)) is None:
            return self._layout.reserve(name, tensor.size_bytes, not tensor.is_constant)
        if number not in self._buffers:
            self._buffers[number] = self._layout.reserve(name, tensor.size_bytes)
        return self._buffers[number].part(name, 0, tensor.size_bytes)

    def _walk(self, number: int, time: int) -> int:
        """Number the operators as the runtime does, with a callee's at each of its calls."""
        graph = self._model.subgraphs[number]
        self._mark(number, graph.inputs, graph.inputs, time)
        for position, op in enumerate(graph.operators):
            time += 1
            self.times[number, position].append(time)
            self._mark(number, op.outputs, (), time)
            for option in _CALLEE_OPTIONS:
                if option in op.options:
                    time = self._walk(op.options[option], time + 1)
            self._mark(number, (), op.present_inputs + op.outputs, time)
        self._mark(number, (), graph.outputs, time)
        return time

    def _mark(self, number: int, born: tuple[int, ...], used: tuple[int, ...], time: int) -> None:
        for index in born:
            self.born.setdefault((number, index), time)
        self._last.update(((number, index), time) for index in used)


def _rounded(size: int) -> int:
    return size + -size % 16


def _head_bytes(model: Model) -> int:
    pairs = zip(model.tensors_by_id(), _offsets(model), strict=True)
    return _rounded(max((at + tensor.size_bytes for tensor, at in pairs if at >= 0), default=0))


def _fast_bytes(model: Model) -> int:
    """Return the size of the fast scratch. A driver points region 2 at it, not at its tensor."""
    sizes = (
        graph.tensors[op.present_inputs[3]].size_bytes
        for graph in model.subgraphs
        for op in graph.operators
        if op.runs_streams and len(set(op.present_inputs[2:4])) == 2
    )
    return max(sizes, default=0)


def _offsets(model: Model) -> list[int]:
    """Return each tensor's offset in the offline plan, or -1 if it takes no planned bytes."""
    count = sum(len(graph.tensors) for graph in model.subgraphs)
    offsets = [-1] * count
    for name, data in model.metadata:
        if name == "OfflineMemoryAllocation":
            words = np.frombuffer(data, "<i4", len(data) // 4).tolist()
            if words[2:3] != [count] or len(words) < 3 + count:
                raise VerificationError("offline plan", f"it does not list all {count} tensors")
            offsets = words[3 : 3 + count]
    pairs = zip(model.tensors_by_id(), offsets, strict=True)
    return [at if tensor.size_bytes and not tensor.is_constant else -1 for tensor, at in pairs]
