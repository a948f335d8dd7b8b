"""What every backend does to a subgraph that it writes: offsets, and keeping lasting bytes live."""

from __future__ import annotations

from abc import ABC, abstractmethod

from tflite_frontend.model.graph import DataType, Model, Operator, Tensor
from tflite_frontend.model.operators import traits

from ...allocators.problem import Interval, union
from ...constraints.resolved import ResolvedConstraints
from ...records.placement import Placement, Purpose
from ...support.sizes import round_up
from ...target.memory import BUFFER_ALIGNMENT


class SubgraphWriter(ABC):
    def __init__(
        self, original: Model, placement: Placement, constraints: ResolvedConstraints, number: int
    ) -> None:
        self.graph = original.subgraphs[number]
        self.first_id = original.first_tensor_id(number)
        self.offsets: list[int] = []
        self.indices: dict[int, int] = {}
        self._placement, self._program = placement, placement.schedule.program
        self._arena = placement.arena
        self._tensors: list[Tensor] = []
        self._operators: list[Operator] = []
        self._outputs: tuple[int, ...] = ()
        self._scratch: int | None = None
        """A tensor that spans the arena, if there is one."""
        owners = {self._program.owner(tensor) for tensor in constraints.preserved}
        lasting = sorted(owners - self._program.state) if not number else []
        self._preserved = [tensor for tensor in lasting if self._offset(tensor) is not None]

    @abstractmethod
    def index_of(self, tensor: int) -> int:
        """From a tensor's id to its index in the new subgraph."""

    def hold(self) -> None:
        """Keep the runtime from lending lasting bytes to a kernel as scratch.

        It takes a tensor to be dead after its last reader, and knows nothing of reserved bytes.
        A scratch tensor covers the whole arena until the last ethos-u operator. Beyond that, a
        RESHAPE onto itself at the very end reads those bytes, and does no work.
        """
        risky = [at for at, op in enumerate(self._operators) if traits(op.kind).may_take_scratch]
        rest = self._operators[risky[-1] :] if risky else []
        if not rest or self._scratch in rest[0].present_inputs:
            return
        held = {i for op in rest for i in op.present_inputs + op.outputs} | set(self._outputs)
        # State that an operator writes is not live before that operator.
        always = held - {index for op in self._operators for index in op.outputs}
        for tensor in sorted(self._program.state):
            offset, record = self._offset(tensor), self._program.tensors[tensor]
            if offset is not None and self.indices.get(tensor) not in always:
                self._hold_bytes(record.name, offset, record.size_bytes)
        for tensor in self._preserved:
            if self.index_of(tensor) not in held:
                self._read_in_place(self.index_of(tensor))
        arena = self._arena
        columns = arena.ranges.problem.buffers, arena.ranges.purposes, arena.offsets
        for span in union(
            Interval(start, start + buffer.size)
            for buffer, purpose, start in zip(*columns, strict=True)
            if purpose is Purpose.RESERVED
        ):
            self._hold_bytes(f"reserved_{span.start}", span.start, span.stop - span.start)

    def span_arena(self) -> None:
        """Where no tensor ends at its top, one that nothing uses makes the runtime take it all."""
        arena, tensors = self._arena, self._program.tensors
        ends = (
            arena.offsets[slot.buffer] + slot.offset + tensors[tensor].size_bytes
            for tensor, slot in arena.ranges.slots.items()
        )
        if self._scratch is None and round_up(max(ends, default=0), BUFFER_ALIGNMENT) < arena.size:
            self._add(Tensor("arena", (arena.size,), DataType.UINT8), 0)

    def _hold_bytes(self, name: str, offset: int, size: int) -> None:
        """A tensor that nothing makes is live from the start."""
        self._read_in_place(self._add(Tensor(f"{name}/bytes", (size,), DataType.INT8), offset))

    def _read_in_place(self, source: int) -> None:
        record = self._tensors[source]
        kept = Tensor(f"{record.name}/kept", (record.elements,), record.dtype, record.quantization)
        result, options = self._add(kept, self.offsets[source]), {"new_shape": kept.shape}
        self._operators.append(Operator("RESHAPE", (source,), (result,), options, "ReshapeOptions"))

    def _offset(self, tensor: int) -> int | None:
        slot = self._arena.ranges.slots.get(self._program.owner(tensor))
        return None if slot is None else self._arena.offsets[slot.buffer] + slot.offset

    def _listed_offset(self, tensor: int) -> int:
        """What the offline plan says of it."""
        if (offset := self._offset(tensor)) is not None:
            return offset
        # An LSTM's intermediates hold no data, but the runtime would find them room.
        return 0 if self._program.needs_arena(tensor) else -1

    def _add(self, tensor: Tensor, offset: int) -> int:
        self._tensors.append(tensor)
        self.offsets.append(offset)
        return len(self._tensors) - 1
