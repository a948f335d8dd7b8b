"""This module packs streams into a model, with an ethos-u operator for each and an offline plan.

The driver's hooks clean and invalidate whole lines of a data cache. So the constants and each
stream start on a line, and the scratch tensor starts the arena and spans every input and output.
Its last line may hold some of TFLite Micro's own data, which nothing writes while the NPU runs.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tflite_frontend.ir.passes import Pass
from tflite_frontend.model.errors import damaged
from tflite_frontend.model.frozen import frozen
from tflite_frontend.model.glue import Band, pack_bands
from tflite_frontend.model.graph import (
    BANDS,
    NPU_OPTIONS,
    DataType,
    Model,
    Operator,
    Signature,
    Subgraph,
    Tensor,
    renumbered,
)
from tflite_frontend.model.offline_plan import with_offline_plan

from ...records.placement import Placement
from ...records.request import Request
from ...support.version import VERSION
from ...target.memory import BUFFER_ALIGNMENT
from ..streams import Streams, Stretch, external_tensors, find_stretches, is_npu
from .subgraph import SubgraphWriter


@frozen
class Container:
    model: Model
    stretches: dict[tuple[int, int], Stretch]
    """The keys are the subgraph and position of each ethos-u operator."""
    originals: dict[tuple[int, int], int]
    """With the same keys, this gives each CPU operator's position in the original subgraph."""
    indices: dict[int, int]
    """This maps the id of each listed tensor to its index in its new subgraph."""


@dataclass(slots=True)
class _Ends:
    """`_Ends` has the ids of the tensors that an ethos-u operator lists."""

    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    unfinished: set[int] = field(default_factory=set)
    """A later operator writes more of these outputs."""


def build_for_npu(
    request: Request, placement: Placement, streams: Streams | None = None
) -> Container:
    """Build the model around the streams. Without them, each ethos-u operator's stream is empty."""
    original = request.model
    stretches, originals = {}, {}
    builders = []
    constants = streams.constants if streams else b""
    for number, body in enumerate(placement.schedule.program.bodies):
        builder = _NpuSubgraphWriter(request, placement, number, constants)
        parts = find_stretches(body)
        for position, (part, ends) in enumerate(zip(parts, builder.ends(parts), strict=True)):
            if is_npu(part):
                builder.add_stream(part, ends, streams.payloads[part] if streams else [b""])
                stretches[number, position] = part
            else:
                builder.add_operator(part[0])
                if not part[0].is_stripe:
                    originals[number, position] = part[0].operators[0]
        builders.append(builder)
    builders[0].hold()
    builders[0].span_arena()
    shift = builders[0].bind_external(request.constraints.buffer_numbers(placement.external))
    stretches = {(n, at + shift * (not n)): part for (n, at), part in stretches.items()}
    originals = {(n, at + shift * (not n)): old for (n, at), old in originals.items()}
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


