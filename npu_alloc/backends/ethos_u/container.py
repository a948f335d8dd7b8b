"""Builds the compiled model: one ethos-u operator for each NPU stretch, and the offline plan."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from tflite_frontend.errors import damaged
from tflite_frontend.graph import DataType, Model, Operator, Signature, Subgraph, Tensor
from tflite_frontend.offline_plan import with_offline_plan
from tflite_frontend.operations import Engine
from tflite_frontend.operators import traits
from tflite_frontend.passes import Pass

from ...allocators.problem import Interval, union
from ...records import Plan, Purpose
from ...sizes import round_up
from ...target.memory import BUFFER_ALIGNMENT
from ...version import VERSION

_OPTIONS = b"\x01\x04\x01"  # The integer 1 as a FlexBuffer. The kernel refuses anything else.

Stretch = tuple[Pass, ...]


@dataclass(frozen=True, slots=True)
class Container:
    model: Model
    stretches: dict[tuple[int, int], Stretch]
    """By the subgraph and position of their ethos-u operators."""
    originals: dict[tuple[int, int], int]
    """Likewise, each CPU operator's position in the original subgraph."""
    indices: dict[int, int]
    """The id of each tensor that it lists -> its index in its new subgraph."""


@dataclass(slots=True)
class _Ends:
    """The ids of the tensors that an ethos-u operator lists."""

    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    unfinished: set[int] = field(default_factory=set)
    """Outputs of which a later operator writes more."""


def find_stretches(body: Sequence[Pass]) -> list[Stretch]:
    """A subgraph's passes, as runs of NPU passes and single passes of the CPU."""
    runs = groupby(body, key=lambda item: item.operation.engine is Engine.NPU or item)
    return [tuple(run) for _, run in runs]


def is_npu(stretch: Stretch) -> bool:
    return stretch[0].operation.engine is Engine.NPU


def build_container(
    plan: Plan, payloads: Mapping[Stretch, bytes] | None = None, constants: bytes = b""
) -> Container:
    """With no `payloads`, the streams are empty."""
    original, placement = plan.model, plan.placement
    stretches, originals = {}, {}
    builders = []
    for number, body in enumerate(placement.schedule.program.bodies):
        builder = _SubgraphBuilder(plan, number, constants)
        parts = find_stretches(body)
        for position, (part, ends) in enumerate(zip(parts, builder.ends(parts), strict=True)):
            if is_npu(part):
                builder.add_stream(ends, payloads[part] if payloads else b"")
                stretches[number, position] = part
            else:
                builder.add_operator(part[0].operators[0])
                originals[number, position] = part[0].operators[0]
        builders.append(builder)
    builders[0].hold()
    builders[0].span_arena()
    signatures = tuple(_signature(entry, builders) for entry in original.signatures)
    model = replace(
        original,
        subgraphs=tuple(builder.finish() for builder in builders),
        signatures=signatures,
        description=f"{original.description} Compiled by npu-alloc {VERSION}.".strip(),
    )
    offsets = [offset for builder in builders for offset in builder.offsets]
    indices = {t: index for builder in builders for t, index in builder.indices.items()}
    return Container(with_offline_plan(model, offsets), stretches, originals, indices)


