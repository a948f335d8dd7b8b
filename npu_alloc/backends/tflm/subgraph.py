"""This module holds what the NPU's and the CPU's containers both do to write a subgraph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tflite_frontend.model.glue import buffers_operator
from tflite_frontend.model.graph import DataType, Model, Operator, Tensor
from tflite_frontend.model.operators import traits

from ...allocators.problem import Interval, union
from ...constraints.resolved import ResolvedConstraints
from ...records.placement import Placement, Purpose
from ...support.sizes import round_up
from ...target.memory import BUFFER_ALIGNMENT


class SubgraphWriter(ABC):
    """A `SubgraphWriter` collects a new subgraph's tensors, operators and arena offsets."""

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
        self._aliases: dict[int, int] = {}
        """The tensors with these indices are other names for the bytes of those with these ids."""
        self._made_by_binding: list[int] = []
        self._scratch: int | None = None
        """This is the index of the scratch tensor, which covers the arena, if there is one."""
        owners = {self._program.owner(tensor) for tensor in constraints.preserved}
        preserved = sorted(owners - self._program.state) if number == 0 else []
        self._preserved = [tensor for tensor in preserved if self._offset(tensor) is not None]

    @abstractmethod
    def index_of(self, tensor: int) -> int:
        """Return the index in the new subgraph of the tensor with that id."""

    def hold(self) -> None:
        """Keep the runtime from using state, preserved or reserved bytes as a kernel's scratch.

        The runtime takes a tensor to be dead after its last reader, and knows nothing of reserved
        bytes. A scratch tensor covers the whole arena until the last ethos-u operator. Beyond that,
        a RESHAPE onto itself at the very end reads those bytes, and does no work.
        """
        takers = [at for at, op in enumerate(self._operators) if traits(op.kind).may_take_scratch]
        rest = self._operators[takers[-1] :] if takers else []
        if not rest or self._scratch in rest[0].present_inputs:
            return
        live = {i for op in rest for i in op.present_inputs + op.outputs} | set(self._outputs)
        # State that an operator writes is not live before that operator.
        always_live = live - {index for op in self._operators for index in op.outputs}
        for tensor in sorted(self._program.state):
            offset, record = self._offset(tensor), self._program.tensors[tensor]
            if offset is not None and self.indices.get(tensor) not in always_live:
                self._keep_bytes_live(record.name, offset, record.size_bytes)
        for tensor in self._preserved:
            if self.index_of(tensor) not in live:
                self._read_in_place(self.index_of(tensor))
        arena = self._arena
        columns = arena.ranges.problem.buffers, arena.ranges.purposes, arena.offsets
        buffers = zip(*columns, strict=True)
        spans = (Interval(at, at + b.size) for b, use, at in buffers if use is Purpose.RESERVED)
        for part in union(spans):
            self._keep_bytes_live(f"reserved_{part.start}", part.start, part.stop - part.start)

    def bind_external(self, numbers: Mapping[int, int]) -> int:
        """Point each external tensor, and each view of one, at its buffer before anything runs.
        `numbers` has the buffers' numbers. Return how many operators that puts in front."""
        owners = {index: self._program.owner(tensor) for tensor, index in self.indices.items()}
        bound = {i: numbers[t] for i, t in (owners | self._aliases).items() if t in numbers}
        if bound:
            self._operators.insert(0, buffers_operator(bound, self._made_by_binding))
        return int(bool(bound))

    def span_arena(self) -> None:
        """Make the runtime take the whole arena, with an unused tensor if none ends at its top."""
        arena, tensors = self._arena, self._program.tensors
        ends = (
            arena.offsets[slot.buffer] + slot.offset + tensors[tensor].size_bytes
            for tensor, slot in arena.ranges.slots.items()
        )
        if self._scratch is None and round_up(max(ends, default=0), BUFFER_ALIGNMENT) < arena.size:
            self._add(Tensor("arena", (arena.size,), DataType.UINT8), 0)

    def _keep_bytes_live(self, name: str, offset: int, size: int) -> None:
        """Add a tensor that nothing makes, so it is live from the start, and read it last."""
        self._read_in_place(self._add(Tensor(f"{name}/bytes", (size,), DataType.INT8), offset))

    def _read_in_place(self, source: int) -> None:
        """Append a RESHAPE of a tensor onto its own bytes, which keeps it live to the end."""
        record = self._tensors[source]
        kept = Tensor(f"{record.name}/kept", (record.elements,), record.dtype, record.quantization)
        result, options = self._add(kept, self.offsets[source]), {"new_shape": kept.shape}
        self._operators.append(Operator("RESHAPE", (source,), (result,), options, "ReshapeOptions"))

    def _offset(self, tensor: int) -> int | None:
        slot = self._arena.ranges.slots.get(self._program.owner(tensor))
        return None if slot is None else self._arena.offsets[slot.buffer] + slot.offset

    def _listed_offset(self, tensor: int) -> int:
        """Return a tensor's entry in the offline plan, where -1 leaves it to the runtime."""
        if (offset := self._offset(tensor)) is not None:
            return offset
        # An LSTM's intermediates hold no data, but the runtime would allocate them.
        is_external = self._program.owner(tensor) in self._placement.external
        return 0 if self._program.needs_arena(tensor) and not is_external else -1

    def _add(self, tensor: Tensor, offset: int) -> int:
        self._tensors.append(tensor)
        self.offsets.append(offset)
        return len(self._tensors) - 1