class _NpuSubgraphWriter(SubgraphWriter):
    """This writer adds a tensor when something first names it, so unused ones are dropped."""

    def __init__(
        self, request: Request, placement: Placement, number: int, constants: bytes
    ) -> None:
        super().__init__(request.model, placement, request.constraints, number)
        self._target = request.target
        self._constants = constants
        self._unfinished: dict[int, int] = {}
        self._regions: dict[int, int] = {}
        self._shared: tuple[int, ...] = ()
        self.streamed = None if number else request.streamed_input
        self._inputs = self._own(index for index in self.graph.inputs if index != self.streamed)
        self._outputs = self._own(self.graph.outputs)

    def finish(self) -> Subgraph:
        tensors, operators = tuple(self._tensors), tuple(self._operators)
        return Subgraph(self.graph.name, tensors, operators, self._inputs, self._outputs)

    def index_of(self, tensor: int) -> int:
        if tensor not in self.indices:
            record = self._program.tensors[tensor]
            if self.streamed is not None:  # No input is left that a dynamic batch could follow.
                record = replace(record, shape_signature=())
            # An intermediate has no place in the plan, and must not make the arena larger.
            fits = self._offset(tensor) is not None or record.size_bytes <= self._arena.size
            self.indices[tensor] = self._add(record, self._listed_offset(tensor) if fits else -1)
        return self.indices[tensor]

    def ends(self, parts: Sequence[Stretch]) -> list[_Ends]:
        """List what each stretch needs, and what it makes that is used later, views included."""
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
                views = (self.first_id + i for i in self.graph.operators[item.operators[0]].outputs)
                written = [target.tensor for target in item.operation.writes] or views
                # State that is updated where it lies is an input alone, as it is on the CPU.
                makers.update((t, position) for t in written if t not in self._program.state)
        for tensor in sorted(self.first_id + index for index in seen - made):
            maker = makers.get(tensor, makers.get(self._program.owner(tensor)))
            if maker is not None:
                ends[maker].outputs.append(tensor)
        return ends

    def add_stream(self, stretch: Stretch, ends: _Ends, actions: Sequence[bytes | Band]) -> None:
        if not self._shared:
            self._shared = self._add_regions()
            self._scratch = self._shared[1]
        code, payload, options = "ethos-u", actions[0], NPU_OPTIONS
        for view in (item.operation.writes[0] for item in stretch if item.operation.receives):
            row_bytes = self._program.tensors[view.tensor].size_bytes // view.shape[0]
            code, (payload, options) = BANDS, pack_bands(actions, row_bytes)
        assert isinstance(payload, bytes)
        regions = map(self._region_of, external_tensors(stretch, self._placement))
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
                (stream, *self._shared, *regions, *inputs),
                tuple(outputs),
                custom_code=code,
                custom_options=options,
            )
        )

    def add_operator(self, item: Pass) -> None:
        assert item.stock
        self._operators.append(renumbered(item.stock, self.index_of))

    def _output(self, tensor: int, is_unfinished: bool) -> int:
        """Add an output. A tensor has one maker, so until its last the bytes go by other names."""
        if not is_unfinished:
            self._unfinished.pop(tensor, None)
            return self.index_of(tensor)
        record = self._program.tensors[tensor]
        record = replace(record, name=f"{record.name}/part_{len(self._operators)}")
        self._unfinished[tensor] = self._add(record, self._listed_offset(tensor))
        self._aliases[self._unfinished[tensor]] = tensor
        return self._unfinished[tensor]

    def _region_of(self, tensor: int) -> int:
        """Return a name for an external tensor's bytes, which can be an input even of its maker."""
        if tensor not in self._regions:
            record = self._program.tensors[tensor]
            region = Tensor(f"{record.name}/region", (record.size_bytes,), DataType.UINT8)
            index = self._regions[tensor] = self._add(region, -1)
            self._aliases[index] = tensor
            self._made_by_binding.append(index)
        return self._regions[tensor]

    def _needs(self, stretch: Stretch) -> list[int]:
        """List the tensors that a stretch reads but does not make."""
        made: set[int] = set()
        needs: dict[int, None] = {}
        for item in stretch:
            needs.update((v.tensor, None) for v in item.operation.reads if v.tensor not in made)
            made.update({view.tensor for view in item.operation.writes} - self._program.state)
        return list(filter(self._program.needs_arena, needs))

    def _add_regions(self) -> tuple[int, int, int]:
        """Add the tensors for a stream's regions. With one SRAM, the last two are the same."""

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


def _signature(signature: Signature, builders: Sequence[_NpuSubgraphWriter]) -> Signature:
    def moved(names: Iterable[tuple[str, int]]) -> Iterable[tuple[str, int]]:
        for name, index in names:
            builder = builders[signature.subgraph] if signature.subgraph < len(builders) else None
            if builder is None or index not in builder.graph.inputs + builder.graph.outputs:
                raise damaged(f"signature {signature.key!r} has no input or output for {name!r}")
            if index != builder.streamed:
                yield name, builder.index_of(builder.first_id + index)

    inputs, outputs = (tuple(moved(names)) for names in (signature.inputs, signature.outputs))
    return replace(signature, inputs=inputs, outputs=outputs)