class _SubgraphBuilder:
    """Takes in a tensor when something first names it, so those that nothing uses are dropped."""

    def __init__(self, plan: Plan, number: int, constants: bytes) -> None:
        original, placement = plan.model, plan.placement
        self.graph = original.subgraphs[number]
        self.first_id = original.first_tensor_id(number)
        self.offsets: list[int] = []
        self._program = placement.schedule.program
        self._placement = placement
        self._target = plan.target
        self._constants = constants
        self._tensors: list[Tensor] = []
        self.indices: dict[int, int] = {}
        self._unfinished: dict[int, int] = {}
        self._operators: list[Operator] = []
        self._shared: tuple[int, ...] = ()
        owners = {self._program.owner(tensor) for tensor in plan.terms.preserved}
        lasting = sorted(owners - self._program.state) if not number else []
        self._preserved = [tensor for tensor in lasting if self._offset(tensor) is not None]
        self._inputs, self._outputs = self._own(self.graph.inputs), self._own(self.graph.outputs)

    def finish(self) -> Subgraph:
        tensors, operators = tuple(self._tensors), tuple(self._operators)
        return Subgraph(self.graph.name, tensors, operators, self._inputs, self._outputs)

    def index_of(self, tensor: int) -> int:
        """From a tensor's id to its index in the new subgraph."""
        if tensor not in self.indices:
            record = self._program.tensors[tensor]
            offset = self._offset(tensor)
            if offset is None:
                # An LSTM's intermediates hold no data, but the runtime would find them room.
                offset = 0 if self._program.needs_arena(tensor) else -1
            self.indices[tensor] = self._add(record, offset)
        return self.indices[tensor]

    def ends(self, parts: Sequence[Stretch]) -> list[_Ends]:
        """What each stretch needs, and what it makes that is used after it, views included."""
        on_cpu = [self.graph.operators[part[0].operators[0]] for part in parts if not is_npu(part)]
        seen = {*self.graph.outputs, *(index for op in on_cpu for index in op.present_inputs)}
        seen.update(self._preserved)
        made = {index for op in on_cpu for index in op.outputs}
        makers: dict[int, int] = {}
        ends = [_Ends() for _ in parts]
        for position, part in filter(lambda pair: is_npu(pair[1]), enumerate(parts)):
            writes = (view.tensor for item in part for view in item.operation.writes)
            continued = [tensor for tensor in writes if tensor in makers]
            for tensor in continued:
                ends[makers[tensor]].unfinished.add(tensor)
            ends[position].inputs = list(dict.fromkeys(self._needs(part) + continued))
            for tensor in ends[position].inputs:
                if tensor in makers:
                    ends[makers[tensor]].outputs.append(tensor)
            for item in part:
                view = self.first_id + self.graph.operators[item.operators[0]].outputs[0]
                written = [target.tensor for target in item.operation.writes] or [view]
                makers.update(dict.fromkeys(written, position))
        for tensor in sorted(self.first_id + index for index in seen - made):
            maker = makers.get(tensor, makers.get(self._program.owner(tensor)))
            if maker is not None:
                ends[maker].outputs.append(tensor)
        return ends

    def add_stream(self, ends: _Ends, payload: bytes) -> None:
        if not self._shared:
            self._shared = self._add_regions()
        name = f"ethos_u_command_stream_{len(self._operators)}"
        stream = self._add(Tensor(name, (len(payload),), DataType.UINT8, data=payload), -1)
        inputs = [
            self._unfinished[tensor] if tensor in self._unfinished else self.index_of(tensor)
            for tensor in ends.inputs
        ]
        outputs = (self._output(t, t in ends.unfinished) for t in dict.fromkeys(ends.outputs))
        self._operators.append(
            Operator(
                "CUSTOM",
                (stream, *self._shared, *inputs),
                tuple(outputs),
                custom_code="ethos-u",
                custom_options=_OPTIONS,
            )
        )

    def add_operator(self, position: int) -> None:
        op = self.graph.operators[position]
        inputs = (None if index is None else self._own([index])[0] for index in op.inputs)
        self._operators.append(
            replace(
                op,
                inputs=tuple(inputs),
                outputs=self._own(op.outputs),
                intermediates=self._own(op.intermediates),
            )
        )

    def hold(self) -> None:
        """Keep the runtime from lending lasting bytes to a kernel as scratch.

        It takes a tensor to be dead after its last reader, and knows nothing of reserved bytes.
        The scratch tensor covers the whole arena until the last ethos-u operator. Beyond that, a
        RESHAPE onto itself at the very end reads those bytes, and does no work.
        """
        risky = [at for at, op in enumerate(self._operators) if traits(op.kind).may_take_scratch]
        rest = self._operators[risky[-1] :] if risky else []
        if not rest or (self._shared and self._shared[1] in rest[0].inputs):
            return
        held = {i for op in rest for i in op.present_inputs + op.outputs} | set(self._outputs)
        for tensor in sorted(self._program.state):
            offset, record = self._offset(tensor), self._program.tensors[tensor]
            if offset is not None and self.indices.get(tensor) not in held:
                self._hold_bytes(record.name, offset, record.size_bytes)
        for tensor in self._preserved:
            if self.index_of(tensor) not in held:
                self._read_in_place(self.index_of(tensor))
        arena = self._placement.arena
        columns = arena.ranges.problem.buffers, arena.ranges.purposes, arena.offsets
        for span in union(
            Interval(start, start + buffer.size)
            for buffer, purpose, start in zip(*columns, strict=True)
            if purpose is Purpose.RESERVED
        ):
            self._hold_bytes(f"reserved_{span.start}", span.start, span.stop - span.start)

    def span_arena(self) -> None:
        """Where no tensor ends at its top, one that nothing uses makes the runtime take it all."""
        arena = self._placement.arena
        tensors, slots = self._program.tensors, arena.ranges.slots
        ends = (arena.offsets[slot.buffer] + tensors[t].size_bytes for t, slot in slots.items())
        if not self._shared and round_up(max(ends, default=0), BUFFER_ALIGNMENT) < arena.size:
            self._add(Tensor("arena", (arena.size,), DataType.UINT8), 0)

    def _hold_bytes(self, name: str, offset: int, size: int) -> None:
        """A tensor that nothing makes is live from the start."""
        self._read_in_place(self._add(Tensor(f"{name}/bytes", (size,), DataType.INT8), offset))

    def _read_in_place(self, source: int) -> None:
        record = self._tensors[source]
        kept = Tensor(f"{record.name}/kept", (record.elements,), record.dtype, record.quantization)
        result, options = self._add(kept, self.offsets[source]), {"new_shape": kept.shape}
        self._operators.append(Operator("RESHAPE", (source,), (result,), options, "ReshapeOptions"))

    def _output(self, tensor: int, is_unfinished: bool) -> int:
        """A tensor of the file has one maker, so until its last the bytes go by other names."""
        if not is_unfinished:
            self._unfinished.pop(tensor, None)
            return self.index_of(tensor)
        record = self._program.tensors[tensor]
        record = replace(record, name=f"{record.name}/part_{len(self._operators)}")
        self._unfinished[tensor] = self._add(record, self._offset(tensor) or 0)
        return self._unfinished[tensor]

    def _needs(self, stretch: Stretch) -> list[int]:
        """The tensors that a stretch reads but does not make."""
        made: set[int] = set()
        needs: dict[int, None] = {}
        for item in stretch:
            needs.update((v.tensor, None) for v in item.operation.reads if v.tensor not in made)
            made.update(view.tensor for view in item.operation.writes)
        return list(filter(self._program.needs_arena, needs))

    def _add_regions(self) -> tuple[int, int, int]:
        """The tensors that give a stream its regions. With one SRAM, the last two are the same."""

        def add(name: str, size: int, data: bytes | None = None) -> int:
            tensor = Tensor(name, (size,), DataType.UINT8, data=data)
            return self._add(tensor, 0 if size and not data else -1)

        constants = self._constants or bytes(BUFFER_ALIGNMENT)
        read_only = add("read_only", len(constants), constants)
        scratch = add("scratch", self._placement.arena.size)
        if not self._target.has_dedicated_cache:
            return read_only, scratch, scratch
        return read_only, scratch, add("scratch_fast", self._placement.cache_bytes)

    def _own(self, indices: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.index_of(self.first_id + index) for index in indices)

    def _offset(self, tensor: int) -> int | None:
        arena = self._placement.arena
        slot = arena.ranges.slots.get(self._program.owner(tensor))
        return None if slot is None else arena.offsets[slot.buffer] + slot.offset

    def _add(self, tensor: Tensor, offset: int) -> int:
        self._tensors.append(tensor)
        self.offsets.append(offset)
        return len(self._tensors) - 1


def _signature(signature: Signature, builders: Sequence[_SubgraphBuilder]) -> Signature:
    def renumbered(names: Iterable[tuple[str, int]]) -> Iterable[tuple[str, int]]:
        for name, index in names:
            builder = builders[signature.subgraph] if signature.subgraph < len(builders) else None
            if builder is None or index not in builder.graph.inputs + builder.graph.outputs:
                raise damaged(f"signature {signature.key!r} has no input or output for {name!r}")
            yield name, builder.index_of(builder.first_id + index)

    inputs, outputs = (tuple(renumbered(names)) for names in (signature.inputs, signature.outputs))
    return replace(signature, inputs=inputs, outputs=outputs)
